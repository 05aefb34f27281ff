"""How memory and time grow with the rows."""

import tracemalloc

import pytest

from bench.cases import METHODS, choices, model, plain_table
from bench.problems import correlated
from bench.report import duration
from bench.timing import timed

every_method = pytest.mark.parametrize("method", choices(METHODS, quick=["batch"]))


def peak_bytes(call) -> int:
    """tracemalloc sees the arrays of both NumPy and Numba, on every thread."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@every_method
@pytest.mark.parametrize("rate", ["explicit", "auto"])
@pytest.mark.parametrize("kind", choices(["linear", "logistic"], quick=["logistic"]))
def bench_memory(kind, rate, method, quick, benchmark, record):
    rows = 200_000 if quick else 2_000_000
    X, y = plain_table(2 * rows, 20, kind)
    explicit = {"learning_rate": 1e-3, "tol": None, "max_iter": 3} if rate == "explicit" else {}

    def fit(n):
        model(kind, method=method, **explicit).fit(X[:n], y[:n])

    benchmark.pedantic(fit, (rows,))  # also keeps compilation out of the count
    small, large = peak_bytes(lambda: fit(rows)), peak_bytes(lambda: fit(2 * rows))
    row = {"case": f"{kind}, {method}, {rate} rate", "X": f"{X.nbytes / 1e6:.0f} MB"}
    row |= {"peak": f"{large / 1e6:.1f} MB", "bytes per added row": f"{(large - small) / rows:.1f}"}
    record("Memory beyond the data", row)


@every_method
def bench_scaling(method, quick, in_turn, record):
    rows = 30_000 if quick else 300_000
    problem, ours = correlated(10 * rows, 50, "logistic"), model("logistic", method=method)
    small, large = in_turn(
        {n: timed(lambda n=n: ours.fit(problem.X[:n], problem.y[:n])) for n in (rows, 10 * rows)}
    ).values()
    row = {"case": f"logistic, {method}", f"{rows:,} x 50": duration(small)}
    row |= {f"{10 * rows:,} x 50": duration(large), "growth in time": large / small}
    record("Ten times the rows", row)
