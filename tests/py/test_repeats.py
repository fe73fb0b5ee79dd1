"""Layers that repeat are compiled once, and give what they would have."""

import re

import numpy as np
import pytest

import stepwell as sw
from benchmarks.catalog import assert_agrees


def layer(x, up, down, mask):
    centred = x - x.mean(-1, keepdims=True)
    hidden = np.tanh(centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1) @ up.T)
    return x + np.where(mask, hidden, -hidden * hidden) @ down.T


def last(x, weights, mask):
    for up, down in weights:
        x = layer(x, up, down, mask)
    return x


def every(x, weights, mask):
    states = [x]
    for up, down in weights:
        states.append(layer(states[-1], up, down, mask))
    return (*states, weights[0][0].sum(0))


def in_a_loop(x, weights, mask):
    for _ in range(len(x)):
        x = last(x, weights, mask) / 2
        mask[0] ^= True
    return x, mask


def arguments(layers, rows=40):
    rng = np.random.default_rng(rows)
    weights = [(rng.normal(0, 0.1, (48, 20)), rng.normal(0, 0.1, (20, 48))) for _ in range(layers)]
    return rng.normal(size=(rows, 20)), weights, rng.random(48) < 0.5


def calls(compiled, *args):
    return len(re.findall("call @stepwell_repeated", compiled.lower(*args).ir("linalg")))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [last, every, in_a_loop])
def test_results(function, dynamic):
    compiled = sw.compile(function, fullgraph=True, dynamic=dynamic)
    assert calls(compiled, *arguments(5)) >= 4
    for rows in (40, 7):
        assert_agrees(compiled(*arguments(5, rows)), function(*arguments(5, rows)))


def test_more_layers_are_no_more_code():
    compiled = sw.compile(last, fullgraph=True)
    few, many = (compiled.lower(*arguments(layers)).ir("linalg").count("linalg.generic") for layers in (3, 12))
    assert few == many


def test_layers_that_differ_only_in_their_wiring_are_told_apart():
    def alternating(x, weights, mask):
        for number, (up, down) in enumerate(weights):
            changed = layer(x, up, down, mask)
            x = changed - x if number % 3 else x - changed
        return x

    compiled = sw.compile(alternating, fullgraph=True)
    assert calls(compiled, *arguments(7)) >= 4
    assert_agrees(compiled(*arguments(7)), alternating(*arguments(7)))


def test_running_out_of_memory_in_a_layer_is_an_error():
    def wide(x, weights, mask, width):
        for up, down in weights:
            huge = np.broadcast_to(x[:, :1], (len(x), width)) + np.arange(width)
            x = layer(x + (huge @ huge.T).sum(-1, keepdims=True), up, down, mask)
        return x

    compiled = sw.compile(wide, fullgraph=True)
    assert calls(compiled, *arguments(4), 2**44) >= 3
    with pytest.raises(MemoryError):
        compiled(*arguments(4), 2**44)


def test_layers_that_read_a_scalar_of_their_own():
    def scaled(x, weights, mask, gains):
        for number, (up, down) in enumerate(weights):
            x = layer(x, up, down, mask) * gains[number % 4]
        return x

    compiled, args = sw.compile(scaled, fullgraph=True), (*arguments(6), [np.array(k / 4) for k in range(1, 5)])
    assert calls(compiled, *args) >= 5
    assert_agrees(compiled(*args), scaled(*args))
