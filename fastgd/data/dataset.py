"""Rows with their targets and weights, and the passes and samples that solvers may ask for."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastgd.data.matrix import Matrix, aligned_zeros, mirrored, padded
from fastgd.data.order import epoch_order
from fastgd.data.threads import Threads
from fastgd.kernels.blocks import Parameters, Table
from fastgd.kernels.passes import sum_rows
from fastgd.kernels.rows import add_moments

_BLOCK_ENTRIES = 1 << 15  # a dense copy of this size stays in cache
_TASK_FLOPS = 1 << 22  # enough to repay a hand-over between threads
_WIDEST_COMPILED_GRAM = 400
_NO_WEIGHTS = np.empty(0)


class Sums(NamedTuple):
    """Weighted sums over rows, without any penalty. `evaluate` gives means in the same form."""

    loss: float
    gradient: Any
    curvature: Any  # per output, with a survey
    findings: Any  # what an active survey found


def add_sums(survey: Any, total: Sums, more: Sums) -> Sums:
    """The sum of two, made in the first one's memory."""
    with np.errstate(all="ignore"):  # callers look for non-finite sums themselves
        np.add(total.gradient.flat, more.gradient.flat, out=total.gradient.flat)
        findings = None if total.findings is None else survey.merge(total.findings, more.findings)
        return Sums(
            total.loss + more.loss, total.gradient, total.curvature + more.curvature, findings
        )


def gram_of(block: np.ndarray, _: Any) -> np.ndarray:
    return block.T @ block


def stratified_marks(count: int, length: float) -> np.ndarray:
    """A point in each of `count` equal parts. The jitter keeps any period from lining up."""
    strata = np.arange(count)
    jitter = strata * 0.6180339887498949
    return (strata + jitter - np.floor(jitter)) * (length / count)


class Dataset:
    """X in memory, y, and weights of mean one (or None), for `n_outputs` scores per row."""

    matrix_type: type[Matrix] = Matrix
    is_local = True

    def __init__(
        self,
        X: Any,
        y: np.ndarray,
        weights: Any,
        n_outputs: int,
        threads: Threads,
        first_row: int = 0,
    ) -> None:
        self.matrix = self.matrix_type(X, n_outputs)
        self.y, self.weights, self.threads = y, weights, threads
        self.n_rows: int = X.shape[0]
        self.n_columns: int = X.shape[1]
        self.n_outputs = n_outputs
        self.first_row = first_row  # its place, if it is a part of larger data
        self._chunks = self.matrix.chunks(self.n_rows)

    def table(self) -> Table:
        return Table(
            self.matrix.layout(), self.y, _NO_WEIGHTS if self.weights is None else self.weights
        )

    def window(self, start: int, stop: int) -> tuple["Dataset", int, int]:
        """Data that kernels can read, and where these rows are in it."""
        return self, start, stop

    def in_row_order(self) -> "Dataset":
        """The same data with each row in one piece: a copy if X is column-major."""
        if not self.matrix.by_column:
            return self
        X = self.matrix.by_rows(self.threads)
        return Dataset(X, self.y, self.weights, self.n_outputs, self.threads)

    def without_empty_columns(self) -> tuple["Dataset", Any]:
        """Where most columns must be empty: the data without them, and the columns kept."""
        X = self.matrix.X
        if not (
            self.matrix.is_sparse and 0 < 2 * self.matrix.row_entries * self.n_rows < self.n_columns
        ):
            return self, None
        kept, indices = np.unique(X.indices[: X.nnz], return_inverse=True)
        parts = X.data[: X.nnz], indices.astype(X.indices.dtype), X.indptr
        narrow = sparse.csr_array(parts, shape=(self.n_rows, len(kept)))
        return Dataset(narrow, self.y, self.weights, self.n_outputs, self.threads), kept

    def epoch(
        self, sampling: str, seed: int, epoch: int, piece: int
    ) -> Iterator[tuple["Dataset", np.ndarray]]:
        """An epoch's rows, `piece` at a time, with the in-memory data that each indexes."""
        return ((self, rows) for rows in epoch_order(self.n_rows, sampling, seed, epoch, piece))

    def sum_rows(
        self, loss: Any, parameters: Parameters, order: Any = None, survey: Any = None
    ) -> Sums:
        """One fused pass over the rows `order`, or all of them."""
        total: list[Sums] = []

        def run(span: tuple[int, int]) -> Sums:
            part, start, stop = self.window(*span)
            gradient, work = part.matrix.zeros(), part.matrix.work()
            probe = None if survey is None else survey.probe(part.matrix, stop - start)
            value = sum_rows(
                part.table(), order, start, stop, loss, parameters, gradient, work, probe
            )
            if probe is None:
                return Sums(value, gradient, 0.0, None)
            findings = survey.found(probe, part.first_row) if survey.active else None
            return Sums(value, gradient, probe.curvature, findings)

        def collect(sums: Sums) -> None:
            total[:] = [add_sums(survey, total[0], sums) if total else sums]

        self.threads.fold(
            run, self._chunks if order is None else self.matrix.chunks(len(order)), collect
        )
        return total[0]

    def evaluate(self, loss: Any, theta: np.ndarray, survey: Any = None) -> Sums:
        value, sums, curvature, found = self.sum_rows(loss, self.matrix.pack(theta), None, survey)
        gradient = self.matrix.unpack(sums)
        gradient *= 1 / self.n_rows
        findings = None if found is None else survey.conclude(self.matrix, found, self.n_rows)
        return Sums(value / self.n_rows, gradient, curvature / self.n_rows, findings)

    def spread_rows(self, count: int) -> np.ndarray:
        """`count` rows, one from each equal share of the weight. Always the same ones."""
        marks = stratified_marks(count, self.n_rows)
        if self.weights is not None:
            cumulative = np.cumsum(self.weights)
            marks = np.searchsorted(
                cumulative, marks * (cumulative[-1] / self.n_rows), side="right"
            )
        return np.minimum(marks.astype(np.int64), self.n_rows - 1)

    def sample(self, count: int) -> "Dataset":
        """An unweighted copy of `count` rows that stands for the whole."""
        rows = self.spread_rows(count)
        return Dataset(self.matrix.take(rows), self.y[rows], None, self.n_outputs, self.threads)

    def dense_sample(self, count: int) -> np.ndarray:
        """The rows of such a sample, as float64."""
        return self.gather(self.spread_rows(count), np.zeros(self.n_columns))

    def usual_steps(self) -> np.ndarray:
        """How far each column usually differs between rows, whatever its extremes; 0 if unknown."""
        rows = self.matrix.take(self.spread_rows(10))
        if not self.matrix.is_sparse:
            return np.sort(np.abs(np.diff(rows.astype(float), axis=0)), axis=0)[4]
        steps = np.full(self.n_columns, np.inf)
        np.minimum.at(steps, rows.indices, np.abs(rows.data))
        return np.where(steps < np.inf, steps, 0.0)

    def gather(self, rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return self.matrix.gather(rows, centre, np.ones(len(rows)))[:, :-1]

    def sum_blocks(
        self,
        function: Callable[[np.ndarray, Any], np.ndarray],
        rows: Any,
        centre: np.ndarray,
        factors: np.ndarray,
        width: int,
        extras: Any = None,
    ) -> np.ndarray:
        """Sum `function(block, its extras)` over dense blocks `factors * [X[rows] - centre, 1]`.

        `width` is that of the product being formed, which sets the sizes of blocks and tasks.
        """
        flops, count = len(rows) * (width + 16) ** 2, max(len(rows), 1)
        n_tasks = 8 if flops > 64 * _TASK_FLOPS and width < 256 else 2 if flops > _TASK_FLOPS else 1
        share = padded(-(-count // n_tasks))
        # Small problems are left to BLAS, which saves them a compilation.
        large = self.n_rows * self.n_columns > 100_000 and type(self.matrix) is Matrix
        compiled = function is gram_of and large and width <= _WIDEST_COMPILED_GRAM
        size = 1 << 15 if compiled else max(_BLOCK_ENTRIES // width, 512)

        def run(first: int) -> Any:
            last, total = min(first + share, count), 0.0
            for start in range(first, last, size):
                self.threads.checkpoint()
                place = slice(start, min(start + size, last))
                some = rows[place]
                some = np.arange(some.start, some.stop) if isinstance(some, range) else some
                which = some, centre, np.ascontiguousarray(factors[place])
                if compiled:
                    total += self.matrix.gram(*which)
                else:
                    total += function(
                        self.matrix.gather(*which), None if extras is None else extras[place]
                    )
            return total

        return reduce(np.add, self.threads.map(run, range(0, count, share)))

    def moments(self, shift: np.ndarray) -> np.ndarray:
        """The weighted sum of v v', for v = [x, 1, y] less the `shift` of x and y."""
        width, total = self.n_columns + 2, np.zeros((self.n_columns + 2,) * 2)

        def run(span: tuple[int, int]) -> np.ndarray:
            part, start, stop = self.window(*span)
            if part.matrix.by_column or (width <= 12 and not part.matrix.is_sparse):
                # An odd number of cache lines a column, so that columns do not evict each other.
                tile = aligned_zeros(padded(width), 8 * (min(max(512 // width, 16), 64) | 1))
                out, scratch = np.zeros((width, padded(width))), np.empty(tile.shape[1])
                add_moments(part.table(), start, stop, shift, scratch, tile, out)
                return mirrored(out, width)
            factors = np.ones(stop - start) if part.weights is None else part.weights[start:stop]
            with np.errstate(all="ignore"):
                y = np.subtract(part.y[start:stop], shift[-1], dtype=np.float64)
                return part.matrix.gram(np.arange(start, stop), shift[:-1], np.sqrt(factors), y)

        self.threads.fold(run, self._chunks, total.__iadd__)
        return total

    def target_means(self) -> np.ndarray:
        """The weighted mean of y or, with several outputs, each class's share."""
        if self.n_outputs > 1:
            return np.bincount(self.y, self.weights, self.n_outputs) / self.n_rows
        if self.weights is not None:
            return np.array([np.einsum("i,i", self.y, self.weights) / self.n_rows])
        if self.y.dtype == np.int8:  # labels -1 and +1
            return np.array([2 * np.count_nonzero(self.y > 0) / self.n_rows - 1])
        return np.array([self.y.mean(dtype=np.float64)])

    def lightest_weight(self) -> float:
        return (
            1.0
            if self.weights is None
            else self.weights.min(where=self.weights > 0, initial=math.inf)
        )

    def extremes(self) -> np.ndarray:
        """A row per chunk: the sum and the largest of weight x (|row|² + 1), and y's range."""

        def measure(span: tuple[int, int]) -> tuple[float, ...]:
            part, start, stop = self.window(*span)
            norms, y = part.matrix.squared_norms(start, stop) + 1, part.y[start:stop]
            if part.weights is not None:
                norms = np.where(
                    part.weights[start:stop] > 0, part.weights[start:stop] * norms, 0.0
                )
            return norms.sum(), norms.max(), y.min(), y.max()

        return np.array([measure(span) for span in self._chunks])
