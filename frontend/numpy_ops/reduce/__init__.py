"""Reductions, scans and functions built on them. Start at `Reduction` in `common.py`, then read `reductions.py`."""
