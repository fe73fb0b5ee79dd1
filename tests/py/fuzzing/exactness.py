"""Whether an operation has one right answer on the values at hand.

Elementwise arithmetic always has. But sums may be reordered and fused, and transcendentals a few ulps off. That does
not show when every partial result is a small multiple of a power of two, so such programs too are compared bit for bit.
"""

import math

import numpy as np

_GRAINS = (1.0, 2.0**-2, 2.0**-4, 2.0**-8, 2.0**-12)
# Ours may be 4 ulps off, and so may NumPy's.
_TRANSCENDENTAL_ULPS = 8


class Ambiguous(Exception):
    """More than one outcome would keep the promise."""


def require(condition):
    if not condition:
        raise Ambiguous


def is_inexact(value):
    return isinstance(value, np.ndarray | np.generic | float | complex) and np.asarray(value).dtype.kind in "fc"


def _units(value):
    """The finite magnitudes, as multiples of a power of two."""
    value = np.asarray(value)
    if value.dtype.kind == "c":
        require(np.isfinite(value).all())
        parts = np.abs(np.stack([value.real, value.imag]), dtype=float)
    else:
        parts = np.abs(value.astype(float))[None]
        parts[~np.isfinite(parts)] = 0
    for grain in _GRAINS:
        if np.array_equal(np.rint(scaled := parts / grain), scaled):
            return scaled.sum(axis=0)
    raise Ambiguous


def _require_fits(units, result):
    require(np.max(units, initial=0) <= 2 ** (np.finfo(np.asarray(result).dtype).nmant + 1))


def require_exact_products(result, *factors, terms=1):
    """Each element of `result` is the sum of `terms` products."""
    _require_fits(terms * math.prod(np.max(_units(factor), initial=1) for factor in factors), result)


def require_exact_sum(result, value, axis):
    _require_fits(_units(value).sum(axis=axis), result)


def require_exact_product(result, value, axis):
    finite = np.asarray(value)[np.isfinite(value)]
    require(np.array_equal(finite, np.round(finite)))
    _require_fits(np.maximum(_units(value), 1).prod(axis=axis), result)


def require_far_from_halves(value):
    """`value` is a transcendental on its way to be rounded to a whole number."""
    finite = np.asarray(value)[np.isfinite(value)]
    distance = np.abs(finite.astype(float) % 1 - 0.5)
    require((distance > _TRANSCENDENTAL_ULPS * np.spacing(np.abs(finite))).all())


def require_defined_cast(value, dtype):
    """C leaves the conversion of a float that is out of range undefined."""
    if is_inexact(value) and np.dtype(dtype).kind in "iu":
        whole, limits = np.trunc(np.real(value).astype(float) if np.ndim(value) else np.real(value)), np.iinfo(dtype)
        require(np.all((whole >= np.float64(limits.min)) & (whole < np.float64(limits.max))))


def has_negative_zero(value):
    if not is_inexact(value):
        return False
    return any(((part == 0) & np.signbit(part)).any() for part in map(np.asarray, (np.real(value), np.imag(value))))
