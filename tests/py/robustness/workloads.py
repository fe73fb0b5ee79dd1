"""Functions that workers find by name."""

import os
from typing import NamedTuple

import numpy as np

import stepwell as sw


def plain(x, scale=2.0):
    return np.tanh(x) * scale + x.sum(axis=-1, keepdims=True)


@sw.compile(fullgraph=True)
def decorated(x):
    return plain(x)


class Layer(sw.Module):
    def __init__(self):
        self.weight = np.arange(4.0)
        self.fast = sw.compile(self.forward, fullgraph=True)

    def forward(self, x):
        return x * self.weight

    @sw.compile(fullgraph=True)
    def shifted(self, x):
        return x + self.weight


def call_and_count(function, x):
    return function(x), function.stats.graphs, os.getpid()


def workers():
    """How many threads a call that starts now may use."""
    from stepwell.runtime import context

    decorated(np.ones(4))
    context.release(call := context.acquire())
    return call.fields.workers


@sw.grad
def slope(x):
    return (x**3).sum()


class Point(NamedTuple):
    position: np.ndarray
    index: np.ndarray


def picked(point):
    return Point(point.position[point.index] * 2, point.index)


def solved(x):
    return np.linalg.pinv(np.diag(x + 1)) @ x
