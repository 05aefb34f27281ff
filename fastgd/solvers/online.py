"""`partial_fit` with "auto" on wide data: one pass over a chunk, against a diagonal past."""

import math

import numpy as np

from fastgd.data.dataset import Dataset
from fastgd.data.matrix import Matrix, new_work
from fastgd.kernels.online import Belief, absorb_rows
from fastgd.solvers.curvature import TINY
from fastgd.solvers.objective import NonFiniteStart, Objective
from fastgd.solvers.past import Past, widen

_CALL_ENTRIES = 1 << 24  # bounds Ctrl-C's wait


def absorb_wide_chunk(
    objective: Objective, theta: np.ndarray, past: Past, weight: float, total_weight: float
) -> tuple[np.ndarray, Past, float]:
    data = objective.data.in_row_order()
    if data.matrix.is_sparse and past.shift.any():  # stored entries alone cannot be centred
        past = widen(past, np.arange(data.n_columns), data.n_columns)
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


def _absorb(
    objective: Objective,
    data: Dataset,
    theta: np.ndarray,
    past: Past,
    weight: float,
    total_weight: float,
) -> tuple[np.ndarray, Past, float]:
    l1, l2, shift = total_weight * objective.l1, total_weight * objective.l2, past.shift
    coef, curvature = theta.T.copy(), np.add(past.curvature, l2 + TINY, order="C")
    coef[:, -1] += coef[:, :-1] @ shift
    curvature[:, -1] = past.curvature[:, -1] + TINY
    # The penalty may have grown with the total weight, so the past's optimum is found anew.
    target = coef - (past.gradient + l2 * coef) / curvature
    pull = -np.clip(target * curvature, -l1, l1, order="C") if l1 else None
    settled = target - np.clip(target, -l1 / curvature, l1 / curvature) if l1 else target
    coef[:, :-1] = settled[:, :-1]

    belief, loss = Belief(coef, curvature, pull, l1, np.array(shift)), 0.0
    work, row_weight = new_work(1, 0, data.n_outputs), weight / data.n_rows
    piece = max(int(_CALL_ENTRIES / data.matrix.row_cost / data.n_outputs**0.5), 1)
    for part, order in data.epoch("shuffle", 0, 0, piece):  # the chunk itself may be sorted
        table = part.table()._replace(X=Matrix(part.matrix.X, 1).layout())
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
