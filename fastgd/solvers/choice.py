"""The choice among the preconditioners, by the data's shape."""

from fastgd.solvers.curvature import Diagonal, Preconditioner
from fastgd.solvers.hessians import MAX_COUPLED, SampledHessian
from fastgd.solvers.objective import Objective
from fastgd.solvers.row_space import RowSpaceHessian

MAX_HESSIAN_ENTRIES = 1 << 24
_DIAGONAL_PASSES = 12  # what the diagonal needs where columns are nearly independent


def _matrix_preconditioner(objective: Objective, whitening: bool) -> Preconditioner | None:
    """The matrix preconditioner that suits the data's shape, if any fits in memory."""
    n_rows, (width, n_outputs) = objective.data.n_rows, objective.shape
    if objective.l1:
        whole = n_outputs == 1 or (objective.is_softmax and width * n_outputs <= MAX_COUPLED)
        return SampledHessian(objective) if whole and width <= 2048 else None
    fits = n_outputs * min(n_rows, width) * width <= MAX_HESSIAN_ENTRIES
    if not fits:
        return None
    cheap = (
        width <= 1024
        if whitening
        else width * n_outputs <= (MAX_COUPLED if objective.is_softmax else 200)
    )
    if n_rows < width and not cheap:
        return RowSpaceHessian(objective)
    return SampledHessian(objective)


def choose_preconditioners(
    objective: Objective, whitening: bool
) -> tuple[Preconditioner, Preconditioner | None]:
    """One to start with, and a dearer one to switch to once it would have paid for itself.

    Stochastic steps need a matrix over the columns for `whitening`, even when rows are few.
    """
    matrix = _matrix_preconditioner(objective, whitening)
    if matrix is not None:
        # Without a ridge, only a matrix can rule out a flat valley that hides a large gap.
        needed = not objective.l2 and not objective.l1 and objective.shape[0] <= 2048
        cheap = matrix.cost <= 30 if whitening else matrix.whole_cost <= _DIAGONAL_PASSES
        if cheap or objective.is_small or needed:
            return matrix, None
    return Diagonal(objective), matrix
