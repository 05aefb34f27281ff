"""One model fitted at each of a ladder of learning rates."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastgd.errors import DivergenceError
from fastgd.parts.schedules import Constant, as_schedule


@dataclass(frozen=True, eq=False)
class Trial:
    """The fit at one rate.

    Attributes
    ----------
    rate : float
        The learning rate.
    loss_curve : ndarray
        One loss per epoch, up to the point of divergence if there is one.
    status : {"converged", "still falling", "levelled off", "diverged"}
        "levelled off" is a curve that is no longer falling, but has not passed the gap test.
        "diverged" includes a loss that ended clearly above where it began.
    model : estimator or None
        The fitted copy of the model, or None if it diverged.
    """

    rate: float
    loss_curve: np.ndarray = field(repr=False)
    status: str
    model: Any = field(repr=False)

    @property
    def final_loss(self) -> float:
        """The last loss, or infinity if the fit diverged."""
        return math.inf if self.status == "diverged" else float(self.loss_curve[-1])


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `sweep_learning_rates` found. Print it for a table.

    Attributes
    ----------
    trials : tuple of Trial
        One per rate, in the order given.
    """

    trials: tuple[Trial, ...]

    @property
    def best(self) -> Trial | None:
        """The soonest to converge, or else the lowest at the end. None if all diverged."""
        converged = [trial for trial in self.trials if trial.status == "converged"]
        if converged:  # their losses differ by less than tol
            return min(converged, key=lambda trial: (len(trial.loss_curve), trial.final_loss))
        stable = [trial for trial in self.trials if trial.status != "diverged"]
        # Of the curves that end level to rounding, the one that came down first.
        level = min((trial.final_loss for trial in stable), default=0.0)
        tied = [trial for trial in stable if trial.final_loss <= level + 1e-12 * abs(level)]
        return min(tied, key=lambda trial: trial.loss_curve.mean(), default=None)

    @property
    def best_rate(self) -> float | None:
        """The rate of `best`."""
        best = self.best
        return None if best is None else best.rate

    @property
    def curves(self) -> dict[float, np.ndarray]:
        """Each rate's loss curve."""
        return {trial.rate: trial.loss_curve for trial in self.trials}

    def __repr__(self) -> str:
        best = self.best
        lines = [f"{'rate':>8}  {'epochs':>6}  {'final loss':>12}  status"]
        for trial in self.trials:
            loss = "-" if trial.status == "diverged" else f"{trial.final_loss:.6g}"
            status = trial.status + (" (best)" if trial is best else "")
            lines.append(f"{trial.rate:>8g}  {len(trial.loss_curve):>6}  {loss:>12}  {status}")
        if best is None:
            lines.append('Every rate diverged. Try smaller ones, or learning_rate="auto".')
        return "\n".join(lines)


def sweep_learning_rates(
    model: Any, X: Any, y: Any, rates: Iterable[float] = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
) -> Sweep:
    """Fit a copy of `model` at each rate, from zero and on the same row order.

    Parameters
    ----------
    model : estimator
        A fastgd model, which is left as it is. Its other settings, such as `method` and
        `max_iter`, hold for every fit.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Their targets or labels.
    rates : iterable of float
        Positive learning rates.

    Returns
    -------
    Sweep
        A printable result with `trials`, `curves`, `best` and `best_rate`. A rate that diverges
        or runs out of epochs is marked there, and neither raises nor warns.
    """
    ladder = _checked_rates(rates)
    template = clone(model)
    if not isinstance(template.random_state, int):
        template.set_params(random_state=check_random_state(template.random_state).randint(2**31))
    return Sweep(tuple(_try_rate(template, X, y, rate) for rate in ladder))


def _checked_rates(rates: Any) -> list[float]:
    try:
        ladder = [float(as_schedule(Constant(rate)).rate) for rate in rates]
    except (TypeError, ValueError):
        ladder = []
    if not ladder:
        raise ValueError(f"rates must be one or more positive, finite numbers; got {rates!r}.")
    return ladder


def _try_rate(template: Any, X: Any, y: Any, rate: float) -> Trial:
    model = clone(template).set_params(learning_rate=rate)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        # Only the model knows the loss before the first epoch.
        warnings.filterwarnings("error", "The loss rose", ConvergenceWarning)
        try:
            model.fit(X, y)
        except DivergenceError as error:
            return Trial(rate, np.asarray(error.loss_curve), "diverged", None)
        except ConvergenceWarning:
            return Trial(rate, model.loss_curve_, "diverged", None)
    curve = model.loss_curve_
    if model.converged_:
        return Trial(rate, curve, "converged", model)
    return Trial(rate, curve, "still falling" if _is_falling(curve) else "levelled off", model)


def _is_falling(curve: np.ndarray) -> bool:
    """Whether the last quarter of the curve lies below the one before, by more than its noise."""
    quarter = len(curve) // 4
    if quarter == 0:
        return bool(len(curve) == 1 or curve[-1] < curve[-2])
    fall = curve[-2 * quarter : -quarter].mean() - curve[-quarter:].mean()
    noise = np.diff(curve[-2 * quarter :]).std()
    # A tiny rate falls by little in all, and an exact fit ends in rounding error.
    notable = max(1e-4 * min(curve[-1], curve[0] - curve[-1]), 1e-15 * curve[0])
    return bool(fall > max(noise, notable))
