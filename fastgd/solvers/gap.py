"""How far above the optimum a point is, judged from its full gradient."""

import math

import numpy as np

from fastgd.solvers.curvature import Preconditioner
from fastgd.solvers.objective import Point

_EPS = float(np.finfo(float).eps)


def gap_scale(point: Point, baseline: float) -> float:
    """What a gap is relative to. The floor, from the constant model's F, admits an exact fit."""
    return max(point.value, 1e-8 * baseline)


def rounding_floor(point: Point) -> float:
    """The gap that the rounding of the scores alone leaves, as with a constant y."""
    return float(point.curvature @ (8 * _EPS * point.theta[-1]) ** 2)


def ridge_bound(point: Point, model: Preconditioner) -> float:
    """A bound from the curvature that the L2 penalty guarantees in every direction."""
    objective = model.objective
    if not objective.l2:
        return math.inf
    gradient = model.centred(point.gradient)
    slopes, coef = gradient[:-1], point.theta[:-1]
    if objective.l1:  # the shortest subgradient
        excess = np.maximum(np.abs(slopes) - objective.l1, 0.0)
        slopes = np.where(coef == 0, excess, slopes + objective.l1 * np.sign(coef))
    intercepts = float(gradient[-1] @ (gradient[-1] / model.diagonal[-1]))
    return float(np.vdot(slopes, slopes)) / (2 * objective.l2) + intercepts


def recent_fall(values: list[float], shortest: int) -> float:
    """What F lost over the last quarter of the run: the gap there, if convergence is linear."""
    window = max(shortest, len(values) // 4)
    return max(values[-1 - window] - values[-1], 0.0) if len(values) > window else math.inf
