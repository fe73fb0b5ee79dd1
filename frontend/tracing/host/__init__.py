"""Calls from a running graph back into Python.

callbacks           records a call and generates its Python side; start here
call_state          what the callbacks of one call share
print_and_log       `print`, `warnings` and `logging`
repeated_output     keeps a rerun from repeating their output
interrupts          deoptimization points for Ctrl-C
"""
