"""Packing: copies an operand that is read many times into a layout that suits vector loads."""

from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from ..analysis.aliasing import Aliases, effects_of
from ..analysis.polynomial import Size
from ..nests import cost, memories
from ..nests import expr as ex
from ..nests.emitter import ScalarEmitter
from ..nests.expr import Expr, Memory, Rewriter
from ..nests.matmul_tiles import has_panel_layout, is_window, runs_as_dot_products, tile_of
from ..nests.nest import Nest, Store, position, stride_along
from ..nests.nest_pass import NestPass
from ..nests.reader import GENERIC, blocks_outside_nests, read_nest_on_buffers
from ..nests.writer import write_nest
from ..target import Target, find_target
from ..walk import ops_in

# A larger right operand is packed by each tile, which takes 3% to 15% longer.
_MAX_PACKED_BYTES = 32 << 20


class Copy(NamedTuple):
    """A packing copy: over `loops`, with these `extents`, stores `load` at `indices` in a new array of `shape`."""

    load: Expr
    extents: tuple[Size, ...]
    loops: tuple[int, ...]
    shape: tuple[Size, ...]
    indices: tuple[Size, ...]


@dataclass(frozen=True)
class Pack(NestPass):
    """Pack the right operand of a matmul into panels, and transpose small operands that are reused."""

    name = "sw-pack"
    cpu: str = ""

    def rewrite(self, function: ir.Operation, aliases: Aliases) -> None:
        target = find_target(self.cpu)
        for block in list(blocks_outside_nests(function)):
            _Packer(target, aliases).pack_all(block)


class _Packer:
    def __init__(self, target: Target, aliases: Aliases) -> None:
        self.target, self.aliases = target, aliases
        # The copies whose originals have not changed since: one input often feeds several matmuls.
        self.copies: dict[Copy, Memory] = {}

    def pack_all(self, block: ir.Block) -> None:
        for op in ops_in(block):
            if op.name == GENERIC:
                with ir.InsertionPoint(op), op.location:
                    self._pack_operands(read_nest_on_buffers(op))
            if self.copies and (written := effects_of(op).writes):
                self.copies = {
                    copy: memory for copy, memory in self.copies.items() if not self._may_change(copy, written)
                }

    def _may_change(self, copy: Copy, written: set[ir.Value]) -> bool:
        read = [node.payload.root.value for node in ex.nodes([copy.load]) if node.name == "load"]
        return any(self.aliases.may_alias(a, b) for a in read for b in written)

    def _pack_operands(self, nest: Nest) -> None:
        if nest.ordered:
            return
        if (matmul := cost.find_contraction(nest)) is not None:
            copies = _panels(nest, matmul, self.target)
        else:
            axis = cost.vector_axis(nest, self.target, may_pack=True)
            strided = [load for load in nest.loads if stride_along(position(load), axis) not in (0, 1, -1)]
            copies = [_transposed(nest, load, axis) for load in strided if cost.is_worth_packing(nest, load)]
        if copies:
            packed = {copy.load: ex.load(self._packed_copy(copy, nest.location), copy.indices) for copy in copies}
            write_nest(nest.rewritten(Rewriter(packed.get)))
            ex.discard(*nest.ops)

    def _packed_copy(self, copy: Copy, location: ir.Location) -> Memory:
        if copy not in self.copies:
            memory = self.copies[copy] = memories.allocate_dense(ScalarEmitter(), copy.load.type, copy.shape)
            write_nest(Nest(copy.extents, (Store(memory, copy.indices, copy.load),), location).permuted(copy.loops))
        return self.copies[copy]


def _copy(nest: Nest, load: Expr, shape: list[Size], indices: list[Size], loops: list[int]) -> Copy:
    extents = tuple(extent if k in loops else 1 for k, extent in enumerate(nest.extents))
    return Copy(load, extents, tuple(loops), tuple(shape), tuple(indices))


def _transposed(nest: Nest, load: Expr, axis: int) -> Copy:
    loops = [*(k for k in range(nest.rank) if load.dims >> k & 1 and k != axis), axis]
    return _copy(nest, load, [nest.extents[k] for k in loops], [ex.dim(k) for k in loops], loops)


def _panels(nest: Nest, matmul: cost.Contraction, target: Target) -> list[Copy]:
    """A panel holds, for one register tile's worth of columns, all the rows of the right operand, one after another."""
    right, column, depth = matmul.right, matmul.column, matmul.depth
    width = tile_of(nest, matmul, target).columns
    # In these cases each tile packs its own part instead: either no other tile reads that part, or the operand is a
    # sliding window, whose elements a full copy would repeat.
    is_by_tiles = matmul.row > column or depth == 0 or matmul.span > 1 or is_window(matmul)
    is_packed = has_panel_layout(matmul, target.vector_bits // matmul.bits)
    if not right.dims >> depth & 1 or is_by_tiles or is_packed or runs_as_dot_products(nest, matmul):
        return []
    # A large copy that few tiles would read, or a huge one, would dominate peak memory.
    elements = cost.points(nest, right.dims)
    size = elements * matmul.bits // 8
    if size > _MAX_PACKED_BYTES or (
        size > 2 * target.l2_bytes and elements > 4 * cost.points(nest, nest.places[0].dims)
    ):
        return []
    batch = [k for k in range(nest.rank) if right.dims >> k & 1 and k not in (column, depth)]
    panel = ex.quotient(ex.dim(column), width)
    shape = [
        *(nest.extents[k] for k in batch),
        ex.ceil_quotient(nest.extents[column], width),
        nest.extents[depth],
        width,
    ]
    indices = [*map(ex.dim, batch), panel, ex.dim(depth), ex.dim(column) - panel * width]
    return [_copy(nest, right, shape, indices, [*batch, depth, column])]
