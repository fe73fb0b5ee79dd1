"""Passes from `sw` to `sw`, which run before the lowering to linalg. Start reading at simplify.py.

- simplify: constant folding, CSE and dead code elimination
- resolve_transforms: runs autodiff/ (`grad`) and batching/ (`vmap`)
- inline_calls: inlines `sw.flat_apply`
- masked_reductions: reduces `x[mask]` without compacting it
- find_repeats, outline_repeats: move repeated runs of ops into one function
- natural_layout: chooses the memory order of a tensor that must be stored
- terms, views: build `sw` ops, and views of buffers
"""
