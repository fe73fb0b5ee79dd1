"""`np.random`. Start at `arrays.py`, which calls NumPy from the graph; `scalars.py` is the fast path inside loops."""
