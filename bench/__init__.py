"""Benchmarks of fastgd against its peers. Run them with `python -m bench`."""

from pathlib import Path

RESULTS = Path(__file__).parent / "results"
