"""Directions with an L1 penalty: the minimum of the quadratic model plus that penalty."""

from collections import deque

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from fastgd.kernels.coordinates import minimise_model
from fastgd.solvers.curvature import Preconditioner
from fastgd.solvers.directions import Direction, Secant
from fastgd.solvers.objective import Point


def proximal_direction(point: Point, model: Preconditioner, history: deque[Secant]) -> Direction:
    """The same model with the L1 penalty added, on the coefficients that can be non-zero."""
    shape, l1 = point.theta.shape, model.objective.l1
    gradient = model.centred(point.gradient).ravel()
    working = _working_set(point.theta.ravel(), gradient, model)
    penalised = working < point.theta.size - shape[1]
    gradient, thresholds = gradient[working], l1 * penalised
    start = point.theta.ravel()[working] * penalised
    diagonal = model.diagonal.ravel()[working]
    steps, changes = _centred_secants(model, history, working)

    if model.matrix is not None:
        matrix = model.matrix[np.ix_(working, working)] + np.diag(1e-12 * diagonal)
        left, right = _correction(steps @ matrix, steps, changes)
        direction = dense_direction(matrix + left @ right.T, gradient, thresholds, start)
    else:
        if len(steps):
            diagonal = diagonal * (
                changes[-1] @ (changes[-1] / diagonal) / (steps[-1] @ changes[-1])
            )
        left, right = _correction(steps * diagonal, steps, changes)
        curvature = np.maximum(diagonal + np.einsum("ij,ij->i", left, right), 1e-12 * diagonal)
        step, moved = np.zeros(len(working)), np.zeros(left.shape[1])
        minimise_model(
            diagonal, left, right, curvature, gradient, thresholds, start, step, moved, 20
        )
        bend = step @ (diagonal * step + left @ moved)
        direction = _judged(step, bend, gradient, thresholds, start)
    whole = np.zeros(shape)
    whole.ravel()[working] = direction.step
    return direction._replace(step=model.uncentre(whole))


def _working_set(theta: np.ndarray, gradient: np.ndarray, model: Preconditioner) -> np.ndarray:
    """The coefficients that are not zero, those that most want to move, and the intercepts."""
    objective, n_outputs = model.objective, model.objective.shape[1]
    free = theta != 0
    free[-n_outputs:] = objective.fit_intercept
    wanting = np.flatnonzero((np.abs(gradient) > objective.l1)[:-n_outputs] & ~free[:-n_outputs])
    # No optimum needs more coefficients than rows, and each one too many is slow to drop.
    room = max(objective.data.n_rows * n_outputs // 4, 10)
    if len(wanting) > room:
        gains = (np.abs(gradient[wanting]) - objective.l1) ** 2 / model.diagonal.ravel()[wanting]
        wanting = wanting[np.argpartition(-gains, room)[:room]]
    free[wanting] = True
    return np.flatnonzero(free)


def _centred_secants(
    model: Preconditioner, history: deque[Secant], working: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The history's steps and changes, as rows over the working set."""
    if not history:
        return np.empty((0, len(working))), np.empty((0, len(working)))
    n_coef, n_outputs = model.centre.size, model.centre.shape[1]
    steps = np.array([secant.step[working] for secant in history])
    changes = np.array([secant.change[working] for secant in history])
    if model.objective.fit_intercept:
        columns = working[working < n_coef]
        centre = np.zeros((len(columns), n_outputs))
        centre[np.arange(len(columns)), columns % n_outputs] = model.centre.ravel()[columns]
        steps[:, -n_outputs:] += steps[:, :-n_outputs] @ centre
        changes[:, :-n_outputs] -= changes[:, -n_outputs:] @ centre.T
    # A step that lay mostly outside the working set says little about it.
    usable = np.einsum("ij,ij->i", steps, changes) > [0.5 * secant.curvature for secant in history]
    return steps[usable], changes[usable]


def _correction(
    bent: np.ndarray, steps: np.ndarray, changes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """BFGS's updates of B as `left @ right.T`, given `bent = steps @ B`."""
    terms, signs = np.zeros((2 * len(steps), steps.shape[1])), np.tile([-1.0, 1.0], len(steps))
    for i, (step, change) in enumerate(zip(steps, changes, strict=True)):
        image = bent[i] + (signs[: 2 * i] * (terms[: 2 * i] @ step)) @ terms[: 2 * i]
        if (bend := image @ step) > 0:
            terms[2 * i], terms[2 * i + 1] = image / np.sqrt(bend), change / np.sqrt(change @ step)
    left = np.ascontiguousarray(terms.T)
    return left, left * signs


def _judged(
    step: np.ndarray, bend: float, gradient: np.ndarray, thresholds: np.ndarray, start: np.ndarray
) -> Direction:
    # |w + step| - |w| without cancellation, where the sign stays.
    end = start + step
    growth = np.where(start * end > 0, np.sign(start) * step, np.abs(end) - np.abs(start))
    slope = float(gradient @ step + thresholds @ growth)
    return Direction(step, slope, max(-slope - bend / 2, -slope / 2))


def dense_direction(
    matrix: np.ndarray, gradient: np.ndarray, thresholds: np.ndarray, start: np.ndarray
) -> Direction:
    """Sweeps find the signs. Correlated columns make them crawl, so a solve finishes the job."""
    size, matrix, start = len(start), np.ascontiguousarray(matrix), np.ascontiguousarray(start)
    model = np.zeros(size), matrix, np.eye(size), matrix.diagonal().copy(), gradient, thresholds
    step, least = np.zeros(size), np.inf
    for _ in range(50):
        minimise_model(*model, start, step, step.copy(), 30)
        _solve_on_support(matrix, gradient, thresholds, start, step)
        bent = matrix @ step
        direction = _judged(step, float(step @ bent), gradient, thresholds, start)
        at_zero = (start + step == 0) & (thresholds > 0)
        if -direction.fall >= least or (np.abs(gradient + bent) <= thresholds)[at_zero].all():
            break
        least = -direction.fall
    return direction


def _solve_on_support(
    matrix: np.ndarray,
    gradient: np.ndarray,
    thresholds: np.ndarray,
    start: np.ndarray,
    step: np.ndarray,
) -> None:
    """Move `step` to the minimum for its signs, and drop each coefficient that reaches zero."""
    signs = np.sign(start + step) * (thresholds > 0)
    support = np.flatnonzero((signs != 0) | (thresholds == 0))
    residual = (gradient + matrix @ step + thresholds * signs)[support]
    block = matrix[support][:, support]
    for jitter in (0.0, 1e-10, 1e-6, 1e-2):
        block.ravel("K")[:: len(block) + 1] *= 1 + jitter
        factor, failed = lapack.dpotrf(block)
        if not failed:
            break
    while len(support) and not failed:
        move = -lapack.dpotrs(factor, residual)[0]
        reach = np.where(signs[support] * move < 0, -(start + step)[support] / move, np.inf)
        first = int(reach.argmin())
        step[support] += min(reach[first], 1.0) * move
        if not reach[first] < 1:
            return
        step[support[first]] = -start[support[first]]
        support, residual = (
            np.delete(support, first),
            np.delete(residual, first) * (1 - reach[first]),
        )
        # The factor is updated in size² operations, and a new one would take size³.
        unused = np.eye(len(factor), order="F")
        factor = linalg.qr_delete(unused, factor, first, 1, "col", True, False)[1][:-1]
