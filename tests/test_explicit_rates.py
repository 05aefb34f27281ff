"""An explicit rate is the textbook algorithm, step for step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import KINDS, assert_matches_reference, make_data, make_model, parameters

import fastgd
from fastgd import reference, schedules, updates
from fastgd.models.replay import replay


@pytest.mark.parametrize("kind", KINDS)
def test_every_loss_in_every_loop(kind, method):
    assert_matches_reference(kind, *make_data(kind), method=method, alpha=0.02)


# A loss never sees how rows are stored, so one with one score and one with several stand for all.
@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize("alpha, l1_ratio", [(0, 0), (0.1, 0), (0.1, 0.5), (0.1, 1)])
@pytest.mark.parametrize("weighted", [False, True])
def test_penalties_and_weights(kind, alpha, l1_ratio, weighted, method, layout):
    X, y = make_data(kind, 150, 12, density=0.3)
    weights = np.arange(len(y)) % 4 * 2.5 if weighted else None
    settings = {"alpha": alpha, "l1_ratio": l1_ratio, "learning_rate": 0.05}
    assert_matches_reference(kind, layout(X), y, weights, method=method, **settings)


@pytest.mark.parametrize("kind", ["linear", "softmax"])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_given_start(kind, fit_intercept, method, layout):
    X, y = make_data(kind)
    outputs = (3,) if kind == "softmax" else ()
    start = {"coef_init": np.random.default_rng(0).normal(size=(*outputs, X.shape[1]))}
    if fit_intercept:
        start["intercept_init"] = np.arange(3.0) if outputs else 0.7
    given = start["coef_init"].copy()
    settings = {"method": method, "fit_intercept": fit_intercept}
    assert_matches_reference(kind, layout(X), y, start=start, **settings)
    assert_array_equal(start["coef_init"], given)


@pytest.mark.parametrize("kind", ["linear", "softmax"])
def test_sizes_around_the_vector_lengths(kind, method):
    sizes = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 257]
    for n_rows, n_columns in [(37, size) for size in sizes] + [(size, 5) for size in sizes[2:]]:
        X, y = make_data(kind, n_rows, n_columns)
        assert_matches_reference(kind, X, y, method=method, learning_rate=0.002, batch_size=19)


@pytest.mark.parametrize("shape", [(3, 1), (33, 7), (257, 17), (5000, 33), (70_001, 20)])
def test_column_major(shape):
    X, y = make_data("logistic", *shape)
    assert_matches_reference("logistic", np.asfortranarray(X), y, learning_rate=0.5)


def test_float32(method, layout):
    for n_columns in (1, 7, 15, 16, 17, 33, 65):
        X, y = make_data("logistic", 131, n_columns)
        assert_matches_reference("logistic", layout(X.astype("f4")), y, method=method, within=1e-5)


def test_many_rows(method):
    X, y = make_data("logistic", 70_001, 17)
    assert_matches_reference("logistic", X, y, method=method, max_iter=2, batch_size=1000)


@pytest.mark.parametrize("kind", ["linear", "softmax"])
@pytest.mark.parametrize("method", ["batch", "minibatch"])
def test_batches_that_are_split_between_threads(kind, method, layout):
    X, y = make_data(kind, 20_011, 200)
    settings = {"method": method, "batch_size": 8192, "alpha": 0.01, "n_jobs": 2}
    assert_matches_reference(kind, layout(X), y, 1.0 + np.arange(len(y)) % 3, **settings)


@pytest.mark.parametrize("method", ["minibatch", "sgd"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_wide_sparse_rows(method, l1_ratio):
    X, y = make_data("logistic", 300, 3000, density=0.002)
    settings = {"alpha": 1e-3, "l1_ratio": l1_ratio, "batch_size": 7}
    rate = schedules.InverseScaling(0.5, 0.3)
    X = sparse.csr_array(X)
    assert_matches_reference("logistic", X, y, method=method, learning_rate=rate, **settings)


@pytest.mark.parametrize("batch_size", [1, 2, 69, 70, 1000])
def test_batch_sizes(batch_size, layout):
    X, y = make_data("linear", 70)
    assert_matches_reference("linear", layout(X), y, method="minibatch", batch_size=batch_size)


@pytest.mark.parametrize("method", ["minibatch", "sgd"])
@pytest.mark.parametrize("sampling", ["shuffle", "replace", "sequential"])
def test_samplings(method, sampling):
    assert_matches_reference("linear", *make_data("linear"), method=method, sampling=sampling)


@pytest.mark.parametrize("n", [1000, 65_536, 65_537, 200_003])
def test_row_orders_are_what_they_claim(n):
    X, y = make_data("linear", n, 1)

    def orders(sampling):
        model = make_model("linear", method="sgd", learning_rate=0.01, sampling=sampling)
        return [np.array(replay(model, X, y).orders(epoch), int) for epoch in (0, 1)]

    assert_array_equal(orders("sequential")[1], np.arange(n))
    first, second = orders("shuffle")
    assert_array_equal(np.sort(first), np.arange(n))
    for a, b in [(first, second), (first, np.arange(n)), (first[1:], first[:-1])]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 5 / np.sqrt(n)
    draws = orders("replace")[0]
    assert len(draws) == n and draws.min() >= 0 and draws.max() < n
    assert len(np.unique(draws)) / n == pytest.approx(1 - 1 / np.e, abs=2 / np.sqrt(n))


@pytest.mark.parametrize(
    "schedule",
    [
        schedules.Constant(0.02),
        schedules.InverseScaling(0.05, 0.3),
        schedules.Exponential(0.05, 0.99),
        schedules.Cosine(0.05, 25, 0.001),
    ],
    ids=repr,
)
def test_schedules(schedule, method, layout):
    X, y = make_data("linear")
    assert_matches_reference("linear", layout(X), y, method=method, learning_rate=schedule, alpha=1)
    namesake = getattr(reference, type(schedule).__name__)(**vars(schedule))
    assert_allclose(schedule(np.arange(50)), namesake(np.arange(50)), rtol=1e-12)


def test_schedules_are_optaxs():
    optax, t = pytest.importorskip("optax"), np.arange(40)
    assert_allclose(
        schedules.Cosine(0.5, 25, 0.1)(t), optax.cosine_decay_schedule(0.5, 25, 0.2)(t), rtol=1e-5
    )
    assert_allclose(
        schedules.Exponential(0.5, 0.9)(t), optax.exponential_decay(0.5, 1, 0.9)(t), rtol=1e-5
    )


@pytest.mark.parametrize("update", ["momentum", "nesterov", "adagrad", "rmsprop", "adam"])
def test_rules_are_optaxs(update):
    optax, jax = pytest.importorskip("optax"), pytest.importorskip("jax")
    rule = {
        "momentum": optax.sgd(0.05, momentum=0.9),
        "nesterov": optax.sgd(0.05, momentum=0.9, nesterov=True),
        # PyTorch adds 1e-10 outside the root; the tolerance below allows for that.
        "adagrad": optax.adagrad(0.05, initial_accumulator_value=0, eps=0),
        "rmsprop": optax.rmsprop(0.05, decay=0.99, eps=1e-8, eps_in_sqrt=False),
        "adam": optax.adam(0.05),
    }[update]
    X, y = make_data("linear")
    design, theta = np.c_[X, np.ones(len(X))], np.zeros(X.shape[1] + 1)
    with jax.enable_x64(True):
        state = rule.init(theta)
        for steps in range(1, 9):
            gradient = design.T @ (design @ theta - y) / len(y) + 0.1 * np.append(theta[:-1], 0)
            change, state = rule.update(gradient, state)
            theta = theta + np.asarray(change)
            settings = {"update": update, "learning_rate": 0.05, "alpha": 0.1, "max_iter": steps}
            model = assert_matches_reference("linear", X, y, **settings)
            assert_allclose(parameters(model), theta, atol=1e-8 if update == "adagrad" else 1e-12)


@pytest.mark.parametrize(
    "kind, method, store, update",
    [
        ("linear", "sgd", np.asarray, updates.Momentum(0.5)),
        ("linear", "minibatch", sparse.csr_array, updates.Nesterov(0.7)),
        ("logistic", "sgd", sparse.csr_array, updates.AdaGrad(1e-3)),
        ("logistic", "minibatch", np.asarray, updates.RMSProp(0.9, 1e-4)),
        ("softmax", "minibatch", np.asarray, updates.Adam(0.8, 0.9, 1e-5)),
        ("softmax", "batch", sparse.csr_array, updates.Adam(0, 0.9)),
    ],
)
def test_rules_as_objects(kind, method, store, update):
    X, y = make_data(kind)
    assert_matches_reference(kind, store(X), y, method=method, update=update, alpha=0.01)


@pytest.mark.parametrize("alpha", [1e-4, 1, 10, 50])
def test_strong_decay_on_csr_with_an_empty_row_and_column(alpha, method):
    X, y = make_data("linear", 2000)
    X[5], X[:, 2] = 0, 0
    # With alpha = 50, the first rate wipes the coefficients at each step and the second flips them.
    for rate in (0.02, 0.03):
        settings = {"method": method, "alpha": alpha, "learning_rate": rate}
        assert_matches_reference("linear", sparse.csr_array(X), y, **settings)


@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax", "one_vs_rest"])
@pytest.mark.parametrize("rate", ["auto", schedules.InverseScaling(0.02)])
def test_compare(kind, rate, method):
    X, y = make_data(kind)
    model = make_model(kind, method=method, learning_rate=rate, max_iter=4, random_state=None)
    if kind != "linear":
        model.set_params(class_weight="balanced")
        y = np.array(["a", "b", "c"])[y]
    before = dict(vars(model))
    result = fastgd.compare(model, X, y)
    assert vars(model) == before
    assert result.max_abs_diff < 1e-10
    assert result.speedup == result.reference_seconds / result.fastgd_seconds
    assert "max_abs_diff" in str(result) and ("safe rate" in str(result)) == (rate == "auto")


def test_compare_takes_a_frame_and_a_rule():
    X, y = make_data("linear")
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdef"))
    model = fastgd.LinearRegression(learning_rate=0.01, update="adam", max_iter=20)
    assert fastgd.compare(model, frame, y).max_abs_diff < 1e-10
