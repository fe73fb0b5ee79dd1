"""`Module` as a tree, under `compile`, `grad` and `vmap`."""

import inspect

import numpy as np
import pytest
from promise import assert_equal
from shipping import numbers

import stepwell as sw


class Scale(sw.Module):
    def __init__(self, weight, activation=np.abs):
        self.weight, self.activation, self.times = weight, activation, 2

    def forward(self, x):
        return self.activation(x) * self.weight * self.times


class Chain(sw.Module):
    def __init__(self, *links):
        self.links, self.extra = list(links), {"bias": np.zeros(3)}

    def forward(self, x):
        for link in self.links:
            x = link(x)
        return x + self.extra["bias"]


class Magnitude:
    def __call__(self, x):
        return np.abs(x)


X, A, B = (numbers(3, seed=seed) for seed in range(3))


def test_names():
    chain = Chain(Scale(A), Chain(Scale(B)))
    chain.links[0].parent = chain
    assert [path for path, _ in chain.named_modules()] == ["links.0", "links.1", "links.1.links.0"]
    paths = ["links.0.weight", "links.1.links.0.weight", "links.1.extra.bias", "extra.bias"]
    assert [path for path, _ in chain.named_arrays()] == paths
    with pytest.raises(NotImplementedError, match="Module has no forward"):
        sw.Module()(X)


def test_a_module_is_its_forward_and_its_attributes():
    assert str(inspect.signature(Scale(A))) == "(x)"
    for members, message in [({"__call__": Scale.forward}, "define forward"), ({"__slots__": ("a",)}, "__slots__")]:
        with pytest.raises(TypeError, match=message):
            type("Odd", (sw.Module,), members)


def test_leaves_are_the_arrays():
    leaves, spec = sw.tree.flatten(Chain(Scale(A), Scale(B, np.negative)))
    assert_equal(leaves, [A, B, np.zeros(3)])
    assert_equal(sw.tree.unflatten([leaf + 1 for leaf in leaves], spec)(X), -abs(X) * (A + 1) * (B + 1) * 4 + 1)


def test_compile_sees_changes():
    chain = Chain(Scale(A.copy()))
    compiled = sw.compile(chain, fullgraph=True)
    assert_equal(compiled(X), chain(X))
    chain.links[0].weight += 1
    chain.links.append(Scale(B))
    assert_equal(compiled(X), chain(X))


def test_break_in_a_child_leaves_the_rest_of_it_compiled():
    class Broken(sw.Module):
        def forward(self, x):
            y = x + 1
            sw.graph_break()
            return y * 2

    compiled = sw.compile(Chain(Broken()))
    assert_equal(compiled(X), (X + 1) * 2)
    assert (compiled.stats.graphs, compiled.stats.breaks) == (3, 1)


@pytest.mark.parametrize("activation", [np.abs, lambda x: np.abs(x), Magnitude()], ids=["ufunc", "function", "object"])
def test_grad(activation):
    gradient = sw.grad(lambda chain: chain(X).sum())(Chain(Scale(A, activation)))
    assert (type(gradient), gradient.links[0].times) == (Chain, 2)
    assert_equal([gradient.links[0].weight, gradient.extra["bias"]], [abs(X) * 2, np.ones(3)])


def test_vmap_over_an_ensemble():
    assert_equal(sw.vmap(lambda scale: scale(X))(Scale(np.stack([A, B]))), np.stack([Scale(A)(X), Scale(B)(X)]))
