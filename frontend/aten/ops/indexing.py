"""Reads and writes by tensors of indices. Every index is checked before it is used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import Size, product
from ...numpy_ops.index import masks
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.common import combiner, identity, positions
from ...tracing import Unsupported, checks
from ...tracing.value import Shape, Value, apply, as_size, select, with_size
from ..dtypes import widened
from .operands import as_value, at_least_1d, axis_of, checked, fitted, flat, other_axes, overwritten, spread
from .table import Call, moves, rule

_REDUCTIONS: dict[str, np.ufunc] = {
    **dict.fromkeys(("sum", "add", "mean"), np.add),
    **dict.fromkeys(("prod", "multiply"), np.multiply),
    "amax": np.maximum,
    "amin": np.minimum,
}


def _along(indices: Value, axis: int) -> list[Value]:
    return [indices if k == axis else positions(indices.shape, k) for k in range(indices.ndim)]


def along_axis(x: Value, indices: Value, axis: int) -> Value:
    """`torch.gather`, for indices that are in range."""
    return x.gather(*_along(indices, axis))


def _gathered(call: Call, x: Value, coordinates: Sequence[Value]) -> Value:
    return Value.constant(0) if 0 in call.shape or 0 in x.shape else x.gather(*coordinates).reshape(call.shape)


@moves("gather")
def _gather(call: Call, x: Value, dim: int, indices: Value, *, sparse_grad: bool = False) -> Value:
    x, axis = at_least_1d(x), axis_of(dim, x)
    return _gathered(call, x, _along(checked(at_least_1d(indices), x.shape[axis], error=RuntimeError), axis))


@moves("index_select")
def index_select(call: Call, x: Value, dim: int, indices: Value) -> Value:
    x, axis = at_least_1d(x), axis_of(dim, x)
    # The type of ATen's error depends on the kernel that it picks.
    indices = checked(indices, x.shape[axis], error=RuntimeError if axis == 1 else IndexError)
    return Value.constant(0) if 0 in x.shape else gather_along(x, indices, axis).reshape(call.shape)


@moves("take")
def _take(call: Call, x: Value, indices: Value) -> Value:
    return _gathered(call, flat(x), [checked(indices, product(x.shape), negative=True)])


def _subscripts(x: Value, indices: Sequence[Value | None]) -> tuple[Shape, list[Value]]:
    """The shape of `x[indices]`, and for each of its elements the coordinates in `x`."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (BOOL, np.uint8) for index in given.values()):
        raise Unsupported("a mask selects a number of elements that is not known ahead")
    common = checks.broadcast_shapes(*(index.shape for index in given.values()))
    others = other_axes(list(given), x.ndim)
    first = min(given) if max(given) - min(given) < len(given) else 0
    shape = (*(x.shape[axis] for axis in others[:first]), *common, *(x.shape[axis] for axis in others[first:]))
    places = iter(other_axes(range(first, first + len(common)), len(shape)))
    coordinates = []
    for axis, size in enumerate(x.shape):
        if axis in given:
            index = given[axis] if 0 in common else checked(given[axis], size, negative=True)
            coordinates.append(spread(index.cast(INT64), shape, range(first, first + len(common))))
        else:
            coordinates.append(positions(shape, next(places)))
    return shape, coordinates


def selecting_mask(name: str, args: Sequence[Any]) -> Value | None:
    """The mask whose set elements the operator `name` selects, if it has one and no other index."""
    if name == "aten.nonzero.default":
        mask = args[0].cast(BOOL)
    elif name == "aten.masked_select.default":
        mask = fitted(args[1], checks.broadcast_shapes(args[0].shape, args[1].shape))
    elif name == "aten.index.Tensor" and len(given := [index for index in args[1] if index is not None]) == 1:
        mask = given[0]
    else:
        return None
    return mask if mask.dtype == BOOL and mask.ndim else None


def _required_mask(name: str, *args: Any) -> Value:
    if (mask := selecting_mask(name, args)) is None:
        raise Unsupported("its mask has no axes")
    return mask


@rule("nonzero.default")
def _nonzero(call: Call, x: Value) -> Value:
    result = Value.constant(0).broadcast_to(call.shape)
    for axis, column in enumerate(masks.coordinates(_required_mask("aten.nonzero.default", x))):
        result = select(positions(call.shape, 1).eq(axis), spread(column, call.shape, [0]), result)
    return result


@moves("masked_select")
def _masked_select(call: Call, x: Value, mask: Value) -> Value:
    mask = _required_mask("aten.masked_select.default", x, mask)
    return masks.masked(fitted(x, mask.shape), mask)


@moves("index.Tensor _unsafe_index")
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    if (mask := selecting_mask("aten.index.Tensor", [x, indices])) is None:
        return _gathered(call, x, _subscripts(x, indices)[1])
    axis = next(k for k, index in enumerate(indices) if index is not None)
    merged = x.reshape([*x.shape[:axis], product(x.shape[axis : axis + mask.ndim]), *x.shape[axis + mask.ndim :]])
    return Value.constant(0) if 0 in x.shape else gather_along(merged, masks.true_positions(mask).positions, axis)


def scattered(x: Value, coordinates: Sequence[Value], values: Value, reduction: str | None = None) -> Value:
    if 0 in values.shape or 0 in x.shape:
        return x
    kind = "set" if reduction is None else combiner(_REDUCTIONS[reduction], x.dtype)
    assert kind is not None
    return overwritten(x, values, lambda array, part: array.scatter_value(coordinates, part, kind))


def _ranks(mask: Value, available: Size, is_exact: bool) -> Value:
    """Each set element's rank among the set elements of a flat mask. Checks their count against `available`."""
    wanted = mask.cast(INT64)
    count, limit = wanted.reduce("add", [0]), Value.of_size(available)
    checks.require(
        count.eq(limit) if is_exact else count <= limit,
        lambda count, limit: RuntimeError(f"shape mismatch: a mask selects {count} elements, but {limit} are given"),
        as_size(count),
        available,
    )
    return apply("max", wanted.scan("add", 0) - 1, 0)


def _under_mask(x: Value, axis: int, mask: Value, values: Value) -> Value:
    """Expand `values` to the shape of `x`, for an assignment through a mask that covers the axes from `axis` on."""
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    count = values.shape[-1 - len(after)] if values.ndim > len(after) else 1
    values, flat_shape = fitted(values, [*before, count, *after]), [*before, product(mask.shape), *after]
    if count == 1:
        return values.broadcast_to(flat_shape).reshape(x.shape)
    if not isinstance(count, int) or count == 0:
        raise Unsupported("the number of values under a mask is symbolic or zero")
    return gather_along(values, _ranks(flat(mask), count, is_exact=True), axis).reshape(x.shape)


@moves("index_put _unsafe_index_put")
def _index_put(call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False) -> Value:
    x = x.cast(widened(x.dtype)) if accumulate else x
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == BOOL:
        axis, mask = given[0]
        new = _under_mask(x, axis, mask, values.cast(x.dtype))
        new = new if not accumulate else x | new if x.dtype == BOOL else x + new
        return select(spread(mask, x.shape, range(axis, axis + mask.ndim)), new, x)
    shape, coordinates = _subscripts(x, indices)
    return scattered(x, coordinates, fitted(values, shape), "sum" if accumulate else None)


def reduced_into(x: Value, coordinates: Sequence[Value], values: Value, reduction: str, include_self: bool) -> Value:
    if not include_self:
        kind = combiner(_REDUCTIONS[reduction], x.dtype)
        assert kind is not None
        x = scattered(x, coordinates, values.full(identity(kind, x.dtype)))
    result = scattered(x, coordinates, values, reduction)
    if reduction != "mean":
        return result
    counts = scattered(x.cast(INT64).full(int(include_self)), coordinates, values.cast(INT64).full(1), "sum")
    counts = apply("max", counts, 1).cast(x.dtype)
    quotient = result / counts
    return quotient if x.dtype.kind == "f" else quotient - (quotient * counts > result).cast(x.dtype)


def _scatter_operands(x: Value, dim: int, indices: Value, source: Any) -> tuple[Value, list[Value], Value]:
    x, axis, indices = at_least_1d(x), axis_of(dim, x), at_least_1d(indices)
    values = as_value(source, x.dtype)
    values = values.slice(indices.shape, [0] * x.ndim, [1] * x.ndim) if values.ndim else fitted(values, indices.shape)
    return x, _along(checked(indices, x.shape[axis], error=RuntimeError), axis), values


@moves("scatter")
def _scatter(call: Call, x: Value, dim: int, indices: Value, source: Any, *, reduce: str | None = None) -> Value:
    x = x.cast(widened(x.dtype)) if reduce else x
    return x if 0 in indices.shape else scattered(*_scatter_operands(x, dim, indices, source), reduce)


@rule("scatter_reduce")
def _scatter_reduce(
    call: Call, x: Value, dim: int, indices: Value, source: Value, reduction: str, *, include_self: bool = True
) -> Value:
    if 0 in indices.shape:
        return x
    return reduced_into(*_scatter_operands(x, dim, indices, source), reduction, include_self)


rule("scatter_add")(lambda call, *args: _scatter(call, *args, reduce="sum"))


def _slab_operands(
    x: Value, dim: int, indices: Value, source: Any, negative: bool = False, error: type[Exception] = IndexError
) -> tuple[Value, list[Value], Value]:
    """For the operators in which each index stands for a whole slice."""
    x, axis = at_least_1d(x), axis_of(dim, x)
    indices = checked(flat(indices), x.shape[axis], negative, error)
    shape = with_size(x.shape, axis, indices.shape[0])
    return x, _along(indices.broadcast_to(shape, [axis]), axis), fitted(as_value(source, x.dtype), shape)


@rule("index_add")
def _index_add(call: Call, x: Value, dim: int, indices: Value, source: Value, *, alpha: Any = 1) -> Value:
    if alpha != 1:
        source = source & as_value(alpha, BOOL) if x.dtype == BOOL else source * as_value(alpha, x.dtype)
    # ATen hands these cases to `scatter_add`, whose error is of another type.
    as_scatter = x.ndim > 1 and axis_of(dim, x) in (0, x.ndim - 1) and alpha == 1 and indices.dtype == INT64
    return scattered(*_slab_operands(x, dim, indices, source, error=RuntimeError if as_scatter else IndexError), "sum")


@rule("index_reduce")
def _index_reduce(
    call: Call, x: Value, dim: int, indices: Value, source: Value, reduction: str, *, include_self: bool = True
) -> Value:
    return reduced_into(*_slab_operands(x, dim, indices, source), reduction, include_self)


moves("index_copy")(lambda call, *args: scattered(*_slab_operands(*args)))
moves("index_fill")(lambda call, x, dim, indices, value: scattered(*_slab_operands(x, dim, indices, value, True)))


@rule("put")
def _put(call: Call, x: Value, indices: Value, source: Value, accumulate: bool = False) -> Value:
    coordinates = [checked(flat(indices), product(x.shape), negative=True)]
    return scattered(flat(x), coordinates, flat(source), "sum" if accumulate else None).reshape(x.shape)


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    x, mask, source = fitted(x, call.shape), flat(fitted(mask, call.shape)), flat(source)
    ranks = _ranks(mask, source.shape[0], is_exact=False)
    return x if 0 in source.shape else select(mask, source.gather(ranks), flat(x)).reshape(call.shape)


@rule("nonzero_static")
def _nonzero_static(call: Call, x: Value, *, size: Size, fill_value: int = -1) -> Value:
    result = Value.constant(fill_value).broadcast_to(call.shape)
    if 0 in x.shape or 0 in call.shape:
        return result
    # An extra row collects the zeros, and the elements for which there is no room.
    is_set, spare = flat(x.cast(BOOL)), Value.of_size(size)
    rows = select(is_set, apply("min", is_set.cast(INT64).scan("add", 0) - 1, spare), spare)
    found = scattered(Value.constant(-1).broadcast_to([size + 1]), [rows], Value.iota(rows.shape[0])).narrowed(
        0, 0, size
    )
    for axis, column in enumerate(masks.unravel(found, x.shape)):
        is_own = positions(call.shape, 1).eq(axis) & spread(found >= 0, call.shape, [0])
        result = select(is_own, spread(column, call.shape, [0]), result)
    return result
