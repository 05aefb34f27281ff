"""Threads, forks and the disk cache."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import TESTS, assert_succeeds, make_data, make_model, parameters, start_python
from threadpoolctl import threadpool_info, threadpool_limits

STEPS = {"learning_rate": 0.01, "max_iter": 2, "tol": None, "batch_size": 20_000}


@pytest.fixture(scope="module")
def large():
    return make_data("logistic", 60_000, 60)


@pytest.mark.parametrize("settings", [STEPS, {}], ids=["explicit", "auto"])
def test_threads_change_no_bit(settings, method, layout, large):
    X, y = layout(large[0]), large[1]
    first, *others = (
        make_model("logistic", method=method, n_jobs=n_jobs, **settings).fit(X, y)
        for n_jobs in (1, 2, 64)
    )
    for other in others:
        assert_array_equal(parameters(other), parameters(first))
        assert_array_equal(other.loss_curve_, first.loss_curve_)


def test_seeds(method, large):
    def fit(seed):
        return parameters(make_model("logistic", method=method, random_state=seed).fit(*large))

    assert_array_equal(fit(np.random.RandomState(1)), fit(np.random.RandomState(1)))
    assert np.array_equal(fit(1), fit(2)) == (method == "batch")
    assert np.array_equal(fit(None), fit(None)) == (method == "batch")


def test_four_threads_fit_at_once_and_leave_global_state_alone(method, layout, large):
    X, y = layout(large[0]), large[1]

    def fit(seed):
        return parameters(make_model("logistic", method=method, random_state=seed).fit(X, y))

    def global_state():
        _, key, position, *_ = np.random.get_state()
        return key.tobytes(), position, {i["filepath"]: i["num_threads"] for i in threadpool_info()}

    before = global_state()
    serial = [fit(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, range(4))), serial)
    assert global_state() == before


def test_overlapping_fits_give_blas_its_threads_back():
    data, started, may_end = make_data("linear"), threading.Event(), threading.Event()

    def fit(callback):
        make_model("linear", callback=callback, max_iter=1, tol=None).fit(*data)

    def outlast_the_first_fit(epoch):
        started.set()
        may_end.wait(60)

    def start_the_second_fit(epoch):
        pool.submit(fit, outlast_the_first_fit)
        started.wait(60)

    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(1) as pool:
            fit(start_the_second_fit)
            may_end.set()
        assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_fit_in_a_forked_child():
    code = """
        import multiprocessing
        from scipy import sparse
        from support import make_data, make_model

        X, y = make_data("logistic", 60_000, 60)

        def fit():
            return [
                make_model("logistic", method=method, n_jobs=2).fit(stored, y).coef_.tolist()
                for method in ("batch", "minibatch", "sgd")
                for stored in (X, sparse.csr_array(X))
            ]

        expected = fit()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(fit).get(timeout=60) == expected
    """
    assert_succeeds(start_python(code))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_fork_while_another_thread_compiles(tmp_path):
    code = """
        import multiprocessing, threading
        from numba.core import event
        from support import assert_matches_reference, make_data
        from threadpoolctl import threadpool_info, threadpool_limits

        compiling = threading.Event()

        class Watch(event.Listener):
            on_start = on_end = lambda self, _: compiling.set()

        def fit():
            assert_matches_reference("linear", *make_data("linear"))

        def child():
            assert threadpool_info() == before
            fit()

        threadpool_limits(2, "blas")
        before = threadpool_info()
        event.register("numba:run_pass", Watch())
        threading.Thread(target=fit).start()
        assert compiling.wait(60)
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(60)
        assert process.exitcode == 0
    """
    assert_succeeds(start_python(code, NUMBA_CACHE_DIR=str(tmp_path)))


def test_importing_compiles_nothing(tmp_path):
    code = """
        import sys
        from numba.core import event

        with event.install_recorder("numba:compile") as recorder:
            import fastgd
        assert not recorder.buffer
        assert "matplotlib" not in sys.modules
    """
    assert_succeeds(start_python(code, NUMBA_CACHE_DIR=str(tmp_path)))


SMALL_FIT = """
    from numba.core import event
    from support import assert_matches_reference, make_data

    with event.install_recorder("numba:compile") as recorder:
        assert_matches_reference("linear", *make_data("linear"))
"""


def test_a_shared_and_then_damaged_cache(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    for process in [start_python(SMALL_FIT, **cache) for _ in range(4)]:
        assert_succeeds(process)

    files = sorted(tmp_path.rglob("*.nb[ic]"), key=lambda path: (path.suffix, path.name))
    assert files
    for path in files[::2]:
        path.write_bytes(path.read_bytes()[:40])
    assert_succeeds(start_python(SMALL_FIT, **cache))
    assert_succeeds(start_python(SMALL_FIT + "    assert not recorder.buffer", **cache))


def test_no_writable_folder():
    code = """
    from numba.core import caching

    def refuse(self):
        raise PermissionError("read-only file system")

    caching._CacheLocator.ensure_cache_path = refuse
    """
    assert_succeeds(start_python(code + SMALL_FIT))


def test_an_edited_loss_takes_effect(tmp_path):
    package = tmp_path / "fastgd"
    shutil.copytree(TESTS.parent / "fastgd", package, ignore=shutil.ignore_patterns("__pycache__"))
    code = """
        import sys
        sys.path.insert(0, {!r})
        import fastgd

        model = fastgd.LinearRegression(learning_rate=0.25, max_iter=1, tol=None)
        assert model.fit([[0.0], [0.0]], [1.0, 1.0]).intercept_ == {}
    """
    assert_succeeds(start_python(code.format(str(tmp_path), 0.25)))
    losses = package / "parts" / "losses.py"
    losses.write_bytes(losses.read_bytes().replace(b"return z - y\n", b"return 2 * (z - y)\n"))
    assert_succeeds(start_python(code.format(str(tmp_path), 0.5)))
