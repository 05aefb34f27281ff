"""The three descent loops. Each runs as it stands for a Python function, or compiled for Numba's.

A loop takes a bounded run of steps from `walk.x`, in place, and writes each new point and its
value to a row of `path`. It returns the steps tried, the rows written and why it ended.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastgd.jit import inline

# A central difference errs by h² from truncation and by eps / h from rounding.
RELATIVE_STEP = math.ulp(1.0) ** (1 / 3)
RAN_OUT, SETTLED, NOT_FINITE, RAN_AWAY = range(4)
MOST_STORED = 25_000_000  # numbers in a path or a basis: 200 MB
FAR = 1e50  # times the size of the start: far from any minimum, and squares still don't overflow


class Walk(NamedTuple):
    """What the loops share. A variable's size is the larger of its `unit` and its magnitude."""

    x: np.ndarray
    value: np.ndarray  # f(x), as one element
    lower: np.ndarray
    upper: np.ndarray
    unit: np.ndarray
    horizon: float  # x has run away beyond this
    slopes: np.ndarray
    trial: np.ndarray


@inline
def clip(value: float, lower: float, upper: float) -> float:
    return lower if value < lower else upper if value > upper else value  # NaN stays NaN


@inline
def size_of(walk: Walk, j: int) -> float:
    return max(abs(walk.x[j]), walk.unit[j])


@inline
def difference(objective: Any, walk: Walk, x: np.ndarray, j: int, step: float) -> float:
    """A central difference, cut short at the bounds, beyond which f may not exist."""
    centre = x[j]
    ahead, behind = min(centre + step, walk.upper[j]), max(centre - step, walk.lower[j])
    x[j] = ahead
    rise = objective.value_at(x)
    x[j] = behind
    rise -= objective.value_at(x)
    x[j] = centre
    return rise * (1 / (ahead - behind)) if ahead > behind else 0.0  # divides while f runs


@inline
def find_slopes(objective: Any, walk: Walk, relative_step: float) -> None:
    if objective.has_gradient:
        objective.gradient_at(walk.x, walk.slopes)
    else:
        for j in range(walk.x.size):
            step = relative_step * size_of(walk, j)
            walk.slopes[j] = difference(objective, walk, walk.x, j, step)


@inline
def accept_trial(walk: Walk, value: float, path: np.ndarray, row: int) -> bool:
    """Move to the trial point. False if it lies beyond the horizon."""
    near = True
    for j in range(walk.x.size):
        walk.x[j] = path[row, j] = walk.trial[j]
        if abs(walk.trial[j]) > walk.horizon:
            near = False
    walk.value[0] = path[row, walk.x.size] = value
    return near


def textbook_steps(
    objective: Any,
    walk: Walk,
    path: np.ndarray,
    negligible: float,
    relative_step: float,
    rule: Any,
    state: np.ndarray,
    rates: np.ndarray,
    steps_before: int,
) -> tuple[int, int, int]:
    """x -= rate * gradient, or the move of another update rule."""
    for t in range(len(path)):
        find_slopes(objective, walk, relative_step)
        settled = True
        for j in range(walk.x.size):
            move = rule.move(rates[t], walk.slopes[j], state, j, steps_before + t + 1)
            if not math.isfinite(move):
                return t, t, NOT_FINITE
            walk.trial[j] = clip(walk.x[j] - move, walk.lower[j], walk.upper[j])
            if abs(walk.trial[j] - walk.x[j]) > negligible * size_of(walk, j):
                settled = False
        value = objective.value_at(walk.trial)
        if not math.isfinite(value):
            return t, t, RAN_AWAY if value == -math.inf else NOT_FINITE
        if not accept_trial(walk, value, path, t):
            return t + 1, t + 1, RAN_AWAY
        if settled:
            return t + 1, t + 1, SETTLED
    return len(path), len(path), RAN_OUT


def spectral_steps(
    objective: Any,
    walk: Walk,
    path: np.ndarray,
    negligible: float,
    relative_step: float,
    recent_values: np.ndarray,
    short_rates: np.ndarray,
    moves: np.ndarray,
    old_slopes: np.ndarray,
) -> tuple[int, int, int]:
    """x -= rate * gradient, at Barzilai and Borwein's rates: one over the curvature just met.

    These cross a narrow valley far sooner than exact line searches do, provided f may rise for a
    while. So a step need only get below the highest of the recent values.
    """
    find_slopes(objective, walk, relative_step)
    rate, reach = math.inf, 0.01  # the first step is short, and measures the curvature
    for t in range(len(path)):
        steepest = 0.0
        for j in range(walk.x.size):
            slope = walk.slopes[j]
            if not math.isfinite(slope):
                return t, t, SETTLED
            if walk.x[j] != (walk.lower[j] if slope > 0 else walk.upper[j]):
                steepest = max(steepest, abs(slope) / size_of(walk, j))
        if steepest < 1e-300:
            return t, t, SETTLED
        rate = min(rate, reach / steepest)
        reach = 0.5

        recent_values[t % recent_values.size] = ceiling = walk.value[0]
        for k in range(min(t, recent_values.size)):
            ceiling = max(ceiling, recent_values[k])
        while True:
            if rate * steepest <= negligible:
                return t, t, SETTLED
            promised = 0.0
            for j in range(walk.x.size):
                walk.trial[j] = clip(
                    walk.x[j] - rate * walk.slopes[j], walk.lower[j], walk.upper[j]
                )
                moves[j] = walk.trial[j] - walk.x[j]
                old_slopes[j] = walk.slopes[j]
                promised -= moves[j] * walk.slopes[j]
            value = objective.value_at(walk.trial)
            if value < ceiling - 1e-4 * promised:  # false for NaN, so it backs into f's domain
                break
            rate /= 4
        if value == -math.inf:
            return t, t, RAN_AWAY
        if not accept_trial(walk, value, path, t):
            return t + 1, t + 1, RAN_AWAY

        find_slopes(objective, walk, relative_step)
        length = curvature = turn = 0.0
        for j in range(walk.x.size):
            if moves[j] != 0:  # a variable held at its bound says nothing of the curvature
                change = rate * (walk.slopes[j] - old_slopes[j])  # in x's units, whatever f's are
                length += moves[j] * moves[j]
                curvature += moves[j] * change
                turn += change * change
        if curvature > 0 and turn > 0:
            long_rate, short_rate = rate * (length / curvature), rate * (curvature / turn)
            short_rates[t % short_rates.size] = short_rate
            rate = long_rate
            # The two differ while the gradient mixes steep and gentle directions. Short steps
            # clear the steep ones, and then a long step is safe.
            if short_rate < 0.5 * long_rate:
                for k in range(min(t + 1, short_rates.size)):
                    rate = min(rate, short_rates[k])
        else:
            short_rates[t % short_rates.size] = math.inf
            rate *= 2
    return len(path), len(path), RAN_OUT


def random_steps(
    objective: Any,
    walk: Walk,
    path: np.ndarray,
    negligible: float,
    directions: np.ndarray,
    length: np.ndarray,
    rises: np.ndarray,
) -> tuple[int, int, int]:
    """Try a step in each direction, and keep it only if f falls. `rises` records each try."""
    kept = 0
    for t in range(len(path)):
        settled = True
        for j in range(walk.x.size):
            move = length[0] * directions[t, j]
            walk.trial[j] = clip(walk.x[j] + move, walk.lower[j], walk.upper[j])
            if length[0] > negligible * size_of(walk, j):
                settled = False
        if settled:
            return t, kept, SETTLED
        value = objective.value_at(walk.trial)
        rises[t] = (value - walk.value[0]) / length[0]
        if value == -math.inf:
            return t + 1, kept, RAN_AWAY
        if value < walk.value[0]:
            kept += 1
            if not accept_trial(walk, value, path, kept - 1):
                return t + 1, kept, RAN_AWAY
            length[0] *= 1.5
        else:
            length[0] *= 1.5**-0.25  # the length is steady when one try in five succeeds
    return len(path), kept, RAN_OUT
