"""Rows with their targets and weights, and the passes and samples that solvers may ask for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.matrix import Matrix, pad, padded
from fastgd.data.threads import Threads
from fastgd.kernels.blocks import Parameters, Table
from fastgd.kernels.passes import Moments, Sampler, sum_rows

_GRAM_BLOCK_ENTRIES = 1 << 15
_GRAM_TASK_FLOPS = 1 << 22


class Sums(NamedTuple):
    """One pass's weighted means over the rows, without any penalty."""

    loss: float
    gradient: np.ndarray
    curvature: Any = None  # per output
    findings: Any = None  # what a survey found, if it was active


class Picks(NamedTuple):
    """Rows that stand for all of them in a Hessian, each `multiplicity` times."""

    rows: np.ndarray
    multiplicity: np.ndarray
    norms: np.ndarray
    curvatures: np.ndarray
    scores: np.ndarray


class MomentSurvey(NamedTuple):
    """Asks a pass for curvature-weighted means of each column and its squared deviation."""

    active: bool
    centre: np.ndarray

    def probe(self, matrix: Matrix, start: int, stop: int) -> Moments:
        curvature, unused = np.zeros(matrix.n_outputs), np.empty((0, 0))
        if not self.active:
            return Moments(False, curvature, self.centre, unused, unused)
        return Moments(True, curvature, pad(self.centre), matrix.zeros().coef, matrix.zeros().coef)

    def merge(self, total: Any, probe: Moments) -> Any:
        if total is None:
            return probe.sums, probe.squares
        return total[0] + probe.sums, total[1] + probe.squares

    def conclude(self, matrix: Matrix, total: Any) -> Any:
        return tuple(matrix.coefficients(sums) / matrix.n_rows for sums in total)


class RowSurvey(NamedTuple):
    """Asks a pass to pick rows, with chance `rates . curvatures` times the scaled norm."""

    active: bool
    centre: np.ndarray
    scales: np.ndarray
    rates: np.ndarray

    def probe(self, matrix: Matrix, start: int, stop: int) -> Sampler:
        curvature, cursor = np.zeros(matrix.n_outputs), np.array([0.0, 0.5, 0.5])
        if not self.active:
            return Sampler(False, curvature, *self[1:], np.empty((0, 0)), cursor)
        picks = np.empty((stop - start, 3 + 2 * matrix.n_outputs))
        return Sampler(
            True, curvature, pad(self.centre), pad(self.scales), self.rates, picks, cursor
        )

    def merge(self, total: Any, probe: Sampler) -> Any:
        return [*(total or []), probe.picks[: int(probe.cursor[0])].copy()]

    def conclude(self, matrix: Matrix, total: Any) -> Picks:
        picks, split = np.concatenate(total), 3 + matrix.n_outputs
        rows = picks[:, 0].astype(np.int64)
        return Picks(rows, picks[:, 1], picks[:, 2], picks[:, 3:split], picks[:, split:])


class Dataset:
    """X, y and weights of mean one (or None), for a loss with `n_outputs` scores per row."""

    def __init__(
        self, X: Any, y: np.ndarray, weights: Any, n_outputs: int, threads: Threads
    ) -> None:
        self.matrix = Matrix(X, n_outputs)
        self.y, self.weights, self.threads = y, weights, threads
        self.n_rows, self.n_columns, self.n_outputs = *X.shape, n_outputs
        self._chunks = self.matrix.chunks(self.n_rows)

    def table(self) -> Table:
        weights = np.empty(0) if self.weights is None else self.weights
        return Table(self.matrix.layout(), self.y, weights)

    def in_row_order(self) -> "Dataset":
        """The same data with each row in one piece: a copy if X is column-major."""
        if not self.matrix.by_column:
            return self
        X = np.empty(self.matrix.X.shape, self.matrix.X.dtype)
        size = max(_GRAM_BLOCK_ENTRIES // self.n_columns, 64)  # a transposed tile stays in cache

        def copy(span: tuple[int, int]) -> None:
            for start in range(*span, size):
                X[start : start + size] = self.matrix.X[start : start + size]

        self.threads.map(copy, self._chunks)
        return Dataset(X, self.y, self.weights, self.n_outputs, self.threads)

    def sum_rows(
        self, loss: Any, parameters: Parameters, order: Any = None, survey: Any = None
    ) -> tuple[float, Parameters, Any, Any]:
        """Sums over rows `order` (default: all) of loss, gradient, curvature and findings."""
        matrix = self.matrix
        total: list[Any] = [0.0, None, 0.0, None]

        def run(span: tuple[int, int]) -> tuple[float, Parameters, Any]:
            gradient = matrix.zeros()
            probe = None if survey is None else survey.probe(matrix, *span)
            value = sum_rows(
                self.table(), order, *span, loss, parameters, gradient, matrix.work(), probe
            )
            return value, gradient, probe

        def collect(result: tuple[float, Parameters, Any]) -> None:
            value, gradient, probe = result
            total[0] += value
            with np.errstate(all="ignore"):  # callers look for non-finite sums themselves
                if total[1] is None:
                    total[1] = gradient
                else:
                    np.add(total[1].flat, gradient.flat, out=total[1].flat)
                if probe is not None:
                    total[2] += probe.curvature
                    total[3] = survey.merge(total[3], probe) if survey.active else None

        self.threads.fold(
            run, self._chunks if order is None else matrix.chunks(len(order)), collect
        )
        return total[0], total[1], total[2], total[3]

    def evaluate(self, loss: Any, theta: np.ndarray, survey: Any = None) -> Sums:
        value, sums, curvature, found = self.sum_rows(loss, self.matrix.pack(theta), None, survey)
        gradient = self.matrix.unpack(sums)
        gradient *= 1 / self.n_rows
        findings = None if found is None else survey.conclude(self.matrix, found)
        return Sums(value / self.n_rows, gradient, curvature / self.n_rows, findings)

    def spread_rows(self, count: int) -> np.ndarray:
        """About `count` rows, one from each equal share of the weight. Always the same ones."""
        if count >= self.n_rows and self.weights is None:
            return np.arange(self.n_rows)
        strata = np.arange(count)
        # Jitter by the golden ratio, so that no period in the rows lines up with the strata.
        marks = (strata + strata * 0.6180339887498949 % 1) * (self.n_rows / count)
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

    def target_means(self) -> np.ndarray:
        """The weighted mean of y or, with several outputs, each class's share."""
        if self.n_outputs > 1:
            return np.bincount(self.y, self.weights, self.n_outputs) / self.n_rows
        if self.weights is not None:
            return np.array([np.einsum("i,i", self.y, self.weights) / self.n_rows])
        if self.y.dtype == np.int8:  # labels -1 and +1
            return np.array([2 * np.count_nonzero(self.y > 0) / self.n_rows - 1])
        return np.array([self.y.mean(dtype=np.float64)])

    def sum_blocks(
        self,
        function: Callable[[np.ndarray, slice], np.ndarray],
        rows: np.ndarray,
        centre: np.ndarray,
        factors: np.ndarray,
        width: int,
    ) -> np.ndarray:
        """Sum `function(block, place)` over dense blocks `factors * [X[rows] - centre, 1]`.

        `place` is the block's slice of `rows`, and `width` that of the product being formed.
        """
        size = max(_GRAM_BLOCK_ENTRIES // width, 512)
        n_tasks = 4 if len(rows) * width**2 > 16 * _GRAM_TASK_FLOPS else 1
        n_tasks = max(n_tasks, 1 + (len(rows) * width**2 > _GRAM_TASK_FLOPS))
        share = padded(-(-max(len(rows), 1) // n_tasks))

        def run(first: int) -> np.ndarray:
            last, total = min(first + share, len(rows)), 0.0
            for start in range(first, max(last, first + 1), size):
                place = slice(start, min(start + size, last))
                total += function(self.matrix.gather(rows[place], centre, factors[place]), place)
            return total  # type: ignore[return-value]

        return sum(self.threads.map(run, range(0, max(len(rows), 1), share)))
