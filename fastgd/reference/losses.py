"""Losses: each gives the value and the slope in the score z, for many rows or one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
#: (targets, scores) -> (each row's loss, its slope in the scores)
Loss = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Squared:
    """(z - y)² / 2."""

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        residual = z - y
        return 0.5 * residual**2, residual


@dataclass(frozen=True)
class Huber:
    """r² / 2 for a residual r within `delta`, and linear beyond.

    Parameters
    ----------
    delta : float, default=1.35
        Where the loss turns linear, in y's units.
    """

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
    """Half the Tweedie deviance of the mean exp(z), for a power strictly between 1 and 2.

    Parameters
    ----------
    power : float, default=1.5
        The variance grows as the mean to this power.
    """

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
    """The sum over classes of a `binary` loss for that class against the others.

    Parameters
    ----------
    binary : callable
        A loss for y of -1 or +1, such as ``SquaredHinge()``.
    """

    binary: Loss

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        own = y[..., None] == np.arange(z.shape[-1])
        values, slopes = self.binary(2 * own.astype(z.dtype) - 1, z)
        return values.sum(axis=-1), slopes


@dataclass(frozen=True)
class Custom:
    """Your own loss, from `value(y, z)` and its derivative `slope(y, z)`, both taking arrays.

    Parameters
    ----------
    value, slope : callable
        Each maps targets and scores to an array of the scores' shape.
    """

    value: Callable[[Array, Array], Array]
    slope: Callable[[Array, Array], Array]

    def __call__(self, y: Array, z: Array) -> tuple[Array, Array]:
        return self.value(y, z), self.slope(y, z)


LOSSES: dict[str, Loss] = {
    "squared": Squared(),
    "huber": Huber(),
    "logistic": Logistic(),
    "squared_hinge": SquaredHinge(),
    "poisson": Poisson(),
    "gamma": Gamma(),
    "tweedie": Tweedie(),
    "softmax": Softmax(),
}
