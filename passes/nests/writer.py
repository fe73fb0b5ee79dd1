"""Writes a nest as a `linalg.generic`.

An access becomes an operand where an indexing map can describe it, and otherwise stays an op in the body.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from ...dialects.attributes import ORDERED
from .. import emit
from ..analysis.polynomial import Size
from ..emit import Val
from . import expr as ex
from . import memories
from .emitter import ScalarEmitter
from .expr import Expr, Memory
from .nest import FUSED_SUM, Nest, Store, identity, linear_strides, position


@dataclass
class _Operand:
    value: ir.Value
    # The loop that runs along each axis, or None for an axis of size 1.
    loops: Sequence[int | None]


def write_nest(nest: Nest) -> None:
    """Insert the ops for `nest`. The `Memory` of each tensor that it stores is updated to refer to the new result."""
    with nest.location:
        emitter = ScalarEmitter()
        on_tensors = nest.stores[0].memory.is_tensor
        inputs = {
            load: operand
            for load in nest.loads
            if load.payload.is_tensor == on_tensors and (operand := _operand(emitter, nest, load, load.payload.value))
        }
        outputs = {store: operand for store in nest.stores if (operand := _output(emitter, nest, store))}
        carriers = _extent_carriers(emitter, nest, [*inputs.values(), *outputs.values()])
        operands = [*inputs.values(), *carriers, *outputs.values()]
        generic = emit.create(
            "linalg.generic",
            [operand.value for operand in operands],
            [operand.value.type for operand in outputs.values() if on_tensors],
            regions=1,
            operandSegmentSizes=emit.segments(len(operands) - len(outputs), len(outputs)),
            indexing_maps=[_indexing_map(nest.rank, operand) for operand in operands],
            iterator_types=[_iterator(nest.ordered or k in nest.reduced) for k in range(nest.rank)],
            **({ORDERED: ir.UnitAttr.get()} if nest.ordered else {}),
        )
        block = emit.new_block(generic, 0, [operand.value.type.element_type for operand in operands])
        arguments = [Val(argument) for argument in block.arguments]
        emitter.known.update(zip(inputs, arguments, strict=False))
        with ir.InsertionPoint(block):
            _write_body(emitter, nest, dict(zip(outputs, arguments[len(operands) - len(outputs) :], strict=True)))
    for store, result in zip(outputs, generic.results, strict=False):
        if store.memory.value is not None:
            store.memory.value.replace_all_uses_with(result)
        store.memory.value = result
        ex.workspace().memories[result] = store.memory


def computed(shape: Sequence[Size], value: Expr) -> Memory:
    """Inserts a nest that stores `value` in a new tensor."""
    memory = Memory(None, value.type, tuple(shape), is_tensor=True)
    write_nest(Nest(tuple(shape), (Store(memory, ex.dims(len(shape)), value),), ir.Location.current))
    return memory


def _write_body(emitter: ScalarEmitter, nest: Nest, outputs: dict[Store, Val]) -> None:
    results = []
    for store in nest.stores:
        with store.location or nest.location:
            if store.combine == FUSED_SUM:
                results.append(emit.op(FUSED_SUM, [*map(emitter.scalar, store.value.args), outputs[store]]))
            elif store.combine:
                results.append(emit.op(store.combine, [outputs[store], emitter.scalar(store.value)]))
            else:
                results.append(emitter.scalar(store.value))
    for store, result in zip(nest.stores, results, strict=True):
        if store not in outputs:
            emitter.store(result, store.place)
    emit.create(
        "linalg.yield", [result for store, result in zip(nest.stores, results, strict=True) if store in outputs]
    )


def _operand(emitter: ScalarEmitter, nest: Nest, access: Expr, value: ir.Value) -> _Operand | None:
    memory = access.payload
    if nest.ordered:
        return None
    if memory.shape is not None:
        loops = [ex.dim_number(size) for size in access.sizes]
        spans = [1 if loop is None else nest.extents[loop] for loop in loops]
        is_plain = all(loop is not None or size == 0 for loop, size in zip(loops, access.sizes, strict=True))
        if is_plain and tuple(spans) == memory.shape:
            return _Operand(value, loops)
    # A strided view would hide how each axis of a dense view is indexed, so only flat buffers and reductions get one.
    is_reduced = any(store.combine and store.place is access for store in nest.stores)
    if memory.is_tensor or (memory.shape is not None and not is_reduced):
        return None
    if (strides := linear_strides(position(access), nest.rank)) is None:
        return None
    offset = ex.binding(dict.fromkeys(range(nest.rank), 0)).size(position(access))
    if any(node.name == "load" for node in ex.nodes([ex.index(size) for size in (offset, *strides)])):
        return None
    moving = [k for k, stride in enumerate(strides) if stride != 0]
    shape = [nest.extents[k] for k in moving]
    return _Operand(memories.cast(emitter, memory.root, offset, shape, [strides[k] for k in moving]), moving)


def _output(emitter: ScalarEmitter, nest: Nest, store: Store) -> _Operand | None:
    memory = store.memory
    if memory.is_tensor:
        assert memory.shape is not None
        destination = memories.empty_tensor(emitter, memory.element, memory.shape)
        operand: _Operand | None = _Operand(destination, [ex.dim_number(size) for size in store.indices])
    else:
        operand = _operand(emitter, nest, store.place, memory.value)
    if store.combine:
        assert operand is not None
        start = emitter.scalar(identity(store.combine, memory.element))
        results = [operand.value.type] * memory.is_tensor
        fill = emit.create("linalg.fill", [start, operand.value], results, 1, operandSegmentSizes=emit.segments(1, 1))
        with ir.InsertionPoint(block := emit.new_block(fill, 0, [start.type] * 2)):
            emit.create("linalg.yield", [block.arguments[0]])
        if memory.is_tensor:
            operand.value = fill.result
    return operand


def _extent_carriers(emitter: ScalarEmitter, nest: Nest, operands: Sequence[_Operand]) -> list[_Operand]:
    """Dummy operands for the loops that no operand spans, since a `linalg.generic` takes its extents from operands."""
    missing = [k for k in range(nest.rank) if not any(k in operand.loops for operand in operands)]
    if not missing:
        return []
    shape, memory = [nest.extents[k] for k in missing], nest.stores[0].memory
    if memory.is_tensor:
        return [_Operand(memories.empty_tensor(emitter, "i8", shape), missing)]
    return [_Operand(memories.cast(emitter, memory.root, 0, shape, [0] * len(shape)), missing)]


def _indexing_map(rank: int, operand: _Operand) -> ir.Attribute:
    results = [ir.AffineConstantExpr.get(0) if k is None else ir.AffineDimExpr.get(k) for k in operand.loops]
    return ir.AffineMapAttr.get(ir.AffineMap.get(rank, 0, results))


def _iterator(is_reduction: bool) -> ir.Attribute:
    return ir.Attribute.parse(f"#linalg.iterator_type<{'reduction' if is_reduction else 'parallel'}>")
