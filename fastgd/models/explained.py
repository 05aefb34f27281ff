"""R² and D², from the fused pass: no prediction is stored."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from fastgd.data.threads import Threads
from fastgd.models.base import as_dataset
from fastgd.models.inputs import check_vector, check_weights, require_finite


def share_explained(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    X, coef = model._check_for_prediction(X)
    y = np.asarray(y)[:, 0] if np.shape(y)[1:] == (1,) else y
    y = model._check_targets(check_vector(model, y, X.shape[0]), "y")
    weights, loss = check_weights(sample_weight, len(y)), model._deviance()
    with Threads(model.n_jobs) as threads, np.errstate(all="ignore"):
        data = as_dataset(X, y, weights, 1, threads)
        left, gradient, *_ = data.evaluate(loss, np.append(coef, model.intercept_)[:, None])
        if not math.isfinite(left + gradient.sum()):
            require_finite(X, "X")
        if len(y) < 2:
            warnings.warn("The score needs at least two rows.", UndefinedMetricWarning, 4)
            return math.nan
        counted = y if weights is None else y[weights > 0]
        if counted[0] == counted[-1] and counted.min() == counted.max():  # nothing to explain
            return float(left == 0)
        constant = np.array([[0.0], [loss.start(data.target_means()[0])]])
        whole = as_dataset(y[:, None], y, weights, 1, threads).evaluate(loss, constant).loss
        return float(1 - np.float64(left) / whole)
