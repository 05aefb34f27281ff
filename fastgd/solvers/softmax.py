"""Softmax's whole Hessian, over parameters in the order `[column, class]`."""

import numpy as np


def couple_classes(cross: np.ndarray, n_classes: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The Hessian and its blocks for each class, from the Gram matrix of the products x_j p_k."""
    width = len(cross) // n_classes
    blocks, k = -cross.reshape(width, n_classes, width, n_classes), np.arange(n_classes)
    # p (1 - p) as the sum of p q over the other classes, which does not cancel.
    blocks[:, k, :, k] = 0.0
    blocks[:, k, :, k] = own = -blocks.sum(axis=3).transpose(1, 0, 2)
    return blocks.reshape(cross.shape), list(own)


def pinned(hessian: np.ndarray, n_classes: int) -> np.ndarray:
    """No gradient points along a shift of all classes. Give that flat direction a curvature."""
    typical = hessian.diagonal().reshape(-1, n_classes).min(axis=1) / n_classes
    blocks, j = (
        hessian.reshape(len(typical), n_classes, -1, n_classes).copy(),
        np.arange(len(typical)),
    )
    blocks[j, :, j, :] += typical[:, None, None]
    return blocks.reshape(hessian.shape)
