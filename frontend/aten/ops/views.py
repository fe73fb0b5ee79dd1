"""Operators that rearrange elements, and those that put a changed view back into its base."""

from collections.abc import Callable, Sequence
from typing import Any

from ....passes.analysis.polynomial import Size, dot
from ...numpy_ops.reduce.common import positions
from ...tracing import Array, Unsupported, layout, sizes
from ...tracing.storage import read_buffer, write_buffer
from ...tracing.value import Value, select, with_size
from .operands import (
    Writable,
    axes_of,
    axis_of,
    checked,
    fitted,
    in_memory,
    other_axes,
    overwritten,
    spread,
    wrapped,
)
from .table import Call, moves, rule

_COPIES = """
    alias detach detach_copy clone lift_fresh lift_fresh_copy _to_copy expand alias_copy expand_copy
    prims::convert_element_type prims::clone prims::view_of
"""
# Under `vmap`, a Python number arrives in place of a tensor.
moves(_COPIES)(lambda call, x, *_, implicit=False: wrapped(x, call.dtype))
moves("copy")(lambda call, x, source, non_blocking=False: source)

_RESHAPES = """
    view.default _unsafe_view _reshape_alias squeeze unsqueeze view_copy.default squeeze_copy unsqueeze_copy
    prims::reshape prims::squeeze prims::split_dim prims::collapse_view
"""
moves(_RESHAPES)(lambda call, x, *_: x.reshape(call.shape))
moves("prims::broadcast_in_dim")(lambda call, x, shape, axes: x.broadcast_to(call.shape, axes))
moves("permute permute_copy prims::transpose")(lambda call, x, dims: x.transpose([dim % x.ndim for dim in dims]))
moves("t t_copy")(lambda call, x: x.transpose(range(x.ndim)[::-1]))
moves("flip prims::rev")(lambda call, x, dims: x.flipped(axes_of(dims, x)) if dims and 0 not in x.shape else x)


@moves("view.dtype")
def _reinterpret(call: Call, x: Value, dtype: Any) -> Value:
    return x if x.dtype == call.dtype else x.bitcast(call.dtype)


@moves("transpose.int transpose_copy")
def _transpose(call: Call, x: Value, first: int, second: int) -> Value:
    a, b = axis_of(first, x), axis_of(second, x)
    return x.transpose([{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def _from_start(index: Size, size: Size) -> Size:
    if (is_positive := sizes.decide_at_least(index, 0, guard=False)) is not None:
        return index if is_positive else index + size
    return index - size * sizes.minimum(sizes.maximum(index, -1), 0)


def _slice_start(start: Size | None, size: Size) -> Size:
    """A start beyond the end needs no clamp, as the slice is then empty."""
    return 0 if start is None else sizes.maximum(_from_start(start, size), 0)


@moves("slice.Tensor slice_copy")
def _slice(call: Call, x: Value, dim: int = 0, start: Size | None = None, end: Any = None, step: Size = 1) -> Value:
    axis = axis_of(dim, x)
    length = call.shape[axis]
    return x.narrowed(
        axis, 0 if length == 0 else _slice_start(start, x.shape[axis]), length, 1 if length == 1 else step
    )


def _position(index: Size, size: Size) -> Size:
    if not isinstance(index, int):
        checked(Value.of_size(index), size, negative=True)
    return _from_start(index, size)


@moves("select.int select_copy")
def _select(call: Call, x: Value, dim: int, index: Size) -> Value:
    axis = axis_of(dim, x)
    return x.narrowed(axis, _position(index, x.shape[axis]), 1).reshape(call.shape)


@moves("split.Tensor split_with_sizes unsafe_split unsafe_split_with_sizes split_copy split_with_sizes_copy")
def _split(call: Call, x: Value, lengths: Any, dim: int = 0) -> list[Value]:
    axis, parts = axis_of(dim, x), []
    start: Size = 0
    for result in call.results:
        parts.append(x.narrowed(axis, start, result.shape[axis]))
        start = start + result.shape[axis]
    return parts


@moves("unbind.int unbind_copy")
def _unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    return [_select(call, x, dim, index) for index in range(len(call.results))]


def _diagonal_view(array: Array, length: Size, offset: int, first: int, second: int) -> Array:
    first, second = first % array.ndim, second % array.ndim
    others, steps = other_axes([first, second], array.ndim), array.steps
    return array.strided_view(
        [*(array.extents[axis] for axis in others), length],
        [*(steps[axis] for axis in others), steps[first] + steps[second]],
        offset * steps[second] if offset > 0 else -offset * steps[first],
    )


@moves("diagonal.default diagonal_copy")
def _diagonal(call: Call, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    if 0 in call.shape:
        return Value.constant(0)
    first, second = axis_of(dim1, x), axis_of(dim2, x)
    along = positions(call.shape, x.ndim - 2)
    indices = {axis: positions(call.shape, k) for k, axis in enumerate(other_axes([first, second], x.ndim))}
    indices |= {first: along + max(-offset, 0), second: along + max(offset, 0)}
    return x.gather(*(indices[axis] for axis in range(x.ndim)))


def _unfolded_positions(shape: Sequence[Size], axis: int, step: Size) -> list[Value]:
    indices = [positions(shape, k) for k in range(len(shape) - 1)]
    indices[axis] = indices[axis] * Value.of_size(step) + positions(shape, len(shape) - 1)
    return indices


@moves("unfold unfold_copy")
def _unfold(call: Call, x: Value, dim: int, size: Size, step: Size) -> Value:
    if not x.ndim or 0 in call.shape:
        return Value.constant(0) if x.ndim else x
    return x.gather(*_unfolded_positions(call.shape, axis_of(dim, x), step))


@moves("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, part: Value, dim: int = 0, start: Size | None = None, end: Any = None, step: Size = 1
) -> Value:
    axis = axis_of(dim, x)
    if part.shape == x.shape or 0 in part.shape:
        return part if part.shape == x.shape else x
    starts, steps = (
        with_size([0] * x.ndim, axis, _slice_start(start, x.shape[axis])),
        with_size([1] * x.ndim, axis, step),
    )
    return overwritten(x, part, lambda array, stored: array.sliced(part.shape, starts, steps).write_value(stored))


@moves("select_scatter")
def _select_scatter(call: Call, x: Value, part: Value, dim: int, index: Size) -> Value:
    axis = axis_of(dim, x)
    if isinstance(x, Writable):
        slab = spread(part, with_size(x.shape, axis, 1), other_axes([axis], x.ndim))
        return _slice_scatter(call, x, slab, axis, _position(index, x.shape[axis]))
    chosen = positions(x.shape, axis).eq(Value.of_size(_position(index, x.shape[axis])))
    return select(chosen, spread(part.cast(x.dtype), x.shape, other_axes([axis], x.ndim)), x)


@rule("diagonal_scatter")
def _diagonal_scatter(call: Call, x: Value, part: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    if 0 in part.shape:
        return x
    array = in_memory(x)
    _diagonal_view(array, part.shape[-1], offset, dim1, dim2).write_value(part.cast(x.dtype))
    return array.read_value()


def _gradient_of_view(scatter: Callable[..., Value]) -> Callable[..., Value]:
    def backward(call: Call, gradient: Value, shape: Any, *args: Any) -> Value:
        return scatter(call, fitted(Value.constant(0).cast(call.dtype), call.shape), gradient, *args)

    return backward


rule("slice_backward")(_gradient_of_view(_slice_scatter))
moves("select_backward")(_gradient_of_view(_select_scatter))
rule("diagonal_backward")(_gradient_of_view(_diagonal_scatter))


@rule("unfold_backward")
def _unfold_backward(call: Call, gradient: Value, shape: Any, dim: int, size: Size, step: Size) -> Value:
    if not call.shape:
        return gradient.reduce("add", range(gradient.ndim))
    total = in_memory(Value.constant(0, call.dtype).broadcast_to(call.shape))
    axis = dim % total.ndim
    # `istft` relies on ATen broadcasting the gradient.
    gradient = fitted(gradient, [*with_size(call.shape, axis, gradient.shape[axis]), size])
    total.scatter_value(_unfolded_positions(gradient.shape, axis, step), gradient, "add")
    return total.read_value()


def _storage(call: Call, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> tuple[Any, Size]:
    """A buffer that holds the first argument's storage as eager would lay it out, and where the view begins in it."""
    base, of_base, of_argument = call.memory()
    start = of_argument.offset if offset is None else offset
    length = of_base.offset + dot([n - 1 for n in base.shape], of_base.strides) + 1
    if not layout.is_dense(base.shape, of_base.strides, layout.order_by_strides(of_base.strides), 1) or (
        of_base.offset != 0
    ):
        raise Unsupported("its tensor does not fill its storage")
    length = sizes.maximum(length, start + dot([n - 1 for n in shape], strides) + 1)
    buffer = Array.empty([length], base.dtype).storage.for_writing()
    write_buffer(buffer, base, 0, of_base.strides)
    return buffer, start


@rule("as_strided as_strided_copy")
def _as_strided(call: Call, x: Value, shape: Any, strides: Sequence[Size], offset: Size | None = None) -> Value:
    if 0 in call.shape:
        return Value.constant(0)
    buffer, start = _storage(call, call.shape, strides, offset)
    return read_buffer(buffer, x.dtype, call.shape, start, strides)


@rule("as_strided_scatter")
def _as_strided_scatter(
    call: Call, x: Value, part: Value, shape: Any, strides: Sequence[Size], offset: Size | None = None
) -> Value:
    if 0 in part.shape:
        return x
    buffer, start = _storage(call, part.shape, strides, offset)
    write_buffer(buffer, part.cast(x.dtype), start, strides)
    own = call.memory()[2]
    return read_buffer(buffer, x.dtype, x.shape, own.offset, own.strides)
