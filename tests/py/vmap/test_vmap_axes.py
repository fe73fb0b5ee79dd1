"""The arguments and results of `vmap`, and the ways to call it."""

import collections
import dataclasses
import functools

import numpy as np
import pytest
from promise import assert_equal
from stepwell.testing import CompileCounter
from vmap.mapping import assert_maps, looped, native, numbers

import stepwell as sw
from stepwell.frontend.transforms.batching import Vmap

Pair = collections.namedtuple("Pair", "first second")


@sw.tree.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: np.ndarray

    def apply(self, x):
        return x * self.weights + self.bias


def in_python(mapped):
    """NumPy alone can raise on a floating-point error, so under this setting nothing is compiled."""
    return np.errstate(all="raise")(mapped)


@pytest.fixture(params=[native, in_python])
def way(request):
    return request.param


@pytest.mark.parametrize(("in_axes", "out_axes"), [(0, 0), (1, 2), (-1, 1), (2, -1), (-3, -3)])
def test_axes(way, in_axes, out_axes):
    x = numbers(2, 3, 4)
    want = np.moveaxis(looped(np.cumsum, in_axes)(x).reshape(np.moveaxis(x, in_axes, 0).shape), 0, out_axes)
    got = way(sw.vmap(lambda m: m.cumsum().reshape(m.shape), in_axes, out_axes))(x)
    assert_equal(got, want)
    assert got.flags.c_contiguous


def test_each_argument_has_its_own_axis(way):
    a, b, c = numbers(3, 4), numbers(4, 3), numbers(4)
    assert_equal(way(sw.vmap(lambda a, b, c, n: a * b + c * n, [0, 1, None, None]))(a, b, c, 2), a * b.T + c * 2)


def test_keywords_are_mapped_over_the_first_axis(way):
    x, y = numbers(4, 3), numbers(3, 4)
    assert_equal(way(sw.vmap(lambda x, *, y: x - y, in_axes=1))(x, y=y), x.T - y)


def test_axes_are_prefixes_of_pytrees(way):
    def f(tree, layer):
        total = tree["b"].first + tree["b"].second + tree["a"][0]
        return {"z": layer.weights @ total + layer.bias, "y": [total, None, Pair(total.sum(), layer.bias)]}

    a, first, second, weights, bias = numbers(5, 3), numbers(3, 5), numbers(3), numbers(5, 2, 3), numbers(2)
    in_axes = {"a": 0, "b": Pair(1, None)}, Layer(0, None)
    mapped = sw.vmap(f, in_axes, {"y": [1, 0, Pair(0, None)], "z": 0})
    got = way(mapped)({"b": Pair(first, second), "a": [a, None]}, Layer(weights, bias))
    total = first.T + second + a
    z = np.einsum("bij,bj->bi", weights, total) + bias
    assert_equal(got, {"z": z, "y": [total.T, None, Pair(total.sum(1), bias)]})


def test_tensors(way):
    x, w = numbers(3, 4), numbers(4)
    got = way(sw.vmap(lambda x, w: x * w, (0, None)))(sw.Tensor(x), sw.Tensor(w))
    assert type(got) is sw.Tensor
    assert_equal(got.data, x * w)


def test_tensors_are_copied_with_their_attributes(way):
    def f(x, w):
        w[0] += x.sum() * x.scale * w.scale
        return w

    x, w = sw.Tensor(np.ones((3, 2))), sw.Tensor(np.zeros(1))
    x.scale, w.scale = 3, 5
    assert_equal(way(sw.vmap(f, (0, None)))(x, w).data, np.full((3, 1), 30.0))
    assert_equal(w.data, np.zeros(1))


def test_anything_passes_unmapped(way):
    def f(x, how, options, name):
        return how(x) * options.stop, name

    x = numbers(3, 4)
    got = way(sw.vmap(f, (0, None, None, None), (0, None)))(x, np.abs, range(3), "name")
    assert_equal(got, (np.abs(x) * 3, "name"))


def test_results_that_do_not_vary_are_repeated(way):
    w = numbers(2)
    got = way(sw.vmap(lambda x: (w, 1, 2.5, True, np.float32(3), 1j)))(numbers(3))
    assert_equal(got, (np.stack([w] * 3), *(np.full(3, each) for each in (1, 2.5, True, np.float32(3), 1j))))


def test_axis_size_alone_gives_the_size(way):
    assert_equal(way(sw.vmap(lambda w: w + 1, None, axis_size=3))(np.ones(2)), np.full((3, 2), 2.0))


def test_a_python_number_yields_to_the_dtype_of_an_array(way):
    x = np.float32([2, -1])
    assert_equal(way(sw.vmap(lambda x: x if x > 0 else 0.0))(x), np.float32([2, 0]))


def test_a_python_int_never_wraps_around(way):
    mapped = way(sw.vmap(lambda x: x if x else -1))
    assert_equal(mapped(np.uint8([2, 200])), np.uint8([2, 200]))
    with pytest.raises(OverflowError, match="-1 out of bounds for uint8"):
        mapped(np.uint8([2, 0]))


def test_the_function_writes_to_copies(way):
    def f(x, w):
        x[0] = w[1]
        w += x
        return w

    x, w = numbers(3, 2), numbers(2)
    assert_equal(way(sw.vmap(f, (0, None)))(x, w), looped(f, (0, None))(numbers(3, 2), numbers(2)))
    assert_equal((x, w), (numbers(3, 2), numbers(2)))


def test_results_are_new_arrays(way):
    x, w = numbers(3, 2), numbers(2)
    got = way(sw.vmap(lambda x, w: (x, x, w), (0, None), (0, 0, None)))(x, w)
    assert_equal(got, (x, x, w))
    assert not any(np.shares_memory(*pair) for pair in [(got[0], x), (got[0], got[1]), (got[2], w)])


@pytest.mark.parametrize("x", [numbers(4, 6).T, numbers(4, 6)[::-1, ::2], np.broadcast_to(numbers(3), (4, 3))])
def test_any_layout(x):
    assert_maps(lambda row: row[1:] * row.sum(), x)


def wobble(x):
    while x.sum() > 1:
        x[x.argmax()] -= 2
    return x @ x, x


@pytest.mark.parametrize("size", [0, 1])
def test_tiny_batches(way, size):
    x = numbers(2, 3) + 5
    assert_equal(way(sw.vmap(wobble))(x[:size]), tuple(each[:size] for each in looped(wobble)(x)))


def test_one_graph_serves_every_size():
    counter = CompileCounter()
    compiled = sw.compile(sw.vmap(wobble), backend=counter, fullgraph=True, dynamic=True)
    for shape in [(5, 3), (2, 7), (33, 4), (6, 6)]:
        assert_equal(compiled(numbers(*shape)), looped(wobble)(numbers(*shape)))
    assert counter.frame_count == 1
    for size in (0, 1):
        assert_equal(compiled(numbers(2, 3)[:size]), tuple(each[:size] for each in looped(wobble)(numbers(2, 3))))


def test_a_size_that_only_the_running_graph_knows():
    def f(x):
        return sw.vmap(wobble)(x[x[:, 0] > 0])[0]

    compiled = native(f)
    for x in (numbers(9, 3), numbers(9, 3, seed=1)):
        assert_equal(compiled(x), looped(wobble)(x[x[:, 0] > 0])[0])
    assert_equal(compiled(np.zeros((9, 3))), np.zeros(0))


def test_nested_over_different_arguments(way):
    a, b = numbers(3, 5), numbers(4, 5)
    table = sw.vmap(sw.vmap(lambda a, b: np.abs(a - b).max(), (None, 0)), (0, None), 1)
    assert_equal(way(table)(a, b), np.abs(a - b[:, None]).max(2))


def test_an_inner_function_closes_over_the_outer_element(way):
    a, b = numbers(3), numbers(4)
    got = way(sw.vmap(lambda x: sw.vmap(lambda y: x * y if y > x else y)(b)))(a)
    assert_equal(got, np.where(b > a[:, None], np.outer(a, b), b))


def test_three_levels():
    assert_maps(wobble, numbers(2, 3, 2, 4), depth=3)


@pytest.mark.parametrize(
    "function",
    [np.abs, sw.compile(lambda x: abs(x)), functools.partial(np.copysign, 1.0), Layer(np.ones(3), 2).apply],
    ids=["ufunc", "compiled", "partial", "method"],
)
def test_any_callable(function):
    assert_equal(sw.vmap(function)(numbers(2, 3)), function(numbers(2, 3)))


def test_keeps_the_name():
    assert sw.vmap(wobble).__name__ == "wobble"


def test_a_plain_call_compiles_once(monkeypatch):
    traces, trace = [], Vmap.trace

    def f(x):
        return x * scale

    monkeypatch.setattr(Vmap, "trace", lambda *args: traces.append(1) or trace(*args))
    monkeypatch.setattr(Vmap, "in_python", None)
    for seed in range(3):
        scale = numbers(4, seed=seed)
        assert_equal(sw.vmap(f)(numbers(3, 4)), numbers(3, 4) * scale)
    assert len(traces) == 1


def test_plain_calls_with_other_axes_stay_right():
    x = numbers(3, 3, 3)
    for axis in (0, 1, 2, -1, 0):
        assert_equal(
            sw.vmap(lambda m: m[0], axis, axis % 2)(x), np.moveaxis(np.moveaxis(x, axis, 0)[:, 0], 0, axis % 2)
        )


def test_inside_a_compiled_loop_and_branch():
    def f(x, steps):
        for step in range(steps):
            if x.sum() < 40:
                x[:] = sw.vmap(lambda row, step=step: row + x[0] if row[0] > 0 else row + step)(x)
        return x

    with np.errstate(all="raise"):
        want = f(numbers(4, 3), 9)
    assert_equal(native(f, dynamic=True)(numbers(4, 3), 9), want)


def add(x, y):
    return x + y


X, Y = np.ones((3, 2)), np.ones((4, 2))

BAD_CALLS = {
    "vmap takes a callable, not int": (TypeError, lambda: sw.vmap(3)),
    "in_axes must be an int, None, or a tuple": (TypeError, lambda: sw.vmap(add, {"x": 0})),
    "take ints and None, not float": (TypeError, lambda: sw.vmap(add, (0, 1.0))),
    "take ints and None, not bool": (TypeError, lambda: sw.vmap(add, 0, True)),
    "in_axes has 1 entries, but the call has 2": (ValueError, lambda: sw.vmap(add, (0,))(X, X)),
    "in_axes does not fit": (ValueError, lambda: sw.vmap(add, (0, (0, 0)))(X, X)),
    "out_axes does not fit": (ValueError, lambda: sw.vmap(add, 0, (0, 0))(X, X)),
    "axis 0 of argument 0 is 3, axis 0 of argument 'y' is 4": (sw.ShapeError, lambda: sw.vmap(add)(X, y=Y)),
    "axis_size is 5, axis 0 of argument 0 is 3": (sw.ShapeError, lambda: sw.vmap(add, axis_size=5)(X, X)),
    "argument 1 asks for axis 2 of an array with 2 axes": (sw.ShapeError, lambda: sw.vmap(add, (0, 2))(X, X)),
    "argument 1 asks for axis 0 of an array with 0 axes": (sw.ShapeError, lambda: sw.vmap(add)(X, 1.0)),
    "out_axes asks for axis -3 of an array with 2 axes": (sw.ShapeError, lambda: sw.vmap(add, 0, -3)(X, X)),
    r"argument 1\['k'\] is a str": (TypeError, lambda: sw.vmap(add)(X, {"k": "text"})),
    "or else axis_size": (ValueError, lambda: sw.vmap(add, None)(X, X)),
    "must not be negative": (ValueError, lambda: sw.vmap(add, None, axis_size=-1)(X, X)),
    "collects arrays and numbers, not a str": (TypeError, lambda: sw.vmap(lambda x: "text")(X)),
}


@pytest.mark.parametrize("wrap", [lambda f: f, sw.compile(fullgraph=True)], ids=["plain", "compiled"])
@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls(message, wrap):
    error, call = BAD_CALLS[message]
    with pytest.raises(error, match=message):
        wrap(call)()
    assert sw.current_transform() is None


def test_symbolic_sizes_that_differ():
    compiled = sw.compile(sw.vmap(add), fullgraph=True, dynamic=True)
    assert_equal(compiled(X, X), X + X)
    with pytest.raises(sw.ShapeError, match="vmap needs one size"):
        compiled(X, Y)


def test_an_unmapped_result_must_not_vary(way):
    with pytest.raises(sw.TransformError, match="differs by element"):
        way(sw.vmap(lambda x: x + 1, out_axes=None))(numbers(3))


def test_an_argument_that_cannot_be_compiled():
    with pytest.raises(sw.GraphBreakError, match=r"dtype <U1, which is not compiled.*\n.*test_vmap_axes\.py"):
        sw.vmap(add)(np.array(["a"]), np.array(["b"]))


def test_results_need_one_shape():
    def f(x):
        return x[x > 0]

    x = np.array([[1.0, 2], [3, -4]])
    with pytest.raises(sw.TransformError, match=r"size depend on the element\n.*\n +return x\[x > 0\]"):
        sw.vmap(f)(x)
    with pytest.raises(sw.ShapeError, match=r"one shape, not \(2,\) and \(1,\)"):
        in_python(sw.vmap(f))(x)


def test_results_need_one_rank():
    def f(x):
        return x if x[0] > 0 else x[0]

    with pytest.raises(sw.GraphBreakError, match=r"(?s)number of axes depends on the path.*test_vmap_axes.py"):
        sw.vmap(f)(numbers(4, 2))


def test_results_need_one_structure():
    mapped, x = sw.vmap(lambda x: (x, x) if x > 0 else [x]), np.array([1.0, -1])
    with pytest.raises(sw.GraphBreakError, match=r"test_vmap_axes\.py"):
        mapped(x)
    with pytest.raises(sw.ShapeError, match="one structure"):
        in_python(mapped)(x)
