"""Attributes of tensors and objects: arrays become inputs, constants fold, and assignments are replayed."""

# ruff: noqa: E501

import copy

import numpy as np
import pytest
from expecttest import assert_expected_inline
from harness import counts
from stepwell.testing import CompileCounter

import stepwell as sw


def tensor(seed, shape=(2, 2), **attributes):
    made = sw.Tensor(np.random.default_rng(seed).standard_normal(shape))
    vars(made).update(attributes)
    return made


def assert_same_tree(got, want):
    assert type(got) is type(want)
    if isinstance(want, sw.Tensor):
        assert_same_tree(list(vars(got).items()), list(vars(want).items()))
    elif isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same_tree(*pair)
    elif isinstance(want, np.ndarray):
        np.testing.assert_allclose(got, want, strict=True)
    else:
        assert got == want


def run(function, *args, fullgraph=True):
    """Compare results, and the arguments afterwards, with the plain function's."""
    counter, theirs = CompileCounter(), copy.deepcopy(args)
    assert_same_tree(sw.compile(function, backend=counter, fullgraph=fullgraph)(*args), function(*theirs))
    assert_same_tree(args, theirs)
    return counter


def read(x):
    return x * x.y


def assign_and_read(x, y):
    x.y = y
    return x * x.y


@pytest.mark.parametrize(("y", "inputs"), [(tensor(1), 2), (4, 1)])
def test_an_array_attribute_is_an_input_and_a_constant_is_folded(y, inputs):
    (graph,) = run(read, tensor(0, y=y)).graphs
    assert len(graph.inputs) == inputs


@pytest.mark.parametrize(("y", "inputs"), [(tensor(1), 2), (4, 1)])
def test_an_assigned_attribute_adds_no_input(y, inputs):
    (graph,) = run(assign_and_read, tensor(0), y).graphs
    assert len(graph.inputs) == inputs


@pytest.mark.parametrize("backend", ["cpu", lambda graph, example_inputs: graph])
def test_an_attribute_may_change_its_type(backend):
    compiled, x = sw.compile(assign_and_read, backend=backend, fullgraph=True), tensor(0)
    for y in (4, tensor(1)):
        assert_same_tree(compiled(x, y), x * y)
        assert x.y is y
    assert counts(compiled) == (2, 0)


def _label(tensors, y, z):
    for each in tensors:
        each.y, each.z = y, y * z


def _combine(tensors):
    ys = zs = 1
    for each in tensors:
        ys, zs = each.y * ys, each.z * zs
    return ys, zs


def test_many_attributes_in_one_graph():
    def function(tensors, y, z):
        _label(tensors, y, z)
        return _combine(tensors)

    tensors = [tensor(seed) for seed in range(3)]
    counter = run(function, tensors, tensor(3), 5)
    # Of the nine products, the three `y * z` are one, and the two by 1 fold away.
    assert (counter.frame_count, counter.op_count) == (1, 5)
    assert not np.shares_memory(tensors[0].z.data, tensors[1].z.data)
    assert_expected_inline(
        str(counter.graphs[0]),
        """\
module {
  func.func @function(%arg0: tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>) {
    %0 = "sw.constant"() {value = 5.000000e+00 : f64} : () -> f64
    %1 = "sw.broadcast"(%0) {axes = []} : (f64) -> tensor<2x2xf64>
    %2 = "sw.mul"(%arg0, %1) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %3 = "sw.mul"(%arg0, %arg0) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %4 = "sw.mul"(%2, %2) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %5 = "sw.mul"(%arg0, %3) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %6 = "sw.mul"(%2, %4) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    return %5, %6, %2, %2, %2 : tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>
  }
}
""",
    )


def test_attributes_survive_a_break():
    def function(tensors, y, z):
        for each in tensors:
            each.y, each.z = y, y * z
        print("break")
        return _combine(tensors)

    counter = run(function, [tensor(seed) for seed in range(3)], tensor(3), 5, fullgraph=False)
    # As without the break, equal products are one and those by 1 fold away.
    assert (counter.frame_count, counter.op_count) == (2, 5)
    # The three `.y` are one array.
    assert [len(graph.inputs) for graph in counter.graphs] == [1, 4]
    assert_expected_inline(
        str(counter.graphs[0]),
        """\
module {
  func.func @function(%arg0: tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>) attributes {sw.continued} {
    %0 = "sw.constant"() {value = 5.000000e+00 : f64} : () -> f64
    %1 = "sw.broadcast"(%0) {axes = []} : (f64) -> tensor<2x2xf64>
    %2 = "sw.mul"(%arg0, %1) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    return %2, %2, %2 : tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>
  }
}
""",
    )
    assert_expected_inline(
        str(counter.graphs[1]),
        """\
module {
  func.func @function(%arg0: tensor<2x2xf64>, %arg1: tensor<2x2xf64>, %arg2: tensor<2x2xf64>, %arg3: tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2x2xf64>) attributes {sw.continued} {
    %0 = "sw.mul"(%arg0, %arg0) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %1 = "sw.mul"(%arg2, %arg1) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %2 = "sw.mul"(%arg0, %0) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %3 = "sw.mul"(%arg3, %1) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    return %2, %3 : tensor<2x2xf64>, tensor<2x2xf64>
  }
}
""",
    )


def test_constant_attributes_are_replayed_before_a_break_in_a_callee():
    def total(x, y, z):
        print("break")
        return x.a + y.a + z.a

    def function(x, y, z):
        x.a, y.a, z.a = 1, 2, 3
        factor = total(x, y, z)
        return x * factor, y * factor

    counter = run(function, tensor(0), tensor(1), tensor(2), fullgraph=False)
    assert (counter.frame_count, counter.op_count) == (1, 2)
    assert_expected_inline(
        str(counter.graphs[0]),
        """\
module {
  func.func @function(%arg0: tensor<2x2xf64>, %arg1: tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2x2xf64>) attributes {sw.continued} {
    %0 = "sw.constant"() {value = 6.000000e+00 : f64} : () -> f64
    %1 = "sw.broadcast"(%0) {axes = []} : (f64) -> tensor<2x2xf64>
    %2 = "sw.mul"(%arg0, %1) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %3 = "sw.mul"(%arg1, %1) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    return %2, %3 : tensor<2x2xf64>, tensor<2x2xf64>
  }
}
""",
    )


def test_assigning_data_changes_an_inputs_shape():
    def function(x, y):
        x.data = y.data
        return x * y if x.shape == y.shape else y + y

    x, y = tensor(0, (5, 5)), tensor(1)
    counter = run(function, x, y)
    assert x.data is y.data
    # The assignment is replayed in Python and needs no op, and the old data is never read.
    assert (counter.frame_count, counter.op_count) == (1, 1)
    assert_expected_inline(
        str(counter.graphs[0]),
        """\
module {
  func.func @function(%arg0: tensor<2x2xf64>) -> tensor<2x2xf64> {
    %0 = "sw.mul"(%arg0, %arg0) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    return %0 : tensor<2x2xf64>
  }
}
""",
    )


def test_assigning_data_to_a_tensor_made_inside_needs_no_break():
    def function(x):
        z = sw.Tensor(np.zeros((4, 4)))
        z.data = x.data
        return z * x if x.shape == z.shape else x

    counter = run(function, tensor(0, (5, 5)))
    # The zeros are never read, and the assignment needs no op.
    assert (counter.frame_count, counter.op_count) == (1, 1)


def test_a_bound_method_assigns_attributes_of_its_object():
    x, y = tensor(0), tensor(1)

    class Holder:
        def update(self):
            self.z = x * y
            self.a = x + x
            return self.z * self.a

    counter, ours, theirs = CompileCounter(), Holder(), Holder()
    assert_same_tree(sw.compile(ours.update, backend=counter, fullgraph=True)(), theirs.update())
    assert_same_tree([ours.z, ours.a], [theirs.z, theirs.a])
    assert (counter.frame_count, counter.op_count) == (1, 3)
    assert_expected_inline(
        str(counter.graphs[0]),
        """\
module {
  func.func @call(%arg0: tensor<2x2xf64>, %arg1: tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>) {
    %0 = "sw.mul"(%arg0, %arg1) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %1 = "sw.add"(%arg0, %arg0) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    %2 = "sw.mul"(%0, %1) : (tensor<2x2xf64>, tensor<2x2xf64>) -> tensor<2x2xf64>
    return %2, %0, %1 : tensor<2x2xf64>, tensor<2x2xf64>, tensor<2x2xf64>
  }
}
""",
    )


def test_a_tensor_goes_through_numpy():
    def function(t, array):
        t += array
        t[0] = np.concatenate([t, t]).sum(axis=0)
        return array * t, np.exp(t).T @ t, t.mean(), np.maximum.reduce(t), [row * 2 for row in t], float(t[0, 0])

    assert run(function, tensor(0), np.ones((2, 2))).frame_count == 1


def test_a_tensor_shares_its_array():
    array = np.ones(3)
    t = sw.Tensor(array)
    assert t.numpy() is np.asarray(t) is array and t.to("cpu") is t
    assert np.shares_memory(np.from_dlpack(t), array)
    with pytest.raises(ValueError, match="unknown device"):
        t.to("moon")


def test_a_tensor_acts_as_its_array():
    t = sw.Tensor(np.arange(4.0) + 1j)
    t.imag, t.data = 0, t.reshape(2, 2)
    assert t.data.shape == (2, 2) and 3 in t and not t.data.imag.any()
    assert f"{t.real.mean():.2f}" == "1.50" and round(t.real.sum()) == 6
