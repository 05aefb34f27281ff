"""A user's own loss runs in the same loops."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import GAPS, Objective, make_data, make_model

import fastgd


class LogLoss(NamedTuple):
    def value(self, y, z):
        return math.log1p(math.exp(-y * z))

    def slope(self, y, z):
        return -y / (1 + math.exp(y * z))


class Expectile(NamedTuple):
    level: float

    def value(self, y, z):
        return 0.5 * self.curvature(y, z) * (z - y) ** 2

    def slope(self, y, z):
        return self.curvature(y, z) * (z - y)

    def curvature(self, y, z):
        return self.level if y > z else 1 - self.level


def test_a_classifier_without_curvature_reaches_the_optimum(method):
    X, y = make_data("logistic")
    model = fastgd.CustomClassifier(loss=LogLoss(), method=method, alpha=0.01, random_state=0)
    model.fit(X, y)
    assert Objective("logistic", model, X, y).gap(model) <= GAPS[method]
    assert np.mean(model.predict(X) == make_model("logistic").fit(X, y).predict(X)) > 0.95


def test_explicit_rates_match_the_reference(method):
    model = fastgd.CustomClassifier(loss=LogLoss(), method=method, learning_rate=0.01, max_iter=3)
    assert fastgd.compare(model, *make_data("logistic")).max_abs_diff < 1e-10


@pytest.mark.parametrize("level", [0.2, 0.9])
def test_fields_are_settings(level):
    X, y = make_data("linear")
    residuals = fastgd.CustomRegression(loss=Expectile(level)).fit(X, y).predict(X) - y
    slopes = np.where(residuals < 0, level, 1 - level) * residuals
    assert_allclose(np.append(X.T @ slopes, slopes.sum()) / len(y), 0, atol=1e-7)


def test_a_loss_redefined_under_the_same_name():
    X, y = make_data("linear")
    for shift in (0.0, 5.0):
        cell = {"NamedTuple": NamedTuple, "__name__": "__main__"}
        exec(
            "class Squared(NamedTuple):\n"
            f"    def value(self, y, z): return 0.5 * (z - y - {shift}) ** 2\n"
            f"    def slope(self, y, z): return z - y - {shift}\n",
            cell,
        )
        model = fastgd.CustomRegression(loss=cell["Squared"](), learning_rate=0.5, tol=None)
        assert model.fit(X, y).predict(X).mean() == pytest.approx(y.mean() + shift)


class CallsPython(NamedTuple):
    def value(self, y, z):
        return float(format(z - y, ".3f")) ** 2

    def slope(self, y, z):
        return 2 * (z - y)


class LacksSlope(NamedTuple):
    def value(self, y, z):
        return (z - y) ** 2


@pytest.mark.parametrize(
    "loss, message", [(CallsPython(), "CallsPython"), (LacksSlope(), "slope"), ("huber", "loss")]
)
def test_unusable_losses_are_named(loss, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fastgd.CustomRegression(loss=loss).fit(*make_data("linear"))
