"""The stochastic loops for plain steps on wide sparse rows, at the cost of their stored entries.

They give the numbers of those in `loops`, where the penalty moves every coefficient at each step.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from .loops import Model, Rows
from .losses import Array
from .updates import Plain


def suit(model: Model, rows: Rows, batch_size: int) -> bool:
    """Whether these loops apply, and a batch leaves enough columns alone for them to be faster."""
    if not (sparse.issparse(rows.X) and isinstance(model.rule, Plain)):
        return False
    n_rows, n_columns = rows.X.shape
    return n_columns > 10 * batch_size * rows.X.nnz / n_rows


class Deferred:
    """Steps that leave the penalty for later. Until `settle`, `model.w` holds w / scale.

    L2 multiplies all of w by one factor, so `scale` takes it. L1's soft thresholds add up, so a
    coefficient pays what it has missed when it is next read.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.scale, self.threshold = model, 1.0, 0.0
        self.paid = np.zeros(model.w.shape)

    def catch_up(self, columns: Any) -> None:
        if self.model.l1:
            w, owed = self.model.w[columns], self.threshold - self.paid[columns]
            self.model.w[columns] = w - np.minimum(np.maximum(w, -owed), owed)
            self.paid[columns] = self.threshold

    def step(self, rate: float, columns: Array, w_gradient: Array, b_gradient: Any) -> None:
        """`w_gradient` has an entry for each of `columns`, in which a column may recur."""
        model, decay = self.model, 1 - rate * self.model.l2
        if self.scale * decay > 1e-6:
            self.scale *= decay
        else:  # before the scale underflows or changes its sign
            self.settle()
            model.w *= decay
        np.subtract.at(model.w, columns, rate / self.scale * w_gradient)
        self.threshold += rate * model.l1 / self.scale
        if model.fit_intercept:
            model.b = model.b - rate * b_gradient
        model.n_updates += 1

    def settle(self) -> None:
        self.catch_up(slice(None))
        self.model.w *= self.scale
        self.scale, self.threshold, self.paid[:] = 1.0, 0.0, 0.0


def minibatch(model: Model, rows: Rows, orders: Iterable[Array], size: int) -> Iterator[float]:
    deferred = Deferred(model)
    for order in orders:
        met, starts = 0.0, range(0, len(order), size)
        for start, rate in zip(starts, model.next_rates(len(starts)), strict=True):
            batch = rows.take(order[start : start + size])
            X = batch.X
            deferred.catch_up(X.indices)
            total, slopes = batch.evaluate(model, deferred.scale)
            per_entry = np.repeat(slopes / len(slopes), np.diff(X.indptr), axis=0)
            deferred.step(rate, X.indices, (X.data * per_entry.T).T, slopes.mean(axis=0))
            met += total
        deferred.settle()
        yield met / len(order) + model.penalty()


def per_sample(model: Model, rows: Rows, orders: Iterable[Array]) -> Iterator[float]:
    (X, y, weights, loss), deferred = rows, Deferred(model)
    for order in orders:
        met = 0.0
        for i, rate in zip(order, model.next_rates(len(order)), strict=True):
            entries = slice(X.indptr[i], X.indptr[i + 1])
            columns, x = X.indices[entries].astype(np.intp), X.data[entries]
            deferred.catch_up(columns)
            value, slope = loss(y[i], deferred.scale * x.dot(model.w[columns]) + model.b)
            if weights is not None:
                value, slope = value * weights[i], slope * weights[i]
            deferred.step(rate, columns, np.multiply.outer(x, slope), slope)
            met += float(value)
        deferred.settle()
        yield met / len(order) + model.penalty()
