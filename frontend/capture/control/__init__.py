"""Control flow that depends on run-time values. Start at `branches.py`, then `loop_policy.py` and `traced_loop.py`.

`appended_lists`, `mixed_items` and `carried_containers` let a traced loop carry Python containers. `side_exits` lets
Python take over in the middle of a graph and `interrupts` lets Ctrl-C leave a loop, both through `frame_states`.
`planned_exits` keeps a loop whose odd iteration needs Python, and `rereads` lets one notice outside changes.
`unroll_budget` and `uniform_items` roll long loops over lists. `recursion` and `saved_values` turn calls into a loop.
"""
