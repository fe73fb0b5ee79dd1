"""Calls from a running graph back into Python.

callbacks           records a call and generates its Python side; start here
call_state          what the callbacks of one call share
print_and_log       `print`, `warnings` and `logging`
live_values         passes the program's state to Python at a side exit
interrupts          the flag that makes a loop take a side exit for Ctrl-C
"""
