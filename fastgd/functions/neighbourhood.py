"""Whether a point is a minimum, judged from the values of f around it.

A small gradient proves nothing: plateaus and saddles have one, and it depends on f's units.
A point passes only if f is seen to rise on both sides of it along every axis and along every
principal direction of curvature, where a valley floor or a saddle would lie.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastgd.functions.curvature import principal_directions, step_above_rounding
from fastgd.functions.derivatives import EPSILON
from fastgd.functions.loops import Walk

MOST_VARIABLES_FOR_HESSIAN = 200  # it costs as much as two steps per variable


class Finding(NamedTuple):
    """`shape` is "rises", "flat", "non_finite", or "falls" with a lower point and its value."""

    shape: str
    point: Any = None
    value: float = math.nan


def survey(objective: Any, walk: Walk, tol: float) -> Finding:
    """Look all around `walk.x`, from a distance of `tol` out to a tenth of its size."""
    shapes = set()
    at_lower, at_upper = walk.x == walk.lower, walk.x == walk.upper
    for direction, stray_bend in _directions(objective, walk):
        if direction is None:  # the least curvature could not be told from zero
            shapes.add("flat")
            continue
        for side in (direction, -direction):
            inward = np.where(np.where(side > 0, at_upper, at_lower), 0.0, side)
            if inward.any():
                finding = _look_along(objective, walk, inward, stray_bend, tol)
                if finding.shape == "falls":
                    return finding
                shapes.add(finding.shape)
    return Finding(next((shape for shape in ("non_finite", "flat") if shape in shapes), "rises"))


def refine_units(objective: Any, walk: Walk, tol: float, fall: float) -> bool:
    """Shrink the unit of each small variable for which `tol` is a long way. False if none is.

    A way is long if f changes over it by more than a millionth of its `fall` so far.
    """
    before, notable = walk.unit.copy(), 1e-6 * fall + 1e-12 * abs(walk.value[0])
    for j in np.flatnonzero(walk.lower < walk.upper).tolist():
        while walk.unit[j] > max(10 * abs(walk.x[j]), 1e-30):
            step = tol * walk.unit[j]
            sides = [_moved(walk, j, move) for move in (step, -step)]
            rises = [objective.value_at(x) - walk.value[0] for x in sides if x[j] != walk.x[j]]
            if len(rises) < 2 or not min(rises) > notable:
                break
            walk.unit[j] /= 10
    return bool((walk.unit < before).any())


def _moved(walk: Walk, j: int, move: float) -> np.ndarray:
    x = walk.x.copy()
    x[j] = min(max(x[j] + move, walk.lower[j]), walk.upper[j])
    return x


def _directions(objective: Any, walk: Walk) -> Iterator[tuple[Any, float]]:
    """Each direction, with the bend that f could show along it from its inexact aim alone."""
    movable = np.flatnonzero(walk.lower < walk.upper)
    axes = ((np.eye(1, walk.x.size, int(j))[0], 0.0) for j in movable)
    is_large = movable.size > MOST_VARIABLES_FOR_HESSIAN
    if is_large:  # most surveys then end before the costly part
        yield from axes
    is_inside = ((walk.lower < walk.x) & (walk.x < walk.upper))[movable]
    yield from principal_directions(objective, walk, movable[is_inside], not is_large)
    loose = [j for j in movable[~is_inside] if not _is_held(objective, walk, j)]
    if loose:
        free = np.union1d(movable[is_inside], loose)
        yield from principal_directions(objective, walk, free, not is_large)
    yield from axes


def _is_held(objective: Any, walk: Walk, j: int) -> bool:
    """Whether f slopes into the bound at which variable j lies, so that curvature cannot matter."""
    step = step_above_rounding(objective, walk, j) * (1 if walk.x[j] == walk.lower[j] else -1)
    near, far = (objective.value_at(_moved(walk, j, k * step)) - walk.value[0] for k in (1, 2))
    return bool(far < 3 * near)  # a slope doubles the rise, and a bend quadruples it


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
