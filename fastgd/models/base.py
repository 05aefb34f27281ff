"""What all models share: their parameters, `fit`, and the raw scores."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastgd.data.dataset import Dataset
from fastgd.data.matrix import Matrix
from fastgd.data.threads import Threads, serial_blas
from fastgd.errors import DivergenceError
from fastgd.models.inputs import check_features, check_vector, check_weights, require_finite
from fastgd.models.settings import Settings, check_settings
from fastgd.solvers.descent import Descent
from fastgd.solvers.driver import Outcome, Stopping, drive
from fastgd.solvers.objective import NonFiniteStart, Objective
from fastgd.solvers.reduced import ReducedDescent
from fastgd.solvers.textbook import Diverged, Textbook, safe_rate

MAX_COEFFICIENTS = 1 << 28


class Epoch(NamedTuple):
    """What a `callback` is given after each epoch."""

    number: int
    loss: float
    coef: np.ndarray
    intercept: Any


class LinearModel(BaseEstimator):
    method: str
    learning_rate: Any
    update: Any
    batch_size: int
    sampling: str
    max_iter: int
    tol: float | str | None
    target_loss: float | None
    alpha: float | None
    l1_ratio: float
    fit_intercept: bool
    n_iter_no_change: int
    n_jobs: int | None
    random_state: Any
    warm_start: bool
    verbose: bool
    callback: Any
    coef_: np.ndarray
    intercept_: Any

    def __init__(
        self,
        *,
        method: str = "batch",
        learning_rate: Any = "auto",
        update: Any = "plain",
        batch_size: int = 256,
        sampling: str = "shuffle",
        max_iter: int = 1000,
        tol: float | str | None = "auto",
        target_loss: float | None = None,
        alpha: float | None = 0.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        n_iter_no_change: int = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool = False,
        callback: Callable[[Epoch], Any] | None = None,
    ) -> None:
        self._keep(locals())

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments. scikit-learn needs each signature written in full."""
        vars(self).update({name: value for name, value in arguments.items() if name != "self"})

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Fit the model. A fit that fails or is interrupted leaves it as it was.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            Never modified. Float data in one block of memory is used where it lies.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            At the optimum, an integer weight is the same as repeating the row.
        coef_init, intercept_init : array, optional
            Where to start, shaped like `coef_` and `intercept_`.
        X_val, y_val : optional
            Held-out data. The fit stops after `n_iter_no_change` epochs without a lower loss
            on it, and keeps the best epoch.

        Returns
        -------
        self
        """
        draft = copy.copy(self)
        settings = check_settings(self)
        # Overflow is found from the values, and reported with its cause.
        with Threads(self.n_jobs) as threads, serial_blas(), np.errstate(all="ignore"):
            objective = draft._objective(X, y, sample_weight, threads)
            start = self._start(draft, objective, coef_init, intercept_init)
            validate = draft._validator(objective, X_val, y_val)
            outcome, complaint = draft._solve(objective, settings, start, validate)
        draft.coef_, draft.intercept_ = draft._split(outcome.theta)
        draft.loss_curve_, draft.n_iter_ = np.array(outcome.curve), len(outcome.curve)
        draft.validation_curve_ = None if validate is None else np.array(outcome.validation_curve)
        draft.converged_, draft.stop_reason_ = outcome.reason == "converged", outcome.reason
        if not hasattr(draft, "feature_names_in_"):
            vars(self).pop("feature_names_in_", None)
        vars(self).update(vars(draft))
        if complaint:
            warnings.warn(complaint, ConvergenceWarning, stacklevel=2)
        return self

    def _encode(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, Any, Any, int]:
        """The targets and weights as the loss reads them, the loss, and its number of outputs."""
        raise NotImplementedError

    def _encode_held_out(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _split(self, theta: np.ndarray) -> tuple[np.ndarray, Any]:
        """`coef_` and `intercept_`."""
        raise NotImplementedError

    def _objective(self, X: Any, y: Any, sample_weight: Any, threads: Threads) -> Objective:
        X = check_features(self, X, reset=True)
        n_rows, n_columns = X.shape
        y, weights, loss, n_outputs = self._encode(
            check_vector(self, y, n_rows), check_weights(sample_weight, n_rows)
        )
        if n_columns * n_outputs > MAX_COEFFICIENTS:
            raise ValueError(
                f"{n_columns:,} columns by {n_outputs:,} outputs is past the limit of "
                f"{MAX_COEFFICIENTS:,} coefficients."
            )
        total_weight = n_rows if weights is None else float(weights.sum())
        if weights is not None:
            weights = weights / (total_weight / n_rows)
        alpha, l1_ratio = (
            float(1 / total_weight if self.alpha is None else self.alpha),
            float(self.l1_ratio),
        )
        data = Dataset(X, y, weights, n_outputs, threads)
        return Objective(
            data, loss, alpha * l1_ratio, alpha * (1 - l1_ratio), bool(self.fit_intercept)
        )

    def _start(
        self, draft: Any, objective: Objective, coef: Any, intercept: Any
    ) -> np.ndarray | None:
        if self.warm_start and hasattr(self, "coef_"):
            if not np.array_equal(getattr(self, "classes_", ()), getattr(draft, "classes_", ())):
                raise ValueError("warm_start needs the same classes as the last fit.")
            coef = self.coef_ if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        if coef is None and intercept is None:
            return None
        theta = np.zeros(objective.shape)
        for name, given, target in (
            ("coef_init", coef, theta[:-1].T),
            ("intercept_init", intercept, theta[-1]),
        ):
            if given is not None:
                values = np.asarray(given, dtype=float)
                if values.squeeze().shape != target.squeeze().shape:
                    raise ValueError(
                        f"{name} (or the last fit, with warm_start) has shape {values.shape}, "
                        f"but this data needs {target.shape}."
                    )
                target[:] = values.reshape(target.shape)
                require_finite(target, name)
        theta[-1] *= objective.fit_intercept
        return theta

    def _validator(
        self, objective: Objective, X: Any, y: Any
    ) -> Callable[[np.ndarray], float] | None:
        if X is None and y is None:
            return None
        if X is None or y is None:
            raise ValueError("X_val and y_val must be given together.")
        X = check_features(self, X, reset=False)
        require_finite(X, "X_val")
        y = self._encode_held_out(check_vector(self, y, X.shape[0], "y_val"))
        data = Dataset(X, y, None, objective.data.n_outputs, objective.data.threads)
        return lambda theta: data.evaluate(objective.loss, theta).loss

    def _solve(
        self, objective: Objective, settings: Settings, start: Any, validate: Any
    ) -> tuple[Outcome, str | None]:
        """The outcome, and what to warn of."""
        batching, schedule, rule, tol = settings
        stopping = Stopping(
            int(self.max_iter),
            tol,
            self.target_loss,
            self.callback and self._call_back,
            validate,
            self.n_iter_no_change,
            bool(self.verbose),
        )
        solver: Any
        try:
            if schedule is not None:
                start = np.zeros(objective.shape) if start is None else start
                solver = Textbook(objective, start, tol, batching, schedule, rule)
            elif batching.size is None:
                solver = Descent(
                    objective, start, tol or 0.0, objective.is_small and self.tol == "auto"
                )
            else:
                solver = ReducedDescent(objective, start, tol or 0.0, batching)
            outcome = drive(iter(solver), stopping)
        except NonFiniteStart:
            require_finite(objective.data.matrix.X, "X")
            raise ValueError(
                "The loss or its derivatives overflow where the fit starts: X, y or the initial "
                "coefficients hold values that are too large (the limit is about 1e150)."
            ) from None
        except Diverged as error:
            raise DivergenceError(
                error.args[0], schedule.rate, safe_rate(objective, batching.size)
            ) from None
        return outcome, _complaint(
            outcome, objective, tol, getattr(solver, "start_value", math.inf)
        )

    def _call_back(self, number: int, loss: float, theta: np.ndarray) -> bool:
        return bool(self.callback(Epoch(number, loss, *self._split(theta))))

    def _scores(self, X: Any, as_probabilities: bool = False) -> np.ndarray:
        """The raw scores as `[row, output]`, or their softmax as `[row, class]`."""
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        X = check_features(self, X, reset=False)
        coef = np.atleast_2d(self.coef_)
        if coef.shape[1] != X.shape[1]:
            raise ValueError(f"coef_ has {coef.shape[1]} columns, but X has {X.shape[1]}.")
        scores, all_finite = Matrix(X, len(coef)).scores(
            coef.T, self.intercept_, self.n_jobs, as_probabilities
        )
        if not all_finite:  # any NaN or infinity in a row reaches its score
            require_finite(X, "X")
        return scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _complaint(outcome: Outcome, objective: Objective, tol: Any, start_value: float) -> str | None:
    last = outcome.curve[-1]
    if outcome.reason not in ("max_iter", "stalled", "separable"):
        return None
    if last > 1.1 * start_value + 1e-20:
        return f'The loss rose from {start_value:.4g} to {last:.4g}. Lower learning_rate, or use "auto".'
    if tol is None:
        return None
    if outcome.reason == "separable" or last < objective.proof_of_separation:
        return (
            "The classes are perfectly separable, so without a penalty there is no optimum and "
            "the size of the coefficients means nothing. Set alpha above 0."
        )
    if outcome.reason == "stalled":
        return (
            f"The fit stopped making progress before its gap was within tol={tol:g}. Columns may "
            "be collinear to within rounding error; a larger alpha or tol helps."
        )
    return f"The gap was not within tol={tol:g} after {len(outcome.curve)} epochs. Raise max_iter."
