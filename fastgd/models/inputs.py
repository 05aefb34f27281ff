"""Checks on the user's data. The compiled loops check nothing, so these have to come first."""

import operator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from fastgd.data.columns import SplitColumns
from fastgd.data.mapped import is_large_map
from fastgd.data.matrix import FLOATS, is_readable
from fastgd.models.tables import frame_values, is_frame

_WORTH_COMPILING = 1 << 20  # entries from which integers get loops of their own


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def check_features(model: Any, X: Any, *, reset: bool) -> Any:
    """X as `as_matrix` gives it or as CSC, its columns recorded in or checked against the model."""
    matrix = _checked(X, model)
    # scikit-learn's checks cost many times a small prediction, so the usual cases skip them.
    names = list(X.columns) if hasattr(X, "columns") else None
    known = getattr(model, "feature_names_in_", None)
    if reset and known is None and (names is None or _are_plain_names(names)):
        model.n_features_in_ = matrix.shape[1]
        if names is not None:
            model.feature_names_in_ = np.array(names, dtype=object)
    elif (
        reset
        or matrix.shape[1] != model.n_features_in_
        or names != (None if known is None else known.tolist())
    ):
        validate_data(model, matrix if names is None else X, reset=reset, skip_check_array=True)
    return matrix


def _are_plain_names(names: list[Any]) -> bool:
    return set(map(type, names)) == {str} and len(set(names)) == len(names)


def as_matrix(X: Any) -> Any:
    """An array in one block, `SplitColumns`, CSR or a large map. The first pass checks values."""
    X = _checked(X, None)
    return X.tocsr() if sparse.issparse(X) else X


def _checked(X: Any, model: Any) -> Any:
    if sparse.issparse(X):
        return _checked_sparse(X, model)
    if is_large_map(X):
        return np.asarray(X)
    if is_frame(X) and (values := frame_values(X)) is not None:
        if isinstance(values, SplitColumns):
            return values
        X = values
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"):
        X = _converted(X, model)
        if sparse.issparse(X):  # from a frame of sparse columns
            return X
    if X.dtype in FLOATS or X.size >= _WORTH_COMPILING:
        X = X.view(np.uint8) if X.dtype == bool else X
        if is_readable(X):
            return X
    return X.astype(X.dtype if X.dtype in FLOATS else np.float64, order="K")


def _converted(X: Any, model: Any) -> Any:
    if np.ma.is_masked(X):
        raise ValueError("Input X contains masked (missing) values.")
    if hasattr(X, "select_dtypes") and (
        dated := list(X.select_dtypes(["datetime", "datetimetz", "timedelta"]))
    ):
        raise ValueError(f"The columns {dated} of X hold dates or times. Convert them to numbers.")
    return check_array(
        X, "csr", dtype=FLOATS, ensure_all_finite=False, estimator=model, input_name="X"
    )


def _checked_sparse(X: Any, model: Any) -> Any:
    _check_structure(X)
    if not (X.format in ("csr", "csc") and X.ndim == 2 and min(X.shape) and X.dtype.kind in "biuf"):
        X = _converted(X, model)
    given = X.data, X.indices, X.indptr
    data = X.data if X.dtype in FLOATS else X.data.astype(np.float64)
    parts = [
        p if p.flags.c_contiguous and p.flags.aligned else p.copy() for p in (data, *given[1:])
    ]
    return X if all(map(operator.is_, parts, given)) else type(X)(tuple(parts), X.shape)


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
    """Name the first NaN or infinity in a vector, array or sparse matrix."""
    if type(values) is np.ndarray and values.size < 1 << 20 and np.isfinite(values).all():
        return
    values = values.tocsr() if sparse.issparse(values) else values
    flat = values.data[: values.nnz] if sparse.issparse(values) else values
    size = max((1 << 20) // max(flat[:1].size, 1), 1)
    for start in range(0, len(flat), size):
        finite = np.isfinite(block := flat[start : start + size])
        if finite.all():
            continue
        place = np.argwhere(~finite)[0]
        kind = "NaN" if np.isnan(block[tuple(place)]) else "infinity"
        place[0] += start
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
    if type(y).__name__ == "Series" and (values := np.asarray(y)).dtype.kind in "biuf":
        y = values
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
    weights = sample_weight
    if not (type(weights) is np.ndarray and weights.dtype == np.float64):
        options = {"ensure_2d": False, "ensure_all_finite": False, "input_name": "sample_weight"}
        weights = check_array(weights, dtype=np.float64, **options)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.")
    require_finite(weights, "sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weights.argmin()} (counting from 0).")
    if not (may_be_zero or weights.any()):
        raise ValueError("sample_weight must contain at least one non-zero weight.")
    return weights
