"""PyTorch's and CuPy's arrays on a device, as they are given to a compiled function.

An operation is compiled where it can be given its library's meaning. Any other is a graph break, and the library's.
"""
