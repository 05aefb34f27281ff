"""Derivatives of any function, and descent on it."""

from fastgd.functions.derivatives import directional_derivative, gradient
from fastgd.functions.multistart import minimize

__all__ = ["directional_derivative", "gradient", "minimize"]
