"""Rows in Dask partitions. Each pass runs the in-memory one on every partition, and adds up.

Only parameters, row numbers, sums and bounded samples travel.
"""

import copy
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import numpy as np
from scipy import sparse

from fastgd.data.dataset import Dataset, Sums, add_sums, stratified_marks
from fastgd.data.matrix import Matrix
from fastgd.data.threads import Threads, serial_blas
from fastgd.kernels.blocks import Parameters

_FAN_IN = 16


class Partition(NamedTuple):
    """What the client knows of one partition that has rows."""

    content: Any  # delayed (X, y, weights)
    first_row: int
    n_rows: int
    weight: float


def _on_partition(content: Any, first_row: int, n_outputs: int, function: Any) -> Any:
    X, y, weights = content
    # Dask already runs a task per core.
    with serial_blas(), np.errstate(all="ignore"):
        return function.call(Dataset(X, y, weights, n_outputs, Threads(1), first_row))


class _Opaque:
    """Keeps Dask from searching a function's arguments for tasks."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
        self.call = partial(function, *args, **keywords)


def _combine(add: _Opaque, *results: Any) -> Any:
    # A task may be run again after a worker is lost, so its inputs must stay as they are.
    return reduce(add.call, results[1:], copy.deepcopy(results[0]))


def _sum_rows(loss: Any, theta: np.ndarray, survey: Any, data: Dataset) -> Sums:
    sums = data.sum_rows(loss, data.matrix.pack(theta), None, survey)
    return sums._replace(gradient=Parameters(sums.gradient.flat, None, None))


def _sample(count: int, data: Dataset) -> tuple[Any, np.ndarray]:
    rows = data.spread_rows(count)
    return data.matrix.take(rows), data.y[rows]


class ClusterDataset(Dataset):
    """`template` is one row of X's kind, and `row_entries` the mean number stored in a row.

    `digest` has a few weighted targets with the same means as all of them.
    """

    is_local = False

    def __init__(
        self,
        partitions: list[Partition],
        template: Any,
        row_entries: float,
        digest: Dataset,
        is_weighted: bool,
    ) -> None:
        self.partitions, self.threads, self.n_outputs = partitions, digest.threads, digest.n_outputs
        self._digest, self._is_weighted = digest, is_weighted
        self._sample: Dataset | None = None
        self.n_rows, self.n_columns = sum(part.n_rows for part in partitions), template.shape[1]
        self.matrix = Matrix(template, self.n_outputs, row_entries)

    def _tasks(self, functions: dict[int, _Opaque]) -> list[Any]:
        run = dask.delayed(_on_partition, pure=False)
        parts = self.partitions
        return [
            run(parts[i].content, parts[i].first_row, self.n_outputs, f)
            for i, f in functions.items()
        ]

    def _everywhere(self, function: Any, *args: Any, **keywords: Any) -> dict[int, _Opaque]:
        return dict.fromkeys(range(len(self.partitions)), _Opaque(function, *args, **keywords))

    def _map(self, functions: dict[int, _Opaque]) -> tuple[Any, ...]:
        return dask.compute(*self._tasks(functions))

    def _total(self, functions: dict[int, _Opaque], add: _Opaque) -> Any:
        """A sum in a fixed tree, so that no one machine receives every partition's share."""
        tasks, combine = self._tasks(functions), dask.delayed(_combine, pure=False)
        while len(tasks) > _FAN_IN:
            tasks = [combine(add, *tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        return _combine(add, *dask.compute(*tasks))

    def _split(self, rows: np.ndarray) -> dict[int, slice]:
        """The stretch of the sorted `rows` that each partition holds."""
        ends = np.searchsorted(rows, [*(part.first_row for part in self.partitions), self.n_rows])
        held = {i: slice(*ends[i : i + 2]) for i in np.flatnonzero(np.diff(ends)).tolist()}
        return held or {0: slice(0, 0)}

    def without_empty_columns(self) -> tuple[Dataset, Any]:
        return self, None

    def sum_rows(
        self, loss: Any, parameters: Parameters, order: Any = None, survey: Any = None
    ) -> Sums:
        functions = self._everywhere(_sum_rows, loss, self.matrix.unpack(parameters), survey)
        sums, gradient = self._total(functions, _Opaque(add_sums, survey)), self.matrix.zeros()
        gradient.flat[:] = sums.gradient.flat
        return sums._replace(gradient=gradient)

    def sample(self, count: int) -> Dataset:
        ends = np.cumsum([part.weight for part in self.partitions])
        owners = np.searchsorted(ends[:-1], stratified_marks(count, ends[-1]), side="right")
        shares = {i: _Opaque(_sample, int(n)) for i, n in enumerate(np.bincount(owners)) if n}
        blocks, targets = zip(*self._map(shares), strict=True)
        X = sparse.vstack(blocks, "csr") if self.matrix.is_sparse else np.concatenate(blocks)
        self._sample = Dataset(X, np.concatenate(targets), None, self.n_outputs, self.threads)
        return self._sample

    def dense_sample(self, count: int) -> np.ndarray:
        if self._sample is not None and self._sample.n_rows >= count:  # saves a round
            return self._sample.dense_sample(count)
        return self.sample(count).dense_sample(count)

    def usual_steps(self) -> np.ndarray:
        return (self._sample or self.sample(10)).usual_steps()

    def gather(self, rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
        functions = {
            i: _Opaque(
                Dataset.gather, rows=rows[held] - self.partitions[i].first_row, centre=centre
            )
            for i, held in self._split(rows).items()
        }
        return np.concatenate(self._map(functions))

    def sum_blocks(
        self,
        function: Callable[[np.ndarray, Any], np.ndarray],
        rows: np.ndarray,
        centre: np.ndarray,
        factors: np.ndarray,
        width: int,
        extras: Any = None,
    ) -> np.ndarray:
        functions = {
            i: _Opaque(
                Dataset.sum_blocks,
                function=function,
                rows=rows[held] - self.partitions[i].first_row,
                centre=centre,
                factors=factors[held],
                width=width,
                extras=None if extras is None else extras[held],
            )
            for i, held in self._split(rows).items()
        }
        return self._total(functions, _Opaque(np.add))

    def moments(self, shift: np.ndarray) -> np.ndarray:
        return self._total(self._everywhere(Dataset.moments, shift=shift), _Opaque(np.add))

    def target_means(self) -> np.ndarray:
        return self._digest.target_means()

    def lightest_weight(self) -> float:
        if not self._is_weighted:
            return 1.0
        return min(self._map(self._everywhere(Dataset.lightest_weight)))

    def extremes(self) -> np.ndarray:
        return np.concatenate(self._map(self._everywhere(Dataset.extremes)))
