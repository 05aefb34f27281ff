"""An explicit learning rate: the textbook loops, with nothing scaled or accelerated."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.dataset import Dataset
from fastgd.data.matrix import aligned_zeros, padded
from fastgd.kernels.steps import LazyStep, RuleStep, finish_step, settle_step
from fastgd.kernels.stochastic import run_batches, run_samples
from fastgd.parts.schedules import Constant
from fastgd.parts.updates import Plain
from fastgd.solvers.driver import Step
from fastgd.solvers.full_batch import Referee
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


def _dwarfs(value: float, other: float) -> bool:
    """A deviance of zero may round either way, and a user's loss may be negative."""
    return not value <= 1e6 * max(abs(other), 1e-16)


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
        self.schedule, self.rule, self.updates_done, self.epochs_done = schedule, rule, 0, 0
        self.data = objective.data if batching.size is None else objective.data.in_row_order()
        self.parameters = self.data.matrix.pack(start)
        self.state = aligned_zeros(rule.n_states, padded(len(self.parameters.flat)))
        self.starts_at_zero = not start.any()
        self.start_value = self._evaluate()
        if not math.isfinite(self.start_value + self.gradient.flat.sum()):
            raise NonFiniteStart

    def progress(self) -> dict[str, Any]:
        """What `resume` needs to go on, in a form that suits any layout."""
        scratch, states = self.data.matrix.zeros() if len(self.state) else self.parameters, []
        for state in self.state:
            scratch.flat[:] = state[: len(scratch.flat)]
            states.append(self.data.matrix.unpack(scratch))
        counts = {
            "seed": self.batching.seed,
            "epochs": self.epochs_done,
            "updates": self.updates_done,
        }
        return {**counts, "rule": type(self.rule).__name__, "states": states}

    def resume(self, progress: dict[str, Any]) -> None:
        if progress.get("rule") == type(self.rule).__name__:
            self.epochs_done, self.updates_done = progress["epochs"], progress["updates"]
            for state, saved in zip(self.state, progress["states"], strict=True):
                state[: len(self.parameters.flat)] = self.data.matrix.pack(saved).flat

    def __iter__(self) -> Iterator[Step]:
        curve, next_test = [self.start_value], 1
        referee = Referee(self.objective, self.tol or 0.0)
        for epoch in count(1):
            self.epochs_done += 1
            value = (
                self._full_epoch()
                if self.batching.size is None
                else self._stochastic_epoch(self.epochs_done)
            )
            curve.append(value)
            exploded = _dwarfs(value, self.start_value) and _dwarfs(value, self.zero_value)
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
                theta, next_test = self.theta(), epoch + 1 + epoch // 4
                current = value if self.batching.size is None else self.objective.at(theta).value
                verdict = "converged" if referee.passes(theta, current) else None
            yield Step(value, self.theta, verdict)

    def theta(self) -> np.ndarray:
        return self.data.matrix.unpack(self.parameters)

    @cached_property
    def zero_value(self) -> float:
        if self.starts_at_zero:
            return self.start_value
        return self.objective.at(np.zeros(self.objective.shape)).value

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

        def run(piece: tuple[Dataset, np.ndarray]) -> float:
            part, order = piece
            if threaded:
                value, self.gradient, _, _ = part.sum_rows(objective.loss, self.parameters, order)
                self._update(len(order))
                return value
            n_updates = -(-len(order) // size)
            step = (
                LazyStep(*self._settings(n_updates), running, paid)
                if lazy
                else self._rule_step(n_updates)
            )
            self.updates_done += n_updates
            if lazy and one_by_one:
                return run_samples(part.table(), order, objective.loss, self.parameters, work, step)
            return run_batches(
                part.table(), order, size, objective.loss, self.parameters, work, step
            )

        pieces = data.epoch(self.batching.sampling, self.batching.seed, epoch, piece)
        overlap = data.n_rows > piece and not threaded
        loss = sum(data.threads.pipeline(run, pieces) if overlap else map(run, pieces))
        if lazy:
            settle_step(LazyStep(*self._settings(1), running, paid), self.parameters)
        return loss / data.n_rows + objective.penalty(self.parameters.coef)


def safe_rate(objective: Objective, batch_size: int | None) -> float:
    """A rate at which plain steps are stable: one over a bound on the curvature they meet."""
    n_rows, extremes = objective.data.n_rows, objective.data.extremes()
    size = min(batch_size or n_rows, n_rows)
    reach = extremes[:, 0].sum() / n_rows + (size < n_rows) * extremes[:, 1].max() / size
    ends = [extremes[:, 2].min(), extremes[:, 3].max()] if objective.shape[1] == 1 else [-1.0, 1.0]
    return float(1 / (_steepest_curvature(objective, ends) * reach + objective.l2))


def _steepest_curvature(objective: Objective, targets: list[float]) -> float:
    """The loss's curvature for the extreme targets, at zero and at scores that fit them."""
    if objective.is_softmax:
        return 0.5
    loss = getattr(objective.loss, "binary", objective.loss)
    fitting = [loss.start(max(targets[1], 1e-9)) if hasattr(loss, "start") else targets[1]]
    rises = [
        loss.slope(y, z + 1e-4) - loss.slope(y, z - 1e-4) for y in targets for z in [0.0, *fitting]
    ]
    return max(max(rises) / 2e-4, 1e-12)
