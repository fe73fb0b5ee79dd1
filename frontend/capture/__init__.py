"""Interprets a function's bytecode on symbolic values, and produces a graph, guards, and side effects to replay.

Capture changes no real object, so it can restart at any time. Whatever it cannot handle becomes a graph break. Start at
`attempts.py`, then read `values.py` and `interpreter.py`.

- `attempts`, `hints`, `exceptions`: the retry loop, and what one attempt tells the next
- `interpreter`, `instructions`, `calls`, `frame`, `context`: the interpreter and its state
- `boundary/`: from real objects to symbolic values, and back
- `control/`: branches and loops that depend on run-time values
- `stored/`: containers whose items run-time values decide
- `objects/`: Python's rules for attributes, containers, iterators and operators
- `callees/`: the builtins and library functions that capture knows
"""
