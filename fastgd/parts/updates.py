"""Update rules for explicit learning rates, with PyTorch's formulas.

A rule holds settings only. Its `move` returns what to subtract from parameter `j`, given that
parameter's gradient and the update's number, counted from 1. It keeps its running values in
column `j` of `state`, which has `n_states` rows and starts at zero.
"""

import math
from typing import Any, NamedTuple

from fastgd.jit import having, part
from fastgd.parts.elementary import exp, log

__all__ = ["AdaGrad", "Adam", "Momentum", "Nesterov", "Plain", "RMSProp"]


@part
@having(n_states=0)
class Plain(NamedTuple):
    """w -= rate * g."""

    def move(self, rate: float, gradient: float, state: Any, j: int, number: int) -> float:
        return rate * gradient


@part
@having(n_states=1)
class Momentum(NamedTuple):
    """v = momentum * v + g; w -= rate * v.

    Parameters
    ----------
    momentum : float, default=0.9
        The share of the velocity that is kept, at least 0 and below 1.
    """

    momentum: float = 0.9

    def move(self, rate: float, gradient: float, state: Any, j: int, number: int) -> float:
        state[0, j] = self.momentum * state[0, j] + gradient
        return rate * state[0, j]


@part
@having(n_states=1)
class Nesterov(NamedTuple):
    """v = momentum * v + g; w -= rate * (g + momentum * v).

    Parameters
    ----------
    momentum : float, default=0.9
        The share of the velocity that is kept, at least 0 and below 1.
    """

    momentum: float = 0.9

    def move(self, rate: float, gradient: float, state: Any, j: int, number: int) -> float:
        state[0, j] = self.momentum * state[0, j] + gradient
        return rate * (gradient + self.momentum * state[0, j])


@part
@having(n_states=1)
class AdaGrad(NamedTuple):
    """s += g²; w -= rate * g / (sqrt(s) + eps).

    Parameters
    ----------
    eps : float, default=1e-10
        Keeps the divisor positive.
    """

    eps: float = 1e-10

    def move(self, rate: float, gradient: float, state: Any, j: int, number: int) -> float:
        state[0, j] += gradient * gradient
        return rate * gradient / (math.sqrt(state[0, j]) + self.eps)


@part
@having(n_states=1)
class RMSProp(NamedTuple):
    """s = decay * s + (1 - decay) * g²; w -= rate * g / (sqrt(s) + eps).

    Parameters
    ----------
    decay : float, default=0.99
        The share of the running mean that is kept, at least 0 and below 1.
    eps : float, default=1e-8
        Keeps the divisor positive.
    """

    decay: float = 0.99
    eps: float = 1e-8

    def move(self, rate: float, gradient: float, state: Any, j: int, number: int) -> float:
        state[0, j] = self.decay * state[0, j] + (1 - self.decay) * gradient * gradient
        return rate * gradient / (math.sqrt(state[0, j]) + self.eps)


@part
@having(n_states=2)
class Adam(NamedTuple):
    """w -= rate * m / (sqrt(s) + eps), for bias-corrected running means m of g and s of g².

    Parameters
    ----------
    beta1, beta2 : float, default=0.9 and 0.999
        The shares kept of the running means of g and of g², at least 0 and below 1.
    eps : float, default=1e-8
        Keeps the divisor positive.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def move(self, rate: float, gradient: float, state: Any, j: int, number: int) -> float:
        state[0, j] = self.beta1 * state[0, j] + (1 - self.beta1) * gradient
        state[1, j] = self.beta2 * state[1, j] + (1 - self.beta2) * gradient * gradient
        # The corrections do not depend on j, so the compiler lifts them out of the loop.
        mean_correction = 1 / (1 - exp(number * log(self.beta1)))
        square_correction = 1 / (1 - exp(number * log(self.beta2)))
        root = math.sqrt(state[1, j] * square_correction)
        return rate * mean_correction * state[0, j] / (root + self.eps)


RULES = {
    rule.__name__.lower(): rule for rule in (Plain, Momentum, Nesterov, AdaGrad, RMSProp, Adam)
}


def as_rule(update: Any) -> Any:
    """The rule that `update` names or is, with checked float settings."""
    if isinstance(update, str) and update in RULES:
        return RULES[update]()
    if type(update) not in RULES.values():
        raise ValueError(
            f"update must be one of {list(RULES)} or a rule from fastgd.updates; got {update!r}."
        )
    for name, value in update._asdict().items():
        if not (0 < value < math.inf if name == "eps" else 0 <= value < 1):
            allowed = "positive" if name == "eps" else "at least 0 and below 1"
            raise ValueError(f"update: {name} must be {allowed}; got {update!r}.")
    return type(update)(*map(float, update))
