"""Time tiling: if no tile needs another's results, each runs many iterations of a time loop while it is in cache."""

from mlir import ir

from ... import emit
from ...analysis.aliasing import Aliases, root_of
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.dependence import may_touch, reach
from ...nests.loop_motion import is_pure, move_out, sources_in, trip_count_of
from ...nests.nest import position
from ...walk import body_of, find, ops_in, terminator_of
from .grouping import Group

# After this many iterations the tiles synchronise, and the call can be cancelled.
ITERATIONS_PER_STRIP = 32
_MIN_ITERATIONS = 4
_MAX_LOOP_STEP = 1 << 40


def repeating_loop(group: Group, aliases: Aliases) -> ir.Operation | None:
    """The loop whose only work is this group, if a tile along the first axis can run ahead of the others."""
    body, ops = group.ops[0].block, set(group.ops)
    loop = body.owner.operation
    if loop.name != "scf.for" or group.write_back or trip_count_of(loop) in range(_MIN_ITERATIONS):
        return None
    written = [place.payload.root.value for nest in group.nests for place in nest.places]

    def is_invariant_load(op: ir.Operation) -> bool:
        return op.name == "memref.load" and not any(
            aliases.may_alias(root_of(op.operands[0]), each) for each in written
        )

    others = [op for op in ops_in(body)[:-1] if op not in ops and not is_pure(op) and not is_invariant_load(op)]
    if any(op.name != "memref.alloc" or op.result in terminator_of(body).operands for op in others):
        return None
    buffers = [access.payload.root.value for nest in group.nests for access in nest.accesses]
    step = ex.size_of(loop.operands[2])
    if not isinstance(step, int) or step > _MAX_LOOP_STEP or any(value in body.arguments for value in buffers):
        return None
    if any(0 in n.reduced or n.extents[0] == 1 or n.ordered or cost.find_contraction(n) for n in group.nests):
        return None
    sizes = [extent for nest in group.nests for extent in nest.extents]
    for writer, store in ((nest, store) for nest in group.nests for store in nest.places):
        for other, access in ((nest, access) for nest in group.nests for access in nest.accesses):
            if may_touch(store, access, aliases):
                if reach(writer, store, other, access) != 0:
                    return None
                sizes.append(position(access))
    inputs = [node.payload for node in ex.nodes(map(ex.index, sizes)) if node.name == "outer"]
    return None if sources_in(body, [*inputs, *(value for op in others for value in op.operands)]) is None else loop


def sink_into_tiles(loop: ir.Operation) -> None:
    """Strip-mines a loop around an `scf.forall`, and moves the loop over one strip inside the forall."""
    body = body_of(loop)
    (tiles,) = find(loop, ["scf.forall"])
    allocations = find(loop, ["memref.alloc"])
    fixed = sources_in(body, [*tiles.operands, *(size for op in allocations for size in op.operands)])
    assert fixed is not None
    move_out(fixed | set(allocations), body)
    step = Val(loop.operands[2])

    def interchange(length: Val) -> list[ir.Value]:
        ir.InsertionPoint.current.insert(tiles.detach_from_parent())
        # The loop that is left computes only the scalars that the next strip starts from.
        scalars = loop.clone().operation
        for op in ops_in(body_of(tiles))[:-1]:
            op.move_before(terminator_of(body))
        loop.move_before(terminator_of(body_of(tiles)))
        return list(scalars.results)

    emit.strip_mine(loop, lambda: step * ITERATIONS_PER_STRIP, interchange)
