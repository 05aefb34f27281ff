"""Dask arrays and frames as a model's input: checked and encoded where they lie."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from fastgd.data.cluster import ClusterDataset, Partition
from fastgd.data.threads import Threads
from fastgd.models.inputs import as_matrix, check_weights, require_finite


class _Summary(NamedTuple):
    n_rows: int
    n_entries: int
    is_sparse: bool
    targets: np.ndarray  # a few that stand for the partition's, with
    weights: np.ndarray  # the total weight of each


def _has_client() -> bool:
    try:
        from distributed import get_client

        get_client()
    except (ImportError, ValueError):
        return False
    return True


def _row_blocks(model: Any, X: Any, reset: bool) -> Any:
    """X as a Dask array of whole rows, with its columns checked against the model's."""
    if not isinstance(X, da.Array):
        if X.ndim != 2:
            raise ValueError("Expected a data frame as X, but got a series.")
        validate_data(model, dask.dataframe.utils.make_meta(X), reset=reset, skip_check_array=True)
        text = [
            name for name, dtype in X.dtypes.items() if getattr(dtype, "kind", "O") not in "biuf"
        ]
        if text:
            raise ValueError(f"X must hold real numbers, but its columns {text} do not.")
        return X.astype(
            np.float32 if (X.dtypes == np.float32).all() else np.float64
        ).to_dask_array()
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array as X, but it has {X.ndim} dimensions.")
    X = X.compute_chunk_sizes() if np.isnan(X.shape[1]) else X
    validate_data(model, np.empty((0, X.shape[1])), reset=reset, skip_check_array=True)
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def _as_matrix(block: Any) -> Any:
    return as_matrix(block.tocsr() if hasattr(block, "fill_value") else block)  # pydata's sparse


def _with_known_sizes(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _aligned(values: Any, X: Any, name: str) -> list[Any]:
    """A vector's blocks, cut as X's rows are."""
    if not dask.is_dask_collection(values):
        values = da.from_array(np.asarray(values), chunks=-1, name=False)
    values = _with_known_sizes(values if isinstance(values, da.Array) else values.to_dask_array())
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != X.shape[:1]:
        raise ValueError(f"X has {X.shape[0]} rows, but {name} has shape {values.shape}.")
    return list(values.rechunk((X.chunks[0],)).to_delayed())


def _checked(model: Any, number: int, X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    try:
        X = _as_matrix(X)
        require_finite(X, "X")
        weights = None if weights is None else check_weights(weights, X.shape[0], may_be_zero=True)
        return X, model._check_targets(np.asarray(y), "y"), weights
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None


def _summarise(model: Any, content: Any) -> _Summary:
    X, y, weights = content
    is_sparse = sparse.issparse(X)
    return _Summary(
        len(y), X.nnz if is_sparse else X.size, is_sparse, *model._summarise(y, weights)
    )


def _encoded(
    model: Any, content: Any, as_sparse: bool, mean_weight: float, class_factors: Any
) -> Any:
    X, y, weights = content
    y = model._encode_held_out(y)
    if class_factors is not None:
        factors = class_factors[(y > 0).astype(np.intp) if len(class_factors) == 2 else y]
        weights = factors if weights is None else weights * factors
    return (
        sparse.csr_array(X) if as_sparse else X,
        y,
        None if weights is None else weights / mean_weight,
    )


def spread_data(
    model: Any, X: Any, y: Any, sample_weight: Any, threads: Threads, held_out: bool = False
) -> tuple[ClusterDataset, Any, float]:
    """The data, the loss and the total weight. Sets the model's classes and column names."""
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    # A cluster keeps partitions, and spills them to disk. The local scheduler could only keep
    # them all in this process, so there each pass reads them again.
    keep: Callable[..., Any] = dask.persist if _has_client() else lambda *collections: collections
    X = _with_known_sizes(keep(_row_blocks(model, X, reset=not held_out))[0])
    if not X.shape[0]:
        raise ValueError("X has no rows; at least one is required.")
    weights = (
        [None] * X.numblocks[0]
        if sample_weight is None
        else _aligned(sample_weight, X, "sample_weight")
    )
    light = _light_copy(model)
    blocks = zip(X.to_delayed()[:, 0], _aligned(y, X, "y"), weights, strict=True)
    check = dask.delayed(_checked, pure=False)
    contents = keep(*(check(light, i, *block) for i, block in enumerate(blocks) if X.chunks[0][i]))
    summaries = dask.compute(
        *(dask.delayed(_summarise, pure=False)(light, part) for part in contents)
    )

    given = np.concatenate([summary.weights for summary in summaries])
    if not given.any():
        raise ValueError("sample_weight must contain at least one non-zero weight.")
    encoder = copy.copy(model) if held_out else model
    targets = np.concatenate([summary.targets for summary in summaries])
    codes, totals, loss, n_outputs = encoder._encode(
        targets, given, getattr(model, "classes_", None) if held_out else None
    )
    class_factors = None
    if getattr(model, "class_weight", None) is not None and not held_out:
        index, n_classes = (
            (codes > 0).astype(np.intp) if n_outputs == 1 else codes,
            len(model.classes_),
        )
        class_factors = np.bincount(index, totals, n_classes) / np.bincount(
            index, given, n_classes
        ).clip(1e-300)
    total_weight = float((given if held_out else totals).sum())

    as_sparse, light = any(summary.is_sparse for summary in summaries), _light_copy(model)
    encode = dask.delayed(_encoded, pure=False)
    contents = keep(
        *(
            encode(light, part, as_sparse, total_weight / X.shape[0], class_factors)
            for part in contents
        )
    )
    sizes = [summary.n_rows for summary in summaries]
    shares = np.split(totals, np.cumsum([len(summary.targets) for summary in summaries])[:-1])
    partitions = [
        Partition(content, int(end) - size, size, share.sum())
        for content, end, size, share in zip(contents, np.cumsum(sizes), sizes, shares, strict=True)
    ]
    template = sparse.csr_array((1, X.shape[1])) if as_sparse else np.zeros((1, X.shape[1]))
    row_entries = sum(summary.n_entries for summary in summaries) / X.shape[0]
    return ClusterDataset(partitions, template, row_entries, n_outputs, threads), loss, total_weight


def _light_copy(model: Any) -> Any:
    """The model without what workers do not need, or could not be sent."""
    light = copy.copy(model)
    light.callback, light.n_jobs = None, 1
    for name in ("feature_names_in_", "_seen"):
        vars(light).pop(name, None)
    return light


def _predict_block(block: Any, model: Any, method: str, empty: np.ndarray) -> np.ndarray:
    return getattr(model, method)(_as_matrix(block)) if block.shape[0] else empty


def predict_lazily(model: Any, method: str, X: Any) -> Any:
    """A Dask array of `model.method(X)`. Nothing is computed until it is."""
    X, light = _row_blocks(model, X, reset=False), _light_copy(model)
    empty = getattr(light, method)(np.zeros((1, X.shape[1])))[:0]
    shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    return X.map_blocks(
        _predict_block, light, method, empty=empty, dtype=empty.dtype, meta=empty, **shape
    )
