"""Statistics."""

import numpy as np

from ..catalog import benchmark


def clustered_points(rng, n, clusters=5, dimensions=4):
    centres = rng.normal(0, 3, (clusters, dimensions))
    return centres[rng.integers(0, clusters, n)] + rng.normal(size=(n, dimensions)), clusters


@benchmark(clustered_points, race_size=10_000, test_size=150)
def gaussian_mixture(x, k, max_iter=25, tol=1e-6):
    """Fits Gaussians with diagonal covariances by expectation-maximisation."""
    n = x.shape[0]
    means = x[:k].copy()
    variances = np.tile(x.var(axis=0), (k, 1))
    weights = np.full(k, 1 / k)
    previous = -np.inf
    for _ in range(max_iter):
        diff = x[:, None, :] - means
        log_p = np.log(weights) - 0.5 * np.sum(diff**2 / variances + np.log(2 * np.pi * variances), axis=2)
        top = log_p.max(axis=1, keepdims=True)
        log_total = top + np.log(np.exp(log_p - top).sum(axis=1, keepdims=True))
        resp = np.exp(log_p - log_total)

        counts = resp.sum(axis=0)
        weights = counts / n
        means = resp.T @ x / counts[:, None]
        variances = resp.T @ x**2 / counts[:, None] - means**2 + 1e-6

        likelihood = log_total.mean()
        if abs(likelihood - previous) < tol:
            break
        previous = likelihood
    return weights, means, variances, likelihood
