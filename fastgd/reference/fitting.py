"""`descend`: turn the settings into a model and its rows, and run one of the loops."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from . import loops, sparse_loops
from .loops import Model, Rows
from .losses import LOSSES, Array, Loss, OneVsRest, Softmax
from .schedules import Constant, Schedule
from .updates import RULES, Rule

_SAMPLINGS: dict[str, Callable[[np.random.Generator, int], Array]] = {
    "shuffle": lambda rng, n: rng.permutation(n),
    "replace": lambda rng, n: rng.integers(n, size=n),
    "sequential": lambda rng, n: np.arange(n),
}


class Fit(NamedTuple):
    """What `descend` returns.

    Attributes
    ----------
    coef : ndarray of shape (n_features,) or (n_classes, n_features)
        The coefficients, with a row per class if each has a score.
    intercept : float or ndarray of shape (n_classes,)
        The intercept, or one per class.
    loss_curve : ndarray of shape (n_epochs,)
        For "batch", the objective after each epoch. For the others, the mean loss met during
        the epoch plus the penalty at its end.
    """

    coef: Array
    intercept: Any
    loss_curve: Array


def descend(
    X: Any,
    y: ArrayLike,
    loss: str | Loss = "squared",
    *,
    learning_rate: float | Schedule,
    method: str = "batch",
    max_iter: int = 100,
    batch_size: int = 256,
    update: str | Rule = "plain",
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    sampling: str | Iterable[Array] = "shuffle",
    random_state: int | np.random.Generator | None = None,
    coef_init: ArrayLike | None = None,
    intercept_init: ArrayLike | None = None,
    n_classes: int | None = None,
) -> Fit:
    """Fit a linear model by gradient descent, exactly as the textbooks write it.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The arithmetic is in float32 if X is, and in float64 otherwise. On wide sparse rows a
        plain step costs their stored entries; the other rules move every coefficient.
    y : array-like of shape (n_samples,)
        Targets: -1 or +1 for a binary loss, class indices for `Softmax` and `OneVsRest`.
    loss : str or callable, default="squared"
        "squared", "huber", "logistic", "squared_hinge", "poisson", "gamma", "tweedie",
        "softmax", or a loss from this module such as ``Huber(2.0)`` or ``Custom(value, slope)``.
    learning_rate : float or callable
        A rate, or a schedule such as ``InverseScaling(0.1)``.
    method : {"batch", "minibatch", "sgd"}, default="batch"
        Whether an update uses all rows, `batch_size` rows or one row.
    max_iter : int, default=100
        The number of epochs. There is no stopping test.
    batch_size : int, default=256
        The last, shorter batch of an epoch is averaged over its own rows.
    update : str or callable, default="plain"
        "plain", "momentum", "nesterov", "adagrad", "rmsprop", "adam", or a rule such as
        ``Momentum(0.5)``.
    alpha, l1_ratio : float, default=0
        The penalty's strength and its L1 share, which is applied by soft-thresholding.
    fit_intercept : bool, default=True
        Whether the intercept moves. It is never penalised.
    sample_weight : array-like of shape (n_samples,), optional
        Row weights, which are divided by their mean.
    sampling : {"shuffle", "replace", "sequential"} or iterable of arrays, default="shuffle"
        How the stochastic methods order the rows, or each epoch's row numbers themselves.
    random_state : int or numpy.random.Generator, optional
        The seed for `sampling`. Its orders are NumPy's, not those of a model with that seed.
    coef_init, intercept_init : array-like, optional
        The start, shaped as in the result. Zero by default.
    n_classes : int, optional
        The number of scores for `Softmax` and `OneVsRest`. By default, ``max(y) + 1``.

    Returns
    -------
    Fit
        The coefficients, the intercept and the loss curve.
    """
    X = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X)
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    X, targets = X.astype(dtype, copy=False), np.asarray(y, dtype)
    loss = _named("loss", loss, LOSSES) if isinstance(loss, str) else loss

    per_class = isinstance(loss, Softmax | OneVsRest)
    outputs = (n_classes or int(targets.max()) + 1,) if per_class else ()
    coef, intercept = np.zeros((*outputs, X.shape[1]), dtype), np.zeros(outputs, dtype)
    if coef_init is not None:
        coef[...] = np.reshape(coef_init, coef.shape)
    if intercept_init is not None:
        intercept[...] = np.reshape(intercept_init, outputs)

    weights = None
    if sample_weight is not None:
        weights = np.asarray(sample_weight, np.float64)
        weights = (weights / weights.mean()).astype(dtype)

    if isinstance(sampling, str):
        draw, rng = _named("sampling", sampling, _SAMPLINGS), np.random.default_rng(random_state)
        sampling = (draw(rng, len(targets)) for _ in range(max_iter))
    orders = itertools.islice(sampling, max_iter)

    rows = Rows(X, targets, weights, loss)
    model = Model(
        w=coef.T.copy(),
        b=intercept[()],
        rule=_named("update", update, RULES) if isinstance(update, str) else update,
        schedule=learning_rate if callable(learning_rate) else Constant(learning_rate),
        l1=float(alpha * l1_ratio),
        l2=float(alpha * (1 - l1_ratio)),
        fit_intercept=fit_intercept,
    )
    minibatch = sparse_loops if sparse_loops.suit(model, rows, batch_size) else loops
    per_sample = sparse_loops if sparse_loops.suit(model, rows, 1) else loops
    epochs = {
        "batch": loops.full_batch(model, rows, max_iter),
        "minibatch": minibatch.minibatch(model, rows, orders, batch_size),
        "sgd": per_sample.per_sample(model, rows, orders),
    }
    curve = np.fromiter(_named("method", method, epochs), np.float64)
    return Fit(model.w.T, model.b if per_class else float(model.b), curve)


def _named(parameter: str, name: str, choices: dict[str, Any]) -> Any:
    if name not in choices:
        raise ValueError(f"{parameter} must be one of {list(choices)}; got {name!r}.")
    return choices[name]
