"""The limits on a problem's size and weight, checked before any work is done."""

import os

from fastgd.data.dataset import Dataset

MAX_COEFFICIENTS = 1 << 28
_LIGHTEST, _HEAVIEST = 1e-100, 1e100
_COPIES, _WORKING_COPIES = 6, 24  # of all the coefficients, and of those with any data


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):  # Windows, where an allocation that cannot be met fails
        return float("inf")
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_limits(data: Dataset, total_weight: float) -> None:
    if not _LIGHTEST <= total_weight <= _HEAVIEST:
        raise ValueError(
            f"The weights add up to {total_weight:g}, past the limits of {_LIGHTEST:g} and "
            f"{_HEAVIEST:g}. Change the units of sample_weight or class_weight."
        )
    count = data.n_columns * data.n_outputs
    if count < 1 << 20:
        return
    size = f"{data.n_columns:,} columns by {data.n_outputs:,} outputs"
    if count > MAX_COEFFICIENTS:
        raise ValueError(f"{size} is past the limit of {MAX_COEFFICIENTS:,} coefficients.")
    used = min(2 * data.matrix.row_entries * data.n_rows / data.n_columns, 1.0)
    needed, memory = 8 * count * (_COPIES + used * _WORKING_COPIES), _physical_memory()
    if needed > memory:
        raise ValueError(
            f"A fit of {size} needs about {needed / 1e9:.1f} GB, past the limit of this "
            f"machine's {memory / 1e9:.1f} GB of memory."
        )
