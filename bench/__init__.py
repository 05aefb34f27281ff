"""Benchmarks of fastgd against its peers. Run them with `python -m bench`."""
