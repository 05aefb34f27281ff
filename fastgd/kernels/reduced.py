"""Variance-reduced steps: the full gradient at an anchor, corrected by each row's change of slope.

The loops' parameters are the displacement from the anchor. The correction vanishes as both
approach the optimum, so a constant step has no noise floor.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.jit import having, inline, part
from fastgd.kernels.blocks import (
    Parameters,
    Table,
    Work,
    add_gradient,
    apply_loss,
    score_block,
)
from fastgd.kernels.layouts import Block, entries
from fastgd.kernels.steps import soft_threshold


class Anchor(NamedTuple):
    """For the rows of one call, by position."""

    scores: Any  # [position, output]
    reach: Any  # how far a unit correction moves the row's own score
    work: Work  # a block's scores, slopes and, in `spare`, reach


@inline
def _moved(
    threshold: Any, origin: Any, j: Any, value: float, shrink: float, n_rows: float
) -> float:
    """Apply the penalties to parameter j. The ridge is implicit, and so stable at any rate."""
    if threshold is None:
        return shrink * value
    return soft_threshold(origin[j] + shrink * value, shrink * n_rows * threshold[j]) - origin[j]


@inline
def _damping(reach: float, along: float, squared: float) -> float:
    """Cut short a correction that would carry its own row's score back past the anchor's."""
    return 1.0 if reach * squared <= along else (along / (reach * squared) if along > 0 else 0.0)


def _prepare(self: Any, table: Table, block: Block, loss: Any, work: Work) -> None:
    anchor = self.anchor
    for t in range(block.count):
        for k in range(len(work.scores)):
            anchor.work.scores[k, t] = anchor.scores[block.first + t, k]
    apply_loss(table, loss, anchor.work, block.count, False)
    for t in range(block.count):
        anchor.work.spare[t] = anchor.reach[block.first + t]


def _score(
    self: Any, table: Table, block: Block, loss: Any, parameters: Parameters, work: Work
) -> None:
    score_block(table.X, block, parameters, work.scores)
    self.prepare(table, block, loss, work)
    for k in range(len(work.scores)):
        for t in range(block.count):
            work.scores[k, t] += self.anchor.work.scores[k, t]


def _score_row(self: Any, X: Any, row: Block, parameters: Parameters, carry: Any) -> float:
    return X.dot_row(row, parameters.flat) + (carry[0] + self.anchor.scores[row.first, 0])


@inline
def _correct_block(anchor: Work, work: Work, count: int) -> None:
    """Replace slopes by their damped changes since the anchor."""
    for t in range(count):
        work.spare[t], work.totals[t] = 0.0, 0.0
    for k in range(len(work.scores)):
        for t in range(count):
            work.slopes[k, t] -= anchor.slopes[k, t]
            work.spare[t] += work.slopes[k, t] * (work.scores[k, t] - anchor.scores[k, t])
            work.totals[t] += work.slopes[k, t] * work.slopes[k, t]
    for k in range(len(work.scores)):
        for t in range(count):
            work.slopes[k, t] *= _damping(anchor.spare[t], work.spare[t], work.totals[t])


@inline
def _correct_row(anchor: Work, t: int, score: float, slope: float) -> float:
    change = slope - anchor.slopes[0, t]
    along = change * (score - anchor.scores[0, t])
    return change * _damping(anchor.spare[t], along, change * change)


@part
@having(prepare=_prepare, score=_score, score_row=_score_row)
class DenseReducedStep(NamedTuple):
    """For dense rows whose last column stands for the intercept.

    The arrays are arranged like `Parameters.flat`, and are per row of a batch.
    """

    anchor: Any
    threshold: Any  # rate x the L1 penalty; None without one
    origin: Any  # the anchor's coefficients, for the threshold
    rate: Any
    shrink: Any  # 1 / (1 + a batch's rate x the ridge)
    drift: Any  # rate x the anchor's gradient
    corrections: Parameters
    batch_size: float

    def absorb(self, X: Any, block: Block, parameters: Parameters, work: Work, number: int) -> None:
        _correct_block(self.anchor.work, work, block.count)
        add_gradient(X, block, work.slopes, self.corrections)

    def finish(self, parameters: Parameters, size: int, number: int) -> None:
        # A short last batch takes a whole step on its own rows' mean, unless they are too few.
        flat, sums, boost = parameters.flat, self.corrections.flat, self.batch_size / size
        for j in range(parameters.coef.size):
            if boost <= 2:
                value = flat[j] - self.rate[j] * boost * sums[j] - self.batch_size * self.drift[j]
                flat[j] = _moved(
                    self.threshold, self.origin, j, value, self.shrink[j], self.batch_size
                )
            sums[j] = 0.0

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
        X.add_row(row, _correct_row(self.anchor.work, t, score, slope), self.corrections.flat)
        self.finish(parameters, 1, 0)
        return carry


@part
@having(prepare=_prepare, score=_score, score_row=_score_row)
class SparseReducedStep(NamedTuple):
    """Costs only a row's entries: a column drifts when it is met, by more the rarer it is.

    A batch has to be one block.
    """

    anchor: Any
    threshold: Any
    origin: Any
    moves: Any  # per column, side by side in the cache: rate, shrink, each output's drift
    corrections: Any  # one row's

    def absorb(self, X: Any, block: Block, parameters: Parameters, work: Work, number: int) -> None:
        _correct_block(self.anchor.work, work, block.count)
        flat, n_outputs, width = parameters.flat, len(work.slopes), len(parameters.intercept)
        for t in range(block.count):
            for k in range(n_outputs):
                j, self.corrections[k] = parameters.coef.size + k, work.slopes[k, t]
                flat[j] = self.moved(len(self.moves) - 1, k, j, flat[j], self.corrections[k])
            if n_outputs == 1:
                self.move_entries(X, block, t, self.corrections[0], flat)
                continue
            start, stop = entries(X, block, t)
            for p in range(start, stop):
                column, x = X.indices[p], X.data[p]
                for output in range(np.uint64(n_outputs)):
                    i = column * np.uint64(width) + output
                    flat[i] = self.moved(column, output, i, flat[i], self.corrections[output] * x)

    def finish(self, parameters: Parameters, size: int, number: int) -> None:
        pass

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
        correction = _correct_row(self.anchor.work, t, score, slope)
        self.move_entries(X, row, 0, correction, parameters.flat)
        return self.moved(
            len(self.moves) - 1, 0, parameters.coef.size, carry[0], correction
        ), np.nan

    def move_entries(self, X: Any, block: Block, t: int, correction: float, flat: Any) -> None:
        start, stop = entries(X, block, t)
        for p in range(start, stop):
            j = X.indices[p]
            flat[j] = self.moved(j, 0, j, flat[j], correction * X.data[p])

    def moved(self, column: Any, output: Any, j: Any, value: float, correction: float) -> float:
        drift = self.moves[column, np.uint64(output) + np.uint64(2)]
        value -= self.moves[column, 0] * correction + drift
        return _moved(self.threshold, self.origin, j, value, self.moves[column, 1], 1.0)
