"""The textbook loops in NumPy, JAX and PyTorch, in every variant that might be their fastest.

Each variant returns its seconds per epoch. Data is converted, and JAX compiled, beforehand.
"""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from joblib import cpu_count
from scipy.special import expit
from threadpoolctl import threadpool_limits

from bench.timing import Timed, fastest, stopwatch, timed

RATE = 1e-4
EPOCHS = 3  # of the full-batch loops, which have no fixed cost to spread over more
THREADS = sorted({1, cpu_count()})


def full_batch(X, y, kind) -> dict[str, Timed]:
    """The best variant of each installed library. An epoch finds the loss and the gradient."""
    libraries = {"numpy": _numpy_full_batch, "jax": _jax_full_batch, "torch": _torch_full_batch}
    return _best_of(libraries, X, y.astype(X.dtype), kind)


def minibatch(X, y, kind, size) -> dict[str, Timed]:
    """The same for shuffled batches. Unlike fastgd, these loops are spared the loss."""
    libraries = {"numpy": _numpy_minibatch, "jax": _jax_minibatch}
    return _best_of(libraries, X, y.astype(X.dtype), kind, size)


def _best_of(libraries, *arguments):
    return {name: fastest(make(*arguments)) for name, make in libraries.items() if find_spec(name)}


def _update(w, b, X, residual):
    step = RATE / len(residual)
    return w - step * (residual @ X), b - step * residual.sum()


def _full_step(w, b, X, y, kind, softplus, exp):
    z = X @ w + b
    if kind == "linear":
        residual = z - y
        loss = residual @ residual / 2
    else:
        normaliser = softplus(z)
        residual, loss = exp(z - normaliser) - y, normaliser.sum() - y @ z
    return _update(w, b, X, residual), loss


def _batch_step(w, b, X, y, kind, sigmoid):
    z = X @ w + b
    return _update(w, b, X, (z if kind == "linear" else sigmoid(z)) - y)


def _full_epochs(state, *arguments):
    for _ in range(EPOCHS):
        state, _ = _full_step(*state, *arguments)
    return state


def _zeros(X):
    return np.zeros(X.shape[1], X.dtype), np.zeros((), X.dtype)


def _thread_variants(call, epochs) -> Iterator[Timed]:
    def run(threads):
        with threadpool_limits(threads):
            return stopwatch(call) / epochs

    return (partial(run, threads) for threads in THREADS)


def _numpy_full_batch(X, y, kind):
    def softplus(z):  # several times faster than np.logaddexp, which is not vectorised
        return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))

    for table in (X, np.asfortranarray(X)):
        epochs = partial(_full_epochs, _zeros(X), table, y, kind, softplus, np.exp)
        yield from _thread_variants(epochs, EPOCHS)


def _torch_full_batch(X, y, kind):
    import torch

    def run(threads, table):
        torch.set_num_threads(threads)
        state = tuple(map(torch.from_numpy, _zeros(X)))
        arguments = table, torch.from_numpy(y), kind, torch.nn.functional.softplus, torch.exp
        return stopwatch(lambda: _full_epochs(state, *arguments)) / EPOCHS

    for table in (X, np.asfortranarray(X)):
        yield from (partial(run, threads, torch.from_numpy(table)) for threads in THREADS)


def _numpy_minibatch(X, y, kind, size):
    rng = np.random.default_rng(0)

    def epoch():
        state, order = _zeros(X), rng.permutation(len(y))
        for start in range(0, len(y), size):
            rows = order[start : start + size]
            state = _batch_step(*state, X.take(rows, axis=0), y.take(rows), kind, expit)
        return state

    return _thread_variants(epoch, 1)


def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def _jax_compiled(function, *arguments):
    """The function compiled with and without threads; each waits for its result."""
    jax = _jax()
    lowered = jax.jit(function).lower(*arguments)
    for threaded in (False, True):
        compiled = lowered.compile({"xla_cpu_multi_thread_eigen": threaded})
        yield lambda *arguments, compiled=compiled: jax.block_until_ready(compiled(*arguments))


def _jax_full_batch(X, y, kind):
    jax = _jax()

    def epochs(stored, y, transposed):
        def step(state, _):
            table = stored.T if transposed else stored
            return _full_step(*state, table, y, kind, jax.nn.softplus, jax.numpy.exp)

        return jax.lax.scan(step, _zeros(X), length=EPOCHS)

    for transposed in (False, True):
        data = jax.device_put((np.ascontiguousarray(X.T) if transposed else X, y))
        for compiled in _jax_compiled(partial(epochs, transposed=transposed), *data):
            yield timed(partial(compiled, *data), per=EPOCHS)


def _jax_minibatch(X, y, kind, size):
    jax, rng = _jax(), np.random.default_rng(0)
    whole = len(y) // size * size

    def epoch(table, y, order):
        def step(state, rows):
            batch = (a.at[rows].get(mode="promise_in_bounds") for a in (table, y))
            return _batch_step(*state, *batch, kind, jax.nn.sigmoid), None

        state, _ = jax.lax.scan(step, _zeros(X), order[:whole].reshape(-1, size))
        return step(state, order[whole:])[0] if whole < len(y) else state

    # NumPy shuffles, since JAX's permutation sorts and is much slower.
    data = jax.device_put((X, y))
    for compiled in _jax_compiled(epoch, *data, np.arange(len(y))):
        yield timed(lambda compiled=compiled: compiled(*data, rng.permutation(len(y))))
