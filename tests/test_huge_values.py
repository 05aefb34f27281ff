"""A missing-value code on the flat side of a loss must not hide the optimum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from support import Objective, make_data, make_model

import fastgd


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 6))
    return X, (X.sum(axis=1) + rng.normal(size=len(X)) > 0).astype(int)


def clean_coefficients(X, y):
    return linear_model.LogisticRegression(solver="newton-cholesky").fit(X, y).coef_


@pytest.mark.parametrize("value", [9_999_999, 1e12])
@pytest.mark.parametrize("n_rows", [1, 100])
@pytest.mark.parametrize("columns", [0, slice(None)], ids=["cell", "row"])
def test_logistic(table, method, value, n_rows, columns):
    X, y = table
    expected = clean_coefficients(X, y)
    X[np.flatnonzero(y)[:n_rows], columns] = value
    model = fastgd.LogisticRegression(method=method, random_state=0).fit(X, y)
    assert_allclose(model.coef_, expected, rtol=0.1)


def test_wide_sparse(table):
    X, y = table
    expected = clean_coefficients(X, y)
    X[y.argmax(), 0] = 1e9
    rows = np.arange(len(X))
    wide = sparse.hstack([X, sparse.csr_array((np.full(len(X), 0.01), (rows, rows % 5000)))], "csr")
    assert_allclose(fastgd.LogisticRegression().fit(wide, y).coef_[:, :6], expected, rtol=0.02)


def test_poisson(table):
    X, _ = table
    y = np.random.default_rng(1).poisson(np.exp(X[:, 0] / 2))
    X[y.argmin(), 0] = -1e7
    assert fastgd.PoissonRegression().fit(X, y).coef_[0] == pytest.approx(0.5, abs=0.02)


def test_softmax(table):
    X, _ = table
    y = np.digitize(X[:, 0] + np.random.default_rng(1).logistic(size=len(X)), [-1, 1])
    expected = clean_coefficients(X, y)
    X[y.argmax(), 0] = 1e9
    assert_allclose(fastgd.LogisticRegression().fit(X, y).coef_, expected, atol=0.01)


@pytest.mark.parametrize("shape", [(300, 6), (1500, 700), (200, 900)])
@pytest.mark.parametrize(
    ("kind", "value"), [("logistic", 1e16), ("logistic", 1e20), ("poisson", 1e20)]
)
def test_values_past_the_reach_of_rounding(kind, value, shape, layout):
    X, y = make_data(kind, *shape)
    clean = make_model(kind, alpha=0.01).fit(X[1:], y[1:])
    column = np.abs(clean.coef_).argmax()
    y[0], side = (1, 1) if kind == "logistic" else (0, -1)
    X[0, column] = side * value * np.sign(clean.coef_.ravel()[column])
    model = make_model(kind, alpha=0.01).fit(layout(X), y)
    objective = Objective(kind, model, X, y)
    best = objective(clean.coef_, clean.intercept_)
    assert objective(model.coef_, model.intercept_) < best * (1 + 1e-5)


def test_dates_are_refused_by_name():
    frame = pd.DataFrame({"size": [1.0, 2.0], "day": pd.date_range("2020", periods=2)})
    with pytest.raises(ValueError, match="day"):
        fastgd.LinearRegression().fit(frame, [0, 1])
