"""For one cell of the sweep: fastgd's call, and the same job done by each peer."""

import json
import math
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from joblib import cpu_count
from sklearn import linear_model
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from threadpoolctl import ThreadpoolController

from bench import RESULTS, peers
from bench.cases import model
from bench.cells import STORES, Cell
from bench.problems import objective
from bench.timing import stopwatch

Call = Callable[[], object]
CHUNKS = 8  # of a stream
_SGD_LOSSES = {"linear": "squared_error", "huber": "huber", "svc": "squared_hinge"}


class Contest:
    def __init__(self, cell: Cell):
        self.cell, self.problem = cell, cell.problem()
        self.X, self.y = STORES[cell.store](self.problem.X), self.problem.y
        self.gap = 1e-6 if cell.method == "batch" else 1e-3
        self.thread_counts = [cell.threads] if cell.threads else sorted({1, cpu_count()})
        self._rate = 0.02 / (1 + (1 if cell.is_sparse else cell.columns))
        self._optimum = math.inf

    def ours(self) -> Call:
        return self._job(self._our_model())

    def theirs(self) -> dict[str, tuple[Call, int]]:
        """Each candidate with its thread count. For a fit to a gap, the one found fastest."""
        if self.cell.call in ("fit", "grid search") and self.cell.rate == "auto":
            estimators = self._fastest_solver()
        else:
            estimators = [
                (name, estimator, threads)
                for name, estimator in self._plain_peers()
                for threads in self.thread_counts
            ]
        return {
            f"{name}{', one thread' * (threads == 1)}": (self._job(estimator), threads)
            for name, estimator, threads in estimators
        }

    def gap_of(self, fitted) -> float:
        if self._optimum == math.inf:  # any peer that gets lower corrects it
            self._optimum = self._value(self._our_model(method="batch", tol=1e-11).fit(*self._data))
        value = self._value(fitted)
        self._optimum = min(self._optimum, value)
        return value / self._optimum - 1

    @property
    def _data(self):
        return self.X, self.y

    def _value(self, fitted) -> float:
        return objective(self.problem, fitted.coef_, fitted.intercept_)

    def _our_model(self, **changes):
        cell, problem = self.cell, self.problem
        options = {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio, "method": cell.method}
        options["n_jobs"] = cell.threads
        if problem.kind == "huber":
            options["delta"] = problem.delta
        if cell.rate == "explicit":
            options |= {"learning_rate": self._rate, "max_iter": 3, "tol": None}
        elif cell.method != "batch":
            options["tol"] = self.gap
        return model(problem.kind, **options | changes)

    def _job(self, estimator) -> Call:
        call, (X, y) = self.cell.call, self._data
        if call == "fit":
            return partial(estimator.fit, X, y)
        if call == "grid search":
            name = "C" if "C" in estimator.get_params() else "alpha"
            factors = np.geomspace(1, 100, 5) ** (-1 if name == "C" else 1)
            grid = {name: getattr(estimator, name) * factors}
            return partial(GridSearchCV(estimator, grid, error_score="raise").fit, X, y)
        size = len(y) // CHUNKS
        if call == "partial_fit":
            chunks = [(X[i * size :][:size], y[i * size :][:size]) for i in range(CHUNKS)]
            chunks = [(_own_memory(part), targets) for part, targets in chunks]
            first = {"classes": np.unique(y)} if is_classifier(estimator) else {}

            def stream():
                learner = clone(estimator).partial_fit(*chunks[0], **first)
                return [learner.partial_fit(*chunk) for chunk in chunks[1:]]

            return stream
        few = min(len(y), 300)
        method = getattr(estimator.fit(X[:few], y[:few]), call)
        return partial(method, X, y) if call == "score" else partial(method, X)

    def _plain_peers(self):
        kind, cell = self.problem.kind, self.cell
        if cell.call in ("fit", "partial_fit"):
            options = {"loss": _SGD_LOSSES.get(kind, "log_loss"), "alpha": self.problem.alpha}
            options |= {"learning_rate": "constant", "eta0": self._rate, "max_iter": 3, "tol": None}
            name = "SGDRegressor" if kind in ("linear", "huber") else "SGDClassifier"
            yield f"scikit-learn {name}", getattr(linear_model, name)(**options)
            return
        name = {"linear": "Ridge", "poisson": "PoissonRegressor"}.get(kind, "LogisticRegression")
        yield "scikit-learn", getattr(linear_model, name)()
        if kind != "poisson" and not cell.is_sparse and find_spec("sklearnex"):
            yield "intelex", getattr(import_module("sklearnex.linear_model"), name)()

    def _fastest_solver(self):
        """The search is slow, so its winner is kept. Every time that is reported is a fresh one."""
        field = peers.solvers if self.cell.method == "batch" else peers.stochastic_solvers
        field = {peer.name: peer for peer in field(self.problem) if self._is_likely(peer)}
        key = self.cell._replace(call="fit", method=self.cell.method.replace("minibatch", "sgd"))
        path = RESULTS / "search" / "surface" / f"{key}.json"
        if not path.exists():
            best = {"seconds": math.inf}
            for peer in field.values():
                for variant in self._variants(peer):
                    best = self._climb(peer, variant, best)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(best))
        best = json.loads(path.read_text())
        if "peer" not in best:
            return []
        return [
            (best["peer"], field[best["peer"]].estimator(best | {"threads": threads}), threads)
            for threads in self.thread_counts
        ]

    def _is_likely(self, peer) -> bool:
        """The race tries every solver. Those that never led it are left out here."""
        if peers.reason_to_skip(peer, self.problem) or peer.dtype:
            return False
        if self.cell.method != "batch":
            return True
        if (peer.needs_hessian or "Gram" in peer.name) and self.cell.columns > 1500:
            return False
        if "liblinear" in peer.name and self.cell.is_large and not self.cell.is_sparse:
            return bool(self.problem.l1_ratio) and peer.name.endswith("x10")
        return not any(name in peer.name for name in ("Cyanure", "sag", "svd", "Lars", "x100"))

    def _variants(self, peer):
        threads = self.thread_counts[-1] if self.cell.is_large else 1
        return [{"threads": threads, "rate": rate} for rate in peer.rates]

    def _climb(self, peer, variant, best):
        """Tighten the peer until it reaches the gap, or takes longer than the best so far."""
        efforts = [effort for effort in peer.efforts if effort <= (1 if peer.by_tolerance else 300)]
        rung, stride, arrived = 0, 4 if peer.by_tolerance else 3, False
        while 0 <= rung < len(efforts) and stride:
            setting = variant | {"effort": efforts[rung]}
            estimator = peer.estimator(setting)
            fit = partial(estimator.fit, *self._data)
            try:
                with pools().limit(limits=variant["threads"]):
                    seconds = stopwatch(fit)
                    if seconds < 0.02 or (peer.module == "skglm" and not rung):  # it compiles
                        seconds = min(stopwatch(fit), stopwatch(fit))
            except (ValueError, TypeError, AttributeError):  # it diverged, or refuses the storage
                return best
            reached = self.gap_of(estimator) <= self.gap
            if reached and seconds < best["seconds"]:
                best = setting | {"peer": peer.name, "seconds": seconds}
            if not reached and seconds > min(best["seconds"], 5):
                return best
            arrived = arrived or reached
            stride = stride // 2 if arrived else stride
            rung += -stride if reached else stride
        return best


def _own_memory(X):
    return X.copy(order="K") if isinstance(X, np.ndarray) else X


@cache
def pools() -> ThreadpoolController:
    """Finding the thread pools takes milliseconds, so it is done once, with the peers loaded."""
    for name in ("glum", "sklearnex.linear_model"):
        if find_spec(name.partition(".")[0]):
            import_module(name)
    return ThreadpoolController()
