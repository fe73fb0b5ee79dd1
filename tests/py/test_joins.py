"""Concatenations that fuse into their readers."""

import random

import numpy as np
import pytest
from promise import assert_same_call

import stepwell as sw
from stepwell.frontend.numpy_ops.rearrange import concatenate

PARTS = ["a", "b * 2", "a[::-1]", "b[:, ::-1] - a", "np.zeros_like(a)", "(a > 0).astype(np.int8)", "a.T.copy().T"]
READERS = [
    *(
        "j",
        "j.sum()",
        "j.max(axis=0)",
        "j.sum(axis=1), j.min(axis=1)",
        "j.argmax(axis=1)",
        "(j > 8).any()",
        "j * j + 1",
    ),
    *(
        "np.diff(j, axis=0)",
        "np.diff(j, 2)",
        "j[::-1, ::-1] + j",
        "j[3:-2, 1:]",
        "j[::2].sum()",
        "j.T + 1",
        "j.ravel()",
    ),
    *("np.concatenate([j, j + 1], axis=1).sum(axis=0)", "j @ j.T", "j[1] - j[-1]", "j.cumsum(axis=1)", "j[j > 0]"),
    "np.copyto(a, j[-len(a) :, -a.shape[1] :])",
]


def numbers(shape, seed):
    return np.random.default_rng(seed).integers(1, 10, shape) * np.random.default_rng(seed + 9).choice(
        [-1.0, 1.0], shape
    )


def check(seed):
    choose = random.Random(seed)
    axis, parts = choose.randrange(2), choose.choices(PARTS, k=choose.randint(2, 4))
    cuts = choose.choices(
        ["", "[:1]", "[-3:]"] if axis == 0 else ["", "[:, :1]", "[:, -3:]"], [3, 1, 1], k=len(parts) - 1
    )
    items = ", ".join(f"({part}){cut}" for part, cut in zip(parts, ["", *cuts], strict=True))
    namespace = {"np": np}
    exec(
        f"def f(a, b):\n    j = np.concatenate([{items}], {axis})\n    return {READERS[seed % len(READERS)]}", namespace
    )
    compiled = sw.compile(namespace["f"], fullgraph=True, dynamic=(dynamic := choose.random() < 0.5))
    for shape in [(130, 141), (9, 11)][: 1 + dynamic]:
        assert_same_call(compiled, namespace["f"], numbers(shape, 0), numbers(shape, 1))


@pytest.mark.parametrize("seed", range(2 * len(READERS)))
def test_generated_joins(seed):
    check(seed)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_no_join_is_stored_and_each_part_is_read_in_vectors(dynamic):
    def function(v):
        return np.diff(np.concatenate([v[:1], np.exp(v), v[-1:]]))

    v, compiled = (
        np.linspace(0, 1, concatenate._MIN_FUSED_ELEMENTS),
        sw.compile(function, fullgraph=True, dynamic=dynamic),
    )
    np.testing.assert_allclose(compiled(v), function(v), atol=1e-14)
    text = compiled.lower(v).ir("vector")
    assert "vector.gather" not in text and text.count("memref.alloc") <= 1
