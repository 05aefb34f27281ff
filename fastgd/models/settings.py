"""A model's parameters, checked and put in the form that the solvers take."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastgd.parts.schedules import as_schedule
from fastgd.parts.updates import Plain, as_rule
from fastgd.solvers.strategy import Settings
from fastgd.solvers.textbook import Batching

_DEFAULT_TOLERANCES = {"batch": 1e-6, "minibatch": 1e-4, "sgd": 1e-3}


def require_number(
    name: str,
    value: Any,
    low: float,
    high: float = math.inf,
    kind: type = Real,
    above: bool = False,
) -> None:
    number: Any = value
    kinds = (int, float, kind) if kind is Real else (int, kind)  # an abstract one is slow to test
    is_number = isinstance(value, kinds) and not isinstance(value, bool)
    if not (is_number and low <= number <= high and abs(number) < math.inf) or (
        above and number == low
    ):
        noun = "an integer" if kind is Integral else "a finite number"
        bounds = (
            f"from {low} to {high}"
            if high < math.inf
            else f"{'above' if above else 'of at least'} {low}"
        )
        raise ValueError(
            f"{name} must be {noun}{f' {bounds}' if low > -math.inf else ''}; got {value!r}."
        )


def _require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {choices}; got {value!r}.")


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_settings(model: Any) -> Settings:
    _require_choice("method", model.method, tuple(_DEFAULT_TOLERANCES))
    _require_choice("sampling", model.sampling, ("shuffle", "replace", "sequential"))
    for name in ("batch_size", "max_iter", "n_iter_no_change"):
        require_number(name, getattr(model, name), 1, kind=Integral)
    require_number("l1_ratio", model.l1_ratio, 0, 1)
    tol = _DEFAULT_TOLERANCES[model.method] if _is_auto(model.tol) else model.tol
    for name, value, low in (
        ("alpha", model.alpha, 0),
        ("tol", tol, 0),
        ("target_loss", model.target_loss, -math.inf),
    ):
        if value is not None:
            require_number(name, value, low)
    for name in ("fit_intercept", "warm_start"):
        if not isinstance(getattr(model, name), bool | np.bool_):
            raise ValueError(f"{name} must be True or False; got {getattr(model, name)!r}.")
    if model.n_jobs is not None and (not isinstance(model.n_jobs, Integral) or model.n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {model.n_jobs!r}.")
    if model.callback is not None and not callable(model.callback):
        raise ValueError(f"callback must be None or a function; got {model.callback!r}.")

    schedule = None if _is_auto(model.learning_rate) else as_schedule(model.learning_rate)
    rule = as_rule(model.update)
    if not isinstance(rule, Plain):
        if schedule is None:
            raise ValueError(
                f"update={model.update!r} needs an explicit learning_rate. "
                'Give one, or use update="plain".'
            )
        if model.l1_ratio > 0 and model.alpha != 0:
            raise ValueError(
                f"update={model.update!r} does not work with an L1 penalty. "
                'Use update="plain" or l1_ratio=0.'
            )
    size = {"batch": None, "minibatch": int(model.batch_size), "sgd": 1}[model.method]
    seed = 0 if size is None else draw_seed(model.random_state)
    return Settings(Batching(size, model.sampling, seed), schedule, rule, tol, _is_auto(model.tol))


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        require_number("random_state", random_state, 0, kind=Integral)
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(1 << 31))
    return int(check_random_state(random_state).randint(1 << 31))
