"""More than 2**31 values in X. Needs 10 GB of memory and 3 GB of disk.

The last column is zero until that many values have gone by, so a fit finds its coefficient only
if it reads the rows beyond them. A position that wrapped around would meet other numbers.
"""

import ctypes
import mmap

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from bench.cases import METHODS, model
from bench.report import duration
from bench.timing import stopwatch

pytestmark = pytest.mark.full

WIDTH = 128
EARLY_ROWS = 2**31 // WIDTH
ROWS = EARLY_ROWS + 2**19
INTERCEPT, NOISE = 0.5, 0.1
RATES = {"batch": 0.1, "minibatch": 0.02, "sgd": 1e-4}
MAP_FIXED = 0x10


def planted(width):
    return np.append(np.cos(np.arange(width - 1)), 3.0)


def blocks():
    return (slice(start, start + 2**14) for start in range(0, ROWS, 2**14))


def filled(X):
    flat = X.ravel("K")
    tile = np.random.default_rng(0).integers(-3, 4, 10_000_019).astype(X.dtype)  # a prime length
    for start in range(0, len(flat), len(tile)):
        flat[start : start + len(tile)] = tile[: len(flat) - start]
    X[:EARLY_ROWS, -1] = 0
    return X


def repeating(path, tile, tail):
    """A map that reads as 2**31 values of `tile` over and over, then `tail`, from a small file."""
    libc, address = ctypes.CDLL(None), ctypes.c_void_p
    libc.mmap.restype = address
    libc.mmap.argtypes = [address, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    with path.open("w+b") as file:
        tile.tofile(file)
        file.seek(2**31 * tile.itemsize)  # leaves a hole, which takes no disk
        tail.tofile(file)
        whole = np.memmap(file, tile.dtype, "r")
        for start in range(0, 2**31, len(tile)):
            place, flags = whole[start:].ctypes.data, mmap.MAP_SHARED | MAP_FIXED
            assert libc.mmap(place, tile.nbytes, mmap.PROT_READ, flags, file.fileno(), 0) == place
    return whole


def mapped_csr(folder):
    rng, X = np.random.default_rng(0), sparse.csr_array((ROWS, 8 * WIDTH), dtype=np.float32)
    sizes = [2**17, ROWS - EARLY_ROWS]
    values = [rng.integers(-3, 4, (n, WIDTH), np.int8).astype(np.float32) for n in sizes]
    columns = [8 * np.arange(WIDTH) + rng.integers(8, size=(n, WIDTH), dtype="i1") for n in sizes]
    columns[0][:, -1] = np.minimum(columns[0][:, -1], X.shape[1] - 2)
    X.data = repeating(folder / "data", *map(np.ravel, values))
    X.indices = repeating(folder / "indices", *map(np.ravel, columns))
    X.indptr = WIDTH * np.arange(ROWS + 1)
    return X


def int8_map(folder):
    filled(np.lib.format.open_memmap(folder / "X.npy", "w+", np.int8, (ROWS, WIDTH)))
    return np.load(folder / "X.npy", mmap_mode="r")


STORES = {
    "rows": lambda folder: filled(np.empty((ROWS, WIDTH), np.float32)),
    "columns": lambda folder: filled(np.empty((ROWS, WIDTH), np.float32, "F")),
    "int8_map": int8_map,
    "csr": mapped_csr,
}


def with_targets(X):
    """The planted scores, y, and the gradient at zero, by NumPy and SciPy on small blocks."""
    rng, coef = np.random.default_rng(1), planted(X.shape[1])
    scores, y, gradient = np.empty(ROWS, np.float32), np.empty(ROWS), np.zeros(X.shape[1])
    for rows in blocks():
        block = X[rows].astype(np.float64)
        scores[rows] = block @ coef + INTERCEPT
        y[rows] = scores[rows] + NOISE * rng.standard_normal(block.shape[0])
        gradient -= block.T @ y[rows] / ROWS
    return scores, y, gradient


@pytest.mark.parametrize("store", STORES)
def bench_past_32_bits(store, tmp_path, benchmark, record):
    try:
        benchmark.pedantic(fit_every_way, (store, STORES[store](tmp_path), record))
    finally:
        for path in tmp_path.iterdir():
            path.unlink()


def fit_every_way(store, X, record):
    assert X.size > 2**31
    scores, y, gradient = with_targets(X)
    # The stochastic methods would make a copy of a column-major X.
    for method in METHODS[:1] if store == "columns" else METHODS:
        for rate in (RATES[method], "auto"):
            steps = {} if rate == "auto" else {"max_iter": 1, "tol": None}
            fit = model("linear", method=method, learning_rate=rate, **steps)
            seconds = stopwatch(lambda fit=fit: fit.fit(X, y))
            if method == "batch" and steps:
                error, allowed = np.abs(fit.coef_ + rate * gradient).max(), 1e-6
            else:
                errors = np.append(fit.coef_ - planted(X.shape[1]), fit.intercept_ - INTERCEPT)
                error, allowed = np.abs(errors).max(), 0.01
            row = {"case": f"{store}, {method}, rate {rate}", "epochs": str(fit.n_iter_)}
            row |= {"time": duration(seconds), "largest error": f"{error:.0e}"}
            record("More than 2^31 values", row)
            assert error < allowed and (steps or fit.converged_), row

    fit.coef_, fit.intercept_ = planted(X.shape[1]), INTERCEPT
    predicted = fit.predict(X)
    for rows in blocks():
        assert_allclose(predicted[rows], scores[rows], atol=1e-4)
