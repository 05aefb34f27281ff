"""The errors that fastgd adds to Python's."""

from collections.abc import Sequence
from typing import Any


class DivergenceError(ArithmeticError):
    """An explicit learning rate made the loss explode.

    Its parameters are also its attributes.

    Parameters
    ----------
    loss_curve : list of float
        The loss of each epoch, up to the one that diverged.
    rate : float
        The (first) learning rate.
    safe_rate : float
        A rate at which plain steps are stable on this data.
    """

    def __init__(self, loss_curve: Sequence[float], rate: float, safe_rate: float) -> None:
        super().__init__(
            f"The loss reached {loss_curve[-1]:.3g} in epoch {len(loss_curve)}: "
            f"learning_rate={rate:g} is too large for this data. A safe rate is {safe_rate:.2g}; "
            'learning_rate="auto" needs no tuning.'
        )
        self.loss_curve, self.rate, self.safe_rate = list(loss_curve), rate, safe_rate

    def __reduce__(self) -> Any:  # to come back whole from a worker process
        return type(self), (self.loss_curve, self.rate, self.safe_rate)
