"""What every "auto" method keeps: the best point, a model of F around it, and the gap test."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from fastgd.solvers.curvature import pass_time
from fastgd.solvers.directions import Secant, proximal_direction, smooth_direction
from fastgd.solvers.driver import Step
from fastgd.solvers.gap import gap_scale, recent_fall, ridge_bound, rounding_floor
from fastgd.solvers.hessians import choose_preconditioners
from fastgd.solvers.objective import Objective, Point

_PILOT_ENTRIES = 1 << 21


class Tracker:
    shortest_window = 4  # steps over which F's fall is read, when the model is not faithful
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
        return gap_scale(self.point, self.baseline)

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
        if self.reserve is not None and max(self.passes, self._passes_left()) >= self.reserve.cost:
            self.model, self.reserve, self._rebuild_next = self.reserve, None, True
            self.history.clear()
        return self.model.survey(self._rebuild_next, self.point.curvature)

    def _passes_left(self) -> float:
        """How many more passes the gap needs, at the pace of the last few steps."""
        if len(self.values) < 10 or not self.tol:
            return 0.0
        earlier, later = self.values[-7] - self.values[-4], self.values[-4] - self.values[-1]
        if not earlier > 0 < later:
            return 0.0
        pace = max(math.log(earlier / later), 0.1) / 3
        return 2 * math.log(later / (self.tol * self.scale)) / pace  # it tends to slacken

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
        self.stalls, self._least_fall = (
            0 if progress else self.stalls + 1,
            min(self._least_fall, fall),
        )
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
        if self.gap() <= allowed:
            self._in_doubt = self._has_doubts(allowed)
            if not self._in_doubt:
                return "converged"
        return "stalled" if self.stalls >= self.patience else None

    def _has_doubts(self, allowed: float) -> bool:
        if self.objective.is_quadratic or abs(self.direction.fall) <= 1e-28 * self.scale:
            return False
        if ridge_bound(self.point, self.model) <= allowed:
            return False
        return self.model.may_hide_a_gap(self.direction.step, self._built[0] == self.passes)

    def gap(self) -> float:
        """A cautious estimate of F - F*."""
        fall = abs(self.direction.fall)
        # Past a kink, rows lose their curvature at once, and a step can find much more to gain.
        if not (self.model.faithful and self.objective.is_smooth):
            if fall <= 1e-24 * self.scale:
                return fall
            if self.model.faithful:
                fall = max(fall, self._built[2])
            estimate = 2 * (fall + recent_fall(self.values, self.shortest_window))
            return min(estimate, ridge_bound(self.point, self.model))
        if self.objective.is_quadratic:
            return 2 * fall
        # On an exponential tail the true gap is twice the predicted fall, and curvature fades
        # with it: a model built at a gap G reports g² / G for a true gap g.
        return 3.5 * max(fall, math.sqrt(fall * self._built[2]))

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
            if objective.is_softmax and not objective.l1:
                start = start - start.mean(axis=1, keepdims=True)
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
