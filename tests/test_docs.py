"""The samples in the README and the model pages run as written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_samples_run(page):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert samples
    namespace = {"__name__": "__main__"}
    for sample in samples:
        exec(sample, namespace)
    assert namespace["model"].converged_
