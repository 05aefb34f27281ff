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
    if not data.matrix.is_sparse:
        theta, past, value = _absorb(objective, data, theta, past, weight, total_weight)
        if objective.fit_intercept and data.n_rows * total_weight < 500 * weight:
            # A diagonal cannot tell a common offset from signal, so the centre follows the mean.
            drift = (typical_row(data)[0] - past.shift) * (weight / total_weight)
            past = past._replace(shift=past.shift + drift)
        return theta, past, value
    if past.shift.any():  # stored entries alone cannot be centred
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


def _pieces(data: Dataset, sampling: str) -> Iterator[tuple[Any, np.ndarray]]:
    piece = max(int(_CALL_ENTRIES / data.matrix.row_cost / data.n_outputs**0.5), 1)
    for part, order in data.epoch(sampling, 0, 0, piece):
        yield part.table()._replace(X=Matrix(part.matrix.X, 1).layout()), order


def _hold_young_columns(
    objective: Objective, data: Dataset, theta: Any, belief: Belief, bend: Any, row_weight: float
) -> None:
    """Give each column at least the curvature of its largest value, as a prior around zero.

    A column known only from small values has a wild coefficient, which a large value would expose.
    One that stands well above the noise is left alone.
    """
    squares = np.append(np.zeros(data.n_columns), 1.0)
    for table, order in _pieces(data, "sequential"):
        note_largest(table, order, belief.shift, squares)
    # Under a log link, noise in the coefficients is exponentiated.
    squares *= row_weight * (4 if getattr(objective.loss, "log_link", False) else 1)
    coef, curvature = belief.coef, belief.curvature
    if bend is not None and (bend[:, None] * squares <= curvature).all():
        return
    survey = MomentSurvey(False, belief.shift)
    loss, _, own, _ = data.sample(min(data.n_rows, 64)).evaluate(objective.loss, theta, survey)
    lacking = np.maximum((own if bend is None else bend)[:, None] * squares - curvature, 0.0)
    if bend is not None:
        lacking /= 1 + coef**2 * curvature / max(row_weight * np.fmin(8 * loss, np.inf), TINY)
        coef[:, :-1] *= (curvature / (curvature + lacking))[:, :-1]
    curvature += lacking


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

    belief, loss = Belief(coef, curvature, pull, l1, np.array(shift)), 0.0
    row_weight, seen = weight / data.n_rows, total_weight - weight
    bend = past.curvature[:, -1] / seen if seen > 0 and past.curvature[:, -1].all() else None
    _hold_young_columns(objective, data, theta, belief, bend, row_weight)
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
