import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import (
    GAPS,
    Objective,
    assert_matches_reference,
    assert_succeeds,
    make_data,
    make_model,
    parameters,
    start_python,
)

from fastgd.data.mapped import MappedDataset, is_large_map
from fastgd.data.threads import Threads

ROWS, COLUMNS = 45_001, 24  # just past the size up to which a map is treated as an array
STORAGE = ["f8 C", "f8 F", "f4 C", "f2 C", ">f8 C", "i2 F", "i8 C", "u1 C", "? F"]


@pytest.fixture
def mapped(tmp_path):
    def save_and_map(X):
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
        assert is_large_map(X)
        return X

    return save_and_map


@pytest.mark.parametrize("storage", STORAGE)
def test_any_dtype_and_order(storage, method, mapped):
    X, y = make_data("logistic", ROWS, COLUMNS)
    X = np.array(np.round(4 * X.clip(0)), *storage.split()[:1], order=storage[-1])
    model = make_model("logistic", method=method).fit(on_disk := mapped(X), y)
    assert Objective("logistic", model, X, y).gap(model) <= GAPS[method]
    expected = X.astype(float) @ model.coef_[0] + model.intercept_
    assert_allclose(model.decision_function(on_disk), expected, atol=1e-10)


def test_a_strided_view_of_a_map(method, mapped):
    X, y = make_data("linear", ROWS, COLUMNS + 1)
    table = mapped(np.column_stack([y, X]))
    model = make_model("linear", method=method).fit(table[:, 1:], table[:, 0])
    assert Objective("linear", model, X, y).gap(model) <= GAPS[method]
    assert_allclose(model.predict(table[::-1, 1:]), X[::-1] @ model.coef_ + model.intercept_)


@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax"])
def test_a_weighted_file_sorted_by_label(kind, method, mapped):
    X, y = make_data(kind, 3 * ROWS, 8)
    order, weights = np.argsort(y), np.random.default_rng(0).integers(3, size=len(y))
    X, y = X[order] * np.geomspace(0.01, 100, 8) + 5, y[order]
    model = make_model(kind, method=method).fit(mapped(X), y, weights)
    assert model.converged_
    assert Objective(kind, model, X, y, weights).gap(model) <= GAPS[method]


@pytest.mark.parametrize(("method", "rate"), [("minibatch", 0.05), ("sgd", 0.0005)])
def test_an_explicit_rate_is_not_misled_by_a_sorted_file(method, rate, mapped):
    X, y = make_data("logistic", 10 * ROWS, 8)
    X, y = X[np.argsort(y)], np.sort(y)
    model = make_model("logistic", method=method, learning_rate=rate, max_iter=3, tol=None)
    assert Objective("logistic", model, X, y).gap(model.fit(mapped(X), y)) < 0.01


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_rows_in_order_match_the_reference(dtype, method, mapped):
    X, y = make_data("linear", ROWS, COLUMNS)
    X = mapped(X.astype(dtype))
    assert_matches_reference("linear", X, y, method=method, sampling="sequential", max_iter=1)


def test_an_epoch_meets_each_row_once_in_long_runs(mapped):
    numbers = np.arange(200_003.0)
    data = MappedDataset(mapped(numbers[:, None] * np.ones(10)), numbers, None, 1, Threads(1))
    pieces = list(data.epoch("shuffle", 0, 0, 4096))
    met = np.concatenate([part.y[rows] for part, rows in pieces])
    assert (np.sort(met) == numbers).all() and abs(np.corrcoef(met, numbers)[0, 1]) < 0.2
    assert all((part.matrix.X[:, 0] == part.y).all() for part, _ in pieces)
    assert np.mean(np.diff(pieces[0][0].y) == 1) > 0.99


def test_threads_change_no_bit(method, mapped):
    X, y = make_data("linear", ROWS, COLUMNS)
    X = mapped(X.astype("f2"))
    one, two = (make_model("linear", method=method, n_jobs=n).fit(X, y) for n in (1, 2))
    assert (parameters(one) == parameters(two)).all()


@pytest.mark.parametrize("dtype", ["f8", "f2"])
def test_a_nan_is_named(dtype, method, mapped):
    X, y = make_data("linear", ROWS, COLUMNS)
    X[44_000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 44000, column 3"):
        make_model("linear", method=method).fit(mapped(X.astype(dtype)), y)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's size from /proc")
@pytest.mark.parametrize("storage", ["f8 C", "f4 F", "i2 C"])
def test_a_file_four_times_the_memory_allowed(storage, tmp_path):
    """The cap leaves 24 bytes a row and 64 MB beyond the warm interpreter."""
    dtype, order = storage.split()
    X, y = make_data("logistic", 20_000, 400 // np.dtype(dtype).itemsize)
    X, path, rows = np.round(4 * X).astype(dtype), tmp_path / "X.npy", 900_000
    file = np.lib.format.open_memmap(path, "w+", dtype, (rows, X.shape[1]), order == "F")
    for start in range(0, rows, len(X)):
        file[start : start + len(X)] = X
    np.save(tmp_path / "y.npy", np.resize(y, rows))
    code = f"""
        import re, resource, numpy as np, pytest
        from support import GAPS, make_model

        X, y = np.load({str(path)!r}, mmap_mode="r"), np.load({str(tmp_path / "y.npy")!r})
        models = [make_model("logistic", method=method, alpha=1e-4, n_jobs=2) for method in GAPS]
        for model in models:
            best = model.fit(X[:40_000], y[:40_000]).predict(X[:40_000])
        used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
        room = 24 * len(y) + 64_000_000
        assert X.nbytes >= 4 * room
        resource.setrlimit(resource.RLIMIT_DATA, (used + room, used + room))
        with pytest.raises(MemoryError):
            np.array(X)
        for model in models:
            assert model.fit(X, y).converged_
            assert np.mean(model.predict(X)[-40_000:] == best) > 0.97
    """
    assert_succeeds(start_python(code))
    path.unlink()
