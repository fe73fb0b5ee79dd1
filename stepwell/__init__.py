"""Stepwell compiles ordinary NumPy functions to fused native code through MLIR."""
