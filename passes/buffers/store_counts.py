"""Estimates how much of a buffer is written after some op, as polynomials in values that are known at that op."""

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

from .. import walk
from ..analysis.polynomial import Size, atoms, product, substitute
from ..nests import expr as ex
from ..nests.expr import Expr
from ..nests.nest import position
from ..nests.reader import GENERIC, read_nest_on_buffers
from .liveness import may_become

# These cannot trap, so they may be computed earlier than the program does.
_SPECULATABLE = {f"arith.{name}" for name in ("addi", "subi", "muli", "minsi", "maxsi", "cmpi", "select")}
_SPECULATABLE_NODES = {*_SPECULATABLE, "index", "quotient"}
_MAX_SPECULATED_DEPTH = 8


@dataclass(frozen=True)
class StoreCount:
    """`elements` estimates how many different elements are written, leaving out those that depend on the data.

    `accesses` estimates the number of loads and stores, where all trip counts are known. `last` is then the last op of
    the block that holds one.
    """

    elements: Size
    accesses: Size | None
    last: ir.Operation | None

    def __add__(self, other: "StoreCount") -> "StoreCount":
        accesses = None if self.accesses is None or other.accesses is None else self.accesses + other.accesses
        first, second = self.last, other.last
        last = second if first is None or (second is not None and first.is_before_in_block(second)) else first
        return StoreCount(self.elements + other.elements, accesses, last)


def count_stores(buffer: ir.Value, after: ir.Operation) -> StoreCount:
    """Counts the stores to `buffer`, of which `after` is the first use, and to any value that it may become."""
    counter, values = _Counter(after), may_become(buffer)
    users = (user for value in values for user in walk.users(value))
    total = StoreCount(0, 0, None)
    for op in dict.fromkeys(user.parent.operation if user.parent.name == GENERIC else user for user in users):
        if op != after:
            total = sum(counter.stores_of(op, set(values)), total)
    return total


class _Counter:
    def __init__(self, start: ir.Operation) -> None:
        self.start = start
        self.enclosing = {op.block: op for op in (start, *walk.ancestors(start)) if op.parent is not None}

    def stores_of(self, op: ir.Operation, buffers: set[ir.Value]) -> Iterator[StoreCount]:
        if op.name == GENERIC:
            nest = read_nest_on_buffers(op)
            for place in (place for place in nest.places if place.payload.root.value in buffers):
                yield self._count(op, position(place), nest.extents)
            for _ in (load for load in nest.loads if load.payload.root.value in buffers and load not in nest.places):
                yield self._count(op, 0, nest.extents)
        elif op.name == "memref.store":
            yield self._count(op, sum(map(ex.size_of, list(op.operands)[2:])), ())
        elif op.name == "memref.load":
            yield self._count(op, 0, ())
        elif op.name == "func.call":
            yield StoreCount(0, None, None)

    def _count(self, op: ir.Operation, index: Size, extents: tuple[Size, ...]) -> StoreCount:
        """For a store at `index`, in a nest of these `extents` and in the control flow around `op`.

        A load counts as a store that never moves.
        """
        moving = _moves_with(index)
        # Each loop's trip count, and whether every iteration writes another element.
        loops: list[tuple[Size | None, bool]] = [(n, ex.index(ex.dim(k)) in moving) for k, n in enumerate(extents)]
        is_conditional = False
        while op.block not in self.enclosing:
            op = op.parent.operation
            is_conditional |= op.name != "scf.for"
            if op.name == "scf.for":
                loops.append(
                    (_trip_count(op), not is_conditional and ex.outer(walk.body_of(op).arguments[0]) in moving)
                )
            elif op.name != "scf.if":
                loops.append((None, False))
        counts = [None if count is None else self._known(count, _MAX_SPECULATED_DEPTH) for count, _ in loops]
        known = [count for count in counts if count is not None]
        elements = product(n for n, (_, moves) in zip(counts, loops, strict=True) if moves and n is not None)
        # An earlier op of the block reaches the buffer in the next iteration of a loop that carries it.
        if len(known) < len(counts) or op.block != self.start.block or op.is_before_in_block(self.start):
            return StoreCount(elements, None, None)
        return StoreCount(elements, product(known), op)

    def _known(self, size: Size, depth: int) -> Size | None:
        """`size` in terms of values that are defined at the start, with an induction variable at half its range."""
        found = {atom: ex.as_size(known) for atom in atoms(size) if (known := self._recomputed(atom, depth))}
        return substitute(size, found.__getitem__) if len(found) == len(atoms(size)) else None

    def _recomputed(self, node: Expr, depth: int) -> Expr | None:
        if node.name == "const" or (node.name == "outer" and self._is_defined(node.payload)):
            return node
        if node.name != "outer":
            parts = {child: known for child in node.children if (known := self._recomputed(child, depth))}
            is_known = not node.reads and parts.keys() == {*node.children} and node.name in _SPECULATABLE_NODES
            return ex.Rewriter(parts.get)(node) if is_known else None
        if not depth:
            return None
        if (op := walk.producer(node.payload)) is None:
            loop = node.payload.owner.owner.operation
            if loop.name != "scf.for" or node.payload.arg_number:
                return None
            ends = self._known(ex.size_of(loop.operands[0]) + ex.size_of(loop.operands[1]), depth - 1)
            return None if ends is None else ex.index(ex.quotient(ex.greatest(ends, 0), 2))
        if op.name not in _SPECULATABLE:
            return None
        operands = [known for each in op.operands if (known := self._recomputed(ex.outer(each), depth - 1))]
        if len(operands) < len(op.operands):
            return None
        predicate = op.attributes["predicate"].value if op.name == "arith.cmpi" else None
        return ex.op(op.name, *operands, type_=node.type, predicate=predicate)

    def _is_defined(self, value: ir.Value) -> bool:
        op, block = walk.producer(value), walk.block_of(value)
        return block in self.enclosing and (op is None or op.is_before_in_block(self.enclosing[block]))


def _trip_count(loop: ir.Operation) -> Size:
    start, stop, step = map(ex.size_of, list(loop.operands)[:3])
    return stop - start if step == 1 else ex.ceil_quotient(ex.greatest(stop - start, 0), step)


def _moves_with(index: Size) -> set[Expr]:
    """The loop indices and other values that `index` is computed from, without going through a load."""
    found: set[Expr] = set()
    pending = atoms(index)
    while pending:
        if (node := pending.pop()) not in found and node.name != "load":
            found.add(node)
            pending += node.children
            if node.name == "outer" and (op := walk.producer(node.payload)) and op.name.startswith("arith."):
                pending += map(ex.outer, op.operands)
    return found
