"""Python's operators, builtins, `math` and `cmath`, on traced values.

Start at `operators.py`, which chooses between NumPy's rules and Python's. Python's are in `numbers.py` and `ints.py`.
`rounding.py` has the results that Python rounds only once.
"""
