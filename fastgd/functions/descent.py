"""One descent from one start: its path, when it stops, and what it has found."""

import math
import threading

import numpy as np
from scipy.optimize import OptimizeResult

from fastgd.functions.loops import NOT_FINITE, RAN_AWAY, RELATIVE_STEP, SETTLED, find_slopes
from fastgd.functions.neighbourhood import refine_units, survey
from fastgd.functions.strategies import Strategy

# The position of each is its `status`.
MESSAGES = {
    "minimum": "Found a minimum: f rises on every side.",
    "max_iter": "Ran out of steps before reaching a minimum. Raise max_iter or change the rate.",
    "flat": "Stopped in a flat region, where f is level in some direction: a plateau, a saddle "
    "or a valley floor. Try other points, with starts= and bounds=.",
    "diverged": "Diverged: the learning rate is too large, or f falls without limit.",
    "non_finite": "f or its gradient is not finite at or beside x. Keep x inside f's domain "
    "with bounds=, or lower the learning rate.",
    "stalled": "The steps stalled where f still falls. The rate may be too small, grad may not "
    "match f, or f may be rough or badly scaled.",
}
MOST_RESUMPTIONS = 100


def descend(
    strategy: Strategy, max_iter: int, tol: float, refines: bool, cancelled: threading.Event
) -> OptimizeResult:
    """Step until a survey to within `tol` settles the matter, or the steps run out.

    If it `refines`, it goes on in smaller units where a variable turns out to need them.
    """
    objective, walk = strategy.objective, strategy.walk
    with np.errstate(all="ignore"):  # overflow and NaN are outcomes here, and get a status
        walk.value[0] = objective.value_at(walk.x)
        pieces = [np.append(walk.x, walk.value)[None]]
        steps, reason = 0, "non_finite"
        if math.isfinite(walk.value[0]):
            steps, reason = _step_to_the_end(strategy, pieces, max_iter, tol, refines, cancelled)
        path = np.concatenate(pieces)
        if reason in ("max_iter", "stalled", "non_finite") and math.isfinite(walk.value[0]):
            reason = _closer_reason(strategy, reason, path[:, -1])
    return OptimizeResult(
        x=walk.x.copy(),
        fun=float(walk.value[0]),
        success=reason == "minimum",
        status=list(MESSAGES).index(reason),
        reason=reason,
        message=MESSAGES[reason],
        nit=steps,
        nfev=int(objective.calls[0]),
        njev=int(objective.calls[1]),
        path=path[:, :-1],
        fun_path=path[:, -1],
    )


def _step_to_the_end(
    strategy: Strategy,
    pieces: list[np.ndarray],
    max_iter: int,
    tol: float,
    refines: bool,
    cancelled: threading.Event,
) -> tuple[int, str]:
    walk = strategy.walk
    steps = resumptions = 0
    first_value, was_minimum = float(walk.value[0]), False
    while not cancelled.is_set():
        # Runs grow with the descent, and are bounded so that Ctrl-C gets through.
        rows = min(max(steps, 512), max(2**16 // walk.x.size, 64), max_iter - steps)
        piece = np.empty((rows, walk.x.size + 1))
        tried, kept, ending = strategy.advance(piece, steps)
        pieces.append(piece if kept == rows else piece[:kept].copy())
        steps += tried
        if ending in (RAN_AWAY, NOT_FINITE):
            return steps, "diverged" if ending == RAN_AWAY else "non_finite"
        if not (ending == SETTLED or steps == max_iter or strategy.jumps):
            continue

        finding = survey(strategy.objective, walk, tol)
        if finding.shape == "rises":
            fall = max(first_value - walk.value[0], 0.0)
            if not (refines and refine_units(strategy.objective, walk, tol, fall)):
                return steps, "minimum"
            was_minimum = True
            continue
        if finding.value == -math.inf:
            return steps, "diverged"
        if ending == SETTLED and finding.shape != "falls":
            # In smaller units, the rounding of f can make a minimum look level.
            return steps, "minimum" if was_minimum else finding.shape
        if steps == max_iter:
            break
        if ending == SETTLED:
            resumptions += 1
            if resumptions > MOST_RESUMPTIONS or not strategy.resume(finding):
                return steps, "stalled"
        if strategy.jumps and finding.shape == "falls":
            walk.x[:], walk.value[0] = finding.point, finding.value
            pieces.append(np.append(walk.x, walk.value)[None])
            steps += 1
    return steps, "max_iter"


def _closer_reason(strategy: Strategy, reason: str, values: np.ndarray) -> str:
    """Tell divergence and flat ground from the other ways to fail."""
    walk = strategy.walk
    if values[-1] > values[0] and values[-1] > values[:-1].max():
        return "diverged"
    if reason == "non_finite":
        return reason
    find_slopes(strategy.objective, walk, RELATIVE_STEP)
    change = np.abs(walk.slopes * np.maximum(np.abs(walk.x), walk.unit)).max()
    # A slow approach to a minimum has a small slope as well, but f has come down to get there.
    level = 1e-5 * max(abs(values[-1]), 1.0)
    return (
        "flat" if change <= level and (reason == "stalled" or np.ptp(values) <= level) else reason
    )
