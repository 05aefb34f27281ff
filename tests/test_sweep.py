import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgd import LinearRegression, LogisticRegression
from fastgd.sweep import sweep_learning_rates

# One column of ±3: the slope's error shrinks by 1 - 9 * rate a step, the intercept's by 1 - rate.
X = np.array([[3.0], [3.0], [-3.0], [-3.0]])
y = 2 * X[:, 0] + [1, -1, 1, -1]


def test_the_default_ladder_against_the_closed_form():
    model = LinearRegression(max_iter=40)
    sweep = sweep_learning_rates(model, X, y)
    assert list(sweep.curves) == [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
    for rate, curve in sweep.curves.items():
        assert_allclose(curve, 0.5 + 18 * (1 - 9 * rate) ** (2 * np.arange(1, len(curve) + 1)))
    statuses = [trial.status for trial in sweep.trials]
    assert statuses == ["still falling"] * 3 + ["converged"] * 2 + ["diverged"]
    assert sweep.best_rate == 0.1
    assert sweep.best.model.coef_ == pytest.approx(2, abs=1e-2)
    assert model.learning_rate == "auto" and not hasattr(model, "coef_")
    rows = [line.split() for line in str(sweep).splitlines()]
    assert (len(rows), rows[5][0], rows[5][-1], rows[6][-1]) == (7, "0.1", "(best)", "diverged")


def test_tiny_level_and_slowly_diverging_rates():
    model = LinearRegression(max_iter=100, tol=None)
    sweep = sweep_learning_rates(model, X, y, rates=np.array([1e-9, 0.05, 0.1, 0.223]))
    statuses = [trial.status for trial in sweep.trials]
    assert statuses == ["still falling", "levelled off", "levelled off", "diverged"]
    assert sweep.best_rate == 0.1


def test_when_every_rate_diverges():
    sweep = sweep_learning_rates(LinearRegression(), 1e4 * X, y)
    assert sweep.best is None and sweep.best_rate is None
    assert "Every rate diverged" in str(sweep)


def test_noisy_curves_share_a_row_order_and_level_off():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 3))
    labels = np.where(rows[:, 0] + rng.normal(size=500) > 0, "yes", "no")
    model = LogisticRegression(method="sgd", max_iter=60, random_state=np.random.RandomState(0))
    first, second = sweep_learning_rates(model, rows, labels, rates=[0.1, 0.1]).trials
    assert_array_equal(first.loss_curve, second.loss_curve)
    assert first.status == "levelled off"


@pytest.mark.parametrize("rates", [[], [0.1, -1], [np.nan], ["auto"], 0.1])
def test_bad_rates(rates):
    with pytest.raises(ValueError, match="rates must be"):
        sweep_learning_rates(LinearRegression(), X, y, rates=rates)
