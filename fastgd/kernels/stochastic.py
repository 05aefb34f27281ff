"""The mini-batch and per-sample loops. What a step does is a part, from `steps` or `reduced`."""

import math
from typing import Any

from fastgd.jit import kernel
from fastgd.kernels.blocks import Parameters, Table, Work, apply_loss, load_targets
from fastgd.kernels.layouts import Block


@kernel
def run_batches(
    table: Table,
    order: Any,
    batch_size: int,
    loss: Any,
    parameters: Parameters,
    work: Work,
    step: Any,
) -> float:
    """Update after each `batch_size` rows of `order`, and return the sum of the losses met."""
    loss_sum = 0.0
    for number in range(-(-len(order) // batch_size)):
        start = number * batch_size
        size = min(batch_size, len(order) - start)
        for first in range(start, start + size, work.size):
            block = Block(order, first, min(work.size, start + size - first), work.ahead)
            load_targets(table, block, work)
            step.score(table, block, loss, parameters, work)
            loss_sum += apply_loss(table, loss, work, block.count, False)
            step.absorb(table.X, block, parameters, work, number)
        step.finish(parameters, size, number)

    return loss_sum


@kernel
def run_samples(
    table: Table, order: Any, loss: Any, parameters: Parameters, work: Work, step: Any
) -> float:
    """Update after each row of `order`, and return the sum of the losses met. One output only."""
    # Carried from row to row in registers: the intercept, and the next dot product if known.
    loss_sum, carry = 0.0, (parameters.intercept[0], math.nan)
    for first in range(0, len(order), work.size):
        block = Block(order, first, min(work.size, len(order) - first), work.ahead)
        load_targets(table, block, work)
        step.prepare(table, block, loss, work)
        for t in range(block.count):
            row = Block(order, first + t, 1, work.ahead)
            score = step.score_row(table.X, row, parameters, carry)
            slope = loss.slope(work.targets[t], score)
            if len(table.weights):
                slope = work.weights[t] * slope if work.weights[t] > 0 else 0.0
            carry = step.take_row(table.X, row, t, score, slope, parameters, carry)
            work.scores[0, t] = score
        # Each step waits for the last one's slope. The loss does not, so it is vectorised here.
        loss_sum += apply_loss(table, loss, work, block.count, False)
    parameters.intercept[0] = carry[0]
    return loss_sum
