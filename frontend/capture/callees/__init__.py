"""Handlers for the functions that capture knows by identity, one module for each family. Start at `registry.py`.

`polyfills.py` has builtins written in Python, for the interpreter to inline. `import stepwell` loads this file,
`registry.py` and `lessons.py`, so they must stay light.
"""
