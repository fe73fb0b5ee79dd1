"""Reading and writing arrays by index. Start at `indexing.py`, which implements `x[...]`.

`subscripts.py` parses a subscript, `bounds.py` checks it, `masks.py` handles boolean masks and `storing.py` converts
assigned values. `take.py` and `ufunc_at.py` hold the NumPy functions that are built on these.
"""
