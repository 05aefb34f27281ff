"""Least squares on few columns from one read of X.

Its F depends on the rows only through their means and covariances. One pass finds those, and the
descent then runs on a few hundred made-up rows that have the same ones.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from fastgd.data.dataset import Dataset
from fastgd.solvers.curvature import gram_time, pass_time, typical_row
from fastgd.solvers.objective import Objective

_WIDEST = 128
_RESOLVED = 1e-9  # a smaller share of a column's variance is lost in the rounding of its square


def summarise(objective: Objective) -> Objective | None:
    """An equal objective on few rows, if that is cheap and loses nothing to rounding."""
    data, width = objective.data, objective.shape[0]
    if not objective.is_quadratic or objective.is_small:
        return None
    if width > _WIDEST or data.n_rows < 20 * width:
        return None
    # On a cluster, the rounds that it saves cost more than its products.
    if data.is_local and gram_time(data.n_rows, width) > 4 * pass_time(objective) + 2e6:
        return None

    sample = data.sample(128)
    shift = np.append(typical_row(sample)[0], sample.y.mean(dtype=np.float64))
    moments = data.moments(shift) / data.n_rows
    if not np.isfinite(moments).all():
        return None
    varying = np.append(np.arange(width - 1), width)  # the columns and y, without the ones
    offset = moments[width - 1, varying]
    covariance = moments[np.ix_(varying, varying)] - np.outer(offset, offset)
    size = np.sqrt(moments.diagonal()[varying])
    scale = 1 / np.where(size > 0, size, np.inf)
    scaled = scale * covariance * scale[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(scaled, tol=_RESOLVED)
    deviations, lost = np.zeros((rank, width)), pivots[rank:] - 1
    deviations[:, pivots - 1] = np.triu(factor[:rank])
    dropped = np.abs(scaled.diagonal() - (deviations**2).sum(axis=0))[lost] + 1e-13
    if not (lost < width - 1).all() or (objective.l2 < 1e4 * dropped * size[lost] ** 2).any():
        return None  # an exact fit, or collinear columns and no ridge to settle them

    deviations *= size * np.sqrt(rank)
    rows = (shift + offset) + np.vstack([deviations, -deviations])
    return replace(
        objective, data=Dataset(rows[:, :-1].copy(), rows[:, -1].copy(), None, 1, data.threads)
    )
