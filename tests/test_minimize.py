import math
import threading

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, OptimizeResult, lsq_linear, rosen, rosen_der

from fastgd import minimize
from fastgd.parts.schedules import InverseScaling


def rosenbrock(v):
    return 100 * (v[1] - v[0] ** 2) ** 2 + (1 - v[0]) ** 2


def rosenbrock_slopes(v):
    return np.array([-400 * v[0] * (v[1] - v[0] ** 2) - 2 * (1 - v[0]), 200 * (v[1] - v[0] ** 2)])


def beale(v):
    return sum((c - v[0] + v[0] * v[1] ** k) ** 2 for k, c in enumerate([1.5, 2.25, 2.625], 1))


def powell(v):
    a, b, c, d = v
    return (a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4


def well(x):
    return 1 - np.exp(-x * x)


USUAL = {
    "sphere": (lambda v: v @ v, [3, -4, 5], [0, 0, 0]),
    "Rosenbrock": (rosenbrock, [-1.2, 1], [1, 1]),
    "Beale": (beale, [1, 1], [3, 0.5]),
    "Booth": (lambda v: (v[0] + 2 * v[1] - 7) ** 2 + (2 * v[0] + v[1] - 5) ** 2, [0, 0], [1, 3]),
    "Matyas": (lambda v: 0.26 * (v @ v) - 0.48 * v[0] * v[1], [7, -2], [0, 0]),
    "Himmelblau": (
        lambda v: (v[0] ** 2 + v[1] - 11) ** 2 + (v[0] + v[1] ** 2 - 7) ** 2,
        [2, 1],
        [3, 2],
    ),
    "quartic": (lambda x: (x - 2) ** 4, 5, [2]),
    "kinks": (lambda v: abs(v[0] - 1) + abs(v[1]), [3, 2], [1, 0]),
    "NaN below zero": (lambda x: x - np.log(x), 20, [1]),
    "from a maximum": (lambda x: (abs(x) - 1) ** 2 - 0.5 * x, 0, [1.25]),
    "from a slight slope": (well, 5, [0]),
}
HARDER = {
    "Rosenbrock of 10": (rosen, np.zeros(10), np.ones(10)),
    "Powell": (powell, [3, -1, 0, 1], np.zeros(4)),
    "tiny values": (lambda v: 1e-20 * rosenbrock(v), [-1.2, 1], [1, 1]),
    "huge values": (lambda v: 1e20 * rosenbrock(v), [-1.2, 1], [1, 1]),
    "raised": (lambda v: 1e4 + rosenbrock(v), [-1.2, 1], [1, 1]),
    "far from zero": (lambda v: rosenbrock(v - 1000), [998.8, 1001], [1001, 1001]),
    "badly scaled": (lambda v: 1e10 * v[0] ** 2 + (v[1] - 1) ** 2, [1, 3], [0, 1]),
    "300 variables": (lambda v: np.arange(1, 301) @ (v - 1) ** 2, np.zeros(300), np.ones(300)),
}
EVERY_WAY = pytest.mark.parametrize(
    "way",
    [{}, {"learning_rate": 0.1}, {"method": "random", "random_state": 0}],
    ids=["auto", "explicit", "random"],
)


@pytest.mark.parametrize("name", USUAL | HARDER)
def test_defaults_find_the_minimum(name):
    f, x0, answer = (USUAL | HARDER)[name]
    result = minimize(f, x0)
    assert isinstance(result, OptimizeResult)
    assert (result.success, result.status, result.reason) == (True, 0, "minimum")
    assert_allclose(result.x, answer, rtol=0, atol=1e-4)
    assert len(result.path) == result.nit + 1
    assert_array_equal(result.path[[0, -1]], [np.atleast_1d(x0), result.x])


@pytest.mark.parametrize(
    "name", [name for name in USUAL | HARDER if name not in ("from a maximum", "300 variables")]
)
def test_random_search_keeps_only_falls_and_arrives(name):
    f, x0, answer = (USUAL | HARDER)[name]
    result = minimize(f, x0, method="random", random_state=1)
    assert result.success
    assert_allclose(result.x, answer, rtol=0, atol=1e-2)
    assert (np.diff(result.fun_path) < 0).all()


@pytest.mark.parametrize("grad", [rosen_der, None])
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_an_explicit_rate_is_the_textbook_loop(grad, momentum):
    path, velocity = [np.array([-1.2, 1.0])], 0
    for t in range(1500):
        velocity = momentum * velocity + rosen_der(path[-1])
        path.append(path[-1] - 1e-3 / (t + 1) ** 0.1 * velocity)
    settings = {"learning_rate": InverseScaling(1e-3, 0.1), "max_iter": 1500, "tol": None}
    update = "momentum" if momentum else "plain"
    result = minimize(rosen, path[0], grad=grad, update=update, **settings)
    assert_allclose(result.path, path, rtol=0, atol=1e-11 if grad else 1e-6)
    assert_allclose(result.fun_path, [rosen(x) for x in result.path])


@pytest.mark.parametrize("update", ["plain", "nesterov", "adagrad", "adam"])
def test_update_rules_stop_at_the_minimum(update):
    result = minimize(lambda x: (x - 1) ** 2, 3, learning_rate=0.1, update=update)
    assert result.success
    assert result.x == pytest.approx(1, abs=1e-6)


def test_calls_are_counted():
    calls = []
    result = minimize(
        lambda v: calls.append("f") or rosen(v),
        [0, 0],
        grad=lambda v: calls.append("g") or rosen_der(v),
    )
    assert (result.nfev, result.njev) == (calls.count("f"), calls.count("g"))


@EVERY_WAY
@pytest.mark.parametrize(
    ("f", "x0"),
    [
        (lambda v: 3.0, [1, 2]),
        (well, 10),
        (lambda v: v[0] ** 2 + well(v[1]), [1, 10]),
        (lambda v: (v[0] + 0.7 * v[1]) ** 2 + well(v[0] - v[1]), [9, -8]),
        (lambda x: max(abs(x) - 1, 0) ** 2, 3),
        (lambda x: np.floor(x) ** 2, 3.5),
        (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, 0.7),
    ],
    ids=["constant", "far out", "one axis", "oblique", "level floor", "stairs", "rounding only"],
)
def test_a_plateau_is_not_a_minimum(f, x0, way):
    result = minimize(f, x0, **way)
    assert (result.success, result.reason) == (False, "flat")


@pytest.mark.parametrize(
    ("f", "x0", "settings", "reason"),
    [
        (rosen, [-1.2, 1], {"max_iter": 5}, "max_iter"),
        (rosen, [-1.2, 1], {"max_iter": 0}, "max_iter"),
        (rosen, [-1.2, 1], {"learning_rate": 1e-12, "max_iter": 500}, "max_iter"),
        (rosen, [-1.2, 1], {"learning_rate": 1e-30}, "stalled"),
        (lambda v: v[0] * v[1], [0, 0], {"learning_rate": 0.1}, "flat"),
        (well, 5, {"learning_rate": 0.1, "max_iter": 500}, "flat"),
        (lambda x: math.exp(-x), 0, {}, "flat"),
        (lambda x: x * x, 1, {"learning_rate": 1.1}, "diverged"),
        (lambda x: x * x, 1, {"learning_rate": 1.01, "max_iter": 50}, "diverged"),
        (math.cosh, 5, {"learning_rate": 1}, "diverged"),
        (lambda x: x**3, 1, {}, "diverged"),
        (lambda v: v[0] * v[1], [0, 0], {}, "diverged"),
        (lambda x: x, 1, {"method": "random"}, "diverged"),
        (np.sqrt, 1, {"learning_rate": 0.1}, "non_finite"),
        (np.sqrt, 1, {}, "non_finite"),
        (np.sqrt, -1, {}, "non_finite"),
    ],
)
def test_each_failure_has_its_status(f, x0, settings, reason):
    result = minimize(f, x0, random_state=0, **settings)
    assert (result.success, result.reason) == (False, reason)
    assert result.status > 0
    assert np.isfinite(result.path).all()


def test_an_oblique_saddle_and_valley_floor_among_many_variables():
    u = np.random.default_rng(0).normal(size=250) / 15
    saddle = minimize(lambda v: v @ v - 2 * (u @ v) ** 2 + (u @ v) ** 4, np.zeros(250))
    assert saddle.success
    assert saddle.fun == pytest.approx(-((2 - 1 / (u @ u)) ** 2) / 4)
    weights = np.linspace(1, 30, 250)
    floor = minimize(lambda v: 5 + weights @ (v - u * (u @ v) / (u @ u)) ** 2, np.zeros(250))
    assert floor.reason == "flat"


def test_a_saddle_and_a_valley_floor_in_a_corner_of_the_bounds():
    def from_the_corner(coupling):
        return minimize(lambda v: v @ v + coupling * v[0] * v[1], [0, 0], bounds=(0, 1))

    assert_allclose(from_the_corner(-3).x, [1, 1])
    assert from_the_corner(-2).reason == "flat"
    assert from_the_corner(3).success


@pytest.mark.parametrize("method", ["gradient", "random"])
@pytest.mark.parametrize("scale", [[1e-5, 1e-5], [1e-15, 1e-15], [1e-9, 1]])
def test_variables_on_a_tiny_scale(scale, method):
    x0 = np.multiply([-1.2, 1], scale)
    result = minimize(lambda v: 3 + rosenbrock(v / scale), x0, method=method, random_state=0)
    assert result.success
    assert_allclose(result.x, scale, rtol=1e-2 if method == "random" else 1e-4)


@EVERY_WAY
def test_f_is_called_only_inside_the_bounds(way):
    def f(v):
        assert 0 <= v[0] <= 1 and v[1] >= 2 and v[2] == 5
        return (v[0] + 1) ** 2 + (v[1] - 3) ** 2 + v[2]

    result = minimize(f, [7, 2, 0], bounds=[(0, 1), (2, None), (5, 5)], **way)
    assert result.success
    assert_allclose(result.x, [0, 3, 5], atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(8, 5)), 3 * rng.normal(size=8)
    result = minimize(lambda v: np.sum((A @ v - b) ** 2), np.zeros(5), bounds=Bounds(-1, 1))
    assert result.success
    assert_allclose(result.x, lsq_linear(A, b, (-1, 1), method="bvls").x, atol=1e-5)


@EVERY_WAY
def test_many_starts_leave_a_local_minimum_and_a_plateau(way):
    def f(x):
        return 0.5 * well(x + 4) + well(x - 4)

    assert minimize(f, -4.5, **way).x == pytest.approx(-4, abs=1e-3)
    result = minimize(f, 15, starts=20, bounds=(-8, 16), max_iter=2000, **way | {"random_state": 0})
    assert result.success
    assert result.x == pytest.approx(4, abs=1e-3)
    assert (len(result.runs), result.runs[0].reason) == (20, "flat")
    assert result.fun == pytest.approx(min(run.fun for run in result.runs))


def test_given_starts_and_one_where_f_is_nan():
    result = minimize(lambda x: x - np.log(x), -1, starts=[3, 4])
    assert [run.reason for run in result.runs] == ["non_finite", "minimum", "minimum"]
    assert result.x == pytest.approx(1)


compiled_f, compiled_slopes = numba.njit(rosenbrock), numba.njit(rosenbrock_slopes)


@pytest.mark.parametrize(
    "settings",
    [{"max_iter": 10}, {"learning_rate": 1e-3, "update": "adam"}, {"method": "random"}],
    ids=["auto", "explicit", "random"],
)
def test_a_numba_function_takes_the_same_path(settings):
    settings = {"max_iter": 1000, "random_state": 0} | settings
    plain = minimize(rosenbrock, [-1.2, 1], grad=rosenbrock_slopes, **settings)
    compiled = minimize(compiled_f, [-1.2, 1], grad=compiled_slopes, **settings)
    assert_allclose(compiled.path, plain.path, atol=1e-8)
    assert compiled.nfev == plain.nfev


def test_threads_change_nothing_and_end():
    before = threading.active_count()
    one, two = (
        minimize(compiled_f, [0, 0], starts=8, bounds=(-2, 2), random_state=0, n_jobs=n_jobs)
        for n_jobs in (1, 2)
    )
    for first, second in zip(one.runs, two.runs, strict=True):
        assert_array_equal(first.path, second.path)
        assert_allclose(first.x, 1, atol=1e-4)
    assert threading.active_count() == before


def test_numba_functions_that_allocate_take_a_number_or_raise():
    @numba.njit
    def refuses_the_minimum(x):
        if x < 1:
            raise ArithmeticError("too low")
        return x * x

    assert_allclose(minimize(numba.njit(lambda v: (v - 3) ** 2), [0]).x, 3)
    with pytest.raises(ArithmeticError, match="too low"):
        minimize(refuses_the_minimum, 5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"f": 3}, "f must be a function"),
        ({"f": lambda v: v}, "one real number"),
        ({"x0": [np.inf, 0]}, "x0"),
        ({"x0": [[0, 0]]}, "x0"),
        ({"grad": lambda v: [1.0]}, "grad must return 2"),
        ({"f": compiled_f, "grad": compiled_f}, "grad must return 2"),
        ({"method": "newton"}, "method"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"update": "adam"}, "explicit learning_rate"),
        ({"method": "random", "learning_rate": InverseScaling(1)}, "number"),
        ({"starts": 0}, "starts"),
        ({"starts": 3}, "finite bounds"),
        ({"starts": [[1, 2, 3]]}, "starts"),
        ({"bounds": (1, 0)}, "low <= high"),
        ({"bounds": [(0, 1)] * 3}, "each of the 2"),
        ({"max_iter": -1}, "max_iter"),
        ({"tol": -1}, "tol"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"random_state": "a"}, "random_state"),
    ],
)
def test_bad_input(settings, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(**{"f": rosen, "x0": [0, 0]} | settings)
