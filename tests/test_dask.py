import os
import pickle
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import KINDS, TESTS, Objective, make_data, make_model, parameters

import fastgd

dask = pytest.importorskip("dask")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

UNEVEN = (0, 1, 700, 0, 250, 49, 0)
PENALTIES = [{}, {"alpha": 0.05}, {"alpha": 0.02, "l1_ratio": 1}, {"alpha": 0.03, "l1_ratio": 0.5}]


def sorted_data(kind, n_rows=1000, n_columns=6):
    X, y = make_data(kind, n_rows, n_columns)
    return X[np.argsort(y)], np.sort(y)


def spread(X, rows=UNEVEN, block=None):
    array = da.from_array(X, chunks=(rows, *X.shape[1:]))
    return array if block is None else array.map_blocks(block)


def frame(X, y, partitions=4):
    table = pd.DataFrame(X, columns=list("abcdef")).assign(y=y)
    return table, dd.from_pandas(table, npartitions=partitions)


def assert_optimal(kind, model, X, y, weights=None):
    assert model.converged_
    assert Objective(kind, model, X, y, weights).gap(model) <= 1e-6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("penalty", PENALTIES)
def test_uneven_empty_and_sorted_partitions(kind, penalty):
    X, y = sorted_data(kind)
    model = make_model(kind, **penalty).fit(spread(X), spread(y))
    assert_optimal(kind, model, X, y)
    assert_array_equal(model.coef_ == 0, make_model(kind, **penalty).fit(X, y).coef_ == 0)


@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize("blocks", ["dense", "scipy", "pydata"])
def test_enough_rows_to_be_sampled(kind, blocks):
    X, y = sorted_data(kind, 120_000, 12)
    X *= np.geomspace(0.01, 1000, 12)
    block = pytest.importorskip("sparse").COO if blocks == "pydata" else sparse.csr_matrix
    lazy = spread(X, 7000, None if blocks == "dense" else block)
    model = make_model(kind).fit(lazy, y)
    assert_optimal(kind, model, X, y)
    assert_allclose(model.predict(lazy).compute(), model.predict(X), atol=1e-12)


@pytest.mark.parametrize("shape", [(40, 700), (1000, 3000)])
@pytest.mark.parametrize("block", [None, sparse.csr_array])
def test_more_columns_than_rows(shape, block):
    X, y = make_data("logistic", *shape, density=0.02)
    model = make_model("logistic").fit(spread(X, len(y) // 3, block), y)
    objective, in_memory = Objective("logistic", model, X, y), make_model("logistic").fit(X, y)
    values = [objective(fit.coef_, fit.intercept_) for fit in (model, in_memory)]
    assert_allclose(*values, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "i2", "?"])
def test_other_dtypes_and_blocks_of_columns(dtype):
    X, y = make_data("linear", 1000)
    X = X.astype(dtype)
    model = make_model("linear").fit(da.from_array(X, (300, 4)), da.from_array(y[:, None], 170))
    assert_optimal("linear", model, X, y)


@pytest.mark.parametrize("kind", ["poisson", "logistic", "softmax"])
def test_weights_with_a_weightless_partition(kind):
    X, y = sorted_data(kind)
    weights = np.random.default_rng(0).integers(4, size=1000)
    weights[0] = weights[-49:] = 0
    model = make_model(kind).fit(spread(X), spread(y), spread(weights, 333))
    assert_optimal(kind, model, X, y, weights)
    assert_optimal(kind, model.fit(spread(X), y, 3), X, y, np.full(1000, 3))


@pytest.mark.parametrize("kind", ["logistic", "softmax"])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 4}])
def test_class_weight(kind, class_weight):
    X, y = sorted_data(kind)
    counts = np.bincount(y)
    weights = len(y) / len(counts) / counts[y] if class_weight == "balanced" else 4 - 3 * (y > 0)
    model = make_model(kind, class_weight=class_weight).fit(spread(X), spread(y))
    assert_optimal(kind, model, X, y, weights)


@pytest.mark.parametrize("kind", ["huber", "logistic", "softmax"])
@pytest.mark.parametrize("settings", [{"update": "adam"}, {"alpha": 0.1, "l1_ratio": 0.5}])
def test_explicit_rates_take_the_same_steps(kind, settings, layout):
    X, y = sorted_data(kind)
    model = make_model(kind, learning_rate=0.05, max_iter=5, tol=None, **settings)
    expected, curve = parameters(model.fit(X, y)), model.loss_curve_
    assert_allclose(parameters(model.fit(spread(X, block=layout), y)), expected, atol=1e-12)
    assert_allclose(model.loss_curve_, curve)


def test_divergence_names_a_safe_rate():
    X, y = sorted_data("linear")
    with pytest.raises(fastgd.DivergenceError) as in_memory:
        make_model("linear", learning_rate=50).fit(X, y)
    with pytest.raises(fastgd.DivergenceError) as lazy:
        make_model("linear", learning_rate=50).fit(spread(X), y)
    assert str(lazy.value) == str(in_memory.value)


def test_held_out_data_and_then_a_stream():
    X, y = make_data("logistic", 2000)
    held_out = {"X_val": spread(X[1000:]), "y_val": spread(y[1000:])}
    model = make_model("logistic").fit(spread(X[:1000]), y[:1000], **held_out)
    loss = -model.predict_log_proba(X)[np.arange(2000), y][1000:].mean()
    assert_allclose(model.validation_curve_.min(), loss)
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[1000:], y[1000:])
    assert Objective("logistic", model, X, y).gap(model) < 1e-3


def test_a_filtered_frame_with_text_labels():
    X, y = sorted_data("softmax")
    table, lazy = frame(X, np.array(["x", "y", "z"])[y], 20)
    table, lazy = (t[(t.y != "y") | (t.a > 1.5)] for t in (table, lazy))
    features = list("abcdef")
    model = make_model("softmax").fit(lazy[features], lazy.y)
    assert list(model.feature_names_in_) == features and list(model.classes_) == ["x", "y", "z"]
    assert_optimal("softmax", model, X[table.index], y[table.index])
    assert_array_equal(model.predict(lazy[features]).compute(), model.predict(table[features]))
    assert model.score(lazy[features], lazy.y) == model.score(table[features], table.y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(lazy[features[::-1]])
    with pytest.raises(ValueError, match=r"columns \['y'\]"):
        model.fit(lazy, lazy.y)


@pytest.mark.parametrize("kind", KINDS)
def test_prediction_is_lazy(kind):
    X, y = sorted_data(kind)
    model, weights = make_model(kind).fit(X, y), np.arange(1000.0)
    for name in ("predict", "decision_function", "predict_proba", "predict_log_proba"):
        if method := getattr(model, name, None):
            with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too soon")):
                lazy = method(spread(X))
            assert (lazy.shape, lazy.dtype) == (method(X).shape, method(X).dtype)
            assert_allclose(lazy.compute(), method(X), atol=1e-12)
    assert_allclose(model.score(spread(X), spread(y)), model.score(X, y))
    assert_allclose(model.score(spread(X), y, spread(weights)), model.score(X, y, weights))


def test_a_lazy_prediction_outlives_a_new_fit():
    X, y = sorted_data("linear")
    model = make_model("linear").fit(X, y)
    lazy, expected = model.predict(spread(X)), model.predict(X)
    other = model.fit(X, -y).predict(spread(X))
    assert_allclose(dask.compute(lazy, other), [expected, -expected], atol=1e-9)


def test_refusals():
    X, y = sorted_data("logistic")
    for method in ("minibatch", "sgd"):
        with pytest.raises(ValueError, match="workers cannot share.*partial_fit"):
            make_model("logistic", method=method).fit(spread(X), y)
    model, holed = make_model("logistic"), X.copy()
    holed[3, 2] = np.nan
    for message, data in {
        "partition 2.*NaN at row 2, column 2": (spread(holed), y),
        "1000 rows": (spread(X), y[1:]),
        "one class": (spread(X), 0 * y),
        "no rows": (spread(X)[:0], y[:0]),
        "2D": (spread(y), y),
        "non-zero": (spread(X), y, 0 * y),
        "too large": (spread(X * 1e307), y),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    with pytest.raises(ValueError, match="one chunk in memory"):
        model.partial_fit(spread(X), y, [0, 1])
    assert not hasattr(model, "classes_")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax"])
def test_on_worker_processes(kind, layout, client):
    X, y = sorted_data(kind)
    lazy = spread(X, block=layout)
    model = make_model(kind).fit(lazy, spread(y))
    assert_allclose(parameters(model), parameters(make_model(kind).fit(X, y)), atol=1e-7)
    assert_allclose(model.predict(lazy).compute(), model.predict(X))


def test_each_partition_is_read_once_and_on_a_worker(client, tmp_path):
    def read(seed):
        (tmp_path / f"{os.getpid()} {os.urandom(8).hex()}").touch()
        X = np.random.default_rng(seed).standard_normal((5000, 7))
        return pd.DataFrame(X[:, :6], columns=list("abcdef")).assign(y=X[:, 0] > X[:, 6])

    lazy = dd.from_map(read, range(4), meta=frame(np.empty((0, 6)), True)[0])
    assert make_model("logistic").fit(lazy[list("abcdef")], lazy.y).converged_
    readers = [int(path.name.split()[0]) for path in tmp_path.iterdir()]
    assert len(readers) == 4 and os.getpid() not in readers


def test_columns_of_one_frame_are_told_from_others():
    """This leans on a private function of Dask's."""
    from fastgd.models.partitions import of_one_frame

    table = frame(*make_data("logistic"))[0]
    lazy, other = dd.from_pandas(table, npartitions=3), dd.from_pandas(1 + table, npartitions=3)
    assert of_one_frame(lazy[["a", "b"]], [lazy.y == 1, 2 * lazy.c])
    assert not of_one_frame(lazy[["a", "b"]], [other.y])
    assert not of_one_frame(lazy[["a", "b"]], [table.y])
    assert not of_one_frame(lazy.to_dask_array(), [lazy.y])


def test_rows_keep_their_labels_through_a_merge(client):
    X, y = make_data("logistic", 20_000)
    table = frame(X, y)[0].assign(key=np.arange(len(y)), weight=1 + y)
    left = dd.from_pandas(table.drop(columns="y"), npartitions=6)
    right = dd.from_pandas(table[["key", "y"]].sample(frac=1), npartitions=5, sort=False)
    lazy = left.merge(right, on="key")
    model = make_model("logistic").fit(lazy[list("abcdef")], lazy.y == 1, lazy.weight)
    assert_optimal("logistic", model, X, y, 1 + y)


def test_a_worker_is_lost_in_mid_fit(client):
    X, y = sorted_data("logistic", 40_000)
    lazy, lost = spread(X, 2000), []

    def lose_a_worker(epoch):
        if epoch.number == 1:
            held = client.has_what()
            lost.append(max(held, key=lambda worker: len(held[worker])))
            client.run(os._exit, 1, workers=lost, on_error="ignore")

    model = make_model("logistic", callback=lose_a_worker).fit(lazy, y)
    assert model.n_iter_ > 1 and lost[0] not in client.has_what()
    assert_optimal("logistic", model, X, y)
    assert_array_equal(parameters(model), parameters(make_model("logistic").fit(lazy, y)))


def test_the_parquet_example(monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.setattr(sys, "argv", ["parquet_folder.py"])
    example = runpy.run_path(str(TESTS.parent / "examples/parquet_folder.py"), run_name="__main__")
    assert example["model"].converged_
    assert_allclose(example["model"].coef_[0], example["TRUE_COEF"], rtol=0.1)
