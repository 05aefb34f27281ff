"""Quasi-Newton directions: the preconditioner, corrected by the last few changes of gradient.

A direction is the step that minimises a model of F, the model's slope along that step, and the
fall in F that it predicts.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, ddot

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
