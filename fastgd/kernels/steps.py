"""The textbook step for an explicit rate, in two forms that give the same numbers.

`rates[number]` is the rate of each update in a call; a single entry serves for all of them.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.jit import inline, kernel, part
from fastgd.kernels.blocks import Parameters, Table, Work, add_gradient, score_block, total
from fastgd.kernels.layouts import Block, entries


@inline
def soft_threshold(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@part
class RuleStep(NamedTuple):
    """Sums a batch's gradient, then moves every parameter by an update rule."""

    rates: Any
    l1: float
    l2: float
    fit_intercept: bool
    rule: Any
    state: Any
    updates_done: int
    gradient: Parameters

    def score(
        self, table: Table, block: Block, loss: Any, parameters: Parameters, work: Work
    ) -> None:
        score_block(table.X, block, parameters, work.scores)

    def absorb(self, X: Any, block: Block, parameters: Parameters, work: Work, number: int) -> None:
        add_gradient(X, block, work.slopes, self.gradient)

    def finish(self, parameters: Parameters, size: int, number: int) -> None:
        rate, count = self.rates[min(number, len(self.rates) - 1)], self.updates_done + number + 1
        flat, sums, n_coef = parameters.flat, self.gradient.flat, parameters.coef.size
        share = 1.0 / size
        for j in range(n_coef):
            move = self.rule.move(rate, sums[j] * share + self.l2 * flat[j], self.state, j, count)
            flat[j], sums[j] = soft_threshold(flat[j] - move, rate * self.l1), 0.0
        for j in range(n_coef, len(flat)):
            if self.fit_intercept:
                flat[j] -= self.rule.move(rate, sums[j] * share, self.state, j, count)
            sums[j] = 0.0


@kernel
def finish_step(step: RuleStep, parameters: Parameters, size: int) -> None:
    """Make one update from a gradient that was summed elsewhere, over `size` rows."""
    step.finish(parameters, size, 0)


@part
class LazyStep(NamedTuple):
    """A plain step that costs only the rows' entries. A batch has to be one block.

    The true coefficients are `scale * stored`, so L2 decay is one multiplication. In stored units
    successive L1 thresholds add up, so a coefficient pays all that it owes when it is next read.
    """

    rates: Any
    l1: float
    l2: float
    fit_intercept: bool
    running: Any  # the scale, and the sum of all thresholds
    paid: Any  # per column, that sum when it last paid; None without L1

    def score(
        self, table: Table, block: Block, loss: Any, parameters: Parameters, work: Work
    ) -> None:
        _pay_rows(self.paid, table.X, block, self.running[1], parameters)
        for k in range(len(work.scores)):
            for t in range(block.count):
                work.scores[k, t] = 0.0
        table.X.add_scores(block, parameters.coef, work.scores)
        for k in range(len(work.scores)):
            for t in range(block.count):
                work.scores[k, t] = self.running[0] * work.scores[k, t] + parameters.intercept[k]

    def absorb(self, X: Any, block: Block, parameters: Parameters, work: Work, number: int) -> None:
        rate = self.rates[min(number, len(self.rates) - 1)]
        factor = -rate / (block.count * self.decay(rate, parameters))
        for k in range(len(work.slopes)):
            if self.fit_intercept:
                parameters.intercept[k] -= rate * total(work.slopes[k], block.count) / block.count
            for t in range(block.count):
                work.slopes[k, t] *= factor
        X.accumulate(block, work.slopes, parameters.coef)

    def finish(self, parameters: Parameters, size: int, number: int) -> None:
        pass

    def prepare(self, table: Table, block: Block, loss: Any, work: Work) -> None:
        pass

    def score_row(self, X: Any, row: Block, parameters: Parameters, carry: Any) -> float:
        _pay_rows(self.paid, X, row, self.running[1], parameters)
        intercept, dot = carry
        if np.isnan(dot):
            dot = X.dot_row(row, parameters.flat)
        return self.running[0] * dot + intercept

    def take_row(
        self,
        X: Any,
        row: Block,
        t: int,
        score: float,
        slope: float,
        parameters: Parameters,
        carry: Any,
    ) -> Any:
        rate = self.rates[min(row.first, len(self.rates) - 1)]
        dot = X.add_row(row, -rate / self.decay(rate, parameters) * slope, parameters.flat)
        return carry[0] - rate * self.fit_intercept * slope, dot

    def decay(self, rate: float, parameters: Parameters) -> float:
        """Book one step's penalties, and return the new scale."""
        self.running[0] *= 1.0 - rate * self.l2
        if not 1e-100 < abs(self.running[0]) < 1e100:
            self.settle(parameters)
        if self.l1 > 0:
            self.running[1] += rate * self.l1 / abs(self.running[0])
        return self.running[0]

    def settle(self, parameters: Parameters) -> None:
        """Make the stored coefficients the true ones."""
        _pay_all(self.paid, self.running[1], parameters)
        for j in range(parameters.coef.size):
            parameters.flat[j] *= self.running[0]
        self.running[0], self.running[1] = 1.0, 0.0


@inline
def _pay(paid: Any, j: Any, owed: float, parameters: Parameters) -> None:
    width = len(parameters.intercept)  # a sparse column's coefficients lie together
    for k in range(j * width, (j + 1) * width):
        parameters.flat[k] = soft_threshold(parameters.flat[k], owed - paid[j])
    paid[j] = owed


@inline
def _pay_rows(paid: Any, X: Any, block: Block, owed: float, parameters: Parameters) -> None:
    if paid is not None:
        for t in range(block.count):
            start, stop = entries(X, block, t)
            for p in range(start, stop):
                _pay(paid, np.int64(X.indices[p]), owed, parameters)


@inline
def _pay_all(paid: Any, owed: float, parameters: Parameters) -> None:
    if paid is not None:
        for j in range(len(paid)):
            _pay(paid, j, owed, parameters)
            paid[j] = 0.0


@kernel
def settle_step(step: LazyStep, parameters: Parameters) -> None:
    step.settle(parameters)
