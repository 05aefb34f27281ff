"""`partial_fit` with "auto": past rows are remembered as a quadratic model of their loss.

Each chunk is fitted together with that model, by Newton steps, and then folded into it. The model
holds sums only. For least squares on small chunks it is exact. Wide data goes to `online`.
"""

import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastgd.data.dataset import Dataset, gram_of
from fastgd.data.surveys import EVERY_ROW, RowSurvey
from fastgd.solvers.curvature import typical_row
from fastgd.solvers.objective import NonFiniteStart, Objective
from fastgd.solvers.online import absorb_wide_chunk
from fastgd.solvers.past import Past, centred, diagonal_of, holds_matrix
from fastgd.solvers.proximal import dense_direction


def absorb_chunk(
    objective: Objective, theta: Any, past: Past | None, weight: float, total_weight: float
) -> tuple[np.ndarray, Past, float]:
    """The new parameters and past, and the chunk's F. `total_weight` includes its `weight`."""
    width, n_outputs = objective.shape
    if past is None:
        shift = np.zeros(width - 1)
        if objective.fit_intercept and (
            holds_matrix(objective) or not objective.data.matrix.is_sparse
        ):
            shift, variance = typical_row(objective.data)
            if objective.data.matrix.is_sparse:  # a row's norm counts only its stored entries
                shift = np.where(shift**2 > variance, shift, 0.0)
        shape = (n_outputs, width, width) if holds_matrix(objective) else (n_outputs, width)
        past = Past(shift, np.zeros(shape), np.zeros((n_outputs, width)))
    if theta is None:  # a chunk of one class, or of zero counts, has no best constant
        confident = getattr(objective.loss, "needs_separation", False)
        confident = confident or not objective.data.target_means().any()
        theta = np.zeros(objective.shape) if confident else objective.constant_model

    if past.curvature.ndim == 2:
        return absorb_wide_chunk(objective, theta, past, weight, total_weight)
    if getattr(objective.loss, "log_link", False) and objective.data.n_rows < 1000:
        past = _with_young_columns_held(objective.data, theta, past, weight, total_weight)
    return _Update(objective, theta, past, weight, total_weight).run()


def _with_young_columns_held(
    data: Dataset, theta: np.ndarray, past: Past, weight: float, total_weight: float
) -> Past:
    """Give each column at least the curvature of its largest value, as a prior around zero.

    A few zero counts have no optimum, and a later value would meet their coefficient in an `exp`.
    """
    curvature, gradient, rows = past.curvature.copy(), past.gradient.copy(), np.arange(data.n_rows)
    seen, known = total_weight - weight, curvature[0, -1, -1]
    bend = known / seen if known > 0 < seen else min(math.exp(theta[-1, 0]), 1.0)
    factors = np.ones(data.n_rows) if data.weights is None else np.sqrt(data.weights)
    largest = (data.matrix.gather(rows, past.shift, factors)[:, :-1] ** 2).max(axis=0)
    columns, held = np.arange(data.n_columns), curvature[0].diagonal()[:-1]
    lacking = np.maximum(bend * weight / data.n_rows * largest - held, 0.0)
    lacking /= 1 + theta[:-1, 0] ** 2 * held * (data.n_rows / weight / 8)  # unless it is sure
    curvature[0, columns, columns] += lacking
    gradient[0, :-1] += lacking * theta[:-1, 0]
    return Past(past.shift, curvature, gradient)


def _times(curvature: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (curvature @ vectors[:, :, None])[:, :, 0]


class _Update:
    """Minimises the past's model + the chunk's loss + the penalty over a displacement `move`."""

    def __init__(
        self,
        objective: Objective,
        theta: np.ndarray,
        past: Past,
        weight: float,
        total_weight: float,
    ) -> None:
        self.objective, self.theta, self.past, self.weight = objective, theta, past, weight
        self.total_weight = total_weight
        self.coef = theta.T.copy()  # the penalised part
        self.coef[:, -1] = 0.0
        self.damping: Any = 0.0
        self.sample_size = max(20 * objective.shape[0], 600)
        self.survey, self.exact = self._plan()

    def run(self) -> tuple[np.ndarray, Past, float]:
        objective, past = self.objective, self.past
        move, (loss, gradient, curvature) = self._start()
        pull = past.gradient + _times(past.curvature, move)  # the past's gradient at `move`
        if not math.isfinite(loss + np.vdot(gradient, gradient) + curvature.sum()):
            raise NonFiniteStart
        if not objective.is_quadratic:
            # Early rows, of classes or of counts, are separable and would throw the model far
            # out. At most one row's curvature holds back the step only, so it biases nothing.
            spread = diagonal_of(past.curvature) + diagonal_of(curvature)
            if getattr(objective.loss, "needs_separation", False):
                self.damping = spread / np.maximum(4 * spread[:, -1:], 1e-290)
            else:
                self.damping = spread * (self.weight / objective.data.n_rows / self.total_weight)

        for _ in range(30):
            step = self._step(move, gradient + pull, curvature)
            change = _times(curvature, step)
            slope, bend = np.vdot(step, gradient), np.vdot(step, change)
            mild = abs(slope) <= 0.2 * loss and bend <= 0.05 * loss
            if mild or (objective.is_quadratic and self.exact):  # trusted, with no pass
                loss, move, gradient = loss + slope + bend / 2, move + step, gradient + change
                break
            merit = self._merit(move, loss)
            for _ in range(30):
                trial = self._measure(self._theta(move + step))
                if self._merit(move + step, trial[0]) <= merit and np.isfinite(trial[1]).all():
                    break
                step = step / 4
            else:
                break
            move, (loss, gradient, curvature) = move + step, trial
            pull = past.gradient + _times(past.curvature, move)
            if merit - self._merit(move, loss) <= 1e-4 * loss:
                break

        theta = self._theta(move)
        gradient = gradient + past.gradient + _times(past.curvature, move)
        value = max(loss, 0.0) / self.weight + objective.penalty(theta[:-1])
        return theta, Past(past.shift, past.curvature + curvature, gradient), value

    def _start(self) -> tuple[np.ndarray, tuple[float, np.ndarray, np.ndarray]]:
        """Where the model is, or nearer zero if a chunk's rare values send its scores far out.

        Newton's steps come down an exponential by only one unit each.
        """
        move, measured = np.zeros(self.coef.shape), self._measure(self.theta)
        known = self.past.curvature[:, -1, -1].sum() / (self.total_weight - self.weight + 1e-300)
        usual = 20 * known * self.weight
        if self.objective.is_quadratic or not known or measured[2][:, -1, -1].sum() <= usual:
            return move, measured
        for halvings in range(1, 30):
            nearer = (0.5**halvings - 1) * self.coef
            trial = self._measure(self._theta(nearer))
            if trial[0] >= measured[0] < math.inf or measured[2][:, -1, -1].sum() <= usual:
                break
            move, measured = nearer, trial
        return move, measured

    def _plan(self) -> tuple[Any, bool]:
        """A large chunk's curvature comes from a sample, whose errors average out over chunks."""
        n_outputs, past = self.objective.shape[1], self.past
        if (n_rows := self.objective.data.n_rows) == 1:
            return RowSurvey(False, past.shift, past.shift, np.zeros(n_outputs)), True
        diagonal = diagonal_of(past.curvature)
        size = self.sample_size * min(max(3 * self.weight / self.total_weight, 0.25), 1.0)
        if n_rows <= 4 * self.sample_size or not diagonal[:, -1].all():
            return RowSurvey(True, past.shift, 0 * past.shift, np.full(n_outputs, EVERY_ROW)), True
        variance = (diagonal[:, :-1] / diagonal[:, -1:]).mean(axis=0)
        mean_curvature = diagonal[:, -1] / (self.total_weight - self.weight)
        rates = size / ((1 + np.count_nonzero(variance)) * n_rows * mean_curvature)
        return RowSurvey(True, past.shift, 1 / np.maximum(variance, 1e-150), rates), False

    def _theta(self, move: np.ndarray) -> np.ndarray:
        theta = self.theta + move.T
        theta[-1] -= move[:, :-1] @ self.past.shift
        return theta

    def _measure(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The chunk's summed loss, gradient and curvature."""
        data, shift, weight = self.objective.data, self.past.shift, self.weight
        loss, gradient, total, found = data.evaluate(self.objective.loss, theta, self.survey)
        if not self.survey.active:  # one row: a kernel's buffers would cost more than its work
            X, row = data.matrix.X, np.empty(len(theta))
            row[:-1], row[-1] = (X.toarray() if data.matrix.is_sparse else X)[0] - shift, 1.0
            curvature = total[:, None, None] * (row[:, None] * row)
        else:
            # A column that is new in this chunk makes all of its rows certain picks.
            every = 1 if self.exact else max(len(found.rows) // self.sample_size, 1)
            rows = found.rows[::every].copy()
            shares = found.multiplicity[::every] * (every / data.n_rows)
            factors = np.sqrt(found.curvatures[::every].T * shares, order="C")
            curvature = np.array(
                [data.sum_blocks(gram_of, rows, shift, f, len(shift) + 1) for f in factors]
            )
        return weight * loss, weight * centred(gradient, shift), weight * curvature

    def _merit(self, move: np.ndarray, loss: float) -> float:
        bent = _times(self.past.curvature, move) + self.damping * move
        penalty = self.total_weight * self.objective.penalty((self.coef + move)[:, :-1])
        return float(loss + np.vdot(move, self.past.gradient + bent / 2) + penalty)

    def _step(self, move: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """From the loss's `gradient` over all rows, and the chunk's `curvature`."""
        objective, hessians = self.objective, np.add(self.past.curvature, curvature, order="C")
        ridge, cut = self.total_weight * objective.l2, self.total_weight * objective.l1
        slopes, diagonal = gradient + self.damping * move, diagonal_of(hessians) + self.damping
        coef = self.coef + move
        if ridge:
            coef[:, -1] = 0.0
            slopes += ridge * coef
            diagonal[:, :-1] += ridge
        diagonal = np.where(diagonal > 1e-290, diagonal * (1 + 1e-11), 1.0)
        width, step = move.shape[1], np.zeros(move.shape)
        size = width - (not objective.fit_intercept)
        cuts = np.append(np.full(width - 1, cut), 0.0)[:size] if cut else np.empty(0)
        hessians.reshape(len(hessians), -1)[:, :: width + 1] = diagonal
        for k in range(len(hessians)):
            matrix, slope = np.ascontiguousarray(hessians[k, :size, :size]), slopes[k, :size]
            if cut:
                step[k, :size] = dense_direction(matrix, slope, cuts, coef[k, :size]).step
                continue
            _, solution, failed = lapack.dposv(matrix.T, slope, lower=True, overwrite_a=True)
            step[k, :size] = -(slope / diagonal[k, :size] / size if failed else solution)
        return step
