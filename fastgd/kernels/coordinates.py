"""Coordinate descent on a quadratic model with an L1 penalty. It never touches the data."""

from typing import Any

from fastgd.jit import kernel, reduction
from fastgd.kernels.steps import soft_threshold


@reduction
def _dot(a: Any, b: Any) -> float:
    result = 0.0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@kernel
def minimise_model(
    base: Any,
    left: Any,
    right: Any,
    curvature: Any,
    gradient: Any,
    thresholds: Any,
    start: Any,
    step: Any,
    moved: Any,
    max_sweeps: int,
) -> None:
    """Minimise g.step + step' B step / 2 + sum(thresholds * |start + step|), from `step`.

    B = diag(base) + left right' has the diagonal `curvature`, and `moved` is kept at right' step.
    """
    gained = 0.0
    for _ in range(max_sweeps):
        gain = 0.0
        for j in range(len(step)):
            slope = gradient[j] + base[j] * step[j] + _dot(left[j], moved)
            now = start[j] + step[j]
            new = soft_threshold(now - slope / curvature[j], thresholds[j] / curvature[j])
            if new != now:
                step[j] = new - start[j]
                gain += curvature[j] * (new - now) ** 2
                for i in range(len(moved)):
                    moved[i] += (new - now) * right[j, i]
        gained += gain
        if gain <= 1e-4 * gained:
            break
