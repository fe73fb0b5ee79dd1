"""Runs compiled kernels on a GPU, or on the simulator."""
