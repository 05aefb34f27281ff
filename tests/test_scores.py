"""`score` has its own passes, and must agree with scikit-learn's metrics."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from sklearn.exceptions import UndefinedMetricWarning
from support import make_data, make_model

METRICS = {
    "linear": metrics.r2_score,
    "huber": metrics.r2_score,
    "poisson": partial(metrics.d2_tweedie_score, power=1),
    "tweedie": partial(metrics.d2_tweedie_score, power=1.3),
    "gamma": partial(metrics.d2_tweedie_score, power=2),
    "logistic": metrics.accuracy_score,
    "softmax": metrics.accuracy_score,
}


@pytest.mark.parametrize("kind", METRICS)
@pytest.mark.parametrize("weights", [None, np.arange(300) % 4])
def test_against_the_metric(kind, weights, layout):
    X, y = make_data(kind)
    model = make_model(kind).fit(X[:100], y[:100])
    expected = METRICS[kind](y, model.predict(X), sample_weight=weights)
    assert model.score(layout(X), y, weights) == pytest.approx(expected, abs=1e-12)


def test_a_target_far_from_zero():
    X, y = make_data("linear")
    model = make_model("linear").fit(X, y + 1e9)
    assert model.score(X, y + 1e9) == pytest.approx(metrics.r2_score(y + 1e9, model.predict(X)))


def test_nothing_to_explain():
    X, y = make_data("linear")
    model = make_model("linear").fit(X, y)
    assert model.score(X, np.full(300, 0.1)) == 0
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(model.score(X[:1], y[:1]))
