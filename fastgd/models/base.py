"""What all models share: their parameters, `fit`, and the raw scores."""

import contextlib
import copy
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastgd.data import csc
from fastgd.data.dataset import Dataset
from fastgd.data.mapped import MappedDataset, is_large_map
from fastgd.data.scores import predict_rows
from fastgd.data.threads import Threads, serial_blas
from fastgd.models.complaints import complaint_about
from fastgd.models.inputs import (
    check_features,
    check_vector,
    check_weights,
    is_dask,
    require_finite,
)
from fastgd.models.limits import check_limits
from fastgd.models.settings import check_settings
from fastgd.solvers.driver import Outcome, Stopping
from fastgd.solvers.objective import NonFiniteStart, Objective, VanishingValues
from fastgd.solvers.strategy import solve, solve_chunk


class Epoch(NamedTuple):
    """What a `callback` is given after each epoch."""

    number: int
    loss: float
    coef: np.ndarray
    intercept: Any


@contextlib.contextmanager
def _solving(n_jobs: int | None) -> Iterator[Threads]:
    # Overflow is found from the values, and reported with its cause.
    with Threads(n_jobs) as threads, serial_blas(), np.errstate(all="ignore"):
        yield threads


@contextlib.contextmanager
def _naming_the_cause(data: Dataset) -> Iterator[None]:
    try:
        yield
    except NonFiniteStart:
        require_finite(data.matrix.X, "X")
        raise ValueError(
            "The loss or its derivatives overflow where the fit starts: X, y or the initial "
            "coefficients hold values that are too large (the limit is about 1e150)."
        ) from None
    except VanishingValues:
        raise ValueError(
            "A column of X, or y, holds only values so small that their squares are zero in "
            "floating point (the limit is about 1e-140 for a column times y). Change their units."
        ) from None


def as_dataset(X: Any, y: np.ndarray, weights: Any, n_outputs: int, threads: Threads) -> Dataset:
    """From checked inputs, with the weights divided by their mean."""
    X = csc.to_csr(X, threads) if getattr(X, "format", None) == "csc" else X
    weights = None if weights is None else weights / weights.mean()
    return (MappedDataset if is_large_map(X) else Dataset)(X, y, weights, n_outputs, threads)


@functools.cache
def _parameter_names(constructor: Any) -> list[str]:
    return sorted(set(inspect.signature(constructor).parameters) - {"self"})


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
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        # scikit-learn reads the signature on every call, and `clone` makes three.
        if type(self).__module__ != "fastgd":
            return super().get_params(deep)
        return {name: getattr(self, name) for name in _parameter_names(type(self).__init__)}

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
        draft, settings = copy.copy(self), check_settings(self)
        stopping = Stopping(
            int(self.max_iter),
            settings.tol,
            self.target_loss,
            self.callback and draft._call_back,
            patience=self.n_iter_no_change,
            verbose=bool(self.verbose),
        )
        with _solving(self.n_jobs) as threads:
            data, loss, weight = draft._load(X, y, sample_weight, threads)
            objective = draft._objective(data, loss, weight)
            start = self._start(draft, objective, coef_init, intercept_init, self.warm_start)
            stopping = replace(stopping, validate=draft._validator(objective, X_val, y_val))
            with _naming_the_cause(data):
                outcome, seen = solve(objective, settings, start, stopping, weight)
            complaint = complaint_about(outcome, objective, settings.tol)
        self._adopt(draft, outcome, seen)
        if complaint:
            warnings.warn(complaint, ConvergenceWarning, stacklevel=2)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        if is_dask(X):
            raise ValueError(
                "partial_fit takes one chunk in memory: compute each partition, or use fit."
            )
        draft, settings, seen = copy.copy(self), check_settings(self), getattr(self, "_seen", {})
        with _solving(self.n_jobs) as threads:
            data, loss, weight = draft._load(
                X, y, sample_weight, threads, not hasattr(self, "coef_"), classes
            )
            objective = draft._objective(data, loss, seen.get("weight", 0.0) + weight)
            start = self._start(draft, objective, None, None, True)
            with _naming_the_cause(data):
                outcome, seen = solve_chunk(objective, settings, start, seen, weight)
        self._adopt(draft, outcome, seen)
        return self

    def _adopt(self, draft: Any, outcome: Outcome, seen: dict[str, Any]) -> None:
        """Take the results all at once, so that no failure leaves half a model."""
        draft.coef_, draft.intercept_ = draft._split(outcome.theta)
        draft.loss_curve_, draft.n_iter_ = np.array(outcome.curve), len(outcome.curve)
        draft.validation_curve_ = (
            np.array(outcome.validation_curve) if outcome.validation_curve else None
        )
        draft.converged_, draft.stop_reason_ = outcome.reason == "converged", outcome.reason
        draft._seen = seen
        if not hasattr(draft, "feature_names_in_"):
            self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(draft))

    def _encode(
        self, y: np.ndarray, weights: Any, declared: Any
    ) -> tuple[np.ndarray, Any, Any, int]:
        """The targets and weights as the loss reads them, the loss, and its number of outputs.

        For a chunk of a stream, `declared` is not None, and holds the classes if there are any.
        """
        raise NotImplementedError

    def _encode_held_out(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _split(self, theta: np.ndarray) -> tuple[np.ndarray, Any]:
        """`coef_` and `intercept_`."""
        raise NotImplementedError

    def _load(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        threads: Threads,
        reset: bool = True,
        declared: Any = None,
    ) -> tuple[Dataset, Any, float]:
        """The checked data, the loss, and the total weight."""
        if is_dask(X):
            if self.method != "batch":
                raise ValueError(
                    f"method={self.method!r} updates the model row after row, which workers cannot "
                    'share. Use method="batch" with Dask, or give partial_fit each partition.'
                )
            from fastgd.models.distributed import spread_data

            return spread_data(self, X, y, sample_weight, threads)
        X = check_features(self, X, reset=reset)
        n_rows = X.shape[0]
        y, weights = check_vector(self, y, n_rows), check_weights(sample_weight, n_rows)
        y, weights, loss, n_outputs = self._encode(y, weights, declared)
        total_weight = float(n_rows if weights is None else weights.sum())
        return as_dataset(X, y, weights, n_outputs, threads), loss, total_weight

    def _objective(self, data: Dataset, loss: Any, total_weight: float) -> Objective:
        check_limits(data, total_weight)
        alpha = float(1 / total_weight if self.alpha is None else self.alpha)
        l1 = alpha * float(self.l1_ratio)
        return Objective(data, loss, l1, alpha - l1, bool(self.fit_intercept))

    def _start(
        self, draft: Any, objective: Objective, coef: Any, intercept: Any, warm: bool
    ) -> np.ndarray | None:
        if warm and hasattr(self, "coef_"):
            before, now = getattr(self, "classes_", ()), getattr(draft, "classes_", ())
            if before is not now and not np.array_equal(before, now):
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
        threads = objective.data.threads
        if is_dask(X):
            from fastgd.models.distributed import spread_data

            data: Dataset = spread_data(self, X, y, None, threads, held_out=True)[0]
        else:
            X = check_features(self, X, reset=False)
            require_finite(X, "X_val")
            y = self._encode_held_out(check_vector(self, y, X.shape[0], "y_val"))
            data = as_dataset(X, y, None, objective.shape[1], threads)
        return lambda theta: data.evaluate(objective.loss, theta).loss

    def _call_back(self, number: int, loss: float, theta: np.ndarray) -> bool:
        return bool(self.callback(Epoch(number, loss, *self._split(theta))))

    def _check_for_prediction(self, X: Any) -> tuple[Any, np.ndarray]:
        """X, checked, and the coefficients as `[column, output]`."""
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        X, coef = check_features(self, X, reset=False), np.atleast_2d(self.coef_).T
        if len(coef) != X.shape[1]:
            raise ValueError(f"coef_ has {len(coef)} columns, but X has {X.shape[1]}.")
        return X, coef

    def _predict(self, X: Any, link: Any) -> np.ndarray:
        X, coef = self._check_for_prediction(X)
        with Threads(self.n_jobs) as threads:
            out, all_finite = predict_rows(X, coef, self.intercept_, link, threads)
        if not all_finite:  # any NaN or infinity in a row reaches its score
            require_finite(X, "X")
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
