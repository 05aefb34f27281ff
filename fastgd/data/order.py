"""The order in which the stochastic loops visit rows."""

from collections.abc import Iterator

import numpy as np

from fastgd.kernels.shuffle import N_KEYS, fill_permutation

_LARGEST_STORED_PERMUTATION = 1 << 16


def epoch_order(n: int, sampling: str, seed: int, epoch: int, piece: int) -> Iterator[np.ndarray]:
    """One epoch's rows, at most `piece` at a time. The order does not depend on `piece`."""
    generator = np.random.default_rng([seed, epoch])
    stored = None
    if sampling == "shuffle" and n <= _LARGEST_STORED_PERMUTATION:
        stored = generator.permutation(n)
    else:
        keys = generator.integers(1 << 32, size=N_KEYS, dtype=np.uint32)
    for start in range(0, n, piece):
        count = min(piece, n - start)
        if sampling == "sequential":
            yield np.arange(start, start + count)
        elif sampling == "replace":
            yield generator.integers(n, size=count)
        elif stored is not None:
            yield stored[start : start + count]
        else:
            # Swapping entries of a long array misses the cache, and costs more than a narrow step.
            rows = np.empty(count, np.int64)
            fill_permutation(n, n.bit_length() // 2, keys, start, rows)
            yield rows
