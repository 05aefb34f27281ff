"""The one place that sets Numba's flags and cache policy, and leans on its internals.

A *part* is a `NamedTuple` with plain methods: its class picks the machine code and its fields
are run-time values. A *kernel* is a loop over parts, compiled once per combination of them.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import event
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import models, overload, overload_method, register_model

F = TypeVar("F", bound=Callable[..., Any])

# Without the runtime (`_nrt`) a kernel cannot allocate, and threads share no reference counts.
# Of the fast-math flags only `contract` is safe everywhere: `reassoc` would undo the exact
# range reductions in `exp` and `log`, and the rest delete NaN checks.
_FLAGS: Any = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


class _InlineOnly(Compiler):
    """Lowers a function for inlining, and no further.

    Numba would optimise each helper and make machine code for it, and again in each of its
    callers. Doing that once, for the finished kernel, saves much of the first call's time.
    """

    def compile_extra(self, func: Any) -> Any:
        context = self.state.targetctx
        library = self.state.library = context.codegen().create_library(func.__qualname__)
        library._optimize_final_module = lambda: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        self.state.flags.no_compile = True
        result = super().compile_extra(func)
        token: Any = [].append  # Numba knows a compiled function by a built-in of its own
        context.insert_user_function(token, result.fndesc, [library])
        return result._replace(entry_point=token)


_INLINE_FLAGS: Any = {**_FLAGS, "forceinline": True, "pipeline_class": _InlineOnly}

_methods: set[str] = set()

# A fork waits for any compilation to end. Its child would find the lock held for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@contextlib.contextmanager
def interrupts_held() -> Iterator[Callable[[], None]]:
    """Put off Ctrl-C until the block ends, or calls the function that it is given."""
    handler = signal.getsignal(signal.SIGINT)
    pending: list[int] = []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return

    def deliver() -> None:
        if pending and threading.current_thread() is threading.main_thread():
            pending.clear()
            handler(signal.SIGINT, inspect.currentframe())

    try:
        signal.signal(signal.SIGINT, lambda number, frame: pending.append(number))
    except ValueError:  # an embedded interpreter that gets no signals
        yield lambda: None
        return
    try:
        yield deliver
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()


class _BeforeEachPass(event.Listener):
    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_start(self, _: Any) -> None:
        self.action()

    def on_end(self, _: Any) -> None:
        pass


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """One thread at a time, with Ctrl-C let in only between the compiler's passes.

    Elsewhere it can be lost in a finaliser or a callback from LLVM, or leave a lock held.
    """
    with (
        interrupts_held() as deliver,
        global_compiler_lock,
        event.install_listener("numba:run_pass", _BeforeEachPass(deliver)),
    ):
        deliver()
        yield


def _like(model: Callable[..., Any], chooser: Any) -> Any:
    """Numba reads an overload's parameters from the function that chooses its body."""
    chooser.__signature__ = inspect.signature(model)
    return chooser


def intrinsic(generator: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, typed for its callers, who do not pass the typing context."""
    return numba.extending.intrinsic(generator)


def inline(function: F) -> F:
    """Let kernels call `function`, which stays callable from Python."""
    return compiled_as(function)(function)


def reduction(function: F) -> F:
    """As `inline`, but sums may be reordered so that they vectorise."""
    flags: Any = {**_INLINE_FLAGS, "fastmath": {"contract", "reassoc", "nsz"}}
    overload(function, jit_options=flags, strict=False)(_like(function, lambda *args: function))
    return function


def compiled_as(body: Callable[..., Any]) -> Callable[[F], F]:
    """Make kernels run `body` where they call the decorated Python function."""

    def register(function: F) -> F:
        overload(function, jit_options=_INLINE_FLAGS, strict=False)(_like(body, lambda *args: body))
        return function

    return register


def expose_method(name: str, method: Callable[..., Any], is_default: bool = False) -> None:
    """Let kernels call `name`, with `method`'s parameters, on any part (that lacks it, too)."""
    if name in _methods:
        return
    _methods.add(name)

    def choose_body(self: Any, *args: Any) -> Any:
        body = getattr(getattr(self, "instance_class", None), name, method if is_default else None)
        return body if inspect.isfunction(body) else None

    # On the base of all tuples, so that a field of the same name, in anyone's code, comes first.
    options: Any = {"jit_options": _INLINE_FLAGS, "strict": False}
    overload_method(types.BaseTuple, name, **options)(_like(method, choose_body))


def having(**members: Any) -> Callable[[F], F]:
    """Give a part class-level constants or shared methods, which a `NamedTuple` cannot inherit."""

    def attach(cls: F) -> F:
        for name, member in members.items():
            setattr(cls, name, member)
        return cls

    return attach


def part(cls: F) -> F:
    """Let kernels call the public methods of a `NamedTuple` class."""
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            expose_method(name, member)
    return cls


@functools.cache
def cpu_features() -> str:
    """The instruction sets that kernels are compiled for, in LLVM's notation."""
    chosen = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if chosen is not None:
        return str(chosen)
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on some Arm systems
        return ""


def kernel(function: F) -> F:
    """Compile `function` on first use per combination of argument types, and cache it on disk.

    Arrays must be C-contiguous. Read-only and writable arrays share one compilation.
    """
    entry_points: dict[Any, Callable[..., Any]] = {}

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        key = _describe(args)
        entry_point = entry_points.get(key)
        if entry_point is None:
            with _compiling():
                if key not in entry_points:
                    entry_points[key] = _compile(function, key)
            entry_point = entry_points[key]
        return entry_point(*args)

    return call  # type: ignore[return-value]


def _describe(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """A dispatch key. Numba's own goes by bare class name, and mixes up redefined classes."""
    key: list[Any] = [type(values)]
    for value in values:
        if isinstance(value, np.ndarray):
            if not value.flags.c_contiguous:
                raise TypeError("kernels take C-contiguous arrays only")
            key.append((value.dtype, value.ndim))
        elif isinstance(value, tuple):
            key.append(_describe(value))
        else:
            key.append(type(value))
    return tuple(key)


class _FieldlessPart(types.NamedTuple):
    """Numba drops `self` from a method call when its type is false, as an empty tuple's is."""

    def __bool__(self) -> bool:
        return True


register_model(_FieldlessPart)(models.TupleModel)


def _numba_type(key: Any) -> Any:
    if isinstance(key, type):
        return numba.typeof(key())
    if isinstance(key[0], np.dtype):
        return types.Array(numba.from_dtype(key[0]), key[1], "C")
    if len(key) == 1:
        return _FieldlessPart((), key[0])
    return types.BaseTuple.from_types([_numba_type(field) for field in key[1:]], key[0])


def _is_built_in(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_built_in, key))
    return not isinstance(key, type) or key.__module__.split(".")[0] in (
        "fastgd",
        "builtins",
        "numpy",
    )


@functools.cache
def _source_digest() -> str:
    """Numba checks only a kernel's own file, and would run stale code after a part is edited."""
    root = Path(__file__).parent
    sources = [root / "jit.py", *root.glob("parts/*.py"), *root.glob("kernels/*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()


def _compile(function: Any, key: tuple[Any, ...]) -> Any:
    signature = tuple(_numba_type(field) for field in key[1:])
    # A name, and so an index file, per combination: processes that fill one index at the same
    # time can otherwise pair a signature with another's machine code.
    config: Any = numba.config
    identity = (_source_digest(), key, config.CPU_NAME, cpu_features(), config.BOUNDSCHECK)
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = (
        f"{function.__name__}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}"
    )

    # A user's class stays out of the cache, whose index is unpickled by other programs.
    if _is_built_in(key):
        # No writable folder, a full disk or a damaged file: the cache is only a speed-up.
        # A real compile error is raised again below.
        with contextlib.suppress(Exception):
            cached = numba.njit(cache=True, nogil=True, **_FLAGS)(named)
            with contextlib.suppress(Exception):
                return _entry_point(cached, signature)
            cached.recompile()  # empties the damaged index
            return _entry_point(cached, signature)
    return _entry_point(numba.njit(nogil=True, **_FLAGS)(named), signature)


def _entry_point(dispatcher: Any, signature: tuple[Any, ...]) -> Any:
    # The partial keeps the dispatcher, which owns the machine code, alive.
    entry_point: Any = functools.partial(dispatcher.compile(signature))
    entry_point.dispatcher = dispatcher
    return entry_point


def with_runtime(function: F) -> F:
    """Compile a wrapper of a user's Numba function, which may allocate, for kernels to call."""
    return numba.njit(_nrt=True, forceinline=True, no_cfunc_wrapper=True)(function)  # type: ignore[call-overload]
