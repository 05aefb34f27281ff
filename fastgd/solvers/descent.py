"""Full-batch "auto": preconditioned quasi-Newton descent over the fused pass."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgd.solvers.directions import Direction
from fastgd.solvers.driver import Step
from fastgd.solvers.gap import rounding_floor
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.tracker import Tracker


class Descent(Tracker):
    """Yields an epoch per step, which is one pass unless the line search needs more.

    With `polish` it goes on past `tol`, until rounding error stops it.
    """

    def __init__(self, objective: Objective, start: Any, tol: float, polish: bool = False) -> None:
        self.polish = polish
        super().__init__(objective, start, tol)

    def __iter__(self) -> Iterator[Step]:
        while True:
            direction = self.direction
            new = self._line_search(direction, self.next_survey()) if direction.slope < 0 else None
            if new is None:
                self.reject()
            else:
                self.accept(new)
            verdict = self.verdict()
            if verdict == "converged" and self.polish:
                exhausted = self.stalls >= 2 or self.direction.fall <= 1e-28 * self.point.value
                verdict = verdict if exhausted or len(self.values) > 300 else None
            yield Step(self.point.value, self.point.theta.copy, verdict)

    def on_sample(self, pilot: Objective) -> Tracker:
        return Descent(pilot, None, 0.0)

    def _line_search(self, direction: Direction, survey: Any) -> Point | None:
        objective, old, slope = self.objective, self.point, direction.slope
        noise = 1e-11 * self.scale + rounding_floor(old)
        length, best = 1.0, None
        for _ in range(50):
            new = objective.at(old.theta + length * direction.step, survey)
            self.passes += 1
            rise = new.value - old.value
            bend = float(np.vdot(direction.step, new.gradient - old.gradient)) / length
            if rise == math.inf:
                shrink = 0.1
            elif objective.is_quadratic and not (objective.l1 or self.model.faithful) and bend > 0:
                # The gradient is linear in the step, so the exact minimum costs no pass.
                share = -slope / bend / length
                value = old.value + share * length * slope / 2
                if not (0.01 < share < 100 and value > 0.01 * old.value) and rise < 0:
                    return new
                theta = old.theta + share * length * direction.step
                gradient = old.gradient + share * (new.gradient - old.gradient)
                return new._replace(theta=theta, value=max(value, 0.0), gradient=gradient)
            elif rise <= 1e-4 * length * slope:
                straight = length * bend < -0.05 * slope and -slope > noise and not objective.l1
                if best is not None and new.value >= best.value:
                    return best
                if not straight or length < 1:
                    return new
                best, shrink = new, 8.0
            elif best is not None:
                return best
            elif -slope <= noise:  # F cannot show so small a fall, but the gradient can
                return new if rise <= noise else None
            else:
                shrink = min(max(-slope * length / (2 * (rise - slope * length)), 0.1), 0.5)
            if best is not None and shrink < 1:
                return best
            length *= shrink
        return best
