"""Graph algorithms."""

import numpy as np

from ..catalog import benchmark


def random_links(rng, n):
    return rng.integers(0, n, 5 * n), (n * rng.random(5 * n) ** 2).astype(int), n


@benchmark(random_links, race_size=60_000, test_size=200)
def pagerank(source, target, n, damping=0.85, tol=1e-10):
    """Power iteration on an edge list: the ranks, the ten best pages and the number of iterations."""
    out_degree = np.bincount(source, minlength=n)
    dangling = out_degree == 0
    rank = np.ones(n) / n
    iterations = 0
    while True:
        share = rank[source] / out_degree[source]
        new = np.bincount(target, weights=share, minlength=n)
        new = damping * (new + rank[dangling].sum() / n) + (1 - damping) / n
        change = np.linalg.norm(new - rank, 1)
        rank = new
        iterations += 1
        if change < tol:
            break
    return rank, np.argsort(rank)[::-1][:10], iterations


def random_roads(rng, n):
    return np.where(rng.random((n, n)) < 8 / n, rng.uniform(1, 10, (n, n)), 0.0), 0


@benchmark(random_roads, race_size=2000, test_size=40)
def dijkstra(weights, start):
    """Shortest paths in an adjacency matrix, where zero means no edge."""
    n = len(weights)
    dist = np.full(n, np.inf)
    parent = -np.ones(n, dtype=int)
    visited = np.zeros(n, dtype=bool)
    dist[start] = 0
    while not visited.all():
        u = np.argmin(np.where(visited, np.inf, dist))
        if visited[u] or np.isinf(dist[u]):
            break
        visited[u] = True
        through = dist[u] + weights[u]
        better = (weights[u] > 0) & ~visited & (through < dist)
        dist[better] = through[better]
        parent[better] = u
    return dist, parent
