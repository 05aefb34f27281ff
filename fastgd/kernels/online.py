"""Newton steps one row at a time, against a diagonal model of all the rows before it."""

from typing import Any, NamedTuple

from fastgd.jit import inline, kernel, reduction
from fastgd.kernels.blocks import Table, Work, apply_loss, load_targets
from fastgd.kernels.layouts import Block
from fastgd.kernels.steps import soft_threshold


class Belief(NamedTuple):
    """The model, as `[output, column]` with the intercepts last. The ridge is included."""

    coef: Any
    curvature: Any
    pull: Any  # the gradient that the L1 penalty holds back; None without one
    l1: float
    shift: Any  # subtracted from dense rows


@kernel
def note_largest(table: Table, order: Any, shift: Any, out: Any) -> None:
    """Raise `out` to each column's largest weighted square."""
    for position in range(len(order)):
        weight = table.weights[order[position]] if len(table.weights) else 1.0
        number, start, stop = table.X.row_entries(Block(order, position, 1, 0))
        for p in range(start, stop):
            j, x = table.X.entry(number, p, shift)
            out[j] = max(out[j], weight * x * x)


@reduction
def _score(X: Any, row: Block, shift: Any, coef: Any) -> float:
    result = coef[-1]
    number, start, stop = X.row_entries(row)
    for p in range(start, stop):
        j, x = X.entry(number, p, shift)
        result += x * coef[j]
    return result


@inline
def _may_move(pull: Any, k: int, j: Any, coef: float, push: float, l1: float) -> bool:
    return True if pull is None else (coef != 0) | (abs(pull[k, j] + push) > l1)


@reduction
def _reach(X: Any, row: Block, belief: Belief, k: int, slope: float) -> float:
    """How far a unit slope would move the row's own score."""
    coef, curvature, result = belief.coef[k], belief.curvature[k], 0.0
    number, start, stop = X.row_entries(row)
    for p in range(start, stop):
        j, x = X.entry(number, p, belief.shift)
        moves = _may_move(belief.pull, k, j, coef[j], slope * x, belief.l1)
        result += moves * x * x / curvature[j]
    return result


@inline
def _thresholded(pull: Any, k: int, j: Any, target: float, held: float, l1: float) -> float:
    if pull is None:
        return target
    target -= pull[k, j] / held
    kept = soft_threshold(target, l1 / held)
    pull[k, j] = (kept - target) * held
    return kept


@kernel
def absorb_rows(
    table: Table,
    order: Any,
    loss: Any,
    belief: Belief,
    fit_intercept: bool,
    row_weight: float,
    work: Work,
) -> float:
    """Fold rows `order` into the belief, and return the sum of the losses met."""
    X, shift, loss_sum = table.X, belief.shift, 0.0
    for position in range(len(order)):
        row = Block(order, position, 1, 4)
        X.prefetch_row(row)
        load_targets(table, row, work)
        for k in range(len(belief.coef)):
            work.scores[k, 0] = _score(X, row, shift, belief.coef[k])
        value = apply_loss(table, loss, work, 1, True)
        loss_sum += value
        for k in range(len(belief.coef)):
            coef, curvature, slope = belief.coef[k], belief.curvature[k], work.slopes[k, 0]
            # Where a loss is straight, the step ends about where the loss would reach zero.
            bend = row_weight * max(work.curvatures[k, 0], slope * slope / (2 * value + 1e-290))
            held = curvature[-1]
            reach = _reach(X, row, belief, k, row_weight * slope) + fit_intercept / held
            slope *= row_weight / (1.0 + bend * reach)
            # A Kalman filter gains 1 / (1 + bend * reach) of a row's curvature, which keeps early
            # steps long. That suits exact targets, all of it suits noisy ones, and this both.
            learnt = bend / (1.0 + 0.25 * bend * reach)
            coef[-1] -= fit_intercept * slope / held
            curvature[-1] = held + bend
            number, start, stop = X.row_entries(row)
            for p in range(start, stop):
                j, x = X.entry(number, p, shift)
                held = curvature[j]
                target = coef[j] - slope * x / held
                coef[j] = _thresholded(belief.pull, k, j, target, held, belief.l1)
                curvature[j] = held + learnt * x * x
    return loss_sum
