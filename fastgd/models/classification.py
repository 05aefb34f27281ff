"""Models for class labels."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin

from fastgd.data.scores import Probabilities, Scores, Winner
from fastgd.models.base import Epoch, LinearModel
from fastgd.models.custom import check_loss
from fastgd.models.docstrings import documented
from fastgd.models.inputs import check_weights
from fastgd.models.labels import codes_for, distinct_labels, encode_labels, weigh_classes
from fastgd.models.lazy import lazy_on_dask, scored_in_place_on_dask
from fastgd.parts import losses
from fastgd.parts.multiclass import OneVsRest, Softmax


class Classifier(ClassifierMixin, LinearModel):
    class_weight: Any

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
        alpha: float | None = None,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        n_iter_no_change: int = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool = False,
        callback: Callable[[Epoch], Any] | None = None,
    ) -> None:
        self._keep(locals())

    @lazy_on_dask
    def decision_function(self, X: Any) -> np.ndarray:
        """The raw scores.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            With the columns of the fit. A Dask X gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, a positive score means `classes_[1]`.
        """
        scores = self._predict(X, Scores())
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @lazy_on_dask
    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            With the columns of the fit. A Dask X gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        codes, classes = self._predict(X, Winner()), self.classes_
        numbered = classes.dtype == codes.dtype and (classes == np.arange(len(classes))).all()
        return codes if numbered else classes.take(codes)

    @scored_in_place_on_dask
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy.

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
            The weighted share of rows that `predict` gets right.
        """
        predicted, labels = self.predict(X), np.asarray(y)
        kinds = {predicted.dtype.kind, labels.dtype.kind}
        if labels.shape != predicted.shape or not (kinds <= set("biu") or kinds == {"U"}):
            from sklearn.metrics import accuracy_score  # its checks outlast a prediction

            return accuracy_score(y, predicted, sample_weight=sample_weight)
        hits, weights = predicted == labels, check_weights(sample_weight, len(labels))
        return float(
            np.count_nonzero(hits) / len(hits) if weights is None else np.average(hits, 0, weights)
        )

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of a stream. A rejected chunk leaves the model as it was.

        With an explicit rate this is one epoch over the chunk. With "auto" the model moves to
        the optimum over all rows seen, as far as a summary of the earlier ones allows.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            The chunk, in memory. It may be a single row.
        y : array-like of shape (n_samples,)
            Its targets.
        classes : array-like of shape (n_classes,), optional
            Every label that the stream will have. Only the first call needs it.
        sample_weight : array-like of shape (n_samples,), optional
            The rows' weights.

        Returns
        -------
        self
        """
        known: Any = getattr(self, "classes_", None)
        if classes is None and known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None and not np.array_equal(classes, known):
            classes = encode_labels(np.repeat(classes, 2))[0]
            if known is not None and not np.array_equal(classes, known):
                raise ValueError(
                    f"classes={classes!r} is not the same as on the last call: {known!r}."
                )
        if isinstance(self.class_weight, str):
            raise ValueError(
                f"class_weight={self.class_weight!r} needs all of y. With partial_fit, give a dict."
            )
        return self._partial_fit(X, y, sample_weight, classes if known is None else known)

    def _check_targets(self, y: np.ndarray, name: str) -> np.ndarray:
        return y

    def _summarise(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray]:
        """Targets and weights that stand for a partition's when they are checked as a whole."""
        labels = distinct_labels(y)
        totals = np.bincount(np.searchsorted(labels, y), weights)
        return labels.repeat(2), totals.repeat(2) / 2  # twice, so as not to look like an ID

    def _binary_loss(self) -> Any:
        raise NotImplementedError

    def _multiclass_loss(self) -> Any:
        return OneVsRest(self._binary_loss())

    def _encode(
        self, y: np.ndarray, weights: Any, declared: Any
    ) -> tuple[np.ndarray, Any, Any, int]:
        if declared is None:
            self.classes_, codes = encode_labels(y)
        else:
            self.classes_ = declared
            codes = self._encode_held_out(y, "y")
        weights = weigh_classes(
            self.class_weight, self.classes_, codes, weights, 2 if declared is None else 1
        )
        if len(self.classes_) == 2:
            return codes, weights, self._binary_loss(), 1
        return codes, weights, self._multiclass_loss(), len(self.classes_)

    def _encode_held_out(self, y: np.ndarray, name: str = "y_val") -> np.ndarray:
        if len(self.classes_) == 2:
            known = (y == self.classes_[0]) | (y == self.classes_[1])
        else:
            known = np.isin(y, self.classes_)
        if not known.all():
            raise ValueError(
                f"{name} has the label {y[~known][:1].tolist()[0]!r}, which is not among the "
                f"classes {self.classes_.tolist()}."
            )
        return codes_for(y, self.classes_)

    def _split(self, theta: np.ndarray) -> tuple[np.ndarray, Any]:
        return theta[:-1].T.copy(), theta[-1].copy()


@documented(classifier=True)
class LogisticRegression(Classifier):
    """Logistic regression; softmax for three or more classes."""

    @lazy_on_dask
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            With the columns of the fit. A Dask X gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._predict(X, Probabilities())

    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, finite even where that rounds to zero.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
            With the columns of the fit. A Dask X gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        scores = self._predict(X, Scores())
        if scores.shape[1] == 1:
            return special.log_expit(scores * [-1.0, 1.0])
        return special.log_softmax(scores, axis=1)

    def _binary_loss(self) -> Any:
        return losses.Logistic()

    def _multiclass_loss(self) -> Any:
        return Softmax()


@documented(classifier=True)
class LinearSVC(Classifier):
    """A linear support vector classifier with squared hinge loss, one class against the rest."""

    def _binary_loss(self) -> Any:
        return losses.SquaredHinge()


@documented(
    "loss : NamedTuple, optional\n    "
    "With `value(y, z)` and `slope(y, z)` for y of -1 or +1. The default is log loss.",
    classifier=True,
)
class CustomClassifier(Classifier):
    """A classifier with your own binary loss, one class against the rest."""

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
        alpha: float | None = None,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        n_iter_no_change: int = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool = False,
        callback: Callable[[Epoch], Any] | None = None,
    ) -> None:
        self._keep(locals())

    def _binary_loss(self) -> Any:
        return losses.Logistic() if self.loss is None else check_loss(self.loss)
