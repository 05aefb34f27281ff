"""Checks on the user's data. The compiled loops check nothing, so these have to come first."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from fastgd.data.mapped import is_large_map
from fastgd.data.matrix import FLOATS


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def check_features(model: Any, X: Any, *, reset: bool) -> Any:
    """X as `as_matrix` gives it, with its columns recorded in or checked against the model."""
    if _is_plain(X) and not hasattr(model, "feature_names_in_"):
        if reset:
            model.n_features_in_ = X.shape[1]
        if X.shape[1] == model.n_features_in_:
            return as_matrix(X)
    matrix = as_matrix(X, model)
    validate_data(model, X if hasattr(X, "columns") else matrix, reset=reset, skip_check_array=True)
    return matrix


def _is_plain(X: Any) -> bool:
    """scikit-learn's checks cost many times a small prediction, and these inputs need none."""
    if sparse.issparse(X):
        return X.format == "csr" and X.ndim == 2 and min(X.shape) > 0 and X.dtype in FLOATS
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in FLOATS


def as_matrix(X: Any, model: Any = None) -> Any:
    """A float array in one block, CSR, or a large map. The first pass checks its values."""
    if is_large_map(X):
        return np.asarray(X)
    if sparse.issparse(X):
        _check_structure(X)
    elif np.ma.is_masked(X):
        raise ValueError("Input X contains masked (missing) values.")
    elif hasattr(X, "select_dtypes") and (
        dated := list(X.select_dtypes(["datetime", "datetimetz", "timedelta"]))
    ):
        raise ValueError(f"The columns {dated} of X hold dates or times. Convert them to numbers.")
    if not _is_plain(X):
        X = check_array(
            X, "csr", dtype=FLOATS, ensure_all_finite=False, estimator=model, input_name="X"
        )
    if sparse.issparse(X):
        parts = (X.data, X.indices, X.indptr)
        return (
            X if all(part.flags.c_contiguous and part.flags.aligned for part in parts) else X.copy()
        )
    return X if X.flags.forc and X.flags.aligned else X.copy(order="K")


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
        floats = np.require(
            values, values.dtype if values.dtype in FLOATS else np.float64, ["C", "A"]
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    require_finite(floats, name)
    return floats


def check_weights(sample_weight: Any, n_rows: int, may_be_zero: bool = False) -> np.ndarray | None:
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
    if not (may_be_zero or weights.any()):
        raise ValueError("sample_weight must contain at least one non-zero weight.")
    return weights
