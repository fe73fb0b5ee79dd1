"""Gradients through writes, views, branches and loops."""

import math
import re

import numpy as np
import pytest
import smooth_programs
from differences import assert_gradient_of, check_gradient, check_tangent, check_two_orders, summed, uniform

import stepwell as sw

V, W, M = uniform(6), uniform(6, seed=1), uniform(4, 4)


def overlapping_copy(v, w):
    v[1:] = v[:-1] * w[1:]
    v[:-2] += v[2:]
    return v * v


def writes_through_views(v, w):
    grid = v.reshape(2, 3)
    row, column = grid[1], grid.T[2]
    row *= w[:3]
    column[::-1] += row[1:] ** 2
    return v * w


def overwritten_after_use(v, w):
    first = v * w
    v[:] = w * w
    w[2] = 5.0
    return first + v * w


def repeated_indices(v, w):
    v[[1, 1, 4, 1]] = w[:4] ** 2
    v[[0, 0]] += w[4:]
    np.add.at(v, [3, 3], v[:2] * w[0])
    return v[[5, 1, 1, 3, 0]] ** 2


def broadcast_of_written(v, w):
    v[0] = w[1] * v[2]
    return np.broadcast_to(v, (3, 6))[:, :4] * np.lib.stride_tricks.sliding_window_view(v, 4)


def into_empty(v, w):
    out = np.empty(8)
    np.multiply(v, w, out=out[:6])
    return out[1:5] ** 2


def one_array_or_another(v, w):
    chosen = v if v[0] > w[0] else w
    chosen[1:] *= v[:-1]
    return v * w


def diffusion(v, w, steps):
    for _ in range(steps):
        v[1:-1] += 0.2 * w[1:-1] * (v[2:] - 2 * v[1:-1] + v[:-2])
    return v


def swapped_buffers(v, w, steps):
    old = np.zeros_like(v)
    for _ in range(steps):
        old[1:] = v[:-1] * w[1:] - 0.5 * old[1:]
        old, v = v, old
    return v + 2 * old


def fresh_array_each_turn(v, w, steps):
    before = w
    for _ in range(steps):
        before, v = v, v * before + w
    return v


def triangular(v, w, steps):
    for i in range(1, len(v)):
        for j in range(i):
            v[i] -= v[j] * w[i - j]
        v[:i] *= v[i]
    return v


def growing(v, w, steps):
    for i in range(steps):
        v = np.append(v * w[i % 6], v[-1] ** 2)
    return v


def newton(v, w, steps):
    target = root = 2 + v[0] * w[0]
    while abs(root * root - target) > 1e-14:
        root = (root + target / root) / 2
    return root


def early_exits(v, w, steps):
    total = 0.0
    for i in range(steps):
        if v[i % 6] < -0.5:
            continue
        total += math.exp(v[i % 6] * total) * w[i % 6]
        if abs(total) > 1.3:
            break
        if i == 6:
            return total * total
    return total


def long_while(v, w, steps):
    iterations = 0
    while iterations <= 8 * steps and v @ v < 50:
        v *= 1.01 + 0.02 * w
        iterations += 1
    return v


@pytest.mark.parametrize(
    "function",
    [overlapping_copy, writes_through_views, overwritten_after_use, repeated_indices, broadcast_of_written, into_empty],
)
def test_writes_and_views(function):
    check_two_orders(summed(function), V, W)


def test_a_write_to_one_array_or_another():
    compiled = check_gradient(summed(one_array_or_another), V, W)
    assert_gradient_of(summed(one_array_or_another), compiled, (W, V), (0, 1))
    assert compiled.stats.graphs == 1


@pytest.mark.parametrize(
    "function",
    [diffusion, swapped_buffers, fresh_array_each_turn, triangular, growing, newton, early_exits, long_while],
)
def test_one_graph_serves_every_size_and_count(function):
    compiled = check_gradient(summed(function), V, W, 3, dynamic=True)
    for size, steps in [(7, 0), (9, 1), (6, 8), (20, 5)]:
        assert_gradient_of(summed(function), compiled, (uniform(size, seed=2), uniform(size, seed=3), steps), (0, 1))
    assert compiled.stats.graphs == 1


@pytest.mark.parametrize("function", [diffusion, swapped_buffers, newton, early_exits])
def test_second_derivatives_of_loops(function):
    check_two_orders(summed(function), V, W, 40 if function is diffusion else 7)


@pytest.mark.parametrize("function", [swapped_buffers, fresh_array_each_turn, growing, early_exits, long_while])
def test_tangents_of_loops(function):
    check_tangent(summed(function), V, W, 6, dynamic=True)


def test_a_loop_that_appends():
    def f(v, w, steps):
        states, losses = [v], []
        for _ in range(steps):
            v = np.tanh(v * w + 0.5)
            states.append(v)
            if v[0] > 0:
                losses.append(v @ w)
        return np.stack(states).var() + np.sum(losses)

    compiled = check_gradient(f, V, W, 40, dynamic=True)
    assert_gradient_of(f, compiled, (V, W, 300), (0, 1))
    assert compiled.stats.graphs == 1
    check_tangent(f, V, W, 40, dynamic=True)


def test_pairs_are_recomputed_from_the_state():
    def f(x):
        for _ in range(100):
            d = x[:, None] - x
            x = x + 1e-3 * (d * np.exp(-d * d) / (d * d + 1) ** 1.5).sum(axis=1)
        return (x * x).sum()

    x = uniform(60)
    sizes = re.findall(r'"sw.alloc"\(\) \{size = (\d+)', check_gradient(f, x).lower(x).ir("sw"))
    assert max(map(int, sizes)) == 100 * x.size


def test_empty_arrays():
    gradient = sw.grad(lambda x, s: (x * s).sum() + x.prod() * s + np.cumsum(x).sum(), (0, 1))(np.zeros((0, 3)), 2.0)
    assert gradient[0].shape == (0, 3)
    assert gradient[1] == 1.0


def test_a_loop_is_not_unrolled():
    lines = [len(_ir(diffusion, V, W, steps).splitlines()) for steps in (100, 10_000)]
    assert lines[0] == lines[1] < 100


def _ir(function, *args):
    return sw.compile(sw.grad(summed(function), (0, 1)), fullgraph=True).lower(*args).ir("sw")


def _tapes(text, steps):
    """The number of elements that each iteration keeps on each tape."""
    sizes = map(int, re.findall(r'"sw\.alloc"\(\) \{size = (\d+).*xf64>', text))
    return [size // steps for size in sizes if size >= steps]


def test_cheap_values_are_recomputed():
    def function(v, w, steps):
        for _ in range(steps):
            square = v * v
            v = square * (square + w) * (v - 0.5) / (2 + square)
        return v

    assert _tapes(_ir(function, V, W, 1000), 1000) == [len(V)]


def test_a_linear_loop_keeps_nothing():
    def function(v, w, steps):
        for _ in range(steps):
            v[1:] += 0.1 * v[:-1] + w[1:]
        return v

    assert _tapes(_ir(function, V, W, 1000), 1000) == []


def test_forward_and_backward_fuse():
    compiled = sw.compile(sw.grad(lambda x: (np.tanh(x) * x).sum()), fullgraph=True)
    assert compiled.lower(uniform(1000)).ir("linalg").count("linalg.generic") == 1


def test_generated_programs():
    agreed, drawn = smooth_programs.campaign(count=8, seed=0)
    assert agreed >= 0.75 * drawn
