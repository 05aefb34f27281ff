"""Prediction on one row and on a million, against scikit-learn."""

import pytest
from sklearn import linear_model

from bench.cases import choices, model, plain_table
from bench.report import duration
from bench.timing import timed

CALLS = ["linear predict"] + [
    f"{kind} {method}"
    for kind in ("logistic", "softmax")
    for method in ("predict", "predict_proba")
]


@pytest.mark.parametrize("rows", [1, 1_000_000])
@pytest.mark.parametrize("columns", choices([10, 100], quick=[10]))
@pytest.mark.parametrize("call", choices(CALLS, quick=["logistic predict_proba"]))
def bench_predict(call, columns, rows, in_turn, record):
    kind, method = call.split()
    X, y = plain_table(max(rows, 5000), columns, kind)
    rival = linear_model.LinearRegression if kind == "linear" else linear_model.LogisticRegression
    repeats, new = 1000 if rows == 1 else 1, X[:rows]

    def contender(estimator):
        predict = getattr(estimator.fit(X[:5000], y[:5000]), method)
        return timed(lambda: [predict(new) for _ in range(repeats)], per=repeats)

    seconds = in_turn({"fastgd": contender(model(kind)), "scikit-learn": contender(rival())})
    row = {"case": f"{call}, {rows:,} x {columns}"} | {k: duration(s) for k, s in seconds.items()}
    record("Prediction", row | {"speed-up": seconds["scikit-learn"] / seconds["fastgd"]})
