"""A keyed permutation that is computed piece by piece, in vector registers and with no memory."""

from typing import Any

import numpy as np

from fastgd.jit import inline, kernel

N_KEYS = 6


@inline
def _mix(value: Any, key: Any) -> Any:
    mixed = np.uint32(np.uint32(value ^ key) * np.uint32(0x9E3779B1))
    mixed = np.uint32(mixed ^ np.uint32(mixed >> np.uint32(15)))
    return np.uint32(mixed * np.uint32(0x85EBCA6B))


@inline
def _scramble(position: int, bits: int, height: int, keys: Any) -> Any:
    """A Feistel network on a grid of 2**bits by `height` cells. Each round can be undone."""
    mask, top = np.uint32((1 << bits) - 1), np.uint32(height)
    across, down = np.uint32(position & mask), np.uint32(position >> bits)
    for k in range(0, N_KEYS, 2):
        shift = np.uint32((np.uint64(_mix(across, keys[k])) * np.uint64(top)) >> np.uint64(32))
        down = np.uint32(down + shift)
        down = np.uint32(down - top) if down >= top else down
        across = np.uint32(across ^ np.uint32(_mix(down, keys[k + 1]) >> np.uint32(32 - bits)))
    return (np.int64(down) << bits) | np.int64(across)


@kernel
def fill_permutation(n: int, bits: int, keys: Any, start: int, out: Any) -> None:
    """Write entries from `start` on of the permutation of range(n) that `keys` select."""
    height = ((n - 1) >> bits) + 1
    for t in range(len(out)):
        out[t] = _scramble(start + t, bits, height, keys)
    for t in range(len(out)):
        while out[t] >= n:  # the grid overhangs n a little: walk on until back inside
            out[t] = _scramble(out[t], bits, height, keys)
