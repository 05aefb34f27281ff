"""The textbook loops in plain vectorised NumPy, to read and to check the compiled ones against.

Nothing here comes from the rest of fastgd, and nothing checks its input. All three loops minimise

    weighted mean of loss(y, x.w + b) + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|_2^2)

Start reading at `loops.py`.

Examples
--------
>>> from fastgd import reference
>>> fit = reference.descend([[0.0], [1.0], [2.0]], [1, 3, 5], learning_rate=0.5, max_iter=200)
>>> fit.coef.round(6), round(fit.intercept, 6)
(array([2.]), 1.0)
"""

from .fitting import Fit, descend
from .losses import (
    Array,
    Custom,
    Gamma,
    Huber,
    Logistic,
    Loss,
    OneVsRest,
    Poisson,
    Softmax,
    Squared,
    SquaredHinge,
    Tweedie,
)
from .schedules import Constant, Cosine, Exponential, InverseScaling, Schedule
from .updates import AdaGrad, Adam, Momentum, Nesterov, Plain, RMSProp, Rule, State

__all__ = [
    "AdaGrad",
    "Adam",
    "Array",
    "Constant",
    "Cosine",
    "Custom",
    "Exponential",
    "Fit",
    "Gamma",
    "Huber",
    "InverseScaling",
    "Logistic",
    "Loss",
    "Momentum",
    "Nesterov",
    "OneVsRest",
    "Plain",
    "Poisson",
    "RMSProp",
    "Rule",
    "Schedule",
    "Softmax",
    "Squared",
    "SquaredHinge",
    "State",
    "Tweedie",
    "descend",
]
