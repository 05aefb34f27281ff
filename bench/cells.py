"""The cells of the sweep over the whole interface, and their data.

The columns are standardised and only mildly correlated, which is where the peers do best.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse, special
from sklearn.linear_model import HuberRegressor

from bench.problems import Problem

SPARSE_ROW = 30  # stored entries
LARGE = 5_000_000  # entries, from which the aim is twice the peer's speed

STORES = {
    "C": lambda X: X,
    "F": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "int64": lambda X: X.astype(np.int64),
    "int8": lambda X: X.astype(np.int8),
    "pandas": lambda X: pd.DataFrame(X, copy=True).add_prefix("x"),
    "mixed pandas": lambda X: STORES["pandas"](X).astype({"x0": "int64", "x2": "float32"}),
    "Polars": lambda X: pl.DataFrame(np.asfortranarray(X), orient="row"),
    "CSR": lambda X: X,
    "CSC": lambda X: X.tocsc(),
}


class Cell(NamedTuple):
    call: str  # a method's name, or "grid search"
    model: str  # a kind of problem, "lasso" or "L1 logistic"
    rows: int
    columns: int
    store: str = "C"
    method: str = "batch"
    rate: str = "auto"  # or "explicit"
    threads: int | None = None

    def __str__(self):
        notes = [self.method] * (self.method != "batch") + ["explicit rate"] * (self.rate != "auto")
        notes += ["one thread"] * (self.threads == 1)
        return ", ".join([self.call, self.model, f"{self.rows}x{self.columns}", self.store, *notes])

    @property
    def size(self) -> str:
        return "large" if self.is_large else "small"

    @property
    def group(self) -> str:
        if self.call == "fit" and self.method != "batch":
            return f"stochastic fit, {self.rate} rate"
        return "predict and score" if self.call.startswith(("predict", "score")) else self.call

    @property
    def is_sparse(self) -> bool:
        return self.store in ("CSR", "CSC")

    @property
    def is_large(self) -> bool:
        return self.rows * (SPARSE_ROW if self.is_sparse else self.columns) >= LARGE

    def problem(self) -> Problem:
        whole = self.store.startswith(("int", "mixed"))
        return _problem(self.model, self.rows, self.columns, self.is_sparse, whole)


@lru_cache(1)
def _table(rows, columns, is_sparse, whole):
    rng = np.random.default_rng([rows, columns])
    if is_sparse:
        places = (columns * rng.random(rows * SPARSE_ROW) ** 2).astype(np.int32)
        parts = rng.random(len(places)) / 3, places, np.arange(rows + 1) * SPARSE_ROW
        X = sparse.csr_matrix(parts, (rows, columns))
        X.sum_duplicates()
        return X
    X = rng.standard_normal((rows, columns))
    for block in np.array_split(X, 1 + X.size // 100_000):
        block[:, 1:] = 0.9 * block[:, 1:] + 0.4 * block[:, :-1]
    return np.rint(X, out=X) if whole else X


@lru_cache(1)
def _problem(model, rows, columns, is_sparse, whole) -> Problem:
    X, rng = _table(rows, columns, is_sparse, whole), np.random.default_rng(0)
    kind = {"lasso": "linear", "L1 logistic": "logistic"}.get(model, model)
    z = X @ rng.standard_t(3, (columns, 5 if kind == "softmax" else 1))
    z = (z - z.mean(axis=0)) / z.std(axis=0) * 1.5 + 0.3
    if kind == "softmax":
        y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    elif kind in ("logistic", "svc"):
        y = (rng.random(rows) < special.expit(z[:, 0])).astype(np.int64)
    elif kind in ("poisson", "tweedie"):
        y = rng.poisson(np.exp(z[:, 0] / 3)).astype(float)
    else:
        y = z[:, 0] + rng.standard_t(4, rows)
    if kind == "huber":
        return Problem(X, y, kind, 0.0, delta=1.35 * HuberRegressor(alpha=0).fit(X, y).scale_)
    if kind != model:  # a thirtieth of the alpha that would zero every coefficient
        return Problem(X, y, kind, float(np.abs((y - y.mean()) @ X).max() / rows / 30), 1.0)
    return Problem(X, y, kind, 1 / rows)


def _cells():
    small, middling, large = (150, 6), (12_000, 35), (400_000, 45)
    shapes = [(100, 1), (100, 70), (2500, 14), (900, 300), (400, 5000), (70_000, 8), (5000, 650)]
    shapes += [(20_000_000, 1), (6_000_000, 5), (90_000, 260), (25_000, 1400), (12_000, 5000)]
    for shape in [small, middling, large, *shapes]:
        for model in ("linear", "logistic"):
            yield Cell("fit", model, *shape)
    for shape in (small, middling, large, (8000, 700)):
        for model in ("lasso", "L1 logistic", "softmax", "poisson", "tweedie", "huber", "svc"):
            yield Cell("fit", model, *shape)
    for shape, store in [((600, 900), "CSR"), ((200_000, 30_000), "CSR")]:
        for model in ("lasso", "L1 logistic", "softmax", "poisson", "svc"):
            yield Cell("fit", model, *shape, store)

    for store in STORES:
        is_sparse = store in ("CSR", "CSC")
        for shape in [(600, 900), (200_000, 30_000)] if is_sparse else [small, large]:
            for model in ("linear", "logistic"):
                if store != "C":
                    yield Cell("fit", model, *shape, store)
                yield Cell("predict", model, *shape, store)
            yield Cell("fit", "logistic", *shape, store, "sgd", "explicit")
            yield Cell("partial_fit", "logistic", *shape, store)
            yield Cell("predict_proba", "softmax", *shape, store)
    for shape in (small, large, (20_000_000, 1), (12_000, 5000)):
        for model in ("linear", "poisson", "logistic", "softmax"):
            yield Cell("score", model, *shape)
            if shape not in (small, large) or model in ("poisson", "softmax"):
                yield Cell("predict", model, *shape)

    for shape in (small, middling, large, (8000, 700)):
        for model in ("linear", "logistic"):
            for method in ("minibatch", "sgd"):
                yield Cell("fit", model, *shape, "C", method)
                yield Cell("partial_fit", model, *shape, "C", method, "explicit")
        for model in ("linear", "softmax", "huber", "svc"):
            yield Cell("partial_fit", model, *shape)
            yield Cell("fit", model, *shape, "C", "sgd", "explicit")
    for shape in (small, (2500, 14)):
        for model in ("linear", "lasso", "logistic", "softmax", "poisson", "svc"):
            yield Cell("grid search", model, *shape)
    for shape, store in [(large, "C"), ((90_000, 260), "C"), ((200_000, 30_000), "CSR")]:
        for model in ("linear", "logistic", "softmax"):
            for call in ("fit", "predict"):
                yield Cell(call, model, *shape, store, threads=1)


# In an order that builds each table once.
CELLS = sorted(set(_cells()), key=lambda c: (c.rows * c.columns, c.rows, c.store, c.model, str(c)))
