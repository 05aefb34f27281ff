"""What a prediction makes of a block's scores: `write` fills `out[t]` from `work.scores[:, t]`."""

from typing import Any, NamedTuple

import numpy as np

from fastgd.jit import having, part
from fastgd.kernels.blocks import Work
from fastgd.parts.elementary import exp


@part
@having(empty=staticmethod(lambda n_rows, n_outputs: np.empty((n_rows, n_outputs))))
class Scores(NamedTuple):
    """The scores as they are."""

    def write(self, work: Work, count: int, out: Any) -> None:
        for k in range(len(work.scores)):
            for t in range(count):
                out[t, k] = work.scores[k, t]


@part
@having(empty=staticmethod(lambda n_rows, n_outputs: np.empty((n_rows, 1))))
class Means(NamedTuple):
    """The inverse of a log link."""

    def write(self, work: Work, count: int, out: Any) -> None:
        for t in range(count):
            work.spare[t] = exp(work.scores[0, t])
        for t in range(count):
            out[t, 0] = work.spare[t]


@part
@having(empty=staticmethod(lambda n_rows, n_outputs: np.empty(n_rows, np.intp)))
class Winner(NamedTuple):
    """The first class with the highest score. A lone score is the second class's, against zero."""

    def write(self, work: Work, count: int, out: Any) -> None:
        top, lone = work.spare, len(work.scores) == 1
        for t in range(count):
            top[t], out[t] = work.scores[0, t], lone and work.scores[0, t] > 0
        for k in range(1, len(work.scores)):
            for t in range(count):
                out[t] = k if work.scores[k, t] > top[t] else out[t]
                top[t] = max(top[t], work.scores[k, t])


@part
@having(empty=staticmethod(lambda n_rows, n_outputs: np.empty((n_rows, max(n_outputs, 2)))))
class Probabilities(NamedTuple):
    """The softmax of the scores. A lone score is the second class's, against zero."""

    def write(self, work: Work, count: int, out: Any) -> None:
        n_outputs, top, sums = len(work.scores), work.spare, work.totals
        for t in range(count):
            top[t] = work.scores[0, t] if n_outputs > 1 else max(work.scores[0, t], 0.0)
            sums[t] = 0.0
        for k in range(1, n_outputs):
            for t in range(count):
                top[t] = max(top[t], work.scores[k, t])
        for k in range(n_outputs):
            for t in range(count):
                work.slopes[k, t] = exp(work.scores[k, t] - top[t])
                sums[t] += work.slopes[k, t]
        if n_outputs == 1:
            for t in range(count):
                first = exp(-top[t])
                sums[t] += first
                out[t, 0] = first / sums[t]
        for k in range(n_outputs):
            for t in range(count):
                out[t, k + (n_outputs == 1)] = work.slopes[k, t] / sums[t]
