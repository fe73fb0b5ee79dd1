"""NumPy's functions, which are made of primitives, have the right derivatives: also where they have a special case."""

import math

import numpy as np
import pytest
import scipy.special
from differences import assert_close, check_gradient, check_two_orders, numerical_gradient, summed, uniform

import stepwell as sw

V, W, M = uniform(5), uniform(5, seed=1), uniform(3, 3)
ZEROS, STEPS = np.zeros(3), np.array([-2.0, 0.0, 1.0, 3.0])

ORDINARY = {
    "moments": (lambda m: (m.mean(0), m.var(1, ddof=1), m.std(), np.ptp(m), np.average(m, 0, m[0] ** 2)), M),
    "covariance": (lambda m: (np.cov(m), np.corrcoef(m)[0, 1:]), uniform(3, 4)),
    "order": (lambda v: (np.median(v), np.quantile(v, 0.3), np.partition(v, 2)[2], np.unique(v)), V),
    "quantile level": (lambda v, q: np.quantile(v, q), V, 0.3),
    "nan functions": (lambda v: [f(np.where(v > 0.5, np.nan, v)) for f in (np.nansum, np.nanmax, np.nanstd)], V),
    "products": (lambda m, v: (np.einsum("ij,jk,k", m, m, v[:3]), np.kron(v, v), np.cross(m[0], m[1])), M, V),
    "convolution": (lambda v, w: (np.convolve(v, w[:3]), np.correlate(v, w, "same"), np.polyval(v, w)), V, W),
    "norms": (lambda m: [np.linalg.norm(m, order, axis=0) for order in (None, 1, 3, np.inf)], M),
    "differences": (lambda v, w: (np.diff(v, 2), np.gradient(v, w[0]), np.trapezoid(v, w)), V, W),
    "joining": (lambda v, w: (np.stack([v, w], 1), np.append(v, w[0]), np.array([v[1], 2.0, w[2]])), V, W),
    "repeating": (lambda v: (np.tile(v, 2), np.repeat(v, [1, 0, 2, 3, 1]), np.meshgrid(v, v[:2])), V),
    "padding": (lambda v: [np.pad(v, 2, mode) for mode in ("constant", "edge", "reflect", "wrap")], V),
    "matrices": (lambda m: (np.triu(m), np.diag(m[0]), np.trace(m), np.rot90(m), np.roll(m, 1, 0)), M),
    "windows": (lambda v: np.lib.stride_tricks.sliding_window_view(v, 3).max(1), V),
    "taking": (lambda m: (np.take_along_axis(m, m.argsort(0), 0), m[m > 0], m.take([8, 0, 8])), M),
    "choosing": (lambda v, w: (np.clip(v, w - 0.3, 0.5), np.select([v > 0], [w], v[0]), np.fmax(v, w)), V, W),
    "counting": (lambda v: (np.bincount([0, 2, 2, 1, 0], v), np.histogram(W, 3, weights=v)[0]), V),
    "ranges": (lambda a, b: (np.linspace(a, b, 4), np.arange(a, 2.0, b), np.logspace(a, b, 3)), 0.1, 0.7),
    "interpolation": (lambda v, knots, heights: np.interp(v * 4, knots, heights), V, STEPS, W[:4]),
    "softmax": (lambda m: (scipy.special.softmax(m, 1), scipy.special.log_softmax(m), scipy.special.logsumexp(m)), M),
    "probabilities": (lambda v: (scipy.special.ndtr(v), scipy.special.logit(v / 2 + 0.5)), V),
    "rounding": (lambda v, w: (np.round(v, 1) * v, np.divmod(v * 5, w), np.heaviside(v, w), np.deg2rad(v)), V, W),
    "bits": (lambda v: (np.ldexp(v, 3), np.frexp(v)[0], np.nextafter(v, 5), np.spacing(v), np.modf(v * 3)), V),
    "math": (lambda a, b: (math.hypot(a, b, 1), math.log(a, b), a**b, math.ldexp(a, 2), a % b, round(a, 1)), 0.93, 0.7),
}

# Smooth at these points, but computed there by a special case.
SPECIAL = {
    "logaddexp of equals": (lambda x: (np.logaddexp(0, x), np.logaddexp2(x, x[::-1] * 2)), ZEROS),
    "logaddexp of minus infinity": (lambda x: np.logaddexp(x, -np.inf) ** 2, V),
    "logsumexp of equals": (scipy.special.logsumexp, ZEROS),
    "softmax of equals": (lambda x: (scipy.special.softmax(x), scipy.special.log_softmax(x)), ZEROS),
    "exponent one half": (lambda x, y: x**y, np.abs(V) + 0.1, np.float64(0.5)),
    "whole exponents": (lambda x, y: x**y, np.abs(STEPS) + 0.5, STEPS),
    "exponent two, in Python": (lambda x, y: (x**y, (V * V) ** y), 1.5, 2.0),
    "powers of zero": (lambda x: [x**n for n in (0, 1, 2, 3, 5)] + [x ** np.arange(3)], ZEROS),
    "zero to a power": (lambda y: ZEROS**y, np.array([1.0, 2.0, 0.5])),
    "zeros in a product": (lambda m: (m.prod(1), m.cumprod(1)), np.array([[0.0, 2, 3], [0, 0, 3], [0, 0, 0]])),
    "hypot on an axis": (np.hypot, STEPS, STEPS[::-1].copy()),
    "sinc": (np.sinc, np.array([0.0, 1e-9, 0.3, 0.33, -2.0])),
    "xlogy of zero": (scipy.special.xlogy, STEPS, np.abs(STEPS) + 0.5),
    "expit far out": (scipy.special.expit, np.array([-1000.0, -0.0, 0.0, 1000.0])),
    "interp at a knot": (lambda x: np.interp(x, STEPS, 3 * STEPS) ** 2, STEPS[1:3]),
    "linspace of no length": (lambda a, b: np.linspace(a, b, 4) ** 2, 0.5, 0.5),
    "ldexp of zero": (lambda x: np.ldexp(x, 3) ** 2, STEPS),
}

HOLOMORPHIC = """
    sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh reciprocal
""".split()  # noqa: SIM905
# Off the branch cuts, but on both axes.
POINTS = np.array([0.3 + 0.4j, -1.2 - 0.7j, -0.4 + 2j, 0.5, 0.6j, -0.6j])


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_points(name):
    function, *args = ORDINARY[name]
    check_gradient(summed(function), *args)


@pytest.mark.parametrize("name", SPECIAL)
def test_special_points(name):
    function, *args = SPECIAL[name]
    check_two_orders(summed(function), *args)


@pytest.mark.parametrize("name", HOLOMORPHIC)
def test_complex_functions(name):
    function, z = summed(getattr(np, name)), POINTS + 1 if name == "acosh" else POINTS
    assert_close(sw.grad(function)(z), numerical_gradient(function, [z], 0))


def test_complex_arithmetic():
    def function(z, w):
        return z / w, z**w, z**-2, abs(z), np.angle(z), np.sign(z), z.conj() @ w, z.prod(), z.cumprod(), z.var()

    check_gradient(summed(function), POINTS, POINTS[::-1].copy())


def test_second_derivatives_of_complex_functions():
    check_two_orders(summed(lambda z: (np.exp(z), z**1, z**2)), np.array([0, 0.5, 0.5j]))


def test_writes_to_the_parts_of_a_complex_array():
    def function(z, v):
        z.imag[1:] = v * z.real[:-1]
        z.view(np.float64)[::3] *= v[0]
        return z * z

    check_gradient(summed(function), POINTS, V)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: np.maximum(x, 1.0), [0.0, 1.0, 2.0], [0, 0.5, 1]),
        (lambda x: np.minimum(x, x), [1.0], [1]),
        (np.max, [2.0, 1.0, 2.0, 2.0], [1 / 3, 0, 1 / 3, 1 / 3]),
        (np.min, [-np.inf, 1.0, -np.inf], [0.5, 0, 0.5]),
        (lambda x: (x * 0.1 + 0.3).max(), [0.7, 0.2], [0.1, 0]),
        (np.abs, [-1.0, 0.0], [-1, 1]),
        (np.sign, [-1.0, 0.0], [0, 0]),
        (lambda x: x % 2.0, [0.0, 4.0, -2.0], [1, 1, 1]),
        (lambda x: np.modf(x)[0], [-2.0, 0.0, 2.0], [1, 1, 1]),
        (lambda x: np.array(round(float(x[0]), 1)), [0.15], [0]),
        (lambda x: ((x + 0j) ** np.array([0, 1, 2, 2.5])).real, [0.0] * 4, [0, 1, 0, 0]),
        (np.sqrt, [0.0], [np.inf]),
        (
            lambda x: np.linalg.norm(x) ** 2 + np.linalg.norm(x, 3) + np.std(x) ** 2 + np.std(x) + x[0],
            [0.0] * 2,
            [1, 0],
        ),
        (np.arcsinh, [1e200], [1e-200]),
        (lambda x: np.arctan2(x, 1e200), [1e200], [0.5e-200]),
    ],
)
def test_kinks_jumps_and_extremes(function, x, expected):
    np.testing.assert_allclose(sw.grad(lambda x: function(x).sum())(np.array(x)), expected, rtol=1e-14)


def by_where(x):
    return np.where(x > 0, x * np.log(x) + np.sqrt(x) / x, x * x)


def by_mask(x):
    y = x * np.log(x) + np.sqrt(x) / x
    return y[x > 0], x[x <= 0] ** 2


def by_overwriting(x):
    y = x * np.log(x) + np.sqrt(x) / x
    y[:2] = x[:2] ** 2
    return y


@pytest.mark.parametrize("function", [by_where, by_mask, by_overwriting])
def test_nan_in_what_is_not_used_does_not_spread(function):
    check_two_orders(summed(function), np.array([-2.0, -0.5, 1.0, 3.0]))
    assert_close(sw.grad(summed(function))(STEPS)[1], 0.0)


def test_rows_of_nan_that_are_not_used_do_not_spread_through_a_product():
    data = uniform(4, 3)
    data[2, 1] = np.nan
    is_known = ~np.isnan(data).any(1)
    check_two_orders(lambda m: np.where(is_known[:, None], np.tanh(data @ m), 0).sum(), M)
    check_gradient(lambda v: np.where(is_known, (v @ data.T) ** 2, 0).sum(), V[:3])
    assert np.isnan(sw.grad(lambda m: np.where(~is_known[:, None], data @ m, 0).sum())(M)[1]).all()
