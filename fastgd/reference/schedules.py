"""Schedules: the rate as a function of t, the number of updates already made."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .losses import Array

Schedule = Callable[[Array], Array]


@dataclass(frozen=True)
class Constant:
    """The same rate throughout.

    Parameters
    ----------
    rate : float
        The rate of every update.
    """

    rate: float

    def __call__(self, t: Array) -> Array:
        return np.full(np.shape(t), self.rate)


@dataclass(frozen=True)
class InverseScaling:
    """rate / (t + 1) ** power.

    Parameters
    ----------
    rate : float
        The first rate.
    power : float, default=0.5
        How fast the rate falls.
    """

    rate: float
    power: float = 0.5

    def __call__(self, t: Array) -> Array:
        return self.rate * (t + 1.0) ** -self.power


@dataclass(frozen=True)
class Exponential:
    """rate * decay ** t.

    Parameters
    ----------
    rate : float
        The first rate.
    decay : float
        The factor per update, not per epoch: above 0 and at most 1.
    """

    rate: float
    decay: float

    def __call__(self, t: Array) -> Array:
        return self.rate * np.float_power(self.decay, t)


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave from `rate` down to `final` over `steps` updates, then `final`.

    Parameters
    ----------
    rate : float
        The first rate.
    steps : int
        The length of the wave in updates, not in epochs.
    final : float, default=0.0
        The rate from then on.
    """

    rate: float
    steps: int
    final: float = 0.0

    def __call__(self, t: Array) -> Array:
        angle = np.pi / 2 * np.minimum(t, self.steps) / self.steps
        return self.final + (self.rate - self.final) * np.cos(angle) ** 2
