"""A model on Dask partitions: the data for its fit, its predictions and its score."""

import copy
from typing import Any, NamedTuple

import dask
import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics import mean_tweedie_deviance
from sklearn.utils.validation import check_is_fitted

from fastgd.data.cluster import ClusterDataset, Partition
from fastgd.data.dataset import Dataset
from fastgd.data.threads import Threads
from fastgd.models.partitions import block_as_matrix, checked, keep, partition_contents, row_blocks


class _Summary(NamedTuple):
    n_rows: int
    n_entries: int
    is_sparse: bool
    targets: np.ndarray  # a few that stand for the partition's, with
    weights: np.ndarray  # the total weight of each


def _summarise(model: Any, content: Any) -> _Summary | None:
    if content is None:
        return None
    X, y, weights = content
    is_sparse = sparse.issparse(X)
    return _Summary(
        len(y), X.nnz if is_sparse else X.size, is_sparse, *model._summarise(y, weights)
    )


def _class_index(codes: np.ndarray, n_classes: int) -> np.ndarray:
    return (codes > 0).astype(np.intp) if n_classes == 2 else codes  # two are coded -1 and +1


def _encoded(
    model: Any, content: Any, as_sparse: bool, mean_weight: float, class_factors: Any
) -> Any:
    X, y, weights = content
    y = model._encode_held_out(y)
    if class_factors is not None:
        factors = class_factors[_class_index(y, len(class_factors))]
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
    check, summarise = dask.delayed(checked), dask.delayed(_summarise)
    contents = partition_contents(model, X, y, sample_weight, not held_out)
    light = _light_copy(model)
    contents = keep(*(check(light, i, part) for i, part in enumerate(contents)))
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
        index = _class_index(codes, len(model.classes_))
        after, before = (np.bincount(index, each, len(model.classes_)) for each in (totals, given))
        class_factors = after / before.clip(1e-300)
    total_weight = float((given if held_out else totals).sum())

    as_sparse, light = any(summary.is_sparse for summary in summaries), _light_copy(model)
    encode = dask.delayed(_encoded, pure=False)
    contents = keep(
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
    if not block.shape[0]:
        return empty
    return getattr(model, method)(block_as_matrix(block)).reshape(block.shape[0], -1)


def predict_lazily(model: Any, method: str, X: Any) -> Any:
    """A Dask array of `model.method(X)`. Nothing is computed until it is."""
    X, light = row_blocks(model, X, reset=False), _light_copy(model)
    example = getattr(light, method)(np.zeros((1, X.shape[1])))
    # A vector is made as one column: to drop an axis, older Dask would densify sparse blocks.
    empty = example.reshape(1, -1)[:0]
    chunks = (X.chunks[0], empty.shape[1:])
    table = X.map_blocks(
        _predict_block, light, method, empty=empty, dtype=empty.dtype, meta=empty, chunks=chunks
    )
    return table[:, 0] if example.ndim == 1 else table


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
    check, measure, light = dask.delayed(checked), dask.delayed(_score_sums), _light_copy(model)
    contents = enumerate(partition_contents(model, X, y, sample_weight, reset=False))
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
