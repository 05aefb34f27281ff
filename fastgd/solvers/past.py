"""What a model remembers of the rows it has seen: a quadratic model of their summed loss."""

from typing import NamedTuple

import numpy as np

from fastgd.solvers.curvature import Preconditioner
from fastgd.solvers.hessians import SampledHessian
from fastgd.solvers.objective import Objective, Point

_MAX_MATRIX_ENTRIES = 1 << 18  # past this, only the diagonal is kept


class Past(NamedTuple):
    """Sums over the rows seen, centred on `shift`, as `[output, column(, column)]`."""

    shift: np.ndarray
    curvature: np.ndarray  # matrices or their diagonals
    gradient: np.ndarray  # at the model's parameters

    def times(self, weight: float) -> "Past":
        return Past(self.shift, weight * self.curvature, weight * self.gradient)


def holds_matrix(objective: Objective) -> bool:
    return objective.shape[1] * objective.shape[0] ** 2 <= _MAX_MATRIX_ENTRIES


def diagonal_of(curvature: np.ndarray) -> np.ndarray:
    return curvature if curvature.ndim == 2 else curvature.diagonal(axis1=1, axis2=2)


def centred(gradient: np.ndarray, shift: np.ndarray) -> np.ndarray:
    out = gradient.T.copy()
    out[:, :-1] -= out[:, -1:] * shift
    return out


def past_of_fit(model: Preconditioner, point: Point) -> Past:
    """What a finished fit knows of its rows, per unit of weight."""
    objective = model.objective
    gradient, shift = point.gradient.copy(), model.centre.mean(axis=1)
    gradient[:-1] -= objective.l2 * point.theta[:-1]
    if isinstance(model, SampledHessian) and holds_matrix(objective):
        curvature = np.array(model.grams)
    else:
        shift = 0 * shift if objective.data.matrix.is_sparse else shift
        curvature = model.diagonal.T.copy()
        offsets = (model.centre.T - shift) ** 2 * curvature[:, -1:]
        curvature[:, :-1] = np.maximum(curvature[:, :-1] - objective.l2, 0.0) + offsets
    return Past(shift, curvature, centred(gradient, shift))


def widen(past: Past, kept: np.ndarray, n_columns: int) -> Past:
    """From the columns `kept` back to all of them. The others were empty."""
    wide = np.zeros((2, len(past.gradient), n_columns + 1))
    narrow = (diagonal_of(past.curvature), past.shift**2), (past.gradient, past.shift)
    for out, (sums, offset) in zip(wide, narrow, strict=True):
        out[:, kept], out[:, -1] = sums[:, :-1] + offset * sums[:, -1:], sums[:, -1]
    return Past(np.zeros(n_columns), *wide)
