"""PyTorch's and CuPy's device arrays as arguments of a compiled function.

An operation is compiled if its library's meaning can be reproduced. Any other is a graph break, and the library runs
it. Start at `rules.py`, which has CuPy's semantics. `torch_rules.py` has PyTorch's differences, and `exchange.py`
converts the arrays around each call.
"""
