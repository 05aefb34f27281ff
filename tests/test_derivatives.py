import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from fastgd import directional_derivative, gradient


def test_gradient_of_rosenbrock():
    for x in np.random.default_rng(0).normal(size=(20, 5)):
        assert_allclose(gradient(rosen, x), rosen_der(x), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (math.log, 1e-12, 1e12),
        (np.log, 1e12, 1e-12),
        (math.sqrt, 1e-30, 5e14),
        (lambda x: math.exp(x) - 1, 1e-12, 1),
        (math.sin, 1e9, math.cos(1e9)),
        (lambda x: math.sin(1e9 * x), 0, 1e9),
        (lambda x: 1 / x, 1e-8, -1e16),
        (lambda x: x**3, 1e-9, 3e-18),
        (lambda x: math.exp(-((1e8 * x) ** 2)), 1e-8, -2e8 / math.e),
        (lambda x: (1e6 + x * x) - 1e6, 1.3, 2.6),
        (math.cos, 0, 0),
    ],
)
def test_the_step_suits_the_scale(f, x, slope):
    found = gradient(f, x)
    assert isinstance(found, float)
    assert found == pytest.approx(slope, rel=1e-6, abs=0)


def test_each_variable_has_its_own_step():
    f, x = lambda v: np.log(v).sum(), np.array([1e-9, 1, 1e9])
    assert_allclose(gradient(f, x), 1 / x, rtol=1e-6)


def test_a_function_computed_in_float32():
    for x in np.linspace(0.5, 3, 20):
        assert gradient(lambda x: np.float32(x) ** 2, x) == pytest.approx(2 * x, rel=1e-2)


def test_the_steepest_direction_is_the_gradient_and_its_slope_is_the_length():
    x = [0.3, -0.8]
    exact = rosen_der(x)
    angles = np.linspace(-np.pi, np.pi, 721)
    slopes = [directional_derivative(rosen, x, [np.cos(a), np.sin(a)]) for a in angles]
    assert angles[np.argmax(slopes)] == pytest.approx(np.arctan2(exact[1], exact[0]), abs=0.005)
    assert max(slopes) == pytest.approx(np.linalg.norm(exact), rel=1e-4)
    assert directional_derivative(rosen, x, exact) == pytest.approx(np.linalg.norm(exact))


@pytest.mark.parametrize("length", [1e-200, 1, 7, 1e200])
def test_the_direction_is_normalised(length):
    direction = length * np.array([3.0, 4.0])
    assert directional_derivative(lambda v: v[0] * v[1], [2, 5], direction) == pytest.approx(4.6)
    assert directional_derivative(math.exp, 0, -length) == pytest.approx(-1)


def test_a_function_that_writes_to_its_argument():
    def f(v):
        v *= 2
        return v @ v

    x = np.array([1.0, 2.0])
    assert_allclose(gradient(f, x), [8, 16])
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((rosen, [1, 2], [0, 0]), "zero"),
        ((rosen, [1, 2], [1, 0, 0]), "3 entries"),
        ((rosen, [1, np.nan], [1, 0]), "NaN"),
        ((rosen, [], []), "non-empty"),
        ((rosen, [1j, 2], [1, 0]), "real numbers"),
        ((lambda v: v, [1, 2], [1, 0]), "one real number"),
        ((np.log, -1, 1), "no derivative"),
        ((math.sqrt, 0, 1), "both sides"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        directional_derivative(*arguments)
