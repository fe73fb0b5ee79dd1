"""The signatures of `grad`, `value_and_grad` and `vjp`, in plain Python and inside `sw.compile`."""

import collections
import dataclasses
import functools
import math

import numpy as np
import pytest
from differences import assert_close, uniform
from promise import assert_equal

import stepwell as sw

X, Y = np.array([1.0, 2.0, 3.0]), np.array([4.0, 5.0, 7.0])
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: float


sw.tree.register_dataclass(Layer)


@pytest.fixture(params=["plain", "compiled"])
def run(request):
    """Calls a function that uses transforms."""
    return lambda f, *args: (f if request.param == "plain" else sw.compile(f, fullgraph=True))(*args)


def dot(x, y):
    return (x * y).sum()


def test_argnums(run):
    def gradients(x, y):
        return [sw.grad(dot, argnums)(x, y) for argnums in (0, -1, (1, 0), [0], ())]

    assert_equal(run(gradients, X, Y), [Y, X, (X, Y), (Y,), ()])


def test_value_and_aux(run):
    def function(x, *, scale):
        return dot(x, x) * scale, {"twice": x * 2, "name": "aux", "count": 3}

    aux = {"twice": X * 2, "name": "aux", "count": 3}
    assert_equal(run(lambda x: sw.grad(function, has_aux=True)(x, scale=2), X), (X * 4, aux))
    assert_equal(run(lambda x: sw.value_and_grad(function, 0, True)(x, scale=2), X), ((np.float64(28), aux), X * 4))


def test_pytrees(run):
    def function(tree):
        pair, layer = tree["pair"], tree["layers"][0]
        return dot(pair.first, layer.weights) * layer.bias + pair.second

    tree = {"pair": Pair(X, 1.0), "layers": [Layer(Y, 2.0)], "unused": (X, None)}
    found = run(sw.grad(function), tree)
    assert_equal(found["pair"], Pair(Y * 2, np.float64(1)))
    assert_equal(dataclasses.astuple(found["layers"][0]), (X * 2, np.float64(35)))
    assert_equal(found["unused"], (np.zeros(3), None))


@pytest.mark.parametrize(
    "x",
    [np.float32(3), np.array(3.0), X.astype(np.float32), np.asfortranarray(uniform(2, 3)), X[::-2], X.astype("f2")],
    ids=["scalar", "no axes", "float32", "fortran", "strided", "float16"],
)
def test_a_gradient_is_like_its_argument(x):
    gradient = sw.grad(lambda x: np.sum(x * x))(x)
    assert_equal(gradient, np.array(x * 2) if isinstance(x, np.ndarray) else x * 2)
    assert gradient.flags.f_contiguous == (x * 2).flags.f_contiguous


def test_a_tensor_has_a_tensor_for_a_gradient(run):
    gradient = run(sw.grad(lambda x: (x * x).sum()), sw.Tensor(X))
    assert type(gradient) is sw.Tensor
    assert_equal(gradient.numpy(), X * 2)


def test_a_tensor_keeps_its_attributes(run):
    def function(x):
        return (x * getattr(x, "scale", 1.0)).sum()

    x = sw.Tensor(X)
    for scale in (2.0, 3.0):
        x.scale = scale
        assert_equal(run(sw.grad(function), x).numpy(), np.full(3, x.scale))
        assert_equal(run(lambda x: sw.vjp(function, x)[1](1.0)[0], x).numpy(), np.full(3, x.scale))


def test_gradients_are_arrays_of_their_own(run):
    first, second = run(sw.grad(lambda x, y: (x + y).sum(), (0, 1)), X, Y)
    first += 1
    assert_equal([first, second], [np.full(3, 2.0), np.ones(3)])
    assert not np.shares_memory(run(sw.grad(dot), X, Y), Y)


def test_python_floats_change_between_calls(run):
    gradient = sw.grad(lambda x, y: x * x * y if x > 0 else math.sin(x))
    assert [run(gradient, *args) for args in [(1.0, 2.0), (3.0, 5), (-1.0, 2.0)]] == [4, 30, math.cos(-1)]


def test_holomorphic(run):
    assert_close(run(sw.grad(lambda z: z**3, holomorphic=True), 1 + 2j), 3 * (1 + 2j) ** 2)
    assert_close(run(sw.grad(lambda z: abs(z) ** 2), 1 + 2j), 2 - 4j)


def test_the_wrapper_is_named_like_the_function():
    assert sw.grad(dot).__name__ == sw.value_and_grad(dot).__name__ == "dot"


def test_other_callables(run):
    class Model:
        def __init__(self):
            self.weights = Y

        def __call__(self, x):
            return dot(x, self.weights)

    model = Model()
    for function in (model, model.__call__, functools.partial(dot, y=Y), sw.compile(lambda x: dot(x, Y))):
        assert_equal(run(sw.grad(function), X), Y)
    assert run(sw.grad(np.sin), 0.0) == run(sw.grad(math.exp), 0.0) == 1


def test_a_differentiated_argument_is_the_functions_own_copy(run):
    def function(x, y):
        x *= x
        return dot(x, y)

    x = X.copy()
    assert_equal(run(lambda x: sw.grad(function, (0, 1))(x, x), x), (2 * X * X, X * X))
    assert_equal(run(lambda x: sw.grad(function)(x, x), x), 2 * X * X)
    assert_equal(x, X)
    x.flags.writeable = False
    assert_equal(run(sw.grad(function), x, Y), 2 * X * Y)


def test_other_arguments_are_written_once(run):
    def function(x, state):
        state += x * state
        state[0] = state[1] * state[2]
        return dot(state, x)

    state = Y.copy()
    assert_equal(run(sw.grad(function), X, state), np.array([420.0, 165, 154]))
    assert_equal(state, np.array([420.0, 15, 28]))


def test_side_effects_happen_once(run):
    calls = []

    def function(x):
        calls.append(x * 2)
        return dot(x, x)

    for _ in range(2):
        run(sw.grad(function), X)
    assert_equal(calls, [X * 2, X * 2])


def test_what_was_computed_before_is_a_constant(run):
    def function(x):
        square = x * x
        return sw.grad(lambda y: dot(y, square) + dot(x * x, y * y))(x)

    assert_equal(run(function, X), X**2 + 2 * X**3)


def test_an_earlier_gradient_leaves_no_trace_in_an_array(run):
    def function(x):
        store = np.zeros(3)

        def accumulate(y):
            store[:] += y * y
            return dot(store, y)

        return sw.grad(accumulate)(x), sw.grad(accumulate)(x)

    assert_equal(run(function, X), (3 * X**2, 4 * X**2))


def test_closures_do_not_go_stale(run):
    weights, scale, settings = Y.copy(), 1.0, {"power": 1}
    gradient = sw.grad(lambda x: dot(x ** settings["power"], weights) * scale)
    assert_equal(run(gradient, X), Y)
    weights[0] = 0
    assert_equal(run(gradient, X), np.array([0.0, 5, 7]))
    weights, scale = X, 2.0
    assert_equal(run(gradient, X), X * 2)
    settings["power"] = 2
    assert_equal(run(gradient, X), X * X * 4)


def test_closures_of_one_function_are_told_apart():
    def scaled(factor, weights):
        return lambda x, extra=factor: dot(x, weights) * factor + x[0] * extra

    for factor, weights in [(1.0, X), (2.0, Y), (3, X), (1.0, Y)]:
        assert_equal(sw.grad(scaled(factor, weights))(X), (weights + np.eye(3)[0]) * factor)


def test_an_inner_gradient_closes_over_the_outer_variable(run):
    assert run(sw.grad(lambda x: x * sw.grad(lambda y: x + y)(x)), 3.0) == 1
    assert run(sw.grad(lambda x: x * sw.grad(lambda y: x * y * y)(x)), 3.0) == 54


def test_an_inner_gradient_reads_and_writes_an_outer_array(run):
    def outer(x):
        x[0] *= 2

        def inner(y):
            x[1:] *= y[1:]
            return dot(x, y)

        return sw.grad(inner)(x * 3).sum() + x.sum()

    assert_equal(run(sw.grad(outer), X), np.array([4.0, 36, 54]))


def test_third_derivative(run):
    assert_close(run(sw.grad(sw.grad(sw.grad(lambda x: np.sin(x) * x))), 0.5), -3 * math.sin(0.5) - math.cos(0.5) / 2)


def test_the_value_and_aux_of_an_inner_gradient_are_differentiated(run):
    def outer(x):
        (value, aux), slope = sw.value_and_grad(lambda y: (y**3, y**4), has_aux=True)(x)
        return value + aux + slope

    assert run(sw.grad(outer), 2.0) == 12 + 32 + 12


def test_gradients_inside_a_compiled_loop_and_branch():
    def descend(x, steps):
        for _ in range(steps):
            if x[0] > 0.1:
                x -= 0.01 * sw.grad(lambda x: np.cumsum(x * x)[1:].sum() + x.prod())(x)
        return x

    compiled = sw.compile(descend, fullgraph=True)
    assert_close(compiled(X.copy(), 200), descend(X.copy(), 200))
    assert compiled.stats.graphs == 1


def test_vjp(run):
    def function(x, y):
        result, pullback, aux = sw.vjp(
            lambda x, y: ({"a": x * y, "b": x[0], "n": x.argmax()}, "aux"), x, y, has_aux=True
        )
        return result, aux, pullback({"a": x, "b": 2.0, "n": 0}), pullback({"a": y, "b": 0.0, "n": 0})

    result = {"a": X * Y, "b": X[0], "n": np.int64(2)}
    assert_equal(run(function, X, Y), (result, "aux", (X * Y + [2, 0, 0], X * X), (Y * Y, X * Y)))


def test_a_pullback_keeps_what_the_function_saw(run):
    x, weights = X.copy(), Y.copy()
    result, pullback = run(lambda x: sw.vjp(lambda x: np.exp(x) * weights, x), x)
    x[:] = weights[:] = result[:] = 0
    assert_close(pullback(X)[0], np.exp(X) * Y * X)
    assert_close(sw.compile(lambda g: pullback(g)[0], fullgraph=True)(Y), np.exp(X) * Y * Y)


def test_pullbacks_of_one_function_are_told_apart():
    def function(x, steps):
        for _ in range(int(steps)):
            x[1:] *= x[0]
        return x[1:]

    cases = [(size, steps) for size in (2, 3, 4, 1) for steps in (1.0, 3.0)]
    pullbacks = [sw.vjp(function, np.full(size, 2.0), steps)[1] for size, steps in cases]
    for (size, steps), pullback in zip(cases, pullbacks, strict=True):
        assert_close(pullback(np.ones(size - 1))[0], [(size - 1) * steps * 2**steps, *[2**steps] * (size - 1)])


def test_a_pullback_is_differentiated_by_cotangent_primal_and_closure(run):
    def function(x, y, g):
        return sw.vjp(lambda x: x * x * y, x)[1](g)[0].sum()

    assert_equal(run(sw.grad(function, (0, 1, 2)), X, Y, X + 1), (2 * Y * (X + 1), 2 * X * (X + 1), 2 * X * Y))


def test_vjp_of_a_gradient_is_a_hessian_product(run):
    assert_equal(run(lambda x, v: sw.vjp(sw.grad(np.prod), x)[1](v), X, Y), (np.array([29.0, 19, 13]),))


def test_vjp_with_complex_numbers(run):
    assert_close(run(lambda z: sw.vjp(lambda z: z * z, z)[1](z * 1j)[0], X + 1j), 2j * (X + 1j) ** 2)


def test_vjp_writes_to_another_array(run):
    def function(x, log):
        def inner(x):
            log[:] += x
            return log * x

        return sw.vjp(inner, x)[1](x)[0]

    log = Y.copy()
    assert_equal(run(function, X, log), (Y + 2 * X) * X)
    assert_equal(log, X + Y)
