"""Large frames, integer arrays and CSC matrices have loops of their own, and are not converted."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from support import GAPS, Objective, assert_matches_reference, make_data, make_model, parameters

import fastgd

NAMES = [f"x{j}" for j in range(27)]


def one_column_at_a_time(X):
    return pd.DataFrame({name: X[:, j].copy() for j, name in enumerate(NAMES)}, copy=False)


STORES = {
    "int16": lambda X: X.astype(np.int16),
    "int16 by columns": lambda X: X.astype(np.int16, order="F"),
    "pandas in pieces": one_column_at_a_time,
    "polars": lambda X: pl.DataFrame(dict(zip(NAMES, X.T.copy(), strict=True))),
}
CONVERTED_IN_PART = {
    "mixed pandas": lambda X: one_column_at_a_time(X).astype({"x0": "int8", "x5": "float32"}),
    "pandas in reverse": lambda X: one_column_at_a_time(X[::-1])[::-1],
    "polars in chunks": lambda X: pl.concat(map(STORES["polars"], np.split(X, [7])), rechunk=False),
    "csc": sparse.csc_array,
}
EVERY_STORE = STORES | CONVERTED_IN_PART


def whole_numbers(kind):
    X, y = make_data(kind, 40_001, len(NAMES))
    return np.rint(3 * X), y


@pytest.mark.parametrize("store", EVERY_STORE)
def test_fits_and_predictions(store, method):
    X, y = whole_numbers("linear")
    stored = EVERY_STORE[store](X)
    expected = assert_matches_reference(
        "linear", X, y, method=method, learning_rate=1e-3, max_iter=1
    )
    model = make_model("linear", **expected.get_params()).fit(stored, y)
    assert_allclose(parameters(model), parameters(expected), atol=1e-12)
    assert_allclose(model.predict(stored), X @ model.coef_ + model.intercept_, atol=1e-12)
    model = make_model("linear", method=method).fit(stored, y)
    assert Objective("linear", model, X, y).gap(model) <= GAPS[method]
    model = make_model("linear").partial_fit(stored, y)
    assert Objective("linear", model, X, y).gap(model) <= 1e-6


@pytest.mark.parametrize("store", ["polars", "csc"])
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_several_classes(store):
    X, y = whole_numbers("softmax")
    model, stored = fastgd.LogisticRegression().fit(X[:500], y[:500]), EVERY_STORE[store](X)
    scores = X @ model.coef_.T + model.intercept_
    assert_allclose(model.predict_proba(stored), special.softmax(scores, axis=1), atol=1e-12)
    assert_array_equal(model.predict(stored), scores.argmax(axis=1))


@pytest.mark.parametrize("store", STORES)
def test_nothing_is_copied(store):
    X, y = whole_numbers("linear")
    stored = STORES[store](X)
    model = fastgd.LinearRegression().fit(stored, y)  # compiles
    tracemalloc.start()
    model.fit(stored, y).predict(stored)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("store", ["pandas in pieces", "polars", "csc"])
def test_a_nan_is_located(store):
    X, y = whole_numbers("linear")
    model = fastgd.LinearRegression().fit(EVERY_STORE[store](X), y)
    X[-1, 3] = np.nan
    stored = EVERY_STORE[store](X)
    for call in (model.fit, model.partial_fit, model.score, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match="NaN at row 40000, column 3"):
            call(stored, y)


def test_a_null_in_a_column_of_integers():
    X, y = whole_numbers("linear")
    frame = STORES["polars"](X).cast(pl.Int32)
    frame[5, "x2"] = None
    with pytest.raises(ValueError, match="NaN at row 5, column 2"):
        fastgd.LinearRegression().fit(frame, y)


@pytest.mark.parametrize(("dtype", "top"), [("uint8", 255), ("int8", -128), ("bool", 1)])
def test_the_ends_of_an_integer_type(dtype, top):
    X = (whole_numbers("linear")[0] > 0) * top
    model = fastgd.LinearRegression().fit(X[:300], np.arange(300.0))
    assert_allclose(model.predict(X.astype(dtype)), X @ model.coef_ + model.intercept_, atol=1e-9)
