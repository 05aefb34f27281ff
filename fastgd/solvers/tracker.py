"""What every "auto" method keeps: the best point, a model of F around it, and the gap test."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from fastgd.solvers.choice import choose_preconditioners
from fastgd.solvers.curvature import pass_time
from fastgd.solvers.directions import Secant, smooth_direction
from fastgd.solvers.driver import Step
from fastgd.solvers.gap import Slopes, estimate_gap, gap_scale, rounding_floor
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.past import Past, past_of_fit
from fastgd.solvers.proximal import proximal_direction

_PILOT_ENTRIES = 1 << 21


class Tracker:
    shortest_window = 3  # steps over which F's fall is read, when the model is not faithful
    whitening = False
    patience = 10  # steps without progress before giving up

    def __init__(self, objective: Objective, start: np.ndarray | None, tol: float) -> None:
        self.objective, self.tol = objective, tol
        self.model, self.reserve = choose_preconditioners(objective, self.whitening)
        self._find_direction = proximal_direction if objective.l1 else smooth_direction
        # The history is read four times a step, and should cost less than the pass.
        depth = pass_time(objective) / math.prod(objective.shape) / 4
        self.history: deque[Secant] = deque(maxlen=int(min(max(depth, 3), 10)))
        self.passes, self.stalls, self._least_fall = 0.0, 0, math.inf
        self._in_doubt = False
        self.point, self.baseline = self._first_point(start)
        self.values = [self.point.value]
        self.rebuild()

    @property
    def scale(self) -> float:
        return gap_scale(self.point.value, self.baseline)

    def __iter__(self) -> Iterator[Step]:
        raise NotImplementedError

    def on_sample(self, pilot: Objective) -> "Tracker":
        """The same method, set to work on a sample of the rows."""
        raise NotImplementedError

    def _head_start(self, pilot: Objective) -> Point:
        """Stop at the sample's own noise. Going further would only fit its accidents."""
        solver = self.on_sample(pilot)
        noise = 0.5 * math.prod(pilot.shape) / pilot.data.n_rows
        for step in islice(solver, 12):
            if step.verdict or solver.direction.fall < noise * solver.point.value:
                break
        self.model.inherit(solver.model)
        return solver.point

    def next_survey(self) -> Any:
        """What the next pass should measure: the curvature, if the model is due a rebuild."""
        self._rebuild_next = self._in_doubt or self._is_stale()
        if self.reserve is not None and self._reserve_pays(self.reserve.whole_cost):
            self.model, self.reserve, self._rebuild_next = self.reserve, None, True
            self.history.clear()
        return self.model.survey(self._rebuild_next, self.point.curvature)

    def _reserve_pays(self, cost: float) -> bool:
        """Whether more passes than its `cost` are left, at the pace of the last few steps."""
        values, span = self.values, min((len(self.values) - 1) // 2, 3)
        if self.passes >= cost + 15:
            return True
        if span < 2 or not self.tol:
            return False
        earlier, later = values[-1 - 2 * span] - values[-1 - span], values[-1 - span] - values[-1]
        if not earlier > 0 < later:
            return False
        pace = max(math.log(earlier / later), 0.1) / span
        return 1.5 * math.log(later / (self.tol * self.scale)) / pace > cost + 4  # it may slacken

    def accept(self, new: Point) -> None:
        old, self.point = self.point, new
        step, change = (new.theta - old.theta).ravel(), (new.gradient - old.gradient).ravel()
        if (curvature := float(step @ change)) > 0:
            self.history.append(Secant(step, change, curvature))
        if not self._rebuild_next:
            self.direction = self._find_direction(new, self.model, self.history)
        else:
            outdated = self.model.exact or self.direction.fall > 1e-2 * new.value
            outdated = outdated or self._in_doubt
            rough = getattr(self.objective.loss, "rough_curvature", False)
            if self.model.faithful and outdated and not rough:
                self.history.clear()
            self.rebuild()
        # Once F is down to rounding error, only the predicted fall can show progress.
        fall = self.direction.fall
        progress = old.value - new.value > 1e-13 * self.scale or fall < 0.7 * self._least_fall
        progress = progress or (self._rebuild_next and self.model.fading)
        self.stalls = 0 if progress else self.stalls + 1
        self._least_fall = min(self._least_fall, fall)
        self.values.append(new.value)

    def reject(self) -> None:
        """No better point was found: forget the history, and measure the curvature afresh."""
        self.history.clear()
        self.point = self.objective.at(
            self.point.theta, self.model.survey(True, self.point.curvature)
        )
        self.stalls += 1
        self.rebuild()

    def rebuild(self) -> None:
        before = self.model.diagonal
        self.model.learn(self.point)
        self.model.note_fading(before)
        if self.model.collapsed:  # the history remembers curvature that has gone
            self.history.clear()
        self.point = self.point._replace(findings=None)
        self.direction = self._find_direction(self.point, self.model, self.history)
        self._built = self.passes, self.point.curvature, abs(self.direction.fall)

    def verdict(self) -> str | None:
        if self.point.value < self.objective.proof_of_separation:
            return "separable"
        allowed, self._in_doubt = self.tol * self.scale + rounding_floor(self.point), False
        fall, model = abs(self.direction.fall), self.model
        if fall <= allowed:
            self._slopes = Slopes(self.point, model)
            if self._slopes.ridge_bound() <= allowed:
                return "converged"
            if self.gap() <= allowed:
                settled = self.objective.is_quadratic or fall <= 1e-28 * self.scale
                fresh = self._built[0] == self.passes
                self._in_doubt = not settled and model.may_hide_a_gap(self.direction.step, fresh)
                if not self._in_doubt and self._is_confirmed(allowed):
                    return "converged"
                self._in_doubt = self._in_doubt or (
                    model.fading and not self.objective.is_quadratic
                )
        return "stalled" if self.stalls >= self.patience else None

    def gap(self) -> float:
        fall = abs(self.direction.fall)
        return estimate_gap(self.model, fall, self._built[2], self.values, self.shortest_window)

    def _is_confirmed(self, allowed: float) -> bool:
        """The depth is a worst case, and nearly always far too large: hence the factor."""
        return self._slopes.valley_depth(self._usual_squares) <= 100 * allowed

    @cached_property
    def _usual_squares(self) -> np.ndarray:
        return self.objective.data.usual_steps() ** 2

    def past(self) -> Past:
        return past_of_fit(self.model, self.point)

    def _is_stale(self) -> bool:
        if self.objective.is_quadratic:
            return False
        passes, curvature, fall = self._built
        affordable = self.passes - passes + 1 >= self.model.cost / 2
        if self.model.faithful and not self.objective.is_smooth:
            return affordable
        if self.model.faithful:
            only_age_objects = self.direction.fall < self.tol * self.scale < self.gap()
            return only_age_objects or (affordable and fall > 1e-8 * self.scale)
        drift = np.abs(np.log(self.point.curvature / curvature)).max()
        return bool(affordable and drift > 0.25)

    def _first_point(self, start: np.ndarray | None) -> tuple[Point, float]:
        """Where to begin, and the constant model's F."""
        objective, constant = self.objective, self.objective.constant_model
        # Picking rows needs the total curvature first, for which a sample will do.
        pilot = None if self.model.exact and objective.is_quadratic else self._pilot()
        first = (pilot or objective).first_point(
            constant, self.model.survey(self.model.exact and not pilot)
        )
        if start is None and self.model.exact and not pilot:
            return first, first.value
        curvature = first.curvature
        if start is None and pilot is not None:
            ahead = self._head_start(pilot)
            start, curvature = ahead.theta, ahead.curvature
        if start is not None:
            start = objective.without_class_shift(start.copy())
            for theta in (start, constant + (start - constant) / 4):
                point = objective.at(theta, self.model.survey(True, curvature))
                if point.value <= 1.05 * first.value:
                    return point, first.value
        point = objective.first_point(constant, self.model.survey(True, first.curvature))
        return point, point.value

    def _pilot(self) -> Objective | None:
        """The same problem on a sample, where that is much cheaper and still well determined."""
        data, width = self.objective.data, self.objective.shape[0]
        fitting = _PILOT_ENTRIES / max(data.matrix.row_entries, 1)
        size = int(min(data.n_rows / 16, fitting, 120 * width + 2000))
        if size < 20 * width or pass_time(self.objective) < 4e5:
            return None
        return replace(self.objective, data=data.sample(size))
