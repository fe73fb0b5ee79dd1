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
# The Bernoulli numbers B(2), B(4)... for the tail of the zeta function's sum, which begins after `_ASYMPTOTIC` terms.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)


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


def _quantile_ratio(w: Value) -> Value:
    """ndtri(p) / (2 p - 1), where w = -log(4 p (1 - p))."""
    is_central, is_tail, root = w < 6.25, w > 16, apply("sqrt", w)
    t = select(is_central, w - 3.125, select(is_tail, _log(w) - 4.75, root - 3.25))
    rows = itertools.zip_longest(fits.NDTRI, fits.NDTRI_MIDDLE, fits.NDTRI_TAIL, fillvalue=0.0)
    ratio = polynomial(t, [select(is_central, a, select(is_tail, c, t.full(b))) for a, b, c in rows])
    return select(w.eq(math.inf), w, select(is_tail, ratio * root, ratio))


def erfinv(y: Value) -> Value:
    return y * (_quantile_ratio(-_log((1 - y) * (1 + y))) * math.sqrt(0.5))


def ndtri(p: Value) -> Value:
    x = (p + p - 1) * _quantile_ratio(-_log(p * (1 - p) * 4))
    return with_derivative_of(x, lambda: _normal_quantile_formula(p, x))


def _normal_quantile_formula(p: Value, x: Value) -> Value:
    """The slope is the reciprocal of the density. Only higher derivatives come from the polynomials."""
    return apply("slope", p, apply("exp", x * x * 0.5) * math.sqrt(2 * math.pi))


def erfcx(x: Value) -> Value:
    size = abs(x)
    positive = polynomial(1 - 8 / (size + 4), fits.ERFCX) * 0.5 / (size + 0.5)
    return select(x < 0, apply("exp", x * x) * 2 - positive, positive)


def _zeta_sum(s: Value, q: Value) -> Value:
    """Euler and Maclaurin's formula for the sum of (q + k)^-s, where q is positive."""
    shape = [_ASYMPTOTIC, *q.shape]
    bases = q.broadcast_to(shape) + Value.iota(_ASYMPTOTIC).cast(q.dtype).broadcast_to(shape, [0])
    head, end = apply("pow", bases, -s.broadcast_to(shape)).reduce("add", [0]), q + _ASYMPTOTIC
    power, inverse = apply("pow", end, -s), 1 / end
    tail, rising = end / (s - 1) + 0.5, s * inverse
    for k, number in enumerate(_BERNOULLI, 1):
        tail += rising * (number / math.factorial(2 * k))
        rising *= (s + (2 * k - 1)) * inverse * ((s + 2 * k) * inverse)
    return head + select(power.eq(0), 0, power * tail)


def zeta(s: Value, q: Value) -> Value:
    """Hurwitz's. A negative `q` needs a whole `s`: its negative terms are those of two other sums' difference."""
    fraction, shape = q - apply("floor", q), [3, *q.shape]
    which = Value.iota(3).broadcast_to(shape, [0])
    starts = [each.broadcast_to(shape) for each in (select(q < 0, fraction, q), 1 - fraction, 1 + abs(q))]
    sums = _zeta_sum(s.broadcast_to(shape), select(which.eq(0), starts[0], select(which.eq(1), *starts[1:])))
    positive, near, far = (sums.narrowed(0, k, 1).reshape(q.shape) for k in range(3))
    negative = select(apply("floor", s).eq(s), select(apply("rem", s, 2.0).eq(0), near - far, far - near), math.nan)
    result = select(_is_pole(q) | s.eq(1), math.inf, select(q < 0, positive + negative, positive))
    return select(s < 1, math.nan, result)
