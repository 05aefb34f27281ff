"""Exact Newton steps on a centred copy, for problems so small that Python's overhead is the cost.

It has no safeguards. It ends at the first sign of trouble, and `Descent` goes on from there.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastgd.data.matrix import new_work
from fastgd.kernels.blocks import Table
from fastgd.kernels.passes import derive_rows
from fastgd.solvers.driver import Step
from fastgd.solvers.gap import gap_scale
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.past import Past, holds_matrix
from fastgd.solvers.proximal import dense_direction
from fastgd.solvers.softmax import couple_classes, pinned

_MOST_STEPS = 25
_SMALLEST_PIVOT = 1e-7  # of a column's own curvature: less may be true collinearity


def suits_newton(objective: Objective) -> bool:
    data, (width, n_outputs) = objective.data, objective.shape
    side = width * n_outputs if objective.is_softmax else width
    return (
        objective.is_small
        and data.is_local
        and side <= 160
        and holds_matrix(objective)
        and not (objective.is_softmax and objective.l1)
    )


class Newton:
    """Works in sums over rows, on `w[column, output]` with the intercept at the columns' means."""

    def __init__(self, objective: Objective, start: Any) -> None:
        self.objective, self.resume_from = objective, start
        data, (width, n_outputs) = objective.data, objective.shape
        self.n_rows = n_rows = data.n_rows
        self.columns = data.matrix.dense_columns()
        self.work = new_work(n_rows, 0, n_outputs)
        self.work.targets[:n_rows] = data.y
        self.work.weights[:n_rows] = 1.0 if data.weights is None else data.weights
        self.table = Table(None, None, np.empty(0) if data.weights is None else data.weights)
        share = objective.fit_intercept / n_rows
        self.shift = self.columns[:-1] @ self.work.weights[:n_rows] * share
        # Centring would wipe out a column's ordinary values beside a huge one.
        spaced = self.columns[:-1, :: n_rows // 32 + 1]
        self._steps_within = np.abs(spaced[:, 1:] - spaced[:, :-1])
        self.columns[:-1] -= self.shift[:, None]

        n_coupled = n_outputs if objective.is_softmax else 1
        self.penalised = np.ones(width * n_coupled)
        self.penalised[-n_coupled:] = 0.0
        self.n_free = (width - (not objective.fit_intercept)) * n_coupled
        self.grams: Any = None

    def __iter__(self) -> Iterator[Step]:
        objective = self.objective
        self.w = objective.constant_model
        self.baseline = self.value = self._evaluate(self.w)
        if self.resume_from is not None:
            w = objective.without_class_shift(self.resume_from.copy())
            w[-1] += self.shift @ w[:-1]
            if (value := self._evaluate(w)) <= self.value:
                self.w, self.value = w, value
            else:
                self._evaluate(self.w)
        direction = self._direction() if math.isfinite(self.value) else None
        if direction is None or self._has_huge_values():
            return
        # A smooth loss squares its error in each step. Past a kink, the next may gain more.
        enough = 1e-16 if objective.is_smooth else 1e-24
        for _ in range(_MOST_STEPS):
            if not self._line_search(*direction[:2]):
                return
            self.resume_from = self.theta()
            if (direction := self._direction()) is None:
                return
            if self.value < objective.proof_of_separation:
                yield Step(self.value, self.theta, "separable")
                return
            if direction[2] <= enough * self.scale:
                self.w = self.w + direction[0]
                while True:
                    yield Step(self.value, self.theta, "converged")
            yield Step(self.value, self.theta)

    @property
    def scale(self) -> float:
        return gap_scale(self.value, self.baseline)

    @property
    def point(self) -> Point:
        curvature = np.array([gram[-1, -1] for gram in self.grams]) / self.n_rows
        return Point(self.theta(), self.value, self.gradient / self.n_rows, curvature, None)

    def theta(self) -> np.ndarray:
        theta = self.w.copy()
        theta[-1] -= self.shift @ theta[:-1]
        return theta

    def past(self) -> Past:
        return Past(self.shift, np.array(self.grams), self.gradient.T.copy()).times(1 / self.n_rows)

    def _has_huge_values(self) -> bool:
        gram, steps = self.grams[0], self._steps_within
        spread = np.sqrt(gram.diagonal()[:-1, None] / gram[-1, -1])
        return bool(((steps < 1e-7 * spread) & (steps > 0)).any())

    def _evaluate(self, w: np.ndarray) -> float:
        self.work.scores[:, : self.n_rows] = w.T @ self.columns
        loss = derive_rows(self.table, self.objective.loss, self.work)
        return loss / self.n_rows + self.objective.penalty(w[:-1])

    def _line_search(self, step: np.ndarray, slope: float) -> bool:
        length, noise = 1.0, 1e-12 * self.scale
        for _ in range(20):
            w = self.w + length * step
            if (value := self._evaluate(w)) <= self.value + 0.1 * length * slope + noise:
                self.w, self.value = w, value
                return True
            length /= 2
        return False

    def _hessians(self) -> Any:
        """One matrix per output, or one for all the classes of softmax."""
        objective, columns, work, n_rows = self.objective, self.columns, self.work, self.n_rows
        if objective.is_softmax:
            scores = work.scores[:, :n_rows]
            p = np.exp(scores - scores.max(axis=0))
            p *= np.sqrt(work.weights[:n_rows]) / p.sum(axis=0)
            spread = (columns[:, None] * p).reshape(-1, n_rows)
            hessian, self.grams = couple_classes(spread @ spread.T, len(p))
            return [pinned(hessian, len(p))]
        if self.grams is None or not objective.is_quadratic:
            blocks = (columns * roots for roots in np.sqrt(work.curvatures[:, :n_rows]))
            self.grams = [block @ block.T for block in blocks]
        return [gram.copy() for gram in self.grams]

    def _direction(self) -> tuple[np.ndarray, float, float] | None:
        """The step from the point last evaluated, F's slope along it and its predicted fall."""
        objective, n_rows, n_free = self.objective, self.n_rows, self.n_free
        self.gradient = self.columns @ self.work.slopes[:, :n_rows].T
        hessians, step = self._hessians(), np.zeros(self.w.shape)
        ridge, slope, fall = self.penalised * (n_rows * objective.l2), 0.0, 0.0
        for k, hessian in enumerate(hessians):
            gradient, w, out = (
                values.reshape(-1, len(hessians))[:, k] for values in (self.gradient, self.w, step)
            )
            gradient = (gradient + ridge * w)[:n_free]
            hessian.ravel()[:: len(hessian) + 1] += ridge
            hessian = hessian[:n_free, :n_free]
            factor, solution, failed = lapack.dposv(hessian, gradient, lower=True)
            if failed or not (factor.diagonal() ** 2 / hessian.diagonal()).min() > _SMALLEST_PIVOT:
                return None
            if objective.l1:
                cuts = self.penalised[:n_free] * (n_rows * objective.l1)
                out[:n_free], along, gain = dense_direction(hessian, gradient, cuts, w[:n_free])
            else:
                out[:n_free], along = -solution, -float(solution @ gradient)
                gain = -along / 2
            slope, fall = slope + along, fall + gain
        if not math.isfinite(fall):
            return None
        return objective.without_class_shift(step), slope / n_rows, fall / n_rows
