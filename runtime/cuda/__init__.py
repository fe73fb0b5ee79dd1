"""Runs compiled kernels on a GPU, or on the simulator.

Start at `launch.py`, which runs a plan on a device, and `call.py`, which serves the host code's requests.

abi                 what the generated code and this runtime agree on
interface, device   the `Device` base class, and finding a device by name
driver, simulator   its two implementations
memory              arrays in device memory, and their ordering across streams
dlpack, libraries   sharing arrays with PyTorch, CuPy and others
"""
