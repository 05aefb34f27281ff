"""The three loops at an explicit rate: seconds per epoch, from whole calls of `fit`."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import SGDClassifier, SGDRegressor

from bench import array_loops
from bench.cases import choices, model, plain_table
from bench.memory_read import one_read
from bench.report import duration
from bench.timing import Timed, timed

FULL_BATCH_EPOCHS, STOCHASTIC_EPOCHS = 30, 5

every_width = pytest.mark.parametrize("columns", choices([10, 100, 1000], quick=[100]))
pytestmark = [
    pytest.mark.parametrize("kind", choices(["linear", "logistic"], quick=["logistic"])),
    pytest.mark.parametrize("dtype", choices(["float64", "float32"], quick=["float64"])),
]


@pytest.fixture
def cells(quick):
    """Values in X: 320 MB of float64, several times any cache."""
    return 8_000_000 if quick else 40_000_000


def our_epoch(X, y, kind, method, **parameters) -> Timed:
    epochs = FULL_BATCH_EPOCHS if method == "batch" else STOCHASTIC_EPOCHS
    parameters = {"alpha": 0.0, "learning_rate": array_loops.RATE, "tol": None} | parameters
    ours = model(kind, method=method, max_iter=epochs, **parameters)
    return timed(lambda: ours.fit(X, y), per=epochs)


def against_libraries(ours: float, seconds: dict, libraries: list[str]) -> dict:
    row = {name: duration(seconds[name]) if name in seconds else "skipped" for name in libraries}
    best = min(seconds[name] for name in libraries if name in seconds)
    return {"fastgd": duration(ours)} | row | {"speed-up": best / ours}


@every_width
def bench_full_batch_loop(columns, kind, dtype, cells, in_turn, record):
    X, y = plain_table(cells // columns, columns, kind, dtype)
    contenders = {order: our_epoch(np.asarray(X, order=order), y, kind, "batch") for order in "CF"}
    seconds = in_turn(contenders | {"read": one_read(X)} | array_loops.full_batch(X, y, kind))
    for order in "CF":
        row = {"case": f"{columns} columns, {kind}, {dtype}, {order} order"}
        row |= against_libraries(seconds[order], seconds, ["numpy", "jax", "torch"])
        row |= {"one read of X": duration(seconds["read"])}
        record("Full-batch epoch", row | {"time in reads": seconds[order] / seconds["read"]})


@every_width
@pytest.mark.parametrize("size", choices([32, 256, 4096], quick=[256]))
def bench_minibatch_loop(size, columns, kind, dtype, cells, in_turn, record):
    X, y = plain_table(cells // columns, columns, kind, dtype)
    ours = our_epoch(X, y, kind, "minibatch", batch_size=size)
    seconds = in_turn({"fastgd": ours} | array_loops.minibatch(X, y, kind, size))
    row = {"case": f"{columns} columns, {kind}, {dtype}, batches of {size}"}
    record(
        "Mini-batch epoch", row | against_libraries(seconds["fastgd"], seconds, ["numpy", "jax"])
    )


@pytest.mark.parametrize("columns", choices([10, 100, 1000, "sparse"], quick=[100]))
def bench_per_sample_loop(columns, kind, dtype, cells, in_turn, record):
    if columns == "sparse":
        values, y = plain_table(cells // 100, 50, kind, dtype)
        X, label = scatter(values, 100_000), "CSR, 50 of 100,000 columns"
    else:
        (X, y), label = plain_table(cells // columns, columns, kind, dtype), f"{columns} columns"
    alpha, schedule = 1e-4, {"learning_rate": "constant", "eta0": array_loops.RATE}
    common = schedule | {"alpha": alpha, "max_iter": STOCHASTIC_EPOCHS, "tol": None}
    rival = SGDRegressor(**common) if kind == "linear" else SGDClassifier("log_loss", **common)
    seconds = in_turn(
        {
            "fastgd": our_epoch(X, y, kind, "sgd", alpha=alpha),
            "scikit-learn": timed(lambda: rival.fit(X, y), per=STOCHASTIC_EPOCHS),
        }
    )
    row = against_libraries(seconds["fastgd"], seconds, ["scikit-learn"])
    record("Per-sample epoch", {"case": f"{label}, {kind}, {dtype}"} | row)


def scatter(values: np.ndarray, columns: int) -> sparse.csr_matrix:
    """Spread each row's values over random columns, in order and without repeats."""
    rows, filled = values.shape
    band = columns // filled
    indices = band * np.arange(filled) + np.random.default_rng(0).integers(band, size=values.shape)
    starts = filled * np.arange(rows + 1)
    return sparse.csr_matrix((values.ravel(), indices.ravel(), starts), shape=(rows, columns))
