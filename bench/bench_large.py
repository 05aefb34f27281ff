"""Memory maps against arrays, streams against scikit-learn, and a cluster against dask-glm."""

import contextlib
import sys
import time
from dataclasses import replace
from statistics import median

import numpy as np
import pytest
from scipy import signal, special
from sklearn import linear_model

from bench.bench_growth import peak_bytes
from bench.cases import METHODS, model
from bench.optimum import solve_tightly
from bench.problems import PROBLEMS, correlated, objective
from bench.report import duration
from bench.timing import stopwatch, timed

pytestmark = pytest.mark.full
KINDS = ["linear", "logistic"]


@pytest.fixture(scope="module")
def tall():
    return correlated(1_000_000, 100, "logistic")


@pytest.mark.parametrize(
    ("method", "dtype"), [*((method, "float64") for method in METHODS), ("batch", "int16")]
)
def bench_memory_map(method, dtype, tall, tmp_path, in_turn, record):
    X, path = (100 * tall.X).astype(dtype), tmp_path / "X.npy"
    np.save(path, X)
    fit = model("logistic", method=method).fit

    def from_file():
        fit(np.load(path, mmap_mode="r"), tall.y)

    seconds = in_turn({"map": timed(from_file), "array": timed(lambda: fit(X, tall.y))})
    row = {"case": f"{method}, {dtype}", "file": f"{X.nbytes / 1e6:.0f} MB"}
    row |= {"peak memory": f"{peak_bytes(from_file) / 1e6:.0f} MB"}
    row |= {name: duration(value) for name, value in seconds.items()}
    record("Memory maps", row | {"time over the array's": seconds["map"] / seconds["array"]})
    path.unlink()


def real_problem(name):
    try:
        return PROBLEMS[name]()
    except ImportError as error:
        pytest.skip(str(error))


def shuffled(problem):
    order = np.random.default_rng(0).permutation(len(problem.y))
    return replace(problem, X=problem.X[order], y=problem.y[order])


def chunks_of(problem, size, rows=None):
    starts = range(0, rows or len(problem.y), size)
    return [(problem.X[i : i + size], problem.y[i : i + size]) for i in starts]


def feed(estimator, kind, chunks):
    estimator.partial_fit(*chunks[0], **({"classes": [0, 1]} if kind == "logistic" else {}))
    for chunk in chunks[1:]:
        estimator.partial_fit(*chunk)
    return estimator


@pytest.mark.parametrize("size", [10_000, 1])
@pytest.mark.parametrize("name", ["flights_linear", "flights_logistic", "imdb"])
def bench_stream_speed(name, size, in_turn, record):
    problem = shuffled(real_problem(name))
    kind, chunks = problem.kind, chunks_of(problem, size, 500 if size == 1 else None)
    rows = sum(len(y) for _, y in chunks)

    def rival():
        if kind == "linear":
            return linear_model.SGDRegressor(alpha=problem.alpha)
        return linear_model.SGDClassifier("log_loss", alpha=problem.alpha)

    seconds = in_turn(
        {
            "fastgd": timed(lambda: feed(model(kind), kind, chunks), per=rows),
            "scikit-learn": timed(lambda: feed(rival(), kind, chunks), per=rows),
        }
    )
    row = {"case": f"{name}, chunks of {size:,}"}
    row |= {f"{name}, rows/s": f"{1 / value:,.0f}" for name, value in seconds.items()}
    record("Streams", row | {"speed-up": seconds["scikit-learn"] / seconds["fastgd"]})


@pytest.mark.parametrize("name", ["flights_linear", "flights_logistic", "imdb"])
def bench_stream_gap(name, benchmark, record):
    problem = real_problem(name)
    best, row = solve_tightly(problem), {"case": name}
    if name == "imdb":
        label, order = "by label", np.argsort(problem.y, kind="stable")
    else:  # the table's months run 1, 10, 11, 12, 2, ...; columns 4 to 14 mark months 2 to 12
        label, order = "by date", np.argsort(problem.X[:, 4:15] @ np.arange(1, 12), kind="stable")
    in_order = replace(problem, X=problem.X[order], y=problem.y[order])

    def gap(stream):
        fit = feed(model(problem.kind), problem.kind, chunks_of(stream, 10_000))
        return f"{objective(problem, fit.coef_, fit.intercept_) / best - 1:.1e}"

    row["shuffled"] = benchmark.pedantic(gap, (shuffled(problem),))
    record("Gap after one pass of a stream", row | {"sorted": f"{gap(in_order)} ({label})"})


PARTITIONS, PARTITION_ROWS, COLUMNS = 16, 160_000, 100  # 2.05 GB, in Dask's usual 128 MB blocks
PEER_SECONDS = 7
PEER_SOLVERS = ["newton", "lbfgs", "admm", "gradient_descent", "proximal_grad"]


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")

    class WatchedClient(distributed.Client):
        def on_round(self):
            pass

        def get(self, *args, **keywords):
            self.on_round()
            return super().get(*args, **keywords)

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, WatchedClient(cluster) as c:
        yield c


def cluster_table(client, kind):
    """X, X with dask-glm's column of ones, and y, all in the workers' memory."""
    import dask.array as da
    from distributed import wait

    rng = da.random.default_rng(0)
    noise = rng.standard_normal((PARTITIONS * PARTITION_ROWS, COLUMNS), chunks=(PARTITION_ROWS, -1))
    X = noise.map_blocks(lambda block: signal.lfilter([0.19**0.5], [1, -0.9], block), dtype=float)
    z = X.map_blocks(np.dot, np.random.default_rng(0).normal(0, 0.2, COLUMNS), drop_axis=1)
    draws = rng.random(len(z), chunks=PARTITION_ROWS)
    y = z + special.ndtri(draws) if kind == "linear" else (draws < special.expit(z)).astype(float)
    with_ones = X.map_blocks(
        np.insert, COLUMNS, 1, 1, chunks=(PARTITION_ROWS, COLUMNS + 1), dtype=float
    )
    arrays = client.persist([X, with_ones, y])
    wait(arrays)
    return arrays


def peer_iterates(client, solver, kind, X, y):
    """The time, round and coefficients of each iterate, so that it stops at the ideal moment.

    The columns are already standard, so the peer is spared its passes to normalise them.
    """
    from dask_glm import algorithms, families

    iterates, start = [], time.perf_counter()

    def note(beta):
        iterates.append((time.perf_counter() - start, len(iterates), beta.copy()))  # may be lazy

    def look():
        frame = sys._getframe()
        while frame.f_code.co_filename != algorithms.__file__:
            frame = frame.f_back
        note(frame.f_locals["z" if solver == "admm" else "beta"])
        if iterates[-1][0] > PEER_SECONDS:
            raise TimeoutError

    settings = {"family": families.Normal if kind == "linear" else families.Logistic}
    settings |= {"normalize": False, "lamduh": 0.0, "tol": 1e-10, "reltol": 0, "abstol": 1e-10}
    client.on_round = look
    with contextlib.suppress(TimeoutError):
        note(getattr(algorithms, solver)(X, y, **settings))
    del client.on_round
    return iterates


def mean_losses(kind, X, y, betas):
    z, y = (
        X.map_blocks(
            np.dot,
            np.column_stack([np.asarray(b) for b in betas]),
            chunks=(PARTITION_ROWS, len(betas)),
        ),
        y[:, None],
    )
    return ((y - z) ** 2 / 2 if kind == "linear" else np.logaddexp(0, z) - y * z).mean(0).compute()


@pytest.mark.parametrize("kind", KINDS)
def bench_cluster(kind, client, benchmark, record):
    """Without a penalty, which dask-glm's Newton solver lacks."""
    pytest.importorskip("dask_glm")
    import psutil

    X, with_ones, y = cluster_table(client, kind)
    ours, rounds, seconds = model(kind, alpha=0).fit(X, y), [], []
    client.on_round = lambda: rounds.append(1)
    sent = psutil.net_io_counters().bytes_sent  # everything, Dask's own messages included
    benchmark.pedantic(lambda: seconds.append(stopwatch(lambda: ours.fit(X, y))), rounds=3)
    sent = psutil.net_io_counters().bytes_sent - sent
    del client.on_round

    runs = {solver: peer_iterates(client, solver, kind, with_ones, y) for solver in PEER_SOLVERS}
    runs["fastgd"] = [(median(seconds), len(rounds) // 3, np.append(ours.coef_, ours.intercept_))]
    losses = {
        name: mean_losses(kind, with_ones, y, [beta for *_, beta in run])
        for name, run in runs.items()
    }
    best = min(np.nanmin(values) for values in losses.values())
    assert losses["fastgd"][0] <= best * (1 + 1e-6)
    for name in ["fastgd", *PEER_SOLVERS]:
        gaps = losses[name] / best - 1
        reached = np.flatnonzero(gaps <= 1e-6)
        index = reached[0] if len(reached) else -1
        took, count, _ = runs[name][index]
        row = {"case": f"{kind}, {name}", "time": duration(took), "gap": f"{gaps[index]:.0e}"}
        row |= {"rounds": str(count), "traffic": f"{sent / 3e6:.1f} MB" * (name == "fastgd")}
        ratio = took / median(seconds) if len(reached) else "stopped"
        record("A cluster of two workers", row | {"time over fastgd's": ratio})
