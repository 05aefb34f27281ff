"""One fit done twice, by the compiled loops and by `fastgd.reference`."""

import warnings
from dataclasses import astuple, dataclass
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastgd import reference
from fastgd.models.replay import replay
from fastgd.parts import losses, multiclass
from fastgd.parts.schedules import as_schedule
from fastgd.parts.updates import as_rule


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. Print it for a summary.

    Attributes
    ----------
    model : estimator
        The fitted copy of the model.
    max_abs_diff : float
        The largest difference between the two fits in a coefficient or an intercept.
    fastgd_seconds, reference_seconds : float
        The time of a whole call of `fit`, input checks included, and that of the NumPy loop.
    rate_was_chosen : bool
        Whether the model had ``learning_rate="auto"``, so that a safe rate was used instead.
    """

    model: Any
    max_abs_diff: float
    fastgd_seconds: float
    reference_seconds: float
    rate_was_chosen: bool

    @property
    def speedup(self) -> float:
        """How many times faster fastgd was."""
        return self.reference_seconds / self.fastgd_seconds

    @property
    def learning_rate(self) -> Any:
        """The rate or schedule of both fits."""
        return self.model.learning_rate

    def __repr__(self) -> str:
        rate = self.learning_rate
        shown = f'{rate:.3g} (a safe rate, in place of "auto")' if self.rate_was_chosen else rate
        return (
            f'{type(self.model).__name__}, method="{self.model.method}"\n'
            f"  epochs         {self.model.n_iter_}\n"
            f"  learning_rate  {shown}\n"
            f"  fastgd         {self.fastgd_seconds:.3g} s\n"
            f"  NumPy          {self.reference_seconds:.3g} s\n"
            f"  speedup        {self.speedup:.1f}x\n"
            f"  max_abs_diff   {self.max_abs_diff:.1e}"
        )


def compare(model: Any, X: Any, y: Any) -> Comparison:
    """Run a model's explicit-rate fit compiled and in NumPy, on the same row order.

    Both start from zero and run exactly `max_iter` epochs. Compilation is not timed.

    Parameters
    ----------
    model : estimator
        A fastgd model, which is left as it is. With ``learning_rate="auto"``, both fits run at
        a safe explicit rate for at most 30 epochs.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Their targets or labels.

    Returns
    -------
    Comparison
        A printable result with `max_abs_diff`, `speedup`, both times and the rate.
    """
    plan = replay(model, X, y)
    compiled = plan.model
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        clone(compiled).set_params(max_iter=1, verbose=False).fit(plan.X, y)  # compiles

    # fastgd goes first: BLAS threads keep spinning for a while after NumPy is done.
    start = perf_counter()
    compiled.fit(plan.X, y)
    fastgd_seconds = perf_counter() - start

    loss, rule = _reference_loss(plan.loss), as_rule(compiled.update)
    schedule = as_schedule(compiled.learning_rate)
    start = perf_counter()
    expected = reference.descend(
        plan.X,
        plan.targets,
        loss,
        learning_rate=_namesake(schedule)(*astuple(schedule)),
        method=compiled.method,
        max_iter=compiled.n_iter_,
        batch_size=compiled.batch_size,
        update=_namesake(rule)(*rule),
        alpha=plan.alpha,
        l1_ratio=compiled.l1_ratio,
        fit_intercept=compiled.fit_intercept,
        sample_weight=plan.weights,
        sampling=map(plan.orders, range(compiled.n_iter_)),
        n_classes=plan.n_outputs,
    )
    reference_seconds = perf_counter() - start

    differences = np.append(
        compiled.coef_ - expected.coef, compiled.intercept_ - expected.intercept
    )
    return Comparison(
        model=compiled,
        max_abs_diff=float(np.abs(differences).max()),
        fastgd_seconds=fastgd_seconds,
        reference_seconds=reference_seconds,
        rate_was_chosen=isinstance(model.learning_rate, str),
    )


def _namesake(part: Any) -> Any:
    """The reference's own class for a built-in loss, rule or schedule."""
    return getattr(reference, type(part).__name__)


def _reference_loss(loss: Any) -> reference.Loss:
    if isinstance(loss, multiclass.OneVsRest):
        return reference.OneVsRest(_reference_loss(loss.binary))
    if type(loss) in (*vars(losses).values(), multiclass.Softmax):
        return _namesake(loss)(*loss)
    return reference.Custom(_for_arrays(loss.value), _for_arrays(loss.slope))


def _for_arrays(function: Any) -> Any:
    """A user's function of two numbers as it is, if it takes arrays too, or else looped."""
    try:
        with np.errstate(all="ignore"):
            if np.shape(function(np.ones(2), np.zeros(2))) == (2,):
                return function
    except (TypeError, ValueError):  # from `math` functions, and from `if`, `min` and `max`
        pass
    return np.vectorize(function, otypes=[float])
