"""Control flow that depends on run-time values. Start at `branches.py`, then `loop_policy.py` and `traced_loop.py`.

`appended_lists`, `mixed_items` and `carried_containers` let a traced loop carry Python containers. `side_exits` lets
Python take over in the middle of a graph and `interrupts` lets Ctrl-C leave a loop, both through `frame_states`.
"""
