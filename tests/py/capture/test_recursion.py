"""A function that calls itself to a depth that the data decides is one graph."""

import sys

import numpy as np
import pytest
from capture.harness import agree, counts

import stepwell as sw


def root(parent, i):
    return i if parent[i] == i else root(parent, parent[i])


def compress(parent, i):
    if parent[i] != i:
        parent[i] = compress(parent, parent[i])
    return parent[i]


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def pairwise_sum(x):
    return x[0] if len(x) == 1 else pairwise_sum(x[: len(x) // 2]) + pairwise_sum(x[len(x) // 2 :])


def quicksort(x, low, high):
    if low >= high:
        return
    pivot, at = x[high], low
    for k in range(low, high):
        if x[k] < pivot:
            x[at], x[k] = x[k], x[at]
            at += 1
    x[at], x[high] = x[high], x[at]
    quicksort(x, low, at - 1)
    quicksort(x, at + 1, high)


def fill(grid, row, column):
    if 0 <= row < len(grid) and 0 <= column < len(grid) and grid[row, column] == 0:
        grid[row, column] = 2
        for down, across in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            fill(grid, row + down, column + across)


def depth_first(edges):
    order, seen = [], np.zeros(len(edges), bool)

    def visit(node):
        seen[node] = True
        for other in edges[node]:
            if not seen[other]:
                visit(other)
        order.append(node)

    for start in range(len(edges)):
        if not seen[start]:
            visit(np.int64(start))
    return order


def partitions(n, largest):
    if n == 0:
        return 1
    total = 0
    for part in range(1, min(n, largest) + 1):
        total += partitions(n - part, part)
    return total


def scrambled(*shape):
    return np.random.default_rng(0).integers(0, shape[0], shape)


CALLS = {
    "root": (root, lambda: (np.arange(300) // 2, np.int64(299))),
    "compress": (compress, lambda: (np.maximum(np.arange(300) - 1, 0), np.int64(299))),
    "fibonacci": (lambda x: fibonacci(int(x[0])), lambda: (np.array([15]),)),
    "pairwise_sum": (lambda x: pairwise_sum(x[: int(x[0])]), lambda: (np.arange(90.0)[::-1].copy(),)),
    "quicksort": (lambda x: quicksort(x, 0, len(x) - 1), lambda: (scrambled(200),)),
    "fill": (lambda grid: fill(grid, 0, 0), lambda: ((scrambled(12, 12) > 10) * np.tri(12, k=-1, dtype=int),)),
    "depth_first": (depth_first, lambda: (scrambled(60, 6),)),
    "partitions": (lambda x: partitions(int(x[0]), 9), lambda: (np.array([14]),)),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_is_one_graph(name):
    compiled = agree(*CALLS[name])
    assert counts(compiled) == (1, 0) and not compiled.stats.fallbacks


def test_an_endless_recursion_raises():
    compiled = sw.compile(root, fullgraph=True)
    with pytest.raises(RecursionError):
        compiled(np.array([1, 0]), np.int64(0))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**6)
    try:
        assert compiled(np.maximum(np.arange(500_000) - 1, 0), np.int64(499_999)) == 0
    finally:
        sys.setrecursionlimit(limit)


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def test_a_result_that_outgrows_64_bits_is_pythons():
    assert agree(lambda x: factorial(int(x[0])), lambda: (np.array([30]),)).stats.fallbacks == 1


def merge_sort(x):
    if len(x) < 2:
        return x.copy()
    return np.sort(np.concatenate([merge_sort(x[: len(x) // 2]), merge_sort(x[len(x) // 2 :])]))


def test_new_arrays_across_a_call_are_left_to_python():
    agree(lambda x: merge_sort(x[: int(x[0])]), lambda: (np.arange(9.0)[::-1].copy(),))
