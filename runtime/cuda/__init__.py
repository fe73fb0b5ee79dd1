"""Runs compiled kernels on a GPU, or on the simulator.

Start at `launch.py`, which runs a plan on a device, and `call.py`, which sets up the context of a call.

abi                 what the generated code and this runtime agree on
interface, device   the `Device` base class, and finding a device by name
driver, simulator   its two implementations
cublas              finds cuBLAS, and gives the host code its entry points
memory              arrays in device memory, and their ordering across streams
dlpack, libraries   sharing arrays with PyTorch, CuPy and others
"""
