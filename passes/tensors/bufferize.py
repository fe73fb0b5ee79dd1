"""Gives every tensor memory and a layout, and every nest the loop order that suits its operands.

Upstream's one-shot bufferization would keep each tensor in row-major order, whatever order its inputs have.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlir import ir

from ...dialects import IRError
from ...dialects.attributes import FRESH
from ...dialects.builder import literal_attribute, literal_value
from ...dialects.verifier import without_sizes
from .. import emit, walk
from ..analysis.polynomial import Size
from ..base import Pass
from ..nests import cost, memories
from ..nests import expr as ex
from ..nests.emitter import ScalarEmitter
from ..nests.expr import Expr, Memory, Rewriter
from ..nests.nest import Nest, Store, flat_access, identity
from ..nests.reader import GENERIC, read_nest
from ..nests.writer import computed, write_nest
from ..walk import is_tensor, producer
from . import matmul_orientation
from .buffer_reuse import BufferReuse, replace_buffer, reuse_call_outputs

# A reduction with at least this many result elements is tiled along a parallel loop instead: see `_loop_order`.
_LARGE_RESULT_ELEMENTS = 4096
_MIN_TILED_ITERATIONS = 16

# Applied to a tensor argument, this op gives its flat buffer, so that a call can read it.
AS_BUFFER = "builtin.unrealized_conversion_cast"


@dataclass(frozen=True)
class Bufferize(Pass):
    """Replace tensors by flat buffers. Tensor results become arguments, for the caller to allocate."""

    name = "sw-bufferize"
    # Whether a matmul may be computed transposed, and loops reordered for tiling, where that suits a CPU.
    transposes: bool = True

    def run(self, module: ir.Module) -> None:
        for function in walk.functions(module):
            if len(function.regions[0].blocks) > 1:
                raise IRError.at(function, "must have one block; write its control flow with scf")
            _return_copies(walk.terminator_of(walk.body_of(function)))
            reuse_call_outputs(walk.body_of(function))
            with ex.rewriting():
                retyped = (bufferizer := _Bufferizer(module, function, self.transposes)).run()
            walk.remove_unused(function)
            block = walk.body_of(function)
            for tensor, buffer in retyped:
                if walk.is_used(tensor):
                    raise IRError.at(next(iter(tensor.uses)).owner, "takes a tensor; lower it to linalg first")
                tensor.set_type(buffer.type)
                buffer.replace_all_uses_with(tensor)
                block.erase_argument(buffer.arg_number)
            results = walk.terminator_of(block).operands
            walk.set_signature(function, block.arguments.types, [value.type for value in results])
            _update_argument_attributes(function, bufferizer.filled)


def _return_copies(terminator: ir.Operation) -> None:
    """Each tensor that is returned gets a buffer of its own, which a nest must write."""
    returned = list(terminator.operands)
    for number, value in enumerate(returned):
        if is_tensor(value) and (getattr(producer(value), "name", "") != GENERIC or value in returned[:number]):
            with ex.rewriting(), ir.InsertionPoint(terminator), terminator.location:
                tensor = memories.memory_of(value)
                assert tensor.shape is not None
                terminator.operands[number] = computed(tensor.shape, ex.load(tensor, ex.dims(len(tensor.shape)))).value


def _update_argument_attributes(function: ir.Operation, fresh: set[ir.Value]) -> None:
    old = list(function.attributes["arg_attrs"]) if "arg_attrs" in function.attributes else []
    added = list(walk.body_of(function).arguments)[len(old) :]
    if old or fresh:
        new = [ir.DictAttr.get({FRESH: ir.UnitAttr.get()} if argument in fresh else {}) for argument in added]
        function.attributes["arg_attrs"] = ir.ArrayAttr.get([*map(without_sizes, old), *new])


class _Bufferizer:
    def __init__(self, module: ir.Module, function: ir.Operation, transposes: bool) -> None:
        self.module, self.block, self.transposes = module, walk.body_of(function), transposes
        # For each tensor: its dense view, and the tensor's axis for each axis of that view.
        self.storage: dict[Memory, tuple[Memory, list[int]]] = {}
        self.results: dict[Memory, Memory] = {}
        self.overwritten: dict[Memory, Memory] = {}
        self.views: dict[Memory, Memory] = {}
        self.elements: dict[ir.Value, ir.Value] = {}
        # The results' buffers that a nest fills without reading anything. `sw-lazy-zeros` must know that they are new.
        self.filled: set[ir.Value] = set()

    def run(self) -> list[tuple[ir.Value, ir.Value]]:
        """Returns each tensor argument with the buffer argument that replaces it."""
        tensors, terminator = list(filter(is_tensor, self.block.arguments)), walk.terminator_of(self.block)
        for value in filter(is_tensor, terminator.operands):
            self.results[memories.memory_of(value)] = self._new_argument(value)
        replacements = [(tensor, self._new_argument(tensor)) for tensor in tensors]
        self.returned = set(self.results)
        ops = walk.ops_in(self.block)
        self._reuse_buffers()
        with ir.InsertionPoint.at_block_begin(self.block):
            for tensor, buffer in replacements:
                self._assign_buffer(memories.memory_of(tensor), buffer)
        self._visit(ops)
        # This comes last, since sizes that were read earlier still refer to the extracted elements.
        for extracted, loaded in self.elements.items():
            extracted.replace_all_uses_with(loaded)
        with ir.InsertionPoint(terminator), terminator.location:
            emit.create("func.return", [value for value in terminator.operands if not is_tensor(value)])
        terminator.erase()
        return [(tensor, buffer.value) for tensor, buffer in replacements]

    def _new_argument(self, tensor: ir.Value) -> Memory:
        return memories.memory_of(
            self.block.add_argument(memories.flat_type(tensor.type.element_type), tensor.location)
        )

    def _reuse_buffers(self) -> None:
        reuse = BufferReuse(self.block, self.results)
        self.results, self.overwritten = reuse.buffers, reuse.overwritten
        for tensor, buffer in self.overwritten.items():
            if (assigned := self.results[tensor]) is not buffer:
                replace_buffer(buffer, assigned)

    def _assign_buffer(self, tensor: Memory, buffer: Memory) -> None:
        assert tensor.shape is not None
        axes = _longer_than_one(range(len(tensor.shape)), tensor.shape)
        if buffer not in self.views:
            self.views[buffer] = memories.dense_view(ScalarEmitter(), buffer, [tensor.shape[axis] for axis in axes])
        self.storage[tensor] = self.views[buffer], axes

    def _relocated(self, node: Expr) -> Expr | None:
        if node.name != "load" or node.payload not in self.storage:
            return None
        view, axes = self.storage[node.payload]
        return ex.load(view, [node.sizes[axis] for axis in axes])

    def _visit(self, ops: list[ir.Operation]) -> None:
        for op in ops:
            with ir.InsertionPoint(op), op.location:
                if op.name == GENERIC:
                    self._nest(read_nest(op))
                elif op.name == "tensor.extract":
                    load = ex.load(memories.memory_of(op.operands[0]), [ex.size_of(i) for i in list(op.operands)[1:]])
                    self.elements[op.result] = ScalarEmitter().scalar(flat_access(self._relocated(load) or load)).value
                    ex.discard(op)
                elif op.name == AS_BUFFER and any(map(is_tensor, op.operands)) and producer(op.operands[0]) is None:
                    op.result.replace_all_uses_with(self.storage[memories.memory_of(op.operands[0])][0].root.value)
                    ex.discard(op)
                elif op.name == "arith.constant" and is_tensor(op.result):
                    self._assign_buffer(memories.memory_of(op.result), self._global(op.attributes["value"]))
                elif not op.name.startswith("linalg."):
                    for block in walk.blocks_of(op):
                        self._visit(walk.ops_in(block))

    def _global(self, table: ir.Attribute) -> Memory:
        name, elements = f"stepwell_table{len(self.module.body.operations)}", literal_value(table)
        assert elements is not None
        table = literal_attribute(elements.ravel())
        stored = ir.MemRefType.get([elements.size], table.type.element_type)
        with ir.InsertionPoint.at_block_begin(self.module.body):
            attributes = {"type": stored, "initial_value": table, "constant": ir.UnitAttr.get()}
            emit.create("memref.global", sym_name=name, sym_visibility="private", **attributes)
        address = emit.op("memref.get_global", [], stored, name=ir.FlatSymbolRefAttr.get(name))
        return memories.memory_of(emit.op("memref.cast", [address], memories.flat_type(stored.element_type)).value)

    def _nest(self, nest: Nest) -> None:
        ex.discard(*nest.ops)
        nest, first = nest.rewritten(Rewriter(self._relocated)), nest.stores[0]
        matmul = cost.find_contraction(nest) if first.memory.is_tensor else None
        if matmul is not None and self.transposes and matmul_orientation.is_better_transposed(nest, matmul):
            self._transposed_matmul(nest, matmul)
            return
        for store in nest.stores:
            if store.memory in self.results:
                self._assign_buffer(store.memory, self.results[store.memory])
            if store.memory in self.returned and not nest.loads:
                self.filled.add(self.results[store.memory].value)
        nest = self._in_place(nest)
        if nest.stores:
            self._write(nest)

    def _in_place(self, nest: Nest) -> Nest:
        """Redirects loads of each overwritten buffer to the tensor that reuses it, and drops self-copies."""
        places = {self.results[s.memory]: s.place for s in nest.stores if s.memory in self.overwritten}
        if not places:
            return nest
        nest = nest.rewritten(Rewriter(lambda node: places.get(node.payload.root) if node.name == "load" else None))
        return replace(nest, stores=tuple(store for store in nest.stores if store.value is not store.place))

    def _transposed_matmul(self, nest: Nest, matmul: cost.Contraction) -> None:
        tensor, loops = nest.stores[0].memory, [ex.dim_number(size) for size in nest.stores[0].indices]
        assert tensor.shape is not None
        self._allocate(tensor, sorted(range(len(loops)), key=lambda axis: loops[axis] == matmul.row))
        self._write(nest)
        if tensor in self.returned:
            indices = ex.dims(len(loops))
            element = Rewriter(self._relocated)(ex.load(tensor, indices))
            self._assign_buffer(tensor, self.results[tensor])
            self._write(Nest(tensor.shape, (Store(tensor, indices, element),), nest.location))

    def _allocate(self, tensor: Memory, axes: list[int]) -> None:
        assert tensor.shape is not None
        axes = _longer_than_one(axes, tensor.shape)
        shape = [tensor.shape[axis] for axis in axes]
        self.storage[tensor] = memories.allocate_dense(ScalarEmitter(), tensor.element, shape), axes

    def _write(self, nest: Nest) -> None:
        nest = nest.rewritten(Rewriter(self._relocated))
        source_of = cost.loaded if self.transposes else cost.unwidened
        if not nest.ordered:
            nest = nest.permuted((_loop_order if self.transposes else _gpu_loop_order)(nest)).without_unit_loops()
        for store in (store for store in nest.stores if store.memory.is_tensor):
            axes = list(range(len(store.indices)))
            if not cost.find_contraction(nest, source_of):
                axes.sort(key=lambda axis, indices=store.indices: ex.dim_number(indices[axis]) or 0)  # type: ignore[misc]
            self._allocate(store.memory, axes)
        nest = _without_empty_reduction(nest.rewritten(Rewriter(self._relocated)))
        if nest.stores and 0 not in nest.extents:
            write_nest(nest)


def _longer_than_one(axes: Sequence[int], shape: Sequence[Size]) -> list[int]:
    """The `axes` whose size is not 1, or else the first axis.

    Axes of size 1 would keep nests that differ only in them from being tiled together.
    """
    return [axis for axis in axes if shape[axis] != 1] or [axes[0]]


def _without_empty_reduction(nest: Nest) -> Nest:
    if 0 not in nest.extents:
        return nest
    stores = tuple(Store(s.memory, s.indices, identity(s.combine, s.value.type)) for s in nest.stores if s.combine)
    return Nest(tuple(1 if k in nest.reduced else n for k, n in enumerate(nest.extents)), stores, nest.location)


def _loop_order(nest: Nest) -> list[int]:
    """The loop order for a nest. Tiling will split the first loop."""
    if (matmul := cost.find_contraction(nest)) is not None:
        return matmul_orientation.loop_order(nest, matmul)
    order = cost.loop_order(nest)
    kept = {k: cost.typical(nest.extents[k]) for k in order if k not in nest.reduced}
    wide = [k for k, extent in kept.items() if extent >= _LARGE_RESULT_ELEMENTS]
    if not wide and math.prod(kept.values()) >= _LARGE_RESULT_ELEMENTS:
        wide = [k for k, extent in kept.items() if extent >= _MIN_TILED_ITERATIONS][:-1]
    # Tiling a reduced loop needs a partial result for each tile, which is expensive when the result is large.
    return [wide[0], *(k for k in order if k != wide[0])] if wide and order[0] in nest.reduced else order


def _gpu_loop_order(nest: Nest) -> list[int]:
    if (matmul := cost.find_contraction(nest, cost.unwidened)) is None:
        return cost.loop_order(nest)
    return [*(k for k in range(nest.rank) if k not in matmul[:3]), *matmul[:3]]
