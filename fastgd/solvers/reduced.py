"""Mini-batch and per-sample "auto": rounds of variance-reduced stochastic steps.

Between rounds, one pass gives the next anchor's gradient, the curvature and the gap test. Only
the stochastic steps move the model.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np

from fastgd.kernels.reduced import Anchor
from fastgd.kernels.stochastic import run_batches, run_samples
from fastgd.solvers.driver import Step
from fastgd.solvers.frames import DenseFrame, Piece, SparseFrame
from fastgd.solvers.full_batch import Referee
from fastgd.solvers.hessians import SampledHessian
from fastgd.solvers.objective import Objective, Point
from fastgd.solvers.textbook import Batching
from fastgd.solvers.tracker import Tracker

_PIECE_ENTRIES = 1 << 18  # copied rows stay in cache until they are used
_LARGEST_BATCH = 1 << 23  # entries: a batch is copied whole, and Ctrl-C waits for it


class ReducedDescent(Tracker):
    shortest_window = 1
    whitening = True
    patience = 30

    def __init__(self, objective: Objective, start: Any, tol: float, batching: Batching) -> None:
        self.batching, self.flow = batching, 2.0
        super().__init__(replace(objective, data=objective.data.in_row_order()), start, tol)

    def __iter__(self) -> Iterator[Step]:
        data, (_, sampling, seed) = self.objective.data, self.batching
        largest = max(int(_LARGEST_BATCH / data.matrix.row_cost), 256)
        self.batch_size = min(self.batching.size or 1, data.n_rows, largest)
        for epoch in count(1):
            # Sorted rows stand for the whole only when all of them are seen.
            length = math.inf if sampling == "sequential" else self.frame.round_length()
            n_rounds = max(
                int(data.n_rows / max(length, 30 * self.batch_size, data.n_rows / 64)), 1
            )
            piece = self._piece_size(data.n_rows // n_rounds)
            orders = data.epoch(sampling, seed, epoch, piece)
            n_pieces = -(-data.n_rows // piece)
            loss, seen, verdict = 0.0, 0, None
            for share in np.array_split(np.arange(n_pieces), min(n_rounds, n_pieces)):
                n_rows = min(len(share) * piece, data.n_rows - seen)
                loss += self._round(islice(orders, len(share)), len(share), n_rows)
                seen += n_rows
                if verdict := self.verdict():
                    break
            value = loss / seen + self.objective.penalty(self.point.theta[:-1])
            yield Step(value, self.point.theta.copy, verdict)

    def _is_confirmed(self, allowed: float) -> bool:
        objective = self.objective
        # Where a few rows hold all the curvature, slow steps look like convergence.
        doubtful = not objective.is_smooth or (objective.is_small and not objective.is_quadratic)
        doubtful = doubtful or (isinstance(self.model, SampledHessian) and not self.model.faithful)
        if not doubtful and super()._is_confirmed(allowed / 10):
            return True
        return bool(self.tol) and self._referee.passes(self.point.theta, self.point.value)

    @cached_property
    def _referee(self) -> Referee:
        return Referee(self.objective, self.tol)

    def on_sample(self, pilot: Objective) -> Tracker:
        return ReducedDescent(pilot, None, 0.0, self.batching)

    def rebuild(self) -> None:
        super().rebuild()
        whitened = isinstance(self.model, SampledHessian) and self.objective.shape[0] <= 512
        if self.objective.data.matrix.is_sparse and not whitened:
            self.frame: Any = SparseFrame(self.model, self._frequency)
        else:
            self.frame = DenseFrame(self.model)

    @cached_property
    def _frequency(self) -> np.ndarray:
        data = self.objective.data
        return np.append(np.maximum(data.matrix.column_counts(data.threads), 1) / data.n_rows, 1.0)

    def _piece_size(self, round_size: int) -> int:
        data = self.objective.data
        if isinstance(self.frame, SparseFrame):
            rows = 8 * _PIECE_ENTRIES / (data.matrix.row_entries * data.n_outputs + 8)
        else:
            rows = max(_PIECE_ENTRIES / (data.n_columns + 8), 256)
        rows = min(rows, max(round_size / 8, 2000))
        return self.batch_size * max(int(rows) // self.batch_size, 1)

    def _round(self, orders: Iterator[Any], n_pieces: int, n_rows: int) -> float:
        """Step through the rows, move the anchor, and return the sum of the losses met."""
        objective, frame, old = self.objective, self.frame, self.point
        data, size = objective.data, self.batch_size
        one_by_one = size == 1 and data.n_outputs == 1
        whole_batch = isinstance(frame, SparseFrame) and not one_by_one
        work = frame.matrix.work(size if whole_batch else None)
        anchor_work = frame.matrix.work(work.size)._replace(
            targets=work.targets, weights=work.weights
        )
        step = frame.step(old, self.flow, n_rows, size)
        anchor, moved = data.matrix.pack(old.theta), frame.matrix.zeros()

        # The mean of the late iterates has far less noise than the last, but no exact zeros.
        n_late, mean = 1 if objective.l1 else (n_pieces + 1) // 2, frame.matrix.zeros()

        def run(numbered: tuple[int, Piece]) -> float:
            number, (table, order, scores, reach) = numbered
            placed = step._replace(anchor=Anchor(scores, reach, anchor_work))
            if one_by_one:
                value = run_samples(table, order, objective.loss, moved, work, placed)
            else:
                value = run_batches(table, order, size, objective.loss, moved, work, placed)
            if number >= n_pieces - n_late:
                with np.errstate(all="ignore"):  # a round that blows up is dropped below
                    mean.flat[:] += moved.flat
            return value

        pieces = enumerate(frame.piece(*rows, anchor) for rows in orders)
        overlap = n_pieces > 1 and n_rows * data.matrix.row_cost > n_pieces * _PIECE_ENTRIES / 2
        loss = sum(data.threads.pipeline(run, pieces) if overlap else map(run, pieces))
        displacement = frame.displacement(frame.matrix.unpack(mean) / n_late)
        self.passes += 3 * n_rows / data.n_rows
        kept_whole = self._move_anchor(displacement)
        return loss if kept_whole and math.isfinite(loss) else n_rows * self._data_loss(old)

    def _data_loss(self, point: Point) -> float:
        return point.value - self.objective.penalty(point.theta[:-1])

    def _move_anchor(self, displacement: np.ndarray) -> bool:
        """Keep as much of a round as lowers F, and set the next round's flow by how it went."""
        old, survey = self.point, self.next_survey()
        self.objective.without_class_shift(displacement)
        for share in (1.0, 0.3, 0.05):
            new = self.objective.at(old.theta + share * displacement, survey)
            self.passes += 1
            if new.value <= old.value:
                self.accept(new)
                break
        else:
            self.reject()
            share = 0.002
        growth = 1.25 if self.flow > 0.2 else 3.0
        self.flow = min(self.flow * (growth if share == 1.0 else share**0.5), 3.0)
        return share == 1.0
