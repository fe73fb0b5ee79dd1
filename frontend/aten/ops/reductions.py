"""Reductions and scans: sums, minima, maxima and their positions, norms, distances and cumulative operators."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....dialects.types import BOOL, INT64
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.argmax import first_extreme
from ...numpy_ops.reduce.common import combiner, positions
from ...numpy_ops.ufunc.kernels import run_loop
from ...tracing import Unsupported
from ...tracing.value import Value, apply, select
from ..dtypes import FLOAT64
from .operands import as_value, at_least_1d, axes_of, axis_of, count, fitted, flat, other_axes, require_constant
from .pointwise import power_of_number
from .table import Call, rule
from .windows import placed


def combined(ufunc: np.ufunc, x: Value, axes: Sequence[int]) -> Value:
    kind = combiner(ufunc, x.dtype)
    assert kind is not None
    return x.reduce(kind, axes)


def _reduction(names: str) -> Callable[[Callable[[Value, list[int]], Value]], Any]:
    """The function takes the operand, in the result's type, and the axes."""

    def register(function: Callable[[Value, list[int]], Value]) -> Any:
        def translate(call: Call, x: Value, dim: Any = None, keepdim: bool = False, *, output_dtype: Any = None) -> Any:
            return function(x.cast(call.dtype), axes_of(dim, x)).reshape(call.shape)

        rule(names)(translate)
        return function

    return register


_reduction("sum prims::sum")(functools.partial(combined, np.add))
_reduction("prod prims::prod")(functools.partial(combined, np.multiply))
_reduction("amax max.default")(functools.partial(combined, np.maximum))
_reduction("amin min.default")(functools.partial(combined, np.minimum))
_reduction("mean")(lambda x, axes: x.reduce("add", axes) / count(x, axes))
_reduction("nansum")(lambda x, axes: combined(np.add, select(x.ne(x), 0, x), axes))


def _logical(kind: str, call: Call, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    return x.cast(BOOL).reduce(kind, [] if dim == [] else axes_of(dim, x)).reshape(call.shape)


rule("any")(functools.partial(_logical, "or"))
rule("all")(functools.partial(_logical, "and"))


@_reduction("logsumexp")
def _logsumexp(x: Value, axes: list[int]) -> Value:
    peak = x.reduce("max", axes)
    peak = select(abs(peak).eq(math.inf), 0, peak)
    weights = apply("exp", x - peak.broadcast_to(x.shape, other_axes(axes, x.ndim)))
    return apply("log", weights.reduce("add", axes)) + peak


def _extreme(kind: str, call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    """The minimum or maximum, and its position: that of the first NaN, or else of its first occurrence."""
    x = flat(x) if dim is None else at_least_1d(x)
    x, axis = x.cast(np.uint8) if x.dtype == BOOL else x, axis_of(dim or 0, x)
    first = first_extreme(kind, x, [axis], is_fastest=axis == x.ndim - 1)
    return x.reduce(kind, [axis]).reshape(call.shape), first.reshape(call.shape)


rule("max.dim")(functools.partial(_extreme, "max"))
rule("min.dim")(functools.partial(_extreme, "min"))
rule("argmax")(lambda *args: _extreme("max", *args)[1])
rule("argmin")(lambda *args: _extreme("min", *args)[1])


def norm(x: Value, order: Any, axes: Sequence[int]) -> Value:
    require_constant(order)
    if order == 0:
        return x.ne(0).cast(x.dtype).reduce("add", axes)
    if order in (math.inf, -math.inf):
        return abs(x).reduce("max" if order > 0 else "min", axes)
    if all(x.shape[axis] == 1 for axis in axes):
        return abs(x).reduce("add", axes)  # Its power might overflow.
    exponent = as_value(order, x.dtype)
    inverse = as_value(1 / order, x.dtype)
    # `1 / (x * x)` would be 0 where the power is still a subnormal number.
    powers = apply("pow", abs(x), exponent) if order == -2 else power_of_number(abs(x), exponent)
    return power_of_number(powers.reduce("add", axes), inverse)


@rule("linalg_vector_norm")
def _vector_norm(call: Call, x: Value, order: Any = 2, dim: Any = None, keepdim: bool = False) -> Value:
    return norm(x.cast(call.dtype), order, axes_of(dim, x)).reshape(call.shape)


@rule("_cdist_forward")
def _cdist(call: Call, x: Value, y: Value, order: float, mode: Any) -> Value:
    shape = [*call.shape, x.shape[-1]]
    rows, columns = x.reshape([*x.shape[:-1], 1, x.shape[-1]]), y.reshape([*y.shape[:-2], 1, *y.shape[-2:]])
    return norm(fitted(rows, shape) - fitted(columns, shape), order, [len(call.shape)])


@rule("_pdist_forward")
def _pdist(call: Call, x: Value, order: float = 2) -> Value:
    """Distances of the row pairs (0, 1), (0, 2)... in order.

    Counting pairs backwards, those of the k-th row from the end begin at a triangular number, which `sqrt` inverts.
    """
    if 0 in call.shape:
        return Value.constant(0)
    last, remaining = Value.of_size(x.shape[0] - 1), Value.of_size(call.shape[0] - 1) - positions(call.shape, 0)
    row = ((apply("sqrt", (remaining * 8 + 1).cast(FLOAT64)) - 1) * 0.5).cast(INT64)
    first, second = last - 1 - row, last - (remaining - (row * (row + 1) >> 1))
    return norm(gather_along(x, first, 0) - gather_along(x, second, 0), order, [1])


def _for_scan(call: Call, x: Value) -> Value:
    """Eager mode's scans accumulate float32 in float64."""
    x = x.cast(call.dtype)
    return x.cast(FLOAT64 if call.examples[0].dtype.itemsize > 2 and x.dtype.kind == "f" else x.dtype)


def _running(kind: str, call: Call, x: Value, dim: int) -> Value:
    return _for_scan(call, x).scan(kind, axis_of(dim, x)) if x.ndim else x


@rule("logcumsumexp _logcumsumexp")
def _logcumsumexp(call: Call, x: Value, dim: int) -> Value:
    """A scan in log2(n) doubling steps. Subtracting the overall maximum instead would underflow the early terms."""
    if not x.ndim:
        return x
    x, axis = _for_scan(call, x), axis_of(dim, x)
    if not isinstance(length := x.shape[axis], int):
        raise Unsupported("its axis has a symbolic size")
    for shift in (2**k for k in range(max(length - 1, 0).bit_length())):
        earlier = placed(x, x.shape[axis:], [shift, *[0] * (x.ndim - axis - 1)], [1] * (x.ndim - axis), -math.inf)
        x = run_loop(np.logaddexp, x, earlier.read_value())
    return x


rule("cumsum")(functools.partial(_running, "add"))
rule("cumprod")(functools.partial(_running, "mul"))


def _running_extreme(kind: str, call: Call, x: Value, dim: int) -> tuple[Value, Value]:
    """The running minimum or maximum, and the position of the latest element that equalled it or was NaN."""
    x = at_least_1d(x.cast(np.uint8) if x.dtype == BOOL else x)
    axis = axis_of(dim, x)
    best = x.scan(kind, axis)
    return best, select(x.eq(best) | x.ne(x), positions(x.shape, axis), 0).scan("max", axis)


rule("cummax")(functools.partial(_running_extreme, "max"))
rule("cummin")(functools.partial(_running_extreme, "min"))
