"""Smooth functions whose parts are not smooth: each derivative is right or NaN, and unused elements add nothing."""

import math

import numpy as np
import pytest
import scipy.special

import stepwell as sw

norm = np.linalg.norm
ONES = np.ones(3)


def two_orders(function, x):
    """The gradient, and the Hessian times a vector of ones."""
    first = sw.grad(lambda x: np.sum(function(x)))
    second = sw.grad(lambda x: first(x).sum())
    return sw.compile(lambda x: (first(x), second(x)), fullgraph=True)(np.array(x, float))


def in_a_loop(x):
    total = 0.0
    for i in range(int(x[0]) + 2):
        total += norm(x * (i + 1)) ** 2
    return total


# Each has a zero gradient at the origin, and this product of its Hessian with ones.
SQUARED_LENGTHS = {
    "norm": (lambda x: norm(x) ** 2, 2),
    "product": (lambda x: 0.5 * norm(x) * norm(x), 1),
    "gaussian": (lambda x: np.exp(-((norm(x) / 2) ** 2)), -0.5),
    "fourth power": (lambda x: norm(x) ** 4 + np.square(norm(x)), 2),
    "exponent at run time": (lambda x: norm(x) ** (2 + np.floor(x[0])), 2),
    "rows": (lambda x: norm(x[:, None] * ONES, axis=1, keepdims=True)[1:] ** 2, [0, 6, 6]),
    "vector_norm": (lambda x: np.linalg.vector_norm(x * 1j) ** 2, 2),
    "std": (lambda x: np.std(x * [1, 0, 0]) ** 2 + np.nanstd(x, ddof=1) ** 2, [4 / 9, 0, 0]),
    "hypot": (lambda x: np.hypot(x, 2 * x) ** 2, 10),
    "math": (lambda x: math.hypot(x[0], x[1]) ** 2 + abs(complex(0, x[2])) ** 2, 2),
    "magnitude": (lambda x: abs(x * (1 + 1j)) ** 2, 4),
    "by hand": (lambda x: np.sqrt(x @ x) ** 2, 2),
    "loop": (in_a_loop, 10),
    "mapped": (lambda x: sw.vmap(lambda row: norm(row) ** 2)(x[:, None]), 2),
}


@pytest.mark.parametrize("name", SQUARED_LENGTHS)
def test_a_squared_length_at_the_origin(name):
    function, curvature = SQUARED_LENGTHS[name]
    first, second = two_orders(function, np.zeros(3))
    assert first.tolist() == [0, 0, 0]
    np.testing.assert_allclose(second, curvature * ONES, rtol=1e-14)


@pytest.mark.parametrize(
    "length",
    [norm, lambda x: norm(x[:1], 3), lambda x: np.std(x * [1, 0, 0]), lambda x: np.hypot(x, x), lambda x: abs(x + 0j)],
)
def test_another_function_of_a_length_has_no_false_curvature(length):
    first, second = two_orders(lambda x: np.cos(length(x)), np.zeros(3))
    assert first.tolist() == [0, 0, 0]
    assert np.isnan(second[0])


def written(x):
    y = np.empty(3)
    y[:] = np.sqrt(x)
    y[2] = 1
    return np.cos(y)


def carried(x):
    y = np.sqrt(x[0])
    for _ in range(int(x[1])):
        y = np.cos(y)
    return y


# At x[0] == 0, the slope of each is finite and not 0, but the chain rule meets 0 times infinity.
INDETERMINATE = {
    "where": lambda x: np.where(x < 1, np.cos(np.sqrt(x)), 0),
    "sliced": lambda x: np.exp(np.log(x))[:2],
    "gathered": lambda x: (np.cbrt(x) ** 3)[[0, 0]],
    "cancelled": lambda x: (np.exp(np.sqrt(x)) - np.sqrt(x))[:2],
    "overflowed": lambda x: np.log(1 + np.exp(x + 1000))[:2],
    "written": written,
    "carried": carried,
    "length": lambda x: np.cos(norm(np.sqrt(x[:1]))),
    "complex sign": lambda x: (np.sign(x + 0j) * abs(x + 0j)).real,
}


@pytest.mark.parametrize("name", INDETERMINATE)
def test_zero_times_infinity_is_nan_where_it_is_used(name):
    gradient = sw.compile(sw.grad(lambda x: np.sum(INDETERMINATE[name](x))), fullgraph=True)
    first, *others = gradient(np.array([0.0, 2.0, 0.0]))
    assert np.isnan(first)
    assert others[1] == 0 or name in ("where", "complex sign")


def broadcast_of_written(x):
    y = np.sqrt(x)
    y[1] += 1
    return np.broadcast_to(y, (2, 3))[:, 1:]


def scattered(x):
    y = np.zeros(3)
    y[[1, 1, 2]] = np.sqrt(x)
    return y


def replaced_in_a_loop(x):
    y = np.sqrt(x[0])
    for i in range(1, int(x[2])):
        y = np.sqrt(x[i % 2 + 1])
    return y


UNUSED = {
    "maximum": lambda x: np.fmax(np.sqrt(x), 0.5),
    "row": lambda x: (np.sqrt(x)[:, None] * ONES)[1:],
    "column sum": lambda x: np.log(x[:, None] * ONES).sum(1)[1:],
    "cumsum": lambda x: np.cumsum(np.sqrt(x[::-1]))[:2],
    "matmul": lambda x: (np.sqrt(x[:, None] * ONES) @ np.eye(3))[1:],
    "broadcast": broadcast_of_written,
    "scattered": scattered,
    "loop": replaced_in_a_loop,
    "zero weight": lambda x: (np.sqrt(x) * (x > 0))[:2],
}


@pytest.mark.parametrize("name", UNUSED)
def test_an_unused_element_adds_nothing(name):
    for x in ([0.0, 1.0, 4.0], [-1.0, 1.0, 4.0]):
        for derivative in two_orders(UNUSED[name], x):
            assert derivative[0] == 0
            assert np.isfinite(derivative).all()


def test_a_zero_cotangent_leaves_its_element_unused():
    _, pullback = sw.vjp(np.sqrt, np.array([0.0, 4.0]))
    assert pullback(np.array([0.0, 1.0]))[0].tolist() == [0, 0.25]
    _, pullback = sw.vjp(np.sqrt, np.array([1.0, 4.0]))
    assert sw.grad(lambda v: pullback(v)[0].sum())(np.zeros(2)).tolist() == [0.5, 0.25]


def softplus_tail(x):
    return np.log1p(np.exp(-abs(x)))


def sigmoid(x):
    decay = np.exp(-abs(x))
    return np.where(x > 0, 1 / (1 + decay), decay / (1 + decay))


# The first two derivatives at 0.
CANCELLING = {
    "softplus": (lambda x: np.maximum(x, 0) + softplus_tail(x), 0.5, 0.25),
    "softplus by where": (lambda x: np.where(x > 0, x, 0) + softplus_tail(x), 0.5, 0.25),
    "softplus by a mask": (lambda x: x * (x > 0) + softplus_tail(-x), 0.5, 0.25),
    "log sigmoid": (lambda x: -np.clip(-x, 0, None) - softplus_tail(x), 0.5, -0.25),
    "logaddexp": (lambda x: np.maximum(2 * x, x) + softplus_tail(x - 2 * x), 1.5, 0.25),
    "sigmoid": (sigmoid, 0.25, 0),
    "halves of a parabola": (lambda x: np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2, 0, 2),
    "odd extension": (lambda x: 2 * np.sign(x) * np.tanh(abs(x)), 2, 0),
    "squared root": (lambda x: np.sqrt(x) ** 2, 1, 0),
    "a tie that is alone": (lambda x: np.maximum(x, 0) + np.logaddexp(x, 0), 1, 0.25),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_singularities_that_cancel(name):
    function, *expected = CANCELLING[name]
    np.testing.assert_allclose(two_orders(function, [0.0, -0.0]), np.transpose([expected] * 2), atol=1e-15)


def test_a_complex_power_of_zero():
    first, second = two_orders(lambda x: ((x + 0j) ** np.array([1, 2, 2.5, 1.5])).real, np.zeros(4))
    assert first.tolist() == [1, 0, 0, 0]
    np.testing.assert_array_equal(second, [0, 2, 0, np.nan])


def test_a_determinant_has_no_false_curvature():
    def det(x):
        return np.linalg.det(x[:, None, None] * np.eye(2) + np.array([[[0, 0], [0, 0]], [[1, 0], [0, -1]]]))

    second = sw.compile(sw.grad(lambda x: sw.grad(lambda x: det(x).sum())(x).sum()), fullgraph=True)
    np.testing.assert_array_equal(second(np.array([0.0, 1.0])), [np.nan, 2])


def test_the_curvature_of_a_perfect_correlation():
    line = np.array([-1.0, 0.0, 1.0])
    _, second = two_orders(lambda t: np.corrcoef(line, line + t * [1, -2, 1])[0, 1], [0.0])
    np.testing.assert_allclose(second, [-3])


@pytest.mark.parametrize("weighted", [lambda y, w: (w * y).sum(), lambda y, w: y @ w], ids=["mul", "matmul"])
def test_a_zero_weight_leaves_out_an_infinite_slope(weighted):
    x = np.array([0.0, 1.0])
    assert sw.grad(lambda x, w: weighted(np.minimum(np.sqrt(x), 2), w))(x, x.copy()).tolist() == [0, 0.5]


# Each is x**2, written with a tie at 0.
TIED_SQUARES = {
    "maximum": lambda x: np.maximum(x, -x) ** 2,
    "minimum": lambda x: np.minimum(3 * x + 1, 1 - 3 * x) ** 2 / 9 - np.minimum(x, -x) * 2 / 3,
    "with abs": lambda x: np.maximum(-x, x) * abs(x / 2) * 2,
    "rectified": lambda x: (2 * np.maximum(x, 0) - x) ** 2,
    "reduced": lambda x: np.stack([x, -x]).max(0) ** 2,
    "over two axes": lambda x: (np.array([[1, -1], [-1, 1.0]])[..., None] * x).min((0, 1)) ** 2,
    "range": lambda x: np.ptp(np.stack([x, 2 * x]), axis=0) ** 2,
    "negated": lambda x: (np.stack([x, 0 * x]).max(0) - (-np.stack([x, 0 * x])).max(0)) ** 2,
    "running": lambda x: np.maximum.accumulate(np.stack([x, -x]))[1] ** 2,
}


@pytest.mark.parametrize("name", TIED_SQUARES)
def test_a_tie_has_no_false_curvature(name):
    np.testing.assert_allclose(two_orders(TIED_SQUARES[name], [0.0, 0.5]), [[0, 1], [2, 2]], atol=1e-15)


def test_scaled_kinks_cancel():
    gradient = sw.grad(lambda x: np.maximum(x, -x) - abs(x * 4) / 4 + x)
    assert gradient(0.0) == 1


@pytest.mark.parametrize(
    "function", [lambda x: scipy.special.xlogy(x, x), lambda x: x**x, lambda x: ((x + 0j) ** (x + 0j)).real]
)
def test_an_infinite_slope_behind_a_special_case(function):
    first, second = two_orders(function, [0.0, 1.0])
    assert not first[0] > -np.inf and not second[0] < np.inf
    assert first[1] == 1


def test_a_constant_zero_keeps_its_special_case_flat():
    weights = np.array([0.0, 2.0])
    np.testing.assert_array_equal(two_orders(lambda y: scipy.special.xlogy(weights, y), [0, 1]), [[0, 2], [0, -2]])
    np.testing.assert_array_equal(np.array(two_orders(lambda y: weights**y, [0.5, 1]))[:, 0], [0, 0])


def test_the_mixed_derivative_of_a_power_of_zero():
    assert sw.grad(sw.grad(lambda x, y: np.power(x, y), argnums=1))(0.0, 1.0) == -np.inf


@pytest.mark.parametrize("size", [1e-4, 1.0, 5e4])
def test_the_slope_of_a_length_in_half_precision(size):
    """The sum of squares underflows or overflows, and the direction does not."""

    def lengths(x):
        return sw.grad(norm)(x), sw.grad(lambda x: np.hypot(*x))(x), sw.grad(lambda x: np.std(x * signs))(x) * 2**0.5

    signs = np.array([1, -1], np.float16)
    np.testing.assert_allclose(sw.compile(lengths, fullgraph=True)(np.full(2, size, np.float16)), 0.5**0.5, rtol=2e-3)
