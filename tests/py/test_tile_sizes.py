"""`sw-tile`'s option `sizes`."""

import numpy as np
import pytest

import stepwell as sw
from stepwell.frontend import caching
from stepwell.frontend.tracing.finished.captured import CapturedGraph
from stepwell.passes import pipelines
from stepwell.passes.cpu.tile import Tile
from stepwell.passes.llvm import codegen


def mixed(x):
    y = np.maximum(x @ x.transpose(0, 2, 1), 0) + 1
    z = y - y.max(axis=2, keepdims=True)
    x[0, 1:-1] = x[0, 2:] - x[0, :-2]
    return z * z.sum(axis=2, keepdims=True), x.sum(), x.sum(axis=0), x[1].T @ x[2], x.cumsum(axis=2)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("sizes", [(1,), (2, 7), (0, 16, 5), (3, 1, 1000, 2)])
def test_any_sizes_give_the_same_results(sizes, is_dynamic, monkeypatch):
    steps = [Tile(sizes=sizes) if step == Tile() else step for step in pipelines.steps_to("llvm")]

    def object_code(graph, cpu=""):
        render = pipelines.generating(codegen.object_code)
        return caching.Code(pipelines.lowered(graph.simplify().nameless_text, steps, render), False)

    monkeypatch.setattr(CapturedGraph, "object_code", object_code)
    x = np.random.default_rng(0).integers(-5, 5, (5, 37, 70)).astype(float)
    got = sw.compile(mixed, fullgraph=True, dynamic=is_dynamic)(given := x.copy())
    for a, b in zip((*got, given), (*mixed(x), x), strict=True):
        np.testing.assert_array_equal(a, b)
