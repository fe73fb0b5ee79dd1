"""Dispatch keys and `current_transform`, in plain Python and as constants of a compiled function."""

import copy
import pickle

import numpy as np
import pytest
from expecttest import assert_expected_inline
from promise import assert_equal
from stepwell.testing import CompileCounter

import stepwell as sw
from stepwell import KeySet
from stepwell.frontend.execution import session
from stepwell.passes.sw import resolve_transforms

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Both(sw.Tensor):
    """Does each operation on two arrays."""

    def __init__(self, left, right):
        self.left, self.right = left, right

    def __array_ufunc__(self, ufunc, method, *args):
        lefts = [arg.left if isinstance(arg, Both) else arg for arg in args]
        rights = [arg.right if isinstance(arg, Both) else arg for arg in args]
        return Both(ufunc(*lefts), ufunc(*rights))

    def __repr__(self):
        return f"Both({self.left!r}, {self.right!r})"


sw.tree.register_node(Both, lambda both: ((both.left, both.right), None), lambda halves, _: Both(*halves))


class Elsewhere(sw.Tensor):
    device = "cuda"


def counted(function):
    counter = CompileCounter()
    return sw.compile(function, backend=counter, fullgraph=True), counter


def test_set_operations():
    a, b = KeySet("CPU", "Grad"), KeySet("Vmap", "CPU")
    assert (a | b, a & b, a - b) == (KeySet("CPU", "Grad", "Vmap"), KeySet("CPU"), KeySet("Grad"))
    assert a != b
    assert (a.has("Grad"), a.has("Vmap")) == (True, False)
    assert (a.highest(), (a | b).highest(), KeySet().highest()) == ("Grad", "Vmap", None)
    assert (list(b), repr(b), bool(b), bool(b - b)) == (["CPU", "Vmap"], "KeySet('CPU', 'Vmap')", True, False)


def test_a_set_is_a_value():
    keys = KeySet("CPU", "Subclass")
    assert pickle.loads(pickle.dumps(keys)) == copy.deepcopy(keys) == keys
    assert {keys: 1}[KeySet("Subclass", "CPU", "CPU")] == 1
    with pytest.raises(AttributeError, match="cannot be changed"):
        keys._bits = 0
    with pytest.raises(AttributeError, match="cannot be changed"):
        del keys._bits


@pytest.mark.parametrize("wrap", [lambda f: f, sw.compile(fullgraph=True)], ids=["plain", "compiled"])
def test_bad_input(wrap):
    with pytest.raises(ValueError, match="unknown dispatch key 'cpu': the keys are CPU, CUDA"):
        wrap(lambda x: sw.dispatch_keys(x).has("cpu"))(X)
    with pytest.raises(TypeError, match="takes an array, a number or a Tensor, not list"):
        wrap(lambda x: sw.dispatch_keys([x]))(X)
    with pytest.raises(TypeError, match="unsupported operand"):
        wrap(lambda x: sw.dispatch_keys(x) | "CPU")(X)


@pytest.mark.parametrize(
    ("value", "keys"),
    [
        (X, ["CPU"]),
        (np.float32(1), ["CPU"]),
        (2.5, ["CPU"]),
        (sw.Tensor(X), ["CPU"]),
        (np.ma.array(X), ["CPU", "Subclass"]),
        (Elsewhere(X), ["CUDA", "Subclass"]),
        (Both(X, X), ["CPU", "Subclass"]),
        (Both(X, Both(X, Elsewhere(X))), ["CPU", "CUDA", "Subclass"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_keys_of_a_value(value, keys):
    assert list(sw.dispatch_keys(value)) == keys
    assert list(sw.compile(lambda x: sw.dispatch_keys(x), fullgraph=True)(value)) == keys


def test_the_keys_of_an_intermediate_are_returned():
    def f(x):
        x = x + 1
        return sw.dispatch_keys(x)

    assert sw.compile(f, fullgraph=True)(X) == sw.dispatch_keys(X + 1) == KeySet("CPU")


def test_a_wrapper_subclass_keeps_its_key():
    def f(x):
        x = np.sin(x)
        return sw.dispatch_keys(x)

    both = Both(X, X + 1)
    assert sw.compile(f, fullgraph=True)(both) == sw.dispatch_keys(np.sin(both)) == KeySet("CPU", "Subclass")


def test_a_wrapper_subclass_is_traced_through():
    compiled, counter = counted(lambda x: np.sin(x) * 2)
    for shift in (1, 2):
        got = compiled(Both(X, X + shift))
        assert type(got) is Both
        assert_equal((got.left, got.right), (np.sin(X) * 2, np.sin(X + shift) * 2))
    assert (counter.frame_count, counter.op_count) == (1, 4)
    assert_equal(compiled(X), np.sin(X) * 2)
    assert counter.frame_count == 2


def test_a_wrapper_subclass_is_mapped():
    got, keys = sw.vmap(lambda x: (x * x, sw.dispatch_keys(x)), out_axes=(1, None))(Both(X, X + 1))
    assert_equal((got.left, got.right), (X.T**2, (X.T + 1) ** 2))
    assert keys == KeySet("CPU", "Subclass", "Vmap")


def test_the_included_keys_are_returned():
    compiled, counter = counted(lambda x: (np.sin(x + 1), sw.included_keys()))
    assert_equal(compiled(X)[0], np.sin(X + 1))
    assert compiled(X)[1] == sw.included_keys() == KeySet()
    assert counter.frame_count == 1


def test_a_branch_on_keys_folds_away():
    def f(x):
        keys = (sw.included_keys() | sw.dispatch_keys(x)) - sw.excluded_keys()
        if keys.highest() == "Vmap":
            return np.sin(x + 1)
        return np.sin(x - 1)

    compiled, counter = counted(f)
    assert_equal(compiled(X), np.sin(X - 1))
    assert_expected_inline(
        str(counter.graphs[0]),
        """\
module {
  func.func @f(%arg0: tensor<2x3xf32>) -> tensor<2x3xf32> {
    %0 = "sw.constant"() {value = 1.000000e+00 : f32} : () -> f32
    %1 = "sw.broadcast"(%0) {axes = []} : (f32) -> tensor<2x3xf32>
    %2 = "sw.sub"(%arg0, %1) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
    %3 = "sw.sin"(%2) : (tensor<2x3xf32>) -> tensor<2x3xf32>
    return %3 : tensor<2x3xf32>
  }
}
""",
    )
    assert_equal(sw.vmap(f)(X), np.sin(X + 1))


def test_every_operation_on_a_set_folds():
    def f(x, keys):
        own = sw.dispatch_keys(x)
        tests = own == keys, own != keys, bool(own & keys), not own - keys, "CPU" in keys, "Grad" not in keys
        return tests, own | KeySet("Grad"), list(keys), [key.lower() for key in keys], repr(keys), {own: 1}.get(keys)

    for keys in (KeySet("CPU"), KeySet("Grad", "CUDA")):
        assert sw.compile(f, fullgraph=True)(X, keys) == f(X, keys)


def test_a_set_that_is_passed_in_is_guarded_by_value():
    def f(x, keys):
        return np.sin(x + 1) if keys.has("CPU") else np.sin(x - 1)

    compiled, counter = counted(f)
    assert_equal(compiled(X, sw.dispatch_keys(X)), np.sin(X + 1))
    assert counter.frame_count == 1
    assert_equal(compiled(X * 2, sw.dispatch_keys(X * 2)), np.sin(X * 2 + 1))
    assert_equal(compiled(X, pickle.loads(pickle.dumps(KeySet("CPU")))), np.sin(X + 1))
    assert counter.frame_count == 1
    assert_equal(compiled(X, sw.dispatch_keys(Elsewhere(X))), np.sin(X - 1))
    assert counter.frame_count == 2


def test_the_current_transform_is_a_constant():
    def square_and_add(x, y):
        transform = sw.current_transform()
        if transform.kind == "vmap":
            return (x**2 + y) * transform.level
        return x**2 * transform.level

    compiled, counter = counted(lambda x, y: sw.vmap(square_and_add)(x, y))
    assert_equal(compiled(np.array([1, 2, 3, 4]), np.array([10, 20, 30, 40])), np.array([11, 24, 39, 56]))
    assert counter.frame_count == 1
    assert_equal(compiled(np.array([1, 2, 3, 1]), np.array([10, 20, 30, 10])), np.array([11, 24, 39, 11]))
    assert counter.frame_count == 1
    assert "scf." not in str(counter.graphs[0])
    assert sw.grad(square_and_add)(3.0, 1.0) == 6.0


def state():
    return sw.current_transform(), sw.included_keys(), sw.excluded_keys()


@pytest.mark.parametrize("wrap", [lambda f: f, sw.compile(fullgraph=True)], ids=["plain", "compiled"])
def test_nested_transforms(wrap):
    def element(x):
        return sw.grad(lambda y: (y * y, state()), has_aux=True)(x)[1], state()

    inner, outer, outside = wrap(lambda x: (*sw.vmap(element, out_axes=None)(x), state()))(X[0])
    assert inner == (("grad", 2), KeySet("Vmap", "Grad"), KeySet("Vmap"))
    assert outer == (("vmap", 1), KeySet("Vmap"), KeySet())
    assert outside == (None, KeySet(), KeySet())
    assert (inner[0].kind, inner[0].level) == ("grad", 2)


def test_a_compiled_function_is_guarded_on_the_transforms_around_it():
    compiled, counter = counted(lambda x: x + 1 if sw.current_transform() is None else x - 1)
    assert_equal(compiled(X[0]), X[0] + 1)
    # An int this large leaves the loop over elements to Python, which calls `compiled` for each.
    assert_equal(sw.vmap(lambda row, n: compiled(row) if int(n) * 2**62 else row)(X, np.array([4, 8])), X - 1)
    assert_equal(compiled(X[0]), X[0] + 1)
    assert counter.frame_count == 2


def test_the_device_key_chooses_the_backend(monkeypatch):
    counter = CompileCounter()
    monkeypatch.setitem(session.BACKENDS, "CPU", counter)
    assert_equal(sw.compile(lambda x: x + 1)(X), X + 1)
    assert [graph.keys for graph in counter.graphs] == [KeySet("CPU")]


def test_the_transform_keys_choose_the_rules(monkeypatch):
    chosen, resolve = [], resolve_transforms.resolve_transforms
    monkeypatch.setattr(
        resolve_transforms, "resolve_transforms", lambda module, keys: chosen.append(keys) or resolve(module, keys)
    )
    for function in (lambda x: x + 1, sw.vmap(np.sum), sw.vmap(sw.grad(np.sum))):
        assert "begin_" not in sw.compile(function, fullgraph=True).lower(X).ir("sw")
    assert chosen == [KeySet(), KeySet("Vmap"), KeySet("Vmap", "Grad")]
