"""Why a fit stops, what it reports, and how it goes on."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import (
    GAPS,
    Objective,
    assert_reaches_optimum,
    make_data,
    make_model,
    parameters,
    regression_table,
)

import fastgd

either_rate = pytest.mark.parametrize("rate", ["auto", 0.01])


@either_rate
def test_no_tol_runs_every_epoch(rate, method):
    model = make_model("linear", method=method, learning_rate=rate, tol=None, max_iter=40)
    model.fit(*regression_table())
    assert (model.n_iter_, len(model.loss_curve_), model.stop_reason_) == (40, 40, "max_iter")


def test_the_batch_curve_ends_at_the_objective():
    X, y = make_data("logistic")
    model = make_model("logistic", alpha=0.1, l1_ratio=0.5).fit(X, y)
    reached = Objective("logistic", model, X, y)(model.coef_, model.intercept_)
    assert model.loss_curve_[-1] == pytest.approx(reached, rel=1e-12)
    assert len(model.loss_curve_) == model.n_iter_ and model.stop_reason_ == "converged"


@pytest.mark.parametrize("method, rate", [("batch", 0.5), ("minibatch", 0.01), ("sgd", 1e-4)])
def test_an_explicit_rate_can_converge(method, rate):
    X, y = make_data("linear", 1024)
    assert assert_reaches_optimum("linear", X, y, method=method, learning_rate=rate).n_iter_ < 1000


def test_a_rate_too_small_to_move_has_not_converged(method):
    with pytest.warns(ConvergenceWarning):
        model = make_model("linear", method=method, learning_rate=1e-15, max_iter=30)
        model.fit(*regression_table())
    assert not model.converged_ and model.stop_reason_ == "max_iter"


def test_starting_at_a_deviance_of_zero_is_not_divergence(method):
    model = make_model("tweedie", method=method, learning_rate=0.01, max_iter=2, tol=None)
    np.testing.assert_allclose(model.fit(np.eye(3), np.ones(3)).predict(np.eye(3)), 1)


def test_ending_worse_than_the_start_warns():
    with pytest.warns(ConvergenceWarning):
        fastgd.LinearRegression(learning_rate=2.2, max_iter=5, tol=None).fit(*regression_table())


def test_divergence_names_a_rate_that_works(method, layout):
    X, y = regression_table()
    X = layout(X * [1, 10, 100, 1, 1])
    model = make_model("linear", method=method).fit(X, y)
    before = parameters(model)
    with pytest.raises(fastgd.DivergenceError, match="0.5") as caught:
        model.set_params(learning_rate=0.5).fit(X, y)
    assert_array_equal(parameters(model), before)

    error = pickle.loads(pickle.dumps(caught.value))  # as it travels back from a joblib worker
    assert error.rate == 0.5 and len(error.loss_curve) >= 1 and str(error) == str(caught.value)
    model.set_params(learning_rate=error.safe_rate, tol=None, max_iter=20).fit(X, y)
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@either_rate
def test_target_loss(rate, method):
    X, y = make_data("logistic", 1000)
    model = make_model("logistic", method=method, learning_rate=rate, tol=None, max_iter=3)
    target = min(model.fit(X, y).loss_curve_)
    model.set_params(target_loss=target, max_iter=100).fit(X, y)
    assert model.stop_reason_ == "target_loss"
    assert model.loss_curve_[-1] <= target < min(model.loss_curve_[:-1], default=np.inf)


@either_rate
def test_callback(rate, method):
    seen = []

    def stop_at_three(epoch):
        seen.append(epoch)
        return epoch.number == 3

    X, y = make_data("logistic")
    model = make_model("logistic", method=method, learning_rate=rate, tol=1e-14)
    model.set_params(callback=stop_at_three).fit(5 * X + 3, y)
    assert (model.stop_reason_, model.n_iter_, model.converged_) == ("callback", 3, False)
    assert [epoch.number for epoch in seen] == [1, 2, 3]
    assert_array_equal([epoch.loss for epoch in seen], model.loss_curve_)
    assert_allclose(np.append(seen[-1].coef, seen[-1].intercept), parameters(model))
    assert not np.array_equal(seen[0].coef, seen[-1].coef)


def test_an_interrupted_fit_leaves_the_model_as_it_was(method):
    def interrupt(epoch):
        raise KeyboardInterrupt

    X, y = regression_table()
    model = make_model("linear", method=method).fit(X, y)
    before = model.predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callback=interrupt).fit(X[:, :3], y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("verbose", [False, True])
def test_verbose(verbose, capsys):
    fastgd.LinearRegression(verbose=verbose).fit(*regression_table())
    assert bool("".join(capsys.readouterr())) == verbose


def test_warm_start_goes_on_from_the_last_step(method):
    X, y = make_data("softmax")
    settings = {"method": method, "learning_rate": 0.01, "tol": None, "sampling": "sequential"}
    halves = make_model("softmax", max_iter=3, warm_start=True, **settings).fit(X, y).fit(X, y)
    whole = make_model("softmax", max_iter=6, **settings).fit(X, y)
    assert_allclose(parameters(halves), parameters(whole), atol=1e-12)
    with pytest.raises(ValueError, match="warm_start|features"):
        halves.fit(X[:, 1:], y)


def test_warm_start_along_a_path_of_penalties(method):
    X, y = make_data("logistic")
    model = make_model("logistic", method=method, warm_start=True, l1_ratio=0.5)
    for alpha in (1, 0.1, 0.01, 0.01):
        model.set_params(alpha=alpha).fit(X, y)
        assert Objective("logistic", model, X, y).gap(model) <= GAPS[method]


@pytest.mark.parametrize("kind", ["linear", "logistic"])
def test_early_stopping_keeps_the_best_epoch(kind, method, layout):
    X, y = make_data(kind, 260, 50)
    rate = 0.01 if method == "sgd" else 0.3
    model = make_model(kind, method=method, learning_rate=rate, alpha=0)
    model.fit(layout(X[:60]), y[:60], X_val=layout(X[60:]), y_val=y[60:])
    curve = model.validation_curve_
    assert model.stop_reason_ == "validation" and not model.converged_
    assert len(curve) == model.n_iter_ == np.argmin(curve) + 1 + 5
    held_out = Objective(kind, model, X[60:], y[60:])
    assert held_out(model.coef_, model.intercept_) == pytest.approx(min(curve))


def test_validation_with_auto(method):
    X, y = make_data("logistic", 260, 30)
    model = make_model("logistic", method=method).fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    assert len(model.validation_curve_) == model.n_iter_
    if model.converged_:
        assert Objective("logistic", model, X[:60], y[:60]).gap(model) <= GAPS[method]
