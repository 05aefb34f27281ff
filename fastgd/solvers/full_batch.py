"""The quickest way to the optimum, as a fit and as a judge of other methods' fits."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from fastgd.solvers.descent import Descent
from fastgd.solvers.driver import Step
from fastgd.solvers.gap import rounding_floor
from fastgd.solvers.newton import Newton, suits_newton
from fastgd.solvers.objective import Objective
from fastgd.solvers.summary import summarise


class FullBatch:
    """`Newton` where the problem is small or can be made so, and `Descent` for whatever is left."""

    solver: Any  # the one that took the last step

    def __init__(self, objective: Objective, start: Any, tol: float, polish: bool) -> None:
        self.objective, self.start, self.tol = objective, start, tol
        self.polish = polish and objective.is_small

    def __iter__(self) -> Iterator[Step]:
        objective, start = summarise(self.objective) or self.objective, self.start
        if suits_newton(objective):
            self.solver = Newton(objective, start)
            yield from self.solver
            start = self.solver.resume_from
        self.solver = Descent(objective, start, self.tol, self.polish)
        yield from self.solver


class Referee:
    """A gap test for methods that cannot trust their own: descend a copy, once, to find F*."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol = objective, tol
        self._highest_allowed: float | None = None

    def passes(self, theta: np.ndarray, value: float) -> bool:
        if self._highest_allowed is None:
            fit = FullBatch(self.objective, theta, self.tol / 10, True)
            verdict = next((step.verdict for step in islice(fit, 1000) if step.verdict), None)
            best = fit.solver.point
            slack = 0.9 * self.tol * fit.solver.scale + rounding_floor(best)
            self._highest_allowed = best.value + slack if verdict == "converged" else -math.inf
        return value <= self._highest_allowed
