"""Linear algebra and FFTs. Start at `contraction.py`, to which `matmul.py` and `einsum.py` lower.

`solvers.py` and `fourier.py` call NumPy from the graph. `small_matrices.py` compiles the solvers for small matrices.
"""
