"""A data frame's columns, read where they lie although they are not in one block of memory."""

from typing import Any

import numpy as np


def address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


class SplitColumns:
    """Stands for a column-major array. Only columns of another dtype are copied."""

    ndim = 2

    def __init__(self, columns: list[np.ndarray], dtype: Any) -> None:
        self.columns = [np.require(column, dtype, ["C", "A"]) for column in columns]
        self.dtype, self.shape = np.dtype(dtype), (len(columns[0]), len(columns))
        self.size = self.shape[0] * self.shape[1]
        distances = np.array([address(column) for column in self.columns])
        self.starts = (distances - distances[0]) // self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array([column[rows] for column in self.columns]).T

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
