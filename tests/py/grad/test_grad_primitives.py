"""Every primitive is either differentiated as finite differences say, or known to have no slope."""

import numpy as np
import pytest
import scipy.special
from differences import check_gradient, check_tangent, check_two_orders, summed, uniform

import stepwell as sw
from stepwell.dialects import PRIMITIVES
from stepwell.dialects.derivatives import RULE_OPS
from stepwell.dialects.elementwise import TRANSCENDENTALS
from stepwell.passes.sw.autodiff import rules

X, Y = uniform(2, 3, low=-0.9, high=0.9), uniform(2, 3, low=-2, high=2, seed=1)
POSITIVE = np.abs(X) + 0.05
ORDER = np.array([2, 0, 2, 1])


def write(x, y):
    x[:, 1:] = y[:, :-1] * x[:, :-1]
    return x * x


def scatter(x, y):
    x[0, ORDER] = y.ravel()[:4] * x[1, ORDER]
    np.add.at(x[1], ORDER, y.ravel()[2:])
    np.multiply.at(x[0], ORDER, y.ravel()[1:5])
    np.maximum.at(x[1], ORDER, y.ravel()[:4])
    return x


def taught_sine(x):
    return np.sin(x)


sw.teach(taught_sine, gradient=lambda x: np.cos(x))


def _transcendental(name):
    function = getattr(scipy.special if "erf" in name else np, name)
    return function, POSITIVE + 1 if name == "acosh" else POSITIVE if name.startswith("log") else X


# For each primitive, a function that uses it on differentiated values, and its arguments.
CASES = {
    **{name: _transcendental(name) for name in TRANSCENDENTALS},
    "neg": (lambda x: -x * x, X),
    "abs": (lambda x: abs(x) * x, X),
    "sqrt": (np.sqrt, POSITIVE),
    "add": (lambda x, y: (x + y) * x, X, Y),
    "sub": (lambda x, y: (x - y) * x, X, Y),
    "mul": (np.multiply, X, Y),
    "fma": (lambda x, y: ((x + 1j * y) * (y - 2j * x * y)).real, X, Y),
    "div": (np.divide, X, Y),
    "rem": (lambda x, y: np.fmod(x * 7, y) * x, X, Y),
    "max": (lambda x, y: np.maximum(x, y) * x, X, Y),
    "min": (lambda x, y: np.minimum(x, y) * x, X, Y),
    "copysign": (lambda x, y: np.copysign(x, y) * x, X, Y),
    "pow": (np.power, POSITIVE, Y),
    "atan2": (np.arctan2, X, Y),
    "select": (lambda x, y: np.where(x > 0, x * y, y * y), X, Y),
    "cast": (lambda x: (x * 3).astype(np.int64) * x * x, X),
    "bitcast": (lambda x: np.nextafter(x, 9) ** 2, X),
    "surrogate": (np.logaddexp, X, Y),
    "slope": (lambda x: taught_sine(x), X),
    "root": (lambda x, y: np.hypot(x, y) ** 3, X, Y),
    "broadcast": (lambda x, y: x[:, :1] * y[0] * x[1, 2], X, Y),
    "reshape": (lambda x, y: (x * y).reshape(3, 2) ** 2, X, Y),
    "transpose": (lambda x, y: (x[:, :, None] * y[:, None, :2]).transpose(1, 2, 0) ** 2, X, Y),
    "slice": (lambda x: x[::-1, 1:] * x[:, ::2], X),
    "gather": (lambda x: x[:, ORDER] ** 2, X),
    "reduce": (lambda x: (x.sum(0) ** 2, x.prod(1), x.prod(), x.max(0) ** 2, x.min() ** 2), X),
    "scan": (lambda x: [f.accumulate(x, 1) ** 2 for f in (np.add, np.multiply, np.maximum, np.minimum)], X),
    "matmul": (lambda x, y: (x @ y.T, x.reshape(2, 1, 3) @ y.reshape(2, 3, 1)), X, Y),
    "sort": (lambda x: np.sort(x) ** 2, X),
    "partition": (lambda x: np.partition(x, 1)[:, 1] ** 2, X),
    "read": (write, X, Y),
    "write": (write, X, Y),
    "scatter": (scatter, X, Y),
    "floor": (lambda x: np.floor(x * 3) * x, X),
    "ceil": (lambda x: np.ceil(x * 3) * x, X),
    "trunc": (lambda x: np.trunc(x * 3) * x, X),
    "rint": (lambda x: np.rint(x * 3) * x, X),
    "compare": (lambda x, y: (x > y) * x, X, Y),
    "fft": (lambda x, y: np.fft.fft(x + 1j * y) ** 2, X, Y),
    "argsort": (lambda x: np.argsort(x) * x, X),
    "argpartition": (lambda x: np.argpartition(x, 1)[:, 1:2] * x, X),
}
WITHOUT_FLOAT_OPERANDS = {
    "constant",
    "iota",
    "alloc",
    "check",
    "overflows",
    "popcount",
    "nonzero",
    "and",
    "or",
    "xor",
    "shl",
    "shr",
}


def test_no_primitive_is_forgotten():
    # Calls are inlined, and the markers of inner transforms resolved, before a gradient is taken.
    left = {name for name, primitive in PRIMITIVES.items() if "level" not in primitive.params} - {
        "sw.flat_apply",
        *RULE_OPS,
    }
    assert left == {f"sw.{name}" for name in (*CASES, *WITHOUT_FLOAT_OPERANDS)}
    assert sorted(left) == sorted([*rules.RULES, *rules.MOVES, *rules.FLAT, *rules.ON_BITS])


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    function, *args = CASES[name]
    # A complex product is fused only on a CPU where NumPy's is.
    if name not in ("surrogate", "slope", "root", "fma"):
        assert f'"sw.{name}"' in sw.compile(function, fullgraph=True).lower(*(x.copy() for x in args)).ir("sw")
    check_two_orders(summed(function), *args)
    check_tangent(summed(function), *args)


@pytest.mark.parametrize("name", [name for name in CASES if not PRIMITIVES[f"sw.{name}"].elementwise])
def test_with_symbolic_sizes(name):
    function, *args = CASES[name]
    check_gradient(summed(function), *args, dynamic=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_cast_between_floats_passes_the_gradient_on(dtype):
    x = X.astype(dtype)
    widened = sw.grad(lambda x: (x.astype(np.float64) ** 2).sum())(x)
    narrowed = sw.grad(lambda x: (x.astype(dtype) ** 2).sum())(X)
    np.testing.assert_array_equal(widened, 2 * x, strict=True)
    np.testing.assert_array_equal(narrowed, 2 * x.astype(np.float64), strict=True)
