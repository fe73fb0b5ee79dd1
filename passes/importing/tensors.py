"""The `tensor` dialect, linalg's packing, and the slices and reshapes that memrefs have too."""

import itertools
from collections.abc import Sequence
from typing import Any

from mlir import ir

from ...dialects.primitive import require
from ...dialects.types import INT64
from ..sw.natural_layout import natural_order
from ..sw.terms import Shape, Size, Term, apply, coordinates, full, item, lift, product, record, where
from ..sw.views import View
from ..walk import body_of, terminator_of
from .spaces import Field, Space, can_run_at_once
from .structured import for_each_point, run_one_point
from .translator import Stored, Translator, are_equal, declared_shape, dtype_of, rule, sliced, transposed


def new_shape(t: Translator, type_: ir.Type, dynamic: Sequence[ir.Value]) -> Shape:
    return checked_sizes(t, t.sizes(type_.shape, iter(dynamic)))


def checked_sizes(t: Translator, shape: Shape) -> Shape:
    for size in shape:
        require(not isinstance(size, int) or size >= 0, "has a negative size")
        t.require(size >= 0, "a size is negative")
    return shape


def slice_of(t: Translator, op: ir.Operation, limits: Shape, first_operand: int) -> tuple[Shape, Shape, Shape]:
    """The shape, starts and steps of an op that has offsets, sizes and strides."""
    dynamic = iter(list(op.operands)[first_operand:])
    starts, shape, steps = (t.sizes(op.attributes[f"static_{key}"], dynamic) for key in ("offsets", "sizes", "strides"))
    for limit, size, start, step in zip(limits, checked_sizes(t, shape), starts, steps, strict=True):
        t.require_inside(limit, start, start + (size + -1) * step, are_equal(size, 0))
    return shape, starts, steps


def dropped_axes(op: ir.Operation, type_: ir.Type) -> list[int]:
    """The axes of size 1 that a slice has, and its rank-reduced type leaves out."""
    kept, dropped = declared_shape(type_), []
    for axis, size in enumerate(op.attributes["static_sizes"]):
        if kept and kept[0] == size:
            kept.pop(0)
        else:
            dropped.append(axis)
    return dropped


def element_at(t: Translator, view: View, indices: Sequence[ir.Value]) -> View:
    at = tuple(map(t.size, indices))
    for limit, index in zip(view.shape, at, strict=True):
        t.require_inside(limit, index, index)
    return view.sliced((1,) * len(at), at, (1,) * len(at)).without(range(len(at)))


def regrouped(t: Translator, op: ir.Operation) -> Shape:
    """The shape that an `expand_shape` or a `collapse_shape` gives."""
    old, groups = t.shape(op.operands[0]), reassociation(op)
    if op.name.endswith("collapse_shape"):
        return tuple(product([old[axis] for axis in group]) for group in groups)
    new = checked_sizes(t, t.sizes(op.attributes["static_output_shape"], iter(list(op.operands)[1:])))
    for size, group in zip(old, groups, strict=True):
        t.same_size([size, product([new[axis] for axis in group])])
    return new


def reassociation(op: ir.Operation) -> list[list[int]]:
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


@rule("tensor.empty")
def _empty(t: Translator, op: ir.Operation) -> Term:
    return full(new_shape(t, op.result.type, op.operands), 0, dtype_of(op.result.type))


@rule("bufferization.alloc_tensor")
def _alloc_tensor(t: Translator, op: ir.Operation) -> Term:
    sizes, copies, _ = op.attributes["operandSegmentSizes"]
    return t.term(op.operands[sizes]) if copies else _empty(t, op)


@rule("tensor.splat")
def _splat(t: Translator, op: ir.Operation) -> Term:
    return t.term(op.operands[0]).broadcast(new_shape(t, op.result.type, list(op.operands)[1:]))


@rule("tensor.cast", "bufferization.to_tensor")
def _cast(t: Translator, op: ir.Operation) -> Term:
    return t.term(op.operands[0])


@rule("tensor.dim", "memref.dim")
def _dim(t: Translator, op: ir.Operation) -> Term:
    shape, axis = t.shape(op.operands[0]), t.size(op.operands[1])
    t.require_inside(len(shape), axis, axis)
    size: Any = 0
    for number, each in enumerate(shape):
        size = where(are_equal(axis, number), each, size)
    return lift(size)


@rule("tensor.rank", "memref.rank")
def _rank(t: Translator, op: ir.Operation) -> Term:
    return lift(len(t.shape(op.operands[0])))


@rule("tensor.collapse_shape", "tensor.expand_shape")
def _regroup(t: Translator, op: ir.Operation) -> Term:
    return t.term(op.operands[0]).reshape(regrouped(t, op))


@rule("tensor.reshape")
def _reshape(t: Translator, op: ir.Operation) -> Term:
    x, listed = t.term(op.operands[0]), op.operands[1].owner
    # Where the sizes are listed one by one, those of a function's result can be known before it runs.
    if getattr(listed, "name", "") == "tensor.from_elements":
        sizes = tuple(map(t.size, listed.operands))
    else:
        sizes = tuple(item(t.term(op.operands[1]).cast(INT64), axis) for axis in range(op.result.type.rank))
    shape = t.sizes_as_declared(checked_sizes(t, sizes), op.result.type)
    t.same_size([product(shape), product(x.shape)])
    return x.reshape(shape)


@rule("tensor.extract", "memref.load")
def _extract(t: Translator, op: ir.Operation) -> Term:
    source, indices = t.source(op.operands[0]), list(op.operands)[1:]
    if isinstance(source, View):
        return element_at(t, source, indices).read()
    for limit, index in zip(source.shape, map(t.size, indices), strict=True):
        t.require_inside(limit, index, index)
    return apply("gather", source, *map(t.term, indices)) if indices else source


@rule("tensor.insert", "memref.store")
def _insert(t: Translator, op: ir.Operation) -> Stored:
    view = t.destination(op, op.operands[1])
    element_at(t, view, list(op.operands)[2:]).write(t.term(op.operands[0]))
    return Stored(view)


@rule("tensor.from_elements")
def _from_elements(t: Translator, op: ir.Operation) -> Stored:
    view = View.new(op.result.type.shape, dtype_of(op.result.type))
    for position, element in enumerate(op.operands):
        View(view.buffer, (), (), position).write(t.term(element))
    return Stored(view)


@rule("tensor.extract_slice")
def _extract_slice(t: Translator, op: ir.Operation) -> Term:
    source, dropped = t.source(op.operands[0]), dropped_axes(op, op.result.type)
    shape, starts, steps = slice_of(t, op, source.shape, 1)
    if isinstance(source, View):
        return source.sliced(shape, starts, steps).without(dropped).read()
    part = sliced(source, shape, starts, steps)
    return part.reshape([size for axis, size in enumerate(shape) if axis not in dropped]) if dropped else part


@rule("tensor.insert_slice")
def _insert_slice(t: Translator, op: ir.Operation) -> Stored:
    part = t.term(op.operands[0])
    insert_slice(t, op, part, view := t.destination(op, op.operands[1]))
    return Stored(view)


def insert_slice(t: Translator, op: ir.Operation, part: Term, view: View) -> None:
    write_all(t, view.sliced(*slice_of(t, op, view.shape, 2)).without(dropped_axes(op, op.operands[0].type)), part)


def write_all(t: Translator, view: View, x: Term) -> None:
    for sizes in zip(view.shape, x.shape, strict=True):
        t.same_size(sizes)
    view.write(x)


@rule("tensor.concat")
def _concat(t: Translator, op: ir.Operation) -> Stored:
    parts, axis = list(map(t.term, op.operands)), op.attributes["dim"].value
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    columns = enumerate(zip(*(part.shape for part in parts), strict=True))
    shape = t.sizes_as_declared(tuple(starts[-1] if k == axis else t.same_size(n) for k, n in columns), op.result.type)
    view = View.in_order(shape, parts[0].dtype, natural_order(parts[0].value))
    for part, start in zip(parts, starts, strict=False):
        view.sliced(part.shape, tuple(start if k == axis else 0 for k in range(part.rank)), (1,) * part.rank).write(
            part
        )
    return Stored(view)


def _generated(t: Translator, op: ir.Operation, shape: Shape) -> Term:
    """The tensor whose elements the op's region gives from their indices."""
    body, loops = body_of(op), range(len(shape))

    def at(fixed: dict[int, Size]) -> tuple[Space, Field]:
        space = Space(t, shape, fixed)
        space.fields.update(zip(body.arguments, map(space.index, loops), strict=True))
        space.run(body) if can_run_at_once(body) else run_one_point(space, body)
        return space, space.field(terminator_of(body).operands[0])

    if can_run_at_once(body):
        space, field = at({})
        return space.spread(field, loops)
    view = View.new(shape, dtype_of(op.result.type))

    def write(fixed: dict[int, Size]) -> None:
        view.sliced((1,) * len(shape), tuple(fixed.values()), (1,) * len(shape)).without(loops).write(at(fixed)[1].term)

    for_each_point(dict(enumerate(shape)), write)
    return view.read()


@rule("tensor.generate")
def _generate(t: Translator, op: ir.Operation) -> Term:
    return _generated(t, op, new_shape(t, op.result.type, op.operands))


@rule("tensor.pad")
def _pad(t: Translator, op: ir.Operation) -> Stored:
    x, dynamic = t.term(op.operands[0]), iter(list(op.operands)[1:])
    low, high = (checked_sizes(t, t.sizes(op.attributes[f"static_{key}"], dynamic)) for key in ("low", "high"))
    shape = t.sizes_as_declared(tuple(a + n + b for a, n, b in zip(low, x.shape, high, strict=True)), op.result.type)
    return Stored(_padded(x, low, _generated(t, op, shape)))


def _padded(x: Term, starts: Shape, background: Term) -> View:
    view = View.in_order(background.shape, x.dtype, natural_order(x.value))
    view.write(background)
    view.sliced(x.shape, starts, (1,) * x.rank).write(x)
    return view


def _coordinates(t: Translator, op: ir.Operation, indices: Term, limits: Shape) -> list[Term]:
    """For a `tensor.gather` or `tensor.scatter`: each axis's index, over (entry of `indices`, other axes)."""
    chosen = list(op.attributes[f"{op.name.removeprefix('tensor.')}_dims"])
    lead, others = indices.rank - 1, [axis for axis in range(len(limits)) if axis not in chosen]
    shape, columns = (
        (*indices.shape[:-1], *(limits[axis] for axis in others)),
        transposed(indices, [lead, *range(lead)]),
    )
    made = {axis: coordinates(shape, lead + number) for number, axis in enumerate(others)}
    for number, axis in enumerate(chosen):
        t.require_inside(limits[axis], index := item(columns.cast(INT64), number), index)
        made[axis] = index.broadcast(shape, range(lead))
    return [made[axis] for axis in range(len(limits))]


@rule("tensor.gather")
def _gather(t: Translator, op: ir.Operation) -> Term:
    x, indices = map(t.term, op.operands)
    result = apply("gather", x, *_coordinates(t, op, indices, x.shape))
    kept = (1 if axis in op.attributes["gather_dims"] else size for axis, size in enumerate(x.shape))
    return result if result.rank == op.result.type.rank else result.reshape([*indices.shape[:-1], *kept])


@rule("tensor.scatter")
def _scatter(t: Translator, op: ir.Operation) -> Stored:
    x, view = t.term(op.operands[0]), t.destination(op, op.operands[1])
    indices = _coordinates(t, op, t.term(op.operands[2]), view.shape)
    positions = lift(sum(index * stride for index, stride in zip(indices, view.strides, strict=True)))
    t.same_size([product(x.shape), product(positions.shape)])
    record("scatter", view.buffer, x.reshape(positions.shape), positions, kind="set")
    return Stored(view)


def _tiling(op: ir.Operation, packed: Shape) -> tuple[list[int], Shape]:
    """The order of a packed tensor's axes that puts each tile beside its outer axis, and the shape that they span."""
    tiled = list(op.attributes["inner_dims_pos"])
    rank = len(packed) - len(tiled)
    is_permuted = "outer_dims_perm" in op.attributes and len(op.attributes["outer_dims_perm"])
    outer = list(op.attributes["outer_dims_perm"] if is_permuted else range(rank))
    groups = [[outer.index(axis), *([rank + tiled.index(axis)] if axis in tiled else [])] for axis in range(rank)]
    return [axis for group in groups for axis in group], tuple(product([packed[k] for k in group]) for group in groups)


@rule("linalg.pack")
def _pack(t: Translator, op: ir.Operation) -> Term:
    require(op.results, "is supported only on tensors")
    x, packed = t.term(op.operands[0]), t.shape(op.operands[1])
    order, spanned = _tiling(op, packed)
    if op.attributes["operandSegmentSizes"][2]:
        for size, limit in zip(x.shape, spanned, strict=True):
            t.require(size <= limit, "the packed tensor is too small")
        x = _padded(x, (0,) * x.rank, t.term(op.operands[2]).broadcast(spanned)).read()
    for sizes in zip(x.shape, spanned, strict=True):
        t.same_size(sizes)
    return transposed(x.reshape([packed[axis] for axis in order]), [order.index(k) for k in range(len(order))])


@rule("linalg.unpack")
def _unpack(t: Translator, op: ir.Operation) -> Term:
    require(op.results, "is supported only on tensors")
    x, shape = t.term(op.operands[0]), t.shape(op.operands[1])
    order, spanned = _tiling(op, x.shape)
    for size, limit in zip(shape, spanned, strict=True):
        t.require(size <= limit, "the packed tensor is too small")
    return sliced(transposed(x, order).reshape(spanned), shape, [0] * len(shape), [1] * len(shape))
