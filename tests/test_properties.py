"""What must hold for any model, method, storage, dtype, shape and scale.

FASTGD_EXAMPLES sets the cases per property. 5000 makes the long run of 20,000 in all.
"""

import os
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from support import GAPS, KINDS, Objective, fit_like_reference, make_data, make_model, parameters

import fastgd

EXAMPLES = int(os.environ.get("FASTGD_EXAMPLES", 30))
seeded = settings(
    max_examples=EXAMPLES,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)

STORES = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "pandas": pd.DataFrame,
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "csr": sparse.csr_array,
    "csc": sparse.csc_array,
}
# Most are quick. The rest reach the routes for samples, threads, few rows and many columns.
SHAPES = 6 * [(n, d) for n in (3, 9, 40, 130, 700) for d in (1, 2, 7, 17)]
SHAPES += 2 * [(12, 40), (60, 65), (40, 260)]
SHAPES += [(9000, 13), (40_000, 3), (1500, 90), (500, 250), (150, 900)]
FLAWS = ["collinear", "duplicate", "constant", "heavy tails", "offset", "seen once", "outlier"]
FLAWS += ["sorted", "mostly zero", "common factor"]


class Case(NamedTuple):
    kind: str
    method: str
    store: str
    dtype: str
    shape: tuple[int, int]
    decades: int
    flaw: str | None
    weighted: bool
    alpha: float
    l1_ratio: float
    fit_intercept: bool
    seed: int

    def data(self):
        """X in this case's dtype, y and the weights."""
        rng, (n_rows, n_columns) = np.random.default_rng(self.seed), self.shape
        density = 0.05 if self.flaw == "mostly zero" else 0.7
        X, y = make_data(self.kind, n_rows, n_columns, density, self.seed)
        y[0] += self.kind in ("poisson", "tweedie")
        match self.flaw:
            case "collinear":
                X[:, 0] = X[:, -1] + 1e-4 * X[:, 0]
            case "duplicate":
                X[:, 0] = X[:, -1]
            case "constant":
                X[:, 0] = 0.3
            case "heavy tails":
                X = X * np.exp(2 * np.abs(X))
            case "offset":
                X = X + 1e4
            case "seen once":
                X[:, 0] = np.arange(n_rows) == 1
            case "outlier":
                X[-1, :: 1 + self.seed % 3] = 1e6
            case "sorted":
                X, y = X[np.argsort(y)], np.sort(y)
            case "common factor":
                X = X + 10 * rng.standard_normal((n_rows, 1))
        X = X * 10 ** rng.uniform(-self.decades, self.decades, n_columns)
        if self.dtype == "int64":
            X = np.rint(10 * X)
        weights = rng.integers(4, size=n_rows) * rng.uniform(0.5, 2, n_rows)
        weights[np.unique(y, return_index=True)[1][-3:]] = 1.0
        return X.astype(self.dtype), y, weights if self.weighted else None

    def model(self, **changes):
        names = ("method", "alpha", "l1_ratio", "fit_intercept")
        own = {name: getattr(self, name) for name in names}
        return make_model(self.kind, **{**own, "random_state": self.seed, **changes})

    def fit(self, X, y, weights, **changes):
        """A fit in this case's storage, which must leave its inputs alone and not fail silently."""
        inputs = STORES[self.store](X), y, weights
        before = pickle.dumps(inputs[1:]), _dense(inputs[0]).copy()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model = self.model(**changes).fit(*inputs)
        assert pickle.dumps(inputs[1:]) == before[0]
        assert_array_equal(_dense(inputs[0]), before[1])
        assert np.isfinite(parameters(model)).all()
        assert model.converged_ or model.tol is None or caught
        return model


def _dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def cases(**fixed):
    # Each new pair of dtype and layout is compiled, which a quick run has no time for.
    dtypes = ["float64", "int64"] + ["float64", "float32"] * (EXAMPLES > 100)
    choices = {
        "kind": list(KINDS),
        "method": list(GAPS),
        "store": list(STORES),
        "dtype": dtypes,
        "shape": SHAPES,
        "decades": [0, 2, 5],
        "flaw": [None, None, *FLAWS],
        "weighted": [False, True],
        "alpha": [0, 1e-6, 1e-2, 10],
        "l1_ratio": [0, 0, 0.5, 1],
        "fit_intercept": [True, True, False],
        "seed": range(10_000),
    }
    return st.builds(Case, **{k: st.sampled_from(v) for k, v in (choices | fixed).items()})


@seeded
@given(
    cases(),
    st.sampled_from(["plain", "plain", "momentum", "nesterov", "adagrad", "rmsprop", "adam"]),
    st.sampled_from(["shuffle", "replace", "sequential"]),
    st.sampled_from([1, 7, 64, 10_000]),
)
def test_an_explicit_rate_is_the_reference(case, update, sampling, batch_size):
    assume(case.shape[0] < 2000 or case.method == "batch" or batch_size > 7)
    X, y, weights = case.data()
    wide = X.astype(float)
    # Small enough to be stable, or rounding errors would grow in both.
    reach = 1 + (wide**2).sum(axis=1).max()
    rate = 0.01 / (reach + case.alpha) / (1 + y.max() - y.min())
    options = {"learning_rate": rate, "sampling": sampling, "batch_size": batch_size}
    options |= {"update": "plain" if case.l1_ratio else update, "max_iter": 2, "tol": None}
    expected = fit_like_reference(case.kind, case.model(**options), wide, y, weights)
    model = case.fit(X, y, weights, **options)
    assert_allclose(model.loss_curve_, expected.loss_curve, rtol=1e-8, atol=1e-12)
    # The adaptive rules blow a gradient that is only rounding error up to a visible step.
    slack = 1e-3 if options["update"] in ("adagrad", "rmsprop", "adam") else 1e-9
    expected = np.append(expected.coef, expected.intercept)
    assert_allclose(parameters(model), expected, atol=slack * (np.abs(expected).max() + rate))


@seeded
@given(cases(), st.sampled_from(["auto"] * 5 + [1e-12, 1e-2]), st.sampled_from([2, 10, 200, 200]))
def test_a_fit_is_at_the_optimum_or_says_that_it_is_not(case, rate, max_iter):
    X, y, weights = case.data()
    try:
        model = case.fit(X, y, weights, learning_rate=rate, max_iter=max_iter)
    except fastgd.DivergenceError:
        assert rate != "auto"
        return
    if model.converged_:
        assert Objective(case.kind, model, X, y, weights).gap(model) <= 3 * GAPS[case.method]


@seeded
@given(cases(method=["batch"], decades=[0], dtype=["float64"]), st.sampled_from(list(STORES)))
def test_storage_and_units_change_no_prediction(case, store):
    X, y, weights = case.data()
    powers = np.random.default_rng(case.seed).integers(-20, 20, X.shape[1])
    units = 1.0 if case.alpha else 2.0**powers * 3
    other = case._replace(store=store)
    first, second = case.fit(X, y, weights), other.fit(X * units, y, weights)
    if first.converged_ and second.converged_:
        # Two optima may differ where the loss is flat, so predictions are compared through it.
        objective = Objective(case.kind, first, X, y, weights)
        values = [
            objective(first.coef_, first.intercept_),
            objective(second.coef_ * units, second.intercept_),
        ]
        assert_allclose(*values, rtol=3e-6, atol=1e-11 * (1 + objective(0 * first.coef_, 0)))
    scores = getattr(second, "decision_function", second.predict)(STORES[store](X * units))
    expected = (X * units) @ second.coef_.T + second.intercept_
    if case.kind in ("poisson", "tweedie", "gamma"):
        with np.errstate(all="ignore"):
            scores, expected = np.log(scores), np.log(np.exp(expected))
    size = (np.abs(X * units) @ np.abs(second.coef_.T)).max() + np.abs(second.intercept_).max()
    assert_allclose(scores, expected.reshape(scores.shape), atol=1e-13 * (1 + size))


@seeded
@given(cases(shape=[(130, 7), (700, 17), (25_000, 20), (90_000, 2), (1500, 400)]), st.booleans())
def test_threads_change_no_bit(case, explicit):
    X, y, weights = case.data()
    rate = 1e-4 / (1 + (X.astype(float) ** 2).sum(axis=1).max()) if explicit else "auto"
    one, two = (
        case.fit(X, y, weights, n_jobs=n_jobs, learning_rate=rate, max_iter=2, tol=None)
        for n_jobs in (1, 2)
    )
    assert_array_equal(parameters(one), parameters(two))
    assert_array_equal(one.loss_curve_, two.loss_curve_)
