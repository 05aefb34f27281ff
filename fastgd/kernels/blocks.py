"""What every loop does to one block of rows: load its targets, score it, and apply the loss."""

from typing import Any, NamedTuple

from fastgd.jit import inline, reduction
from fastgd.kernels.layouts import Block
from fastgd.kernels.simd import prefetch, row_at


class Table(NamedTuple):
    """A layout of X with its targets. `weights` is empty when all rows count alike."""

    X: Any
    y: Any
    weights: Any


class Parameters(NamedTuple):
    """Coefficients in their layout's arrangement, then intercepts, as views of `flat`."""

    flat: Any
    coef: Any
    intercept: Any


class Work(NamedTuple):
    """One thread's scratch space, small enough to stay in cache. Arrays are `[output,] t`."""

    size: int  # rows in a full block
    ahead: int  # how many rows ahead to prefetch
    targets: Any
    weights: Any
    values: Any
    spare: Any
    totals: Any
    scores: Any
    slopes: Any
    curvatures: Any


@reduction
def total(values: Any, count: int) -> float:
    result = 0.0
    for t in range(count):
        result += values[t]
    return result


@inline
def _load(source: Any, block: Block, out: Any) -> None:
    if block.order is None:
        run = source[block.first :]
        for t in range(block.count):
            out[t] = run[t]
    else:
        for t in range(block.count):
            prefetch(source, row_at(block.order, block.first + t + block.ahead))
            out[t] = source[row_at(block.order, block.first + t)]


@inline
def load_targets(table: Table, block: Block, work: Work) -> None:
    _load(table.y, block, work.targets)
    if len(table.weights):
        _load(table.weights, block, work.weights)


@inline
def score_block(X: Any, block: Block, parameters: Parameters, scores: Any) -> None:
    for k in range(len(scores)):
        intercept = parameters.intercept[k]
        for t in range(block.count):
            scores[k, t] = intercept
    X.add_scores(block, parameters.coef, scores)


@inline
def _weigh(values: Any, weights: Any, count: int) -> None:
    for t in range(count):  # a row of weight zero is absent, even if its loss overflows
        values[t] = weights[t] * values[t] if weights[t] > 0 else 0.0


@inline
def apply_loss(table: Table, loss: Any, work: Work, count: int, curved: bool) -> float:
    """Turn scores into weighted slopes (and curvatures), and return the weighted sum of losses."""
    loss.derive(work, count, curved)
    if len(table.weights):
        _weigh(work.values, work.weights, count)
        for k in range(len(work.scores)):
            _weigh(work.slopes[k], work.weights, count)
            if curved:
                _weigh(work.curvatures[k], work.weights, count)
    return total(work.values, count)


@inline
def add_gradient(X: Any, block: Block, slopes: Any, out: Parameters) -> None:
    X.accumulate(block, slopes, out.coef)
    for k in range(len(slopes)):
        out.intercept[k] += total(slopes[k], block.count)
