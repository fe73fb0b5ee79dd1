"""Finds groups of nests that can share tiles, because each tile reads only its own rows of the others' results."""

from dataclasses import dataclass

from mlir import ir

from ...analysis.aliasing import Aliases, Effects, effects_of
from ...nests import cost
from ...nests import expr as ex
from ...nests.dependence import effects_of_nest, independent_depth, may_touch, reach
from ...nests.expr import Expr
from ...nests.nest import Nest, position, stride_along
from ...nests.reader import GENERIC, read_nest_on_buffers
from ...walk import ops_in
from .epilogues import in_loops_of
from .stencil_write_back import WriteBack, find_write_back

_MAX_NESTS_PER_GROUP = 24
_MAX_MOVABLE_GROUPS = 8
_NEIGHBOURS = 4
# Fewer rows give too few partial sums to keep the threads busy.
_MIN_SHARED_ROWS = 256
_MIN_TILES = 8
_MAX_POINTS_PER_TILE = 1 << 20


@dataclass(eq=False)
class Group:
    """Nests that will run at the position of the last one. Up to `depth` of their outer loops may be shared."""

    nests: list[Nest]
    depth: int
    effects: Effects
    write_back: WriteBack | None = None

    @property
    def ops(self) -> list[ir.Operation]:
        nests = [*self.nests, self.write_back.copy] if self.write_back else self.nests
        return [op for nest in nests for op in nest.ops]


def find_groups(block: ir.Block, aliases: Aliases) -> list[Group]:
    groups: list[Group] = []
    # The groups that could still move down to the current op.
    movable: list[Group] = []
    nests = _by_rows_where_shared({op: read_nest_on_buffers(op) for op in ops_in(block) if op.name == GENERIC})
    for op in ops_in(block):
        if (nest := nests.get(op)) is not None:
            effects = effects_of_nest(nest)
            blocking = [other for other in movable if aliases.conflict(other.effects, effects)]
            if len(blocking) == 1 and blocking[0].depth and (back := find_write_back(blocking[0].nests, nest, aliases)):
                blocking[0].depth, blocking[0].write_back = 1, back
                movable.remove(blocking[0])
                continue
            group = _best_form(nest, effects, blocking, aliases)
            nest = group.nests[0]
            sharing = [other for other in movable if other not in blocking and _share_an_operand(other, nest)]
            for other in blocking[::-1] + sharing[::-1]:
                if depth := _shared_depth(other, group, aliases):
                    group = Group(other.nests + group.nests, depth, other.effects | group.effects)
                    groups.remove(other)
            movable = [other for other in movable if other in groups and other not in blocking][-_MAX_MOVABLE_GROUPS:]
            groups.append(group)
            movable.append(group)
        elif not op.name.startswith("linalg.") and movable and (effects := effects_of(op)):
            movable = [group for group in movable if not aliases.conflict(group.effects, effects)]
    return groups


def _by_rows_where_shared(nests: dict[ir.Operation, Nest]) -> dict[ir.Operation, Nest]:
    """Cuts a sum down a large matrix's columns by rows, if a neighbour goes along its rows. They then read it once."""
    ops, changed = list(nests), {}
    for number, (op, nest) in enumerate(nests.items()):
        if nest.rank == 2 and nest.reduced == {1} and cost.typical(nest.extents[1]) >= _MIN_SHARED_ROWS:
            turned = nest.permuted([1, 0])
            matrices = {load for load in turned.loads if load.dims == 3 and stride_along(position(load), 1) == 1}
            near = (nests[each] for each in ops[max(0, number - _NEIGHBOURS) : number + _NEIGHBOURS + 1])
            if any(each.extents == turned.extents and matrices.intersection(each.loads) for each in near):
                changed[op] = turned
    return nests | changed


def _best_form(nest: Nest, effects: Effects, blocking: list[Group], aliases: Aliases) -> Group:
    """A group of just this nest, rewritten over a matmul's loops if only that lets it join the matmul's group."""
    own = Group([nest], _own_depth(nest, aliases), effects)
    for other in blocking[::-1]:
        for changed in filter(None, (in_loops_of(member, nest) for member in other.nests)):
            if _shared_depth(other, own, aliases):
                return own
            if _shared_depth(other, group := Group([changed], changed.rank, effects), aliases):
                return group
    return own


def _own_depth(nest: Nest, aliases: Aliases) -> int:
    if nest.ordered:
        return independent_depth(nest, aliases)
    depth = min(nest.reduced, default=nest.rank)
    if (matmul := cost.find_contraction(nest)) is not None:
        depth = min(depth, matmul.row + 1, matmul.column + 1)
    # A leading reduction can be cut too, into partial results.
    return max(depth, 1)


def _share_an_operand(group: Group, nest: Nest) -> bool:
    """Whether both read an operand indexed by the first loop, whose tile is then still cached for the second."""
    spanning = {load.payload for load in nest.loads if load.dims & 1 and load.dims != 1}
    return any(load.payload in spanning and load.dims & 1 for member in group.nests for load in member.loads)


def _shared_depth(first: Group, second: Group, aliases: Aliases) -> int:
    if len(first.nests) + len(second.nests) > _MAX_NESTS_PER_GROUP:
        return 0
    depth = min(first.depth, second.depth)
    while depth and not all(_are_local(a, b, depth, aliases) for a in first.nests for b in second.nests):
        depth -= 1
    return 0 if any(_would_starve_threads(group, depth) for group in (first, second)) else depth


def _would_starve_threads(group: Group, depth: int) -> bool:
    """Whether a large group would have few tiles if it shared only `depth` loops, such as those of a small batch."""
    tiles, own = (cost.points(group.nests[0], (1 << loops) - 1) for loops in (depth, group.depth))
    return tiles < min(own, _MIN_TILES) and sum(map(cost.points, group.nests)) > tiles * _MAX_POINTS_PER_TILE


def _are_local(first: Nest, second: Nest, depth: int, aliases: Aliases) -> bool:
    if first.extents[:depth] != second.extents[:depth]:
        return False
    for writer, other in ((first, second), (second, first)):
        for store, access in ((store, access) for store in writer.places for access in other.accesses):
            if may_touch(store, access, aliases) and not _stay_in_tile(writer, store, other, access, depth):
                return False
    return True


def tile_axes(access: Expr, depth: int) -> tuple[int, ...] | None:
    """The axis that each of the first `depth` loops indexes, if each has one."""
    is_indexed = access.payload.shape is not None and all(index in access.sizes for index in ex.dims(depth))
    return tuple(map(access.sizes.index, ex.dims(depth))) if is_indexed else None


def _stay_in_tile(writer: Nest, store: Expr, other: Nest, access: Expr, depth: int) -> bool:
    # Packed panels gain nothing from tiling, and would prevent tiling along any loop that does not index them.
    if any(atom.name == "quotient" for atom in store.children):
        return False
    if store.payload is access.payload and (axes := tile_axes(store, depth)) and axes == tile_axes(access, depth):
        return True
    loops = [k for k in range(writer.rank) if store.dims >> k & 1]
    spans_tile = loops[:depth] == list(range(depth))
    if store is access and spans_tile and all(writer.extents[k] == other.extents[k] for k in loops):
        return True
    return spans_tile and all(reach(writer, store, other, access, k) == 0 for k in range(depth))
