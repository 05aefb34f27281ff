"""The textbook loops in plain vectorised NumPy, to read and to check the compiled ones against.

Nothing here comes from the rest of fastgd, and nothing checks its input. All three loops minimise

    weighted mean of loss(y, x.w + b) + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|_2^2)

Examples
--------
>>> from fastgd import reference
>>> fit = reference.descend([[0.0], [1.0], [2.0]], [1, 3, 5], learning_rate=0.5, max_iter=200)
>>> fit.coef.round(6), round(fit.intercept, 6)
(array([2.]), 1.0)
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Array = NDArray[Any]
State = defaultdict[str, Any]

#: (targets, scores) -> (each row's loss, its slope in the scores), for many rows or one.
Loss = Callable[[Array, Array], tuple[Array, Array]]
#: (gradient, running values that start at 0, update number from 1) -> what the rate multiplies.
Rule = Callable[[Array, State, int], Array]
#: Numbers of updates already made -> the rates.
Schedule = Callable[[Array], Array]


# Losses


@dataclass(frozen=True)
class Squared:
    """(z - y)² / 2."""

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        residual = z - y
        return 0.5 * residual**2, residual


@dataclass(frozen=True)
class Huber:
    """r² / 2 for a residual r within `delta`, and linear beyond."""

    delta: float = 1.35

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        residual = z - y
        clipped = np.clip(residual, -self.delta, self.delta)
        return clipped * (residual - 0.5 * clipped), clipped


@dataclass(frozen=True)
class Logistic:
    """log(1 + exp(-y z)), for y of -1 or +1."""

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        margin = y * z
        value = np.log1p(np.exp(-np.abs(margin))) - np.minimum(margin, 0)
        return value, y * np.expm1(-value)  # exp(-value) is the right label's probability


@dataclass(frozen=True)
class SquaredHinge:
    """max(0, 1 - y z)², for y of -1 or +1."""

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        shortfall = np.maximum(1 - y * z, 0)
        return shortfall**2, -2 * y * shortfall


@dataclass(frozen=True)
class Poisson:
    """Half the Poisson deviance of the mean exp(z)."""

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        excess = np.exp(z) - y
        return y * (np.log(y + (y == 0)) - z) + excess, excess


@dataclass(frozen=True)
class Gamma:
    """Half the Gamma deviance of the mean exp(z)."""

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        log_ratio = np.log(y) - z
        excess = np.expm1(log_ratio)
        return excess - log_ratio, -excess


@dataclass(frozen=True)
class Tweedie:
    """Half the Tweedie deviance of the mean exp(z), for a power strictly between 1 and 2."""

    power: float = 1.5

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        p = self.power
        pull, push = y * np.exp((1 - p) * z), np.exp((2 - p) * z)
        return y ** (2 - p) / ((1 - p) * (2 - p)) - pull / (1 - p) + push / (2 - p), push - pull


@dataclass(frozen=True)
class Softmax:
    """log(sum_k exp(z_k)) - z_y, for class indices y."""

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        own = y[..., None] == np.arange(z.shape[-1])
        shifted = z - z.max(axis=-1, keepdims=True)
        shares = np.exp(shifted)
        total = shares.sum(axis=-1)
        return np.log(total) - shifted[own].reshape(y.shape), shares / total[..., None] - own


@dataclass(frozen=True)
class OneVsRest:
    """The sum over classes of a `binary` loss for that class against the others."""

    binary: Loss

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        own = y[..., None] == np.arange(z.shape[-1])
        values, slopes = self.binary(2 * own.astype(z.dtype) - 1, z)
        return values.sum(axis=-1), slopes


@dataclass(frozen=True)
class Custom:
    """Your own loss, from `value(y, z)` and its derivative `slope(y, z)`, both taking arrays."""

    value: Callable[[Array, Array], Array]
    slope: Callable[[Array, Array], Array]

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        return self.value(y, z), self.slope(y, z)


# Update rules, with PyTorch's formulas


@dataclass(frozen=True)
class Plain:
    """Step along g."""

    def __call__(self, g: Array, state: State, number: int) -> Array:
        return g


@dataclass(frozen=True)
class Momentum:
    """Step along v = momentum * v + g."""

    momentum: float = 0.9

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["v"] = self.momentum * state["v"] + g
        return state["v"]


@dataclass(frozen=True)
class Nesterov:
    """Step along g + momentum * v, after v = momentum * v + g."""

    momentum: float = 0.9

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["v"] = self.momentum * state["v"] + g
        return g + self.momentum * state["v"]


@dataclass(frozen=True)
class AdaGrad:
    """Divide g by the root of the sum of g² so far."""

    eps: float = 1e-10

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["s"] = state["s"] + g**2
        return g / (np.sqrt(state["s"]) + self.eps)


@dataclass(frozen=True)
class RMSProp:
    """Divide g by the root of a running mean of g²."""

    decay: float = 0.99
    eps: float = 1e-8

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["s"] = self.decay * state["s"] + (1 - self.decay) * g**2
        return g / (np.sqrt(state["s"]) + self.eps)


@dataclass(frozen=True)
class Adam:
    """Divide a running mean of g by the root of one of g², both corrected for starting at 0."""

    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["m"] = self.beta1 * state["m"] + (1 - self.beta1) * g
        state["s"] = self.beta2 * state["s"] + (1 - self.beta2) * g**2
        mean, square = state["m"] / (1 - self.beta1**number), state["s"] / (1 - self.beta2**number)
        return mean / (np.sqrt(square) + self.eps)


# Schedules, in the number t of updates already made


@dataclass(frozen=True)
class Constant:
    """rate."""

    rate: float

    def __call__(self, t: Array) -> Array:
        return np.full(np.shape(t), self.rate)


@dataclass(frozen=True)
class InverseScaling:
    """rate / (t + 1) ** power."""

    rate: float
    power: float = 0.5

    def __call__(self, t: Array) -> Array:
        return self.rate * (t + 1.0) ** -self.power


@dataclass(frozen=True)
class Exponential:
    """rate * decay ** t."""

    rate: float
    decay: float

    def __call__(self, t: Array) -> Array:
        return self.rate * np.float_power(self.decay, t)


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave from `rate` down to `final` over `steps` updates, then `final`."""

    rate: float
    steps: int
    final: float = 0.0

    def __call__(self, t: Array) -> Array:
        angle = np.pi / 2 * np.minimum(t, self.steps) / self.steps
        return self.final + (self.rate - self.final) * np.cos(angle) ** 2


# The loops

_LOSSES: dict[str, Loss] = {
    "squared": Squared(),
    "huber": Huber(),
    "logistic": Logistic(),
    "squared_hinge": SquaredHinge(),
    "poisson": Poisson(),
    "gamma": Gamma(),
    "tweedie": Tweedie(),
    "softmax": Softmax(),
}
_RULES: dict[str, Rule] = {
    type(rule).__name__.lower(): rule
    for rule in (Plain(), Momentum(), Nesterov(), AdaGrad(), RMSProp(), Adam())
}
_SAMPLINGS: dict[str, Callable[[np.random.Generator, int], Array]] = {
    "shuffle": lambda rng, n: rng.permutation(n),
    "replace": lambda rng, n: rng.integers(n, size=n),
    "sequential": lambda rng, n: np.arange(n),
}


class Fit(NamedTuple):
    """What `descend` returns.

    Attributes
    ----------
    coef : ndarray of shape (n_features,), or (n_classes, n_features) for a score per class
    intercept : float, or ndarray of shape (n_classes,)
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
        The arithmetic is in float32 if X is, and in float64 otherwise. Every update moves every
        coefficient, also on a sparse row.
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
    loss = _named("loss", loss, _LOSSES) if isinstance(loss, str) else loss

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

    rows = _Rows(X, targets, weights, loss)
    model = _Model(
        w=coef.T.copy(),
        b=intercept[()],
        rule=_named("update", update, _RULES) if isinstance(update, str) else update,
        schedule=learning_rate if callable(learning_rate) else Constant(learning_rate),
        l1=float(alpha * l1_ratio),
        l2=float(alpha * (1 - l1_ratio)),
        fit_intercept=fit_intercept,
    )
    loops = {
        "batch": _full_batch(model, rows, max_iter),
        "minibatch": _minibatch(model, rows, orders, batch_size),
        "sgd": _per_sample(model, rows, orders),
    }
    curve = np.fromiter(_named("method", method, loops), np.float64)
    return Fit(model.w.T, model.b if per_class else float(model.b), curve)


def _named(parameter: str, name: str, choices: dict[str, Any]) -> Any:
    if name not in choices:
        raise ValueError(f"{parameter} must be one of {list(choices)}; got {name!r}.")
    return choices[name]


@dataclass
class _Model:
    """The parameters and how they move. With a score per class, w has a column for each."""

    w: Array
    b: Any
    rule: Rule
    schedule: Schedule
    l1: float
    l2: float
    fit_intercept: bool

    def __post_init__(self) -> None:
        self.n_updates = 0
        self.w_state: State = defaultdict(float)
        self.b_state: State = defaultdict(float)

    def next_rates(self, count: int) -> list[float]:
        return self.schedule(self.n_updates + np.arange(count)).tolist()

    def step(self, rate: float, w_gradient: Array, b_gradient: Array) -> None:
        self.n_updates += 1
        if self.l2:
            w_gradient = w_gradient + self.l2 * self.w
        self.w -= rate * self.rule(w_gradient, self.w_state, self.n_updates)
        if self.l1:
            self.w -= np.clip(self.w, -rate * self.l1, rate * self.l1)
        if self.fit_intercept:
            self.b = self.b - rate * self.rule(b_gradient, self.b_state, self.n_updates)

    def penalty(self) -> float:
        return float(self.l1 * np.abs(self.w).sum() + self.l2 / 2 * np.vdot(self.w, self.w))


class _Rows(NamedTuple):
    X: Any
    y: Array
    weights: Array | None
    loss: Loss

    def take(self, chosen: Array) -> "_Rows":
        weights = None if self.weights is None else self.weights[chosen]
        return _Rows(self.X[chosen], self.y[chosen], weights, self.loss)

    def evaluate(self, model: _Model) -> tuple[float, Array]:
        """The summed loss and each row's slope, both weighted."""
        values, slopes = self.loss(self.y, self.X @ model.w + model.b)
        if self.weights is not None:
            values, slopes = values * self.weights, (slopes.T * self.weights).T
        return float(values.sum()), slopes

    def mean_gradient(self, slopes: Array) -> tuple[Array, Array]:
        return self.X.T @ slopes / len(slopes), slopes.sum(axis=0) / len(slopes)


def _full_batch(model: _Model, rows: _Rows, n_epochs: int) -> Iterator[float]:
    _, slopes = rows.evaluate(model)
    for rate in model.next_rates(n_epochs):
        model.step(rate, *rows.mean_gradient(slopes))
        total, slopes = rows.evaluate(model)  # this epoch's loss, and the next one's slopes
        yield total / len(slopes) + model.penalty()


def _minibatch(model: _Model, rows: _Rows, orders: Iterable[Array], size: int) -> Iterator[float]:
    for order in orders:
        met, starts = 0.0, range(0, len(order), size)
        for start, rate in zip(starts, model.next_rates(len(starts)), strict=True):
            batch = rows.take(order[start : start + size])
            total, slopes = batch.evaluate(model)
            model.step(rate, *batch.mean_gradient(slopes))
            met += total
        yield met / len(order) + model.penalty()


def _per_sample(model: _Model, rows: _Rows, orders: Iterable[Array]) -> Iterator[float]:
    X, y, weights, loss = rows
    is_sparse = sparse.issparse(X)
    for order in orders:
        met = 0.0
        for i, rate in zip(order, model.next_rates(len(order)), strict=True):
            x = _dense_row(X, i) if is_sparse else X[i]
            value, slope = loss(y[i], x.dot(model.w) + model.b)
            if weights is not None:
                value, slope = value * weights[i], slope * weights[i]
            model.step(rate, x * slope if model.w.ndim == 1 else np.outer(x, slope), slope)
            met += float(value)
        yield met / len(order) + model.penalty()


def _dense_row(X: Any, i: int) -> Array:
    entries = slice(X.indptr[i], X.indptr[i + 1])
    return np.bincount(X.indices[entries], X.data[entries], X.shape[1]).astype(X.dtype, copy=False)
