"""Means, variances and covariances."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.value import Value, apply, select
from ..argument_types import ArrayLike, Axes, DTypeLike, Flag, Scalar
from ..axes import normalize_axes
from ..conversion import as_array
from ..table import call, implements
from ..ufunc.kernels import with_derivative_of
from ..ufunc.lengths import along_direction, as_root, parts_of
from .common import ABSENT, Reduction, accumulator_dtype


def _prepare(
    reduction: Reduction, axis: Axes | None, dtype: DTypeLike | None, out: Array | None, skips_nan: bool
) -> np.dtype:
    """Checks the arguments, masks out NaN if `skips_nan`, and returns the dtype of the mean."""
    own = reduction.array.dtype
    if skips_nan and own.kind in "fc":
        reduction.skip_nan()
    else:
        normalize_axes(axis, reduction.array.ndim)  # Unlike `sum`, `mean` rejects an axis for a scalar.
    chosen = np.dtype(dtype) if dtype is not None else own if own.kind in "fc" else np.dtype(np.float64)
    if chosen.kind not in "fc" or not np.can_cast(own, chosen, "same_kind"):
        raise Unsupported(f"a mean of {own} elements in dtype {chosen}")
    if isinstance(out, Array) and dtype is None and own.kind in "fc":
        chosen = np.promote_types(chosen, out.dtype)
    return chosen


def _quotient(total: Value, count: Value) -> Value:
    """NumPy divides in float64, whatever the total's dtype."""
    if total.is_complex:
        return as_array(Array.result(total) / Array.result(count), total.dtype).read_value()
    return (total.cast(np.float64) / count.cast(np.float64)).cast(total.dtype)


def _mean(skips_nan: bool) -> Callable[..., Array]:
    def mean(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: Flag = False,
        *,
        where: ArrayLike = True,
    ) -> Array:
        reduction = Reduction(a, axis, keepdims, where)
        chosen = _prepare(reduction, axis, dtype, out, skips_nan)
        summed = chosen if skips_nan or dtype is not None else accumulator_dtype(chosen)
        total = reduction.combine("add", reduction.array.read_value().cast(summed))
        return reduction.finish(_quotient(total, reduction.count()).cast(chosen), out)

    return mean


def squared_magnitude(value: Value) -> Value:
    return value.real * value.real + value.imag * value.imag if value.is_complex else value * value


def _standard_deviation(variance: Value, deviations: Value, freedom: Value, reduction: Reduction) -> Value:
    root = as_array(np.sqrt(Array.result(variance))).read_value()

    def formula() -> Value:
        divisor = apply("sqrt", freedom)
        length = root.cast(np.float64) * divisor
        total, spread = partial(reduction.combine, "add"), reduction.broadcast_back
        slopes = along_direction(length.cast(root.dtype), parts_of(deviations), total, spread)
        return (apply("surrogate", length, slopes.cast(np.float64)) / divisor).cast(root.dtype)

    return root if root.is_complex else as_root(root, formula, lambda: variance)


def _variance(is_root: bool, skips_nan: bool) -> Callable[..., Array]:
    def variance(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        ddof: Scalar = 0,
        keepdims: Flag = False,
        *,
        where: ArrayLike = True,
        mean: ArrayLike | None = None,
        correction: Scalar = ABSENT,
    ) -> Array:
        if correction is not ABSENT and ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        reduction = Reduction(a, axis, keepdims, where)
        chosen, array = _prepare(reduction, axis, dtype, None, skips_nan), reduction.array
        drops_nan = skips_nan and array.dtype.kind in "fc"
        value, count = array.read_value(), reduction.count()
        if mean is None or mean is ABSENT:
            centre = reduction.broadcast_back(_quotient(reduction.combine("add", value.cast(chosen)), count))
            common = np.promote_types(value.dtype, chosen)
            deviations = value.cast(common) - centre.cast(common)
        else:
            deviations = (array - mean).broadcast_to(array.extents).read_value()
        squares = squared_magnitude(deviations.cast(array.dtype) if drops_nan else deviations)
        total = reduction.combine(
            "add", squares if dtype is None and array.dtype.kind in "fc" else squares.cast(chosen)
        )
        removed = as_array(ddof if correction is ABSENT else correction)
        if removed.ndim or removed.dtype.kind == "c":
            raise Unsupported("`ddof` is not a real number")
        freedom = count.cast(np.float64) - removed.read_value().cast(np.float64)
        divisor = apply("max", freedom, 0)
        result = _quotient(total, divisor)
        if drops_nan:
            result = select(freedom <= 0, np.nan, result)
        return reduction.finish(_standard_deviation(result, deviations, divisor, reduction) if is_root else result, out)

    return variance


implements(np.mean, method="mean")(_mean(skips_nan=False))
implements(np.nanmean)(_mean(skips_nan=True))
implements(np.var, method="var")(_variance(is_root=False, skips_nan=False))
implements(np.std, method="std")(_variance(is_root=True, skips_nan=False))
implements(np.nanvar)(_variance(is_root=False, skips_nan=True))
implements(np.nanstd)(_variance(is_root=True, skips_nan=True))


@implements(np.average)
def average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike | None = None,
    returned: Flag = False,
    *,
    keepdims: Flag = False,
) -> Array | tuple[Array, Array]:
    array = as_array(a)
    axes = None if axis is None else tuple(normalize_axes(axis, array.ndim))
    reduction = Reduction(array, axes, keepdims)
    if weights is None:
        result = call(np.mean, (array, axes), {"keepdims": keepdims})
        checks.require_at_least(result.size if result.ndim else 1, 1, lambda: ZeroDivisionError("division by zero"))
        scale = reduction.count().cast(result.dtype)
    else:
        weights = as_array(weights)
        dtype = np.result_type(array.dtype, weights.dtype, *[np.float64] * (array.dtype.kind in "biu"))
        alike = weights.ndim == array.ndim and False not in map(sizes.decide_equal, weights.extents, array.extents)
        along = range(array.ndim) if alike or axes is None else axes
        if len(along) != weights.ndim:
            raise Unsupported("weights that do not fit the array")
        for extent, axis in zip(weights.extents, along, strict=True):
            checks.require_equal(extent, array.extents[axis])
        weights = weights.transposed(sorted(range(weights.ndim), key=list(along).__getitem__))
        weights = weights.with_axes([sorted(along).index(k) if k in along else None for k in range(array.ndim)])
        totals = call(np.sum, (weights, axes, dtype), {"keepdims": keepdims})
        message = "Weights sum to zero, can't be normalized"
        checks.require(totals.all().read_value(), lambda: ZeroDivisionError(message))
        result = call(np.sum, (np.multiply(array, weights, dtype=dtype), axes), {"keepdims": keepdims}) / totals
        scale = totals.read_value()
    return (result, Array.result(scale.broadcast_to(result.extents))) if returned else result


@implements(np.cov)
def cov(
    m: ArrayLike, y: ArrayLike | None = None, rowvar: Flag = True, bias: Flag = False, ddof: int | None = None
) -> Array:
    samples = [as_array(each) for each in (m, y) if each is not None]
    if not all(1 <= each.ndim <= 2 for each in samples) or not (ddof is None or type(ddof) is int):
        raise Unsupported("cov takes vectors and matrices, and a constant `ddof`")
    dtype = np.result_type(*(each.dtype for each in samples), np.float64)
    rows = [each[None] if each.ndim == 1 else each if rowvar else each.T for each in samples]
    for each in rows:
        # NumPy has special cases for a matrix with no rows or a single row of variables; these fall back to Python.
        checks.require_at_least(each.extents[0], 1)
    for each in samples:
        if each.ndim == 2 and not rowvar:
            checks.require_at_least(each.extents[0], 2)
    data: Any = (rows[0] if y is None else np.concatenate(rows)).astype(dtype)
    centred = data - data.mean(axis=1, keepdims=True)
    removed = int(not bias) if ddof is None else ddof
    freedom = Array.result(apply("max", Value.of_size(data.extents[1] - removed), 0))
    return np.squeeze(centred @ centred.T.conj() * np.true_divide(1, freedom))


@implements(np.corrcoef)
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: Flag = True) -> Array:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(np.diagonal(covariance).real)
    scaled = (covariance / deviation[:, None] / deviation).read_value()
    # The clip only removes rounding errors, so it must not flatten the derivatives.
    clipped = scaled.each_part(lambda part: apply("min", apply("max", part, -1), 1))
    return Array.of(with_derivative_of(clipped, lambda: scaled))
