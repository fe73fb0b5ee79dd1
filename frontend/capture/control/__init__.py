"""Control flow that depends on run-time values. Start at `branches.py`, then `loop_policy.py` and `traced_loop.py`.

`appended_lists`, `mixed_items` and `carried_containers` let a traced loop carry Python containers. `interrupts` lets
Ctrl-C leave one.
"""
