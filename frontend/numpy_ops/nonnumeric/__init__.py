"""Arrays of times and of records.

`moves.py` (start here) lists the functions whose ordinary implementations serve them. `records.py` has fields, and
`times.py` has constructors, reductions and sorting. Ufuncs on times are in `ufunc/time_loops.py`.
"""
