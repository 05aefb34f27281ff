"""Generated problems, and answers to them that owe nothing to fastgd's kernels or solvers."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import joblib
import numpy as np
from scipy import optimize, sparse
from sklearn.base import is_classifier
from threadpoolctl import ThreadpoolController

import fastgd
from fastgd import reference
from fastgd.models.replay import replay

TESTS = Path(__file__).parent
GAPS = {"batch": 1e-6, "minibatch": 1e-4, "sgd": 1e-3}

# For each kind of problem: the model, the settings that pick the loss, and that loss in NumPy.
KINDS = {
    "linear": (fastgd.LinearRegression, {}, reference.Squared()),
    "huber": (fastgd.HuberRegression, {"delta": 0.8}, reference.Huber(0.8)),
    "poisson": (fastgd.PoissonRegression, {}, reference.Poisson()),
    "tweedie": (fastgd.TweedieRegression, {"power": 1.3}, reference.Tweedie(1.3)),
    "gamma": (fastgd.TweedieRegression, {"power": 2}, reference.Gamma()),
    "logistic": (fastgd.LogisticRegression, {}, reference.Logistic()),
    "svc": (fastgd.LinearSVC, {}, reference.SquaredHinge()),
    "softmax": (fastgd.LogisticRegression, {}, reference.Softmax()),
    "one_vs_rest": (fastgd.LinearSVC, {}, reference.OneVsRest(reference.SquaredHinge())),
}


def make_model(kind, **settings):
    model, own_settings, _ = KINDS[kind]
    return model(**{"random_state": 0, **own_settings, **settings})


def make_data(kind, n_rows=300, n_columns=6, density=0.7, seed=0):
    """A well-scaled X with some zeros, and noisy targets. Classes are numbered from 0."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density)
    scores = X @ rng.standard_normal((n_columns, 3)) / np.sqrt(n_columns) + [0.5, 0, -0.5]
    z = scores[:, 0]
    if kind in ("linear", "huber"):
        return X, z + 0.5 * rng.standard_t(5, n_rows)
    if kind in ("poisson", "tweedie"):
        return X, rng.poisson(np.exp(z / 2)).astype(float)
    if kind == "gamma":
        return X, rng.gamma(3, np.exp(z / 2) / 3)
    n_classes = 2 if kind in ("logistic", "svc") else 3
    y = (scores + rng.gumbel(size=scores.shape))[:, :n_classes].argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return X, y


def regression_table():
    """1000 x 5, with y = X @ [1, -2, 3, 0, 0] + 4 and a little noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 5))
    return X, X @ [1, -2, 3, 0, 0] + 4 + 0.1 * rng.standard_normal(1000)


def classification_table():
    """The same X, with logistic labels."""
    X, _ = regression_table()
    return X, (X @ [1, -2, 3, 0, 0] + np.random.default_rng(1).logistic(size=1000) > 0).astype(int)


def parameters(model):
    return np.append(model.coef_, model.intercept_)


def _targets(kind, y):
    return 2.0 * y - 1 if kind in ("logistic", "svc") else np.asarray(y, float)


def _alpha(model, total_weight):
    default = 1 / total_weight if is_classifier(model) else 0.0
    return default if model.alpha is None else model.alpha


def fit_like_reference(kind, model, X, y, sample_weight=None, **start):
    """Fit `model` in NumPy. Only the row orders come from fastgd."""
    rule = model.update
    if not isinstance(rule, str):
        rule = getattr(reference, type(rule).__name__)(**rule._asdict())
    return reference.descend(
        X,
        _targets(kind, y),
        KINDS[kind][2],
        learning_rate=model.learning_rate,
        method=model.method,
        max_iter=model.max_iter,
        batch_size=model.batch_size,
        update=rule,
        alpha=_alpha(model, len(y) if sample_weight is None else sample_weight.sum()),
        l1_ratio=model.l1_ratio,
        fit_intercept=model.fit_intercept,
        sample_weight=sample_weight,
        sampling=map(replay(model, X, y).orders, range(model.max_iter)),
        **start,
    )


def assert_matches_reference(kind, X, y, sample_weight=None, start=None, within=1e-10, **settings):
    settings = {"learning_rate": 0.01, "max_iter": 3, "batch_size": 32, "tol": None, **settings}
    model, start = make_model(kind, **settings), start or {}
    wide = X.astype(np.float64)
    expected = fit_like_reference(kind, model, wide, y, sample_weight, **start)
    model.fit(X, y, sample_weight, **start)
    np.testing.assert_allclose(
        parameters(model), np.append(expected.coef, expected.intercept), rtol=0, atol=within
    )
    np.testing.assert_allclose(model.loss_curve_, expected.loss_curve, rtol=within)
    return model


_POOLS = ThreadpoolController()
_minima = {}  # the three methods share their problems


class Objective:
    """The function that `model` should minimise, with a minimum found by SciPy."""

    def __init__(self, kind, model, X, y, sample_weight=None):
        self.X = np.asarray(X.toarray() if sparse.issparse(X) else X, float)
        self.y, self.loss = _targets(kind, y), KINDS[kind][2]
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        self.shares = weights / weights.sum()
        alpha = _alpha(model, weights.sum())
        self.l1, self.l2 = alpha * model.l1_ratio, alpha * (1 - model.l1_ratio)
        self.fit_intercept = model.fit_intercept
        self.n_outputs = int(self.y.max()) + 1 if kind in ("softmax", "one_vs_rest") else 1
        self.X, self.y, self.shares = (a[weights > 0] for a in (self.X, self.y, self.shares))

    def _mean_loss(self, scores):
        values, slopes = self.loss(self.y, scores[:, 0] if self.n_outputs == 1 else scores)
        return self.shares @ values, slopes.reshape(scores.shape) * self.shares[:, None]

    def __call__(self, coef, intercept):
        w = np.asarray(coef, float).reshape(self.n_outputs, -1).T
        penalty = self.l1 * np.abs(w).sum() + self.l2 / 2 * (w**2).sum()
        return self._mean_loss(self.X @ w + intercept)[0] + penalty

    def minimum(self, constant=False):
        """L-BFGS-B in whitened columns. For L1, over w's positive and negative parts."""
        X = self.X[:, :0] if constant else self.X
        X = X - self.shares @ X if self.fit_intercept else X
        spreads = np.sqrt(self.shares @ X**2 + self.l2)
        basis = np.diag(1 / np.where(spreads > 0, spreads, 1))
        if self.l1:
            basis = np.hstack([basis, -basis])
        elif not constant:
            stacked = np.vstack(
                [X * np.sqrt(self.shares)[:, None], np.eye(len(basis)) * self.l2**0.5]
            )
            _, sizes, directions = np.linalg.svd(stacked @ basis, full_matrices=False)
            kept = sizes > 1e-9
            basis = basis @ directions[kept].T / sizes[kept]
        Z, costs = X @ basis, self.l1 * np.abs(basis).sum(axis=0)[:, None]

        def value_and_gradient(flat):
            u, b = np.split(flat.reshape(-1, self.n_outputs), [-1])
            w = basis @ u
            with np.errstate(all="ignore"):
                mean, slopes = self._mean_loss(Z @ u + b * self.fit_intercept)
                gradient = Z.T @ slopes + self.l2 * basis.T @ w + costs
                value = mean + self.l2 / 2 * (w**2).sum() + (costs * u).sum()
                return value, np.append(gradient, slopes.sum(axis=0) * self.fit_intercept)

        bounds = [(0 if self.l1 else None, None)] * Z.shape[1] * self.n_outputs
        bounds += [(None, None)] * self.n_outputs
        options = {"ftol": 0, "gtol": 1e-10, "maxiter": 500}
        start = np.zeros(len(bounds))
        return optimize.minimize(
            value_and_gradient, start, jac=True, bounds=bounds, options=options
        ).fun

    def gap(self, model):
        key = joblib.hash(self)
        if key not in _minima:
            with _POOLS.limit(limits=1):  # NumPy's and SciPy's BLAS threads spin against each other
                _minima[key] = self.minimum(), self.minimum(constant=True)
        best, constant = _minima[key]
        scale = max(best, 1e-8 * constant) if abs(constant) > 1e-15 else 1.0  # y is constant
        return (self(model.coef_, model.intercept_) - best) / scale


def assert_reaches_optimum(kind, X, y, sample_weight=None, start=None, **settings):
    model = make_model(kind, **settings).fit(X, y, sample_weight, **(start or {}))
    assert model.converged_
    assert Objective(kind, model, X, y, sample_weight).gap(model) <= GAPS[model.method]
    return model


def start_python(code, **environment):
    """Start `code` in a new interpreter that can import this module."""
    path = os.pathsep.join([str(TESTS), str(TESTS.parent)])
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def assert_succeeds(process):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, output
