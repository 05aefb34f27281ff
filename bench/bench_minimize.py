"""`minimize` on Rosenbrock's function of two variables: per step, per solve, and over threads."""

import numba
import numpy as np
import pytest
import scipy.optimize

import fastgd
from bench.cases import choices
from bench.report import duration
from bench.timing import timed

START, RATE = np.array([-1.2, 1.0]), 1e-4


def f(v):
    return 100 * (v[1] - v[0] ** 2) ** 2 + (1 - v[0]) ** 2


def grad(v):
    return np.array([-400 * v[0] * (v[1] - v[0] ** 2) - 2 * (1 - v[0]), 200 * (v[1] - v[0] ** 2)])


def grad_as_tuple(v):
    return -400 * v[0] * (v[1] - v[0] ** 2) - 2 * (1 - v[0]), 200 * (v[1] - v[0] ** 2)


def central_differences(v):
    steps = 6e-6 * np.maximum(np.abs(v), 1)
    return np.array([f(v + shift) - f(v - shift) for shift in np.diag(steps)]) / (2 * steps)


compiled_f = numba.njit(f)
GRADIENTS = {
    "grad returns an array": (numba.njit(grad), grad),
    "grad returns a tuple": (numba.njit(grad_as_tuple), grad),
    "numerical gradient": (None, central_differences),
}


def same_loop(gradient, steps):
    """What `minimize` does at each step, in NumPy: move, check, record and test for a stop."""
    x, path, values = START, [START], [f(START)]
    for _ in range(steps):
        move = RATE * gradient(x)
        x = x - move
        value = f(x)
        if not np.isfinite(value):
            break
        path.append(x)
        values.append(value)
        if (np.abs(move) <= 1e-300 * np.maximum(np.abs(x), 1)).all():
            break
    return np.array(path), np.array(values)


def bare_loop(gradient, steps):
    x = START
    for _ in range(steps):
        x = x - RATE * gradient(x)
    return x


@pytest.mark.parametrize("case", choices(GRADIENTS, quick=["grad returns an array"]))
def bench_minimize_step(case, in_turn, record):
    compiled, plain = GRADIENTS[case]

    def ours(steps):
        settings = {"learning_rate": RATE, "max_iter": steps, "tol": None}
        return fastgd.minimize(compiled_f, START, grad=compiled, **settings)

    np.testing.assert_allclose(ours(1000).path, same_loop(plain, 1000)[0], atol=1e-8)
    seconds = in_turn(
        {
            "fastgd": timed(lambda: ours(200_000), per=200_000),
            "same loop in NumPy": timed(lambda: same_loop(plain, 5000), per=5000),
            "bare NumPy update": timed(lambda: bare_loop(plain, 5000), per=5000),
        }
    )
    row = {"case": case} | {name: f"{1e9 * each:.0f} ns" for name, each in seconds.items()}
    row["speed-up"] = seconds["same loop in NumPy"] / seconds["fastgd"]
    row["speed-up on the bare update"] = seconds["bare NumPy update"] / seconds["fastgd"]
    record("minimize, per step", row)


@pytest.mark.parametrize("case", choices(["Numba", "Python"], quick=[]))
def bench_minimize_beside_scipy(case, in_turn, record):
    function = compiled_f if case == "Numba" else f
    solvers = {"fastgd": lambda: fastgd.minimize(function, START)} | {
        method: lambda method=method: scipy.optimize.minimize(function, START, method=method)
        for method in ("BFGS", "L-BFGS-B", "CG", "Nelder-Mead")
    }
    seconds = in_turn({name: timed(solve) for name, solve in solvers.items()})
    row = {"case": f"{case} function"}
    for name, solve in solvers.items():
        row[name] = f"{duration(seconds[name])}, off by {np.abs(solve().x - 1).max():.0e}"
    ours = seconds.pop("fastgd")
    record("minimize, beside SciPy", row | {"speed-up": min(seconds.values()) / ours})


@pytest.mark.full
def bench_minimize_threads(in_turn, record):
    def contender(n_jobs):
        settings = {"learning_rate": RATE, "max_iter": 200_000, "tol": None, "random_state": 0}
        return timed(
            lambda: fastgd.minimize(
                compiled_f, START, starts=16, bounds=(-2, 2), n_jobs=n_jobs, **settings
            )
        )

    seconds = in_turn({"all threads": contender(-1), "one thread": contender(1)})
    row = {"case": "16 starts of 200,000 steps"} | {k: duration(s) for k, s in seconds.items()}
    record("minimize, threads", row | {"speed-up": seconds["one thread"] / seconds["all threads"]})
