import math
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastgd import LinearRegression, LogisticRegression, minimize, plot
from fastgd.sweep import sweep_learning_rates

X, y = make_blobs(120, centers=4, random_state=0)


@pytest.fixture(autouse=True)
def every_figure_renders():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_loss_curves_are_named_by_what_differs():
    models = [
        LinearRegression(learning_rate=r, max_iter=9, tol=None).fit(X, y) for r in (0.01, 0.02)
    ]
    given = plt.subplots()[1]
    assert plot.loss_curve(models, ax=given) is given
    assert legend(given) == ["learning_rate=0.01", "learning_rate=0.02"]
    assert (given.get_xlabel(), given.get_ylabel()) == ("epoch", "loss")
    assert_array_equal(given.lines[1].get_xydata().T, [np.arange(1, 10), models[1].loss_curve_])


def test_a_validation_curve_is_drawn():
    model = LinearRegression().fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    assert legend(plot.loss_curve({"_a": model})) == ["_a", "_a, validation"]


def test_the_boundary_lies_where_the_score_is_zero():
    model = LogisticRegression().fit(X, y > 1)
    ax = plot.decision_boundary(model, X, y > 1)
    line = next(c for c in ax.collections if not getattr(c, "filled", True))
    assert_allclose(model.decision_function(line.get_paths()[0].vertices), 0, atol=1e-9)
    assert legend(ax) == ["False", "True"]
    assert_array_equal(ax.collections[-1].get_offsets(), X[y > 1])


def test_each_class_is_shaded_where_it_is_predicted():
    model = LogisticRegression().fit(X, y)
    ax = plot.decision_boundary(model, X, y)
    regions = [c.get_paths()[0] for c in ax.collections if getattr(c, "filled", False)]
    assert_array_equal(np.argmax([r.contains_points(X) for r in regions], 0), model.predict(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_appear_as_typed(frame):
    names, classes = [r"cost ($) ^_ \nope ($)", "a_b"], np.array(["$1^^ to $2", "_other"])
    table, labels = frame(dict(zip(names, X.T, strict=True))), classes[y % 2]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, labels)
    ax = plot.decision_boundary(model, table, labels)
    assert [ax.get_xlabel(), ax.get_ylabel()] == names
    assert legend(ax) == list(classes)


def test_paths_on_contours_and_on_a_curve():
    result = minimize(rosen, [-1.2, 1], starts=3, bounds=(-2, 2), random_state=0)
    ax = plot.descent_path(rosen, {"best": result})
    assert legend(ax) == ["best: minimum", "other starts", "end"]
    assert_array_equal(ax.lines[-1].get_xydata(), result.path)

    def f(x):
        return x - math.log(x)

    result = minimize(f, 3)
    curve, *_, path = plot.descent_path(f, result, bounds=(-1, 4)).lines
    assert_array_equal(path.get_xydata().T, [result.path[:, 0], result.fun_path])
    assert np.nanmin(curve.get_xydata()[:, 1]) == pytest.approx(1, abs=1e-3)


def test_diverging_and_motionless_paths():
    result = minimize(lambda v: v @ v, [1, 2], learning_rate=1.1)
    assert plot.descent_path(lambda v: v @ v, result).get_xlim()[1] < 10
    assert legend(plot.descent_path(lambda v: 1, minimize(lambda v: 1, [0, 0])))[0].endswith("flat")


def test_the_ladder_keeps_the_stable_curves_in_view():
    sweep = sweep_learning_rates(LinearRegression(max_iter=30), X, y, rates=[0.001, 0.01, 3])
    ax = plot.learning_rates(sweep)
    assert legend(ax) == ["0.001: still falling", "0.01: still falling (best)", "3: diverged"]
    assert ax.get_ylim()[1] < 10 * sweep.curves[0.001][0]
    plot.learning_rates(sweep_learning_rates(LinearRegression(), X, y, rates=[1e3, 1e200]))


def test_bad_input():
    with pytest.raises(NotFittedError):
        plot.loss_curve(LinearRegression())
    with pytest.raises(ValueError, match="classifier"):
        plot.decision_boundary(LinearRegression().fit(X, y), X, y)
    with pytest.raises(ValueError, match="two columns"):
        plot.decision_boundary(LogisticRegression().fit(X[:, :1], y), X[:, :1], y)
    with pytest.raises(ValueError, match="one or two variables"):
        plot.descent_path(rosen, minimize(rosen, [1, 1, 1]))


def test_matplotlib_is_needed_only_on_use():
    script = "import sys; sys.modules['matplotlib'] = None; import fastgd; print('in'); fastgd.plot"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.strip() == "in"
    assert "fastgd[plot]" in run.stderr
