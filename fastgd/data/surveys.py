"""What a pass can measure besides the gradient, and how its pieces are put together.

A survey makes a `probe` for each chunk, reads what it `found`, `merge`s findings in row order,
and `conclude`s from their total.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgd.data.matrix import Matrix, pad
from fastgd.kernels.passes import PICK_FIELDS, Moments, Sampler

EVERY_ROW = 1e300  # a rate that picks all rows. Infinity times a zero curvature would be NaN.


class Picks(NamedTuple):
    """Rows that stand for all of them in a Hessian, each `multiplicity` times."""

    rows: np.ndarray
    multiplicity: np.ndarray
    norms: np.ndarray
    weights: np.ndarray
    curvatures: np.ndarray  # weighted
    scores: np.ndarray


class MomentSurvey(NamedTuple):
    """Asks a pass for curvature-weighted means of each column and its squared deviation."""

    active: bool
    centre: np.ndarray

    def probe(self, matrix: Matrix, n_rows: int) -> Moments:
        curvature, unused = np.zeros(matrix.n_outputs), np.empty((0, 0))
        if not self.active:
            return Moments(False, curvature, self.centre, unused, unused)
        return Moments(True, curvature, pad(self.centre), matrix.zeros().coef, matrix.zeros().coef)

    def found(self, probe: Moments, first_row: int) -> Any:
        return probe.sums, probe.squares

    def merge(self, total: Any, more: Any) -> Any:
        return total[0] + more[0], total[1] + more[1]

    def conclude(self, matrix: Matrix, total: Any, n_rows: int) -> Any:
        return tuple(matrix.coefficients(sums) / n_rows for sums in total)


class RowSurvey(NamedTuple):
    """Asks a pass to pick rows, with chance `rates . curvatures` times the scaled norm."""

    active: bool
    centre: np.ndarray
    scales: np.ndarray
    rates: np.ndarray

    def probe(self, matrix: Matrix, n_rows: int) -> Sampler:
        curvature, cursor = np.zeros(matrix.n_outputs), np.array([0.0, 0.5, 0.5])
        if not self.active:
            return Sampler(False, curvature, *self[1:], np.empty((0, 0)), cursor)
        picks = np.empty((n_rows, PICK_FIELDS + 2 * matrix.n_outputs))
        return Sampler(
            True, curvature, pad(self.centre), pad(self.scales), self.rates, picks, cursor
        )

    def found(self, probe: Sampler, first_row: int) -> Any:
        picks = probe.picks[: int(probe.cursor[0])].copy()
        picks[:, 0] += first_row
        return [picks]

    def merge(self, total: Any, more: Any) -> Any:
        return total + more

    def conclude(self, matrix: Matrix, total: Any, n_rows: int) -> Picks:
        picks, split = np.concatenate(total), PICK_FIELDS + matrix.n_outputs
        rows, multiplicity, norms, weights = picks[:, :PICK_FIELDS].T
        weights = np.where(weights > 0, weights, 1.0)  # unweighted data leaves them at zero
        curvatures, scores = picks[:, PICK_FIELDS:split], picks[:, split:]
        return Picks(rows.astype(np.int64), multiplicity, norms, weights, curvatures, scores)
