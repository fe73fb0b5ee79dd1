"""Runs the independent iterations of a scalar loop, and of one loop directly inside it, as the threads of a grid.

The analysis is that of `sw-spread-loops`. If a check can fail, a dry run without stores first finds the first iteration
in which one does, and the grid stops before it. The original loop runs the rest, so an error is always its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from ... import emit
from ...analysis.aliasing import Aliases
from ...analysis.polynomial import Size
from ...cpu.spread_loops import tree
from ...cpu.spread_loops.costs import max_trip_count
from ...cpu.spread_loops.dependence import independence
from ...cpu.spread_loops.reader import Reader
from ...cpu.spread_loops.spmd import trip_count
from ...cpu.spread_loops.statements import StatementWriter
from ...cpu.spread_loops.values import Values
from ...emit import Val
from ...lowlevel import word
from ...nests import expr as ex
from ...nests import memories
from ...nests.emitter import ScalarEmitter
from ...target import PTX_TARGET
from ...walk import body_of, is_used, redirect_uses, uses_of
from ..kernels import THREADS, Kernels, Thread, divided, load, store
from .scatter import atomic

# With more iterations, a thread takes several.
_MAX_THREADS = 1 << 26
# Fewer iterations are not worth a launch of their own inside a loop that could otherwise be one kernel.
_MIN_ITERATIONS = 32


@dataclass(frozen=True)
class Grid:
    op: ir.Operation
    reader: Reader
    loop: tree.For
    inner: tree.For | None

    @property
    def can_fail(self) -> bool:
        return any(isinstance(each, tree.Check) for each in tree.walk(self.loop.body))


def find_grid(op: ir.Operation, aliases: Aliases) -> Grid | None:
    """`op` must hold only scalar code."""
    if op.name != "scf.for":
        return None
    try:
        loop = (reader := Reader(aliases)).read(op)
    except tree.Unsuitable:
        return None
    if reader.flags or not _assume_independent(loop, reader, aliases):
        return None
    if any(reader.values[result].dims for result in op.results if is_used(result)):
        return None
    # Each thread of the inner loop repeats the statements around it.
    inner = None
    match [each for each in loop.body if not _is_repeatable(each, loop, aliases)]:
        case [tree.For() as only] if _assume_independent(only, reader, aliases):
            inner = only
    grid, count = Grid(op, reader, loop, inner), max_trip_count(loop) * (max_trip_count(inner) if inner else 1)
    is_short = isinstance(count, int) and count < _MIN_ITERATIONS
    return None if is_short or (grid.can_fail and _needs_its_stores(grid, aliases)) else grid


def _assume_independent(loop: tree.For, reader: Reader, aliases: Aliases) -> bool:
    proofs = None if loop.carried else independence(loop, aliases)
    for alternatives in proofs or ():
        reader.assumptions.adopt(*alternatives)
    return proofs is not None


def _stores(statements: Sequence[tree.Statement]) -> list[tree.Store]:
    return [each for each in tree.walk(statements) if isinstance(each, tree.Store)]


def _is_repeatable(statement: tree.Statement, loop: tree.For, aliases: Aliases) -> bool:
    if isinstance(statement, tree.Load):
        return not any(aliases.may_alias(statement.buffer, each.buffer) for each in _stores(loop.body))
    return isinstance(statement, tree.Compute | tree.Check)


def _needs_its_stores(grid: Grid, aliases: Aliases) -> bool:
    """Whether a check, a branch or an address may depend on what the same thread has stored, which a dry run omits."""
    statements = list(tree.walk(grid.loop.body))
    deciding = (expr for each in statements if not isinstance(each, tree.Store) for expr in tree.controls(each))
    needed = tree.sources(grid.loop, tree.mask_of(deciding))
    loops = [each for each in statements if isinstance(each, tree.Loop) and each is not grid.inner]
    for number, each in enumerate(statements):
        if isinstance(each, tree.Load) and each.result.dims & needed:
            around = [loop for loop in loops if each in tree.walk(loop.body)]
            earlier = [*(other for other in statements[:number] if isinstance(other, tree.Store)), *_stores(around)]
            if any(aliases.may_alias(each.buffer, other.buffer) for other in earlier):
                return True
    return False


def launch_grid(kernels: Kernels, grid: Grid) -> None:
    """Emits the launches, and leaves the original loop in a branch, to begin where they end."""
    op, loop, values = grid.op, grid.loop, Values(PTX_TARGET)
    start, stop, step = (values(each) for each in (loop.start, loop.stop, loop.step))
    iterations = trip_count(start, stop, step)

    def attempt() -> list[Val]:
        with values.scope():
            width = values.size(max_trip_count(grid.inner) if grid.inner else 1).max(1).min(_MAX_THREADS)
            fetched = {each: values(each) for each in grid.reader.fetched.values()}
        limit = iterations
        if grid.can_fail:
            record = Val(memories.allocate(ScalarEmitter(), "i64", 1).value)
            store(iterations, record, 0)
            _launch(kernels, grid, iterations, width, fetched, record)
            limit = load(record, 0)
        _launch(kernels, grid, limit, width, fetched, None)
        return [limit]

    (done,) = emit.if_else(values(grid.reader.assumptions.test()), attempt, lambda: [word(0)], [iterations.type])
    values.known[loop.index] = start + done * step

    def like(old: ir.Value, new: ex.Expr) -> Val:
        return emit.as_index(values(new)) if isinstance(old.type, ir.IndexType) else values(new)

    op.operands[0] = like(op.operands[0], loop.index).value
    for number, argument in enumerate(list(body_of(op).arguments)[1:], 3):
        # The others are never needed.
        if not (now := grid.reader.values[argument]).dims & ~loop.index.dims:
            op.operands[number] = like(argument, now).value
    used = [result for result in op.results if is_used(result)]
    uses, ends = [*map(uses_of, used)], [like(result, grid.reader.values[result]) for result in used]

    def rest() -> list[Val]:
        ir.InsertionPoint.current.insert(op.detach_from_parent())
        return [*map(Val, used)]

    # `op` is about to move, so it cannot mark where the branch goes.
    marker = word(0).value.owner
    with ir.InsertionPoint(marker):
        results = emit.if_else(done < iterations, rest, lambda: ends, [end.type for end in ends])
    for old, result in zip(uses, results, strict=True):
        redirect_uses(old, result.value)


def _launch(
    kernels: Kernels, grid: Grid, limit: Val, width: Val, fetched: dict[ex.Expr, Val], record: Val | None
) -> None:
    """Runs the first `limit` iterations, with `width` threads for each. With a `record`, it is the dry run."""
    height = limit.min(word(_MAX_THREADS) / width)
    threads: Size = ex.size_of((height * width).value)

    def run(thread: Thread) -> None:
        row, column = divided(word(thread.block * THREADS + thread.id), width)
        writer = _Writer(grid, column, width, record)
        writer.values.bind([*fetched], [*fetched.values()])
        emit.for_loop(emit.select(row < height, row, limit), limit, height, [], writer.outer_iteration, keep_type=True)

    kernels.launch("grid" if record is None else "dry_run", ex.ceil_quotient(threads, THREADS), THREADS, run)


class _Writer(StatementWriter):
    def __init__(self, grid: Grid, column: Val, width: Val, record: Val | None) -> None:
        super().__init__(Values(PTX_TARGET))
        self.grid, self.column, self.width, self.record = grid, column, width, record

    def outer_iteration(self, number: Val) -> None:
        loop, self.number = self.grid.loop, number
        self.values.known[loop.index] = self.values(loop.start) + number * self.values(loop.step)
        self.statements(loop.body)

    def inner_count(self, loop: tree.For, starts: list[Val]) -> list[Val]:
        if loop is not self.grid.inner:
            return super().inner_count(loop, starts)
        start, stop, step = (self.values(each) for each in (loop.start, loop.stop, loop.step))

        def iteration(number: Val) -> None:
            with self.values.scope():
                self.values.known[loop.index] = start + number * step
                self.statements(loop.body)

        return emit.for_loop(self.column, trip_count(start, stop, step), self.width, [], iteration, keep_type=True)

    def store(self, store: tree.Store) -> None:
        if self.record is None:
            super().store(store)

    def check(self, condition: ex.Expr) -> None:
        def give_up() -> None:
            assert self.record is not None
            atomic("arith.minsi", self.number, self.record, emit.as_index(0))
            emit.create("nvvm.exit")

        if self.record is not None:
            emit.if_else(~self.values(condition), give_up)
