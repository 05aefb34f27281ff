"""Models for a numeric target."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from fastgd.data.scores import Means, Scores
from fastgd.models.base import Epoch, LinearModel
from fastgd.models.custom import check_loss
from fastgd.models.docstrings import documented
from fastgd.models.explained import share_explained
from fastgd.models.inputs import as_floats
from fastgd.models.lazy import lazy_on_dask, scored_in_place_on_dask
from fastgd.models.settings import require_number
from fastgd.parts import losses


class Regressor(RegressorMixin, LinearModel):
    _link: Any = Scores()

    @lazy_on_dask
    def predict(self, X: Any) -> np.ndarray:
        """The predicted targets.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            With the columns of the fit. A Dask X gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples,)
            In y's units.
        """
        return self._predict(X, self._link)[:, 0]

    @scored_in_place_on_dask
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² or, with a log link, D²: the share of the deviance that is explained.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            With the columns of the fit.
        y : array-like of shape (n_samples,)
            The true values.
        sample_weight : array-like of shape (n_samples,), optional
            The rows' weights.

        Returns
        -------
        float
            1 for exact predictions, and 0 for those no better than y's mean.
        """
        return share_explained(self, X, y, sample_weight)

    def _deviance(self) -> Any:
        """The loss that `score` measures."""
        return losses.Squared()

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of a stream. A rejected chunk leaves the model as it was.

        With an explicit rate this is one epoch over the chunk. With "auto" the model moves to
        the optimum over all rows seen, as far as a summary of the earlier ones allows.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            The chunk, in memory. It may be a single row.
        y : array-like of shape (n_samples,)
            Its targets.
        sample_weight : array-like of shape (n_samples,), optional
            The rows' weights.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight, ())

    def _summarise(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
        """Targets and weights that stand for a partition's when they are checked as a whole."""
        total = len(y) if weights is None else weights.sum()
        return np.array([np.average(y, weights=weights if total else None)]), np.array(
            [total], float
        )

    def _loss(self) -> Any:
        raise NotImplementedError

    def _check_targets(self, y: np.ndarray, name: str) -> np.ndarray:
        return as_floats(y, name)

    def _encode(
        self, y: np.ndarray, weights: Any, declared: Any
    ) -> tuple[np.ndarray, Any, Any, int]:
        loss = self._loss()
        return self._check_targets(y, "y"), weights, loss, 1

    def _encode_held_out(self, y: np.ndarray) -> np.ndarray:
        return self._check_targets(y, "y_val")

    def _split(self, theta: np.ndarray) -> tuple[np.ndarray, Any]:
        return theta[:-1, 0].copy(), theta[-1, 0]


@documented()
class LinearRegression(Regressor):
    """Least squares; with `alpha`, ridge, lasso or elastic net."""

    def _loss(self) -> Any:
        return losses.Squared()


@documented("delta : float, default=1.35\n    Where the loss turns linear, in the units of y.")
class HuberRegression(Regressor):
    """Regression that resists outliers: squared loss for small residuals, linear for large."""

    delta: float

    def __init__(
        self,
        *,
        delta: float = 1.35,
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

    def _loss(self) -> Any:
        require_number("delta", self.delta, 0, above=True)
        return losses.Huber(float(self.delta))


class LogLinkRegressor(Regressor):
    power: float
    _link = Means()

    def _deviance(self) -> Any:
        return self._loss()

    def _loss(self) -> Any:
        require_number("power", self.power, 1, 2)
        ends = {1.0: losses.Poisson(), 2.0: losses.Gamma()}
        return ends.get(self.power, losses.Tweedie(float(self.power)))

    def _check_targets(self, y: np.ndarray, name: str) -> np.ndarray:
        y = as_floats(y, name)
        row = y.argmin()
        if y[row] < 0 or (y[row] == 0 and self.power == 2):
            allowed = "positive" if self.power == 2 else "non-negative"
            raise ValueError(
                f"{name} must be {allowed} for {type(self).__name__} (power {self.power:g}), "
                f"but it is {y[row]:g} at row {row} (counting from 0)."
            )
        return y

    def _encode(
        self, y: np.ndarray, weights: Any, declared: Any
    ) -> tuple[np.ndarray, Any, Any, int]:
        encoded = super()._encode(y, weights, declared)
        if (
            declared is None
            and not (encoded[0] if weights is None else encoded[0][weights > 0]).max() > 0
        ):
            raise ValueError("y is zero in every weighted row, and a log link has no such mean.")
        return encoded

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


@documented()
class PoissonRegression(LogLinkRegressor):
    """Regression for counts and rates, with a log link."""

    power = 1.0


@documented("power : float, default=1.5\n    From 1 (Poisson) to 2 (Gamma).")
class TweedieRegression(LogLinkRegressor):
    """Regression for amounts that are never negative, with a log link."""

    def __init__(
        self,
        *,
        power: float = 1.5,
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


@documented(
    "loss : NamedTuple, optional\n    "
    "With `value(y, z)` and `slope(y, z)`. The default is squared loss."
)
class CustomRegression(Regressor):
    """Regression with your own loss, compiled into the same loops."""

    loss: Any

    def __init__(
        self,
        *,
        loss: Any = None,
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

    def _loss(self) -> Any:
        return losses.Squared() if self.loss is None else check_loss(self.loss)
