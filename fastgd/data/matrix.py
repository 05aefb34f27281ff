"""X as the kernels see it: its layout, its chunks, and buffers arranged to suit it.

Outside the kernels, parameters are one array `theta[column, output]` with the intercepts last.
"""

import ctypes
import math
from typing import Any

import numpy as np
from scipy import sparse

from fastgd.data.columns import SplitColumns
from fastgd.data.threads import Threads
from fastgd.kernels.blocks import Parameters, Work
from fastgd.kernels.layouts import Columns, Rows, Sparse, SparseOutputs
from fastgd.kernels.links import Scores
from fastgd.kernels.rows import (
    add_gram,
    count_entries,
    gather_rows,
    norm_rows,
    score_rows,
    transpose_rows,
)
from fastgd.kernels.simd import PAD

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))

_BLOCK_BYTES = 16 << 10  # read twice, so it has to stay in the first-level cache
_COLUMN_BLOCK_BYTES = 256 << 10  # each column needs a run of some length: second-level cache

_ROW_OVERHEAD = 8  # a row's loss costs about as much as this many entries
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 18, 1 << 22  # entries: repay a hand-over, allow Ctrl-C
_MOST_CHUNK_ROWS = 1 << 17  # bounds a survey's buffer


def is_readable(X: np.ndarray) -> bool:
    """Whether kernels can read a dense array where it lies."""
    known = X.dtype in FLOATS or (X.dtype.kind in "iu" and X.dtype.isnative)
    return known and X.flags.forc and X.flags.aligned


def padded(length: int) -> int:
    return -(-length // PAD) * PAD


def aligned_zeros(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    spacious = np.zeros(size + PAD)
    skip = -ctypes.addressof(ctypes.c_char.from_buffer(spacious.data)) % 64 // 8
    return spacious[skip : skip + size].reshape(shape)


def mirrored(lower: np.ndarray, width: int) -> np.ndarray:
    """The symmetric matrix that has this lower triangle."""
    return np.where(np.tri(width, dtype=bool), lower[:width, :width], lower.T[:width, :width])


def new_work(size: int, ahead: int, n_outputs: int) -> Work:
    space = aligned_zeros(5 + 3 * n_outputs, padded(size))
    each = space[5:].reshape(3, n_outputs, -1)  # indexed, since iterating ends in a slow exception
    vectors = space[0], space[1], space[2], space[3], space[4]
    return Work(size, ahead, *vectors, each[0], each[1], each[2])


def pad(vector: np.ndarray) -> np.ndarray:
    out = aligned_zeros(padded(len(vector)))
    out[: len(vector)] = vector
    return out


class Matrix:
    """A checked array in one block, `SplitColumns` or CSR matrix, used where it lies."""

    largest_chunk = _LARGEST_CHUNK

    def __init__(self, X: Any, n_outputs: int, row_entries: float | None = None) -> None:
        self.X, self.n_outputs = X, n_outputs
        self.n_rows, self.n_columns = X.shape
        self.is_sparse = sparse.issparse(X)
        self.by_column = not self.is_sparse and (
            isinstance(X, SplitColumns) or not X.flags.c_contiguous
        )
        self.row_entries = row_entries or (
            X.nnz / self.n_rows if self.is_sparse else self.n_columns
        )
        # Several outputs share the wait for memory, and on sparse rows the vectors too.
        self.row_cost = (self.row_entries + _ROW_OVERHEAD) * (1 + (n_outputs - 1) / 3)
        self._column_major_coef = self.is_sparse and n_outputs > 1
        if self.is_sparse:
            self.row_cost *= 4  # a gather and a scatter against two vector lanes
            unsigned = [part.view(f"u{part.itemsize}") for part in (X.indices, X.indptr)]
            self._layout: Any = Sparse(X.data, *unsigned)
        elif isinstance(X, SplitColumns):
            self._layout = Columns(X.columns[0][:, None], X.starts)
        elif self.by_column:
            self._layout = Columns(X[:, :1], np.arange(self.n_columns) * self.n_rows)
        else:
            self._layout = Rows(X)

    def layout(self) -> Any:
        """The layout for one thread's use."""
        if self._column_major_coef:
            return SparseOutputs._make((*self._layout, aligned_zeros(1, padded(self.n_outputs))))
        return self._layout

    def window(self, start: int, stop: int) -> tuple["Matrix", int, int]:
        """A matrix that kernels can read, and where these rows are in it."""
        return self, start, stop

    def zeros(self) -> Parameters:
        if self._column_major_coef:
            shape, width = (self.n_columns, padded(self.n_outputs)), padded(self.n_outputs)
        else:
            shape, width = (self.n_outputs, padded(self.n_columns)), self.n_outputs
        size = shape[0] * shape[1]
        flat = aligned_zeros(size + width)
        return Parameters(flat, flat[:size].reshape(shape), flat[size:])

    def coefficients(self, coef: np.ndarray) -> np.ndarray:
        """A `[column, output]` view of coefficients in the layout's arrangement."""
        return (coef if self._column_major_coef else coef.T)[: self.n_columns, : self.n_outputs]

    def pack(self, theta: np.ndarray) -> Parameters:
        parameters = self.zeros()
        self.coefficients(parameters.coef)[:] = theta[:-1]
        parameters.intercept[: self.n_outputs] = theta[-1]
        return parameters

    def unpack(self, parameters: Parameters) -> np.ndarray:
        theta = np.empty((self.n_columns + 1, self.n_outputs))
        theta[:-1] = self.coefficients(parameters.coef)
        theta[-1] = parameters.intercept[: self.n_outputs]
        return theta

    def work(self, size: int | None = None) -> Work:
        row_bytes = int(self.row_entries * self.X.dtype.itemsize) + 1
        if self.is_sparse:
            natural, ahead = 128, 8
        elif self.by_column:
            natural = ahead = min(max(_COLUMN_BLOCK_BYTES // row_bytes // 64 * 64, 128), 512)
        else:
            natural = min(max(_BLOCK_BYTES // row_bytes // 32 * 32, 8), 128)
            ahead = min(2 * natural, 128) if row_bytes < 4096 else natural
            if row_bytes > 16384:  # two blocks would overflow the second-level cache
                ahead = 0
        return new_work(size or natural, ahead, self.n_outputs)

    def chunks(self, count: int) -> list[tuple[int, int]]:
        """Ranges that share out `count` rows. The shape alone fixes them, and so every sum."""
        cost = count * self.row_cost
        # Each chunk clears and adds a whole gradient, which has to be small beside its rows.
        smallest = max(_SMALLEST_CHUNK, 16 * self.n_columns * self.n_outputs)
        n_chunks = 1
        while n_chunks < 4 and cost >= 2 * n_chunks * smallest * n_chunks:
            n_chunks *= 2
        largest = max(
            self.largest_chunk * (4 if self.is_sparse else 1), 64 * self.n_columns * self.n_outputs
        )
        n_chunks *= math.ceil(max(cost / largest, count / _MOST_CHUNK_ROWS) / n_chunks)
        size = padded(-(-count // n_chunks))
        return [(start, min(start + size, count)) for start in range(0, count, size)]

    def scores_of(self, rows: np.ndarray, parameters: Parameters) -> np.ndarray:
        out = np.empty((len(rows), self.n_outputs))
        score_rows(self.layout(), rows, 0, len(rows), parameters, self.work(), Scores(), out)
        return out

    def norms_of(self, rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """For each of `rows`, the sum over columns of `scales` times the squared entry."""
        out = np.zeros(padded(len(rows)))
        norm_rows(self._layout, rows, np.zeros(padded(len(scales))), pad(scales), out)
        return out[: len(rows)]

    def column_counts(self, threads: Threads) -> np.ndarray:
        """Stored entries per column of a sparse X."""
        counts = np.zeros(self.n_columns, np.int64)

        def count(span: tuple[int, int]) -> np.ndarray:
            found = np.zeros_like(counts)
            count_entries(self._layout, *span, found)
            return found

        threads.fold(count, self.chunks(self.n_rows), counts.__iadd__)
        return counts

    def gather(self, rows: np.ndarray, centre: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """factors * [X[rows] - centre, 1], dense and in float64."""
        out = np.empty((len(rows), self.n_columns + 1))
        gather_rows(self._layout, rows, centre, factors, out)
        return out

    def gram(
        self, rows: np.ndarray, centre: np.ndarray, factors: np.ndarray, extra: Any = ()
    ) -> np.ndarray:
        """B'B for the B that `gather` would give, with `factors * extra` as a last column."""
        width = self.n_columns + 1 + bool(len(extra))
        side = padded(width)
        tile, out = aligned_zeros(min(max(3072 // side, 32), 128), side), aligned_zeros(side, side)
        add_gram(self._layout, rows, centre, factors, np.asarray(extra, float), tile, out)
        return mirrored(out, width)

    def dense_columns(self) -> np.ndarray:
        """[X, 1] transposed, as a float64 copy."""
        out = np.empty((self.n_columns + 1, self.n_rows))
        out[:-1], out[-1] = (self.X.toarray() if self.is_sparse else np.asarray(self.X)).T, 1.0
        return out

    def by_rows(self, threads: Threads) -> np.ndarray:
        """A row-major copy of a column-major X."""
        dtype = np.float64 if self.X.dtype.itemsize == 8 else self.X.dtype  # values pass through it
        out, zeros = np.empty(self.X.shape, dtype), np.zeros(self.n_columns)
        if self.X.size < _SMALLEST_CHUNK:  # not worth compiling
            out[:] = self.X
            return out

        def copy(span: tuple[int, int]) -> None:
            part = out[slice(*span)]
            transpose_rows(self._layout, span[0], zeros, np.ones(len(part)), part)

        threads.map(copy, self.chunks(self.n_rows))
        return out

    def squared_norms(self, start: int, stop: int) -> np.ndarray:
        X = self.X[start:stop]
        if self.is_sparse:
            return np.asarray(X.multiply(X).sum(axis=1, dtype=np.float64)).ravel()
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)

    def take(self, rows: np.ndarray) -> Any:
        """A copy of some rows in the same layout, so that nothing new is compiled for it."""
        if not isinstance(self.X, np.ndarray):
            return self.X[rows]
        return self.X.T.take(rows, axis=1).T if self.by_column else self.X.take(rows, axis=0)
