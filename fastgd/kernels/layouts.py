"""Row layouts: how a loop reads X, whichever way it is stored.

Every layout works on a `Block` of rows, with per-row values held as `[output, t]`:

- `add_scores`: scores[k, t] += row t . coefficients of output k
- `accumulate`: out[output k] += sum over t of factors[k, t] * row t
- `accumulate_squares`: the same for squared deviations from `centre`
- `add_norms`: out[t] += sum over j of scales[j] * (x[t, j] - centre[j])²
- `copy_rows`: out[t] = factors[t] * (row t - centre), dense
- `copy_columns`: out[j, t] = x[t, j] - centre[j], for a run of dense rows
- `dot_row`, `add_row`: the same for one row and one output; `add_row` returns the next row's dot
  with the new coefficients where it can get that sooner, and else NaN
- `prefetch_row`, `row_entries`, `entry`: one row's columns and values, for a loop of one's own

Dense layouts hold coefficients as `[output, column]`, sparse ones as `[column, output]`: each
keeps together what it reads together. Sparse layouts visit stored entries only.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.jit import having, inline, part
from fastgd.kernels.simd import (
    Lines,
    add_dots,
    add_line,
    add_line_and_dot_next,
    add_weighted,
    dot_line,
    prefetch,
    put_centred,
    row_at,
    value_at,
)

_CACHED = 1 << 19  # coefficients that arrive soon enough without a prefetch


class Block(NamedTuple):
    """Rows `order[first : first + count]`; those `ahead` places later are prefetched."""

    order: Any
    first: int
    count: int  # type: ignore[assignment]
    ahead: int


@part
class Rows(NamedTuple):
    """A C-ordered array."""

    values: Any

    def lines(self, block: Block) -> Lines:
        width = self.values.shape[1]
        return Lines(self.values, block.order, block.first, block.count, 0, width, block.ahead, 0)

    def add_scores(self, block: Block, coef: Any, scores: Any) -> None:
        for k in range(len(scores)):
            add_dots(self.lines(block), coef[k], scores[k], None, None)

    def accumulate(self, block: Block, factors: Any, out: Any) -> None:
        for k in range(len(factors)):
            add_weighted(self.lines(block), factors[k], out[k], None, None)

    def accumulate_squares(self, block: Block, factors: Any, centre: Any, out: Any) -> None:
        for k in range(len(factors)):
            add_weighted(self.lines(block), factors[k], out[k], centre, None)

    def add_norms(self, block: Block, centre: Any, scales: Any, out: Any) -> None:
        add_dots(self.lines(block), scales, out, centre, None)

    def copy_rows(self, block: Block, centre: Any, factors: Any, out: Any) -> None:
        put_centred(self.lines(block), factors, out, centre)

    def copy_columns(self, block: Block, centre: Any, out: Any) -> None:
        rows, width = self.values[block.first :], self.values.shape[1]
        for j in range(width):
            for p in range(j * block.count, (j + 1) * block.count, 8):
                prefetch(rows, block.ahead * width + p)
            shift, line = centre[j], out[j]
            for t in range(block.count):
                line[t] = rows[t, j] - shift

    def dot_row(self, block: Block, coef: Any) -> float:
        return dot_line(self.lines(block), coef)

    def add_row(self, block: Block, factor: float, coef: Any) -> float:
        return add_line_and_dot_next(self.lines(block), factor, coef)

    def prefetch_row(self, row: Block) -> None:
        width = self.values.shape[1]
        start = row_at(row.order, row.first + 1) * width
        for p in range(0, min(width, 1024), 8):
            prefetch(self.values, start + p)

    def row_entries(self, row: Block) -> Any:
        return row_at(row.order, row.first), np.uint64(0), np.uint64(self.values.shape[1])

    def entry(self, row: int, p: Any, centre: Any) -> Any:
        return p, self.values[np.uint64(row), p] - centre[p]


@part
class Columns(NamedTuple):
    """An F-ordered array, or columns that lie apart. The two vector routines swap roles."""

    values: Any  # the first column, as n x 1
    starts: Any  # how many entries from that one each column begins

    def lines(self, block: Block) -> Lines:
        width = len(self.starts)
        return Lines(self.values, self.starts, 0, width, block.first, block.count, 0, block.ahead)

    def add_scores(self, block: Block, coef: Any, scores: Any) -> None:
        for k in range(len(scores)):
            add_weighted(self.lines(block), coef[k], scores[k], None, None)

    def accumulate(self, block: Block, factors: Any, out: Any) -> None:
        for k in range(len(factors)):
            add_dots(self.lines(block), factors[k], out[k], None, None)

    def accumulate_squares(self, block: Block, factors: Any, centre: Any, out: Any) -> None:
        for k in range(len(factors)):
            add_dots(self.lines(block), factors[k], out[k], None, centre)

    def add_norms(self, block: Block, centre: Any, scales: Any, out: Any) -> None:
        add_weighted(self.lines(block), scales, out, None, centre)

    def copy_rows(self, block: Block, centre: Any, factors: Any, out: Any) -> None:
        for first in range(0, block.count, 32):  # a tile of `out` stays in cache
            for j in range(len(self.starts)):
                start, shift = self.starts[j], centre[j]
                for t in range(first, min(first + 32, block.count)):
                    x = value_at(self.values, start + row_at(block.order, block.first + t))
                    out[np.uint64(t), j] = factors[np.uint64(t)] * (x - shift)

    def copy_columns(self, block: Block, centre: Any, out: Any) -> None:
        for j in range(len(self.starts)):
            start, shift, line = self.starts[j] + block.first, centre[j], out[j]
            for t in range(0, block.count, 8):
                prefetch(self.values, start + block.ahead + t)
            for t in range(block.count):
                line[t] = value_at(self.values, start + t) - shift


@inline
def entries(X: Any, block: Block, t: int) -> tuple[Any, Any]:
    """Where a sparse row's entries start and stop. Unsigned, to skip negative-index fix-ups."""
    row = np.uint64(row_at(block.order, block.first + t))
    return np.uint64(X.indptr[row]), np.uint64(X.indptr[row + np.uint64(1)])


@inline
def _prefetch_entries(X: Any, block: Block, t: int) -> None:
    if block.order is not None:
        prefetch(X.indptr, row_at(block.order, block.first + t + 2 * block.ahead))
        start, stop = entries(X, block, t + block.ahead)
        for p in range(np.int64(start), min(np.int64(stop) + 7, np.int64(start) + 256), 8):
            prefetch(X.data, p)
            prefetch(X.indices, p)


@inline
def _sparse_dot(X: Any, block: Block, t: int, coef: Any) -> float:
    _prefetch_entries(X, block, t)
    p, stop = entries(X, block, t)
    one, even, odd = np.uint64(1), 0.0, 0.0
    while p + one < stop:  # two sums halve the chain of dependent additions
        even += X.data[p] * coef[X.indices[p]]
        odd += X.data[p + one] * coef[X.indices[p + one]]
        if block.order is None:  # the hardware's own prefetcher loses track among the gathers
            prefetch(X.data, np.int64(p) + 512)
            prefetch(X.indices, np.int64(p) + 512)
        p += one + one
    if p < stop:
        even += X.data[p] * coef[X.indices[p]]
    return even + odd


@inline
def _sparse_add(X: Any, block: Block, t: int, factor: float, out: Any) -> None:
    start, stop = entries(X, block, t)
    for p in range(start, stop):
        out[X.indices[p]] += factor * X.data[p]


@part
class Sparse(NamedTuple):
    """CSR with unsigned indices, in any order and perhaps repeated, for one output."""

    data: Any
    indices: Any
    indptr: Any

    def add_scores(self, block: Block, coef: Any, scores: Any) -> None:
        for t in range(block.count):
            scores[0, t] += _sparse_dot(self, block, t, coef[0])

    def accumulate(self, block: Block, factors: Any, out: Any) -> None:
        for t in range(block.count):
            _sparse_add(self, block, t, factors[0, t], out[0])

    def accumulate_squares(self, block: Block, factors: Any, centre: Any, out: Any) -> None:
        for t in range(block.count):
            start, stop = entries(self, block, t)
            for p in range(start, stop):
                out[0, self.indices[p]] += factors[0, t] * self.data[p] * self.data[p]

    def add_norms(self, block: Block, centre: Any, scales: Any, out: Any) -> None:
        for t in range(block.count):
            start, stop = entries(self, block, t)
            total = 0.0
            for p in range(start, stop):
                deviation = self.data[p] - centre[self.indices[p]]
                total += scales[self.indices[p]] * deviation * deviation
            out[t] += total

    def copy_rows(self, block: Block, centre: Any, factors: Any, out: Any) -> None:
        for t in range(block.count):
            _prefetch_entries(self, block, t)
            for j in range(len(centre)):
                out[t, j] = 0.0
            _sparse_add(self, block, t, 1.0, out[t])
        put_centred(Lines(out, None, 0, block.count, 0, len(centre), 0, 0), factors, out, centre)

    def dot_row(self, block: Block, coef: Any) -> float:
        return _sparse_dot(self, block, 0, coef)

    def add_row(self, block: Block, factor: float, coef: Any) -> float:
        _sparse_add(self, block, 0, factor, coef)
        return np.nan

    def prefetch_row(self, row: Block) -> None:
        _prefetch_entries(self, row, 0)

    def row_entries(self, row: Block) -> Any:
        start, stop = entries(self, row, 0)
        return 0, start, stop

    def entry(self, row: int, p: Any, centre: Any) -> Any:
        return self.indices[p], np.float64(self.data[p])


@inline
def _prefetch_outputs(X: Any, p: Any, table: Any, n_outputs: int) -> None:
    start = row_at(X.indices, p) * table.shape[1]
    prefetch(table, start)
    prefetch(table, start + n_outputs - 1)


@inline
def _scatter(X: Any, block: Block, factors: Any, out: Any, squared: bool) -> None:
    across = Lines(X.outputs, None, 0, 1, 0, len(factors), 0, 0)
    for t in range(block.count):
        for k in range(len(factors)):
            X.outputs[0, k] = factors[k, t]
        start, stop = entries(X, block, t)
        for p in range(start, stop):
            x = np.float64(X.data[p])
            if out.size > _CACHED:
                _prefetch_outputs(X, np.int64(p) + 16, out, len(factors))
            add_line(across, x * x if squared else x, out[X.indices[p]])


@part
@having(add_norms=Sparse.add_norms)
class SparseOutputs(NamedTuple):
    """CSR for several outputs: each entry is a vector operation across them."""

    data: Any
    indices: Any
    indptr: Any
    outputs: Any  # scratch for one row's outputs, 1 x padded

    def add_scores(self, block: Block, coef: Any, scores: Any) -> None:
        for t in range(block.count):
            _prefetch_entries(self, block, t)
            start, stop = entries(self, block, t)
            for k in range(self.outputs.shape[1]):
                self.outputs[0, k] = 0.0
            first: Any = np.int64(start)
            count: Any = np.int64(stop - start)
            for p in range(first + 16, first + 16 + count * (coef.size > _CACHED)):
                _prefetch_outputs(self, p, coef, len(scores))
            touched = Lines(coef, self.indices, first, count, 0, len(scores), 0, 0)
            add_weighted(touched, self.data[first:], self.outputs, None, None)
            for k in range(len(scores)):
                scores[k, t] += self.outputs[0, k]

    def accumulate(self, block: Block, factors: Any, out: Any) -> None:
        _scatter(self, block, factors, out, False)

    def accumulate_squares(self, block: Block, factors: Any, centre: Any, out: Any) -> None:
        _scatter(self, block, factors, out, True)
