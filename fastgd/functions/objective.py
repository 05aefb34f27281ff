"""A user's function behind the two methods that the loops call, in Python or compiled."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import is_jitted

from fastgd.jit import part, with_runtime

Function = Callable[[Any], Any]


def as_point(x: Any, name: str) -> np.ndarray:
    """A checked float64 vector, which is a copy of `x`."""
    try:
        point = np.array(x, ndmin=1)
        if np.iscomplexobj(point):
            raise TypeError
        point = point.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold real numbers; got {x!r}.") from None
    if point.ndim != 1 or point.size == 0:
        raise ValueError(f"{name} must be a number or a non-empty vector; got shape {point.shape}.")
    if not np.isfinite(point).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return point


def private_zeros(size: int, dtype: Any = np.float64) -> np.ndarray:
    """Zeros on cache lines of their own. Threads that write to one line take turns at it."""
    return np.zeros(size + 32, dtype)[16:-16]


def _as_number(value: Any) -> float:
    if isinstance(value, float):
        return value
    if value is None or np.size(value) != 1 or np.iscomplexobj(value):
        raise ValueError(f"f must return one real number; got {value!r}.")
    return float(np.asarray(value).item())


class PythonObjective:
    """Any callable. `calls` counts the calls of `f` and of `grad`."""

    def __init__(self, f: Function, grad: Function | None, takes_scalar: bool) -> None:
        if not callable(f):
            raise ValueError(f"f must be a function; got {f!r}.")
        if not (grad is None or callable(grad)):
            raise ValueError(f"grad must be a function or None; got {grad!r}.")
        self.f = f
        self.grad: Any = grad
        self.takes_scalar = takes_scalar
        self.has_gradient = grad is not None
        self.calls = [0, 0]

    def argument(self, x: np.ndarray) -> Any:
        return x[0] if self.takes_scalar else x.copy()  # the function may keep it or write to it

    def value_at(self, x: np.ndarray) -> float:
        self.calls[0] += 1
        try:
            return _as_number(self.f(self.argument(x)))
        except OverflowError:  # `math` raises where NumPy and Numba give infinity
            return math.inf

    def gradient_at(self, x: np.ndarray, out: np.ndarray) -> None:
        self.calls[1] += 1
        try:
            slopes = self.grad(self.argument(x))
        except OverflowError:
            slopes = np.full(x.size, math.inf)
        if slopes is None or np.size(slopes) != x.size:
            raise ValueError(f"grad must return {x.size} numbers, as x0 has; got {slopes!r}.")
        out[:] = np.ravel(slopes)


def objective_maker(
    f: Function, grad: Function | None, x: np.ndarray, takes_scalar: bool
) -> tuple[Callable[[], Any], bool]:
    """A function that makes an objective with its own counts, and whether that is compiled."""
    plain = PythonObjective(f, grad, takes_scalar)
    if not (is_jitted(f) and (grad is None or is_jitted(grad))):
        return functools.partial(PythonObjective, f, grad, takes_scalar), False

    # A first call from Python checks the results, and compiles each function with its own flags:
    # one that is first compiled under a kernel inherits the kernel's.
    plain.value_at(x)
    if grad is not None:
        plain.gradient_at(x, np.empty_like(x))
    value_ndim, slopes_ndim = np.ndim(f(plain.argument(x))), np.ndim((grad or f)(plain.argument(x)))
    compiled = _compiled_class(f, grad, takes_scalar, value_ndim > 0, slopes_ndim > 0)
    return lambda: compiled(private_zeros(2, np.int64), grad is not None), True


@functools.cache
def _compiled_class(
    f: Function, grad: Any, takes_scalar: bool, value_is_vector: bool, slopes_are_vector: bool
) -> type:
    """A part for this pair of functions, so that the loops inline them."""
    argument = with_runtime((lambda x: x[0]) if takes_scalar else (lambda x: x))
    value = with_runtime(
        (lambda x: float(f(argument(x))[0])) if value_is_vector else lambda x: float(f(argument(x)))
    )

    def copy_vector(x: np.ndarray, out: np.ndarray) -> None:
        slopes = grad(argument(x))
        if len(slopes) != out.size:
            raise ValueError("grad must return as many numbers as x0 has.")
        for j in range(out.size):
            out[j] = slopes[j]

    def copy_number(x: np.ndarray, out: np.ndarray) -> None:
        out[0] = grad(argument(x))

    copy_slopes = copy_vector if slopes_are_vector else copy_number
    fill = with_runtime((lambda x, out: None) if grad is None else copy_slopes)

    @part
    class CompiledObjective(NamedTuple):
        calls: np.ndarray
        has_gradient: bool

        def value_at(self, x: np.ndarray) -> float:
            self.calls[0] += 1
            return value(x)

        def gradient_at(self, x: np.ndarray, out: np.ndarray) -> None:
            self.calls[1] += 1
            fill(x, out)

    CompiledObjective.__module__ = "user"  # it holds a user's code: keep it out of the disk cache
    return CompiledObjective
