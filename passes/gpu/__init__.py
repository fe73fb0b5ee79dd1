"""From linalg on buffers to kernels in the `gpu` dialect, and on to PTX or to the simulator."""
