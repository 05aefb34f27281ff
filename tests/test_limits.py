"""Each stated limit gives a refusal that names it, and what lies just inside it works."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support import make_data, make_model

import fastgd
from fastgd.models import limits


def two_entries(n_columns):
    return sparse.csr_array(([1.0, 1.0], [0, 1], [0, 1, 2]), (2, n_columns))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("n_classes", [10_001, 200_000])
def test_too_many_classes(n_classes, method, layout):
    X, _ = make_data("linear", 200_000, 2)
    with pytest.raises(ValueError, match="The limit is 10,000 classes"):
        fastgd.LogisticRegression(method=method).fit(layout(X), np.arange(len(X)) % n_classes)


def test_a_thousand_classes():
    rng = np.random.default_rng(0)
    centres, y = 3 * rng.standard_normal((1000, 12)), np.arange(5000) % 1000
    X = centres[y] + rng.standard_normal((5000, 12))
    model = fastgd.LogisticRegression(alpha=0.01).fit(X, y)
    errors = model.predict_proba(X) - np.eye(1000)[y]
    assert model.converged_
    assert_allclose(errors.T @ X / len(y), -0.01 * model.coef_, atol=1e-5)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_too_many_coefficients(call, method):
    with pytest.raises(ValueError, match="limit of 268,435,456 coefficients"):
        getattr(fastgd.LinearRegression(method=method), call)(two_entries(2**42), [0, 1])


def test_more_than_the_memory(monkeypatch):
    monkeypatch.setattr(limits, "_physical_memory", lambda: 1e9)
    with pytest.raises(ValueError, match="needs about .* GB, past the limit of .* 1.0 GB"):
        fastgd.LinearRegression().fit(two_entries(2**26), [0, 1])


@pytest.mark.parametrize("rate", ["auto", 0.1])
@pytest.mark.parametrize("n_entries", [1, 300])
def test_the_memory_estimate_covers_a_fit(n_entries, rate, method, monkeypatch):
    indices = np.random.default_rng(0).integers(2**20, size=2000 * n_entries)
    parts = np.ones(len(indices)) / n_entries**0.5, indices, np.arange(2001) * n_entries
    X, y = sparse.csr_array(parts, (2000, 2**20)), np.arange(2000) % 2
    model = make_model("logistic", method=method, learning_rate=rate, max_iter=6, tol=None)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr(limits, "_physical_memory", lambda: 0.8 * peak)
    with pytest.raises(ValueError, match="memory"):
        model.fit(X, y)


@pytest.mark.parametrize("weight", [1e-320, 1e-120, 1e120, 1e308])
def test_weights_past_their_range(weight, method):
    X, y = make_data("logistic")
    with pytest.raises(ValueError, match="weights add up to"):
        make_model("logistic", method=method).fit(X, y, np.full(len(y), weight))


@pytest.mark.parametrize("weight", [1e-100, 1e97])
def test_weights_within_their_range(weight):
    (X, y), model = make_data("logistic"), make_model("logistic", alpha=0.01)
    expected = model.fit(X, y).coef_
    assert_allclose(model.fit(X, y, np.full(len(y), weight)).coef_, expected)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e200, 1), (1, 1e200), (1e-170, 1), (1, 1e-170)])
def test_values_past_their_range(x_unit, y_unit, method, layout):
    X, y = make_data("linear")
    X[:, 0] *= x_unit
    with pytest.raises(ValueError, match="the limit is about 1e"):
        make_model("linear", method=method).fit(layout(X), y * y_unit)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e100, 1), (1, 1e100), (1e-100, 1), (1, 1e-100)])
def test_values_within_their_range(x_unit, y_unit, method, layout):
    X, y = make_data("linear")
    expected = make_model("linear").fit(X, y).predict(X)
    X[:, 0] *= x_unit
    model = make_model("linear", method=method).fit(layout(X), y * y_unit)
    assert_allclose(model.predict(X) / y_unit, expected, atol=0.1)
