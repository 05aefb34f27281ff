"""Compiled loops over a range of rows. They update in place and never allocate."""
