"""A fit that fails or is interrupted leaves nothing behind, and neither do a thousand that end."""

import contextlib
import gc
import inspect
import itertools
import os
import pickle
import signal
import sys
import threading
import time
import tracemalloc
from typing import NamedTuple

import pytest
from numba.core import event
from numpy.testing import assert_array_equal
from scipy import sparse
from support import assert_succeeds, make_data, make_model, parameters, start_python
from threadpoolctl import ThreadpoolController

import fastgd
from fastgd.data import threads as threads_module
from fastgd.data.threads import Threads, serial_blas

RATES = [0.01, "auto"]
BLAS = ThreadpoolController().select(user_api="blas")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def blas_threads():
    return [library.num_threads for library in BLAS.lib_controllers]


@contextlib.contextmanager
def leaving_nothing(model=None):
    """The block must leave the model, the threads and the handler of Ctrl-C as they were."""

    def state():
        kept = None if model is None else pickle.dumps({**vars(model), "callback": None})
        return kept, set(threading.enumerate()), blas_threads(), signal.getsignal(signal.SIGINT)

    with BLAS.limit(limits=2):
        before = state()
        yield
        assert state() == before


@contextlib.contextmanager
def before_each_task(action):
    """Call `action(number of the fold)` ahead of each item given to `Threads`, on its thread."""
    fold, numbers = Threads.fold, itertools.count()

    def watched_fold(self, function, items, collect):
        number = next(numbers)

        def watched(item):
            action(number)
            return function(item)

        fold(self, watched, items, collect)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Threads, "fold", watched_fold)
        patch.setattr(threads_module, "thread_count", lambda n_jobs: 3)  # on any machine
        yield


@pytest.fixture(scope="module")
def large():
    return make_data("logistic", 60_000, 60)


def test_an_error_in_a_callback(method, layout, large):
    def fail(epoch):
        raise ZeroDivisionError

    X, y = layout(large[0]), large[1]
    for rate in RATES:
        model = make_model("logistic", method=method, learning_rate=rate, max_iter=1, tol=None)
        for _ in ("unfitted", "fitted"):
            with leaving_nothing(model), pytest.raises(ZeroDivisionError):
                model.set_params(callback=fail).fit(X, 1 - y)
            model.set_params(callback=None, warm_start=True).fit(X, y)


@pytest.mark.parametrize("call", ["fit", "partial_fit", "predict"])
def test_an_error_on_a_helper_thread(call, method, layout, large):
    def fail_on_a_helper(fold):
        if threading.current_thread().name == "fastgd":
            failed.set()
            raise MemoryError
        if any(thread.name == "fastgd" for thread in threading.enumerate()):
            assert failed.wait(60)

    X, y = layout(large[0]), large[1]
    for rate in RATES:
        model = make_model("logistic", method=method, learning_rate=rate, max_iter=1, tol=None)
        model.fit(X[:500], y[:500])
        failed = threading.Event()
        with leaving_nothing(model), before_each_task(fail_on_a_helper), pytest.raises(MemoryError):
            getattr(model, call)(*([X] if call == "predict" else [X, y]))


@pytest.mark.parametrize("failing", ["MainThread", "fastgd"])
def test_after_an_error_no_thread_takes_another_item(failing):
    both_began, begun = threading.Barrier(2), []

    def work(item):
        begun.append(item)
        if item < 2:
            both_began.wait(60)
        if threading.current_thread().name == failing:
            raise KeyboardInterrupt
        time.sleep(0.001)

    with leaving_nothing(), pytest.raises(KeyboardInterrupt), Threads(1) as threads:
        threads.count = 2
        threads.map(work, range(10_000))
    assert len(begun) < 5000


def test_a_long_item_ends_at_its_next_checkpoint():
    both_began, steps = threading.Barrier(2), []

    def work(item):
        both_began.wait(60)
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        for step in range(10_000):
            threads.checkpoint()
            steps.append(step)
            time.sleep(0.001)

    with leaving_nothing(), pytest.raises(KeyboardInterrupt), Threads(1) as threads:
        threads.count = 2
        threads.map(work, range(2))
    assert len(steps) < 5000


def interrupt_real_fits():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    dense, y = make_data("logistic", 140_000, 30)

    def run(call, at=None):
        """The number of tasks that began. Ctrl-C comes as number `at` does."""
        tasks, struck, folds = itertools.count(1), [], []

        def count(fold):
            folds.append(fold)
            if next(tasks) == at:
                struck.append(max(folds))
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        outcome = pytest.raises(KeyboardInterrupt) if at else contextlib.nullcontext()
        with before_each_task(count), outcome:
            call()
        assert not at or max(folds) <= struck[0] + 1  # no more work was handed out
        return len(folds)

    methods, stores = ["batch", "minibatch", "sgd"], [dense, sparse.csr_array(dense)]
    for X, method, rate in itertools.product(stores, methods, RATES):
        model = make_model("logistic", method=method, learning_rate=rate, max_iter=2, tol=None)
        for call in (model.fit, model.partial_fit):
            twin = pickle.loads(pickle.dumps(model))
            n_tasks = run(lambda: getattr(twin, call.__name__)(X, y))  # noqa: B023
            for at in (1, n_tasks // 2, n_tasks):
                with leaving_nothing(model):
                    run(lambda: call(X, y), at)  # noqa: B023
            assert_array_equal(parameters(call(X, y)), parameters(twin))


@posix_only
def test_ctrl_c_in_every_method():
    assert_succeeds(start_python("import test_interrupts as t; t.interrupt_real_fits()"))


def interrupted_at(moment, call, counts=lambda frame: True):
    """Whether `call` lasted until a Ctrl-C at the `moment`th place where Python looks for one."""
    moments, sent = itertools.count(), []

    def profile(frame, kind, _):
        if kind in ("call", "c_return") and counts(frame) and next(moments) == moment:
            sent.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(profile)
        call()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    assert not sent, f"Ctrl-C was lost at {sent}"
    return False


def is_no_finaliser(frame):
    """Python drops any error in the clean-up of a generator or a weak reference."""
    if frame.f_code.co_flags & inspect.CO_GENERATOR:
        return "contextlib" in frame.f_back.f_code.co_filename
    return "weakref" not in frame.f_code.co_filename


def interrupt_threads_everywhere():
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def call():
        with Threads(1) as threads, serial_blas():
            threads.count = 3
            assert threads.map(abs, range(6)) == list(range(6))
            assert threads.pipeline(abs, iter([1, 2])) == [1, 2]

    call()
    gc.freeze()  # makes each collection quick
    for moment in itertools.count():
        with leaving_nothing():
            reached = interrupted_at(moment, call, is_no_finaliser)
            gc.collect()
            for _ in range(10_000):  # with `__exit__` cut short, the helpers end by themselves
                if threading.active_count() > 1:
                    time.sleep(0.001)
        if not reached:
            assert moment > 100
            return


def interrupt_partial_fit_everywhere():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    X, y = make_data("logistic", 50)
    package = os.path.dirname(fastgd.__file__)

    def in_the_package(frame):
        return frame.f_code.co_filename.startswith(package) and is_no_finaliser(frame)

    for settings in ({}, {"learning_rate": 0.01, "update": "adam", "method": "minibatch"}):
        before = pickle.dumps(make_model("logistic", **settings).partial_fit(X, y, [0, 1]))
        states = [pickle.loads(before), pickle.loads(before).partial_fit(X, y)]
        futures = [parameters(model.partial_fit(X, y)).tolist() for model in states]
        for moment in itertools.count():
            model = pickle.loads(before)
            with leaving_nothing():
                reached = interrupted_at(
                    moment, lambda m=model: m.partial_fit(X, y), in_the_package
                )
            assert parameters(model.partial_fit(X, y)).tolist() in futures
            if not reached:
                assert moment > 100
                break


@posix_only
def test_ctrl_c_at_every_moment():
    code = """
        import test_interrupts as t

        t.interrupt_threads_everywhere()
        t.interrupt_partial_fit_everywhere()
    """
    assert_succeeds(start_python(code))


@posix_only
def test_ctrl_c_while_compiling(tmp_path):
    code = """
        import signal
        from concurrent.futures import ThreadPoolExecutor
        from support import assert_matches_reference, make_data
        from test_interrupts import interrupted_at, leaving_nothing

        signal.signal(signal.SIGINT, signal.default_int_handler)
        fit = lambda: assert_matches_reference("linear", *make_data("linear"))
        # A finaliser, the locks around LLVM, and a callback from it.
        for name in ("__del__", "__exit__", "_raw_object_cache_notify"):
            def counts(frame):
                return frame.f_code.co_name == name and "llvmlite" in frame.f_code.co_filename

            with leaving_nothing():
                assert interrupted_at(0, fit, counts)
        ThreadPoolExecutor().submit(fit).result(timeout=100)
    """
    assert_succeeds(start_python(code, NUMBA_CACHE_DIR=str(tmp_path)))


class Quartic(NamedTuple):
    share: float

    def value(self, y, z):
        return (z - y) ** 2 + self.share * (z - y) ** 4

    def slope(self, y, z):
        return 2 * (z - y) + 4 * self.share * (z - y) ** 3


def test_a_thousand_fits_keep_no_memory(large):
    X, y = make_data("logistic", 40, 3)
    steps, stream = {"max_iter": 1, "tol": None}, make_model("logistic").fit(X, y)
    cases = list(itertools.product([X, sparse.csr_array(X)], ["batch", "minibatch", "sgd"], RATES))

    def fourteen_fits(number):
        for stored, method, rate in cases:
            model = make_model("logistic", method=method, learning_rate=rate, **steps)
            model.fit(stored, y).predict_proba(stored)
        fastgd.CustomRegression(loss=Quartic(number / 1e3), learning_rate=0.01, **steps).fit(X, y)
        stream.partial_fit(X, y).predict(X)
        make_model("logistic", n_jobs=2, learning_rate=0.01, **steps).fit(*large)

    def held():
        # Python keeps the last few thousand names that were looked up on any class.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    fourteen_fits(0)
    with leaving_nothing(), event.install_recorder("numba:compiler_lock") as compiling:
        tracemalloc.start()
        try:
            for number in range(1, 80):
                fourteen_fits(number)
                if number == 7:  # NumPy's and Python's own caches have filled
                    early = held()
            growth = held() - early
        finally:
            tracemalloc.stop()
    assert not compiling.buffer  # machine code is memory that tracemalloc cannot see
    assert growth < 16_000  # less than the smallest object for each fit
