"""pandas and Polars frames of plain numbers, without the cost of scikit-learn's general checks."""

from typing import Any

import numpy as np

from fastgd.data.columns import SplitColumns, address

_LONG = 10_000  # rows from which finding a column is cheaper than copying it


def is_frame(X: Any) -> bool:
    kind = type(X)
    return kind.__name__ == "DataFrame" and kind.__module__.startswith(("pandas", "polars"))


def frame_values(frame: Any) -> Any:
    """An array or `SplitColumns`, or None if some column needs a closer look."""
    if not min(frame.shape):
        return None
    is_pandas = hasattr(frame, "iloc")
    if is_pandas:
        dtypes = set(frame.dtypes.to_numpy())
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return None
    if len(frame) >= _LONG and not (is_pandas and len(dtypes) == 1 and _is_one_block(frame)):
        series = (column for _, column in frame.items()) if is_pandas else frame.iter_columns()
        columns = [column.to_numpy() for column in series]
        if not all(column.dtype.kind in "biuf" and column.ndim == 1 for column in columns):
            return None
        return SplitColumns(columns, _common({column.dtype for column in columns}))
    values = frame.to_numpy(_common(dtypes)) if is_pandas else frame.to_numpy()
    return values if values.dtype.kind in "biuf" else None


def _common(dtypes: set[np.dtype]) -> np.dtype:
    common = np.result_type(*dtypes)
    exact = common == np.float32 or (common.kind in "iu" and len(dtypes) == 1)
    return common if exact else np.dtype(np.float64)


def _is_one_block(frame: Any) -> bool:
    """A guess from two columns. A wrong one costs only a copy."""
    first, last = (frame.iloc[:, j].to_numpy() for j in (0, -1))
    distance = address(last) - address(first)
    return not first.flags.c_contiguous or distance == first.nbytes * (frame.shape[1] - 1)
