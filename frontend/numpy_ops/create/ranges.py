"""Evenly spaced numbers and grids. They do NumPy's arithmetic in NumPy's order, so the values match bit for bit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size, product
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.array import to_size
from ...tracing.number import integer, python_type
from ...tracing.value import Value, apply, select, with_size
from ..argument_types import ArrayLike, DTypeLike, Flag, IntLike, Scalar
from ..axes import as_shape, not_negative
from ..conversion import FLOAT64, as_array, cast_for_store, dtype_of, evaluate, example, holds_traced
from ..table import implements
from ..ufunc.kernels import known, with_derivative_of
from .creation import MAX_ELEMENTS, as_dtype, require_allocatable


def _real_scalars(*values: Any) -> list[Any]:
    if any(as_array(value).ndim or dtype_of(value).kind not in "iuf" for value in values):
        raise Unsupported("a range whose bounds are not real numbers")
    return [value[()] if isinstance(value, Array) else value for value in values]


def _count(distance: Any, step: Any) -> Size:
    if all(dtype_of(number).kind in "iu" for number in (distance, step)):
        span, stride = to_size(distance), to_size(step)
        for sign in (1, -1):
            if sizes.at_least(sign * stride, 1):
                span, stride = sign * span, sign * stride
                span = span if sizes.at_least(span, 0) else sizes.maximum(span, 0)
                return span if stride == 1 else sizes.floor_divide(span - 1, stride) + 1
    ratio = evaluate(lambda: distance / step)
    if not holds_traced(ratio):
        # A ratio that underflows still means one element.
        return int(distance != 0 and math.copysign(1, ratio) > 0) if ratio == 0 else max(math.ceil(ratio), 0)
    exact = as_array(ratio, FLOAT64).read_value()
    underflows = exact.bitcast(INT64).eq(0) & as_array(distance, FLOAT64).read_value().ne(0)
    count = select(underflows, 1.0, apply("ceil", exact))
    checks.require((count <= MAX_ELEMENTS) & (count >= -(2.0**63)), lambda: ValueError("Maximum allowed size exceeded"))
    return sizes.unknown(apply("max", count, 0.0).cast(INT64).parts[0], 0, MAX_ELEMENTS)


@implements(np.arange)
def _arange(*args: Any, **options: Any) -> Array:
    if all(bound is None for bound in (*args[:2], options.get("stop"))):
        raise TypeError("arange() requires stop to be specified.")
    if not options.keys() <= {"start", "stop", "step", "dtype"}:
        raise Unsupported("arange is not compiled with these arguments")
    return arange(*args, **options)


def arange(
    start: Scalar | None = None, stop: Scalar | None = None, step: Scalar | None = None, dtype: DTypeLike | None = None
) -> Array:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    start, stop, step = bounds = _real_scalars(start, stop, 1 if step is None else step)
    dtype = np.result_type(np.intp, *map(dtype_of, bounds)) if dtype is None else as_dtype(dtype)
    if dtype.kind not in "iuf":
        raise Unsupported(f"arange is not compiled for {dtype}")
    count = _count(stop if type(start) is int and start == 0 else evaluate(lambda: stop - start), step)
    index = Value.iota(*require_allocatable([count]))
    if dtype == INT64 and python_type(start) is python_type(step) is int:
        return Array.of(index * Value.of_size(to_size(step)) + Value.of_size(to_size(start)))
    if dtype.kind != "f":
        # NumPy converts the first two elements, which may raise, only if they exist.
        start, step = (
            start * integer(sizes.minimum(count, 1)),
            step * integer(sizes.floor_divide(sizes.minimum(count, 2), 2)),
        )
    first, second = cast_for_store(start, dtype), cast_for_store(evaluate(lambda: start + step), dtype)
    if dtype.kind != "f":
        return Array.of(index.cast(dtype) * (second - first) + first)
    working = np.promote_types(dtype, np.float32)
    values = (index.cast(working) * (second.cast(working) - first.cast(working)) + first.cast(working)).cast(dtype)
    if known(first) == 0 == np.signbit(known(first)) and known(second) is not None and math.isfinite(known(second)):
        return Array.of(values)
    return Array.of(select(index.eq(0), first, select(index.eq(1), second, values)))


@implements(np.linspace)
def linspace(
    start: Scalar,
    stop: Scalar,
    num: IntLike = 50,
    endpoint: Flag = True,
    retstep: Flag = False,
    dtype: DTypeLike | None = None,
) -> Array | tuple[Array, Array | float]:
    bounds = _real_scalars(start, stop)
    count = not_negative(to_size(num), "Number of samples must be non-negative.")
    working = evaluate(np.linspace, *example(bounds), 0).dtype
    if working == np.float16:
        raise Unsupported("linspace is not compiled for float16 bounds")
    first, last = (as_array(bound, working).read_value() for bound in bounds)
    gaps = count - 1 if endpoint else count
    divisor, index = Value.of_size(sizes.maximum(gaps, 1)).cast(working), Value.iota(*require_allocatable([count]))
    distance = last - first
    if evaluate(np.linspace, math.inf, math.inf, 1)[0] == math.inf:
        # This version of NumPy takes equal bounds to be 0 apart, even infinite ones.
        distance = with_derivative_of(select(first.eq(last), 0, distance), lambda: last - first)
    step, steps = distance / divisor, index.cast(working)
    values = steps * step
    numbers = known(first), known(last)
    if None in numbers or not abs(numbers[1] - numbers[0]) > MAX_ELEMENTS * float(np.finfo(working).tiny):
        # Where the step underflows, NumPy divides first.
        values = select(step.eq(0), steps / divisor * distance, values)
    values = values + first
    if endpoint:
        values = select(index.eq(Value.of_size(sizes.maximum(gaps, 1))), last, values)
    if dtype is not None:
        values = (apply("floor", values) if np.dtype(dtype).kind in "iu" else values).cast(dtype)
    if not retstep:
        return Array.of(values)
    return Array.of(values), Array.result(step) if integer(gaps) > 0 else math.nan


@implements(np.logspace)
def _logspace(
    start: Scalar,
    stop: Scalar,
    num: IntLike = 50,
    endpoint: Flag = True,
    base: Scalar = 10.0,
    dtype: DTypeLike | None = None,
) -> Array:
    _real_scalars(base)
    return as_array(np.power(base, linspace(start, stop, num, endpoint)), dtype)


def _grid_shape(extents: list[Size], axis: int, sparse: Flag) -> tuple[Size, ...]:
    return with_size([1] * len(extents), axis, extents[axis]) if sparse else tuple(require_allocatable(extents))


@implements(np.meshgrid)
def _meshgrid(*xi: ArrayLike, copy: Flag = True, sparse: Flag = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    if not copy:
        raise Unsupported("meshgrid is not compiled with copy=False")
    lines = [value.reshape([product(value.shape)]) for value in (as_array(x).read_value() for x in xi)]
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else list(range(len(xi)))
    extents = [lines[axis].shape[0] for axis in axes]
    return tuple(
        Array.of(line.broadcast_to(_grid_shape(extents, axis, sparse), [axis]))
        for line, axis in zip(lines, axes, strict=True)
    )


@implements(np.indices)
def _indices(dimensions: Sequence[IntLike], dtype: DTypeLike = int, sparse: Flag = False) -> Array | tuple[Array, ...]:
    extents = list(as_shape(tuple(dimensions)))
    grids = [
        arange(integer(size), dtype=dtype).read_value().broadcast_to(_grid_shape(extents, axis, sparse), [axis])
        for axis, size in enumerate(extents)
    ]
    if sparse:
        return tuple(map(Array.of, grids))
    if not grids or dtype is None:
        raise Unsupported("indices needs a dtype and at least one axis to be compiled")
    shape = (len(grids), *extents)
    which, stacked = Value.iota(len(grids)).broadcast_to(shape, [0]), grids[0].broadcast_to(shape)
    for axis, grid in enumerate(grids[1:], 1):
        stacked = select(which.eq(axis), grid.broadcast_to(shape), stacked)
    return Array.of(stacked)
