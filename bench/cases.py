"""What the benchmark files share: fastgd's models, plain data, and the choice of quick cases."""

import numpy as np
import pytest

import fastgd

METHODS = ("batch", "minibatch", "sgd")


def model(kind: str, **parameters):
    names = {"softmax": "LogisticRegression", "svc": "LinearSVC"}
    name = names.get(kind, f"{kind.title()}Regression")
    return getattr(fastgd, name)(random_state=0, **parameters)


def plain_table(rows: int, columns: int, kind: str, dtype="float64"):
    """Independent standard normal columns, on which a textbook loop is stable."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), dtype=dtype)
    z = X @ rng.standard_normal(columns, dtype=dtype) / columns**0.5
    z += rng.standard_normal(rows, dtype=dtype)
    return X, z if kind == "linear" else np.digitize(z, [0] if kind == "logistic" else [-1, 0, 1])


def choices(values, quick):
    """Parameters for pytest, of which a quick run keeps those in `quick`."""
    return [pytest.param(v, marks=() if v in quick else pytest.mark.full) for v in values]
