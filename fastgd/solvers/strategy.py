"""Which strategy runs a fit, and what it leaves for `partial_fit` to go on from."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastgd.errors import DivergenceError
from fastgd.solvers.driver import Outcome, Step, Stopping, drive
from fastgd.solvers.full_batch import FullBatch
from fastgd.solvers.objective import Objective
from fastgd.solvers.past import Past, widen
from fastgd.solvers.reduced import ReducedDescent
from fastgd.solvers.stream import absorb_chunk
from fastgd.solvers.textbook import Batching, Diverged, Textbook, safe_rate


class Settings(NamedTuple):
    batching: Batching
    schedule: Any  # None for "auto"
    rule: Any
    tol: float | None
    polish: bool  # whether a small problem is solved to rounding


def solve(
    objective: Objective, settings: Settings, start: Any, stopping: Stopping, weight: float
) -> tuple[Outcome, dict[str, Any]]:
    """A whole fit to rows of total `weight`, and plain data that sums up what it has seen."""
    if settings.schedule is not None:
        return _run_textbook(objective, settings, start, stopping, {"weight": weight})
    n_columns = objective.data.n_columns
    data, kept = objective.data.without_empty_columns()
    if kept is not None:
        objective, start = (
            replace(objective, data=data),
            None if start is None else start[np.append(kept, -1)],
        )
    fit: Any
    if settings.batching.size is None:
        fit = FullBatch(objective, start, settings.tol or 0.0, settings.polish)
    else:
        fit = ReducedDescent(objective, start, settings.tol or 0.0, settings.batching)
    outcome = drive(iter(fit) if kept is None else _widened(fit, kept, n_columns), stopping)
    solver = getattr(fit, "solver", fit)
    objective.require_visible(solver.point)
    past = solver.past().times(weight)
    past = past if kept is None else widen(past, kept, n_columns)
    return outcome, {"weight": weight, "past": tuple(past)}


def solve_chunk(
    objective: Objective, settings: Settings, start: Any, seen: dict[str, Any], weight: float
) -> tuple[Outcome, dict[str, Any]]:
    """Go on from `seen` with one more chunk. `seen` is left as it is."""
    total = seen.get("weight", 0.0) + weight
    if settings.schedule is not None:
        return _run_textbook(
            objective,
            settings._replace(tol=None),
            start,
            Stopping(1, None),
            {**seen, "weight": total},
        )
    past = Past(*seen["past"]) if "past" in seen else None
    theta, past, value = absorb_chunk(
        objective, start, past, weight, weight if past is None else total
    )
    return Outcome(theta, curve=[value]), {"weight": total, "past": tuple(past)}


def _run_textbook(
    objective: Objective, settings: Settings, start: Any, stopping: Stopping, seen: dict[str, Any]
) -> tuple[Outcome, dict[str, Any]]:
    batching, schedule, rule, tol, _ = settings
    batching = batching._replace(seed=seen.get("seed", batching.seed))
    solver = Textbook(
        objective,
        np.zeros(objective.shape) if start is None else start,
        tol,
        batching,
        schedule,
        rule,
    )
    solver.resume(seen)
    try:
        outcome = drive(iter(solver), stopping)
    except Diverged as error:
        raise DivergenceError(
            error.args[0], schedule.rate, safe_rate(objective, batching.size)
        ) from None
    outcome.start_value = solver.start_value
    return outcome, {"weight": seen["weight"], **solver.progress()}


def _widened(solver: Any, kept: np.ndarray, n_columns: int) -> Iterator[Step]:
    def whole(narrow: Any) -> np.ndarray:
        theta = np.zeros((n_columns + 1, solver.objective.shape[1]))
        theta[np.append(kept, -1)] = narrow()
        return theta

    return (step._replace(theta=partial(whole, step.theta)) for step in solver)
