"""A user's loss: checked, and made callable from the kernels."""

from numbers import Real
from typing import Any

import numpy as np

from fastgd.jit import kernel, part

_EXAMPLE = (
    "an instance of a typing.NamedTuple class with methods value(self, y, z) and slope(self, y, z)"
)


@kernel
def _try_loss(loss: Any, out: Any) -> None:
    out[0], out[1], out[2] = loss.value(1.0, 0.5), loss.slope(1.0, 0.5), loss.curvature(1.0, 0.5)


def check_loss(loss: Any) -> Any:
    """The loss with its fields as floats. A fault is reported before any loop is compiled."""
    is_part = isinstance(loss, tuple) and hasattr(loss, "_fields")
    if not (is_part and all(callable(getattr(loss, name, None)) for name in ("value", "slope"))):
        raise ValueError(f"loss must be {_EXAMPLE}; got {loss!r}.")
    if not all(isinstance(field, Real) for field in loss):
        raise ValueError(f"The fields of the loss {loss!r} must be numbers.")
    loss = part(type(loss))(*map(float, loss))
    try:
        _try_loss(loss, np.empty(3))
    except Exception as error:  # Numba's errors have no common class
        raise ValueError(
            f"The loss {type(loss).__name__} cannot be compiled. Its methods may use only scalar "
            "arithmetic, `math`, NumPy's scalar functions and those in fastgd.losses, and must "
            "return a number. Numba's account is above."
        ) from error
    return loss
