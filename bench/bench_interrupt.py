"""How long Ctrl-C can wait. One fit finds the worst moment, and another is interrupted then."""

import signal
import threading
import time

import numpy as np
import pytest
from numba.core import event
from scipy import sparse

from bench.cases import METHODS, model, plain_table
from bench.report import duration
from fastgd.data.threads import Threads

pytestmark = pytest.mark.full
WATCHED = 2.5  # seconds of each fit


def wide_sparse(rows, columns, per_row, n_classes=2):
    rng = np.random.default_rng(0)
    indices = (columns * rng.random(rows * per_row) ** 3).astype(np.int32)
    parts = rng.random(len(indices)), indices, np.arange(rows + 1, dtype=np.int32) * per_row
    return sparse.csr_array(parts, (rows, columns)), rng.integers(n_classes, size=rows)


def correlated(rows, columns, n_classes=2):
    """Ill-conditioned, so that "auto" turns to a matrix."""
    X, y = plain_table(rows, columns, "logistic", "float32")
    np.cumsum(X, axis=1, out=X)
    X /= np.sqrt(np.arange(1, columns + 1, dtype=np.float32))
    return X, y if n_classes == 2 else np.arange(rows) % n_classes


EXPLICIT = {"learning_rate": 1e-4}
CASES = {
    "tall": (lambda: correlated(10_000_000, 10), {}),
    "tall, explicit": (lambda: correlated(10_000_000, 10), EXPLICIT),
    "2,000 columns, no penalty": (lambda: correlated(30_000, 2000), {"alpha": 0}),
    "5,000 columns": (lambda: correlated(10_000, 5000), {}),
    "fewer rows than columns": (lambda: correlated(1500, 10_000), {}),
    "L1": (lambda: correlated(20_000, 2000), {"alpha": 1e-4, "l1_ratio": 1}),
    "1,000 classes": (lambda: correlated(50_000, 100, 1000), {}),
    "1,000 classes, explicit": (lambda: correlated(50_000, 100, 1000), EXPLICIT),
    "huge batches": (lambda: correlated(4_000_000, 50), {"batch_size": 2_000_000}),
    "wide CSR": (lambda: wide_sparse(500_000, 2_000_000, 40), {}),
    "wide CSR, L1": (lambda: wide_sparse(500_000, 2_000_000, 40), {"l1_ratio": 1}),
    "wide CSR, adam": (lambda: wide_sparse(500_000, 2_000_000, 40), EXPLICIT | {"update": "adam"}),
    "wide CSR, 100 classes": (lambda: wide_sparse(300_000, 100_000, 40, 100), {}),
}


def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def worst_moment(fit, monkeypatch) -> tuple[float, float]:
    """The length and start of the longest stretch with no signal handled, or task on a helper."""
    start = last = time.perf_counter()
    stretches, fold = [(0.0, 0.0)], Threads.fold

    def note(since):
        stretches.append((time.perf_counter() - since, since - start))

    def tick(number, frame):
        nonlocal last
        note(last)
        last = time.perf_counter()
        if last - start > WATCHED:
            ctrl_c()
        else:
            signal.setitimer(signal.ITIMER_REAL, 0.002)

    def timed_fold(self, function, items, collect):
        def timed(item):
            began, result = time.perf_counter(), function(item)
            if threading.current_thread() is not threading.main_thread():
                note(began)
            return result

        fold(self, timed, items, collect)

    handler = signal.signal(signal.SIGALRM, tick)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(Threads, "fold", timed_fold)
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            fit()
    except KeyboardInterrupt:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    return max(stretches)


def wait_after_ctrl_c(fit, moment: float) -> float:
    """The timer's signal needs no thread, and so no GIL, to come on time."""
    handler, start = signal.signal(signal.SIGALRM, ctrl_c), time.perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, moment)
        with pytest.raises(KeyboardInterrupt):
            fit()
        return time.perf_counter() - start - moment
    finally:
        signal.signal(signal.SIGALRM, handler)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    make, settings = CASES[request.param]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    yield request.param, make(), settings
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("method", METHODS)
def bench_ctrl_c(case, method, monkeypatch, benchmark, record):
    name, data, settings = case
    endless = model("logistic", method=method, tol=None, max_iter=10**9, **settings)

    def fit():
        endless.fit(*data)

    while True:  # until a run has compiled and loaded nothing
        with event.install_recorder("numba:compiler_lock") as compiling:
            longest, start = worst_moment(fit, monkeypatch)
        if not compiling.buffer:
            break
    wait = benchmark.pedantic(wait_after_ctrl_c, (fit, start + longest / 10 + 1e-3))
    row = {"case": f"{name}, {method}", "longest stretch": duration(longest)}
    record("Ctrl-C", row | {"wait when interrupted in it": duration(wait)})
