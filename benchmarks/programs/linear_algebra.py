"""Linear algebra by loops."""

import numpy as np

from ..catalog import benchmark


@benchmark(lambda rng, n: (rng.normal(size=(n, n)), rng.normal(size=n)), race_size=400, test_size=23)
def gauss_solve(a, b):
    """Solves a x = b by elimination with partial pivoting."""
    a, b = a.astype(float), b.astype(float)
    n = len(b)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if a[p, k] == 0:
            raise ValueError("the matrix is singular")
        if p != k:
            a[[k, p]] = a[[p, k]]
            b[k], b[p] = b[p], b[k]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= factors * b[k]

    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]
    return x
