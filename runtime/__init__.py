"""Loads and calls compiled code. Nothing here imports MLIR or LLVM.

Start at `plan.py`, which describes a native call, and `launch.py`, which makes one.

context, threads, threadpool_control   the state that a call runs with, and its thread count
arrays, recycler, handover, c_api      the memory of arguments and results
artifact, schema, cpus                 `.swp` files
program, signature, structure          calls of exported programs
cache, errors, expressions             the disk cache, the error classes and size expressions
signals                                which errors came from signal handlers
loader/, shortcut/, cuda/              the ELF loader, the fast path for calls, and GPUs
"""
