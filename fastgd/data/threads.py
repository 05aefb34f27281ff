"""Threads for serial `nogil` kernels, with results that do not depend on their number.

Numba's own threading layers kill a forked child or abort under concurrent callers.
"""

import contextlib
import functools
import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from queue import SimpleQueue
from typing import Any, Self

import numba
from threadpoolctl import ThreadpoolController

from fastgd.jit import interrupts_held


def thread_count(n_jobs: int | None) -> int:
    config: Any = numba.config
    if n_jobs is None:
        return int(config.NUMBA_NUM_THREADS)
    cores = int(config.NUMBA_DEFAULT_NUM_THREADS)
    return max(1, cores + 1 + n_jobs if n_jobs < 0 else min(n_jobs, cores))


class Threads:
    """The calling thread plus helpers, which start when first needed and end with the `with`."""

    def __init__(self, n_jobs: int | None) -> None:
        self.count = thread_count(n_jobs)
        self._helpers: list[threading.Thread] = []
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended = True
        self._jobs.put(None)
        for helper in self._helpers:
            helper.join()

    def checkpoint(self) -> None:
        """For a long item to call as it goes, so that Ctrl-C need not wait for all of it."""
        if self._ended and threading.current_thread() in self._helpers:
            raise CancelledError

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        results: list[Any] = []
        self.fold(function, items, results.append)
        return results

    def pipeline(self, consume: Callable[[Any], Any], items: Iterator[Any]) -> list[Any]:
        """`consume` each item in turn, while another thread draws the next from `items`."""
        results, item = [], next(items, None)
        while item is not None:
            tasks = [functools.partial(consume, item), functools.partial(next, items, None)]
            result, item = self.map(operator.call, tasks)
            results.append(result)
        return results

    def fold(
        self, function: Callable[[Any], Any], items: Sequence[Any], collect: Callable[[Any], Any]
    ) -> None:
        """Call `collect(function(item))`, in the items' order and as soon as possible."""
        n_helpers = min(self.count, len(items)) - 1
        if n_helpers < 1:
            for item in items:
                collect(function(item))
            return
        waiting, lock = iter(range(len(items))), threading.RLock()
        finished: dict[int, Any] = {}
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        collected = 0

        def work() -> None:
            nonlocal collected
            for index in waiting:
                finished[index] = function(items[index])
                with lock:
                    while collected in finished:
                        collect(finished.pop(collected))
                        collected += 1
                        if collected == len(items):
                            outcomes.put(None)

        def assist() -> None:
            try:
                work()
            except BaseException as error:
                deque(waiting, 0)
                outcomes.put(error)

        while len(self._helpers) < n_helpers:
            self._start_helper()
        try:
            for _ in range(n_helpers):
                self._jobs.put(assist)
            work()
        except BaseException:  # the others stop at the end of their item
            deque(waiting, 0)
            with contextlib.suppress(RuntimeError):  # Ctrl-C can strike as `with` takes the lock
                lock.release()
            raise
        if (error := outcomes.get()) is not None:
            raise error

    def _start_helper(self) -> None:
        # Ctrl-C can strike before the first line of `__exit__`. Being dropped then ends them.
        dropped = weakref.ref(self, self._jobs.put)
        helper = threading.Thread(None, _serve, "fastgd", (self._jobs, dropped), daemon=True)
        with interrupts_held():  # a thread that is half started can be neither joined nor stopped
            helper.start()
            self._helpers.append(helper)


def _serve(jobs: SimpleQueue[Any], dropped: Any) -> None:
    while (job := jobs.get()) is not None and job is not dropped:
        job()
        del job  # an idle helper keeps nothing alive
    jobs.put(None)  # for the next helper


@functools.cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: list[int]) -> None:
    with interrupts_held():  # Ctrl-C could leave threadpoolctl's own lock held
        for library, count in zip(_blas_libraries(), counts, strict=True):
            # Since 3.8, threadpoolctl ignores all but the thread that last set OpenBLAS's count.
            release = getattr(library, "clear_controlling_thread", lambda force: None)
            release(force=True)
            library.set_num_threads(count)
            release(force=True)


class _SerialBlas:
    """Holds BLAS to one thread while any fit runs, and restores it after the last.

    Its threads would spin beside ours, and its sums would depend on how many there are.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users: set[tuple[int, object]] = set()  # each with its thread
        self._counts: list[int] | None = None  # kept until they have been restored
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._forget_other_threads,
            )

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        user = threading.get_ident(), object()
        try:
            with self._lock:
                if not self._users:
                    if self._counts is None:
                        self._counts = [library.get_num_threads() for library in _blas_libraries()]
                    _set_blas_threads([1] * len(self._counts))
                self._users.add(user)
            yield
        finally:
            try:
                self._leave(user)
            except BaseException:  # Ctrl-C half-way through
                self._leave(user)
                raise

    def _leave(self, *users: tuple[int, object]) -> None:
        with self._lock:
            self._users.difference_update(users)
            if not self._users and self._counts is not None:
                _set_blas_threads(self._counts)
                self._counts = None

    def _forget_other_threads(self) -> None:
        self._lock.release()
        self._leave(*(user for user in self._users if user[0] != threading.get_ident()))


serial_blas = _SerialBlas()
