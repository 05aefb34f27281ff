"""The rivals in the race: how each is told to minimise our objective, and what may be tuned."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from itertools import product

import numpy as np
from joblib import cpu_count
from scipy import sparse
from threadpoolctl import threadpool_limits

from bench.problems import Problem, objective
from bench.timing import stopwatch

os.environ.setdefault("SKLEARNEX_PREVIEW", "1")  # turns on scikit-learn-intelex's newton-cg

# Ladders of effort, from least to most.
TOLERANCES = tuple(10 ** (-k / 4) for k in range(-20, 57))
EPOCHS = tuple(sorted({round(2 ** (k / 3)) for k in range(40)}))
DIRECT = (1e-10,)

UNLIMITED = 20_000  # iterations: the tolerance or the time budget ends a fit first
LARGEST_HESSIAN = 20_000  # coefficients: beyond this a dense Hessian does not fit in memory


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    model: str
    parameters: dict
    efforts: tuple = TOLERANCES
    effort_parameter: str = "tol"
    threads_parameter: str | None = None
    threaded: bool = True
    orders: str = "CF"  # for sparse data, C stands for CSR and F for CSC
    rates: tuple[dict, ...] = ({},)
    dtype: type | None = None
    needs_hessian: bool = False

    @property
    def by_tolerance(self) -> bool:
        return self.effort_parameter != "max_iter"

    def estimator(self, setting: dict):
        parameters = self.parameters | setting["rate"] | {self.effort_parameter: setting["effort"]}
        if self.threads_parameter:
            parameters[self.threads_parameter] = setting["threads"]
        return getattr(import_module(self.module), self.model)(**parameters)

    def variants(self) -> list[dict]:
        """Every way to run this peer at one effort."""
        threads = sorted({cpu_count(), 1}, reverse=True) if self.threaded else [1]
        choices = product(threads, self.orders, self.rates)
        return [{"threads": t, "order": order, "rate": rate} for t, order, rate in choices]


class Fitter:
    """Times peers on one problem, with X already in the form that each prefers."""

    def __init__(self, problem: Problem):
        self.problem = problem
        self._tables = {}

    def _table(self, order, dtype):
        if (order, dtype) not in self._tables:
            X = self.problem.X.astype(dtype or self.problem.X.dtype, copy=False)
            if sparse.issparse(X):
                X = X.tocsr() if order == "C" else X.tocsc()
            else:
                X = np.asarray(X, order=order)
            self._tables[order, dtype] = X
        return self._tables[order, dtype]

    def prepare(self, peer: Peer, setting: dict) -> Callable[[], tuple[float, object]]:
        """Do all that is not timed. The result fits, and returns the seconds and the model."""
        X, y = self._table(setting["order"], peer.dtype), self.problem.y
        if peer.module == "skglm":  # compiles in every process
            rows = X[:200] if sparse.issparse(X) else np.asfortranarray(X[:200])
            labels = np.arange(200) % 2
            peer.estimator(setting | {"effort": 1e-4}).fit(rows, labels.astype(y.dtype))

        def fit():
            model = peer.estimator(setting)
            with threadpool_limits(setting["threads"]):
                return stopwatch(lambda: model.fit(X, y)), model

        return fit

    def objective(self, model) -> float:
        transposed = type(model).__module__.startswith("cyanure")
        return objective(
            self.problem, model.coef_.T if transposed else model.coef_, model.intercept_
        )


def solvers(problem: Problem) -> list[Peer]:
    """Every peer that applies. The first is a reliable one, fit to find the optimum."""
    # Likely leaders come early, since the leader's time sets the budget of the rest.
    first, *others = _scikit_learn(problem)
    if problem.kind in ("huber", "svc"):
        return [first, *others]
    peers = [first, *_glum(problem), *_intelex(problem), *others, *_cyanure(problem)]
    if problem.l1_ratio:
        peers.insert(int(problem.kind == "linear"), _skglm(problem))
    if problem.X.dtype == np.float32:
        peers = [replace(p, name=f"{p.name}, float64", dtype=np.float64) for p in peers] + peers
    return peers


def stochastic_solvers(problem: Problem) -> list[Peer]:
    """scikit-learn's SGD over a ladder of rates, SAG and SAGA. None has the Poisson loss."""
    peers = [_sgd(problem)] if problem.kind in ("linear", "logistic") else []
    return peers + [peer for peer in _scikit_learn(problem) if peer.name.endswith(("sag", "saga"))]


def reason_to_skip(peer: Peer, problem: Problem) -> str | None:
    if not find_spec(peer.module.partition(".")[0]):
        return "not installed"
    if peer.needs_hessian and _unknowns(problem) > LARGEST_HESSIAN:
        return "its Hessian is too large"
    return None


def time_limit(problem: Problem) -> float:
    """The seconds that a stochastic peer may take, in proportion to the work of an epoch."""
    return min(max(1e-7 * problem.X.size * _scores(problem), 3), 40)


def _unknowns(problem: Problem) -> int:
    return problem.X.shape[1] * _scores(problem)


def _scores(problem: Problem) -> int:
    return int(problem.y.max()) + 1 if problem.kind == "softmax" else 1


_BY_EPOCHS = {"efforts": EPOCHS, "effort_parameter": "max_iter", "orders": "C"}


def _sklearn_peer(label, model, parameters, **traits) -> Peer:
    return Peer(f"scikit-learn {label}", "sklearn.linear_model", model, parameters, **traits)


def _sklearn_penalty(problem: Problem) -> tuple[str, dict]:
    """The scikit-learn model for this problem, with the penalty in that model's units."""
    total = problem.alpha * len(problem.y)
    if problem.kind == "poisson":
        return "PoissonRegressor", {"alpha": problem.alpha}
    if problem.kind == "tweedie":
        return "TweedieRegressor", {"alpha": problem.alpha, "power": 1.5}
    if problem.kind == "huber":  # it has our optimum when alpha is 0 and delta is 1.35 scale_
        return "HuberRegressor", {"alpha": 0}
    if problem.kind == "svc":
        return "LinearSVC", {"C": 1 / total}
    if problem.kind == "linear":
        return (
            ("Lasso", {"alpha": problem.alpha}) if problem.l1_ratio else ("Ridge", {"alpha": total})
        )
    return "LogisticRegression", {"C": 1 / total, "l1_ratio": problem.l1_ratio}


def _scikit_learn(problem: Problem) -> Iterator[Peer]:
    model, penalty = _sklearn_penalty(problem)
    common, dense = penalty | {"max_iter": UNLIMITED}, not sparse.issparse(problem.X)

    def solver(name, note="", options=None, **traits):
        parameters = common | {"solver": name} | (options or {})
        return _sklearn_peer(name + note, model, parameters, **traits)

    if model == "HuberRegressor":
        yield _sklearn_peer(model, model, common)
        return
    if model == "LinearSVC":
        for dual, scaling in product((False, True), (1, 10)):
            name = f"scikit-learn LinearSVC{' dual' * dual}, intercept x{scaling}"
            options = common | {"dual": dual, "intercept_scaling": scaling, "random_state": 0}
            if not (dual and dense and _unknowns(problem) < len(problem.y)):
                yield Peer(name, "sklearn.svm", model, options, orders="C", threaded=False)
        return
    if model == "Lasso":
        yield _sklearn_peer("Lasso, Gram", model, common | {"precompute": True})
        yield _sklearn_peer("Lasso", model, common, orders="F")
        lars = {"efforts": (np.finfo(float).eps,), "effort_parameter": "eps"}
        yield _sklearn_peer("LassoLars", "LassoLars", common | {"fit_path": False}, **lars)
        return
    if model == "Ridge":
        iterative = [solver("sparse_cg"), solver("lsqr")]
        direct = [solver(name, efforts=DIRECT) for name in ("cholesky", "svd") if dense]
        yield from direct[:1] + iterative + direct[1:]
    elif not problem.l1_ratio:
        newton = solver("newton-cholesky", needs_hessian=True)
        others = [solver("newton-cg"), solver("lbfgs")]
        if model in ("PoissonRegressor", "TweedieRegressor"):
            yield from [newton, others[1]]
            return
        yield from [newton, *others] if _unknowns(problem) <= 2000 else [*others, newton]
    if problem.kind == "logistic":
        # liblinear penalises the intercept. Scaling it up trades that error against speed.
        duals = [False] if problem.l1_ratio else [False, True]
        for dual, scaling in product(duals, (1, 10, 100)):
            if dual and (scaling == 100 or dense and _unknowns(problem) < len(problem.y)):
                continue
            options = {"dual": dual, "intercept_scaling": scaling, "random_state": 0}
            note = f"{' dual' * dual}, intercept x{scaling}"
            yield solver("liblinear", note, options, orders="C", threaded=False)
    for name in ["saga"] if problem.l1_ratio else ["sag", "saga"]:
        if model == "Ridge" and not dense and name == "saga":
            continue  # Ridge refuses it for sparse data with an intercept
        yield solver(name, "", {"tol": 0, "random_state": 0}, threaded=False, **_BY_EPOCHS)


def _sgd(problem: Problem) -> Peer:
    squares = problem.X.power(2) if sparse.issparse(problem.X) else problem.X**2
    safe_rate = 1 / (1 + float(squares.sum()) / len(problem.y))
    schedules = [("constant", False), ("constant", True), ("invscaling", False)]
    rates = [{"learning_rate": "optimal"}]
    for (schedule, average), factor in product(schedules, (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)):
        rate = safe_rate * factor * (10 if schedule == "invscaling" else 1)
        rates.append({"learning_rate": schedule, "average": average, "eta0": rate})
    parameters = {"alpha": problem.alpha, "tol": None, "random_state": 0, "power_t": 0.25}
    parameters["penalty"] = "l1" if problem.l1_ratio else "l2"
    model = "SGDRegressor"
    if problem.kind == "logistic":
        model, parameters["loss"] = "SGDClassifier", "log_loss"
    return _sklearn_peer("SGD", model, parameters, rates=tuple(rates), threaded=False, **_BY_EPOCHS)


def _intelex(problem: Problem) -> Iterator[Peer]:
    """Only what it accelerates: for the rest it calls scikit-learn."""
    if problem.l1_ratio or sparse.issparse(problem.X):
        return
    model, penalty = _sklearn_penalty(problem)
    peer = Peer(
        "intelex Ridge", "sklearnex.linear_model", model, penalty, threads_parameter="n_jobs"
    )
    if model == "Ridge":
        yield replace(peer, efforts=DIRECT)
    elif model == "LogisticRegression":
        for solver in ("newton-cg", "lbfgs"):
            parameters = penalty | {"solver": solver, "max_iter": UNLIMITED}
            yield replace(peer, name=f"intelex {solver}", parameters=parameters)


def _glum(problem: Problem) -> Iterator[Peer]:
    families = {"linear": "normal", "logistic": "binomial", "poisson": "poisson"}
    families["tweedie"] = "tweedie"  # of power 1.5
    if problem.kind not in families:
        return
    for solver in ["auto"] if problem.l1_ratio else ["auto", "lbfgs"]:
        parameters = {"family": families[problem.kind], "solver": solver, "max_iter": UNLIMITED}
        parameters |= {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio}
        yield Peer(
            f"glum {solver}",
            "glum",
            "GeneralizedLinearRegressor",
            parameters,
            effort_parameter="gradient_tol",
            needs_hessian=solver == "auto",
        )


def _cyanure(problem: Problem) -> Iterator[Peer]:
    """Its tolerance bounds a duality gap and is met late, so it is stopped by epochs instead."""
    if problem.kind in ("poisson", "tweedie"):
        return
    parameters = {"penalty": "l1" if problem.l1_ratio else "l2", "lambda_1": problem.alpha}
    parameters |= {"tol": 1e-14, "duality_gap_interval": 50, "verbose": False}
    model = "Regression"
    if problem.kind != "linear":
        model, parameters["loss"] = "Classifier", "logistic"
    for solver in ("auto", "catalyst-miso", "qning-ista"):
        yield Peer(
            f"Cyanure {solver}",
            "cyanure.estimators",
            model,
            parameters | {"solver": solver},
            threads_parameter="n_threads",
            **_BY_EPOCHS,
        )


def _skglm(problem: Problem) -> Peer:
    model = "Lasso" if problem.kind == "linear" else "SparseLogisticRegression"
    return Peer("skglm", "skglm", model, {"alpha": problem.alpha, "max_iter": 500}, orders="F")
