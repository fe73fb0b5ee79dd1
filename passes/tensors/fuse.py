"""Fusion on tensors: first producers into their consumers, then sibling nests over the same iteration space.

Nests and other ops are identified by their position in their block.
"""

import bisect
from collections import defaultdict
from dataclasses import dataclass

from mlir import ir

from ...dialects.attributes import OVERLAPS
from ...dialects.verifier import argument_attribute
from ..analysis.aliasing import Aliases, Effects, effects_of, merge_point, root_of
from ..nests import cost
from ..nests import expr as ex
from ..nests.dependence import effects_of_nest, interferes
from ..nests.expr import Expr, Memory, Rewriter
from ..nests.joins import as_join, is_index_test, join_tests
from ..nests.nest import Nest
from ..nests.nest_pass import NestPass
from ..nests.reader import GENERIC, blocks_outside_nests, read_nest
from ..nests.writer import write_nest
from ..walk import ancestors, ops_in, producer, users
from .sibling_fusion import MAX_EXPRESSION_DEPTH, merge_siblings

# The cost that recomputation may add for each element of the producer: about that of storing and loading it.
_MAX_RECOMPUTE_COST = 8
# The same for a temporary of at least so many bytes, which goes to the shared cache, or to memory.
_SPILL_COSTS = {1 << 20: 18, 1 << 23: 48}
# The limit on a producer's cost times the number of uses that it is inlined into.
_MAX_COPIED_OPS = 600
_MAX_TRACKED_READS = 64
_MAX_USES_OF_A_JOIN = 3


@dataclass(frozen=True)
class Fuse(NestPass):
    """Fuse linalg ops on tensors, so that elementwise chains, broadcasts and reductions need no temporary."""

    name = "sw-fuse"

    def rewrite(self, function: ir.Operation, aliases: Aliases) -> None:
        for block in list(blocks_outside_nests(function))[::-1]:
            _fuse_block(block, aliases)


def _fuse_block(block: ir.Block, aliases: Aliases) -> None:
    ops = ops_in(block)
    nests = {position: read_nest(op) for position, op in enumerate(ops) if op.name == GENERIC}
    if not nests:
        return
    ex.discard(*(op for nest in nests.values() for op in nest.ops))
    positions = {op: position for position, op in enumerate(ops)}
    others = {
        k: effects for k, op in enumerate(ops) if not op.name.startswith("linalg.") and (effects := effects_of(op))
    }
    # For each tensor, the position of the first op that uses it and is not one of this block's nests.
    needed_at: dict[Memory, int] = {}
    for store in (store for nest in nests.values() for store in nest.stores if store.memory.is_tensor):
        holders = [
            next(positions[op] for op in (u, *ancestors(u)) if op in positions) for u in users(store.memory.value)
        ]
        if outside := [position for position in holders if position not in nests]:
            needed_at[store.memory] = min(outside)
    inlined = _Inliner(nests, others, needed_at, aliases).run()
    for position, nest in merge_siblings(inlined, others, needed_at, positions, aliases).items():
        with ir.InsertionPoint(ops[position]):
            write_nest(nest)


def _is_pointwise(nest: Nest) -> bool:
    store, *others = nest.stores
    return not others and store.memory.is_tensor and not nest.reduced and store.indices == ex.dims(nest.rank)


def _element(producer: Nest, load: Expr) -> Rewriter:
    return ex.binding(dict(enumerate(load.sizes)))


class _Writers:
    """The positions at which a block writes each buffer, so that a query skips the writes to unrelated ones."""

    def __init__(self, effects: dict[int, Effects], aliases: Aliases) -> None:
        self.aliases = aliases
        self.positions: dict[ir.Value, list[int]] = defaultdict(list)
        for position in sorted(effects):
            for buffer in effects[position].writes:
                self.positions[root_of(buffer)].append(position)
        self.ambiguous = list(filter(_is_ambiguous, self.positions))

    def may_write(self, buffer: ir.Value, after: int, before: int) -> bool:
        root = root_of(buffer)
        for other in self.positions if _is_ambiguous(root) else [root, *self.ambiguous]:
            positions = self.positions.get(other, [])
            is_between = bisect.bisect_right(positions, after) < bisect.bisect_left(positions, before)
            if is_between and self.aliases.may_alias(root, other):
                return True
        return False


def _is_ambiguous(root: ir.Value) -> bool:
    """Two different roots can be the same memory only if this holds for one of them."""
    if merge_point(root) is not None:
        return True
    function = root.owner.owner.operation if producer(root) is None else None
    return function is not None and argument_attribute(function, root.arg_number, OVERLAPS) is not None


class _Inliner:
    """Inlines producers into consumers. It decides from the last nest to the first, so consumers are already final."""

    def __init__(
        self, nests: dict[int, Nest], others: dict[int, Effects], needed_at: dict[Memory, int], aliases: Aliases
    ) -> None:
        self.nests, self.needed_at, self.aliases = nests, needed_at, aliases
        every = others | {position: effects_of_nest(nest) for position, nest in nests.items()}
        self.writers = _Writers(every, aliases)
        self.producers = {nest.stores[0].memory: nest for nest in nests.values() if _is_pointwise(nest)}
        # For each tensor: (the consumer's position, its load) -> how deep that load lies in the consumer's expression.
        self.uses: dict[Memory, dict[tuple[int, Expr], int]] = defaultdict(dict)
        self.inlined: dict[Memory, Nest] = {}
        self.costs: dict[Memory, int] = {}
        self.reads: dict[Memory, list[Expr]] = {}
        # For each tensor that is a concatenation or a part of one, the tests by which it selects.
        self.joins: dict[Memory, list[Expr]] = {}
        self._summarize_producers()

    def _is_candidate(self, memory: Memory) -> bool:
        return memory in self.producers and memory not in self.needed_at

    def _summarize_producers(self) -> None:
        """For each producer, the cost and the buffer reads of all that would be inlined along with it."""
        readers: dict[Memory, int] = defaultdict(int)
        for nest in self.nests.values():
            for memory in {load.payload for load in nest.loads}:
                readers[memory] += 1
        for memory, nest in self.producers.items():
            total, reads, value = cost.arithmetic(nest.nodes), [], nest.stores[0].value
            self.joins[memory] = join_tests(nest.loads)
            if value.name == "arith.select" and is_index_test(value.args[0]):
                parts = [test for arm in value.args[1:] for test in self.joins.get(arm.payload, ())]
                self.joins[memory] = [value.args[0], *parts] if parts else self.joins[memory]
            whole = [load for load in nest.loads if cost.points(nest, load.dims) == cost.points(nest)]
            for load in whole:
                source = load.payload
                if not source.is_tensor:
                    reads.append(load)
                elif self._is_candidate(source) and (readers[source] == 1 or self.costs[source] <= _MAX_RECOMPUTE_COST):
                    total += self.costs[source]
                    reads += map(_element(self.producers[source], load), self.reads[source])
            self.costs[memory], self.reads[memory] = total, list(dict.fromkeys(reads))[:_MAX_TRACKED_READS]

    def run(self) -> dict[int, Nest]:
        kept = {}
        for position, nest in reversed(self.nests.items()):
            memory = nest.stores[0].memory
            if not any(
                not s.memory.is_tensor or self.uses[s.memory] or s.memory in self.needed_at for s in nest.stores
            ):
                continue
            if self._is_candidate(memory) and self._should_inline(position, nest):
                self.inlined[memory] = nest
                value = nest.stores[0].value
                for (consumer, load), depth in self.uses[memory].items():
                    self._add_uses(consumer, list(map(_element(nest, load), nest.loads)), depth + value.depth - 2)
            else:
                kept[position] = nest
                self._add_uses(position, nest.loads, max(store.value.depth for store in nest.stores))
        expand: Rewriter = Rewriter(lambda node: self._expanded(node, expand))
        return {
            position: nest.rewritten(expand).without_needless_quotients() for position, nest in reversed(kept.items())
        }

    def _expanded(self, node: Expr, expand: Rewriter) -> Expr | None:
        if node.name != "load" or node.payload not in self.inlined:
            return None
        producer = self.inlined[node.payload]
        return expand(_element(producer, node)(producer.stores[0].value))

    def _add_uses(self, consumer: int, loads: list[Expr], depth: int) -> None:
        for load in loads:
            uses = self.uses[load.payload]
            uses[consumer, load] = max(depth + 1, uses.get((consumer, load), 0))

    def _should_inline(self, position: int, nest: Nest) -> bool:
        memory = nest.stores[0].memory
        uses, own_cost = self.uses[memory], cost.arithmetic(nest.nodes)
        if max(uses.values()) + nest.stores[0].value.depth > MAX_EXPRESSION_DEPTH:
            return False
        if any(self._is_hazard(position, nest, consumer, load) for consumer, load in uses):
            return False
        if self.joins[memory]:
            return len(uses) <= _MAX_USES_OF_A_JOIN and all(self._can_be_split(nest, *use) for use in uses)
        if own_cost == 0 and len(nest.loads) <= 1:
            return True
        if any(cost.find_contraction(self.nests[consumer]) for consumer, _ in uses):
            # With so few rows, a matmul is bound by its quantised weights, which are best widened in registers.
            reads = sum(cost.points(self.nests[consumer]) for consumer, _ in uses)
            return reads <= cost.MAX_JAMMED_COPIES * cost.points(nest) and self._widens_bytes(nest)
        # A part of a concatenation will be computed only where it is selected.
        points = (cost.points(nest if join_tests([load]) else self.nests[consumer]) for consumer, load in uses)
        evaluations = sum(points) / max(1, cost.points(nest))
        if len(uses) > 1 and len(uses) * self.costs[memory] > _MAX_COPIED_OPS:
            return False
        if (evaluations - 1) * max(own_cost, self.costs[memory]) <= self._cost_of_storing(nest):
            return True
        return evaluations <= 4 and self._would_be_a_large_temporary(nest)

    def _widens_bytes(self, nest: Nest) -> bool:
        """Whether the largest array behind the nest, through any chain of producers, has 8-bit elements."""
        while nest.loads:
            source = max(nest.loads, key=lambda load: cost.points(nest, load.dims)).payload
            if source not in self.producers:
                return source.element == "i8"
            nest = self.producers[source]
        return False

    def _can_be_split(self, nest: Nest, consumer: int, load: Expr) -> bool:
        """Whether `sw-split-joins` could split the consumer, and it reads each element about once."""
        target, tests = self.nests[consumer], map(_element(nest, load), self.joins[nest.stores[0].memory])
        is_plain = not target.ordered and not cost.find_contraction(target) and load.dims == (1 << target.rank) - 1
        return is_plain and cost.points(target) <= cost.points(nest) and all(as_join(test, target) for test in tests)

    def _cost_of_storing(self, nest: Nest) -> int:
        """A stage of a stencil is read at several rows, so no tile can keep it, and its cost grows with its size."""
        store = nest.stores[0]
        if len({load.sizes[0] for _, load in self.uses[store.memory]}) == 1:
            return _MAX_RECOMPUTE_COST
        size = cost.points(nest) * ex.bit_width(store.value.type) // 8
        return max([_MAX_RECOMPUTE_COST, *(limit for least, limit in _SPILL_COSTS.items() if size >= least)])

    def _would_be_a_large_temporary(self, nest: Nest) -> bool:
        """Whether the nest is a broadcast whose consumers reduce along different loops, one of them along the first.

        Such consumers cannot be tiled together, so the whole temporary would have to be stored.
        """
        consumers = [self.nests[consumer] for consumer, _ in self.uses[nest.stores[0].memory]]
        crosses_rows = any(0 in consumer.reduced for consumer in consumers) and len({c.reduced for c in consumers}) > 1
        return crosses_rows and not self._reads_a_whole_array(nest, MAX_EXPRESSION_DEPTH)

    def _reads_a_whole_array(self, nest: Nest, budget: int) -> bool:
        whole = (load.payload for load in nest.loads if load.dims == (1 << nest.rank) - 1)
        source = next(whole, None)
        if source in self.producers and budget:
            return self._reads_a_whole_array(self.producers[source], budget - 1)
        return source is not None

    def _is_hazard(self, position: int, nest: Nest, consumer: int, load: Expr) -> bool:
        """Whether a buffer that the producer reads may be written before the consumer would read it."""
        own = [read for read in nest.loads if not read.payload.is_tensor]
        # Refusing here, and not only at the read itself, keeps one temporary instead of a copy for each read.
        reads = list(dict.fromkeys(own + self.reads[nest.stores[0].memory]))
        if not reads:
            return False
        if any(self.writers.may_write(root, position, consumer) for root in {r.payload.root.value for r in reads}):
            return True
        target, element = self.nests[consumer], _element(nest, load)
        written = [store.place for store in target.stores if not store.memory.is_tensor]
        return any(interferes(target, store, element(read), self.aliases) for store in written for read in reads)
