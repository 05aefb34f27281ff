"""A fitted model's scores for every row, from any kind of X in this process."""

import math
from typing import Any

import numpy as np

from fastgd.data import csc
from fastgd.data.mapped import MappedMatrix, is_large_map
from fastgd.data.matrix import Matrix
from fastgd.data.threads import Threads
from fastgd.kernels.links import Means, Probabilities, Scores, Winner
from fastgd.kernels.rows import score_rows

__all__ = ["Means", "Probabilities", "Scores", "Winner", "predict_rows"]


def predict_rows(
    X: Any, coef: np.ndarray, intercept: Any, link: Any, threads: Threads
) -> tuple[np.ndarray, bool]:
    """`X @ coef + intercept` through `link`, and whether all the scores were finite."""
    n_outputs = coef.shape[1]
    if getattr(X, "format", None) == "csc":
        X, coef = csc.product(X, coef, threads), np.eye(n_outputs)
    matrix = (MappedMatrix if is_large_map(X) else Matrix)(X, n_outputs)
    parameters, out = matrix.zeros(), link.empty(matrix.n_rows, n_outputs)
    matrix.coefficients(parameters.coef)[:] = coef
    parameters.intercept[:n_outputs] = intercept

    def score(span: tuple[int, int]) -> float:
        part, start, stop = matrix.window(*span)
        place = out[span[0] - start :]
        return score_rows(part.layout(), None, start, stop, parameters, part.work(), link, place)

    return out, math.isfinite(sum(threads.map(score, matrix.chunks(matrix.n_rows))))
