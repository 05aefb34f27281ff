"""Losses over a block of rows, which is how the loops see them, with any number of scores.

`derive(work, count, curved)` reads `work.targets[t]` and `work.scores[k, t]` for t < count. It
fills `work.values[t]`, `work.slopes[k, t]` and, if `curved`, `work.curvatures[k, t]`. Rows are
the inner loop everywhere, so the arithmetic vectorises across them.
"""

from typing import Any, NamedTuple

from fastgd.jit import expose_method, having, part
from fastgd.parts.elementary import exp, log1p


def _derive_one_score(self: Any, work: Any, count: int, curved: bool) -> None:
    for t in range(count):
        y, z = work.targets[t], work.scores[0, t]
        work.values[t] = self.value(y, z)
        work.slopes[0, t] = self.slope(y, z)
        if curved:
            work.curvatures[0, t] = self.curvature(y, z)


expose_method("derive", _derive_one_score, is_default=True)


@part
class OneVsRest(NamedTuple):
    """The sum over classes of a binary loss for that class against the others."""

    binary: Any

    def derive(self, work: Any, count: int, curved: bool) -> None:
        for k in range(len(work.scores)):
            for t in range(count):
                y, z = (1.0 if work.targets[t] == k else -1.0), work.scores[k, t]
                work.values[t] = self.binary.value(y, z) + (work.values[t] if k else 0.0)
                work.slopes[k, t] = self.binary.slope(y, z)
                if curved:
                    work.curvatures[k, t] = self.binary.curvature(y, z)


@part
@having(smooth=True, needs_separation=True)
class Softmax(NamedTuple):
    """log(sum_k exp(z_k)) - z_y. Its curvatures are the diagonal of diag(p) - p p'."""

    def derive(self, work: Any, count: int, curved: bool) -> None:
        top, others = work.values, work.spare
        for k in range(len(work.scores)):
            for t in range(count):
                top[t] = max(top[t], work.scores[k, t]) if k else work.scores[k, t]
        # The wrong classes are summed apart, so a confident right answer keeps its tiny loss.
        for k in range(len(work.scores)):
            for t in range(count):
                share = exp(work.scores[k, t] - top[t])
                work.slopes[k, t] = share
                others[t] = (others[t] if k else 0.0) + (0.0 if work.targets[t] == k else share)
        for t in range(count):
            own = int(work.targets[t])
            work.totals[t] = work.slopes[own, t] + others[t]
            top[t] -= work.scores[own, t]
        for t in range(count):
            work.values[t] = top[t] + log1p(work.totals[t] - 1.0 if top[t] > 0 else others[t])
            work.totals[t] = 1.0 / work.totals[t]
        for k in range(len(work.scores)):
            for t in range(count):
                p, rest = work.slopes[k, t] * work.totals[t], others[t] * work.totals[t]
                own = work.targets[t] == k
                work.slopes[k, t] = -rest if own else p
                if curved:
                    work.curvatures[k, t] = max(p, 1e-6) * rest if own else p * (1.0 - p)
