"""Ufuncs. Start at `calling.py`, which promotes and broadcasts the operands, and then runs an inner loop.

`kernels.py` is the registry of inner loops, which `*_loops.py`, `complex_functions.py` and `special.py` fill.
`surrogates.py`, `complex_slopes.py` and `lengths.py` have what `grad` differentiates in place of some loops.
`elision.py` has the memory order that an operator's result takes from a temporary.
"""
