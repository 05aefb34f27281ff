"""The preconditioner that holds a matrix over the columns."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from fastgd.data.dataset import gram_of
from fastgd.data.surveys import EVERY_ROW, Picks, RowSurvey
from fastgd.solvers.curvature import (
    TINY,
    Preconditioner,
    factor_time,
    gram_time,
    pass_time,
)
from fastgd.solvers.inverse import inverse_root
from fastgd.solvers.objective import SMALL_PROBLEM, Objective, Point, require_no_overflow
from fastgd.solvers.softmax import couple_classes, pinned

_FAR = 0.3  # a change of score across which a loss's curvature is not constant
MAX_COUPLED = 600  # parameters up to which softmax gets its whole Hessian, not a block per class


def _needs_no_picks(objective: Objective) -> bool:
    """Least squares has the same curvature in every row, so all of them need no list."""
    return objective.is_quadratic and objective.data.is_local


def _best_sample_size(objective: Objective, side: int, n_blocks: int) -> float:
    """Trade rows in the Hessian against passes: each pass shrinks the gap by side / rows."""
    n_rows = objective.data.n_rows
    sizes = [rows * side + 500 for rows in (8, 12, 20, 35, 60, 100, 170, 300)]
    sizes = [] if objective.is_small else [m for m in sizes if m < 0.7 * n_rows]
    if _needs_no_picks(objective) or n_rows <= 400 * side + SMALL_PROBLEM:
        sizes.append(n_rows)
    builds, exact_passes = (1, 1) if objective.is_quadratic else (3, 2)

    def time(rows: int) -> float:
        # A sample also needs a pass that picks it, and a start on the total curvature.
        passes = exact_passes if rows == n_rows else max(math.log(1e6, rows / side), 2) + 1.5
        picking = 0 if rows == n_rows and _needs_no_picks(objective) else 25 * rows
        return builds * n_blocks * (gram_time(rows, side) + picking) + passes * pass_time(objective)

    return min(sizes, key=time)


def _split_by_movement(step: np.ndarray, block: np.ndarray, limits: Any) -> np.ndarray:
    """Per column: the curvature in rows that move far, and the moments of the other rows."""
    far = np.abs(block @ step) > limits * block[:, -1]
    squares = np.vstack([far, ~far]) @ block**2
    return np.vstack([squares, (~far * block[:, -1]) @ block])


class SampledHessian(Preconditioner):
    """The Hessian of rows picked by importance, or of all rows where they are few."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        data, (width, n_outputs) = objective.data, objective.shape
        self.coupled = objective.is_softmax and width * n_outputs <= MAX_COUPLED
        self.faithful = self.coupled or not objective.is_softmax
        side, n_blocks = (width * n_outputs, 1) if self.coupled else (width, n_outputs)
        self.size = _best_sample_size(objective, side, n_blocks)
        self.exact = self.size == data.n_rows
        self.whole = self.exact and _needs_no_picks(objective)
        self.cost = (
            n_blocks * (gram_time(self.size, side) + factor_time(side)) / pass_time(objective)
        )
        self.variance: Any = None
        self.rates = np.full(n_outputs, EVERY_ROW)

    def survey(self, active: bool, curvature: Any = None) -> RowSurvey:
        if self.variance is None:
            self.variance = self._look_at_columns()
        if self.whole or not active:
            return RowSurvey(False, self.shift, np.zeros_like(self.shift), self.rates)
        variance = self.variance
        if self.objective.data.matrix.is_sparse:
            # Only stored entries are seen, so only a column far from zero is centred.
            self.shift = np.where(self.shift**2 > variance, self.shift, 0.0)
        # A column that has not varied yet makes any row where it does a certain pick.
        n_outputs = self.objective.data.n_outputs
        rows_each = self.size / (n_outputs if self.coupled else 1)
        norm = 1 + np.count_nonzero(variance)
        if not self.exact:
            self.rates = rows_each / (
                norm * self.objective.data.n_rows * np.maximum(curvature, TINY)
            )
        self.scales = 1 / np.maximum(variance, 1e-150)
        return RowSurvey(True, self.shift, self.scales, self.rates)

    def learn(self, point: Point) -> None:
        objective, n_outputs = self.objective, self.objective.data.n_outputs
        self.centre = np.repeat(self.shift[:, None], n_outputs, axis=1)
        picks = self.picks = point.findings
        if self.coupled:
            grams = self._learn_coupled(picks)
        else:
            self.roots: list[np.ndarray] = []
            grams = [self._learn_block(*self._rows_for(picks, k)) for k in range(n_outputs)]
        self.diagonal = np.column_stack([gram.diagonal() for gram in grams])
        self.diagonal[:-1] += objective.l2
        self.diagonal[self.diagonal <= TINY] = 1.0

        self.grams = grams

        # The next sample is centred and scaled by this one.
        pooled = sum(
            np.stack([gram[-1], gram.diagonal()]) / max(gram[-1, -1], TINY) for gram in grams
        )
        offset, square = pooled[:, :-1] / n_outputs  # type: ignore[index]
        offset *= objective.fit_intercept
        self.off_centre = bool((offset**2 > 0.999 * square).any())
        self.shift, self.variance = (
            self.shift + offset,
            np.maximum(square - offset**2, 1e-6 * square),
        )

    @property
    def pooled(self) -> np.ndarray:
        """The Hessian of one output, on average."""
        return self._penalised(np.mean(self.grams, axis=0))

    def may_hide_a_gap(self, step: np.ndarray, fresh: bool) -> bool:
        """Look for a column whose curvature is mostly in rows that the step would move far."""
        objective = self.objective
        if (
            self.off_centre and objective.is_smooth
        ):  # such a row has just left, and took the mean along
            return True
        length = (step[:-1] ** 2 / self.scales[:, None]).sum(axis=0)
        length += (step[-1] + self.centre[:, 0] @ step[:-1]) ** 2
        picks = self.picks
        for k, own in enumerate(picks.curvatures.T / picks.weights):
            # Deep in a tail, even a slow drift is on its way out.
            limits = np.where(own < 0.3 * self.diagonal[-1, k], _FAR / 100, _FAR)
            if not (length[k] * picks.norms > limits**2).any():
                continue
            # About a median: the mean lies far from every ordinary row.
            centre = np.median(objective.data.dense_sample(9), axis=0) * objective.fit_intercept
            rows, factors = self._rows_for(picks, k)
            limits = limits[np.searchsorted(picks.rows, rows)]
            split = partial(
                _split_by_movement, np.append(step[:-1, k], step[-1, k] + centre @ step[:-1, k])
            )
            far, squares, sums = objective.data.sum_blocks(
                split, rows, centre, factors, len(step), limits
            )
            rest = squares - objective.fit_intercept * sums**2 / max(squares[-1], TINY)
            if ((far > rest + objective.l2) & (rest > 1e-10 * squares))[:-1].any():
                return True
        return False

    def inherit(self, other: Preconditioner) -> None:
        if isinstance(other, SampledHessian):
            self.shift, self.variance = other.shift, other.variance

    def _rows_for(self, picks: Picks, k: int) -> tuple[Any, np.ndarray]:
        """The picks that output k needs, with the square roots of their weights."""
        data = self.objective.data
        if self.whole:
            factors = np.sqrt((1.0 if data.weights is None else data.weights) / data.n_rows)
            return range(data.n_rows), np.broadcast_to(factors, data.n_rows)
        weights = picks.curvatures[:, k] * picks.multiplicity / self.objective.data.n_rows
        keep = np.ones(len(weights))
        if self.exact or (len(self.rates) == 1 and len(weights) <= 4 * self.size):
            return picks.rows, np.sqrt(weights)
        if len(self.rates) > 1:
            own = np.minimum(picks.norms * picks.curvatures[:, k] * self.rates[k], 1.0)
            keep = own / np.minimum(picks.norms * (picks.curvatures @ self.rates), 1.0)
        # Curvature can shift more weight to outlying rows than was foreseen.
        keep *= min(1.0, 4 * self.size / max(keep.sum(), 1.0))
        chosen = (np.arange(len(keep)) * 0.6180339887498949 % 1 < keep) & (weights > 0)
        return picks.rows[chosen], np.sqrt(weights[chosen] / keep[chosen])

    def _penalised(self, gram: np.ndarray) -> np.ndarray:
        require_no_overflow(gram.diagonal())
        n_outputs = len(gram) // self.objective.shape[0]
        hessian = gram.copy()
        hessian.flat[: -n_outputs * len(gram) : len(gram) + 1] += self.objective.l2
        if not self.objective.fit_intercept:
            hessian[-n_outputs:], hessian[:, -n_outputs:] = 0.0, 0.0
        return hessian

    def _learn_block(self, rows: Any, factors: np.ndarray) -> np.ndarray:
        objective, data, width = self.objective, self.objective.data, self.objective.shape[0]
        over_rows = partial(
            data.sum_blocks, rows=rows, centre=self.shift, factors=factors, width=width
        )
        gram = over_rows(gram_of)
        if data.matrix.is_sparse and not self.exact:  # the sample may have missed a rare zero
            unseen = np.flatnonzero(gram.diagonal()[:-1] == 0)
            gram[unseen, unseen] = self.shift[unseen] ** 2 * gram[-1, -1] / data.n_rows

        def measure(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            def products(block: np.ndarray, _: Any) -> np.ndarray:
                scores = block @ directions
                return np.vstack([block.T @ scores, scores.T @ scores])

            both, ridge = over_rows(products), objective.l2 * directions
            ridge[-1] = 0.0
            return both[:width] + ridge, both[width:] + directions.T @ ridge

        hessian = self._penalised(gram)
        self.matrix = hessian if data.n_outputs == 1 else None
        if not objective.l1:
            magnitudes = (
                np.sqrt(gram.diagonal()) + np.append(np.abs(self.shift), 0) * gram[-1, -1] ** 0.5
            )
            # A direction that is flat in a sample may curve in a row that was not picked.
            floor = 0.0 if self.exact else 1 / data.n_rows
            root, flat = inverse_root(hessian, measure, magnitudes, floor)
            self.roots.append(_of_least_norm(root, flat, gram, objective.fit_intercept))
        return gram

    def _learn_coupled(self, picks: Picks) -> list[np.ndarray]:
        objective, (width, n_outputs) = self.objective, self.objective.shape
        p = special.softmax(picks.scores, axis=1)
        weights = picks.multiplicity * picks.weights / objective.data.n_rows

        def products(block: np.ndarray, p: np.ndarray) -> np.ndarray:
            spread = (block[:, :, None] * p[:, None, :]).reshape(len(block), width * n_outputs)
            return spread.T @ spread

        size = width * n_outputs
        cross = objective.data.sum_blocks(
            products, picks.rows, self.shift, np.sqrt(weights), size, p
        )
        hessian, grams = couple_classes(cross, n_outputs)
        self.matrix = self._penalised(hessian)
        if not objective.l1:
            self.roots = [inverse_root(pinned(self.matrix, n_outputs), None, np.empty(0), 0.0)[0]]
        return grams

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        columns = gradient.reshape(-1, len(self.roots)).T.copy()
        steps = [root @ (g @ root) for root, g in zip(self.roots, columns, strict=True)]
        return np.column_stack(steps).reshape(gradient.shape)


def _of_least_norm(
    root: np.ndarray, flat: np.ndarray, gram: np.ndarray, centred: bool
) -> np.ndarray:
    """Remove the `flat` directions from every step, as measured in standardised columns."""
    if not flat.size:
        return root
    variance = np.maximum(gram.diagonal() - centred * gram[-1] ** 2 / gram[-1, -1], 0.0)
    variance[-1] = 0.0
    spread = np.sqrt(variance)[:, None]
    return root - flat @ np.linalg.lstsq(spread * flat, spread * root, rcond=None)[0]
