"""Coordinates and step sizes for variance-reduced steps, read off a preconditioner.

A frame's `flow` is how far a round should go: a direction of unit preconditioned curvature
shrinks by exp(-flow). Its steps are capped by what single rows and whole batches can bear.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.data.dataset import Dataset
from fastgd.data.matrix import Matrix
from fastgd.kernels.blocks import Parameters, Table
from fastgd.kernels.reduced import DenseReducedStep, SparseReducedStep
from fastgd.solvers.curvature import Preconditioner
from fastgd.solvers.hessians import SampledHessian
from fastgd.solvers.inverse import inverse_root
from fastgd.solvers.objective import Point

_NOISE = 0.5  # the mean share of its own error that a row corrects in one step


class Piece(NamedTuple):
    """Rows made ready for one kernel call."""

    table: Table
    order: Any
    anchor_scores: np.ndarray
    reach: np.ndarray


def _largest_eigenvalue(matrix: np.ndarray) -> float:
    """By power iteration, and at least one: a ridge of that size may be missing from it."""
    vector = np.cos(np.arange(len(matrix))) + 1
    for _ in range(15):
        vector = matrix @ vector
        length = max(float(np.linalg.norm(vector)), 1e-30)
        vector /= length
    return max(length, 1.0)


class DenseFrame:
    """Rows are copied a piece at a time, centred and, where columns are correlated, whitened."""

    def __init__(self, model: Preconditioner) -> None:
        self.objective = objective = model.objective
        self.shift = model.centre.mean(axis=1)
        self.basis: Any = None
        self.curvature = model.diagonal.mean(axis=1)
        self.ridge = np.append(np.full(len(self.shift), objective.l2), 0.0)
        self.flattest = 0.02  # with `steepest`, the range of the scaled Hessian's eigenvalues
        if isinstance(model, SampledHessian):
            self._use_matrix(model)
        else:
            rows = objective.data.spread_rows(min(128, max(4_000_000 // len(self.curvature), 4)))
            factors = np.full(len(rows), np.sqrt(self.curvature[-1] / len(rows)))
            block = objective.data.matrix.gather(rows, self.shift, factors) / np.sqrt(
                self.curvature
            )
            self.steepest = _largest_eigenvalue(block @ block.T)
        self.matrix = Matrix(np.zeros((1, len(self.curvature))), objective.data.n_outputs)

    def _use_matrix(self, model: SampledHessian) -> None:
        objective, hessian = self.objective, model.pooled
        scale = 1 / np.sqrt(self.curvature)
        self.steepest = _largest_eigenvalue(scale * hessian * scale[:, None])
        if objective.l1:  # a rotation would mix the coefficients that it has to zero
            return
        root = (
            model.roots[0] if model.matrix is not None and len(model.matrix) == len(scale) else None
        )
        root = inverse_root(hessian, None, scale, 0.0)[0] if root is None else root
        # Whitening costs width² a row, which wide data repays only if it is ill-conditioned.
        harmonic = len(scale) / max(float(self.curvature @ np.einsum("ij,ij->i", root, root)), 1.0)
        if len(scale) > 256 and objective.data.n_rows * harmonic > 4 * len(scale):
            self.flattest = harmonic / 4
            return
        if root.size:  # turned so that the ridge is diagonal too
            ridge, rotation = np.linalg.eigh(objective.l2 * root[:-1].T @ root[:-1])
            self.basis, self.ridge = root @ rotation, np.maximum(ridge, 0.0)
            self.curvature, self.steepest, self.flattest = np.ones(len(ridge)), 1.0, 1.0

    def round_length(self) -> float:
        return 100 * len(self.curvature) / self.flattest**0.5

    def step(self, point: Point, flow: float, n_rows: int, batch_size: int) -> Any:
        objective, matrix = self.objective, self.matrix
        noise = max(float((1 - self.ridge / self.curvature).sum()), 1.0)
        limit = min(_NOISE / noise, 1 / (batch_size * self.steepest))
        rate = min(flow / self.flattest / n_rows, limit * min(flow / 2, 1.0)) / self.curvature
        gradient = point.gradient.copy()
        gradient[:-1] -= self.shift[:, None] * gradient[-1]
        if self.basis is not None:
            gradient = self.basis.T @ gradient
        elif not objective.fit_intercept:
            rate[-1] = 0.0

        def spread(values: np.ndarray) -> np.ndarray:
            out = matrix.zeros()
            matrix.coefficients(out.coef)[:] = values.reshape(len(rate), -1)
            return out.flat

        threshold = origin = None
        if objective.l1:
            threshold, origin = (
                spread(np.append(rate[:-1], 0.0) * objective.l1),
                spread(point.theta),
            )
        drift = spread(rate[:, None] * gradient)
        self.rate, shrink = rate, spread(1 / (1 + batch_size * rate * self.ridge))
        return DenseReducedStep(
            None, threshold, origin, spread(rate), shrink, drift, matrix.zeros(), float(batch_size)
        )

    def piece(self, data: Dataset, rows: np.ndarray, anchor: Parameters) -> Piece:
        block = data.matrix.gather(rows, self.shift, np.ones(len(rows)))
        block = block if self.basis is None else block @ self.basis
        weights = np.empty(0) if data.weights is None else data.weights[rows]
        copied, order = Matrix(block, data.n_outputs), np.arange(len(rows))
        table = Table(copied.layout(), data.y[rows], weights)
        return Piece(
            table, order, data.matrix.scores_of(rows, anchor), copied.norms_of(order, self.rate)
        )

    def displacement(self, moved: np.ndarray) -> np.ndarray:
        step = moved[:-1] if self.basis is None else self.basis @ moved[:-1]
        step[-1] -= self.shift @ step[:-1]
        return step


class SparseFrame:
    """Rows are used where they lie, with a step size for each column."""

    def __init__(self, model: Preconditioner, frequency: np.ndarray) -> None:
        self.objective = objective = model.objective
        self.matrix, self.frequency = objective.data.matrix, frequency
        total = model.diagonal[-1]
        self.mean_part = np.append((model.centre**2 * total).mean(axis=1), total.mean())
        self.square = self.mean_part + np.append(
            model.diagonal[:-1].mean(axis=1) - objective.l2, 0.0
        )
        self.ridge = np.append(np.full(len(model.centre), objective.l2), 0.0)

    def round_length(self) -> float:
        return np.inf

    def step(self, point: Point, flow: float, n_rows: int, batch_size: int) -> Any:
        objective, matrix = self.objective, self.matrix
        # A rare column is held back by its rows' curvature; a common one soon has flow enough.
        rate = 1 / (
            self.square / self.frequency + n_rows / 10 * (self.square + self.ridge) + 1e-290
        )
        rate[-1] *= objective.fit_intercept
        load = max(rate @ self.square / _NOISE, batch_size * (rate @ self.mean_part), 1.0)
        rate *= min(flow / 2, 1.5) / load
        visit = rate / self.frequency

        threshold = origin = None
        if objective.l1:
            cuts = np.append(visit[:-1], 0.0)[:, None] * objective.l1
            threshold, origin = matrix.pack(cuts).flat, matrix.pack(point.theta).flat
        self.rate = rate
        moves = np.column_stack(
            [rate, 1 / (1 + visit * self.ridge), visit[:, None] * point.gradient]
        )
        return SparseReducedStep(None, threshold, origin, moves, np.empty(matrix.n_outputs))

    def piece(self, data: Dataset, rows: np.ndarray, anchor: Parameters) -> Piece:
        scores, reach = (
            data.matrix.scores_of(rows, anchor),
            data.matrix.norms_of(rows, self.rate[:-1]),
        )
        return Piece(data.table(), rows, scores, reach + self.rate[-1])

    def displacement(self, moved: np.ndarray) -> np.ndarray:
        return moved
