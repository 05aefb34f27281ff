"""Dask arrays and frames, cut into partitions of (X, y, weights) and checked where they lie."""

from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from fastgd.data.matrix import FLOATS
from fastgd.data.threads import serial_blas
from fastgd.models.inputs import as_matrix, check_weights, require_finite


def _has_client() -> bool:
    try:
        from distributed import get_client

        get_client()
    except (ImportError, ValueError):
        return False
    return True


def keep(*collections: Any) -> Any:
    """A cluster keeps partitions, and spills them to disk.

    The local scheduler could only keep them all in this process, so there each pass reads them.
    """
    return dask.persist(*collections) if _has_client() else collections


def _float_frame(model: Any, X: Any, reset: bool) -> Any:
    if X.ndim != 2:
        raise ValueError("Expected a data frame as X, but got a series.")
    validate_data(model, dask.dataframe.utils.make_meta(X), reset=reset, skip_check_array=True)
    text = [name for name, dtype in X.dtypes.items() if getattr(dtype, "kind", "O") not in "biuf"]
    if text:
        raise ValueError(f"X must hold real numbers, but its columns {text} do not.")
    return X.astype(np.float32 if (X.dtypes == np.float32).all() else np.float64)


def row_blocks(model: Any, X: Any, reset: bool) -> Any:
    """X as a Dask array of whole rows, with its columns checked against the model's."""
    if not isinstance(X, da.Array):
        return _float_frame(model, X, reset).to_dask_array()
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array as X, but it has {X.ndim} dimensions.")
    X = X.compute_chunk_sizes() if np.isnan(X.shape[1]) else X
    validate_data(model, np.empty((0, X.shape[1])), reset=reset, skip_check_array=True)
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def block_as_matrix(block: Any) -> Any:
    return as_matrix(block.tocsr() if hasattr(block, "fill_value") else block)  # pydata's sparse


def _with_known_sizes(array: Any) -> Any:
    return keep(array)[0].copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _aligned(values: Any, X: Any, name: str) -> list[Any]:
    """A vector's blocks, cut as X's rows are."""
    if values is None or np.isscalar(values):
        return [values] * X.numblocks[0]
    if not dask.is_dask_collection(values):
        values = np.asarray(values)
    elif isinstance(values, da.Array):
        values = _with_known_sizes(values)
    else:
        values = _with_known_sizes(values.to_dask_array())
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != X.shape[:1]:
        raise ValueError(f"X has {X.shape[0]} rows, but {name} has shape {values.shape}.")
    if isinstance(values, np.ndarray):
        values = da.from_array(values, chunks=X.chunks[:1], name=False)
    return list(values.rechunk(X.chunks[:1]).to_delayed())


def of_one_frame(X: Any, vectors: list[Any]) -> bool:
    """Whether the vectors are computed, partition by partition, from the same frame as X.

    Dask has no public test for this. Equal divisions do not show it: they are often unknown.
    """
    if not (hasattr(X, "expr") and all(hasattr(v, "expr") and v.ndim == 1 for v in vectors)):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return not isinstance(X, da.Array) and are_co_aligned(X.expr, *(v.expr for v in vectors))


def _unpacked(frame: Any, n_columns: int) -> tuple[Any, Any, Any]:
    y, *weights = (frame[name].to_numpy() for name in frame.columns[n_columns:])
    return frame.iloc[:, :n_columns].to_numpy(), y, weights[0] if weights else None


def partition_contents(model: Any, X: Any, y: Any, weights: Any, reset: bool) -> list[Any]:
    """Each partition's delayed (X, y, weights)."""
    if y is None or np.isscalar(y):
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is {y!r}."
        )
    vectors = [y] if weights is None else [y, weights]
    if of_one_frame(X, vectors):
        # Computed apart, they would be read twice, and a merge could order their rows differently.
        X = _float_frame(model, X, reset)
        joined = X.assign(**{f"fastgd vector {i}": vector for i, vector in enumerate(vectors)})
        return [dask.delayed(_unpacked)(part, X.shape[1]) for part in joined.to_delayed()]
    X = _with_known_sizes(row_blocks(model, X, reset))
    vectors = [_aligned(y, X, "y"), _aligned(weights, X, "sample_weight")]
    return list(zip(X.to_delayed()[:, 0], *vectors, strict=True))


def _has_finite_norm(X: Any) -> bool:
    """A test for NaN and infinity at the speed of memory. Huge values fail it too."""
    if not (sparse.issparse(X) or (X.dtype in FLOATS and X.flags.forc)):
        return False
    values = X.data[: X.nnz] if sparse.issparse(X) else X.ravel("K")
    with serial_blas():
        return bool(np.isfinite(np.vdot(values, values)))


def checked(model: Any, number: int, content: Any) -> Any:
    X, y, weights = content
    if not len(y):
        return None
    try:
        X = block_as_matrix(X)
        if not _has_finite_norm(X):
            require_finite(X, "X")
        weights = check_weights(weights, X.shape[0], may_be_zero=True)
        return X, model._check_targets(np.asarray(y), "y"), weights
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None
