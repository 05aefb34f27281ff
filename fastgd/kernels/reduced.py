"""Variance-reduced steps: the full gradient at an anchor, corrected by each row's change of slope.

The loops' parameters are the displacement from the anchor. The correction vanishes as both
approach the optimum, so a constant step has no noise floor.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.jit import inline, part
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


class Moves(NamedTuple):
    """What one row does to each parameter that it touches, arranged like `Parameters.flat`."""

    rate: Any
    drift: Any  # rate x the anchor's gradient
    shrink: Any  # 1 / (1 + rate x the ridge): taken implicitly, it is stable at any rate
    threshold: Any  # rate x the L1 penalty; None without one
    origin: Any  # the anchor's coefficients, for the threshold


class Anchor(NamedTuple):
    scores: Any  # [position in this call, output]
    work: Work  # a block's scores and slopes at the anchor; `spare` holds its rows' reach
    rates: Any  # per column
    zeros: Any
    intercept_rate: float


@inline
def _sparsify(threshold: Any, origin: Any, j: int, value: float, share: float) -> float:
    if threshold is None:
        return value
    return soft_threshold(origin[j] + value, share * threshold[j]) - origin[j]


@inline
def _moved(moves: Moves, j: int, value: float, correction: float, n_rows: float) -> float:
    shrink = moves.shrink[j]
    value = shrink * (value - moves.rate[j] * correction - n_rows * moves.drift[j])
    return _sparsify(moves.threshold, moves.origin, j, value, shrink * n_rows)


@inline
def _damping(reach: float, along: float, squared: float) -> float:
    """Cut short a correction that would carry its own row's score back past the anchor's."""
    return 1.0 if reach * squared <= along else (along / (reach * squared) if along > 0 else 0.0)


def _prepare(self: Any, table: Table, block: Block, loss: Any, work: Work) -> None:
    anchor = self.anchor
    for k in range(len(work.scores)):
        for t in range(block.count):
            anchor.work.scores[k, t] = anchor.scores[block.first + t, k]
    apply_loss(table, loss, anchor.work, block.count, False)
    for t in range(block.count):
        anchor.work.spare[t] = anchor.intercept_rate
    table.X.add_norms(block, anchor.zeros, anchor.rates, anchor.work.spare)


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
class DenseReducedStep(NamedTuple):
    """For dense rows whose last column stands for the intercept."""

    moves: Moves
    anchor: Anchor
    corrections: Parameters
    batch_size: float

    prepare, score, score_row = _prepare, _score, _score_row  # type: ignore[misc]

    def absorb(self, X: Any, block: Block, parameters: Parameters, work: Work, number: int) -> None:
        _correct_block(self.anchor.work, work, block.count)
        add_gradient(X, block, work.slopes, self.corrections)

    def finish(self, parameters: Parameters, size: int, number: int) -> None:
        # A short last batch takes a whole step, on the mean of its own rows' corrections.
        flat, sums, boost = parameters.flat, self.corrections.flat, self.batch_size / size
        if boost > 2:  # too few rows to bear one
            for j in range(len(sums)):
                sums[j] = 0.0
            return
        for j in range(parameters.coef.size):
            flat[j], sums[j] = _moved(self.moves, j, flat[j], boost * sums[j], self.batch_size), 0.0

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
class SparseReducedStep(NamedTuple):
    """Costs only a row's entries: a column drifts when it is met, by more the rarer it is.

    A batch has to be one block.
    """

    moves: Moves
    anchor: Anchor

    prepare, score, score_row = _prepare, _score, _score_row  # type: ignore[misc]

    def absorb(self, X: Any, block: Block, parameters: Parameters, work: Work, number: int) -> None:
        _correct_block(self.anchor.work, work, block.count)
        flat, moves, n_outputs = parameters.flat, self.moves, len(work.slopes)
        corrections, width = self.anchor.work.totals, np.uint64(len(parameters.intercept))
        for t in range(block.count):
            for k in range(n_outputs):
                j, corrections[k] = parameters.coef.size + k, work.slopes[k, t]
                flat[j] = _moved(moves, j, flat[j], corrections[k], 1.0)
            start, stop = entries(X, block, t)
            for p in range(start, stop):
                first, x = X.indices[p] * width, X.data[p]
                if n_outputs == 1:
                    flat[first] = _moved(moves, first, flat[first], corrections[0] * x, 1.0)
                    continue
                for k in range(np.uint64(n_outputs)):
                    flat[first + k] = _moved(
                        moves, first + k, flat[first + k], corrections[k] * x, 1.0
                    )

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
        flat, correction = parameters.flat, _correct_row(self.anchor.work, t, score, slope)
        start, stop = entries(X, row, 0)
        for p in range(start, stop):
            j = X.indices[p]
            flat[j] = _moved(self.moves, j, flat[j], correction * X.data[p], 1.0)
        return _moved(self.moves, parameters.coef.size, carry[0], correction, 1.0), np.nan
