"""Special functions of `float64` values, as vector code: every case is computed, and one is selected.

`grad` differentiates these formulas as they are.
"""

import itertools
import math
from collections.abc import Sequence

from ...tracing.value import Value, apply, select
from . import special_coefficients as fits
from .kernels import with_derivative_of

# From here on, the asymptotic series of `gammaln` and `digamma` are accurate.
_ASYMPTOTIC = 10
_BESSEL_SERIES_END = 8
_I0_SERIES = [1 / math.factorial(k) ** 2 for k in range(24)]


def polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """The lowest power comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _log(x: Value) -> Value:
    return apply("log", x)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & apply("floor", x).eq(x)


def gammaln(x: Value) -> Value:
    size = abs(x)
    whole = apply("rint", size)
    # The recurrence leads to the nearest point of [1.5, 2.5], which is 2 + t.
    t, is_large, factor = size - whole, whole >= _ASYMPTOTIC, select(whole < 1, size * (size + 1), size.full(1))
    for k in range(2, _ASYMPTOTIC - 1):
        factor = select(whole > k, factor * (t + k), factor)
    logarithm = _log(select(is_large | whole.eq(1), size, factor))
    small = t * polynomial(t, fits.LGAMMA) + select(whole < 2, -logarithm, logarithm)
    inverse = 1 / size
    rest = inverse * polynomial(inverse * inverse, fits.STIRLING) + (math.log(2 * math.pi) - 1) / 2
    positive = select(is_large, (size - 0.5) * (logarithm - 1) + rest, small)
    # Near 0, the product of x and the sine would underflow.
    sine = abs(apply("sin", t * math.pi))
    reflected = select(size < 2.0**-60, positive, _log(math.pi / (sine * size)) - positive)
    is_infinite = _is_pole(x) | inverse.eq(math.inf)  # As in SciPy, where the gamma function itself overflows.
    return select(abs(x).eq(math.inf), x, select(is_infinite, math.inf, select(x < 0, reflected, positive)))


def digamma(x: Value) -> Value:
    y = select(x < 0, 1 - x, x)
    whole = apply("floor", y)
    # The recurrence leads to [1, 2). Its fractions are summed over one denominator.
    near, numerator, denominator = y - (whole - 1), select(whole < 1, -1, y.full(0)), select(whole < 1, y, 1)
    for k in range(_ASYMPTOTIC - 2):
        is_passed, term = whole > k + 1, near + k
        numerator = select(is_passed, numerator * term + denominator, numerator)
        denominator = select(is_passed, denominator * term, denominator)
    from_root = near - fits.DIGAMMA_ROOT[0] - fits.DIGAMMA_ROOT[1]
    small = from_root * polynomial(near - 1.5, fits.DIGAMMA) + numerator / denominator
    inverse = 1 / y
    large = _log(y) - inverse * (0.5 + inverse * polynomial(inverse * inverse, fits.DIGAMMA_TAIL))
    positive = select(y < _ASYMPTOTIC, small, large)
    reflected = positive - math.pi / apply("tan", (x - apply("rint", x)) * math.pi)
    return select(x < 0, select(_is_pole(x), math.nan, reflected), positive)


def ndtri(p: Value) -> Value:
    w = -_log(p * (1 - p) * 4)
    is_central, is_tail, root = w < 6.25, w > 16, apply("sqrt", w)
    t = select(is_central, w - 3.125, select(is_tail, _log(w) - 4.75, root - 3.25))
    rows = itertools.zip_longest(fits.NDTRI, fits.NDTRI_MIDDLE, fits.NDTRI_TAIL, fillvalue=0.0)
    ratio = polynomial(t, [select(is_central, a, select(is_tail, c, t.full(b))) for a, b, c in rows])
    x = (p + p - 1) * select(w.eq(math.inf), w, select(is_tail, ratio * root, ratio))
    return with_derivative_of(x, lambda: _normal_quantile_formula(p, x))


def _normal_quantile_formula(p: Value, x: Value) -> Value:
    """The slope is the reciprocal of the density. Only higher derivatives come from the polynomials."""
    return apply("slope", p, apply("exp", x * x * 0.5) * math.sqrt(2 * math.pi))


def i0(x: Value) -> Value:
    size = abs(x)
    large = apply("exp", size) * (polynomial(16 / size - 1, fits.I0) / apply("sqrt", size))
    return select(size <= _BESSEL_SERIES_END, polynomial(x * x * 0.25, _I0_SERIES), large)


def j0(x: Value) -> Value:
    size, square = abs(x), x * x
    t, cosine, sine = 128 / square - 1, apply("cos", size), apply("sin", size)
    waves = polynomial(t, fits.J0_P) * (cosine + sine) - polynomial(t, fits.J0_Q) / size * (sine - cosine)
    small = 1 + square * polynomial(square * (1 / 32) - 1, fits.J0)
    return select(size <= _BESSEL_SERIES_END, small, waves / (apply("sqrt", size) * math.sqrt(math.pi)))
