"""The principal directions of a function's curvature at a point, from differences of its slopes."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal

from fastgd.functions.loops import MOST_STORED, Walk, difference


def step_above_rounding(objective: Any, walk: Walk, j: int) -> float:
    """The shortest step along variable j that changes f by far more than its rounding."""
    x, size = walk.x.copy(), abs(walk.x[j])
    step = 1e-5 * max(walk.unit[j], 1e-3 * size)
    while step < 5e-3 * max(walk.unit[j], size):
        x[j] = min(walk.x[j] + step, walk.upper[j])
        if x[j] == walk.x[j]:
            x[j] = max(walk.x[j] - step, walk.lower[j])
        if abs(objective.value_at(x) - walk.value[0]) > 1e-9 * abs(walk.value[0]):
            break
        step *= 10
    return min(step, (walk.upper[j] - walk.lower[j]) / 4)


def principal_directions(
    objective: Any, walk: Walk, free: np.ndarray, all_of_them: bool
) -> Iterator[tuple[Any, float]]:
    """Directions in the `free` variables, from the least curved up, each with its stray bend.

    That is the bend which f could show along a direction from its inexact aim alone. Unless
    `all_of_them` are wanted, only the least curved is sure to be there, or else a None ends them.
    """
    if free.size < 2:
        return
    steps = np.array([step_above_rounding(objective, walk, j) for j in free])
    centre = walk.x.copy()  # with room for two steps on each side
    centre[free] = np.clip(centre[free], walk.lower[free] + 2 * steps, walk.upper[free] - 2 * steps)

    def moved(move: np.ndarray) -> np.ndarray:
        x = centre.copy()
        x[free] += move
        return x

    def slopes_at(x: np.ndarray) -> np.ndarray:
        if objective.has_gradient:
            slopes = np.empty_like(x)
            objective.gradient_at(x, slopes)
            return slopes[free]
        pairs = zip(free, steps, strict=True)
        return np.array([difference(objective, walk, x, j, step) for j, step in pairs])

    def hessian_times(vector: np.ndarray) -> np.ndarray:
        length = 1 / np.abs(vector / steps).max()
        ahead, behind = moved(length * vector), moved(-length * vector)
        return (slopes_at(ahead) - slopes_at(behind)) / (2 * length)

    axes = (np.eye(1, free.size, k)[0] for k in range(free.size))
    if all_of_them:
        measured = np.array([hessian_times(axis) for axis in axes])
        own = np.abs(measured.diagonal())
    else:
        ends = [[objective.value_at(moved(s * steps * axis)) for s in (1, -1)] for axis in axes]
        measured = own = np.abs(np.sum(ends, axis=1) - 2 * objective.value_at(centre)) / steps**2
    if not np.isfinite(measured).all():
        return
    # With a unit diagonal, the directions do not depend on the variables' units.
    scale = np.sqrt(np.where(own > 0, own, np.abs(measured).max() or 1.0))
    vectors: Any
    if all_of_them:
        vectors = np.linalg.eigh((measured + measured.T) / 2 / scale / scale[:, None])[1].T
        is_sure = True
    else:
        vectors, is_sure = _lanczos(lambda v: hessian_times(v / scale) / scale, free.size)
    for vector in vectors:
        direction = np.zeros_like(walk.x)
        direction[free] = vector / scale
        direction /= np.abs(direction).max()
        yield direction, 1e-10 * float(own @ direction[free] ** 2)
    if not is_sure:
        yield None, 0.0


def _lanczos(times: Callable[[np.ndarray], np.ndarray], size: int) -> tuple[np.ndarray, bool]:
    """Approximate eigenvectors as rows, lowest first, and whether none lower can be hiding.

    SciPy's `eigsh` cannot stop on the test below, and its restarts multiply the products.
    """
    basis = np.empty((min(size, max(MOST_STORED // size, 100)), size))
    following = np.random.default_rng(0).standard_normal(size)
    diagonal, beside = np.zeros(len(basis)), np.zeros(len(basis))
    for k in range(1, len(basis) + 1):
        basis[k - 1] = following / np.linalg.norm(following)
        following = times(basis[k - 1])
        if not np.isfinite(following).all():
            return basis[:0], False
        diagonal[k - 1] = basis[k - 1] @ following
        for _ in range(2):  # once leaves rounding error that grows
            following -= (basis[:k] @ following) @ basis[:k]
        beside[k - 1] = np.linalg.norm(following)
        lowest, mix = eigh_tridiagonal(
            diagonal[:k], beside[: k - 1], select="i", select_range=(0, 0)
        )
        residual = beside[k - 1] * abs(mix[-1, 0])
        # The random start holds about 1 / sqrt(size) of each eigenvector. One with an eigenvalue
        # of zero or less would keep the residual 10,000 times above the second bound.
        is_sure = k == size or residual <= max(1e-9, 1e-4 * lowest[0] / math.sqrt(size))
        if is_sure:
            break
    return eigh_tridiagonal(diagonal[:k], beside[: k - 1])[1].T @ basis[:k], is_sure
