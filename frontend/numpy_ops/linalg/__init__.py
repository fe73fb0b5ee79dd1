"""Linear algebra and FFTs.

- contraction, matmul, einsum, products: products of arrays. Start at `contraction.py`, to which the others lower
- solvers, scipy_solvers: each call as a `Problem`, which `problems.py` compiles or hands to LAPACK
- elimination, working_matrix: the compiled solvers
- sparse: products with SciPy's sparse matrices
- perturbation: the derivatives of solvers and decompositions
- fourier, spectra: the FFT modules' functions, and the transforms that they come down to
"""
