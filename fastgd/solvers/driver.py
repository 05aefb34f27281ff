"""The one loop over epochs: history, stopping, callbacks and the progress bar."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Step(NamedTuple):
    """What a strategy yields after each epoch."""

    loss: float
    theta: Callable[[], np.ndarray]  # on demand, and only until the next epoch starts
    verdict: str | None = None  # "converged", "separable" or "stalled"


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    tol: float | None
    target_loss: float | None = None
    callback: Callable[[int, float, np.ndarray], Any] | None = None
    validate: Callable[[np.ndarray], float] | None = None
    patience: int = 5
    verbose: bool = False


@dataclass
class Outcome:
    theta: np.ndarray = field(default_factory=lambda: np.empty(0))
    reason: str = "max_iter"
    curve: list[float] = field(default_factory=list)
    validation_curve: list[float] = field(default_factory=list)
    start_value: float = math.inf  # F at the start, where a strategy might end above it


def _progress_bar(stopping: Stopping) -> Any:
    if not stopping.verbose:
        return contextlib.nullcontext()
    from tqdm.auto import tqdm  # a noticeable share of start-up

    return tqdm(total=stopping.max_iter, unit="epoch")


def drive(steps: Iterator[Step], stopping: Stopping) -> Outcome:
    """Take epochs from an endless strategy until there is a reason to stop."""
    outcome = Outcome()
    best_loss, best_epoch, best_theta = math.inf, 0, None
    with _progress_bar(stopping) as bar:
        for epoch, step in zip(range(1, stopping.max_iter + 1), steps, strict=False):
            outcome.curve.append(step.loss)
            if bar is not None:
                bar.set_postfix(loss=f"{step.loss:.6g}", refresh=False)
                bar.update()
            reason = step.verdict if stopping.tol is not None else None
            if stopping.validate is not None:
                theta = step.theta()
                outcome.validation_curve.append(stopping.validate(theta))
                if outcome.validation_curve[-1] < best_loss:
                    best_loss, best_epoch, best_theta = outcome.validation_curve[-1], epoch, theta
                elif epoch - best_epoch >= stopping.patience:
                    reason = "validation"
            if stopping.target_loss is not None and step.loss <= stopping.target_loss:
                reason = "converged" if reason == "converged" else "target_loss"
            if stopping.callback is not None and stopping.callback(epoch, step.loss, step.theta()):
                reason = "converged" if reason == "converged" else "callback"
            if reason is not None:
                outcome.reason = reason
                break
    outcome.theta = step.theta()
    if best_theta is not None and best_epoch != epoch:
        outcome.theta = best_theta
        if outcome.reason in ("converged", "separable", "stalled"):  # true of a later epoch only
            outcome.reason = "validation"
    return outcome
