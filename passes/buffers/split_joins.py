"""Index set splitting for fused concatenations: a nest for each part, in which the others are not computed."""

from dataclasses import dataclass, replace

from mlir import ir

from ..analysis.aliasing import Aliases
from ..analysis.polynomial import Size
from ..nests import expr as ex
from ..nests import memories
from ..nests.emitter import ScalarEmitter
from ..nests.expr import Expr, Rewriter
from ..nests.joins import Join, as_join, join_tests
from ..nests.nest import FUSED_SUM, Nest, Store
from ..nests.nest_pass import NestPass
from ..nests.reader import nests_in_order, read_nest_on_buffers
from ..nests.writer import write_nest

# With symbolic sizes, each test may double the nests.
_MAX_TESTS = 6

# For each loop, its first index and the one after its last.
Ranges = list[tuple[Size, Size]]


@dataclass(frozen=True)
class SplitJoins(NestPass):
    """Split a linalg op on buffers where a concatenation that it reads passes from one part to the next."""

    name = "sw-split-joins"

    def rewrite(self, function: ir.Operation, aliases: Aliases) -> None:
        for op in [op for op in nests_in_order(function) if _has_a_select_of_indices(op)]:
            if _first_join(nest := read_nest_on_buffers(op), nest) is not None:
                with ir.InsertionPoint(op), op.location:
                    _write_split(nest, nest, [(0, extent) for extent in nest.extents], _MAX_TESTS)
                ex.discard(*nest.ops)


def _has_a_select_of_indices(op: ir.Operation) -> bool:
    """A quick filter, since to read every nest would slow every compile."""
    return {"linalg.index", "arith.select", "memref.load"} <= {each.name for each in op.regions[0].blocks[0].operations}


def _first_join(piece: Nest, whole: Nest) -> Join | None:
    return (
        None if piece.ordered else next(filter(None, (as_join(test, whole) for test in join_tests(piece.loads))), None)
    )


def _write_split(piece: Nest, whole: Nest, ranges: Ranges, tests: int) -> None:
    """`piece` is `whole` as it is within the `ranges` of its loops."""
    if not tests or (join := _first_join(piece, whole)) is None:
        _write_within(piece, ranges)
        return
    start, stop = ranges[join.loop]
    middle = _least(_greatest(join.threshold, start), stop)
    parts = [
        (
            piece.rewritten(_given(join.test, is_after == join.is_rising)),
            [*ranges[: join.loop], ends, *ranges[join.loop + 1 :]],
        )
        for is_after, ends in enumerate([(start, middle), (middle, stop)])
        if ends[0] != ends[1] or (is_after and start == stop)
    ]
    needs_partials = join.loop in piece.reduced and len(parts) > 1
    partials = [_with_new_results(part, ranges) if needs_partials else part for part, _ in parts]
    for part, (_, narrowed) in zip(partials, parts, strict=True):
        _write_split(part, whole, narrowed, tests + 1 - len(parts))
    if needs_partials:
        stores = tuple(
            Store(
                store.memory,
                store.indices,
                ex.op("arith.addf" if store.combine == FUSED_SUM else store.combine, a.place, b.place),
            )
            for store, a, b in zip(piece.stores, *(part.stores for part in partials), strict=True)
            if store.combine
        )
        once: Ranges = [(0, 1) if k in piece.reduced else each for k, each in enumerate(ranges)]
        _write_within(replace(piece, stores=stores, reduced=frozenset()), once)


def _write_within(nest: Nest, ranges: Ranges) -> None:
    shifted = nest.rewritten(ex.binding({k: start + ex.dim(k) for k, (start, _) in enumerate(ranges)}))
    nest = replace(shifted, extents=tuple(stop - start for start, stop in ranges))
    # A loop that runs once would hide a contiguous one from the later passes.
    write_nest(nest.without_unit_loops())


def _with_new_results(nest: Nest, ranges: Ranges) -> Nest:
    shape = [ranges[k][1] - ranges[k][0] for k in nest.parallel] or [1]
    indices = tuple(ex.dim(k) - ranges[k][0] for k in nest.parallel) or (0,)
    stores = (
        replace(s, memory=memories.allocate_dense(ScalarEmitter(), s.memory.element, shape), indices=indices)
        if s.combine
        else s
        for s in nest.stores
    )
    return replace(nest, stores=tuple(stores))


def _least(a: Size, b: Size) -> Size:
    return (a if gap <= 0 else b) if isinstance(gap := a - b, int) else ex.least(a, b)


def _greatest(a: Size, b: Size) -> Size:
    return (a if gap >= 0 else b) if isinstance(gap := a - b, int) else ex.greatest(a, b)


def _given(test: Expr, holds: bool) -> Rewriter:
    def chosen(node: Expr) -> Expr | None:
        return node.args[2 - holds] if node.name == "arith.select" and node.args[0] is test else None

    return Rewriter(chosen)
