"""Quasi-Newton directions: the preconditioner, corrected by the last few changes of gradient.

Each function returns the step that minimises its model of F, the model's slope along that step,
and the fall in F that it predicts.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, ddot

from fastgd.kernels.coordinates import minimise_model
from fastgd.solvers.curvature import Preconditioner
from fastgd.solvers.objective import Point


class Secant(NamedTuple):
    step: np.ndarray
    change: np.ndarray  # of the gradient
    curvature: float  # step . change


class Direction(NamedTuple):
    step: np.ndarray
    slope: float
    fall: float


def smooth_direction(point: Point, model: Preconditioner, history: deque[Secant]) -> Direction:
    """L-BFGS's two-loop recursion."""
    vector, shares = -point.gradient.ravel(), []
    for step, change, curvature in reversed(history):
        shares.append(ddot(step, vector) / curvature)
        vector = daxpy(change, vector, a=-shares[-1])
    vector = model.solve(vector.reshape(point.theta.shape)).ravel()
    if history and not model.faithful:
        vector *= model.stretch(history[-1].change, history[-1].curvature)
    for step, change, curvature in history:
        vector = daxpy(step, vector, a=shares.pop() - ddot(change, vector) / curvature)
    slope = ddot(vector, point.gradient.ravel())
    return Direction(vector.reshape(point.theta.shape), slope, -slope / 2)


def proximal_direction(point: Point, model: Preconditioner, history: deque[Secant]) -> Direction:
    """The same model with the L1 penalty added, on the coefficients that can be non-zero."""
    shape, l1 = point.theta.shape, model.objective.l1
    gradient = model.centred(point.gradient).ravel()
    free = (point.theta.ravel() != 0) | (np.abs(gradient) > l1)
    free[-shape[1] :] = model.objective.fit_intercept
    working = np.flatnonzero(free)
    penalised = working < free.size - shape[1]
    gradient, thresholds = gradient[working], l1 * penalised
    start = point.theta.ravel()[working] * penalised
    diagonal = model.diagonal.ravel()[working]
    steps, changes = _centred_secants(model, history, working)

    step = np.zeros(len(working))
    if model.matrix is not None:
        matrix = model.matrix[np.ix_(working, working)] + np.diag(1e-12 * diagonal)
        left, right = _correction(steps @ matrix, steps, changes)
        matrix += left @ right.T
        step = minimise_dense(matrix, gradient, thresholds, start)
        bend = step @ matrix @ step
    else:
        if len(steps):
            diagonal = diagonal * (
                changes[-1] @ (changes[-1] / diagonal) / (steps[-1] @ changes[-1])
            )
        left, right = _correction(steps * diagonal, steps, changes)
        curvature = np.maximum(diagonal + np.einsum("ij,ij->i", left, right), 1e-12 * diagonal)
        moved = np.zeros(left.shape[1])
        minimise_model(
            diagonal, left, right, curvature, gradient, thresholds, start, step, moved, 20
        )
        bend = step @ (diagonal * step + left @ moved)

    # |w + step| - |w| without cancellation, where the sign stays.
    same_sign = start * (start + step) > 0
    growth = np.where(same_sign, np.sign(start) * step, np.abs(start + step) - np.abs(start))
    slope = float(gradient @ step + thresholds @ growth)
    whole = np.zeros(free.size)
    whole[working] = step
    return Direction(
        model.uncentre(whole.reshape(shape)), slope, max(-slope - bend / 2, -slope / 2)
    )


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


def minimise_dense(
    matrix: np.ndarray, gradient: np.ndarray, thresholds: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Sweeps find the signs. Correlated columns make them crawl, so a solve finishes the job."""
    size, curvature = len(start), matrix.diagonal().copy()
    step, identity = np.zeros(size), np.eye(size)
    for _ in range(4 * size + 10):
        before = step.copy()
        model = (np.zeros(size), matrix, identity, curvature, gradient, thresholds)
        minimise_model(*model, start, step, step.copy(), 30)
        signs = np.sign(start + step) * (thresholds > 0)
        settled = (signs == np.sign(start + before) * (thresholds > 0)).all()
        support = np.flatnonzero((signs != 0) | (thresholds == 0))
        residual = (gradient + matrix @ step + thresholds * signs)[support]
        move = -np.linalg.solve(matrix[np.ix_(support, support)], residual)
        now = (start + step)[support]
        reach = np.where(signs[support] * move < 0, -now / move, np.inf)
        length = reach.min(initial=1.0)
        step[support] = np.where(reach <= length, -start[support], step[support] + length * move)
        if settled and length == 1.0:
            break
    return step
