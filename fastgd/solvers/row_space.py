"""The preconditioner for data with fewer rows than columns."""

from typing import Any

import numpy as np
from scipy import linalg

from fastgd.data.surveys import EVERY_ROW, RowSurvey
from fastgd.solvers.curvature import TINY, Preconditioner, factor_time, gram_time, pass_time
from fastgd.solvers.objective import Objective, Point, require_no_overflow


class RowSpaceHessian(Preconditioner):
    """The exact Hessian for fewer rows than columns, inverted through the rows' inner products."""

    faithful = True

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        n_rows, (width, n_outputs) = objective.data.n_rows, objective.shape
        self.faithful = not objective.is_softmax
        time = 6 * gram_time(width, n_rows) + 4 * factor_time(n_rows)
        self.cost = n_outputs * time / pass_time(objective)
        self._look_at_columns()

    def survey(self, active: bool, curvature: Any = None) -> RowSurvey:
        every_row = np.full(self.objective.data.n_outputs, EVERY_ROW)
        return RowSurvey(active, self.shift, np.zeros_like(self.shift), every_row)

    def learn(self, point: Point) -> None:
        objective, data, picks = self.objective, self.objective.data, point.findings
        rows = data.gather(picks.rows, self.shift)
        weights = picks.curvatures / data.n_rows
        total = np.maximum(weights.sum(axis=0), TINY)
        offset = rows.T @ weights * (objective.fit_intercept / total)
        self.centre, self.factors = self.shift[:, None] + offset, []
        self.diagonal = np.vstack([np.empty_like(offset), total])
        for k in range(data.n_outputs):
            block = (rows - offset[:, k]) * np.sqrt(weights[:, k : k + 1])
            variance = np.einsum("ij,ij->j", block, block)
            require_no_overflow(variance)
            self.diagonal[:-1, k] = variance + objective.l2
            # The floor bounds the cancellation below, and leads to the answer of least norm.
            ridge = np.maximum(objective.l2, (1e-13 if objective.l2 else 1e-8) * variance)
            scale = 1 / np.sqrt(np.where(ridge > 0, ridge, np.inf))
            block *= scale
            self.factors.append((scale, *_low_rank_inverse(block)))
        self.diagonal[self.diagonal <= TINY] = 1.0

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        step = gradient / self.diagonal
        for k, (scale, basis, kept) in enumerate(self.factors):
            scaled = scale * gradient[:-1, k]
            along = basis @ scaled
            step[:-1, k] = scale * (scaled - ((1 - kept) * along) @ basis)
        return step


def _low_rank_inverse(block: np.ndarray) -> tuple[np.ndarray, Any]:
    """V and c with (I + B'B)⁻¹ = I - V' (1 - c) V."""
    inner = block @ block.T
    if inner.trace() < 1e9:  # Woodbury's identity, which loses that to the power 1.5 times eps
        factor = np.linalg.cholesky(inner + np.eye(len(block)))
        return linalg.solve_triangular(factor, block, lower=True, check_finite=False), 0.0
    squares, vectors = np.linalg.eigh(inner)
    first = int(squares[0] < 1e-14 * squares[-1])  # centring takes one dimension away
    if squares[first] > 1e-4 * squares[-1] and squares[-1] < 1e11:
        return (vectors[:, first:] / np.sqrt(squares[first:])).T @ block, 1 / (1 + squares[first:])
    basis, values, _ = np.linalg.svd(block.T, full_matrices=False)
    return basis.T, 1 / (1 + values**2)
