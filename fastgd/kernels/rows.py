"""Loops that read rows without a loss: to score them, copy them or count their entries."""

from typing import Any, NamedTuple

from fastgd.jit import inline, kernel, part
from fastgd.kernels.blocks import Parameters, Work, score_block, total
from fastgd.kernels.layouts import Block
from fastgd.kernels.simd import Lines, add_products
from fastgd.parts.elementary import exp


@part
class Probabilities(NamedTuple):
    """The softmax of the scores. A lone score is the second class's, against zero."""

    def write(self, work: Work, count: int, out: Any) -> None:
        n_outputs, top, sums = len(work.scores), work.spare, work.totals
        for t in range(count):
            top[t] = work.scores[0, t] if n_outputs > 1 else max(work.scores[0, t], 0.0)
            sums[t] = 0.0
        for k in range(1, n_outputs):
            for t in range(count):
                top[t] = max(top[t], work.scores[k, t])
        for k in range(n_outputs):
            for t in range(count):
                work.slopes[k, t] = exp(work.scores[k, t] - top[t])
                sums[t] += work.slopes[k, t]
        if n_outputs == 1:
            for t in range(count):
                first = exp(-top[t])
                sums[t] += first
                out[t, 0] = first / sums[t]
        for k in range(n_outputs):
            for t in range(count):
                out[t, k + (n_outputs == 1)] = work.slopes[k, t] / sums[t]


@kernel
def score_rows(
    X: Any,
    order: Any,
    start: int,
    stop: int,
    parameters: Parameters,
    work: Work,
    link: Any,
    out: Any,
) -> float:
    """out[p] = the scores of row order[p], through `link` if there is one. Returns their sum."""
    score_sum = 0.0
    for first in range(start, stop, work.size):
        block = Block(order, first, min(work.size, stop - first), work.ahead)
        score_block(X, block, parameters, work.scores)
        for k in range(len(work.scores)):
            score_sum += total(work.scores[k], block.count)
            if link is None:
                for t in range(block.count):
                    out[first + t, k] = work.scores[k, t]
        if link is not None:
            link.write(work, block.count, out[first:])
    return score_sum


@inline
def _gather(X: Any, block: Block, centre: Any, factors: Any, out: Any) -> None:
    X.copy_rows(block, centre, factors, out)
    for t in range(block.count):
        out[t, len(centre)] = factors[t]


@kernel
def gather_rows(X: Any, rows: Any, centre: Any, factors: Any, out: Any) -> None:
    """out[t] = factors[t] * [row rows[t] - centre, 1]."""
    _gather(X, Block(rows, 0, len(rows), 16), centre, factors, out)


@kernel
def add_gram(X: Any, rows: Any, centre: Any, factors: Any, extra: Any, tile: Any, out: Any) -> None:
    """Add B'B to the lower triangle of `out`, for the B of `gather_rows`, a `tile` at a time.

    `extra`, unless it is empty, is one more column of B, before the factors.
    """
    for first in range(0, len(rows), len(tile)):
        count = min(len(tile), len(rows) - first)
        _gather(X, Block(rows, first, count, len(tile)), centre, factors[first:], tile)
        if len(extra):
            for t in range(count):
                tile[t, len(centre) + 1] = factors[first + t] * extra[first + t]
        add_products(Lines(tile, None, 0, count, 0, tile.shape[1], 0, 0), out)


@kernel
def count_entries(X: Any, start: int, stop: int, out: Any) -> None:
    """Add to each column the entries that sparse rows start to stop store in it."""
    for p in range(X.indptr[start], X.indptr[stop]):
        out[X.indices[p]] += 1.0


@kernel
def norm_rows(X: Any, rows: Any, centre: Any, scales: Any, out: Any) -> None:
    """out[t] += the sum over j of scales[j] * (X[rows[t], j] - centre[j])²."""
    X.add_norms(Block(rows, 0, len(rows), 0), centre, scales, out)
