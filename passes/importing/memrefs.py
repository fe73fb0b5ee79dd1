"""The `memref` dialect, and the ops between tensors and memrefs. Views are index arithmetic on a flat buffer."""

from dataclasses import replace

from mlir import ir

from ...dialects.primitive import require
from ..sw.terms import Term, where
from ..sw.views import View, dense_strides
from .constants import constant
from .tensors import dropped_axes, new_shape, reassociation, regrouped, slice_of, write_all
from .translator import Translator, are_equal, dtype_of, rule, spilled


def layout_of(type_: ir.Type) -> list[int]:
    """A memref's offset, sizes and strides, any of which may be `DYNAMIC`."""
    is_strided = isinstance(type_.layout, ir.StridedLayoutAttr) or type_.affine_map == ir.AffineMap.get_identity(
        type_.rank
    )
    require(is_strided, f"uses the type {type_}, whose layout is not strided")
    strides, offset = type_.get_strides_and_offset()
    return [offset, *type_.shape, *strides]


@rule("memref.alloc", "memref.alloca")
def _alloc(t: Translator, op: ir.Operation) -> View:
    type_ = op.result.type
    require(type_.affine_map == ir.AffineMap.get_identity(type_.rank), "must allocate in row-major order")
    return View.new(new_shape(t, type_, op.operands), dtype_of(type_))


@rule("memref.dealloc", "memref.prefetch")
def _nothing(t: Translator, op: ir.Operation) -> None:
    """`sw-plan-memory` works out the lifetimes."""


@rule("memref.get_global")
def _get_global(t: Translator, op: ir.Operation) -> View:
    attributes = t.symbols[op.attributes["name"].value].attributes
    require("constant" in attributes and "initial_value" in attributes, "is supported only for a constant with a value")
    table = constant(attributes["initial_value"], op.result.type)
    return spilled(table, range(table.rank))


@rule("memref.cast", "memref.assume_alignment", "memref.memory_space_cast")
def _cast(t: Translator, op: ir.Operation) -> View:
    view = t.view(op.operands[0])
    return replace(view, shape=t.sizes_as_declared(view.shape, op.result.type))


@rule("memref.reinterpret_cast")
def _reinterpret(t: Translator, op: ir.Operation) -> View:
    dynamic = iter(list(op.operands)[1:])
    (offset,), shape, strides = (
        t.sizes(op.attributes[f"static_{k}"], dynamic) for k in ("offsets", "sizes", "strides")
    )
    return View(t.view(op.operands[0]).buffer, shape, strides, offset)


@rule("memref.subview")
def _subview(t: Translator, op: ir.Operation) -> View:
    view = t.view(op.operands[0])
    return view.sliced(*slice_of(t, op, view.shape, 1)).without(dropped_axes(op, op.result.type))


@rule("memref.transpose")
def _transpose(t: Translator, op: ir.Operation) -> View:
    return t.view(op.operands[0]).transposed([expr.position for expr in op.attributes["permutation"].value.results])


@rule("memref.expand_shape")
def _expand(t: Translator, op: ir.Operation) -> View:
    view, shape = t.view(op.operands[0]), regrouped(t, op)
    groups = zip(view.strides, reassociation(op), strict=True)
    strides = [stride * step for stride, group in groups for step in dense_strides([shape[axis] for axis in group])]
    return View(view.buffer, shape, tuple(strides) or (1,) * len(shape), view.offset)


@rule("memref.collapse_shape")
def _collapse(t: Translator, op: ir.Operation) -> View:
    view, strides = t.view(op.operands[0]), []
    for first, *others in reassociation(op):
        stride = view.strides[first]
        for axis in others:
            stride = where(are_equal(view.shape[axis], 1), stride, view.strides[axis])
        strides.append(stride)
    return View(view.buffer, regrouped(t, op), tuple(strides), view.offset)


@rule("memref.copy", "bufferization.materialize_in_destination")
def _copy(t: Translator, op: ir.Operation) -> Term:
    x = t.term(op.operands[0])
    if not op.results:
        write_all(t, t.view(op.operands[1]), x)
    return x


@rule("bufferization.to_buffer", "bufferization.clone")
def _to_buffer(t: Translator, op: ir.Operation) -> View:
    x = t.term(op.operands[0])
    return spilled(x, range(x.rank))
