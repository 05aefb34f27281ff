"""Checks for `test_bounds.py` to run in processes of their own, since a failure may be a crash.

Every buffer ends where a page that cannot be read or written begins.
"""

import ctypes
import faulthandler
import itertools
import math
import mmap
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from support import KINDS, fit_like_reference, make_data, make_model, parameters

from fastgd.jit import inline, kernel, part, reduction
from fastgd.kernels import simd
from fastgd.kernels.simd import PAD, Lines

faulthandler.enable()
warnings.simplefilter("error", RuntimeWarning)
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
METHODS = ("batch", "minibatch", "sgd")


def guarded_zeros(*shape, dtype=np.float64):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, room + mmap.PAGESIZE)
    memory = (ctypes.c_char * size).from_buffer(pages, room - size)
    assert _mprotect(ctypes.addressof(memory) + size, mmap.PAGESIZE, 0) == 0
    return np.frombuffer(memory, dtype).reshape(shape)


def guarded(values, dtype=None):
    values = np.asarray(values, dtype)
    out = guarded_zeros(*values.shape, dtype=values.dtype)
    out[...] = values
    return out


def around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


# The safeguards themselves


@inline
def _read_inline(values, position):
    return values[position]


@reduction
def _read_reduction(values, position):
    return values[position]


@part
class _Reader(NamedTuple):
    values: Any

    def read_nested(self, position):
        return _read_inline(self.values, np.uint64(position))


@kernel
def _read(way, values, position):
    if way == 0:
        return values[position]
    if way == 1:
        return _read_inline(values, position)
    if way == 2:
        return _read_reduction(values, position)
    return _Reader(values).read_nested(position)


def bounds_are_checked():
    values = np.arange(8.0)[:4]
    for way in range(4):
        assert _read(way, values, 3) == 3
        with pytest.raises(IndexError):
            _read(way, values, 4)


@kernel
def _dot_line(lines, vector):
    return simd.dot_line(lines, vector)


def overrun():
    """Must crash: the line is said to be one value longer than it is."""
    _dot_line(Lines(guarded_zeros(1, 5), None, 0, 1, 0, 6, 0, 0), np.ones(PAD))


# Intrinsics


@kernel
def _on_blocks(lines, vector, factors, along, across, dots, sums):
    simd.add_dots(lines, vector, dots, along, across)
    simd.add_weighted(lines, factors, sums, along, across)


@kernel
def _on_lines(lines, vector, factors, centre, added, centred):
    simd.add_line(lines, 0.5, added)
    simd.put_centred(lines, factors, centred, centre)
    return simd.dot_line(lines, vector)


@kernel
def _step(lines, vector):
    return simd.add_line_and_dot_next(lines, 0.5, vector)


@kernel
def _products(lines, out):
    simd.add_products(lines, out)


@kernel
def _look_ahead(order, position):
    simd.prefetch(order, position)
    return simd.row_at(order, position), simd.row_at(None, position)


@kernel
def _last_value(first, distance):
    return simd.value_at(first, distance)


def _assert_close(actual, expected):
    assert np.abs(actual - expected).max() < 1e-10, (actual, expected)


def _padded(values, filler):
    return guarded(np.append(values, [filler] * (-len(values) % PAD)))


def _check_lines(dtype, index_type, centres, count, length, offset):
    rng = np.random.default_rng([count, length])
    matrix = guarded(2 * rng.standard_normal((count + 1, offset + length)), dtype)
    # The matrix's last line is among them, and the order ends with them.
    rows = np.arange(count + 1) if index_type is None else np.append(0, count - np.arange(count))
    order = None if index_type is None else guarded(rows, index_type)
    lines = Lines(matrix, order, 1, count, offset, length, 16, 64)
    block = matrix[rows[1:], offset:].astype(float)
    vector, centre = rng.standard_normal((2, length))
    factors = guarded(rng.standard_normal(count), dtype if matrix.dtype.kind == "f" else float)
    per_line = guarded(rng.random(count))

    for kind in centres:
        along = _padded(centre, np.nan) if kind == "along" else None
        across = per_line if kind == "across" else None
        values = {None: block, "along": (block - centre) ** 2}.get(kind)
        values = (block - per_line[:, None]) ** 2 if values is None else values
        dots, sums = guarded(np.ones(count)), _padded(np.ones(length), 7.0)
        _on_blocks(lines, _padded(vector, np.nan), factors, along, across, dots, sums)
        _assert_close(dots, 1 + values @ vector)
        _assert_close(sums, _padded(1 + factors @ values, 7.0))

    added, centred = _padded(vector, 7.0), guarded_zeros(count, length)
    dot = _on_lines(lines, _padded(vector, np.nan), factors, guarded(centre), added, centred)
    _assert_close(dot, block[0] @ vector)
    _assert_close(added, _padded(vector + 0.5 * block[0], 7.0))
    _assert_close(centred, factors[:, None] * (block - centre))

    if order is not None:  # at the end of the order, the next line is the last one again
        stepped = _padded(vector, 7.0)
        _assert_close(_step(lines, stepped), block[min(1, count - 1)] @ added[:length])
        _assert_close(stepped, added)


def intrinsics():
    forms = [
        (np.float64, None, [None, "across"]),
        (np.float64, np.uint32, [None]),
        (np.float32, np.int64, [None, "along"]),
        (np.int8, None, [None]),
    ]
    lengths = [*range(1, 18), *around(24, 32)]
    for form, count, length in itertools.product(forms, [1, 2, *around(8, 16)], lengths):
        _check_lines(*form, count, length, offset=3 * (count % 2))

    for count, side in itertools.product([1, 2, 9], [PAD, 2 * PAD, 5 * PAD]):
        tile = guarded(np.random.default_rng(0).standard_normal((count, side)))
        out = guarded(np.ones((side, side)))
        _products(Lines(tile, None, 0, count, 0, side, 0, 0), out)
        _assert_close(np.tril(out), np.tril(1 + tile.T @ tile))

    assert _last_value(guarded(np.arange(6), np.int16)[:1], 5) == 5
    order = guarded([5, 2**32 - 1], np.uint32)
    for position in (0, 1, 2, 2**40):
        assert _look_ahead(order, position) == (order[min(position, 1)], position)


def intrinsics_with_eight_lanes():
    """The code that AVX-512 gets, which LLVM can lower for any processor."""
    simd.cpu_features = lambda: "+avx512f"
    intrinsics()


# Whole fits


def _csr(X, dtype, index_type):
    X = sparse.csr_array(X)
    X.data = guarded(X.data, dtype)
    X.indices, X.indptr = guarded(X.indices, index_type), guarded(X.indptr, index_type)
    return X


STORES = {
    "C": guarded,
    "F": lambda X: guarded(X.T).T,
    "C float32": lambda X: guarded(X, np.float32),
    "F float32": lambda X: guarded(X.T, np.float32).T,
    "CSR": lambda X: _csr(X, np.float64, np.int32),
    "CSR float32 int64": lambda X: _csr(X, np.float32, np.int64),
}

# Rows by columns: vectors and groups of lines, then each width's blocks and prefetching.
SMALL = [
    *itertools.product([3, *around(8), 17], [1, 2, *around(4, 8, 16)]),
    *itertools.product(around(128), [3, 15]),
    *itertools.product(around(96), [16]),
    *itertools.product(around(32, 64), [31, 63, 64]),
    *itertools.product(around(512), [5]),
    *itertools.product([17], around(512, 2048)),
]
# Chunks, pieces of an epoch, and the computed shuffle.
TALL = [(rows, 2) for rows in (*around(1 << 16), 1 << 17, (1 << 17) + 1)]
# For "auto": each preconditioner, and the compiled Gram matrix with its padding and tiles.
SOLVED = [(rows, width) for rows, width in zip(around(32, 128), around(4, 7), strict=True)]
GRAMS = [(rows, width) for rows in around(128 * 160) for width in (6, 7)] + [(1025, 103)]
WIDE = [(17, 1025), (1100, 520)]


def _problem(kind, shape):
    """Values that float32 holds exactly. One row at an end is full, and the next is empty."""
    X, y = make_data(kind, *shape, density=0.7 if shape[1] < 500 else 0.05)
    X[-1], X[-2] = np.cos(np.arange(shape[1])) * np.abs(X).mean() + 0.01, 0.0
    X = X[:: 1 if shape[0] % 2 else -1].astype(np.float32).astype(float)
    y = y[:: 1 if shape[0] % 2 else -1]
    weights = guarded(1.0 + np.arange(len(y)) % 3) if sum(shape) % 2 else None
    return X, guarded(y), weights


def _guard_internal_buffers():
    modules = [module for name, module in sys.modules.items() if name.startswith("fastgd")]
    users = [module for module in modules if "aligned_zeros" in vars(module)]
    assert users
    for module in users:
        module.aligned_zeros = guarded_zeros


def _check_predictions(model, stored, X):
    scores = X @ np.atleast_2d(model.coef_).T + model.intercept_
    if hasattr(model, "predict_proba"):
        scores = scores if scores.shape[1] > 1 else np.c_[0 * scores, scores]
        assert_allclose(model.predict_proba(stored), special.softmax(scores, axis=1), atol=1e-4)
    else:
        assert_allclose(model.predict(stored), scores[:, 0], atol=1e-4)


def explicit(kind, store, methods=METHODS, shapes=SMALL, **settings):
    _guard_internal_buffers()
    for shape, method in itertools.product(shapes, methods):
        print("explicit", kind, store, shape, method, settings, flush=True)
        X, y, weights = _problem(kind, shape)
        steps = {"learning_rate": 1e-3, "max_iter": 1, "tol": None, "alpha": 0.1}
        steps["batch_size"] = [7, 8, 9, 129][sum(shape) % 4] if len(X) < 1000 else 1000
        model = make_model(kind, method=method, **{**steps, **settings})
        expected = fit_like_reference(kind, model, X, y, weights)
        stored = STORES[store](X)
        model.fit(stored, y, weights)
        within = 1e-6 if "float32" in store else 1e-10
        assert_allclose(
            parameters(model), np.append(expected.coef, expected.intercept), rtol=0, atol=within
        )
        _check_predictions(model, stored, X)


def _slope_left(kind, model, X, y, weights):
    """The length of F's steepest slope, by NumPy, over its length at zero."""
    shares = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    l1, l2 = model.alpha * model.l1_ratio, model.alpha * (1 - model.l1_ratio)

    def length(coef, intercept):
        scores = X @ coef + intercept
        slopes = KINDS[kind][2](y, scores if kind == "softmax" else scores[:, 0])[1]
        slopes = slopes.reshape(scores.shape) * shares[:, None]
        smooth = X.T @ slopes + l2 * coef
        total = np.where(coef == 0, smooth - smooth.clip(-l1, l1), smooth + l1 * np.sign(coef))
        return np.linalg.norm(np.append(total, slopes.sum(axis=0)))

    coef = np.atleast_2d(model.coef_).T
    return length(coef, model.intercept_) / length(0 * coef, 0)


def auto(kind, store, methods=METHODS, shapes=SOLVED, **settings):
    _guard_internal_buffers()
    for shape, method in itertools.product(shapes, methods):
        print("auto", kind, store, shape, method, settings, flush=True)
        X, y, weights = _problem(kind, shape)
        stored = STORES[store](X)
        alpha = 0.05 if shape[0] > shape[1] else 0.5
        model = make_model(kind, method=method, alpha=alpha, batch_size=9, **settings)
        assert model.fit(stored, y, weights).converged_
        assert _slope_left(kind, model, X, y, weights) < 0.1
        _check_predictions(model, stored, X)
        if method == "batch":  # the same rows again, then one of them, have to leave it nearby
            model.partial_fit(stored, y, sample_weight=weights)
            assert _slope_left(kind, model, X, y, weights) < 0.2
            model.partial_fit(STORES[store](X[-1:]), guarded(y[-1:]), sample_weight=[1e-3])
            assert _slope_left(kind, model, X, y, weights) < 0.2


def every_vector_loop():
    """The fits in which the processor matters most: each use of an intrinsic, and `exp`."""
    explicit("linear", "C")
    explicit("linear", "F float32", ["batch"])
    explicit("softmax", "CSR", ["batch"])
    auto("linear", "C", ["batch"], SOLVED + GRAMS + WIDE)


def dense_fits():
    explicit("linear", "C")
    explicit("linear", "C", ["batch", "minibatch"], TALL)
    explicit("linear", "C", ["minibatch"], [(70_001, 25)], batch_size=32_768)  # split in chunks
    explicit("linear", "C", ["minibatch"], update="adam")
    explicit("linear", "C float32", ["batch", "sgd"])
    explicit("linear", "F", ["batch"], SMALL + TALL)
    explicit("softmax", "C", ["minibatch"])
    explicit("softmax", "F float32", ["batch"])
    auto("linear", "C", shapes=SOLVED + GRAMS + WIDE + TALL[2:3])
    auto("linear", "C", ["batch", "sgd"], l1_ratio=0.5)
    auto("linear", "C", ["batch"], WIDE[1:], l1_ratio=0.1)
    auto("linear", "F", ["batch"], SOLVED + GRAMS + WIDE)
    auto("softmax", "C", ["batch", "minibatch"])
    split_columns()


def sparse_fits():
    explicit("linear", "CSR", l1_ratio=0.5)
    explicit("linear", "CSR", ["batch", "minibatch"], TALL, l1_ratio=0.5)
    explicit("linear", "CSR", ["minibatch"], update="adam")
    explicit("logistic", "CSR float32 int64", ["batch", "sgd"])
    explicit("softmax", "CSR", l1_ratio=0.5)
    many_classes()
    large_csc()
    auto("linear", "CSR", shapes=SOLVED + GRAMS + WIDE)
    auto("softmax", "CSR", ["batch", "minibatch"], WIDE, l1_ratio=0.1)


def split_columns():
    """A frame's columns lie apart, and each ends at its own guard page."""
    for n_rows, method in itertools.product(around(128 * 160), ["batch", "minibatch"]):
        X, y, weights = _problem("linear", (n_rows, 13))
        frame = pd.DataFrame(dict(enumerate(map(guarded, X.T))), copy=False)
        model = make_model("linear", method=method, alpha=0.05).fit(frame, y, weights)
        assert _slope_left("linear", model, X, y, weights) < 0.1
        _check_predictions(model, frame, X)


def large_csc():
    for kind, n_rows in itertools.product(["linear", "softmax"], around(128 * 160)):
        X, y, weights = _problem(kind, (n_rows, 17))
        stored = STORES["CSR"](X.T).T
        model = make_model(kind, alpha=0.05).fit(stored, y, weights)
        assert _slope_left(kind, model, X, y, weights) < 0.1
        _check_predictions(model, stored, X)


def many_classes():
    """On CSR the vectors run across the classes."""
    X = _problem("linear", (129, 9))[0]
    for n_classes, method in itertools.product(around(4, 8, 16), METHODS):
        y = np.arange(len(X)) % n_classes
        steps = {"learning_rate": 0.1, "max_iter": 1, "tol": None, "alpha": 0.01, "l1_ratio": 0.5}
        model = make_model("softmax", method=method, batch_size=9, **steps)
        expected, stored = fit_like_reference("softmax", model, X, y), STORES["CSR"](X)
        _assert_close(
            parameters(model.fit(stored, y)), np.append(expected.coef, expected.intercept)
        )
        _check_predictions(model, stored, X)
