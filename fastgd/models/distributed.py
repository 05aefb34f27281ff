"""Dask arrays and frames as a model's input: checked and encoded where they lie."""

import copy
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics import mean_tweedie_deviance
from sklearn.utils.validation import check_is_fitted, validate_data

from fastgd.data.cluster import ClusterDataset, Partition
from fastgd.data.dataset import Dataset
from fastgd.data.matrix import FLOATS
from fastgd.data.threads import Threads, serial_blas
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


def _keep(*collections: Any) -> Any:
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


def _row_blocks(model: Any, X: Any, reset: bool) -> Any:
    """X as a Dask array of whole rows, with its columns checked against the model's."""
    if not isinstance(X, da.Array):
        return _float_frame(model, X, reset).to_dask_array()
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array as X, but it has {X.ndim} dimensions.")
    X = X.compute_chunk_sizes() if np.isnan(X.shape[1]) else X
    validate_data(model, np.empty((0, X.shape[1])), reset=reset, skip_check_array=True)
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def _as_matrix(block: Any) -> Any:
    return as_matrix(block.tocsr() if hasattr(block, "fill_value") else block)  # pydata's sparse


def _with_known_sizes(array: Any) -> Any:
    return _keep(array)[0].copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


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


def _of_one_frame(X: Any, vectors: list[Any]) -> bool:
    if not (hasattr(X, "expr") and all(hasattr(v, "expr") and v.ndim == 1 for v in vectors)):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return not isinstance(X, da.Array) and are_co_aligned(X.expr, *(v.expr for v in vectors))


def _unpacked(frame: Any, n_columns: int) -> tuple[Any, Any, Any]:
    y, *weights = (frame[name].to_numpy() for name in frame.columns[n_columns:])
    return frame.iloc[:, :n_columns].to_numpy(), y, weights[0] if weights else None


def _contents(model: Any, X: Any, y: Any, weights: Any, reset: bool) -> list[Any]:
    """Each partition's delayed (X, y, weights)."""
    if y is None or np.isscalar(y):
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is {y!r}."
        )
    vectors = [y] if weights is None else [y, weights]
    if _of_one_frame(X, vectors):
        # Computed apart, they would be read twice, and a merge could order their rows differently.
        X = _float_frame(model, X, reset)
        joined = X.assign(**{f"fastgd vector {i}": vector for i, vector in enumerate(vectors)})
        return [dask.delayed(_unpacked)(part, X.shape[1]) for part in joined.to_delayed()]
    X = _with_known_sizes(_row_blocks(model, X, reset))
    vectors = [_aligned(y, X, "y"), _aligned(weights, X, "sample_weight")]
    return list(zip(X.to_delayed()[:, 0], *vectors, strict=True))


def _has_finite_norm(X: Any) -> bool:
    """A test for NaN and infinity at the speed of memory. Huge values fail it too."""
    if not (sparse.issparse(X) or (X.dtype in FLOATS and X.flags.forc)):
        return False
    values = X.data[: X.nnz] if sparse.issparse(X) else X.ravel("K")
    with serial_blas():
        return bool(np.isfinite(np.vdot(values, values)))


def _checked(model: Any, number: int, content: Any) -> Any:
    X, y, weights = content
    if not len(y):
        return None
    try:
        X = _as_matrix(X)
        if not _has_finite_norm(X):
            require_finite(X, "X")
        weights = check_weights(weights, X.shape[0], may_be_zero=True)
        return X, model._check_targets(np.asarray(y), "y"), weights
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None


def _summarise(model: Any, content: Any) -> _Summary | None:
    if content is None:
        return None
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
    check, summarise = dask.delayed(_checked), dask.delayed(_summarise)
    contents, light = _contents(model, X, y, sample_weight, not held_out), _light_copy(model)
    contents = _keep(*(check(light, i, part) for i, part in enumerate(contents)))
    summaries = dask.compute(*(summarise(light, part) for part in contents))
    contents = [part for part, summary in zip(contents, summaries, strict=True) if summary]
    summaries = [summary for summary in summaries if summary]
    if not summaries:
        raise ValueError("X has no rows; at least one is required.")
    sizes = [summary.n_rows for summary in summaries]
    n_rows, n_columns = sum(sizes), model.n_features_in_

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
    contents = _keep(
        *(encode(light, part, as_sparse, total_weight / n_rows, class_factors) for part in contents)
    )
    shares = np.split(totals, np.cumsum([len(summary.targets) for summary in summaries])[:-1])
    partitions = [
        Partition(content, int(end) - size, size, share.sum())
        for content, end, size, share in zip(contents, np.cumsum(sizes), sizes, shares, strict=True)
    ]
    template = sparse.csr_array((1, n_columns)) if as_sparse else np.zeros((1, n_columns))
    row_entries = sum(summary.n_entries for summary in summaries) / n_rows
    digest = Dataset(np.zeros((len(codes), 1)), codes, totals / totals.mean(), n_outputs, threads)
    is_weighted = sample_weight is not None or class_factors is not None
    data = ClusterDataset(partitions, template, row_entries, digest, is_weighted)
    return data, loss, total_weight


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


def _score_sums(model: Any, content: Any) -> list[float]:
    """The weight; the sum of hits or deviances; y's mean, and the deviance from that."""
    if content is None:
        return [0.0] * 4
    X, y, weights = content
    total = len(y) if weights is None else weights.sum()
    if not total:
        return [0.0] * 4
    if is_classifier(model):
        return [total, total * model.score(X, y, weights), 0.0, 0.0]
    mean = y[0] + np.average(y - y[0], weights=weights)
    error = _deviance(model, y, model.predict(X), weights)
    spread = _deviance(model, y, np.full(len(y), mean), weights) if np.ptp(y) else 0.0
    return [total, total * error, mean, total * spread]


def _deviance(model: Any, y: np.ndarray, predicted: np.ndarray, weights: Any) -> float:
    power = getattr(model, "power", 0)
    predicted = np.maximum(predicted, 1e-300) if power else predicted
    return mean_tweedie_deviance(y, predicted, sample_weight=weights, power=power)


def score_in_place(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Accuracy, R² or D², from one pass in which only sums travel."""
    check_is_fitted(model)
    check, measure, light = dask.delayed(_checked), dask.delayed(_score_sums), _light_copy(model)
    contents = enumerate(_contents(model, X, y, sample_weight, reset=False))
    sums = np.array(dask.compute(*(measure(light, check(light, i, part)) for i, part in contents)))
    totals, errors, means, spreads = sums[sums[:, 0] > 0].T
    if not len(totals):
        raise ValueError("X has no rows with any weight; at least one is required.")
    if is_classifier(model):
        return float(errors.sum() / totals.sum())
    # Like a variance, a deviance is the sum of its parts within and between the partitions.
    mean = np.full(len(means), means[0] + np.average(means - means[0], weights=totals))
    between = _deviance(model, means, mean, totals) if np.ptp(means) else 0.0
    spread = spreads.sum() + totals.sum() * between
    return float(1 - errors.sum() / spread if spread else not errors.any())
