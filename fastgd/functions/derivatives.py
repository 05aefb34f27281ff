"""Numerical derivatives of a plain function, with a step found for each one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastgd.functions.objective import Function, PythonObjective, as_point

EPSILON = float(np.finfo(np.float64).eps)


def gradient(f: Function, x: ArrayLike) -> Any:
    """The gradient of `f` at `x`, by central differences.

    Each variable has its own step. It starts at 1e-3 times the larger of 1 and the variable's
    size, and shrinks until two estimates agree, so x may be 1e-12 or 1e12.

    Parameters
    ----------
    f : callable
        Takes a vector (a number, if `x` is one) and returns a number.
    x : float or array-like of shape (n,)
        The point.

    Returns
    -------
    float or ndarray of shape (n,)
        Shaped as `x`.

    Raises
    ------
    ValueError
        If `f` is not finite at `x` and on both sides of it.

    Examples
    --------
    >>> gradient(lambda v: v[0] ** 2 + 3 * v[1], [2, 5]).round(6)
    array([4., 3.])
    """
    point = as_point(x, "x")
    objective = PythonObjective(f, None, np.ndim(x) == 0)
    with np.errstate(all="ignore"):
        centre = objective.value_at(point)
        if not math.isfinite(centre):
            raise ValueError(f"f is {centre} at x, so it has no derivative there.")
        slopes = [
            _partial_derivative(objective.value_at, point, j, centre) for j in range(point.size)
        ]
    return slopes[0] if objective.takes_scalar else np.array(slopes)


def directional_derivative(f: Function, x: ArrayLike, direction: ArrayLike) -> float:
    """The slope of `f` at `x` along `direction`: the gradient times that unit vector.

    Parameters
    ----------
    f : callable
        Takes a vector (a number, if `x` is one) and returns a number.
    x, direction : float or array-like of shape (n,)
        The point and the heading. The length of `direction` does not matter, but may not be zero.

    Returns
    -------
    float
        The change in f per unit of distance.

    Examples
    --------
    >>> round(directional_derivative(lambda v: v[0] ** 2 + 3 * v[1], [2, 5], [4, 3]), 6)
    5.0
    """
    size, heading = as_point(x, "x").size, as_point(direction, "direction")
    if heading.size != size:
        raise ValueError(f"direction has {heading.size} entries, but x has {size}.")
    if not heading.any():
        raise ValueError("direction must not be zero.")
    heading /= np.abs(heading).max()  # or the squares in its length could overflow
    # No single step along the direction suits variables of different scales.
    return float(np.atleast_1d(gradient(f, x)) @ heading / np.linalg.norm(heading))


def _partial_derivative(
    value_at: Callable[[np.ndarray], float], x: np.ndarray, j: int, centre: float
) -> float:
    size = abs(x[j])
    step = 1e-3 * max(size, 1.0)  # long enough to see past the rounding of a float32 function
    shortest = max(1e-8 * min(size or 1e-8, 1.0), 16 * EPSILON * size, 1e-300)
    best, best_error = math.nan, math.inf
    last_slope = last_bend = math.nan
    while step >= shortest:
        ahead, behind = x.copy(), x.copy()
        ahead[j] += step
        behind[j] -= step
        try:
            high, low = value_at(ahead), value_at(behind)
        except (ValueError, ZeroDivisionError):  # the step left f's domain, as in math.log
            high = low = math.nan
        slope = (high - low) / (ahead[j] - behind[j])  # the step as rounded, not as meant
        bend = abs((high - centre) + (low - centre))
        noise = 4 * EPSILON * max(abs(high), abs(low))
        if math.isnan(best) and math.isfinite(slope):
            best = slope
        # Two steps that both jump over a narrow feature agree too, but the bend does not shrink.
        if bend <= last_bend / 4 + noise + 1e-3 * abs(high - low) and math.isfinite(slope):
            difference = abs(slope - last_slope)
            if difference <= 1e-9 * abs(slope) + noise / step:
                # Two zeros after a steady slope mean that f no longer resolves the step.
                return float(best if slope == 0 and best_error < 0.1 else last_slope)
            error = difference / max(abs(slope), abs(last_slope))
            if error < best_error:
                best, best_error = slope, error
            elif best_error < 1e-2:  # rounding inside f has taken over
                break
        last_slope, last_bend = slope, bend
        step /= 8
    if math.isnan(best):
        raise ValueError(f"f is not finite on both sides of x along variable {j}.")
    return float(best)
