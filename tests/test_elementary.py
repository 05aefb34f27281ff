"""The compiled `exp`, `log` and `log1p`, over the whole range of doubles."""

import numpy as np
import pytest

from fastgd.jit import kernel
from fastgd.parts.elementary import exp, log, log1p


@kernel
def evaluate(x, out):
    for i in range(len(x)):
        out[0, i], out[1, i], out[2, i] = exp(x[i]), log(x[i]), log1p(x[i])


@pytest.mark.parametrize("row, exact", [(0, np.exp), (1, np.log), (2, np.log1p)])
def test_within_two_ulp(row, exact):
    rng = np.random.default_rng(0)
    every_size = rng.integers(0, 0x7FF0 << 48, 200_000).view(np.float64)
    small = np.geomspace(1e-18, 1, 50_000)
    edges = [0, 1, 5e-324, 1e-310, 1e-300, 709.78, 709.79, 745.1, 745.2, 1.79e308, np.inf, np.nan]
    x = np.concatenate(
        [every_size, rng.uniform(0, 750, 200_000), rng.uniform(0, 3, 200_000)]
        + [small, 1 + small, 1 - small, edges]
    )
    x = np.append(x, -x)
    out = np.empty((3, len(x)))
    evaluate(x, out)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.longdouble)).astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(out[row, ~finite], expected[~finite])
    np.testing.assert_array_max_ulp(out[row, finite], expected[finite], maxulp=2)
