"""Everything that an explicit-rate fit depends on, so that other code can repeat it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from fastgd.data.mapped import is_large_map
from fastgd.data.order import epoch_order
from fastgd.data.threads import Threads
from fastgd.models.inputs import is_dask, require_finite
from fastgd.models.settings import check_settings
from fastgd.solvers.textbook import safe_rate

_EPOCHS_FOR_AUTO = 30


class Replay(NamedTuple):
    model: Any  # unfitted, with an explicit rate, a fixed seed and a fixed number of epochs
    X: Any
    targets: np.ndarray  # -1 and +1 for two classes, indices for more
    weights: np.ndarray | None
    loss: Any
    n_outputs: int
    alpha: float
    orders: Callable[[int], np.ndarray]  # the rows of an epoch, counted from 0


def replay(model: Any, X: Any, y: Any) -> Replay:
    if is_dask(X):
        raise ValueError("The reference needs X in memory, not a Dask collection.")
    model, X = clone(model), np.array(X) if is_large_map(X) else X
    batching, schedule, *_ = check_settings(model)
    with Threads(1) as threads:
        draft = clone(model)
        objective = draft._objective(*draft._load(X, y, None, threads))
    data = objective.data
    require_finite(data.matrix.X, "X")
    model.set_params(tol=None, random_state=batching.seed, callback=None, target_loss=None)
    model.set_params(warm_start=False, verbose=False)
    if schedule is None:
        rate = float(f"{safe_rate(objective, batching.size):.2g}")
        model.set_params(learning_rate=rate, max_iter=min(model.max_iter, _EPOCHS_FOR_AUTO))

    def orders(epoch: int) -> np.ndarray:
        return next(
            epoch_order(data.n_rows, batching.sampling, batching.seed, epoch + 1, data.n_rows)
        )

    targets, alpha = data.y.astype(float), objective.l1 + objective.l2
    return Replay(
        model, data.matrix.X, targets, data.weights, objective.loss, data.n_outputs, alpha, orders
    )
