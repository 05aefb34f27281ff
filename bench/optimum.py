"""A tight solve that owes nothing to fastgd, as the first estimate of F*."""

import numpy as np
from scipy import sparse, special

from bench.peers import Fitter, reason_to_skip, solvers
from bench.problems import Problem, objective


def solve_tightly(problem: Problem) -> float:
    small_and_dense = not sparse.issparse(problem.X) and problem.X.shape[1] <= 2000
    if problem.kind == "logistic" and not problem.l1_ratio and small_and_dense:
        return _logistic_newton(problem)
    peer = next(peer for peer in solvers(problem) if not reason_to_skip(peer, problem))
    tolerance = 1e-8 if problem.kind == "softmax" else 1e-10
    fitter = Fitter(problem)
    _, model = fitter.prepare(peer, peer.variants()[0] | {"effort": tolerance})()
    return fitter.objective(model)


def _logistic_newton(problem: Problem) -> float:
    """Damped Newton steps. scikit-learn's gives up on columns of very different scales."""
    X = np.column_stack([problem.X, np.ones(len(problem.y))])
    ridge = np.append(np.full(problem.X.shape[1], problem.alpha), 0)
    w = np.zeros(X.shape[1])

    def value(w):
        return objective(problem, w[:-1], w[-1])

    for _ in range(200):
        p, current = special.expit(X @ w), value(w)
        gradient = (p - problem.y) @ X / len(p) + ridge * w
        hessian = (X.T * (p * (1 - p))) @ X / len(p) + np.diag(ridge)
        scale = np.diag(hessian) ** -0.5
        step = scale * np.linalg.solve(scale * hessian * scale[:, None], scale * gradient)
        if gradient @ step < 1e-13 * current:
            return current
        while value(w - step) > current:
            step /= 2
        w -= step
    raise RuntimeError("Newton's method did not converge")
