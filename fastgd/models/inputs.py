"""Checks on the user's data. The compiled loops check nothing, so these have to come first."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d, validate_data

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def check_features(model: Any, X: Any, *, reset: bool) -> Any:
    """X as a float array in one block, or as CSR. Its values are checked by the first pass."""
    if sparse.issparse(X):
        _check_structure(X)
    # scikit-learn's checks cost many times a small prediction, and a plain array needs none.
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in _FLOATS
    if not plain or hasattr(model, "feature_names_in_"):
        X = validate_data(
            model, X, reset=reset, accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=False
        )
    elif reset:
        model.n_features_in_ = X.shape[1]
    elif X.shape[1] != model.n_features_in_:
        validate_data(model, X, reset=False)

    if sparse.issparse(X):
        parts = (X.data, X.indices, X.indptr)
        if not all(part.flags.c_contiguous and part.flags.aligned for part in parts):
            X = X.copy()
    elif not (X.flags.forc and X.flags.aligned):
        X = X.copy(order="K")
    return X


def _check_structure(X: Any) -> None:
    """SciPy's own full check may rewrite the matrix, and its conversions trust the indices."""
    if X.ndim != 2:
        return
    if X.format == "coo":
        if not len(X.data) == len(X.row) == len(X.col):
            raise ValueError("X is a malformed sparse matrix: its arrays differ in length.")
        _check_range(X.row, X.shape[0])
        _check_range(X.col, X.shape[1])
    elif X.format in ("csr", "csc", "bsr"):
        block = getattr(X, "blocksize", (1, 1))
        lines, width = (X.shape[0] // block[0], X.shape[1] // block[1])[
            :: -1 if X.format == "csc" else 1
        ]
        pointers = X.indptr
        if (
            pointers.shape != (lines + 1,)
            or pointers.dtype not in (np.int32, np.int64)
            or pointers[0] != 0
            or pointers[-1] > min(len(X.data), len(X.indices))
            or (pointers[1:] < pointers[:-1]).any()
        ):
            raise ValueError(
                "X is a malformed sparse matrix: its row pointers (indptr) must rise from 0 to "
                "the number of stored entries."
            )
        _check_range(X.indices[: pointers[-1]], width)


def _check_range(indices: np.ndarray, size: int) -> None:
    if indices.dtype not in (np.int32, np.int64):
        raise ValueError(f"X is a malformed sparse matrix: its indices are {indices.dtype}.")
    # Seen as unsigned, a negative index is huge, so one reduction checks both ends.
    if len(indices) and indices.view(f"u{indices.itemsize}").max() >= size:
        raise ValueError(
            f"X is a malformed sparse matrix: its indices must be from 0 to {size - 1}."
        )


def require_finite(values: Any, name: str) -> None:
    """Name the first NaN or infinity in a vector, array or CSR matrix."""
    flat = values.data[: values.nnz] if sparse.issparse(values) else values
    size = max((1 << 20) // max(flat[:1].size, 1), 1)
    for start in range(0, len(flat), size):
        finite = np.isfinite(flat[start : start + size])
        if finite.all():
            continue
        place = np.argwhere(~finite)[0]
        place[0] += start
        kind = "NaN" if np.isnan(flat[tuple(place)]) else "infinity"
        if sparse.issparse(values):
            place = np.array(
                [np.searchsorted(values.indptr, place[0], "right") - 1, values.indices[place[0]]]
            )
        where = ", ".join(
            f"{axis} {index}" for axis, index in zip(("row", "column"), place, strict=False)
        )
        raise ValueError(f"Input {name} contains {kind} at {where} (counting from 0).")


def check_vector(model: Any, y: Any, n_rows: int, name: str = "y") -> np.ndarray:
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"):
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and {name} has {len(y)}."
        )
    return y


def as_floats(values: np.ndarray, name: str) -> np.ndarray:
    try:
        floats = np.require(values, values.dtype if values.dtype in _FLOATS else np.float64, "CA")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    require_finite(floats, name)
    return floats


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_all_finite=False,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.")
    require_finite(weights, "sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weights.argmin()} (counting from 0).")
    if not weights.any():
        raise ValueError("sample_weight must contain at least one non-zero weight.")
    return weights
