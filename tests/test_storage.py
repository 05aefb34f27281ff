"""How the numbers are stored changes nothing, and bad input is refused by name."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from support import GAPS, Objective, make_data, make_model, parameters

import fastgd

STEPS = {"learning_rate": 0.01, "max_iter": 3, "tol": None}
NAMES = list("abcdef")


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def with_int64_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def with_unsorted_indices(X):
    flipped = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((flipped.data, 5 - flipped.indices, flipped.indptr), X.shape)


def with_duplicate_indices(X):
    halves = sparse.csr_array(np.c_[X, X] / 2)
    return sparse.csr_array((halves.data, halves.indices % 6, halves.indptr), X.shape)


STORES = {
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f8"),
    "lists": lambda X: X.tolist(),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "nullable": lambda X: pd.DataFrame(X, columns=NAMES).astype("Float64"),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES),
    "csr_matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "int64 indices": with_int64_indices,
    "unsorted indices": with_unsorted_indices,
    "duplicate indices": with_duplicate_indices,
}


def contents(X):
    arrays = [X.data, X.indices, X.indptr] if hasattr(X, "indptr") else [sparse.coo_array(X).data]
    return [array.tobytes() for array in arrays]


def assert_same_model(stored, X, y, method):
    model = make_model("linear", method=method, **STEPS).fit(stored, y)
    expected = make_model("linear", method=method, **STEPS).fit(X, y)
    assert_allclose(parameters(model), parameters(expected), atol=1e-12)
    assert_allclose(model.predict(stored), X @ model.coef_ + model.intercept_, atol=1e-12)
    model = make_model("linear", method=method).fit(stored, y)
    assert Objective("linear", model, X, y).gap(model) <= GAPS[method]


@pytest.mark.parametrize("store", STORES)
def test_storage_changes_nothing(store, method):
    X, y = make_data("linear")
    stored = STORES[store](X)
    before = contents(stored) if sparse.issparse(stored) else None
    assert_same_model(stored, X, read_only(y), method)
    if sparse.issparse(stored):
        assert contents(stored) == before
    else:
        assert_array_equal(np.asarray(stored, float), make_data("linear")[0])


def test_memory_map(method, tmp_path):
    X, y = make_data("linear")
    np.save(tmp_path / "X.npy", X)
    assert_same_model(np.load(tmp_path / "X.npy", mmap_mode="r"), X, y, method)


@pytest.mark.parametrize("dtype", ["float16", "bool", "int8", "uint64", "longdouble", "object"])
def test_other_dtypes_are_converted(dtype):
    X, y = make_data("linear")
    X = np.abs(3 * X).astype(dtype)
    expected = fastgd.LinearRegression().fit(X.astype(float), y).predict(X.astype(float))
    assert_allclose(fastgd.LinearRegression().fit(X, y).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64"])
def test_whole_numbers_in_every_method(dtype, method, layout):
    X, y = make_data("linear")
    X = np.abs(3 * X).astype(dtype)
    model = make_model("linear", method=method).fit(layout(X), y)
    assert Objective("linear", model, X, y).gap(model) <= GAPS[method]


@pytest.mark.parametrize("settings", [STEPS, {}], ids=["explicit", "auto"])
def test_a_sparse_stream_goes_on_from_a_pickle_or_a_map(settings, method, tmp_path):
    X, y = make_data("logistic", 1000)
    chunks = [(sparse.csr_array(X[k::10]), y[k::10], [0, 1]) for k in range(10)]
    model, path = make_model("logistic", method=method, **settings), tmp_path / "model"
    for chunk in chunks[:5]:
        model.partial_fit(*chunk)
    joblib.dump(model, path)
    saved = path.read_bytes()
    copies = pickle.loads(pickle.dumps(model)), joblib.load(path, mmap_mode="r")
    for each in (model, *copies):
        for chunk in chunks[5:]:
            each.partial_fit(*chunk)
        assert_array_equal(parameters(each), parameters(model))
    assert path.read_bytes() == saved


def peak_bytes(model, X, y):
    model.fit(X, y)  # compiling allocates too
    tracemalloc.start()
    try:
        model.fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("settings", [STEPS, {}], ids=["explicit", "auto"])
@pytest.mark.parametrize(
    "method, dtype, order",
    [(method, "f8", "C") for method in GAPS] + [("batch", "f4", "C"), ("batch", "f8", "F")],
)
def test_float_data_is_not_copied(settings, method, dtype, order):
    rng = np.random.default_rng(0)
    X = rng.random((50, 200_000) if order == "F" else (200_000, 50), dtype)
    X = X.T if order == "F" else X
    model = make_model("logistic", method=method, **settings)
    assert peak_bytes(model, X, rng.random(len(X)) < X[:, 0]) < X.nbytes / 2


@pytest.mark.parametrize("settings", [STEPS, {}], ids=["explicit", "auto"])
def test_two_million_columns(settings, method):
    rng, width = np.random.default_rng(0), 2_000_000
    entries = rng.normal(size=40_000), rng.integers(width, size=40_000), np.arange(2001) * 20
    X = sparse.csr_array(entries, (2000, width))
    model = make_model("logistic", method=method, **settings)
    assert peak_bytes(model, X, np.arange(2000) % 2) < 12 * 8 * width


@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    "array, position, value",
    [
        ("indices", -1, 300),
        ("indices", 0, -1),
        ("indptr", 3, 10**6),
        ("indptr", -1, 10**6),
        ("indptr", 0, -1),
        ("indptr", 3, 0),
    ],
)
def test_malformed_sparse_matrices(store, array, position, value, method):
    X, y = make_data("linear")
    model, broken = fastgd.LinearRegression().fit(X, y), store(X)
    getattr(broken, array)[position] = value
    with pytest.raises(ValueError, match="X"):
        model.predict(broken)
    with pytest.raises(ValueError, match="X"):
        model.set_params(method=method).partial_fit(broken, y)
    with pytest.raises(ValueError, match="X"):
        make_model("linear", method=method).fit(broken, y)


@pytest.mark.parametrize("settings", [STEPS, {}], ids=["explicit", "auto"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("argument", ["X", "y", "sample_weight"])
def test_non_finite_values_are_located(settings, value, argument, method, layout):
    X, y = make_data("linear")
    data = {"X": X, "y": y, "sample_weight": np.ones(300)}
    data[argument][(299, 4) if argument == "X" else 299] = value
    place = r"row 299.*column 4" if argument == "X" else "row 299"
    with pytest.raises(ValueError, match=rf"\b{argument}\b.*{place}"):
        make_model("linear", method=method, **settings).fit(**{**data, "X": layout(X)})


def test_non_finite_values_that_the_loops_might_not_meet(layout):
    X, y = make_data("svc")
    model = fastgd.LinearSVC().fit(X, y)
    X[299, 4] = np.nan
    with pytest.raises(ValueError, match="row 299.*column 4"):
        model.predict(layout(X))
    with pytest.raises(ValueError, match="row 299.*column 4"):
        model.fit(layout(X), y, np.arange(300) < 299)
    for seed in range(8):
        model = make_model("svc", method="sgd", sampling="replace", learning_rate=0.01, tol=None)
        with pytest.raises(ValueError, match="row 299.*column 4"):
            model.set_params(max_iter=1, random_state=seed).fit(layout(X), y)


X, Y = make_data("poisson", 20)


@pytest.mark.parametrize(
    "kind, changes, message",
    [
        ("linear", {"X": X[:0], "y": Y[:0]}, "X|0 sample"),
        ("linear", {"X": X[:, :0]}, "X|0 feature"),
        ("linear", {"X": X[:, 0]}, "2D|2-D"),
        ("linear", {"X": X[:, :, None]}, "dim|2D|2-D"),
        ("linear", {"X": X + 1j}, "(?i)complex"),
        ("linear", {"X": np.full(X.shape, "text")}, "string|text"),
        ("linear", {"y": Y[1:]}, "19"),
        ("linear", {"y": np.c_[Y, Y]}, "y"),
        ("linear", {"y": None}, "y"),
        ("linear", {"sample_weight": Y[1:]}, "sample_weight"),
        ("linear", {"sample_weight": 0 * Y}, "(?i)weight"),
        ("linear", {"sample_weight": np.r_[np.ones(19), -1]}, "sample_weight.*row 19"),
        ("linear", {"coef_init": np.zeros(5)}, "coef_init"),
        ("linear", {"coef_init": np.full(6, np.nan)}, "coef_init"),
        ("linear", {"intercept_init": [1, 2]}, "intercept_init"),
        ("linear", {"X_val": X}, "y_val"),
        ("linear", {"X_val": X[:, :5], "y_val": Y}, "X_val|features"),
        ("logistic", {"y": np.ones(20)}, "class"),
        ("logistic", {"y": X[:, 0]}, "continuous"),
        ("logistic", {"y": np.r_[np.arange(19) % 2, np.nan]}, "y"),
        ("logistic", {"X_val": X, "y_val": Y + 100}, "y_val"),
        ("poisson", {"y": Y - 1}, r"\by\b"),
        ("poisson", {"y": 0 * Y}, r"\by\b"),
        ("tweedie", {"y": Y - 1}, r"\by\b"),
        ("gamma", {"y": np.r_[np.ones(19), 0]}, r"\by\b"),
    ],
)
def test_bad_data(kind, changes, message):
    model = make_model(kind)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y, **changes})
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_bad_data_in_every_method(method, layout):
    model, y = make_model("logistic", method=method), np.arange(20) % 2
    for message, data in {
        "X|0 sample": (layout(X[:0]), y[:0]),
        "class": (layout(X), 0 * y),
        "(?i)complex": (layout(X + 1j), y),
        "sample_weight.*row 19": (layout(X), y, np.r_[np.ones(19), -1]),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    before = pickle.dumps(model.fit(layout(X), y))
    for message, data in {"features": (layout(X[:, 1:]), y), "2": (layout(X), 2 * y)}.items():
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*data)
    with pytest.raises(ValueError, match="features"):
        model.predict(layout(X[:, 1:]))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "kind, name, values",
    [
        ("linear", "method", ["newton", None]),
        ("linear", "learning_rate", [0, -1, np.nan, np.inf, "fast", None, True]),
        ("linear", "learning_rate", [fastgd.schedules.Exponential(0.1, 2)]),
        ("linear", "update", ["lion", None, fastgd.updates.Momentum(1.5)]),
        ("linear", "batch_size", [0, -1, 2.5]),
        ("linear", "sampling", ["random"]),
        ("linear", "max_iter", [0, -1, 2.5]),
        ("linear", "tol", [-1, np.nan, "small"]),
        ("linear", "target_loss", [np.nan, "low"]),
        ("linear", "alpha", [-1, np.nan, np.inf]),
        ("linear", "l1_ratio", [-0.1, 1.1, np.nan]),
        ("linear", "fit_intercept", ["no"]),
        ("linear", "n_jobs", [0, 1.5]),
        ("linear", "n_iter_no_change", [0]),
        ("linear", "callback", [3]),
        ("huber", "delta", [0, -1, np.nan]),
        ("tweedie", "power", [0.5, 2.5, np.nan]),
        ("logistic", "class_weight", ["even", {0: -1}]),
    ],
)
def test_impossible_parameters(kind, name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            make_model(kind, **{"learning_rate": 0.01, name: value}).fit(X, Y)


def test_the_two_refused_combinations():
    with pytest.raises(ValueError, match="learning_rate"):
        fastgd.LinearRegression(update="adam").fit(X, Y)
    with pytest.raises(ValueError, match="l1_ratio"):
        fastgd.LinearRegression(update="adam", learning_rate=0.1, alpha=1, l1_ratio=0.5).fit(X, Y)


@pytest.mark.parametrize("labels", [[-1, 1], [False, True], ["no", "yes"], [2, 5, 9], [0.0, 1.0]])
def test_labels_come_back(labels, method, layout):
    kind = "logistic" if len(labels) == 2 else "softmax"
    X, y = make_data(kind)
    X, labels = layout(X), np.array(labels)
    numbered, model = (make_model(kind, method=method).fit(X, y) for y in (y, labels[y]))
    assert_array_equal(model.classes_, labels, strict=True)
    assert_array_equal(model.predict(X), labels[numbered.predict(X)], strict=True)


@pytest.mark.parametrize("store", ["pandas", "polars"])
def test_other_columns_are_refused(store):
    frame = STORES[store](X)
    model = fastgd.LinearRegression().fit(frame, Y)
    assert list(model.feature_names_in_) == NAMES
    for names in (NAMES[::-1], NAMES[1:]):
        with pytest.raises(ValueError, match="feature"):
            model.predict(frame[names])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")
