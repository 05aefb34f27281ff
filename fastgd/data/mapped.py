"""Memory-mapped X, of any real dtype and order, never copied whole."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgd.data.dataset import Dataset
from fastgd.data.matrix import Matrix, is_readable
from fastgd.data.order import epoch_order

_BUFFER_ENTRIES = 1 << 20  # rows are shuffled within this much memory
_RUNS_PER_BUFFER = 128  # enough for a buffer to stand for a sorted file


def is_large_map(X: Any) -> bool:
    if not (
        isinstance(X, np.ndarray)
        and X.ndim == 2
        and X.size > _BUFFER_ENTRIES
        and X.dtype.kind in "biuf"
    ):
        return False
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def _readable(block: np.ndarray, order: Any = "K") -> np.ndarray:
    dtype = np.float32 if block.dtype.kind == "f" and block.itemsize <= 4 else np.float64
    return block.astype(dtype, order, copy=not (block.flags.forc and block.flags.aligned))


def _dealt(n_runs: int, generator: np.random.Generator) -> np.ndarray:
    """A random order of the runs, in which any stretch is spread evenly over the file."""
    regions = np.arange(_RUNS_PER_BUFFER)
    regions = np.argsort((regions * 0.6180339887498949 + generator.random()) % 1)
    length = -(-n_runs // len(regions))
    runs = generator.permuted(regions[:, None] * length + np.arange(length), axis=1).T
    return runs[runs < n_runs]


class MappedMatrix(Matrix):
    """Kernels read a contiguous map where it lies, and any other a converted chunk at a time."""

    def __init__(self, X: Any, n_outputs: int) -> None:
        super().__init__(X, n_outputs)
        self.is_direct = is_readable(X)
        if not self.is_direct:
            self.largest_chunk = _BUFFER_ENTRIES // 2

    def window(self, start: int, stop: int) -> tuple[Matrix, int, int]:
        if self.is_direct:
            return self, start, stop
        return Matrix(_readable(self.X[start:stop]), self.n_outputs), 0, stop - start

    def take(self, rows: np.ndarray) -> Any:
        taken = self.X[rows]
        return np.ascontiguousarray(taken) if self.is_direct else _readable(taken, "C")

    def gather(self, rows: np.ndarray, centre: np.ndarray, factors: np.ndarray) -> np.ndarray:
        if self.is_direct:
            return super().gather(rows, centre, factors)
        return Matrix(self.take(rows), 1).gather(np.arange(len(rows)), centre, factors)


class MappedDataset(Dataset):
    matrix_type = MappedMatrix

    def window(self, start: int, stop: int) -> tuple[Dataset, int, int]:
        matrix, first, last = self.matrix.window(start, stop)
        if matrix is self.matrix:
            return self, start, stop
        return self._part(matrix.X, slice(start, stop), start), first, last

    def in_row_order(self) -> Dataset:
        return self  # each buffer is put in row order instead

    def epoch(
        self, sampling: str, seed: int, epoch: int, piece: int
    ) -> Iterator[tuple[Dataset, np.ndarray]]:
        """Long runs of rows are read in a shuffled order, and shuffled within a buffer."""
        n_rows = self.n_rows
        capacity = _BUFFER_ENTRIES // (self.n_columns + 4)
        size, run = piece * max(capacity // piece, 1), max(capacity // _RUNS_PER_BUFFER, 1)
        n_runs = n_rows // run
        generator = np.random.default_rng([seed, epoch, 1])
        runs = np.arange(n_runs) if sampling == "sequential" else _dealt(n_runs, generator)
        runs = np.append(runs, n_runs)  # the short run stays last
        for start in range(0, n_rows, size):
            place, within = np.divmod(np.arange(start, min(start + size, n_rows)), run)
            rows = runs[place] * run + within
            buffer = self._part(self.matrix.take(rows), rows)
            for order in epoch_order(
                len(rows), sampling, int(generator.integers(1 << 62)), 0, piece
            ):
                yield buffer, order

    def _part(self, X: np.ndarray, rows: Any, first_row: int = 0) -> Dataset:
        weights = None if self.weights is None else self.weights[rows]
        return Dataset(X, self.y[rows], weights, self.n_outputs, self.threads, first_row)
