"""With no learning rate, a fit ends at the optimum or says that it did not."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from support import GAPS, KINDS, Objective, assert_reaches_optimum, make_data, make_model

import fastgd


def in_raw_units(X):
    return X * np.geomspace(0.01, 1000, X.shape[1]) + np.arange(X.shape[1]) % 2 * 5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("alpha, l1_ratio", [(0, 0), (0.03, 0), (0.03, 0.5), (0.03, 1)])
def test_every_model_and_penalty(kind, alpha, l1_ratio, method):
    X, y = make_data(kind, 500)
    assert_reaches_optimum(kind, in_raw_units(X), y, method=method, alpha=alpha, l1_ratio=l1_ratio)


@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_weights_and_layouts(kind, l1_ratio, fit_intercept, method, layout):
    X, y = make_data(kind, 500, density=0.3)
    options = {"alpha": 0.01, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    weights = np.arange(len(y)) % 5
    assert_reaches_optimum(kind, layout(in_raw_units(X)), y, weights, method=method, **options)


@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax", "poisson"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_more_rows_than_the_sample_holds(kind, l1_ratio, method):
    X, y = make_data(kind, 13_000, 8)
    X[:, 0] = X[:, 1] + 0.01 * X[:, 0]
    X[:, 2] = np.arange(len(X)) == 12_345
    X[:, 3] = np.exp(2 * X[:, 3])
    assert_reaches_optimum(kind, in_raw_units(X), y, method=method, alpha=1e-3, l1_ratio=l1_ratio)


@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_sparse(kind, l1_ratio, method):
    X, y = make_data(kind, 600, 4000, density=0.005)
    X, n, alpha = sparse.csr_matrix(X), len(y), 0.004
    model = make_model(kind, method=method, alpha=alpha, l1_ratio=l1_ratio).fit(X, y)
    assert model.converged_
    objective = Objective(kind, model, X, y)
    if l1_ratio:
        assert 0 < np.count_nonzero(model.coef_) < 3 * n
    if kind == "linear":
        peer = linear_model.ElasticNet(alpha, l1_ratio=1, tol=1e-10, max_iter=10_000)
        peer = peer if l1_ratio else linear_model.Ridge(alpha * n, tol=1e-12)
    else:
        peer = linear_model.LogisticRegression(C=1 / (alpha * n), tol=1e-8, max_iter=5000)
        if l1_ratio:
            peer.set_params(solver="saga", l1_ratio=1, random_state=0)
            if peer.get_params().get("penalty") == "l2":  # before scikit-learn 1.8
                peer.set_params(penalty="elasticnet")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        peer.fit(X, y)
    best = objective(peer.coef_, peer.intercept_)
    assert objective(model.coef_, model.intercept_) / best - 1 <= GAPS[method]


def test_rare_class(method):
    X, _ = make_data("logistic", 30_000)
    y = (X[:, 0] + np.random.default_rng(0).logistic(size=len(X)) > 7).astype(int)
    assert_reaches_optimum("logistic", in_raw_units(X), y, method=method)


@pytest.mark.parametrize("kind", ["logistic", "svc", "one_vs_rest"])
@pytest.mark.parametrize("shape", [(150, 2), (8, 8)])
def test_few_rows_with_curvature_do_not_fool_the_gap_test(kind, shape, method):
    for seed in range(12):
        X, y = make_data(kind, *shape, seed=seed)
        X[:, 0] += 6 * (y == 0)
        model = make_model(kind, method=method, alpha=1e-6, max_iter=100)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model.fit(X, y)
        if model.converged_:
            assert Objective(kind, model, X, y).gap(model) <= 10 * GAPS[method], seed


NEWTON = {"solver": "newton-cholesky", "tol": 1e-12}
PRIMAL = {"dual": False, "tol": 1e-12, "fit_intercept": False}  # liblinear penalises an intercept


@pytest.mark.parametrize(
    "kind, options, peer",
    [
        ("linear", {}, linear_model.LinearRegression()),
        ("linear", {"alpha": 0.1}, linear_model.Ridge(0.1 * 300)),
        ("linear", {"alpha": 0.1, "l1_ratio": 1}, linear_model.Lasso(0.1, tol=1e-14)),
        ("linear", {"alpha": 0.1, "l1_ratio": 0.5}, linear_model.ElasticNet(0.1, tol=1e-14)),
        ("poisson", {}, linear_model.PoissonRegressor(alpha=0, **NEWTON)),
        ("gamma", {"alpha": 0.1}, linear_model.GammaRegressor(alpha=0.1, **NEWTON)),
        ("tweedie", {}, linear_model.TweedieRegressor(power=1.3, alpha=0, **NEWTON)),
        ("tweedie", {"power": 1}, linear_model.PoissonRegressor(alpha=0, **NEWTON)),
        ("logistic", {}, linear_model.LogisticRegression(**NEWTON)),
        ("softmax", {}, linear_model.LogisticRegression(**NEWTON)),
        ("svc", {"fit_intercept": False}, svm.LinearSVC(**PRIMAL)),
        ("one_vs_rest", {"fit_intercept": False}, svm.LinearSVC(**PRIMAL)),
    ],
)
def test_small_fits_are_scikit_learns(kind, options, peer):
    X, y = make_data(kind)
    model, peer = make_model(kind, **options).fit(X, y), peer.fit(X, y)
    assert model.coef_.shape == peer.coef_.shape
    assert_allclose(model.coef_, peer.coef_, atol=1e-7)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-7)
    assert model.score(X, y) == pytest.approx(peer.score(X, y))
    for name in ("predict", "decision_function", "predict_proba", "predict_log_proba"):
        assert hasattr(model, name) == hasattr(peer, name)
        if hasattr(peer, name):
            ours, theirs = getattr(model, name)(X), getattr(peer, name)(X)
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert_allclose(ours, theirs, atol=1e-6)


def test_ties_go_to_the_least_norm_in_standardised_columns(layout):
    X, y = make_data("linear", 100, 3)
    X, weights = np.c_[X, 100 * X[:, 0], X[:, 1] + X[:, 2]], 1.0 + np.arange(100) % 3
    centred = X - np.average(X, axis=0, weights=weights)
    scales, roots = np.sqrt(np.average(centred**2, axis=0, weights=weights)), np.sqrt(weights)
    expected = (
        np.linalg.lstsq(centred / scales * roots[:, None], y * roots, rcond=1e-10)[0] / scales
    )
    assert_allclose(fastgd.LinearRegression().fit(layout(X), y, weights).coef_, expected, rtol=1e-6)


@pytest.mark.parametrize("alpha", [1e-2, 1e-7, 1e-12])
def test_tall_least_squares_with_copies_of_columns(alpha):
    X, y = make_data("linear", 30_000, 6)
    near = X[:, :2] + [1e-4, 1e-5] * X[:, 4:]
    assert_reaches_optimum("linear", np.c_[X[:, :4], X[:, :2], near], y, alpha=alpha)
