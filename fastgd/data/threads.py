"""Threads for serial `nogil` kernels, with results that do not depend on their number.

Numba's own threading layers kill a forked child or abort under concurrent callers.
"""

import contextlib
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, Self

import numba
from threadpoolctl import ThreadpoolController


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
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for _ in self._helpers:
            self._jobs.put(None)
        for helper in self._helpers:
            helper.join()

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
        waiting, lock = iter(range(len(items))), threading.Lock()
        finished: dict[int, Any] = {}
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        collected = 0

        def work() -> None:
            nonlocal collected
            try:
                for index in waiting:
                    finished[index] = function(items[index])
                    with lock:
                        while collected in finished:
                            collect(finished.pop(collected))
                            collected += 1
                            if collected == len(items):
                                outcomes.put(None)
            except BaseException as error:  # Ctrl-C too: the others stop after their item
                for _ in waiting:
                    pass
                outcomes.put(error)

        while len(self._helpers) < n_helpers:
            helper = threading.Thread(target=self._serve, name="fastgd", daemon=True)
            helper.start()
            self._helpers.append(helper)
        for _ in range(n_helpers):
            self._jobs.put(work)
        work()
        if (error := outcomes.get()) is not None:
            raise error

    def _serve(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


@functools.cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: list[int]) -> None:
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
        self.reset()

    def reset(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._counts = [library.get_num_threads() for library in _blas_libraries()]
                _set_blas_threads([1] * len(self._counts))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    _set_blas_threads(self._counts)


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset)
