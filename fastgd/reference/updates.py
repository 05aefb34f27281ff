"""Update rules, with PyTorch's formulas: each turns a gradient g into what the rate multiplies."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .losses import Array

State = defaultdict[str, Any]
#: (gradient, running values that start at 0, update number from 1) -> the direction
Rule = Callable[[Array, State, int], Array]


@dataclass(frozen=True)
class Plain:
    """Step along g."""

    def __call__(self, g: Array, state: State, number: int) -> Array:
        return g


@dataclass(frozen=True)
class Momentum:
    """Step along v = momentum * v + g.

    Parameters
    ----------
    momentum : float, default=0.9
        The share of the velocity that is kept, at least 0 and below 1.
    """

    momentum: float = 0.9

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["v"] = self.momentum * state["v"] + g
        return state["v"]


@dataclass(frozen=True)
class Nesterov:
    """Step along g + momentum * v, after v = momentum * v + g.

    Parameters
    ----------
    momentum : float, default=0.9
        The share of the velocity that is kept, at least 0 and below 1.
    """

    momentum: float = 0.9

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["v"] = self.momentum * state["v"] + g
        return g + self.momentum * state["v"]


@dataclass(frozen=True)
class AdaGrad:
    """Divide g by the root of the sum of g² so far.

    Parameters
    ----------
    eps : float, default=1e-10
        Keeps the divisor positive.
    """

    eps: float = 1e-10

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["s"] = state["s"] + g**2
        return g / (np.sqrt(state["s"]) + self.eps)


@dataclass(frozen=True)
class RMSProp:
    """Divide g by the root of a running mean of g².

    Parameters
    ----------
    decay : float, default=0.99
        The share of the running mean that is kept, at least 0 and below 1.
    eps : float, default=1e-8
        Keeps the divisor positive.
    """

    decay: float = 0.99
    eps: float = 1e-8

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["s"] = self.decay * state["s"] + (1 - self.decay) * g**2
        return g / (np.sqrt(state["s"]) + self.eps)


@dataclass(frozen=True)
class Adam:
    """Divide a running mean of g by the root of one of g², both corrected for starting at 0.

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

    def __call__(self, g: Array, state: State, number: int) -> Array:
        state["m"] = self.beta1 * state["m"] + (1 - self.beta1) * g
        state["s"] = self.beta2 * state["s"] + (1 - self.beta2) * g**2
        mean, square = state["m"] / (1 - self.beta1**number), state["s"] / (1 - self.beta2**number)
        return mean / (np.sqrt(square) + self.eps)


RULES: dict[str, Rule] = {
    type(rule).__name__.lower(): rule
    for rule in (Plain(), Momentum(), Nesterov(), AdaGrad(), RMSProp(), Adam())
}
