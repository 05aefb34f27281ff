"""The three loops. Each yields one loss per epoch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .losses import Array, Loss
from .schedules import Schedule
from .updates import Rule, State


@dataclass
class Model:
    """The parameters and how they move. With a score per class, w has a column for each."""

    w: Array
    b: Any
    rule: Rule
    schedule: Schedule
    l1: float
    l2: float
    fit_intercept: bool

    def __post_init__(self) -> None:
        self.n_updates = 0
        self.w_state: State = defaultdict(float)
        self.b_state: State = defaultdict(float)

    def next_rates(self, count: int) -> list[float]:
        return self.schedule(self.n_updates + np.arange(count)).tolist()

    def step(self, rate: float, w_gradient: Array, b_gradient: Array) -> None:
        self.n_updates += 1
        if self.l2:
            w_gradient = w_gradient + self.l2 * self.w
        self.w -= rate * self.rule(w_gradient, self.w_state, self.n_updates)
        if self.l1:
            self.w -= np.clip(self.w, -rate * self.l1, rate * self.l1)
        if self.fit_intercept:
            self.b = self.b - rate * self.rule(b_gradient, self.b_state, self.n_updates)

    def penalty(self) -> float:
        return float(self.l1 * np.abs(self.w).sum() + self.l2 / 2 * np.vdot(self.w, self.w))


class Rows(NamedTuple):
    X: Any
    y: Array
    weights: Array | None
    loss: Loss

    def take(self, chosen: Array) -> "Rows":
        weights = None if self.weights is None else self.weights[chosen]
        return Rows(self.X[chosen], self.y[chosen], weights, self.loss)

    def evaluate(self, model: Model, scale: float = 1.0) -> tuple[float, Array]:
        """The summed loss and each row's slope, both weighted, for coefficients `scale * w`."""
        scores = self.X @ model.w
        values, slopes = self.loss(self.y, (scores if scale == 1 else scale * scores) + model.b)
        if self.weights is not None:
            values, slopes = values * self.weights, (slopes.T * self.weights).T
        return float(values.sum()), slopes

    def mean_gradient(self, slopes: Array) -> tuple[Array, Array]:
        return self.X.T @ slopes / len(slopes), slopes.sum(axis=0) / len(slopes)


def full_batch(model: Model, rows: Rows, n_epochs: int) -> Iterator[float]:
    _, slopes = rows.evaluate(model)
    for rate in model.next_rates(n_epochs):
        model.step(rate, *rows.mean_gradient(slopes))
        total, slopes = rows.evaluate(model)  # this epoch's loss, and the next one's slopes
        yield total / len(slopes) + model.penalty()


def minibatch(model: Model, rows: Rows, orders: Iterable[Array], size: int) -> Iterator[float]:
    for order in orders:
        met, starts = 0.0, range(0, len(order), size)
        for start, rate in zip(starts, model.next_rates(len(starts)), strict=True):
            batch = rows.take(order[start : start + size])
            total, slopes = batch.evaluate(model)
            model.step(rate, *batch.mean_gradient(slopes))
            met += total
        yield met / len(order) + model.penalty()


def per_sample(model: Model, rows: Rows, orders: Iterable[Array]) -> Iterator[float]:
    X, y, weights, loss = rows
    is_sparse = sparse.issparse(X)
    for order in orders:
        met = 0.0
        for i, rate in zip(order, model.next_rates(len(order)), strict=True):
            x = _dense_row(X, i) if is_sparse else X[i]
            value, slope = loss(y[i], x.dot(model.w) + model.b)
            if weights is not None:
                value, slope = value * weights[i], slope * weights[i]
            model.step(rate, x * slope if model.w.ndim == 1 else np.outer(x, slope), slope)
            met += float(value)
        yield met / len(order) + model.penalty()


def _dense_row(X: Any, i: int) -> Array:
    entries = slice(X.indptr[i], X.indptr[i + 1])
    return np.bincount(X.indices[entries], X.data[entries], X.shape[1]).astype(X.dtype, copy=False)
