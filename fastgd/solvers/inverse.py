"""A square root of the inverse of a Hessian that may be singular or nearly so."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

_RESOLVED = 1e-10  # a Gram matrix's smaller pivots are mostly rounding error
_EPS = float(np.finfo(float).eps)


def inverse_root(
    hessian: np.ndarray,
    measure: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None,
    magnitudes: np.ndarray,
    floor: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return T with T T' = H⁻¹ where H has curvature, and the directions where it has none.

    Forming H squares the condition number, so true collinearity and mere ill-conditioning look
    alike in it. For the doubtful directions V, `measure(V)` gives H V and V' H V from the rows
    themselves, which tells them apart down to the rounding of values of size `magnitudes`.
    With a positive `floor`, flat directions get that curvature, relative to H's diagonal.
    """
    size, diagonal = len(hessian), hessian.diagonal()
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    scaled = hessian * scale
    scaled *= scale[:, None]
    factor, failed = lapack.dpotrf(scaled.T)
    if not failed:  # the usual case, for which pivoting would take three times as long
        root = lapack.dtrtri(factor, overwrite_c=True)[0]
        if np.einsum("ij,ij->", root, root) < 0.1 / _RESOLVED:
            root *= scale[:, None]
            return root, np.empty((size, 0))
    factor, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=_RESOLVED, overwrite_a=True)
    kept, doubtful = pivots[:rank] - 1, pivots[rank:] - 1
    root = np.zeros((size, rank))
    if rank:
        root[kept] = np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
    root *= scale[:, None]
    doubtful = doubtful[diagonal[doubtful] > 0]  # a constant column needs no second look
    if not len(doubtful):
        return root, np.empty((size, 0))

    # What is left of each doubtful column after regressing it on the kept ones.
    directions = -root @ (root.T @ hessian[:, doubtful]) * scale[doubtful]
    directions[doubtful, np.arange(len(doubtful))] = scale[doubtful]
    if measure is None:
        return np.hstack([root, directions / np.sqrt(_RESOLVED)]), np.empty((size, 0))
    product, curvature = measure(directions)
    overlap = root.T @ product
    values, vectors = np.linalg.eigh(curvature - overlap.T @ overlap)
    directions = (directions - root @ overlap) @ vectors
    noise = (1e3 * _EPS * (magnitudes @ np.abs(directions))) ** 2
    real = values > np.maximum(noise, 100 * _EPS * curvature.diagonal().max())
    used = real | (floor > 0)
    extra = directions[:, used] / np.sqrt(np.where(real, values, floor)[used])
    return np.hstack([root, extra]), directions[:, ~used]
