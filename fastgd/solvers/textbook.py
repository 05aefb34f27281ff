"""An explicit learning rate: the textbook loops, with nothing scaled or accelerated."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.matrix import aligned_zeros, padded
from fastgd.data.order import epoch_order
from fastgd.kernels.steps import LazyStep, RuleStep, finish_step, settle_step
from fastgd.kernels.stochastic import run_batches, run_samples
from fastgd.parts.schedules import Constant
from fastgd.parts.updates import Plain
from fastgd.solvers.descent import Descent
from fastgd.solvers.driver import Step
from fastgd.solvers.objective import NonFiniteStart, Objective

_CALL_ENTRIES = 1 << 24  # work per kernel call, which is how long Ctrl-C may wait
_THREADED_BATCH = 1 << 20  # entries from which a batch is worth sharing between threads


class Batching(NamedTuple):
    """How an epoch is cut into updates. A `size` of None is the full batch."""

    size: int | None
    sampling: str
    seed: int


class Diverged(ArithmeticError):
    """The loss exploded in the epoch that ends the curve this carries."""


class Textbook:
    def __init__(
        self,
        objective: Objective,
        start: np.ndarray,
        tol: float | None,
        batching: Batching,
        schedule: Any,
        rule: Any,
    ) -> None:
        self.objective, self.tol, self.batching = objective, tol, batching
        self.schedule, self.rule, self.updates_done = schedule, rule, 0
        self.data = objective.data if batching.size is None else objective.data.in_row_order()
        self.parameters = self.data.matrix.pack(start)
        self.state = aligned_zeros(rule.n_states, padded(len(self.parameters.flat)))
        self.starts_at_zero = not start.any()
        self.start_value = self._evaluate()
        if not math.isfinite(self.start_value + self.gradient.flat.sum()):
            raise NonFiniteStart

    def __iter__(self) -> Iterator[Step]:
        curve, next_test = [self.start_value], 1
        for epoch in count(1):
            value = (
                self._full_epoch() if self.batching.size is None else self._stochastic_epoch(epoch)
            )
            curve.append(value)
            exploded = not value <= 1e6 * self.start_value and not value <= 1e6 * self.zero_value
            if exploded or not np.isfinite(self.parameters.flat).all():
                raise Diverged(curve[1:])
            verdict = None
            # An epoch gains at most the gap, so the dear test waits until the gains are small.
            scale = max(value, 1e-8 * self.start_value)
            if (
                self.tol is not None
                and epoch >= next_test
                and curve[-2] - value <= self.tol * scale
            ):
                verdict, next_test = self._test_gap(self.tol), epoch + 1 + epoch // 4
            yield Step(value, self.theta, verdict)

    def theta(self) -> np.ndarray:
        return self.data.matrix.unpack(self.parameters)

    @cached_property
    def zero_value(self) -> float:
        if self.starts_at_zero:
            return self.start_value
        return self.objective.at(np.zeros(self.objective.shape)).value

    @cached_property
    def _optimum(self) -> tuple[float, float]:
        """A lower estimate of F* and the gap's scale, from a descent that moves only a copy."""
        assert self.tol is not None
        descent = Descent(replace(self.objective, data=self.data), self.theta(), self.tol / 10)
        verdict = next((step.verdict for step in islice(descent, 1000) if step.verdict), None)
        if verdict != "converged":
            return -math.inf, 0.0
        scale = descent.scale
        return descent.point.value - self.tol / 10 * scale, scale

    def _test_gap(self, tol: float) -> str | None:
        optimum, scale = self._optimum
        if self.objective.at(self.theta()).value - optimum <= tol * scale:
            return "converged"
        return None

    def _evaluate(self) -> float:
        """F at the parameters, keeping the gradient for the next full-batch update."""
        loss, self.gradient, _, _ = self.data.sum_rows(self.objective.loss, self.parameters)
        return loss / self.data.n_rows + self.objective.penalty(self.parameters.coef)

    def _settings(self, n_updates: int) -> tuple[np.ndarray, float, float, bool]:
        """The fields that both kinds of step begin with."""
        n_rates = 1 if isinstance(self.schedule, Constant) else n_updates
        rates = self.schedule(np.arange(self.updates_done, self.updates_done + n_rates))
        return rates, self.objective.l1, self.objective.l2, self.objective.fit_intercept

    def _rule_step(self, n_updates: int) -> RuleStep:
        settings = self._settings(n_updates)
        return RuleStep(*settings, self.rule, self.state, self.updates_done, self.gradient)

    def _update(self, n_rows: int) -> None:
        finish_step(self._rule_step(1), self.parameters, n_rows)
        self.updates_done += 1

    def _full_epoch(self) -> float:
        self._update(self.data.n_rows)
        return self._evaluate()

    def _stochastic_epoch(self, epoch: int) -> float:
        data, matrix, objective = self.data, self.data.matrix, self.objective
        size = min(self.batching.size or data.n_rows, data.n_rows)
        one_by_one = size == 1 and data.n_outputs == 1
        lazy = isinstance(self.rule, Plain) and (
            matrix.is_sparse or (one_by_one and not objective.l1)
        )
        threaded = size * matrix.row_cost >= max(_THREADED_BATCH, 8 * len(self.parameters.flat))
        row_cost = matrix.row_cost + (0 if lazy else len(self.parameters.flat) / size)
        piece = (
            size if threaded else size * max(int(min(_CALL_ENTRIES / row_cost, 1 << 16)) // size, 1)
        )
        running = np.array([1.0, 0.0])
        paid = np.zeros(data.n_columns) if lazy and objective.l1 else None
        work = matrix.work(size if lazy and not one_by_one and not threaded else None)
        self.gradient.flat[:] = 0.0

        loss, step = 0.0, None
        for order in epoch_order(
            data.n_rows, self.batching.sampling, self.batching.seed, epoch, piece
        ):
            if threaded:
                value, self.gradient, _, _ = data.sum_rows(objective.loss, self.parameters, order)
                loss += value
                self._update(len(order))
                continue
            n_updates = -(-len(order) // size)
            step = LazyStep(*self._settings(n_updates), running, paid) if lazy else None
            rest = (objective.loss, self.parameters, work, step or self._rule_step(n_updates))
            if lazy and one_by_one:
                loss += run_samples(data.table(), order, *rest)
            else:
                loss += run_batches(data.table(), order, size, *rest)
            self.updates_done += n_updates
        if step is not None:
            settle_step(step, self.parameters)
        return loss / data.n_rows + objective.penalty(self.parameters.coef)


def safe_rate(objective: Objective, batch_size: int | None) -> float:
    """A rate at which plain steps are stable: one over a bound on the curvature they meet."""
    data = objective.data
    norms = data.matrix.squared_norms() + objective.fit_intercept
    if data.weights is not None:
        norms = np.where(data.weights > 0, data.weights * norms, 0.0)
    size = min(batch_size or data.n_rows, data.n_rows)
    reach = norms.mean() + (size < data.n_rows) * norms.max() / size
    return float(1 / (_steepest_curvature(objective) * reach + objective.l2 + 1e-300))


def _steepest_curvature(objective: Objective) -> float:
    """The loss's curvature at scores from zero to each target's best constant."""
    loss, y = getattr(objective.loss, "binary", objective.loss), objective.data.y
    if objective.is_softmax:
        return 0.5
    ends = [-1.0, 1.0] if objective.data.n_outputs > 1 else [float(y.min()), float(y.max())]
    scores = [0.0, *ends] if not hasattr(loss, "start") else [0.0, loss.start(max(ends[1], 1e-9))]
    rises = [
        loss.slope(target, z + 1e-4) - loss.slope(target, z - 1e-4)
        for target in ends
        for z in scores
    ]
    return max(max(rises) / 2e-4, 1e-12)
