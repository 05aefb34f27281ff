"""Loops that read rows without a loss: to score them, copy them or count their entries."""

from typing import Any

import numpy as np

from fastgd.jit import inline, kernel
from fastgd.kernels.blocks import Parameters, Work, score_block, total
from fastgd.kernels.layouts import Block, entries
from fastgd.kernels.simd import Lines, add_dots, add_products, prefetch, row_at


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
    """out[p] = the scores of row order[p], through `link`. Returns their sum."""
    score_sum = 0.0
    for first in range(start, stop, work.size):
        block = Block(order, first, min(work.size, stop - first), work.ahead)
        score_block(X, block, parameters, work.scores)
        for k in range(len(work.scores)):
            score_sum += total(work.scores[k], block.count)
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
def add_moments(
    table: Any, start: int, stop: int, centre: Any, factors: Any, tile: Any, out: Any
) -> None:
    """As `add_gram`, for a run of dense rows with y - centre[-1] as the extra column.

    The tile holds columns, so vectors run down them and none is wasted on padding.
    """
    ones, size = len(centre) - 1, tile.shape[1]
    for first in range(start, stop, size):
        count, y = min(size, stop - first), table.y[first:]
        table.X.copy_columns(Block(None, first, count, size), centre, tile)
        for t in range(count):
            tile[ones, t], tile[ones + 1, t] = 1.0, y[t] - centre[ones]
        if len(table.weights):
            weights = table.weights[first:]
            for t in range(count):
                factors[t] = np.sqrt(weights[t])
            for j in range(ones + 2):
                for t in range(count):
                    tile[j, t] *= factors[t]
        for j in range(ones + 2):
            n_lines = (j + 8) & -8 if j & 7 >= 4 else j + 1  # a whole group beats five single lines
            add_dots(Lines(tile, None, 0, n_lines, 0, count, 0, 0), tile[j], out[j], None, None)


@kernel
def transpose_rows(X: Any, start: int, zeros: Any, ones: Any, out: Any) -> None:
    """out[t] = row start + t."""
    X.copy_rows(Block(None, start, len(out), 0), zeros, ones, out)


@kernel
def count_entries(X: Any, start: int, stop: int, out: Any) -> None:
    """Add to each column the entries that sparse rows start to stop store in it."""
    for p in range(X.indptr[start], X.indptr[stop]):
        out[X.indices[p]] += 1


@kernel
def deal_entries(X: Any, start: int, stop: int, cursors: Any, data: Any, indices: Any) -> None:
    """Transpose sparse rows start to stop. `cursors[j]` is where column j's next entry goes."""
    for row in range(start, stop):
        first, last = entries(X, Block(None, row, 1, 0), 0)
        for p in range(first, last):
            coming = cursors[row_at(X.indices, min(np.int64(p) + 16, np.int64(last) - 1))]
            prefetch(data, coming)
            prefetch(indices, coming)
            place = np.uint64(cursors[X.indices[p]])
            data[place], indices[place] = X.data[p], row
            cursors[X.indices[p]] += 1


@kernel
def add_rows(X: Any, start: int, factors: Any, out: Any) -> None:
    """out[output k] += the sum over t of factors[k, t] * row start + t."""
    X.accumulate(Block(None, start, factors.shape[1], 0), factors, out)


@kernel
def norm_rows(X: Any, rows: Any, centre: Any, scales: Any, out: Any) -> None:
    """out[t] += the sum over j of scales[j] * (X[rows[t], j] - centre[j])²."""
    X.add_norms(Block(rows, 0, len(rows), 0), centre, scales, out)
