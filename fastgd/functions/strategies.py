"""Each way of stepping: the state behind its loop, and how it goes on after stopping too soon."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgd.functions import loops
from fastgd.functions.loops import RELATIVE_STEP, Walk
from fastgd.functions.neighbourhood import Finding
from fastgd.functions.objective import private_zeros
from fastgd.jit import kernel
from fastgd.parts.schedules import Schedule

MOST_VARIABLES_FOR_SHAPE = 100  # learning n² numbers takes more tries than a larger search has

_compiled = functools.cache(kernel)


class Strategy:
    """Steps on one objective from one start. A `tol` of None means that no step is negligible."""

    jumps = False  # whether it moves to a lower point that a survey has found
    negligible_over_tol: float

    def __init__(self, objective: Any, walk: Walk, tol: float | None) -> None:
        self.objective, self.walk = objective, walk
        self.negligible = -1.0 if tol is None else float(tol * self.negligible_over_tol)

    def advance(self, path: np.ndarray, steps_before: int) -> tuple[int, int, int]:
        """Try up to one step per row of `path`, and return what the loop returns."""
        raise NotImplementedError

    def resume(self, finding: Finding) -> bool:
        """Get ready to go on, now that a lower point is known. False if that is of no use."""
        raise NotImplementedError

    def _run(self, loop: Callable[..., Any], path: np.ndarray, *state: Any) -> tuple[int, int, int]:
        chosen = _compiled(loop) if isinstance(self.objective, tuple) else loop
        return chosen(self.objective, self.walk, path, self.negligible, *state)


class Textbook(Strategy):
    """An explicit rate and an update rule, and nothing else."""

    negligible_over_tol = 1e-2

    def __init__(self, *common: Any, schedule: Schedule, rule: Any) -> None:
        super().__init__(*common)
        self.schedule, self.rule, size = schedule, rule, self.walk.x.size
        self.state = private_zeros(rule.n_states * size).reshape(rule.n_states, size)

    def advance(self, path: np.ndarray, steps_before: int) -> tuple[int, int, int]:
        rates = self.schedule(np.arange(steps_before, steps_before + len(path)))
        state = (RELATIVE_STEP, self.rule, self.state, rates, steps_before)
        return self._run(loops.textbook_steps, path, *state)

    def resume(self, finding: Finding) -> bool:
        self.negligible /= 4
        return self.negligible > 1e-18  # below the last place of x


class Spectral(Strategy):
    """Gradient steps that find their own rate."""

    jumps = True
    negligible_over_tol = 1e-6

    def __init__(self, *common: Any) -> None:
        super().__init__(*common)
        self.negligible = max(self.negligible, 1e-17)  # the line search must end
        # Numerical slopes that stall may suffer from truncation or from rounding: try both cures.
        self.factors = itertools.cycle([1e-2, 1e2, 1e-4, 1.0])
        self.relative_step = RELATIVE_STEP

    def advance(self, path: np.ndarray, steps_before: int) -> tuple[int, int, int]:
        scratch = [private_zeros(size) for size in (10, 5, self.walk.x.size, self.walk.x.size)]
        return self._run(loops.spectral_steps, path, self.relative_step, *scratch)

    def resume(self, finding: Finding) -> bool:
        self.relative_step = RELATIVE_STEP * next(self.factors)
        return True


class RandomSearch(Strategy):
    """Steps in random directions, whose length follows how often they succeed.

    A direction is `shape` times one drawn evenly from the sphere. As in CMA-ES, the shape
    stretches along good tries and shrinks along bad ones, until it fits the valley.
    """

    negligible_over_tol = 1e-3

    def __init__(self, *common: Any, length: float | None, rng: np.random.Generator) -> None:
        super().__init__(*common)
        x = self.walk.x
        self.length = private_zeros(1)
        self.length[0] = length or 0.1 * np.maximum(np.abs(x), self.walk.unit).max()
        self.shape = np.eye(x.size) if 1 < x.size <= MOST_VARIABLES_FOR_SHAPE else None
        self.rng = rng

    def advance(self, path: np.ndarray, steps_before: int) -> tuple[int, int, int]:
        size = self.walk.x.size
        batch = 16 + 4 * size
        path = path[:batch]
        draws = self.rng.standard_normal((len(path), size))
        draws /= np.sqrt(np.einsum("ij,ij->i", draws, draws))[:, None]
        directions = draws if self.shape is None else draws @ self.shape.T
        rises = np.empty(len(path))
        tried, kept, ending = self._run(loops.random_steps, path, directions, self.length, rises)
        if self.shape is not None and tried == batch and rises.any():
            self._reshape(draws[np.argsort(rises, kind="stable")])
        return tried, kept, ending

    def _reshape(self, ranked: np.ndarray) -> None:
        """Learn from draws in order, from the best to the worst."""
        weights = np.linspace(1, -1, len(ranked)) ** 3
        rate = 1.6 / (self.walk.x.size + 4)  # much faster, and noise makes the shape collapse
        self.shape += rate * (self.shape @ ranked.T * weights) @ ranked
        longest = np.linalg.norm(self.shape, axis=1).max()
        self.shape /= longest  # so that `length` stays a bound on any variable's move
        self.length[0] *= longest

    def resume(self, finding: Finding) -> bool:
        self.length[0] = np.linalg.norm(finding.point - self.walk.x)
        self.negligible /= 2
        return True
