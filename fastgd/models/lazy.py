"""Decorators that hand a Dask X to `distributed`, which is imported only then."""

import functools
from typing import Any

from sklearn.utils.validation import check_is_fitted

from fastgd.models.inputs import is_dask


def scored_in_place_on_dask(score: Any) -> Any:
    """Make a scoring method send only sums back from the workers, for a Dask X."""

    @functools.wraps(score)
    def wrapper(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        if not is_dask(X):
            return score(self, X, y, sample_weight)
        from fastgd.models.distributed import score_in_place

        return score_in_place(self, X, y, sample_weight)

    return wrapper


def lazy_on_dask(method: Any) -> Any:
    """Make a prediction method return a Dask array for a Dask X."""

    @functools.wraps(method)
    def predict(self: Any, X: Any) -> Any:
        if not is_dask(X):
            return method(self, X)
        from fastgd.models.distributed import predict_lazily

        check_is_fitted(self)
        return predict_lazily(self, method.__name__, X)

    return predict
