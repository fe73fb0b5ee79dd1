"""Loads and calls compiled code. Nothing here imports MLIR or LLVM."""
