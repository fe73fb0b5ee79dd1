"""Tensors and memrefs as `Memory` objects, and the ops that make and view them."""

from collections.abc import Sequence

from mlir import ir

from ...dialects import IRError
from ...dialects.types import DYNAMIC, from_mlir, static_shape
from .. import emit
from ..analysis.polynomial import Size, product
from ..analysis.shapes import shape_of
from ..walk import producer
from . import expr as ex
from .emitter import ScalarEmitter
from .expr import Memory
from .nest import dense_strides

CAST = "memref.reinterpret_cast"
_ELEMENTS = ("i1", "i8", "i16", "i32", "i64", "f16", "f32", "f64")


def flat_type(element: ir.Type) -> ir.Type:
    return ir.MemRefType.get([DYNAMIC], element)


def flat_element_bytes(allocation: ir.Operation) -> int:
    if (buffer := from_mlir(allocation.result.type)) is None:
        raise IRError.at(allocation, "must make a flat buffer of integers or floats")
    return buffer.dtype.itemsize


def is_strided(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType) and isinstance(value.type.layout, ir.StridedLayoutAttr)


def memory_of(value: ir.Value) -> Memory:
    known = ex.workspace().memories
    if value not in known:
        op, element = producer(value), str(value.type.element_type)
        if element not in _ELEMENTS:
            raise IRError((value.location, f"expected elements of {', '.join(_ELEMENTS)}, not {element}"))
        if isinstance(value.type, ir.RankedTensorType):
            known[value] = Memory(value, element, tuple(map(ex.size_of, shape_of(value))), is_tensor=True)
        elif op is not None and op.name == CAST and not is_strided(value):
            known[value] = Memory(value, element, tuple(map(ex.size_of, shape_of(value))), memory_of(op.operands[0]))
        elif value.type == flat_type(value.type.element_type):
            known[value] = Memory(value, element, None)
        else:
            raise IRError((value.location, f"expected a tensor, a flat memref or a view of one, not {value.type}"))
    return known[value]


def cast_layout(op: ir.Operation) -> list[list[Size]]:
    """The offset (as a list of one), sizes and strides of a `memref.reinterpret_cast`."""
    dynamic = iter(list(op.operands)[1:])
    return [
        [ex.size_of(next(dynamic)) if entry == DYNAMIC else entry for entry in op.attributes[f"static_{name}"]]
        for name in ("offsets", "sizes", "strides")
    ]


def cast(
    emitter: ScalarEmitter,
    base: Memory,
    offset: Size,
    shape: Sequence[Size],
    strides: Sequence[Size],
    dense: bool = False,
) -> ir.Value:
    lists = [[offset], list(shape), list(strides)]
    static = [static_shape(tuple(entries)) for entries in lists]
    if static[0][0] < 0:
        static[0] = [DYNAMIC]
    dynamic = [
        [emitter.size(entry) for entry, known in zip(entries, statics, strict=True) if known == DYNAMIC]
        for entries, statics in zip(lists, static, strict=True)
    ]
    layout = None if dense else ir.StridedLayoutAttr.get(static[0][0], static[2])
    return emit.op(
        CAST,
        [base.value, *(value for values in dynamic for value in values)],
        ir.MemRefType.get(static[1], ex.mlir_type(base.element), layout),
        operandSegmentSizes=emit.segments(1, *map(len, dynamic)),
        **{
            f"static_{name}": ir.DenseI64ArrayAttr.get(entries)
            for name, entries in zip(("offsets", "sizes", "strides"), static, strict=True)
        },
    ).value


def dense_view(emitter: ScalarEmitter, base: Memory, shape: Sequence[Size]) -> Memory:
    # An empty view is never accessed, and MLIR does not expect its strides to be the products of its sizes.
    shape = [1] * len(shape) if 0 in shape else shape
    view = Memory(cast(emitter, base, 0, shape, dense_strides(shape), dense=True), base.element, tuple(shape), base)
    ex.workspace().memories[view.value] = view
    return view


def allocate(emitter: ScalarEmitter, element: str, length: Size) -> Memory:
    return memory_of(emit.alloc(ex.mlir_type(element), emitter.size(length)).value)


def on_stack(element: ir.Type, length: int) -> emit.Val:
    type_ = ir.MemRefType.get([length], element)
    stack = emit.op("memref.alloca", [], type_, operandSegmentSizes=emit.segments(0, 0), alignment=64)
    return emit.op("memref.cast", [stack], flat_type(element))


def allocate_dense(emitter: ScalarEmitter, element: str, shape: Sequence[Size]) -> Memory:
    return dense_view(emitter, allocate(emitter, element, product(shape)), shape)


def empty_tensor(emitter: ScalarEmitter, element: str, shape: Sequence[Size]) -> ir.Value:
    type_ = ir.RankedTensorType.get(static_shape(tuple(shape)), ex.mlir_type(element))
    return emit.op("tensor.empty", [emitter.size(size) for size in shape if not isinstance(size, int)], type_).value
