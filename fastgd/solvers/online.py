"""`partial_fit` with "auto" on wide data: one pass over a chunk, against a diagonal past."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgd.data.dataset import Dataset
from fastgd.data.matrix import Matrix, new_work
from fastgd.data.surveys import MomentSurvey
from fastgd.kernels.online import Belief, absorb_rows, note_largest
from fastgd.solvers.curvature import TINY, typical_row
from fastgd.solvers.objective import NonFiniteStart, Objective
from fastgd.solvers.past import Past, widen

_CALL_ENTRIES = 1 << 24  # bounds Ctrl-C's wait


def absorb_wide_chunk(
    objective: Objective, theta: np.ndarray, past: Past, weight: float, total_weight: float
) -> tuple[np.ndarray, Past, float]:
    data = objective.data.in_row_order()
    few_seen = data.n_rows * total_weight < 500 * weight
    if data.matrix.is_sparse and past.shift.any():  # stored entries alone cannot be centred
        past = widen(past, np.arange(data.n_columns), data.n_columns)
    elif objective.fit_intercept and few_seen and not data.matrix.is_sparse:
        # A diagonal cannot tell a common offset from signal, so the centre follows the mean.
        drift = (typical_row(data)[0] - past.shift) * (weight / total_weight)
        past = past._replace(shift=past.shift + drift)
    data, kept = data.without_empty_columns()
    if kept is None:
        return _absorb(objective, data, theta, past, weight, total_weight)
    # A sparse chunk costs its entries, and copies of the model. Other columns wait to be met.
    rows = np.append(kept, -1)
    narrow = Past(past.shift[kept], past.curvature[:, rows], past.gradient[:, rows])
    moved, narrow, value = _absorb(objective, data, theta[rows], narrow, weight, total_weight)
    theta, past = theta.copy(), Past(past.shift, past.curvature.copy(), past.gradient.copy())
    theta[rows], past.curvature[:, rows], past.gradient[:, rows] = moved, *narrow[1:]
    return theta, past, value


def _pieces(data: Dataset, sampling: str) -> Iterator[tuple[Any, np.ndarray]]:
    piece = max(int(_CALL_ENTRIES / data.matrix.row_cost / data.n_outputs**0.5), 1)
    for part, order in data.epoch(sampling, 0, 0, piece):
        yield part.table()._replace(X=Matrix(part.matrix.X, 1).layout()), order


def _prior(
    objective: Objective, data: Dataset, theta: Any, past: Past, row_weight: float, seen: float
) -> np.ndarray:
    """About one row's curvature, so that a small first value cannot throw a new column far out."""
    if seen > 0 and past.curvature[:, -1].min() > TINY:
        bend = past.curvature[:, -1] / seen
    else:
        sample = data.sample(min(data.n_rows, 64))
        bend = sample.evaluate(objective.loss, theta, MomentSurvey(False, past.shift)).curvature
    squares, shift = np.append(np.zeros(data.n_columns), 1.0), np.array(past.shift)
    for table, order in _pieces(data, "sequential"):
        note_largest(table.X, order, shift, squares)
    return row_weight * bend[:, None] * squares


def _absorb(
    objective: Objective,
    data: Dataset,
    theta: np.ndarray,
    past: Past,
    weight: float,
    total_weight: float,
) -> tuple[np.ndarray, Past, float]:
    l1, l2, shift = total_weight * objective.l1, total_weight * objective.l2, past.shift
    coef, curvature = theta.T.copy(), np.maximum(past.curvature + l2, TINY, order="C")
    coef[:, -1] += coef[:, :-1] @ shift
    curvature[:, -1] = np.maximum(past.curvature[:, -1], TINY)
    # The penalty may have grown with the total weight, so the past's optimum is found anew.
    target = coef - (past.gradient + l2 * coef) / curvature
    pull = -np.clip(target * curvature, -l1, l1, order="C") if l1 else None
    settled = target - np.clip(target, -l1 / curvature, l1 / curvature) if l1 else target
    coef[:, :-1] = settled[:, :-1]

    row_weight = weight / data.n_rows
    if (unmet := past.curvature <= TINY).any():
        curvature += unmet * _prior(objective, data, theta, past, row_weight, total_weight - weight)
    belief, loss = Belief(coef, curvature, pull, l1, np.array(shift)), 0.0
    work = new_work(1, 0, data.n_outputs)
    for table, order in _pieces(data, "shuffle"):  # the chunk itself may be sorted
        settings = objective.fit_intercept, row_weight, work
        loss += absorb_rows(table, order, objective.loss, belief, *settings)
    if not math.isfinite(loss + coef.sum() + curvature.sum()):
        raise NonFiniteStart

    gradient = -l2 * coef if pull is None else pull - l2 * coef
    gradient[:, -1] = 0.0
    curvature[:, :-1] -= l2
    coef[:, -1] -= coef[:, :-1] @ shift
    value = loss / data.n_rows + objective.penalty(coef[:, :-1])
    return coef.T, Past(shift, curvature, gradient), value
