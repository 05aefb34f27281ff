"""Preconditioners: models of the Hessian that a pass can keep up to date.

Each works in centred coordinates, where the intercept is the score at `centre[column, output]`.
X itself is never centred or scaled.

- `survey(active)`: what the next pass should measure
- `learn(point)`: rebuild from what it found
- `solve(gradient)`: apply the inverse
- `cost`: that of a rebuild, in passes
- `exact`: it is built from every row, not a sample
- `faithful`: g' H⁻¹ g / 2 can be believed as an estimate of the gap
"""

from typing import Any

import numpy as np

from fastgd.data.dataset import Dataset
from fastgd.data.surveys import MomentSurvey
from fastgd.solvers.objective import Objective, Point, require_no_overflow

TINY = 1e-290


# Rough times in nanoseconds. Only their ratios matter, and the data's shape alone fixes them.
def pass_time(objective: Objective) -> float:
    return 0.15 * objective.data.n_rows * objective.data.matrix.row_cost + 1e5


def gram_time(rows: float, width: float) -> float:
    return rows * (0.006 * width**2 + 0.3 * width + 1)


def factor_time(width: float) -> float:
    return 0.02 * width**3 + 10 * width**2 + 1e5


def typical_row(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Rough means and variances of the columns, from a few rows."""
    block = data.dense_sample(min(data.n_rows, max(16, min(512, 100_000 // data.n_columns))))
    # About a median, so that a constant comes out exact and one huge value can be left out.
    middle = np.sort(block[:: -(-len(block) // 5)], axis=0)
    low, median, high = middle[[len(middle) // 4, len(middle) // 2, -1 - len(middle) // 4]]
    block -= median
    sizes, usual = np.abs(block), high - low
    if len(tied := np.flatnonzero(usual == 0)):
        usual[tied] = np.where(sizes[:, tied] > 0, sizes[:, tied], np.inf).min(axis=0)
    block[sizes > 1e9 * usual] = 0.0
    offset = block.mean(axis=0)
    block -= offset
    mean = median + offset
    return mean, np.einsum("ij,ij->j", block, block) / len(block)


class Preconditioner:
    cost, faithful, exact = 1.0, False, True
    fading, collapsed = True, False  # some column lost part, or most, of its curvature
    centre: np.ndarray
    diagonal: Any = None  # of the centred Hessian, penalty included
    matrix: Any = None  # the whole centred Hessian, where it is held in one piece

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.shift = np.zeros(objective.data.n_columns)  # subtracted before anything is squared

    @property
    def judges_gap(self) -> bool:
        """Past a kink, rows lose their curvature at once, and a step can find much more to gain."""
        return self.faithful and self.objective.is_smooth

    @property
    def whole_cost(self) -> float:
        """That of the builds which a fit usually needs."""
        return self.cost * (1 if self.objective.is_quadratic else 2)

    def survey(self, active: bool, curvature: Any = None) -> Any:
        raise NotImplementedError

    def learn(self, point: Point) -> None:
        raise NotImplementedError

    def inherit(self, other: "Preconditioner") -> None:
        """Take over what a preconditioner for a sample knows of the columns."""

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        return gradient / self.diagonal

    def centred(self, gradient: np.ndarray) -> np.ndarray:
        out = gradient.copy()
        out[:-1] -= self.centre * gradient[-1]
        return out

    def uncentre(self, step: np.ndarray) -> np.ndarray:
        step[-1] -= np.einsum("jk,jk->k", self.centre, step[:-1])
        return step

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = self.uncentre(self._solve_centred(self.centred(gradient)))
        return self.objective.without_class_shift(step)

    def may_hide_a_gap(self, step: np.ndarray, fresh: bool) -> bool:
        """Whether a column's curvature may be about to vanish, and uncover more to gain.

        One huge value on the flat tail of its loss supplies all of its column's curvature. Steps
        then promise only that row's tiny loss, until they have pushed it out of the way.
        """
        return self.fading or not fresh

    def note_fading(self, before: Any) -> None:
        drop = np.inf if before is None else float((before / self.diagonal).max())
        self.fading, self.collapsed = drop > 1.3, 10 < drop < np.inf

    def stretch(self, change: np.ndarray, curvature: float) -> float:
        """The multiple of `solve` that best matches a measured change of gradient."""
        centred = self.centred(change.reshape(self.diagonal.shape))
        return curvature / float(np.vdot(centred, self._solve_centred(centred)))

    def _look_at_columns(self) -> np.ndarray:
        """Set `shift` from a few rows, and return their mean squared deviations from it."""
        mean, variance = typical_row(self.objective.data)
        if not self.objective.fit_intercept:
            return variance + mean**2
        self.shift = mean
        return variance


class Diagonal(Preconditioner):
    """The centred diagonal, for data too wide for a matrix to pay."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        if not objective.data.matrix.is_sparse:
            self._look_at_columns()

    def survey(self, active: bool, curvature: Any = None) -> MomentSurvey:
        return MomentSurvey(active, self.shift)

    def learn(self, point: Point) -> None:
        objective, data = self.objective, self.objective.data
        (sums, squares), total = point.findings, np.maximum(point.curvature, TINY)
        self.centre = sums * (objective.fit_intercept / total)
        require_no_overflow(squares)
        variance = squares - (self.centre - self.shift[:, None]) ** 2 * total
        # What is left of a constant column is rounding error, and must not be magnified.
        level = self.centre**2 * total
        constant = variance <= 1e-14 * squares + 1e-28 * level
        variance[constant] = level[constant]
        if objective.l2 and not objective.l1 and data.n_rows < data.matrix.row_entries:
            # Equal scales keep every step in the span of the rows. Outside it only the penalty
            # curves F, and a step there takes very long to undo.
            variance = np.maximum(variance, 2 * np.quantile(variance, 0.9))
        self.diagonal = np.vstack([variance + objective.l2, total])
        self.diagonal[self.diagonal <= TINY] = 1.0
