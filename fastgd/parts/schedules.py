"""Learning-rate schedules: the rate as a function of t, the number of updates already made.

A schedule is called with an array of counts, so the compiled loops need only its values.
"""

import math
from dataclasses import astuple, dataclass
from numbers import Real
from typing import Any

import numpy as np

__all__ = ["Constant", "Cosine", "Exponential", "InverseScaling"]


@dataclass(frozen=True)
class Constant:
    """The same rate throughout.

    Parameters
    ----------
    rate : float
        The rate of every update.
    """

    rate: float

    def __call__(self, t: Any) -> Any:
        return np.full(np.shape(t), float(self.rate))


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

    def __call__(self, t: Any) -> Any:
        return self.rate / (t + 1.0) ** self.power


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

    def __call__(self, t: Any) -> Any:
        return self.rate * float(self.decay) ** t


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

    def __call__(self, t: Any) -> Any:
        wave = (1 + np.cos(np.pi * np.minimum(t / self.steps, 1.0))) / 2
        return self.final + (self.rate - self.final) * wave


Schedule = Constant | InverseScaling | Exponential | Cosine


def as_schedule(learning_rate: Any) -> Schedule:
    """The schedule for an explicit `learning_rate`, with checked settings."""
    is_number = isinstance(learning_rate, Real) and not isinstance(learning_rate, bool)
    schedule = Constant(float(learning_rate)) if is_number else learning_rate
    if not isinstance(schedule, Schedule):
        raise ValueError(
            'learning_rate must be "auto", a positive number or a schedule from '
            f"fastgd.schedules; got {learning_rate!r}."
        )
    settings = astuple(schedule)
    if not all(isinstance(v, Real) and 0 <= float(v) < math.inf for v in settings) or not (
        schedule.rate > 0 and getattr(schedule, "steps", 1) > 0
    ):
        raise ValueError(f"learning_rate must be positive and finite; got {learning_rate!r}.")
    if not 0 < getattr(schedule, "decay", 1) <= 1:
        raise ValueError(f"learning_rate: decay must be in (0, 1]; got {learning_rate!r}.")
    return schedule
