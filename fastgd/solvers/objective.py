"""F: the weighted mean loss plus the penalty, as a function of `theta[column, output]`."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastgd.data.dataset import Dataset
from fastgd.parts.multiclass import OneVsRest, Softmax

SMALL_PROBLEM = 100_000  # rows x columns
_FAINTEST = 1e-140


class NonFiniteStart(ArithmeticError):
    """F or its gradient is not finite where a fit starts. Any NaN or infinity in X does this."""


class VanishingValues(ArithmeticError):
    """The squares of a column, or of y, underflow."""


def require_no_overflow(squares: np.ndarray) -> None:
    if not math.isfinite(squares.sum()):
        raise NonFiniteStart


class Point(NamedTuple):
    """F at `theta`. The gradient includes the L2 penalty but not the L1."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: Any
    findings: Any


@dataclass(frozen=True)
class Objective:
    data: Dataset
    loss: Any
    l1: float
    l2: float
    fit_intercept: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.n_columns + 1, self.data.n_outputs

    @property
    def is_small(self) -> bool:
        return self.data.n_rows * self.data.n_columns <= SMALL_PROBLEM

    @property
    def is_quadratic(self) -> bool:
        return getattr(self.loss, "quadratic", False)

    @property
    def is_smooth(self) -> bool:
        return getattr(getattr(self.loss, "binary", self.loss), "smooth", False)

    @property
    def is_softmax(self) -> bool:
        return isinstance(self.loss, Softmax)

    def without_class_shift(self, theta: np.ndarray) -> np.ndarray:
        """In place. Adding a number to every class's coefficient only raises an L2 penalty."""
        if self.is_softmax and not self.l1:
            theta -= (theta @ np.full(theta.shape[1], 1 / theta.shape[1]))[:, None]
        return theta

    def penalty(self, coef: np.ndarray) -> float:
        ridge = 0.5 * self.l2 * float(np.vdot(coef, coef)) if self.l2 else 0.0
        return ridge + (self.l1 * float(np.abs(coef).sum()) if self.l1 else 0.0)

    def at(self, theta: np.ndarray, survey: Any = None) -> Point:
        """One pass over the data. The value is infinite unless everything is finite."""
        loss, gradient, curvature, findings = self.data.evaluate(self.loss, theta, survey)
        value = loss + self.penalty(theta[:-1])
        if not math.isfinite(value + gradient.sum()):
            value = math.inf
        if self.l2:
            gradient[:-1] += self.l2 * theta[:-1]
        if not self.fit_intercept:
            gradient[-1] = 0.0
        return Point(theta, value, gradient, curvature, findings)

    def first_point(self, theta: np.ndarray, survey: Any = None) -> Point:
        point = self.at(theta, survey)
        if point.value == math.inf:
            raise NonFiniteStart
        return point

    def require_visible(self, point: Point) -> None:
        """A column whose squares underflow would pass for a constant one."""
        if self._vanishes(point) and self._vanishes(self.at(self.constant_model)):
            raise VanishingValues

    def _vanishes(self, point: Point) -> bool:
        slopes = np.abs(point.gradient[:-1])
        if self.l1 or self.l2:  # which hold such a column at zero anyway
            return bool(0 < slopes.max() < _FAINTEST and point.value < _FAINTEST)
        return bool(((slopes > 0) & (slopes < _FAINTEST)).any())

    @cached_property
    def constant_model(self) -> np.ndarray:
        theta = np.zeros(self.shape)
        if self.fit_intercept:
            means = self.data.target_means()
            if self.is_softmax:
                theta[-1] = np.log(np.maximum(means, 1e-16))
                theta[-1] -= theta[-1].mean()
            elif isinstance(self.loss, OneVsRest):
                theta[-1] = [_best_constant(self.loss.binary, 2 * share - 1) for share in means]
            else:
                theta[-1] = _best_constant(self.loss, means[0])
        return theta

    @cached_property
    def proof_of_separation(self) -> float:
        """An F below this has every row on its right side, so F falls for ever: no optimum."""
        if self.l1 or self.l2 or not getattr(self.loss, "needs_separation", False):
            return -math.inf
        return 0.5 * math.log(2) * self.data.lightest_weight() / self.data.n_rows


def _best_constant(loss: Any, mean: float) -> float:
    return loss.start(mean) if hasattr(loss, "start") else 0.0
