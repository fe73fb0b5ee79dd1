"""A compiled function keeps its options under `grad`, `vmap` and `explain`."""

import numpy as np

import stepwell as sw
from stepwell.passes.base import Pass

X = np.arange(3.0)


def squares(x):
    return (x * x).sum()


def test_passes():
    runs = []

    class Count(Pass):
        name = "count"

        def run(self, module):
            runs.append(True)

    compiled = sw.compile(squares, passes=[Count()])
    assert sw.grad(squares)(X).tolist() == [0, 2, 4] and not runs
    for transformed in (sw.grad(compiled), sw.vmap(compiled), sw.vmap(sw.grad(compiled))):
        for call in (transformed, lambda x, function=transformed: sw.explain(function, x)):
            runs.clear()
            call(X)
            assert runs


def test_backend_and_dynamic():
    graphs = []
    compiled = sw.compile(squares, dynamic=True, backend=lambda graph, _: (graphs.append(graph), graph.compiled())[1])
    for x in (X, np.arange(7.0)):
        assert sw.grad(compiled)(x).tolist() == (2 * x).tolist()
    assert len(graphs) == 1
