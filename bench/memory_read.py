"""The floor under a full-batch epoch: every core reads its share of X once, and nothing more."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
from joblib import cpu_count

from bench.timing import Timed, fastest, timed

READS = 5
_pool = ThreadPoolExecutor(cpu_count())


def _reader(streams: int):
    """Several streams at once keep more cache lines in flight than one does."""

    @numba.njit(nogil=True)
    def read(words):
        length, total = np.uint64(len(words) // streams), np.uint64(0)
        for i in range(length):
            for stream in range(streams):
                total += words[np.uint64(stream) * length + np.uint64(i)]
        return total

    return read


_READERS = [_reader(streams) for streams in (1, 2, 4, 8)]


def one_read(X: np.ndarray) -> Timed:
    shares = np.array_split(X.ravel(order="K").view(np.uint64), cpu_count())

    def read_all(reader):
        for _ in range(READS):
            list(_pool.map(reader, shares))

    return fastest(timed(partial(read_all, reader), per=READS) for reader in _READERS)
