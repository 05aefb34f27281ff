"""The fused pass: loss, gradient and, on request, curvature, from one read of X."""

from typing import Any, NamedTuple

import numpy as np

from fastgd.jit import kernel, part
from fastgd.kernels.blocks import (
    Parameters,
    Table,
    Work,
    add_gradient,
    apply_loss,
    load_targets,
    score_block,
    total,
)
from fastgd.kernels.layouts import Block

PICK_FIELDS = 4


@kernel
def sum_rows(
    table: Table,
    order: Any,
    start: int,
    stop: int,
    loss: Any,
    parameters: Parameters,
    gradient: Parameters,
    work: Work,
    probe: Any,
) -> float:
    """Add the gradient of rows `order[start:stop]` to `gradient`, and return their loss."""
    loss_sum = 0.0
    for first in range(start, stop, work.size):
        block = Block(order, first, min(work.size, stop - first), work.ahead)
        load_targets(table, block, work)
        score_block(table.X, block, parameters, work.scores)
        loss_sum += apply_loss(table, loss, work, block.count, probe is not None)
        add_gradient(table.X, block, work.slopes, gradient)  # the block is in cache by now
        if probe is not None:
            probe.observe(table.X, block, work)
    return loss_sum


@kernel
def derive_rows(table: Table, loss: Any, work: Work) -> float:
    """The loss alone, for one block whose targets, weights and scores are already in `work`."""
    return apply_loss(table, loss, work, work.size, True)


@part
class Moments(NamedTuple):
    """A probe for the Hessian's diagonal: curvature-weighted sums of each column and its square."""

    active: bool
    curvature: Any  # total per output, kept even when not active
    centre: Any
    sums: Any
    squares: Any

    def observe(self, X: Any, block: Block, work: Work) -> None:
        for k in range(len(work.scores)):
            self.curvature[k] += total(work.curvatures[k], block.count)
        if self.active:
            X.accumulate(block, work.curvatures, self.sums)
            X.accumulate_squares(block, work.curvatures, self.centre, self.squares)


@part
class Sampler(NamedTuple):
    """A probe that picks rows for a Hessian, with chances of curvature x standardised norm.

    Rare classes, rare categories and heavy tails, which a uniform sample misses, are then all
    kept. The chances are laid end to end and one random point is drawn in each unit of length.
    A pick is recorded as: row, 1 / chance, norm, weight, curvatures, scores.
    """

    active: bool
    curvature: Any  # total per output, kept even when not active
    centre: Any
    scales: Any
    rates: Any  # per output
    picks: Any
    cursor: Any  # picks so far, distance to the next point, its place within its unit

    def observe(self, X: Any, block: Block, work: Work) -> None:
        n_outputs, norms, chances = len(work.scores), work.spare, work.totals
        for k in range(n_outputs):
            self.curvature[k] += total(work.curvatures[k], block.count)
        if not self.active:
            return
        for t in range(block.count):
            norms[t], chances[t] = 1.0, 0.0
        X.add_norms(block, self.centre, self.scales, norms)
        for k in range(n_outputs):
            for t in range(block.count):
                chances[t] += self.rates[k] * work.curvatures[k, t]
        for t in range(block.count):
            chances[t] = min(chances[t] * norms[t], 1.0) if chances[t] > 0 else 0.0

        n_picks, distance, place = int(self.cursor[0]), self.cursor[1], self.cursor[2]
        for t in range(block.count):
            distance -= chances[t]
            if distance >= 0 and chances[t] < 1:
                continue
            hits = 0.0
            if chances[t] == 1:
                hits, distance = 1.0, distance + 1.0
            while distance < 0 and chances[t] < 1:
                following = place * 9301.0 + 0.2113248654
                following -= np.floor(following)
                hits, distance, place = hits + 1, distance + 1 - place + following, following
            pick = self.picks[n_picks]
            pick[0], pick[1], pick[2] = block.first + t, hits / chances[t], norms[t]
            pick[3] = work.weights[t]
            for k in range(n_outputs):
                pick[PICK_FIELDS + k] = work.curvatures[k, t]
                pick[PICK_FIELDS + n_outputs + k] = work.scores[k, t]
            n_picks += 1
        self.cursor[0], self.cursor[1], self.cursor[2] = n_picks, distance, place
