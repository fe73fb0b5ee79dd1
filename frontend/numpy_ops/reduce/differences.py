"""Sums and differences of neighbours: `diff`, `gradient`, `trapezoid` and convolution."""

import operator
from typing import Any

import numpy as np

from ....dialects.types import BOOL
from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, layout, sizes
from ...tracing.value import Value, select, with_size
from ..argument_types import ArrayLike, Axes, Index, IntLike, Scalar
from ..axes import along, normalize_axes, normalize_axis
from ..conversion import as_array, evaluate
from ..table import implements
from ..ufunc.kernels import with_derivative_of
from .common import ABSENT, Reduction, accumulator_dtype


def _pairs(array: Array, axis: int) -> tuple[Array, Array]:
    return array[along(axis, slice(1, None))], array[along(axis, slice(None, -1))]


@implements(np.diff)
def diff(
    a: ArrayLike, n: IntLike = 1, axis: IntLike = -1, prepend: ArrayLike = ABSENT, append: ArrayLike = ABSENT
) -> ArrayLike:
    if (n := operator.index(n)) == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    array: Any = as_array(a)
    axis = normalize_axis(axis, array.ndim)
    if prepend is not ABSENT or append is not ABSENT:
        pieces = [as_array(piece) for piece in (prepend, array, append) if piece is not ABSENT]
        edge = with_size(array.extents, axis, 1)
        array = np.concatenate([piece if piece.ndim else piece.broadcast_to(edge) for piece in pieces], axis)
    for _ in range(n):
        array = (np.not_equal if array.dtype == BOOL else np.subtract)(*_pairs(array, axis))
    return array


@implements(np.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: IntLike = -1) -> Array:
    heights = as_array(y)
    own_axis = normalize_axis(axis, heights.ndim)
    if x is not None and (x := as_array(x)).ndim == 1:
        dx = as_array(diff(x)).with_axes([0 if k == own_axis else None for k in range(heights.ndim)])
    elif x is not None:
        dx = diff(x, axis=axis)
    return (dx * np.add(*_pairs(heights, own_axis)) / 2.0).sum(axis)


@implements(np.gradient)
def gradient(
    f: ArrayLike, *spacings: Scalar, axis: Axes | None = None, edge_order: IntLike = 1
) -> Array | tuple[Array, ...]:
    array = as_array(f)
    axes, edge_order = normalize_axes(axis, array.ndim), operator.index(edge_order)
    ranks = [as_array(each).ndim for each in spacings]
    spacings = (spacings or (1.0,)) * (len(axes) if ranks in ([], [0]) else 1)
    if len(spacings) != len(axes) or max(ranks, default=0) > 1 or edge_order not in (1, 2):
        raise Unsupported("gradient needs a spacing or coordinates for each axis, and edges of order 1 or 2")
    if array.dtype.kind in "iu":
        array = array.astype(np.float64)
    results = tuple(_derivative(array, *each, edge_order) for each in zip(axes, spacings, strict=True))
    return results[0] if len(axes) == 1 else results


def _derivative(array: Array, axis: int, step: Scalar, edge_order: int) -> Array:
    message = "Shape of array too small to calculate a numerical gradient"
    checks.require_at_least(array.extents[axis], edge_order + 1, lambda: ValueError(message))
    result = Array.empty(array.extents, array.dtype, layout.order_by_strides(array.steps))

    def at(index: Index) -> Array:
        return array[along(axis, index)]

    below, middle, above = at(slice(None, -2)), at(slice(1, -1)), at(slice(2, None))
    if as_array(step).ndim:
        steps = _steps(as_array(step), array.extents[axis])
        if edge_order == 2:
            raise Unsupported("gradient with coordinates is compiled for edges of order 1")
        along_axis = steps.with_axes([0 if k == axis else None for k in range(array.ndim)])
        inner = _uneven_derivative(below, middle, above, *_pairs(along_axis, axis), is_even=(steps == steps[0]).all())
        first_step, last_step = steps[0], steps[-1]
    else:
        inner, first_step, last_step = (above - below) / (2.0 * step), step, step
    result[along(axis, slice(1, -1))] = inner
    if edge_order == 1:
        first, last = (at(1) - at(0)) / first_step, (at(-1) - at(-2)) / last_step
    else:
        first = -1.5 / step * at(0) + 2.0 / step * at(1) + -0.5 / step * at(2)
        last = 0.5 / step * at(-3) + -2.0 / step * at(-2) + 1.5 / step * at(-1)
    result[along(axis, 0)], result[along(axis, -1)] = first, last
    return result


def _uneven_derivative(below: Array, middle: Array, above: Array, ahead: Array, behind: Array, is_even: Array) -> Array:
    """The central difference for uneven steps.

    If the steps are equal, NumPy leaves out the middle sample, which may then be NaN. `grad` still uses the general
    formula, which keeps the derivative with respect to the steps.
    """
    span = behind + ahead
    weighted = -ahead / (behind * span) * below + (ahead - behind) / (behind * ahead) * middle
    weighted = weighted + behind / (ahead * span) * above
    chosen: Any = np.where(is_even, (above - below) / span, weighted)
    return Array.of(with_derivative_of(chosen.read_value(), weighted.read_value))


def _steps(coordinates: Array, length: Size) -> Array:
    if coordinates.dtype.kind not in "iuf":
        raise Unsupported("gradient with coordinates that are not real numbers")
    checks.require_equal(coordinates.extents[0], length, lambda: ValueError("distances must match the axis' length"))
    if coordinates.dtype.kind == "f":
        return as_array(diff(coordinates))
    # Versions of NumPy differ in whether integers are subtracted exactly, or rounded to floats first.
    if evaluate(np.gradient, [0.0, 1.0], [2**62, 2**62 + 1])[0] != 1:
        return as_array(diff(coordinates.astype(np.float64)))
    ahead, behind = (each.read_value() for each in _pairs(coordinates, 0))
    step = ahead.cast(np.uint64) - behind.cast(np.uint64)
    return Array.of(select(ahead < behind, -(-step).cast(np.float64), step.cast(np.float64)))


def _signals(a: ArrayLike, v: ArrayLike) -> tuple[Array, Array, bool]:
    """Returns both vectors in their common dtype, and whether the second is longer."""
    a, v = as_array(a), as_array(v)
    if a.ndim != 1 or v.ndim != 1:
        raise Unsupported("a convolution needs two vectors")
    for each in (a, v):
        checks.require_at_least(each.extents[0], 1, lambda: ValueError("an argument is empty"), guard=False)
    if (is_ordered := sizes.decide_at_least(a.extents[0], v.extents[0])) is None:
        checks.require_at_least(a.extents[0], v.extents[0])
    dtype = np.promote_types(a.dtype, v.dtype)
    return as_array(a, dtype), as_array(v, dtype), is_ordered is False


def _sliding_dot(signal: Array, kernel: Array, mode: str) -> Array:
    """The dot product of the kernel with each window of the signal."""
    (length,), (width,), dtype = signal.extents, kernel.extents, signal.dtype
    if type(mode) is not str or mode not in ("full", "same", "valid"):
        raise Unsupported("mode must be 'full', 'same' or 'valid'")
    before = {"full": width - 1, "same": sizes.floor_divide(width, 2), "valid": 0}[mode]
    count = {"full": length + width - 1, "same": length, "valid": length - width + 1}[mode]
    shape = [sizes.maximum(count, 0), width]
    padded = Array.empty([length + 2 * width], accumulator_dtype(dtype))
    padded.sliced([length], [before], [1]).write_value(signal.read_value().cast(padded.dtype))
    for start, size in [(0, before), (before + length, 2 * width - before)] * (mode != "valid"):
        padded.sliced([size], [start], [1]).write_value(Value.constant(0, padded.dtype))
    windows = padded.strided_view(shape, padded.steps * 2)
    weights = kernel.read_value().cast(padded.dtype)
    if mode != "valid" and dtype.kind in "fc":
        # The zero padding times a weight that is not finite would be NaN, so that case falls back to Python.
        checks.require(as_array(np.isfinite(kernel).all()).read_value())
    weights = weights.broadcast_to(shape)
    terms = windows.read_value() & weights if dtype == BOOL else windows.read_value() * weights
    return Array.of(Reduction(windows, 1).combine("or" if dtype == BOOL else "add", terms).cast(dtype))


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    a, v, is_swapped = _signals(a, v)
    return _sliding_dot(v, a[::-1], mode) if is_swapped else _sliding_dot(a, v[::-1], mode)


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    a, v, is_swapped = _signals(a, v)
    v = as_array(np.conjugate(v)) if v.dtype.kind == "c" else v
    return Array.of(_sliding_dot(v, a, mode)[::-1].read_value()) if is_swapped else _sliding_dot(a, v, mode)
