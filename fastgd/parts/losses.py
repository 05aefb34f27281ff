"""Losses, as functions of a target y and a raw score z = x.w + b.

A loss gives its `value`, its `slope` in z and, for "auto", its `curvature`, which may be an
approximation. Optional members, read from Python:

- `start(mean)`: the best constant score for targets of that mean (default: 0)
- `quadratic`: the curvature is a constant, so it is measured once
- `rough_curvature`: it is only an approximation, which measured gradients must correct
- `smooth`: the curvature changes gradually, so the Hessian at one point can judge the gap
- `needs_separation`: the loss falls for ever as right answers grow more confident

Binary targets are -1 and +1. Losses with several scores per row are in `multiclass`.
"""

import math
from typing import NamedTuple

from fastgd.jit import expose_method, having, part
from fastgd.parts.elementary import exp, log, log1p, log1p_of_fraction

__all__ = [
    "Gamma",
    "Huber",
    "Logistic",
    "Poisson",
    "Squared",
    "SquaredHinge",
    "Tweedie",
    "exp",
    "log",
    "log1p",
]


def _curvature_by_differences(self, y, z):  # type: ignore[no-untyped-def]
    step = 1e-6 * (1.0 + abs(z))
    slope_above, slope_below = self.slope(y, z + step), self.slope(y, z - step)
    # Where a loss is straight, the floor keeps the row visible to the preconditioner.
    floor = 1e-8 * abs(slope_above) / (1.0 + abs(z) + abs(y))
    return max((slope_above - slope_below) / (2 * step), floor)


expose_method("curvature", _curvature_by_differences, is_default=True)


@part
@having(smooth=True, quadratic=True)
class Squared(NamedTuple):
    """(z - y)² / 2."""

    def value(self, y: float, z: float) -> float:
        return 0.5 * (z - y) * (z - y)

    def slope(self, y: float, z: float) -> float:
        return z - y

    def curvature(self, y: float, z: float) -> float:
        return 1.0

    def start(self, mean: float) -> float:
        return mean


@part
@having(rough_curvature=True)
class Huber(NamedTuple):
    """r² / 2 for a residual r within `delta`, and linear beyond.

    Parameters
    ----------
    delta : float, default=1.35
        Where the loss turns linear, in y's units.
    """

    delta: float = 1.35

    def value(self, y: float, z: float) -> float:
        inner = min(abs(z - y), self.delta)
        return inner * (abs(z - y) - 0.5 * inner)

    def slope(self, y: float, z: float) -> float:
        return min(max(z - y, -self.delta), self.delta)

    def curvature(self, y: float, z: float) -> float:
        # Truly zero beyond delta. A light tail keeps the Hessian invertible with few inliers.
        ratio = self.delta / abs(z - y)
        return 1.0 if ratio >= 1.0 else 0.1 * ratio * ratio

    def start(self, mean: float) -> float:
        return mean


@part
@having(smooth=True, needs_separation=True)
class Logistic(NamedTuple):
    """log(1 + exp(-y z))."""

    # All three use exp(-|z|), which cannot overflow and is computed once when they are inlined.
    def value(self, y: float, z: float) -> float:
        return max(-y * z, 0.0) + log1p_of_fraction(exp(-abs(z)))

    def slope(self, y: float, z: float) -> float:
        small = exp(-abs(z))
        return (-y * small if y * z > 0 else -y) / (1.0 + small)

    def curvature(self, y: float, z: float) -> float:
        small = exp(-abs(z))
        inverse = 1.0 / (1.0 + small)
        # A badly wrong row has a slope but no curvature, and must stay visible.
        return max(small * inverse * inverse, 0.0 if y * z > 0 else 1e-6)

    def start(self, mean: float) -> float:
        return math.log(max(1 + mean, 1e-16) / max(1 - mean, 1e-16))


@part
class SquaredHinge(NamedTuple):
    """max(0, 1 - y z)²."""

    def value(self, y: float, z: float) -> float:
        shortfall = max(1.0 - y * z, 0.0)
        return shortfall * shortfall

    def slope(self, y: float, z: float) -> float:
        return -2.0 * y * max(1.0 - y * z, 0.0)

    def curvature(self, y: float, z: float) -> float:
        return 2.0 if y * z < 1.0 else 0.0

    def start(self, mean: float) -> float:
        return mean


@part
@having(smooth=True, log_link=True)
class Poisson(NamedTuple):
    """Half the Poisson deviance of the mean exp(z)."""

    def value(self, y: float, z: float) -> float:
        return exp(z) - y + (y * (log(y) - z) if y > 0 else 0.0)

    def slope(self, y: float, z: float) -> float:
        return exp(z) - y

    def curvature(self, y: float, z: float) -> float:
        return max(exp(z), 1e-6 * y)

    def start(self, mean: float) -> float:
        return math.log(mean)


@part
@having(smooth=True, log_link=True)
class Gamma(NamedTuple):
    """Half the Gamma deviance of the mean exp(z)."""

    def value(self, y: float, z: float) -> float:
        return z - log(y) + y * exp(-z) - 1.0

    def slope(self, y: float, z: float) -> float:
        return 1.0 - y * exp(-z)

    def curvature(self, y: float, z: float) -> float:
        return max(y * exp(-z), 1e-6)

    def start(self, mean: float) -> float:
        return math.log(mean)


@part
@having(smooth=True, log_link=True)
class Tweedie(NamedTuple):
    """Half the Tweedie deviance of the mean exp(z), for a power strictly between 1 and 2.

    Parameters
    ----------
    power : float, default=1.5
        The variance grows as the mean to this power.
    """

    power: float = 1.5

    def value(self, y: float, z: float) -> float:
        a, b = 1.0 - self.power, 2.0 - self.power
        return exp(b * log(y)) / (a * b) - y * exp(a * z) / a + exp(b * z) / b

    def slope(self, y: float, z: float) -> float:
        return exp((2.0 - self.power) * z) - y * exp((1.0 - self.power) * z)

    def curvature(self, y: float, z: float) -> float:
        a, b = 1.0 - self.power, 2.0 - self.power
        return b * exp(b * z) - a * y * exp(a * z)

    def start(self, mean: float) -> float:
        return math.log(mean)
