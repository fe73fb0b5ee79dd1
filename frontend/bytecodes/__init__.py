"""Python's bytecode as one instruction set for all versions, and a way to run part of a function in CPython.

`versions.py` decodes, `program.py` analyses control flow (start there), and `native.py` runs a range of instructions at
a graph break.
"""
