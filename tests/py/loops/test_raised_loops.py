"""Products in loops, which `sw-raise-loops` computes ahead. The data are small integers, so every sum is exact."""

import random
import re

import numpy as np
import pytest
from promise import assert_same_call

import stepwell as sw

DYNAMIC = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def numbers(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def highest_sum(compiled, *args):
    """The most loops that a reduction has: 1 for a dot product, and 3 for a matmul."""
    kinds = re.findall(r"iterator_types = \[(.*?)\]", compiled.lower(*args).ir("linalg"))
    return max(each.count(",") + 1 for each in kinds if "reduction" in each)


def all_dots(a, b):
    out = np.empty((len(a), len(b)), a.dtype)
    for i in range(len(a)):
        for j in range(len(b)):
            out[i, j] = a[i] @ b[j]
    return out


def growing_depth(a, b):
    out = np.empty_like(b)
    for t in range(len(a)):
        for j in range(b.shape[1]):
            out[t, j] = a[t, : t + 1] @ b[: t + 1, j]
    return out


def shrinking_depth_in_place(a, b):
    for i in range(len(a)):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])


def upper_triangle(a, b):
    out = np.zeros_like(a)
    for j in range(len(a)):
        out[j, j:] = (2 * a[:, j]) @ b[:, j:]
    return out


def substitution(a, b):
    x = b[0].copy()
    for i in range(len(a)):
        x[i] = (x[i] - a[i, :i] @ x[:i]) % 5
    return x


def rows_of_a_recurrence(a, b):
    for i in range(1, len(a)):
        b[i] = (a[i, :i] @ b[:i]) % 5


@DYNAMIC
@pytest.mark.parametrize(
    ("function", "loops"),
    [(all_dots, 3), (growing_depth, 3), (upper_triangle, 3), (substitution, 2), (rows_of_a_recurrence, 3)],
)
def test_a_product_is_raised(function, loops, dynamic):
    compiled = sw.compile(function, fullgraph=True, dynamic=dynamic)
    for n in (211, 49, 2) if dynamic else (211,):
        assert_same_call(compiled, function, numbers(n, n), numbers(n, n, seed=1))
    assert highest_sum(compiled, numbers(211, 211), numbers(211, 211)) == loops


def test_rows_that_are_written_after_their_last_use_do_not_matter():
    compiled, args = sw.compile(shrinking_depth_in_place, fullgraph=True), (numbers(70, 70), numbers(70, 45))
    assert_same_call(compiled, shrinking_depth_in_place, *args)
    assert highest_sum(compiled, *args) == 3


def test_nothing_outside_the_triangle_is_multiplied():
    a, b = np.where(np.tri(60, dtype=bool), numbers(60, 60), np.nan), numbers(60, 60)
    b[30, 7] = np.inf
    with np.errstate(invalid="ignore"):
        assert_same_call(sw.compile(growing_depth, fullgraph=True), growing_depth, a, b)


def test_a_loop_that_writes_its_operand_sees_the_new_values():
    def function(a, x):
        for i in range(len(a)):
            x[i] = (a[i] @ x) % 7

    compiled, args = sw.compile(function, fullgraph=True), (numbers(40, 40), numbers(40))
    assert_same_call(compiled, function, *args)
    assert highest_sum(compiled, *args) == 1


def test_an_error_leaves_the_earlier_writes():
    def function(a, x, out, where):
        for i in range(len(a)):
            total = a[i] @ x
            out[where[i]] = total

    where = np.arange(40)
    where[29] = 99
    assert_same_call(sw.compile(function, fullgraph=True), function, numbers(40, 30), numbers(30), np.zeros(40), where)


@DYNAMIC
def test_jammed_updates_keep_their_bits(dynamic):
    def function(a, c):
        for i in range(len(a)):
            for k in range(1, a.shape[1]):
                c[i, : i + 1] += 0.3 * a[i, k] * a[: i + 1, k]

    compiled, a = sw.compile(function, fullgraph=True, dynamic=dynamic), np.random.default_rng(0).random((45, 38))
    assert_same_call(compiled, function, a, numbers(45, 45))
    assert compiled.lower(a, numbers(45, 45)).ir("linalg").count("scf.for") == 3


SPANS = [":", ":i", ": i + 1", "i:", "i + 1 :", ": n - i", "n - 1 - i :"]


def generated(seed):
    """A loop over i, perhaps with one over j inside, whose product reads and writes any of its arrays."""
    pick = random.Random(seed).choice
    depth, width, (x, y, z) = pick(SPANS), pick(SPANS), (pick("abc") for _ in range(3))
    line = pick([f"{x}[i, {depth}]", f"{x}[{depth}, i]", f"{x}[i, {depth}][::-1]", f"({x}[i, {depth}] + c[0, 0])"])
    if (kind := pick(["dots", "dots", "vector", "vector", "updates"])) == "updates":
        body = (
            f"for k in range({pick(['n', 'i', 'i, n'])}):\n            {z}[i, {width}] += {x}[k, k] - {y}[{width}, k]"
        )
    elif kind == "dots":
        column, inner = pick([f"{y}[{depth}, j]", f"{y}[j, {depth}]"]), pick(["n", "i", "i, n"])
        body = f"for j in range({inner}):\n            {z}[{pick(['i, j', 'j, i'])}] = ({line} @ {column}) % 5"
    else:
        product = pick([f"{line} @ {y}[{depth}, {width}]", f"{y}[{width}, {depth}] @ {line}"])
        body = f"{z}[{pick([f'i, {width}', f'{width}, i'])}] = ({product}) % 5"
    outer = pick(["n", "1, n - 1", "n - 1, -1, -1"])
    return f"def f(a, b, c):\n    n = len(a)\n    for i in range({outer}):\n        {body}\n"


def check(seed):
    namespace, pick = {}, random.Random(-seed).choice
    exec(generated(seed), namespace)
    dtype, n, layouts = pick(["f8", "f4", "i8"]), pick([33, 57]), [np.array, np.array, np.asfortranarray, np.flipud]
    arranged = [pick(layouts) for _ in range(3)]

    def arguments():
        return [layout(numbers(n, n, dtype=dtype, seed=k)) for k, layout in enumerate(arranged)]

    assert_same_call(sw.compile(namespace["f"], fullgraph=True, dynamic=pick([False, True])), namespace["f"], arguments)


@pytest.mark.parametrize("seed", range(24))
def test_generated_loops(seed):
    check(seed)
