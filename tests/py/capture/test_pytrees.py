"""Pytrees, `flat_apply` and `nonstrict_trace`."""

import operator
import subprocess
import sys
import types
from dataclasses import dataclass

import numpy as np
import pytest
from expecttest import assert_expected_inline
from harness import agree, counts, same_story, vector
from promise import assert_equal
from stepwell.testing import CompileCounter

import stepwell as sw
from stepwell import tree


@tree.register_constant
@dataclass(frozen=True)
class Metric:
    name: str


@tree.register_dataclass
@dataclass
class Place:
    east: np.ndarray
    north: np.ndarray


class Box:
    def __init__(self, place, weight):
        self.place, self.weight = place, weight


tree.register_node(Box, lambda box: ((box.place, box.weight), ()), lambda children, _: Box(*children))

A, B = Place(np.array(1.0), np.array(1.0)), Place(np.array(6.0), np.array(13.0))


def distance(a, b, metric):
    east, north = a.east - b.east, a.north - b.north
    return np.sqrt(east**2 + north**2) if metric.name == "straight" else abs(east) + abs(north)


def mixed(a, b):
    return [a.east + 1, (b.east * 2, [a.north, 4.0], "five"), None]


def apply_flat(function, *args, **kwargs):
    nothing, func_spec = tree.func_to_graphable(function)
    leaves, in_spec = tree.to_graphable((args, kwargs))
    assert nothing == []
    return sw.flat_apply(func_spec, in_spec, *leaves)


@pytest.mark.parametrize("apply", [apply_flat, sw.compile(apply_flat, fullgraph=True)])
def test_flat_apply_gives_what_the_function_does(apply):
    assert apply(distance, A, B, metric=Metric("straight")) == 13
    assert apply(distance, A, B, metric=Metric("blocks")) == 17
    assert_equal(apply(mixed, A, B), mixed(A, B))


def test_a_constant_is_no_leaf():
    leaves, _ = tree.to_graphable(((A, B), {"metric": Metric("straight")}))
    assert len(leaves) == 4 and all(map(tree.is_graphable, leaves))


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="register its class"):
        tree.to_graphable([object()])
    with pytest.raises(TypeError, match="__eq__"):
        tree.register_constant(type("Plain", (), {}))
    with pytest.raises(TypeError, match="not a dataclass"):
        tree.register_dataclass(int)
    with pytest.raises(ValueError, match="already registered"):
        tree.register_dataclass(Place)
    with pytest.raises(TypeError, match="func_to_graphable"):
        sw.flat_apply(distance, tree.to_graphable(((), {}))[1])


def _area(place):
    sw.graph_break()
    return place.east * place.north


@sw.nonstrict_trace
def weighed(box):
    sw.graph_break()
    return box.weight + _area(box.place)


def test_a_nonstrict_function_is_one_op():
    counter = CompileCounter()
    agree(lambda x, y: weighed(Box(Place(x, y), x + y)), lambda: (vector(), -vector()), backend=counter, fullgraph=True)
    assert (counter.frame_count, counter.op_count) == (1, 2)
    assert_expected_inline(
        str(counter.graphs[0]),
        """\
module {
  func.func @lambda(%arg0: tensor<4xf64>, %arg1: tensor<4xf64>) -> tensor<4xf64> {
    %0 = "sw.add"(%arg0, %arg1) : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xf64>
    %1 = builtin.unrealized_conversion_cast %arg0, %arg1, %0 : tensor<4xf64>, tensor<4xf64>, tensor<4xf64> to tuple<tensor<4xf64>, tensor<4xf64>, tensor<4xf64>>
    %2 = "sw.flat_apply"(%1) {sw.callee = @lambda.weighed.0} : (tuple<tensor<4xf64>, tensor<4xf64>, tensor<4xf64>>) -> tuple<tensor<4xf64>>
    %3 = builtin.unrealized_conversion_cast %2 : tuple<tensor<4xf64>> to tensor<4xf64>
    return %3 : tensor<4xf64>
  }
  func.func private @lambda.weighed.0(%arg0: tensor<4xf64>, %arg1: tensor<4xf64>, %arg2: tensor<4xf64>) -> tensor<4xf64> {
    %0 = "sw.mul"(%arg0, %arg1) : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xf64>
    %1 = "sw.add"(%arg2, %0) : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xf64>
    return %1 : tensor<4xf64>
  }
}
""",  # noqa: E501
    )


def test_the_arrays_that_it_closes_over_are_inputs():
    def scenario(wrap):
        offset = np.ones(1)

        @sw.nonstrict_trace
        def shifted(x, y):
            sw.graph_break()
            return x * y + offset * 2

        function = wrap(lambda x: shifted(x, x))
        first = function(vector())
        offset[0] = 5
        second = function(vector())
        offset = np.zeros(1)
        return first, second, function(vector())

    compiled = same_story(scenario, fullgraph=True)
    assert counts(compiled) == (1, 0)
    assert "sw.flat_apply" in compiled.lower(vector()).ir("sw")
    assert "flat_apply" not in compiled.lower(vector()).ir("linalg")


def test_inlining_leaves_its_ops_and_the_array_that_it_closes_over():
    offset, counter = np.ones(1), CompileCounter()

    @sw.nonstrict_trace
    def shifted(x, y):
        sw.graph_break()
        return x * y + offset

    agree(lambda x, y: shifted(x, y), lambda: (vector(), -vector()), backend=counter, fullgraph=True)
    command = [sys.executable, "-c", "from stepwell.tools.opt import main; main()", "--sw-inline-calls"]
    inlined = subprocess.run(command, input=str(counter.graphs[0]), capture_output=True, text=True, check=True).stdout
    assert_expected_inline(
        inlined,
        """\
module {
  func.func @lambda(%arg0: tensor<1xf64>, %arg1: tensor<4xf64>, %arg2: tensor<4xf64>) -> tensor<4xf64> {
    %0 = "sw.mul"(%arg1, %arg2) : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xf64>
    %1 = "sw.broadcast"(%arg0) {axes = [0]} : (tensor<1xf64>) -> tensor<4xf64>
    %2 = "sw.add"(%0, %1) : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xf64>
    return %2 : tensor<4xf64>
  }
}
""",
    )


def test_a_nonstrict_function_may_write_and_return_trees():
    @sw.nonstrict_trace
    def split(x, metric):
        total = np.zeros(4)
        total += x * np.arange(4)
        x[0] = len(metric.name)
        return {"place": Place(total, x[::2]), "metric": metric, "tensor": sw.Tensor(x) * 2, "text": str(x.ndim)}

    def function(x):
        for _ in range(6):
            parts = split(x, Metric("abc"))
            x += parts["place"].east
        parts = split(x, Metric("abc"))
        return parts["place"].north, parts["metric"], parts["tensor"].data, parts["text"]

    assert counts(agree(function, fullgraph=True)) == (1, 0)


def _catches_everything(x):
    try:
        return x * float(x[0])
    except Exception:
        return x


@pytest.mark.parametrize("body", [lambda x: x if x.sum() > 0 else -x, lambda x: float(x[0]) * x, _catches_everything])
def test_a_nonstrict_function_that_needs_the_data_is_a_break(body):
    traced = sw.nonstrict_trace(body)
    assert agree(lambda x: traced(x * 2) + 1).stats.breaks == 1


def test_a_nonstrict_function_that_changes_a_registered_object_is_a_break():
    move = sw.nonstrict_trace(lambda place: setattr(place, "east", place.east + 1))
    assert agree(lambda place: move(place) or place.east * 2, lambda: (Place(1.0, 2.0),)).stats.breaks == 1


def reads_its_surroundings(wrap):
    class Limits:
        high = 1

    settings, module = types.SimpleNamespace(k=2, w=np.ones(4)), types.ModuleType("module")
    items, table, names, module.k = [1], {"a": 1}, {"a"}, 1

    @sw.nonstrict_trace
    def combine(x):
        return x * settings.k + settings.w * 2 + items[0] + table["a"] + Limits.high + module.k + len(names)

    function = wrap(lambda x: combine(x))
    changes = [(setattr, settings, "k"), (setattr, Limits, "high"), (setattr, module, "k")]
    changes += [(operator.setitem, settings.w, 0), (operator.setitem, items, 0), (operator.setitem, table, "a")]
    for change, *where in [*changes, (set.add, names)]:
        yield function(vector())
        change(*where, 7)
    yield function(vector())


def changes_its_surroundings(wrap):
    class Model:
        calls = 0

        @sw.nonstrict_trace
        def apply(self, x, log):
            nonlocal total
            self.calls += 1
            total += 2
            log.append(x.sum())
            return x * total

    model, total, log = Model(), 0, []
    function = wrap(lambda x: model.apply(x, log))
    for _ in range(3):
        yield function(vector()), model.calls, total, list(log)


def asks_about_types(wrap):
    @sw.nonstrict_trace
    def describe(x, n):
        kinds = isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(n, int), isinstance(int, type)
        return x * n, kinds, hasattr(x, "storage"), getattr(n, "value", None)

    yield wrap(lambda x, n: describe(x, n))(vector(), 3)


@pytest.mark.parametrize("scenario", [reads_its_surroundings, changes_its_surroundings, asks_about_types])
def test_a_nonstrict_function_does_what_it_does_in_python(scenario):
    compiled = same_story(lambda wrap: list(scenario(wrap)), fullgraph=True, dynamic=True)
    assert compiled.stats.graphs >= 1
