"""`minimize`: check the settings, descend from each start, and pick the best."""

import math
import threading
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult
from scipy.stats import qmc

from fastgd.data.threads import Threads
from fastgd.functions.descent import descend
from fastgd.functions.loops import FAR, MOST_STORED, Walk
from fastgd.functions.objective import Function, as_point, objective_maker, private_zeros
from fastgd.functions.strategies import RandomSearch, Spectral, Strategy, Textbook
from fastgd.parts.schedules import Constant, as_schedule
from fastgd.parts.updates import Plain, as_rule

DEFAULT_TOL = {"gradient": 1e-6, "random": 1e-4}


def minimize(
    f: Function,
    x0: ArrayLike,
    *,
    grad: Function | None = None,
    method: str = "gradient",
    learning_rate: Any = "auto",
    update: Any = "plain",
    starts: ArrayLike = 1,
    bounds: Any = None,
    max_iter: int | None = None,
    tol: float | str | None = "auto",
    random_state: Any = None,
    n_jobs: int | None = None,
) -> OptimizeResult:
    """Find a minimum of `f` by gradient descent or by random search.

    Parameters
    ----------
    f : callable
        Takes a vector (a number, if `x0` is one) and returns a number. If `f` is a Numba
        function, and so is `grad` when given, the loop is compiled with them.
    x0 : float or array-like of shape (n,)
        The first start. It is moved inside the bounds.
    grad : callable, optional
        The gradient of `f`. The default is central differences.
    method : {"gradient", "random"}
        "gradient" does ``x -= rate * gradient``. "random" tries a step in a random direction
        and keeps it only if f falls.
    learning_rate : "auto", float or schedule
        A number or a schedule gives the textbook algorithm, and "auto" finds a rate for each
        step. For "random", a number is the length of the first step.
    update : str or rule, default "plain"
        An update rule such as "momentum" or "adam", for gradient steps at an explicit rate.
    starts : int or array-like of shape (k, n), default 1
        The number of starts: `x0`, and the rest spread over `bounds`. Or points to start from
        besides `x0`.
    bounds : sequence of (low, high), one such pair for all, or scipy.optimize.Bounds, optional
        None or an infinity leaves a side open. `f` is never called outside the bounds.
    max_iter : int, optional
        Steps per start. The default is 100,000, or fewer if the path would pass 200 MB.
    tol : "auto", float or None
        Stop within about this distance of a minimum (a thousandth of it relative to x, where
        that is more). "auto" is 1e-6, or 1e-4 for "random", and less for a variable on a much
        smaller scale than 1. With None, an explicit rate or random search takes exactly
        `max_iter` steps.
    random_state : int, Generator or RandomState, optional
        Seeds the starts and the random directions.
    n_jobs : int, optional
        Threads for the starts of a Numba function. It changes no bit of the result.

    Returns
    -------
    scipy.optimize.OptimizeResult
        The run that ended lowest, with `x`, `fun`, `success`, `status`, `message`, `nit`, `nfev`
        and `njev`, and also:

        path, fun_path
            The points visited, one per row from the start to `x`, and f at each.
        reason
            `status` as a word: "minimum" (0, the only success), "max_iter" (1), "flat" (2),
            "diverged" (3), "non_finite" (4) or "stalled" (5).
        takes_scalar
            Whether `f` takes a number. As in SciPy, `x` is a vector even then.
        runs
            The result of every start, in the order of the starts.

    Examples
    --------
    >>> result = minimize(lambda v: (v[0] - 1) ** 2 + 10 * (v[1] + 2) ** 2, [0, 0])
    >>> result.reason, result.x.round(4)
    ('minimum', array([ 1., -2.]))
    """
    if not (isinstance(method, str) and method in DEFAULT_TOL):
        raise ValueError(f'method must be "gradient" or "random"; got {method!r}.')
    if not (n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    first = as_point(x0, "x0")
    lower, upper = _as_bounds(bounds, first.size)
    step_limit = _step_limit(max_iter, first.size)
    distance = _as_distance(tol, DEFAULT_TOL[method])
    rng = _as_generator(random_state)
    points = np.clip(_starting_points(first, starts, lower, upper, rng), lower, upper)
    # A stream per start, so that the order in which threads run them does not matter.
    make_strategy = _strategy_maker(method, learning_rate, update, int(rng.integers(2**63)))
    takes_scalar = np.ndim(x0) == 0
    make_objective, is_compiled = objective_maker(f, grad, points[0], takes_scalar)
    unit = np.where(lower < upper, np.minimum(upper - lower, 1.0), 1.0)
    cancelled = threading.Event()

    def run(index: int) -> OptimizeResult:
        x, slopes, trial = (private_zeros(first.size) for _ in range(3))
        x[:] = points[index]
        horizon = FAR * max(float(np.abs(x).max()), 1.0)
        walk = Walk(x, private_zeros(1), lower, upper, unit.copy(), horizon, slopes, trial)
        strategy = make_strategy(index, make_objective(), walk, None if tol is None else distance)
        result = descend(strategy, step_limit, distance, tol == "auto", cancelled)
        return OptimizeResult(result, takes_scalar=takes_scalar)

    # Python functions would only queue for the interpreter, and may not be thread-safe.
    with Threads(n_jobs if is_compiled and len(points) > 1 else 1) as threads:
        try:
            runs = threads.map(run, range(len(points)))
        finally:
            cancelled.set()  # after an error or Ctrl-C, the other threads stop too
    return OptimizeResult(_best(runs), runs=runs)


def _best(runs: list[OptimizeResult]) -> OptimizeResult:
    """The lowest run; of those that tie to rounding, one that found a minimum."""
    lowest = min(runs, key=lambda run: run.fun if math.isfinite(run.fun) else math.inf)
    ties = [run for run in runs if run.success and run.fun <= lowest.fun + 1e-14 * abs(lowest.fun)]
    return min(ties, key=lambda run: run.fun, default=lowest)


def _strategy_maker(
    method: str, learning_rate: Any, update: Any, seed: int
) -> Callable[..., Strategy]:
    rule = as_rule(update)
    is_auto = isinstance(learning_rate, str) and learning_rate == "auto"
    schedule = None if is_auto else as_schedule(learning_rate)
    if method == "random":
        if not (schedule is None or isinstance(schedule, Constant)):
            raise ValueError('method="random" adapts its step: give learning_rate as a number.')
        length = None if schedule is None else float(schedule.rate)
        return lambda index, *common: RandomSearch(
            *common, length=length, rng=np.random.default_rng([seed, index])
        )
    if schedule is not None:
        return lambda index, *common: Textbook(*common, schedule=schedule, rule=rule)
    if not isinstance(rule, Plain):
        raise ValueError(f'update={update!r} needs an explicit learning_rate in place of "auto".')
    return lambda index, *common: Spectral(*common)


def _as_bounds(bounds: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    if bounds is None:
        return np.full(size, -math.inf), np.full(size, math.inf)
    if isinstance(bounds, Bounds):
        bounds = np.column_stack([bounds.lb, bounds.ub])
    try:
        pairs = np.array(bounds, dtype=object, ndmin=2)
        if pairs.shape[1:] != (2,):
            raise ValueError
        pairs = np.broadcast_to(pairs, (size, 2))
        lower = np.array([-math.inf if low is None else float(low) for low in pairs[:, 0]])
        upper = np.array([math.inf if high is None else float(high) for high in pairs[:, 1]])
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be a (low, high) pair for each of the {size} variables; got {bounds!r}."
        ) from None
    if not ((lower <= upper) & (lower < math.inf) & (upper > -math.inf)).all():
        raise ValueError(f"bounds must have low <= high, and no NaN; got {bounds!r}.")
    return lower, upper


def _starting_points(
    first: np.ndarray, starts: Any, lower: np.ndarray, upper: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if np.ndim(starts) > 0:
        others = [as_point(point, "starts") for point in starts]
        if any(point.size != first.size for point in others):
            raise ValueError(f"starts must be points of {first.size} variables, as x0 is.")
        return np.array([first, *others])
    if not (isinstance(starts, Integral) and int(starts) >= 1):
        raise ValueError(f"starts must be a positive integer or a list of points; got {starts!r}.")
    if starts == 1:
        return first[None]
    if not np.isfinite(upper - lower).all():
        raise ValueError("starts above 1 needs finite bounds to draw the points from.")
    # A Latin hypercube leaves no long stretch of any variable without a start.
    fractions = qmc.LatinHypercube(first.size, seed=rng).random(int(starts) - 1)
    return np.vstack([first, lower + fractions * (upper - lower)])


def _step_limit(max_iter: Any, size: int) -> int:
    if max_iter is None:
        return max(min(100_000, MOST_STORED // size), 100)
    if not (isinstance(max_iter, Integral) and int(max_iter) >= 0):
        raise ValueError(f"max_iter must be an integer, at least 0; got {max_iter!r}.")
    return int(max_iter)


def _as_distance(tol: Any, default: float) -> float:
    if tol is None or (isinstance(tol, str) and tol == "auto"):
        return default
    if not (isinstance(tol, Real) and 0 < float(tol) < math.inf):
        raise ValueError(f'tol must be "auto", a positive number or None; got {tol!r}.')
    return float(tol)


def _as_generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be None, a seed or a NumPy generator; got {random_state!r}."
        ) from None
