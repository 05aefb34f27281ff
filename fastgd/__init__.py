"""Gradient descent on large data.

Give a learning rate and you get the textbook algorithm, step for step. Give none and you get the
optimum, on raw data.
"""

import importlib
import sys
from typing import Any

from fastgd import reference
from fastgd.comparison import compare
from fastgd.errors import DivergenceError
from fastgd.functions import directional_derivative, gradient, minimize
from fastgd.models.classification import CustomClassifier, LinearSVC, LogisticRegression
from fastgd.models.regression import (
    CustomRegression,
    HuberRegression,
    LinearRegression,
    PoissonRegression,
    TweedieRegression,
)
from fastgd.parts import losses, schedules, updates
from fastgd.sweep import sweep_learning_rates

__all__ = [
    "CustomClassifier",
    "CustomRegression",
    "DivergenceError",
    "HuberRegression",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "PoissonRegression",
    "TweedieRegression",
    "compare",
    "directional_derivative",
    "gradient",
    "losses",
    "minimize",
    "reference",
    "schedules",
    "sweep_learning_rates",
    "updates",
]


def _publish() -> None:
    """Make pickles name classes by their public paths, which stay when files move."""
    for name in __all__:
        if isinstance(member := globals()[name], type):
            member.__module__ = __name__
    for module in (losses, schedules, updates):
        path = f"{__name__}.{module.__name__.rpartition('.')[2]}"
        sys.modules[path] = module
        for name in module.__all__:
            if isinstance(member := getattr(module, name), type):
                member.__module__ = path


_publish()


def __getattr__(name: str) -> Any:
    if name == "plot":  # it needs matplotlib
        return importlib.import_module("fastgd.plot")
    raise AttributeError(f"module 'fastgd' has no attribute {name!r}")
