"""Class labels, to and from the codes that the losses read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from fastgd.models.inputs import require_finite

MAX_CLASSES = 10_000


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes and each row's code: -1 or +1 for two classes, else the class's index."""
    if y.dtype.kind in "biuf":
        # Numeric classes are usually found in a few passes. A sort would outlast the fit.
        low, high = y.min(), y.max()
        if not np.isfinite([low, high]).all():
            require_finite(y, "y")
        positive = y == high
        whole = y.dtype.kind != "f" or (low.is_integer() and high.is_integer())
        if whole and np.count_nonzero(positive) + np.count_nonzero(y == low) == len(y):
            return np.array([low, high], y.dtype), _signs(positive)
        if y.dtype.kind == "i" and low >= 0 and low < high < 500:
            present = np.bincount(y) > 0
            codes = (np.cumsum(present, dtype=np.int16) - 1).take(y)
            return np.flatnonzero(present).astype(y.dtype), codes
    classes = distinct_labels(y)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]!r}; a classifier needs at least two.")
    return classes, codes_for(y, classes)


def distinct_labels(y: np.ndarray) -> np.ndarray:
    try:
        classes = np.unique(y)
    except TypeError as error:
        raise ValueError(f"y has missing labels, or labels of mixed types: {error}") from error
    if len(classes) > MAX_CLASSES or (len(y) >= 1000 and len(classes) > 0.9 * len(y)):
        check_classification_targets(classes[:20])
        raise ValueError(
            f"y has {len(classes):,} classes in {len(y):,} rows. The limit is {MAX_CLASSES:,} "
            "classes and, from 1,000 rows, 9 classes per 10 rows. Is y an ID or a quantity?"
        )
    if y.dtype.kind not in "biuU":
        check_classification_targets(np.repeat(classes, 3))
    return classes


def codes_for(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if len(classes) == 2:
        return _signs(y == classes[1])
    return np.searchsorted(classes, y).astype(np.int16)


def _signs(positive: np.ndarray) -> np.ndarray:
    signs = positive.view(np.int8)
    signs += signs
    signs -= 1
    return signs


def weigh_classes(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: Any, fewest: int
) -> Any:
    """Each row's weight times its class's. At least `fewest` classes must keep some."""
    if class_weight is None and weights is None:
        return None
    index = (codes > 0).view(np.int8) if len(classes) == 2 else codes
    totals = np.bincount(index, weights, len(classes))
    if class_weight is None:
        factors = np.ones(len(classes))
    elif isinstance(class_weight, Mapping):
        names = classes.tolist()
        unknown = [label for label in class_weight if label not in names]
        if unknown and any(name not in class_weight for name in names):
            raise ValueError(
                f"class_weight names {unknown}, which are not among the classes {names}."
            )
        factors = np.array([class_weight.get(name, 1.0) for name in names], dtype=float)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"class_weight must be finite and not negative; got {class_weight}.")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    else:
        raise ValueError(f'class_weight must be None, "balanced" or a dict; got {class_weight!r}.')
    if np.count_nonzero(factors * totals) < fewest:
        raise ValueError(
            "At most one class has any weight; a classifier needs at least two classes."
        )
    if class_weight is None:
        return weights
    return factors[index] if weights is None else factors[index] * weights
