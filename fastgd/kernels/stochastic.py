"""The mini-batch and per-sample loops. What a step does is a part, from `steps` or `reduced`."""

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
    loss_sum, number = 0.0, 0
    for start in range(0, len(order), batch_size):
        size = min(batch_size, len(order) - start)
        for first in range(start, start + size, work.size):
            block = Block(order, first, min(work.size, start + size - first), work.ahead)
            load_targets(table, block, work)
            step.score(table, block, loss, parameters, work)
            loss_sum += apply_loss(table, loss, work, block.count, False)
            step.absorb(table.X, block, parameters, work, number)
        step.finish(parameters, size, number)
        number += 1
    return loss_sum


@kernel
def run_samples(
    table: Table, order: Any, loss: Any, parameters: Parameters, work: Work, step: Any
) -> float:
    """Update after each row of `order`, and return the sum of the losses met. One output only."""
    loss_sum, intercept = 0.0, parameters.intercept[0]
    for first in range(0, len(order), work.size):
        block = Block(order, first, min(work.size, len(order) - first), work.ahead)
        load_targets(table, block, work)
        step.prepare(table, block, loss, work)
        for t in range(block.count):
            row = Block(order, first + t, 1, work.ahead)
            score = step.score_row(table.X, row, parameters, intercept)
            slope = loss.slope(work.targets[t], score)
            if len(table.weights):
                slope = work.weights[t] * slope if work.weights[t] > 0 else 0.0
            intercept = step.take_row(table.X, row, t, score, slope, parameters, intercept)
            work.scores[0, t] = score
        # Each step waits for the last one's slope. The loss does not, so it is vectorised here.
        loss_sum += apply_loss(table, loss, work, block.count, False)
    parameters.intercept[0] = intercept
    return loss_sum
