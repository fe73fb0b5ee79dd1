"""Joining, splitting and rolling arrays.

A large join of a few arrays fuses into its readers. In any other, each block is a plain copy, into which its producer
fuses.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from ....passes.analysis.polynomial import Size, product
from ....runtime.cuda.abi import CPU
from ... import transform_stack
from ...tracing import checks, sizes
from ...tracing.array import Array, to_size
from ...tracing.exceptions import Unsupported
from ...tracing.number import integer, is_number, python_type
from ...tracing.recorder import current
from ...tracing.traced import leaves
from ...tracing.value import Value, select, with_size
from ..argument_types import ArrayLike, ArrayLikes, Axes, Casting, DTypeLike, IntLike, Ints
from ..axes import along, as_sequence, normalize_axes, normalize_axis
from ..conversion import as_array, cast
from ..index.bounds import clamp_is_redundant
from ..orders import fixed_order, layout_sample, order_like, order_of
from ..shape.reshaping import flatten
from ..shape.views import atleast_3d, expand_dims, moveaxis, with_rank
from ..table import implements

_MAX_FUSED_PARTS = 4
_MIN_FUSED_ELEMENTS = 1 << 14
_MIN_FUSED_ROW = 32


def write_block(target: Array, value: Value, starts: Sequence[Size]) -> None:
    if 0 not in value.shape:
        target.sliced(value.shape, starts, [1] * value.ndim).write_value(value)


def may_gather() -> bool:
    """Whether to use a gather, which fuses into its users, in place of block copies, which do not.

    Under `grad` the block copies are better, since a gather's gradient is a slower scatter.
    """
    return all(transform.kind != "grad" for transform in transform_stack.active())


def gather_lines(value: Value, lines: Sequence[Value]) -> Value:
    """The elements at every combination of the indices in `lines`, one for each axis."""
    shape = [line.shape[0] for line in lines]
    return value.gather(*(line.broadcast_to(shape, [axis]) for axis, line in enumerate(lines)))


def _items(arrays: ArrayLikes) -> list[ArrayLike]:
    if not isinstance(arrays, tuple | list | Array):
        raise Unsupported(f"joining the items of a {python_type(arrays).__name__}")
    return list(arrays)


def _mismatch(axis: int, first: int, other: int) -> ValueError:
    return ValueError(
        "all the input array dimensions except for the concatenation axis must match exactly, but along dimension "
        f"{axis}, one array has size {first} and another has size {other}"
    )


@implements(np.concatenate)
def concatenate(
    arrays: ArrayLikes, /, axis: IntLike | None = 0, *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    if _has_many_rows(arrays) and arrays.ndim > 1 and type(axis) is int and axis == 0:
        rows = _copy_of_rows(arrays, dtype, casting).read_value()
        return Array.of(rows.reshape([product(rows.shape[:2]), *rows.shape[2:]]))
    items = _items(arrays)
    if axis is None:
        if any(map(is_number, items)):
            raise Unsupported("concatenating Python numbers")
        items, axis = [flatten(as_array(item)) for item in items], 0
    parts = [as_array(item) for item in items]
    if not parts or not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated, and at least one array is needed")
    axis, first = normalize_axis(axis, parts[0].ndim), parts[0].extents
    if any(part.ndim != len(first) for part in parts):
        raise ValueError("all the input arrays must have same number of dimensions")
    for part, other in itertools.product(parts[1:], set(range(len(first))) - {axis}):
        checks.require_equal(first[other], part.extents[other], _mismatch, other, first[other], part.extents[other])
    if all(order_like(part) == fixed_order("C", part.ndim) for part in parts):
        examples = [np.zeros((2,) * part.ndim, part.dtype) for part in parts]
    else:
        examples = [layout_sample(part, with_size(first, axis, part.extents[axis])) for part in parts]
    example = np.concatenate(examples, axis, dtype=dtype, casting=casting)
    ends = list(itertools.accumulate((part.extents[axis] for part in parts), initial=0))
    if _is_worth_fusing(parts, axis):
        values = [cast(part.read_value(), example.dtype) for part in parts]
        return Array.of(_by_position(values, axis, ends), order_of(example))
    result = Array.empty(with_size(first, axis, ends[-1]), example.dtype, order_of(example))
    for part, start in zip(parts, ends, strict=False):
        write_block(result, cast(part.read_value(), result.dtype), with_size([0] * len(first), axis, start))
    return result


def _is_worth_fusing(parts: Sequence[Array], axis: int) -> bool:
    """A small result stays in the cache until it is read. Short rows would lose their vectors to the split."""
    size, fastest = sum(product(part.extents) for part in parts), order_like(parts[0])[-1]
    row = sum(part.extents[axis] for part in parts) if fastest == axis else parts[0].extents[fastest]
    if not 1 < len(parts) <= _MAX_FUSED_PARTS or not may_gather() or current().options.backend not in (None, CPU):
        return False
    is_large = sizes.estimate(size) >= _MIN_FUSED_ELEMENTS and sizes.estimate(row) >= _MIN_FUSED_ROW
    return is_large and current().device is None and all(sizes.at_least(part.extents[axis], 1) for part in parts)


def _by_position(values: Sequence[Value], axis: int, ends: Sequence[Size]) -> Value:
    """The join as a select among gathers, in the form of `passes/nests/joins.py`."""
    shape = with_size(values[0].shape, axis, ends[-1])
    lines = [Value.iota(size) for size in shape]
    has_reached = [lines[axis] >= Value.of_size(end) for end in ends]

    def part(number: int) -> Value:
        index = lines[axis] - Value.of_size(ends[number])
        index = select(has_reached[number], index, 0) if number else index
        index = select(has_reached[number + 1], 0, index) if number + 1 < len(values) else index
        return gather_lines(values[number], [*lines[:axis], index, *lines[axis + 1 :]])

    joined = part(0)
    for number in range(1, len(values)):
        joined = select(has_reached[number].broadcast_to(shape, [axis]), part(number), joined)
    return joined


def _has_many_rows(arrays: object) -> TypeGuard[Array]:
    """Whether `arrays` is one array whose rows are better joined in a single copy than one by one."""
    if not isinstance(arrays, Array) or not arrays.ndim:
        return False
    return not sizes.is_backed(arrays.extents[0]) or order_like(arrays) == fixed_order("C", arrays.ndim)


def _copy_of_rows(array: Array, dtype: DTypeLike | None, casting: Casting) -> Array:
    checks.require_at_least(array.extents[0], 1, lambda: ValueError("need at least one array to join"))
    return concatenate([array], dtype=dtype, casting=casting)


@implements(np.stack)
def _stack(
    arrays: ArrayLikes, axis: IntLike = 0, *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    if _has_many_rows(arrays):
        return Array.of(moveaxis(_copy_of_rows(arrays, dtype, casting), 0, axis).read_value())
    parts = [as_array(item) for item in _items(arrays)]
    if len({part.ndim for part in parts}) != 1:
        raise ValueError("all input arrays must have the same shape, and at least one is needed")
    axis = normalize_axis(axis, parts[0].ndim + 1)
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype, casting=casting)


@implements(np.vstack)
def _vstack(tup: ArrayLikes, *, dtype: DTypeLike | None = None, casting: Casting = "same_kind") -> Array:
    if _has_many_rows(tup):
        if tup.ndim > 2:
            return concatenate(tup, dtype=dtype, casting=casting)
        rows = _copy_of_rows(tup, dtype, casting)
        return rows if rows.ndim == 2 else expand_dims(rows, 1)
    return concatenate([with_rank(item, 2) for item in _items(tup)], 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def _hstack(tup: ArrayLikes, *, dtype: DTypeLike | None = None, casting: Casting = "same_kind") -> Array:
    parts = [with_rank(item, 1) for item in _items(tup)]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.dstack)
def _dstack(tup: ArrayLikes) -> Array:
    return concatenate([atleast_3d(item) for item in _items(tup)], 2)


@implements(np.column_stack)
def _column_stack(tup: ArrayLikes) -> Array:
    parts = [with_rank(item, 1) for item in _items(tup)]
    return concatenate([part if part.ndim > 1 else expand_dims(part, 1) for part in parts], 1)


@implements(np.append)
def _append(arr: ArrayLike, values: ArrayLike, axis: IntLike | None = None) -> Array:
    return concatenate((as_array(arr), as_array(values)), axis)


def _block_depth(blocks: ArrayLike) -> int:
    if type(blocks) is tuple:
        raise TypeError("Only lists can be used to arrange blocks")
    if type(blocks) is not list:
        return 0
    if len(depths := set(map(_block_depth, blocks))) != 1:
        raise ValueError("List depths are mismatched, or a list is empty")
    return depths.pop() + 1


@implements(np.block)
def _block(arrays: ArrayLike) -> Array:
    depth, parts = _block_depth(arrays), [as_array(leaf) for leaf in leaves(arrays)]
    ndim = max(depth, *(part.ndim for part in parts))
    if not depth:
        raise Unsupported("block is compiled only for lists")
    dtype = np.result_type(*(part.dtype for part in parts))

    def joined(blocks: Any, axis: int) -> Array:
        if not axis:
            return with_rank(blocks, ndim)
        return concatenate([joined(each, axis + 1) for each in blocks], axis, dtype=dtype)

    return joined(arrays, -depth)


def _split(ary: ArrayLike, indices_or_sections: Any, axis: IntLike, must_be_equal: bool) -> list[Array]:
    array, axis = as_array(ary), operator.index(axis)
    size = array.extents[axis]
    if as_array(indices_or_sections).ndim:
        points = [0, *indices_or_sections, None]
    else:
        sections = operator.index(indices_or_sections)
        if sections <= 0:
            raise Unsupported("a split into no sections")
        each, extra = sizes.floor_divide(size, sections), sizes.modulo(size, sections)
        if must_be_equal:
            checks.require_equal(extra, 0, lambda: ValueError("array split does not result in an equal division"))
            extra = 0
        points = [integer(k * each + sizes.minimum(k, extra)) for k in range(sections + 1)]
    return [array[along(axis % array.ndim, slice(*bounds))] for bounds in itertools.pairwise(points)]


@implements(np.array_split)
def _array_split(ary: ArrayLike, indices_or_sections: Ints, axis: IntLike = 0) -> list[Array]:
    return _split(ary, indices_or_sections, axis, must_be_equal=False)


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: Ints, axis: IntLike = 0) -> list[Array]:
    return _split(ary, indices_or_sections, axis, must_be_equal=True)


def _of_rank(value: ArrayLike, least: int) -> Array:
    if (array := as_array(value)).ndim < least:
        raise ValueError(f"this split only works on arrays of {least} or more dimensions")
    return array


@implements(np.hsplit)
def _hsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[Array]:
    return split(ary, indices_or_sections, int(_of_rank(ary, 1).ndim > 1))


@implements(np.vsplit)
def _vsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[Array]:
    return split(_of_rank(ary, 2), indices_or_sections, 0)


@implements(np.dsplit)
def _dsplit(ary: ArrayLike, indices_or_sections: Ints) -> list[Array]:
    return split(_of_rank(ary, 3), indices_or_sections, 2)


@implements(np.unstack)
def _unstack(x: ArrayLike, /, *, axis: IntLike = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(_of_rank(x, 1), axis, 0))


def _rotation(shift: Size, size: Size) -> Size:
    """`shift % size`, or `size` in place of 0."""
    for candidate in (shift, shift + size):
        if sizes.at_least(candidate, 0, guard=False) and clamp_is_redundant(size, candidate, size):
            return candidate
        if sizes.at_least(size, candidate, guard=False) and clamp_is_redundant(candidate, 0, size):
            return candidate
    return sizes.modulo(shift, sizes.maximum(size, 1)) if size != 0 else 0


def _rotated_line(size: Size, tail: Size) -> Value:
    line = Value.iota(size)
    if tail in (0, size):
        return line
    return line + select(line < Value.of_size(tail), Value.of_size(size - tail), Value.of_size(-tail))


@implements(np.roll)
def roll(a: ArrayLike, shift: Ints, axis: Axes | None = None) -> Array:
    array = as_array(a)
    if axis is None:
        return roll(flatten(array), shift, 0).reshaped(array.extents)
    shifts, axes = as_sequence(shift), normalize_axes(axis, array.ndim, allow_duplicate=True)
    if any(as_array(each).dtype.kind not in "iu" for each in shifts):
        raise Unsupported("a shift that is not an integer")
    totals: list[Size] = [0] * array.ndim
    for k, number in np.broadcast(np.arange(len(shifts)), np.array(axes, int)):
        totals[number] += to_size(shifts[k])
    value, tails = array.read_value(), list(map(_rotation, totals, array.extents))
    if array.ndim and may_gather():
        return Array.of(gather_lines(value, list(map(_rotated_line, array.extents, tails))), order_like(array))
    # For each axis, its pieces as (length, start in the source, start in the result).
    pieces = [[(n - tail, 0, tail), (tail, n - tail, 0)] for n, tail in zip(array.extents, tails, strict=True)]
    result = Array.empty(array.extents, array.dtype, order_like(array))
    for block in itertools.product(*pieces):
        lengths, sources, targets = ([piece[k] for piece in block] for k in range(3))
        if product(lengths) != 0:
            write_block(result, value.slice(lengths, sources, [1] * array.ndim), targets)
    return result
