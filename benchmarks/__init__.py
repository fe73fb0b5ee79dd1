"""Unchanged NumPy programs, and scripts that time Stepwell against other compilers and libraries.

Start at `race.py`, which times the programs of `kernels.py` and `programs/`; `catalog.py` lists them. `matmul.py`,
`ordering.py`, `models.py`, `train_step.py` and `scaling.py` are separate benchmarks, and all share `measuring.py`.
The `gpu_` files go into the bundle that `scripts/gpu_bundle.py` writes.
"""
