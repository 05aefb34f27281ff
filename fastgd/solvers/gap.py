"""How far above the optimum a point is, judged from its full gradient."""

import math

import numpy as np

from fastgd.solvers.curvature import Preconditioner
from fastgd.solvers.objective import Point

_EPS = float(np.finfo(float).eps)
_FLATTEST = 1e-10  # with no ridge: the least curvature allowed for, as a share of the diagonal


def gap_scale(value: float, baseline: float) -> float:
    """What a gap is relative to. The floor, from the constant model's F, admits an exact fit."""
    return max(value, 1e-8 * baseline)


def rounding_floor(point: Point) -> float:
    """The gap that the rounding of the scores alone leaves, as with a constant y."""
    return float(point.curvature @ (8 * _EPS * point.theta[-1]) ** 2)


class Slopes:
    """The gap that a point's shortest subgradient allows, if F has at least some curvature."""

    def __init__(self, point: Point, model: Preconditioner) -> None:
        self.model, self.coef, l1 = model, point.theta[:-1], model.objective.l1
        gradient = model.centred(point.gradient)
        self.slopes = gradient[:-1]
        if l1:
            excess = np.maximum(np.abs(self.slopes) - l1, 0.0)
            self.slopes = np.where(self.coef == 0, excess, self.slopes + l1 * np.sign(self.coef))
        self.intercepts = float(gradient[-1] @ (gradient[-1] / model.diagonal[-1]))

    def ridge_bound(self) -> float:
        """From the curvature that the L2 penalty guarantees in every direction."""
        l2, slopes = self.model.objective.l2, self.slopes
        return float(np.vdot(slopes, slopes)) / (2 * l2) + self.intercepts if l2 else math.inf

    def valley_depth(self, usual_squares: np.ndarray) -> float:
        """What a valley could hold that the model of F does not know about.

        A diagonal knows of none. A matrix loses those that lie under a row of huge values, whose
        columns curve far more than their `usual_squares` account for.
        """
        model, diagonal = self.model, self.model.diagonal[:-1]
        l1, l2, depth = model.objective.l1, model.objective.l2, 0.0
        if not model.judges_gap:
            depths = self.slopes**2 / (2 * np.maximum(_FLATTEST * diagonal, l2))
            if l1 and self.coef.any():  # which ends a valley where a coefficient changes sign
                sizes = np.abs(self.coef)
                reach = sizes + sizes.sum() / np.count_nonzero(sizes)
                depths = np.minimum(depths, np.abs(self.slopes) * reach)
            depth = float(depths.sum())
        seen = np.flatnonzero(usual_squares)
        usual = usual_squares[seen, None] * model.diagonal[-1] + l2
        excess = (diagonal[seen] / usual).max(axis=1)
        swamped = excess > 1e10
        if model.objective.is_quadratic and np.count_nonzero(swamped) < 2:  # its curvature stays
            return depth
        return depth + float((self.slopes[seen[swamped]] ** 2 / (2 * usual[swamped])).sum())


def estimate_gap(
    model: Preconditioner, fall: float, fall_when_built: float, values: list[float], shortest: int
) -> float:
    """A cautious estimate of F - F*, from the `fall` that the next step predicts."""
    if model.objective.is_quadratic and model.judges_gap:
        return 2 * fall
    if model.judges_gap:
        # On an exponential tail the true gap is twice the predicted fall, and curvature fades
        # with it: a model built at a gap G reports g² / G for a true gap g.
        return 3.5 * max(fall, math.sqrt(fall * fall_when_built))
    if fall <= 1e-24 * values[-1]:
        return fall
    # What F lost over the last quarter of the run is the gap there, if convergence is linear.
    window = max(shortest, len(values) // 4)
    recent = max(values[-1 - window] - values[-1], 0.0) if len(values) > window else math.inf
    return 2 * ((max(fall, fall_when_built) if model.faithful else fall) + recent)
