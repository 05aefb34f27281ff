"""Scales, weights and penalties that break gradient descent in other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from support import (
    GAPS,
    Objective,
    assert_reaches_optimum,
    classification_table,
    make_data,
    make_model,
    parameters,
    regression_table,
)

import fastgd


def test_columns_of_very_different_sizes(method, layout):
    X = np.random.default_rng(0).random((30, 3)) * [10, 50, 5000]
    X, y = layout(X), X @ [3, -1, 0.02] + 5
    assert make_model("linear", method=method).fit(X, y).score(X, y) > 0.999
    with pytest.raises(fastgd.DivergenceError):
        make_model("linear", method=method, learning_rate=1e3).fit(X, y)


def test_units_do_not_change_probabilities(method, layout):
    X, y = classification_table()
    expected = make_model("logistic", alpha=0).fit(X, y).predict_proba(X)
    X = layout(X * np.geomspace(1e-3, 1e5, 5))
    model = assert_reaches_optimum("logistic", X, y, method=method, alpha=0)
    assert_allclose(model.predict_proba(X), expected, atol=1e-9 if method == "batch" else 0.05)


def test_epoch_seconds(method, layout):
    seconds = 1.6e9 + 60 * np.arange(1000)
    y = 2e-3 * (seconds - 1.6e9) + 0.1 * np.random.default_rng(0).standard_normal(1000)
    model = make_model("linear", method=method).fit(layout(seconds[:, None]), y)
    assert model.coef_[0] == pytest.approx(2e-3, rel=1e-3)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_of_y(factor, method, layout):
    X, y = regression_table()
    plain = make_model("linear", method=method).fit(layout(X), y)
    scaled = make_model("linear", method=method).fit(layout(X), factor * y)
    assert scaled.converged_ and abs(scaled.n_iter_ - plain.n_iter_) <= 2 + plain.n_iter_ / 4
    scaled.coef_, scaled.intercept_ = scaled.coef_ / factor, scaled.intercept_ / factor
    assert Objective("linear", scaled, X, y).gap(scaled) <= GAPS[method]


def test_ridge_from_the_least_squares_answer(method, layout):
    X, y = regression_table()
    peer = linear_model.LinearRegression().fit(X, y)
    start = {"coef_init": peer.coef_, "intercept_init": peer.intercept_}
    assert_reaches_optimum("linear", layout(X), y, start=start, method=method, alpha=1)


def test_three_rows_with_any_seed(method, layout):
    y = np.array([-2.0, 0, 2])
    for seed in range(50):
        model = make_model("linear", method=method, alpha=0.4, l1_ratio=0.5, random_state=seed)
        model.fit(layout(y[:, None]), y)
        assert model.coef_[0] == pytest.approx(37 / 43, abs=0.42 * GAPS[method] ** 0.5)


@pytest.mark.parametrize("batch_size", [1, 8, 69, 70, 1000])
def test_batch_sizes(batch_size, layout):
    X, y = (part[:70] for part in regression_table())
    model = make_model("linear", method="minibatch", batch_size=batch_size).fit(layout(X), y)
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("flaw", ["zero", "constant", "duplicate", "one-hot", "wide"])
def test_columns_that_add_nothing(flaw, method, layout):
    X, y = regression_table()
    extra = {
        "zero": np.zeros(1000),
        "constant": np.full(1000, 0.1),
        "duplicate": X[:, 1],
        "one-hot": np.eye(4)[np.arange(1000) % 4],
        "wide": np.random.default_rng(2).standard_normal((1000, 45)),
    }[flaw]
    n_rows = 20 if flaw == "wide" else 1000
    X, y = np.c_[X, extra][:n_rows], y[:n_rows]
    model = assert_reaches_optimum("linear", layout(X), y, method=method)
    design = np.c_[X, np.ones(n_rows)]
    fitted = design @ np.linalg.lstsq(design, y, rcond=1e-10)[0]
    assert_allclose(model.predict(X), fitted, atol=1e-9 if method == "batch" else 0.02)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes(n_classes, method, layout):
    y = np.arange(200) % n_classes
    X = np.random.default_rng(0).standard_normal((200, 3)) + 10 * np.eye(3)[y]
    with pytest.warns(ConvergenceWarning, match="separa"):
        model = make_model("logistic", method=method, alpha=0).fit(layout(X), y)
    assert model.stop_reason_ == "separable" and not model.converged_
    assert np.isfinite(parameters(model)).all()
    assert_array_equal(model.predict(X), y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "coef, intercept", [([[800.0]], [0.0]), ([[1.0], [0.0], [-1.0]], [-1e4] * 3)]
)
def test_extreme_scores(coef, intercept, method, layout):
    X, y = layout(np.tile([1.0, -1.0], 6)[:, None]), np.arange(12) // 4 % max(len(coef), 2)
    model = make_model("logistic", method=method, learning_rate=1e-3, max_iter=2, tol=None)
    model.fit(X, y, coef_init=coef, intercept_init=intercept)
    assert np.isfinite(model.loss_curve_).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert np.isfinite(model.predict_log_proba(X)).all()


def test_two_million_rows_of_float32(method, layout):
    noise = np.random.default_rng(0).standard_normal((2, 2_000_000))
    X = np.c_[np.full(2_000_000, 0.1), 1000 + noise[0]].astype(np.float32)
    y = (2 * noise[0] + 3 + 0.01 * noise[1]).astype(np.float32)
    slope, intercept = np.polyfit(X[:, 1].astype(float), y.astype(float), 1)
    model = make_model("linear", method=method).fit(layout(X), y)
    assert_allclose(parameters(model), [0, slope, intercept], rtol=1e-3, atol=1e-3)


def test_poisson_counts_near_a_million(method, layout):
    X, _ = regression_table()
    y = np.random.default_rng(0).poisson(1e6 * np.exp(X @ [0.1, -0.2, 0.3, 0, 0])).astype(float)
    X = X * [1, 10, 1e3, 1e5, 0.01] + [0, 50, 2e4, 0, 1]
    model = make_model("poisson", method=method).fit(layout(X), y)
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    peer = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    peer.fit(standard, y / 1e6)
    best = Objective("poisson", model, standard, y)(peer.coef_, peer.intercept_ + np.log(1e6))
    reached = Objective("poisson", model, X, y)(model.coef_, model.intercept_)
    assert model.converged_ and reached / best - 1 <= GAPS[method]


def assert_solves(kind, model, X, y, sample_weight=None):
    assert Objective(kind, model, X, y, sample_weight).gap(model) <= GAPS[model.method]


@pytest.mark.parametrize("kind", ["linear", "logistic", "poisson"])
def test_wild_rows_of_no_weight(kind, method, layout):
    X, y = make_data(kind, 1000, 5)
    wild = 1e6 * np.random.default_rng(0).standard_normal((200, 5))
    wild_y = y[:200] if kind == "logistic" else np.full(200, 1e9)
    model = make_model(kind, method=method)
    model.fit(layout(np.r_[X, wild]), np.r_[y, wild_y], np.arange(1200) < 1000)
    assert_solves(kind, model, X, y)


def test_weights_are_repeats(method, layout):
    X, y = regression_table()
    counts = np.arange(1000) % 4
    rows = np.repeat(np.arange(1000), counts)
    for data in [(X, y, counts), (X[rows], y[rows], None), (X, y, 1e4 * counts)]:
        model = make_model("linear", method=method, alpha=0.1).fit(layout(data[0]), *data[1:])
        assert_solves("linear", model, X[rows], y[rows])


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0}])
def test_class_weights_with_sample_weights(class_weight, method, layout):
    X, y = classification_table()
    weights = 1.0 + np.arange(1000) % 3 + 4 * y
    factors = 1 / np.bincount(y, weights) if class_weight == "balanced" else np.array([3.0, 1.0])
    model = make_model("logistic", method=method, alpha=0.01, class_weight=class_weight)
    assert_solves("logistic", model.fit(layout(X), y, weights), X, y, weights * factors[y])


def test_the_intercept_is_not_penalised(method, layout):
    X, y = regression_table()
    model = assert_reaches_optimum("linear", layout(X), y + 1000, method=method, alpha=1e4)
    assert np.abs(model.coef_).max() < 2e-3
    assert model.intercept_ == pytest.approx(y.mean() + 1000, abs=0.15)


def test_l1_gives_exact_zeros(method, layout):
    X, y = regression_table()
    model = assert_reaches_optimum("linear", layout(X), y, method=method, alpha=0.1, l1_ratio=1)
    assert_array_equal(model.coef_ == 0, [False, False, False, True, True])


@pytest.mark.parametrize("y", [[2.5], [0.0] * 5, [2.5] * 5])
def test_constant_targets(y, method, layout):
    X = layout(regression_table()[0][: len(y)])
    model = make_model("linear", method=method).fit(X, y)
    assert model.converged_
    assert_allclose(model.predict(X), y, atol=1e-9)
