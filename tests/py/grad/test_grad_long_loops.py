"""Checkpointing of long loops, and the merged reverse of stencils."""

import re

import numpy as np
import pytest
from differences import assert_close, slope, uniform

import stepwell as sw
from stepwell.passes.sw.autodiff import checkpoints

GRID = uniform(50, 60)


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def swapped(u, steps):
    now, before = u.copy(), u * 0.5
    for _ in range(steps):
        before[1:-1, 1:-1] = 0.7 * now[1:-1, 1:-1] + 0.3 * before[1:-1, 1:-1] + 0.01 * np.sin(laplacian(now))
        now, before = before, now
    return (now * np.sin(before)).sum()


def in_place_then_overwritten(u, steps):
    weights, total = np.cos(u), 0.0
    weights[0] = 0.5
    for step in range(3, 2 * steps, 2):
        u[1:] += 0.01 * np.sin(u[:-1] * weights[1:] + step)
        total = 0.9 * total + u[3, 4] * u[5].sum()
    weights[...] = u
    return total + weights[7].sum()


def with_history(u, steps):
    history = np.zeros((steps, 60))
    for step in range(steps):
        u = u + 0.02 * np.tanh(u[::-1] * u)
        history[step] = u[step % 50]
    return (history**2).sum()


def nested_with_a_branch(u, steps):
    for step in range(steps):
        for _ in range(3):
            u += 0.01 * np.sin(u.T.reshape(u.shape))
        if step % 3:
            u *= 1 + 0.01 * np.cos(u)
    return (u * u).sum()


def assert_slope(function, gradient, u, *args):
    direction = uniform(*u.shape, seed=3)
    assert_close((gradient * direction).sum(), slope(lambda h: function(u + h * direction, *args), 2.0**-18))


def loop_count(compiled, *args):
    return compiled.lower(*args).ir("sw").count("scf.for")


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [swapped, in_place_then_overwritten, with_history, nested_with_a_branch])
def test_a_checkpointed_loop_has_the_gradient_of_a_taped_one(function, dynamic, monkeypatch, tmp_path):
    def compiled():
        return sw.compile(sw.value_and_grad(function), fullgraph=True, dynamic=dynamic)

    # The cache does not know the limit.
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "whole"))
    counts = (100, 131, 1) if dynamic else (131,)
    wanted = [compiled()(GRID, steps) for steps in counts]
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cut"))
    monkeypatch.setattr(checkpoints, "MAX_WHOLE_TAPE_BYTES", 1000)
    cut = compiled()
    for steps, (value, gradient) in zip(counts, wanted, strict=True):
        got = cut(GRID, steps)
        assert_close(got[0], value)
        assert_close(got[1], gradient)
    assert '"sw.rem"' in cut.lower(GRID, 131).ir("sw")
    assert_slope(function, cut(GRID, 131)[1], GRID, 131)


def test_the_tape_of_a_long_simulation_is_small():
    text = sw.compile(sw.grad(swapped), dynamic=False).lower(GRID, 100_000).ir("sw")
    assert 8 * sum(map(int, re.findall(r'"sw.alloc"\(\) {size = (\d+)', text))) < 30e6
    assert not re.search(r'"sw.alloc"\(%', text)


def test_checkpoints_under_vmap(monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_WHOLE_TAPE_BYTES", 1000)
    grids = uniform(2, 9, 11)
    for u, gradient in zip(grids, sw.vmap(sw.grad(lambda u: swapped(u, 97)))(grids), strict=True):
        assert_slope(swapped, gradient, u, 97)


STENCILS = {
    "five points": (lambda u: np.sin(laplacian(u)).sum(), GRID),
    "faces": (lambda u: np.sin(np.diff(u, axis=0)).sum() + np.sin(np.diff(u, axis=1)).sum(), GRID),
    "a corner outside": (lambda u: np.sin(u.ravel()[:2400].reshape(40, 60)[:, :55] * u[1:41, :55]).sum(), GRID),
    "antidiagonal": (lambda u: np.sin(u[1:, :-1] * u[:-1, 1:]).sum(), GRID),
    "strided": (lambda u: np.sin(u[2::2] * u[:-2:2] + u[1:-1:2]).sum(), uniform(5001)),
    "three axes": (lambda u: np.sin(u[2:, 1:, :-1] * u[:-2, :-1, 1:] + u[1:-1, 1:, 1:]).sum(), uniform(12, 15, 20)),
    "transposed": (lambda u: np.sin(laplacian(u.T)).sum(), GRID),
}


@pytest.mark.parametrize("name", STENCILS)
def test_stencils(name):
    function, u = STENCILS[name]
    assert_slope(function, sw.compile(sw.grad(function), fullgraph=True)(u), u)


def test_the_reverse_of_a_stencil_is_one_write():
    text = sw.compile(sw.grad(STENCILS["five points"][0])).lower(GRID).ir("sw")
    # The other one clears the memory.
    assert text.count("sw.write") == 2


def test_an_unused_nan_stays_out_of_a_stencils_gradient():
    u = GRID + 3
    u[0, 0] = u[-1, -1] = -1
    gradient = sw.compile(sw.grad(lambda u: laplacian(np.sqrt(u)).sum()), fullgraph=True)(u)
    assert np.isfinite(gradient).all() and gradient[0, 0] == 0
