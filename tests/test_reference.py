"""The reference judges the compiled loops, so it is held to outside answers itself."""

import known_answers as known
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import linear_model, metrics
from support import KINDS, make_data

from fastgd import reference


def test_ten_rows():
    fit = reference.descend(
        known.TEN_ROWS_X, known.TEN_ROWS_Y, learning_rate=0.005, **known.TEN_ROWS_START
    )
    assert_allclose(fit.coef, known.TEN_ROWS_STEPPED_COEF, rtol=1e-13)
    assert_allclose(fit.intercept, known.TEN_ROWS_STEPPED_INTERCEPT, rtol=1e-13)
    assert_allclose(fit.loss_curve[[0, -1]], known.TEN_ROWS_FIRST_AND_LAST_LOSS, rtol=1e-11)


def test_watermelon():
    X, y = known.WATERMELON_X, 2 * known.WATERMELON_Y - 1
    fit = reference.descend(X, y, "logistic", learning_rate=2, update="nesterov", max_iter=1000)
    assert_allclose(fit.coef, known.WATERMELON_COEF, rtol=1e-7)
    assert_allclose(fit.intercept, known.WATERMELON_INTERCEPT, rtol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_loss_values_and_slopes(kind):
    X, y = make_data(kind)
    z = X[:, :3] if kind in ("softmax", "one_vs_rest") else X[:, 0]
    y = 2.0 * y - 1 if kind in ("logistic", "svc") else y
    expected = {
        "linear": lambda: metrics.mean_squared_error(y, z) / 2,
        "huber": lambda: special.huber(0.8, z - y).mean(),
        "poisson": lambda: metrics.mean_poisson_deviance(y, np.exp(z)) / 2,
        "tweedie": lambda: metrics.mean_tweedie_deviance(y, np.exp(z), power=1.3) / 2,
        "gamma": lambda: metrics.mean_gamma_deviance(y, np.exp(z)) / 2,
        "logistic": lambda: metrics.log_loss(y, special.expit(z)),
        "svc": lambda: np.mean(np.clip(1 - y * z, 0, None) ** 2),
        "softmax": lambda: metrics.log_loss(y, special.softmax(z, axis=1)),
        "one_vs_rest": lambda: 3 * np.mean(np.clip(1 - (2 * np.eye(3)[y] - 1) * z, 0, None) ** 2),
    }[kind]()
    loss = KINDS[kind][2]
    values, slopes = loss(y, z)
    assert_allclose(values.mean(), expected, rtol=1e-12)

    direction = np.random.default_rng(0).standard_normal(z.shape)
    rise = loss(y, z + 1e-6 * direction)[0] - loss(y, z - 1e-6 * direction)[0]
    assert_allclose((slopes * direction).reshape(len(y), -1).sum(axis=1), rise / 2e-6, atol=1e-6)


def test_per_sample_loop_is_scikit_learns():
    X, y = make_data("linear")
    settings = {"alpha": 0.1, "max_iter": 3}
    peer = linear_model.SGDRegressor(eta0=0.02, power_t=0.25, shuffle=False, tol=None, **settings)
    peer.fit(X, y)
    rate = reference.InverseScaling(0.02, 0.25)
    fit = reference.descend(
        X, y, method="sgd", learning_rate=rate, sampling="sequential", **settings
    )
    assert_allclose(fit.coef, peer.coef_, atol=1e-7)
    assert_allclose(fit.intercept, peer.intercept_[0], atol=1e-7)


def test_weighted_elastic_net_is_scikit_learns():
    X, y = make_data("linear")
    weights, settings = np.arange(len(y)) % 4, {"alpha": 0.1, "l1_ratio": 0.7}
    peer = linear_model.ElasticNet(tol=1e-14, **settings).fit(X, y, weights)
    fit = reference.descend(X, y, learning_rate=0.5, sample_weight=weights, **settings)
    assert_allclose(fit.coef, peer.coef_, atol=1e-10)


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_the_loops_meet_at_the_extreme_batch_sizes(loss, layout):
    X, y = make_data("softmax", 40)

    def coef(X, **settings):
        shared = {"learning_rate": 0.05, "max_iter": 3, "alpha": 0.1, "random_state": 0}
        return reference.descend(X, y, loss, sample_weight=y + 1, **shared, **settings).coef

    assert_allclose(coef(layout(X), method="minibatch", batch_size=40), coef(X))
    assert_allclose(coef(X, method="minibatch", batch_size=1), coef(layout(X), method="sgd"))


@pytest.mark.parametrize("method", ["minibatch", "sgd"])
@pytest.mark.parametrize("loss", ["squared", "softmax"])
@pytest.mark.parametrize(
    ("alpha", "l1_ratio"), [(0, 0), (0.1, 0), (0.01, 1), (0.02, 0.5), (5, 0.001), (30, 0.001)]
)
def test_wide_sparse_rows_take_the_dense_steps(method, loss, alpha, l1_ratio):
    X, y = make_data("softmax", 61, 400, density=0.01)
    settings = {"method": method, "batch_size": 3, "alpha": alpha, "l1_ratio": l1_ratio}
    settings |= {"learning_rate": reference.InverseScaling(0.05, 0.05), "sample_weight": y + 1}
    dense, wide = (
        reference.descend(rows, y, loss, max_iter=2, random_state=0, **settings)
        for rows in (X, sparse.csr_array(X))
    )
    assert dense.coef.any()
    for expected, found in zip(dense, wide, strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("store", [np.asarray, sparse.coo_matrix])
def test_float32_is_not_widened(method, store):
    X, y = make_data("linear", 20)
    fit = reference.descend(store(X.astype("f4")), y, learning_rate=0.01, method=method, max_iter=2)
    assert fit.coef.dtype == np.float32


@pytest.mark.parametrize("parameter", ["loss", "method", "update", "sampling"])
def test_unknown_names_are_refused(parameter):
    with pytest.raises(ValueError, match=parameter):
        reference.descend([[1.0]], [1.0], learning_rate=0.1, **{parameter: "other"})
