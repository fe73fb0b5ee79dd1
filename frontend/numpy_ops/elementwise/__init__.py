"""Elementwise functions that are not ufuncs: `where.py` (start here), `isclose.py` and `formulas.py`."""
