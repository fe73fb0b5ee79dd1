"""Runs compiled functions: selects or captures a version, and hands over to Python at graph breaks.

A `Session` (start at `session.py`) has a `Routine` for each code object, which has an `Entry` for each place where
compiled code can begin. `generate.py` writes an entry's Python code, and `driver.py` runs the program's own frames
after a break or a side exit. `compile_lock.py` lets one capture run at a time, and `error_modes.py` says when only
NumPy can run a call. `budget.py` and `race.py` limit what a loop with breaks can cost.
"""
