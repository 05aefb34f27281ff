import runpy
from pathlib import Path

import known_answers as known
import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run an example in an empty folder, check its picture, and return its variables."""

    def run_example(name):
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert plt.imread(tmp_path / f"{name}.png").std() > 0
        return variables

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield run_example
    plt.close("all")


def test_ten_rows(run):
    batch = run("ten_rows")["loops"]["batch"]
    assert_allclose(batch.coef_, known.TEN_ROWS_STEPPED_COEF)
    assert_allclose(batch.loss_curve_[[0, -1]], known.TEN_ROWS_FIRST_AND_LAST_LOSS)


def test_watermelon(run):
    example = run("watermelon")
    assert_array_equal(example["X"], known.WATERMELON_X)
    assert_array_equal(example["y"] == "yes", known.WATERMELON_Y)
    assert_allclose(example["model"].coef_[0], known.WATERMELON_COEF, rtol=1e-6)


def test_local_minima(run):
    example = run("local_minima")
    alone = list(example["alone"].values())
    assert [result.reason for result in alone] == ["minimum", "minimum", "flat"]
    assert_allclose([alone[0].x, alone[1].x], [[-2, -1]] * 2, atol=1e-2)
    assert_allclose(example["many"]["best of 12"].x, [2, 1], atol=1e-2)


def test_learning_rates(run):
    sweep = run("learning_rates")["sweep"]
    assert (sweep.best_rate, sweep.trials[-1].status) == (0.3, "diverged")
