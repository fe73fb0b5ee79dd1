"""Lowers linalg on buffers to kernels in the `gpu` dialect, and then to PTX or to code for the simulator.

Start at pipeline.py, which lists the passes, and then read mapping.py.

- sorting: rewrites sorts as elementwise steps
- mapping, schedules/: choose and build a kernel for each nest
- kernels, points, device_scalars: what the schedules are written with
- device_math, libm: math functions for kernels
- host, serving: turn launches and memory accesses into requests, and pass those to the driver
- to_nvvm, embed, ptx, simulator/: compile the kernels
"""
