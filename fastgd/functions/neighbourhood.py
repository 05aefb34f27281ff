"""Whether a point is a minimum, judged from the values of f around it.

A small gradient proves nothing: plateaus and saddles have one, and it depends on f's units.
A point passes only if f is seen to rise on both sides of it along every axis and along every
principal direction of curvature, where a valley floor or a saddle would lie.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastgd.functions.derivatives import EPSILON
from fastgd.functions.loops import Walk, difference

MOST_VARIABLES_FOR_CURVATURE = 200  # the Hessian costs as much as two steps per variable


class Finding(NamedTuple):
    """`shape` is "rises", "flat", "non_finite", or "falls" with a lower point and its value."""

    shape: str
    point: Any = None
    value: float = math.nan


def survey(objective: Any, walk: Walk, tol: float) -> Finding:
    """Look all around `walk.x`, from a distance of `tol` out to a tenth of its size."""
    shapes = set()
    for direction, stray_bend in _directions(objective, walk):
        for side in (direction, -direction):
            finding = _look_along(objective, walk, side, stray_bend, tol)
            if finding.shape == "falls":
                return finding
            shapes.add(finding.shape)
    return Finding(next((shape for shape in ("non_finite", "flat") if shape in shapes), "rises"))


def _directions(objective: Any, walk: Walk) -> Iterator[tuple[np.ndarray, float]]:
    """Each direction, with the bend that f could show along it from its inexact aim alone."""
    inside = np.flatnonzero((walk.lower < walk.x) & (walk.x < walk.upper))
    if 1 < inside.size <= MOST_VARIABLES_FOR_CURVATURE:
        hessian = _hessian(objective, walk, inside)
        if np.isfinite(hessian).all():
            # With a unit diagonal, the directions do not depend on the variables' units.
            own = np.abs(hessian.diagonal())
            scale = np.sqrt(np.where(own > 0, own, np.abs(hessian).max() or 1.0))
            for vector in np.linalg.eigh(hessian / scale / scale[:, None])[1].T:
                direction = np.zeros_like(walk.x)
                direction[inside] = vector / scale
                direction /= np.abs(direction).max()
                yield direction, 1e-10 * float(own @ direction[inside] ** 2)
    for j in np.flatnonzero(walk.lower < walk.upper):
        yield np.eye(1, walk.x.size, int(j))[0], 0.0


def _hessian(objective: Any, walk: Walk, inside: np.ndarray) -> np.ndarray:
    steps = [_step_above_rounding(objective, walk, j) for j in inside]

    def slopes_at(j: int, position: float) -> np.ndarray:
        x, slopes = walk.x.copy(), np.empty_like(walk.x)
        x[j] = position
        if objective.has_gradient:
            objective.gradient_at(x, slopes)
            return slopes[inside]
        pairs = zip(inside, steps, strict=True)
        return np.array([difference(objective, walk, x, k, step) for k, step in pairs])

    hessian = np.empty((inside.size, inside.size))
    for row, (j, step) in enumerate(zip(inside, steps, strict=True)):
        ahead, behind = min(walk.x[j] + step, walk.upper[j]), max(walk.x[j] - step, walk.lower[j])
        hessian[row] = (slopes_at(j, ahead) - slopes_at(j, behind)) / (ahead - behind)
    return (hessian + hessian.T) / 2


def _step_above_rounding(objective: Any, walk: Walk, j: int) -> float:
    """The shortest step along variable j that changes f by far more than its rounding."""
    x, size = walk.x.copy(), abs(walk.x[j])
    step = 1e-5 * max(walk.unit[j], 1e-3 * size)
    while step < 5e-3 * max(walk.unit[j], size):
        x[j] = min(walk.x[j] + step, walk.upper[j])
        if abs(objective.value_at(x) - walk.value[0]) > 1e-9 * abs(walk.value[0]):
            break
        step *= 10
    return step


def _look_along(
    objective: Any, walk: Walk, direction: np.ndarray, stray_bend: float, tol: float
) -> Finding:
    """Probe at distances that grow tenfold, until f clearly falls or keeps rising."""
    centre, weights = float(walk.value[0]), np.abs(direction)
    size = 1 / float((weights / np.maximum(np.abs(walk.x), walk.unit)).max())
    nearest = tol / float((weights / np.maximum(1e-3 * np.abs(walk.x), walk.unit)).max())
    distance = max(nearest, 16 * EPSILON * size)
    rounding = 16 * EPSILON * abs(centre) + 1e-300
    last_rise, growths, was_level = 0.0, 0, False
    while True:
        aim = walk.x + distance * direction
        point = np.minimum(np.maximum(aim, walk.lower), walk.upper)
        value = objective.value_at(point)
        rise, noise = value - centre, rounding + stray_bend * distance * distance
        if rise < -noise:
            return _follow_down(objective, walk, point, value)
        if not math.isfinite(rise):
            return Finding("rises" if last_rise else "non_finite")
        is_level, is_near = rise <= noise, distance < 5e-3 * size
        if was_level and not is_near and rise > 1e9 * noise:
            return Finding("flat")  # a level floor that ends in a wall
        # Rounding inside f makes rises too, but those do not grow with the distance.
        growths = growths + 1 if rise > max(noise, 2.5 * last_rise) else 0
        if growths == 3:
            return Finding("rises")
        if (point != aim).any():  # a bound leaves no room to look further
            return Finding("flat" if is_level and not is_near else "rises")
        if distance > 0.05 * size:
            clear = growths > 0 and rise > 1e3 * last_rise or growths > 1
            return Finding("rises" if clear else "flat")
        last_rise, was_level = max(last_rise, 0.0 if is_level else rise), is_level
        distance *= 10


def _follow_down(objective: Any, walk: Walk, point: np.ndarray, value: float) -> Finding:
    """Double the distance while f keeps falling."""
    for _ in range(30):
        further = np.clip(2 * point - walk.x, walk.lower, walk.upper)
        further_value = objective.value_at(further)
        if not further_value < value:
            break
        point, value = further, further_value
    return Finding("falls", point, value)
