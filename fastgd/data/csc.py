"""CSC input, which the kernels see as the CSR of its transpose."""

from typing import Any

import numpy as np
from scipy import sparse

from fastgd.data.matrix import Matrix
from fastgd.data.threads import Threads
from fastgd.kernels.rows import add_rows, count_entries, deal_entries

_WORTH_COMPILING = 200_000  # entries


def to_csr(X: Any, threads: Threads) -> Any:
    """SciPy's `tocsr`, on threads and with prefetching."""
    if X.nnz < _WORTH_COMPILING:
        return X.tocsr()
    layout, n_shares = Matrix(X.T, 1).layout(), min(threads.count, 4)
    edges = np.searchsorted(X.indptr, np.linspace(0, X.nnz, n_shares + 1)).tolist()
    cursors = np.zeros((n_shares, X.shape[0]), np.int64)
    threads.map(
        lambda k: count_entries(layout, edges[k], edges[k + 1], cursors[k]), range(n_shares)
    )

    pointers = np.zeros(X.shape[0] + 1, X.indptr.dtype)
    np.cumsum(cursors.sum(axis=0), out=pointers[1:])
    cursors[:] = np.cumsum(cursors, axis=0) - cursors + pointers[:-1]
    data, indices = np.empty(X.nnz, X.dtype), np.empty(X.nnz, X.indptr.dtype)

    def deal(k: int) -> None:
        step = max(X.shape[1] * (1 << 22) // X.nnz, 1)  # short calls, for Ctrl-C
        for start in range(edges[k], edges[k + 1], step):
            deal_entries(layout, start, min(start + step, edges[k + 1]), cursors[k], data, indices)

    threads.map(deal, range(n_shares))
    return sparse.csr_array((data, indices, pointers), X.shape)


def product(X: Any, coef: np.ndarray, threads: Threads) -> np.ndarray:
    """X @ coef, for `coef[column, output]`."""
    if X.nnz < _WORTH_COMPILING:
        return X @ coef
    matrix = Matrix(X.T, coef.shape[1])
    total = matrix.zeros()

    def run(span: tuple[int, int]) -> np.ndarray:
        sums = matrix.zeros()
        add_rows(matrix.layout(), span[0], coef[slice(*span)].T.copy(), sums.coef)
        return sums.flat

    threads.fold(run, matrix.chunks(matrix.n_rows), total.flat.__iadd__)
    return np.ascontiguousarray(matrix.coefficients(total.coef))
