"""No kernel reads or writes outside its buffers, whichever processor it is compiled for.

Numba checks the indexing, and guard pages check the intrinsics. The checks are in `edges.py`.
"""

import os
import platform
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import start_python

from fastgd.data.order import epoch_order
from fastgd.jit import cpu_features

CHECKED = {"NUMBA_BOUNDSCHECK": "1"}
VECTORS = "bounds_are_checked(); intrinsics(); every_vector_loop()"
RUNS = {  # the longest first
    "dense": ("bounds_are_checked(); dense_fits()", CHECKED),
    "sparse": ("bounds_are_checked(); sparse_fits()", CHECKED),
    "generic": (VECTORS, {**CHECKED, "NUMBA_CPU_NAME": "generic"}),
    "unchecked": ("intrinsics(); every_vector_loop()", {}),  # checks keep loops from vectorising
    "eight lanes": ("intrinsics_with_eight_lanes()", CHECKED),
}
if platform.machine() == "x86_64" and "+avx2" in cpu_features():
    AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    RUNS = {"avx2": (VECTORS, {**CHECKED, **AVX2}), **RUNS}

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs mprotect")


def run(code, cache, environment):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    code = f"{no_core}; from edges import *; {code}"
    process = start_python(code, NUMBA_CACHE_DIR=str(cache), **environment)
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    return process.returncode, output[-6000:]


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Nearly all their time is compilation, so the selected runs go side by side."""
    chosen = [
        item.callspec.id for item in request.session.items if item.originalname == "test_edges"
    ]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        yield {
            name: pool.submit(run, RUNS[name][0], tmp_path_factory.mktemp("cache"), RUNS[name][1])
            for name in chosen
        }


@posix_only
@pytest.mark.parametrize("name", RUNS)
def test_edges(name, outcomes):
    status, output = outcomes[name].result()
    assert status == 0, output


@posix_only
def test_a_guard_page_stops_an_overrun(tmp_path):
    status, output = run("overrun()", tmp_path, {})
    assert -status in (signal.SIGSEGV, signal.SIGBUS) and "in overrun" in output, output


@pytest.mark.parametrize("n", [2**31 + 1, 2**32 - 1, 2**32 + 1, 2**40 + 3])
def test_a_shuffle_of_more_rows_than_32_bits_count(n):
    rows = next(epoch_order(n, "shuffle", 0, 1, 400_000))
    assert len(np.unique(rows)) == len(rows) and rows.min() >= 0 and rows.max() < n
    assert np.bincount(rows * 16 // n, minlength=16).min() > 0.95 * len(rows) / 16
