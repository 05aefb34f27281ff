"""Wall time of a small fit-and-predict script, over the same script with scikit-learn."""

import os
import subprocess
import sys
import tempfile

import pytest

from bench.cases import choices
from bench.report import duration
from bench.timing import stopwatch

SCRIPT = """
import numpy as np
from {module} import {model}

rng = np.random.default_rng(0)
X = rng.standard_normal((1000, 10))
y = (X[:, 0] + rng.standard_normal(1000) > 0).astype(float)
{model}().fit(X, y).predict(X)
"""


@pytest.mark.parametrize(
    "model", choices(["LinearRegression", "LogisticRegression"], quick=["LogisticRegression"])
)
def bench_startup(model, tmp_path, in_turn, record):
    # Both sides get cached bytecode, as they have after an install by pip.
    common = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}

    def run(module, cache):
        command = [sys.executable, "-c", SCRIPT.format(module=module, model=model)]
        environment = common | {"NUMBA_CACHE_DIR": str(cache)}
        return stopwatch(lambda: subprocess.run(command, env=environment, check=True))

    run("sklearn.linear_model", tmp_path)
    run("fastgd", tmp_path / "warm")
    seconds = in_turn(
        {
            "warm": lambda: run("fastgd", tmp_path / "warm"),
            "cold": lambda: run("fastgd", tempfile.mkdtemp(dir=tmp_path)),
            "scikit-learn": lambda: run("sklearn.linear_model", tmp_path),
        }
    )
    for cache in ("cold", "warm"):
        row = {"case": f"{model}, {cache} cache", "fastgd": duration(seconds[cache])}
        row["scikit-learn"] = duration(seconds["scikit-learn"])
        record(
            "Start-up", row | {"time over scikit-learn's": seconds[cache] / seconds["scikit-learn"]}
        )
