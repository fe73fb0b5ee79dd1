"""First and second derivatives against mpmath, where a naive formula cancels, overflows or underflows."""

import functools

import mpmath
import numpy as np
import pytest
import scipy.special

import stepwell as sw

mp = mpmath.mp.clone()
# Enough for a second difference that is 1e-320 of the value.
mp.dps = 420

SMALL = [1e-30, 1e-12, 1e-4, 0.3]
LARGE = [3.0, 1e5, 1e11, 2e19, 1e30, 1e100, 2e154, 1e300]
DECAYING = [0.0, *SMALL, 2.0, 9.5, 20.0, 40.0, 80.0, 300.0, 700.0, 1e4]
INSIDE = [0.0, *SMALL, 1 - 2.0**-20]


def both(points):
    return [*points, *(-x for x in points)]


# The function, mpmath's, and points.
REAL = {
    "tanh": (np.tanh, mp.tanh, both(DECAYING)),
    "arctan": (np.arctan, mp.atan, both(SMALL + LARGE)),
    "arcsinh": (np.arcsinh, mp.asinh, both(SMALL + LARGE)),
    "arccosh": (np.arccosh, mp.acosh, [1 + 2.0**-20, *LARGE]),
    "arcsin": (np.arcsin, mp.asin, both(INSIDE)),
    "arctanh": (np.arctanh, mp.atanh, both(INSIDE)),
    "log10": (np.log10, mp.log10, [*SMALL, *LARGE, 3e38, 1.7e308]),
    "reciprocal": (lambda x: 1 / x, lambda x: 1 / x, both(SMALL + LARGE)),
    "power": (lambda x: x**-1.25, lambda x: x**-1.25, SMALL + LARGE),
    "expit": (scipy.special.expit, lambda x: 1 / (1 + mp.exp(-x)), both(DECAYING)),
    "logaddexp": (lambda x: np.logaddexp(x, 0), lambda x: mp.log1p(mp.exp(x)), both(DECAYING)),
    "logaddexp2": (lambda x: np.logaddexp2(0, x), lambda x: mp.log(1 + 2**x, 2), both(DECAYING)),
    "logsumexp": (
        lambda x: scipy.special.logsumexp(np.stack([x, x * 0]), 0),
        lambda x: mp.log1p(mp.exp(x)),
        both(DECAYING),
    ),
    "hypot": (lambda x: np.hypot(x, 1), lambda x: mp.hypot(x, 1), both(SMALL + LARGE)),
    "magnitude": (lambda x: abs(x * 1j + 2.0**-60), lambda x: mp.hypot(x, 2.0**-60), both(SMALL + LARGE)),
    "arctan2 by y": (lambda x: np.arctan2(x, -1), lambda x: mp.atan2(x, -1), both(SMALL + LARGE)),
    "arctan2 by x": (lambda x: np.arctan2(1, x), lambda x: mp.atan2(1, x), both(SMALL + LARGE)),
}

NEAR, FAR = [1e-20 + 2e-20j, 0.3 - 0.4j], [-2 + 3j, 1e9 + 1j, -1 - 1e9j, 3e100 + 1e100j, -1e200 + 1e200j]
STEEP = [*NEAR, 30 + 1j, -300 + 2j, 1 + 30j, 2 - 300j]
COMPLEX = {
    **{name: (getattr(mp, name), STEEP) for name in ("expm1", "cos", "tan")},
    **{name: (getattr(mp, name), NEAR + FAR) for name in ("asin", "acosh", "atanh", "sqrt", "log")},
}


@functools.cache
def exact(function, x):
    """The first two derivatives, by central differences."""
    x = mp.mpmathify(x)
    step = (abs(x) or 1) * mp.mpf(10) ** -20
    below, middle, above = function(x - step), function(x), function(x + step)
    return (above - below) / (2 * step), (above - 2 * middle + below) / step**2


def assert_accurate(got, function, points, order):
    limits = np.finfo(got.dtype)
    for found, x in zip(got.tolist(), points.tolist(), strict=True):
        expected = exact(function, x)[order - 1]
        if abs(expected) < float(limits.max) / 4:
            # A step of 1e-20 leaves an error of 1e-40 where the derivative is exactly 0.
            floor = 1e-38 if x == 0 else 16 * float(limits.smallest_subnormal)
            assert abs(found - expected) <= 32 * float(limits.eps) * abs(expected) + floor, (
                x,
                order,
                found,
                complex(expected),
            )


def two_orders(function, *points):
    first = sw.grad(lambda x: function(x).real.sum())
    second = sw.grad(lambda x: first(x).real.sum())
    return sw.compile(lambda points: [(first(x), second(x)) for x in points], fullgraph=True)(points)


@pytest.mark.parametrize("name", REAL)
def test_real_functions(name):
    function, reference, points = REAL[name]
    arrays = [np.array([x for x in points if abs(x) < float(np.finfo(dtype).max)], dtype) for dtype in "fd"]
    for x, derivatives in zip(arrays, two_orders(function, *arrays), strict=True):
        for order, got in enumerate(derivatives, 1):
            assert got.dtype == x.dtype
            assert_accurate(got, reference, x, order)


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_functions(name):
    reference, z = COMPLEX[name][0], np.array(COMPLEX[name][1])
    for order, got in enumerate(two_orders(getattr(np, name), z)[0], 1):
        assert_accurate(got, reference, z, order)


def test_a_large_cotangent_meets_a_slope_that_is_out_of_range():
    x = np.float32([1e25, -1e30])
    got = sw.grad(lambda x: (np.arctan(x) * np.float32(1e30)).sum())(x)
    np.testing.assert_allclose(got, [1e-20, 1e-30], rtol=1e-6)


def test_slopes_at_infinity():
    assert sw.grad(lambda x: (np.tanh(x) + np.arctan(x) + np.arcsinh(x)).sum())(
        np.array([np.inf, -np.inf])
    ).tolist() == [0, 0]


LENGTHS = {
    "norm": (lambda x: np.linalg.norm(x, axis=1), [0.6, -0.8]),
    "vector_norm": (lambda x: np.linalg.vector_norm(x, axis=1, keepdims=True), [0.6, -0.8]),
    "order 3": (lambda x: np.linalg.norm(x, 3, axis=1), np.array([9, -16]) / 91 ** (2 / 3)),
    "hypot": (lambda x: np.hypot(x[:, 0], x[:, 1]), [0.6, -0.8]),
    "std": (lambda x: x.std(1), [0.5, -0.5]),
}


@pytest.mark.parametrize("name", LENGTHS)
def test_the_slope_of_a_length_is_the_same_at_every_scale(name):
    function, expected = LENGTHS[name]
    gradient = sw.grad(lambda x: function(x).sum())
    arrays = [
        np.ldexp(np.array([3, -4], dtype), np.array(powers)[:, None])
        for dtype, powers in [("f", [-145, -80, 0, 70, 125]), ("d", [-1070, -600, 0, 520, 1021])]
    ]
    for got in sw.compile(lambda arrays: [gradient(x) for x in arrays], fullgraph=True)(arrays):
        np.testing.assert_allclose(got, np.tile(expected, (5, 1)), rtol=8 * np.finfo(got.dtype).eps)
