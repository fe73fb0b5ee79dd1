"""Emits a tree's statements as plain scalar code. The CPU's writers and the GPU's build on this."""

from collections.abc import Sequence

from mlir import ir

from ... import emit
from ...emit import Val
from ...nests import expr as ex
from ...nests.expr import Expr
from . import tree
from .costs import is_expensive
from .values import Values


class StatementWriter:
    def __init__(self, values: Values) -> None:
        self.values = values
        # If not 0, an expensive op that depends on none of these variables has been computed elsewhere.
        self.only = 0

    def statements(self, statements: Sequence[tree.Statement]) -> None:
        for statement in statements:
            match statement:
                case tree.Compute() if is_expensive(statement.value) and (
                    not self.only or statement.value.dims & self.only
                ):
                    self.values(statement.value)
                case tree.Load():
                    self.values.known[statement.result] = self.load(statement)
                case tree.Store():
                    self.store(statement)
                case tree.Check():
                    self.check(self.condition_of(statement))
                case tree.Branch():
                    self.values.bind([merge.result for merge in statement.merges], self.branch(statement))
                case tree.Loop():
                    self.values.bind(list(statement.exits), self.loop(statement))
                case tree.ArrayOp():
                    self.array_op(statement)

    def buffer(self, value: ir.Value) -> Val:
        return Val(value)

    def load(self, load: tree.Load) -> Val:
        operands = [self.buffer(load.buffer), emit.as_index(self.values.size(load.index))]
        return emit.op("memref.load", operands, ex.mlir_type(load.result.type))

    def store(self, store: tree.Store) -> None:
        position = emit.as_index(self.values.size(store.index))
        emit.create("memref.store", [self.values(store.value), self.buffer(store.buffer), position])

    def condition_of(self, check: tree.Check) -> Expr:
        return check.condition

    def check(self, condition: Expr) -> None:
        raise NotImplementedError

    def array_op(self, statement: tree.ArrayOp) -> None:
        raise NotImplementedError

    def arm(self, branch: tree.Branch, number: int, mask: Val | None = None) -> list[Val]:
        with self.values.scope(mask):
            self.statements(branch.arms[number])
            given = ((merge.result, merge.values[number]) for merge in branch.merges)
            return [self.values.like(result, value or ex.const(result.type, 0)) for result, value in given]

    def branch(self, branch: tree.Branch) -> list[Val]:
        types = [self.values.type_of(merge.result) for merge in branch.merges]
        arms = (lambda: self.arm(branch, 0)), (lambda: self.arm(branch, 1))
        return emit.if_else(self.values(branch.condition), *arms, types)

    def loop(self, loop: tree.Loop) -> list[Val]:
        """Emits the loop, and returns the values of its exits."""
        self.hoist(loop)
        starts = [self.values.like(each.variable, each.start) for each in loop.carried]
        if isinstance(loop, tree.While):
            return self.repeat(loop, starts)
        assert isinstance(loop, tree.For)
        ends = dict(zip((each.variable for each in loop.carried), self.inner_count(loop, starts), strict=True))
        return [ends[variable] for variable in loop.exits.values()]

    def hoist(self, loop: tree.Loop) -> None:
        """Emits the loop's invariant expensive ops before it. LLVM would not hoist vector math, which has branches."""
        fixed = (each for each in loop.body if isinstance(each, tree.Compute) and not each.value.dims & loop.variables)
        self.statements(list(fixed))

    def inner_count(self, loop: tree.For, starts: list[Val]) -> list[Val]:
        return self.count(loop, self.values(loop.start), self.values(loop.stop), starts)

    def iteration(self, loop: tree.Loop, carried: Sequence[Val]) -> list[Val]:
        self.values.bind([each.variable for each in loop.carried], carried)
        self.statements(loop.body)
        return [self.values.like(each.variable, each.next) for each in loop.carried]

    def count(self, loop: tree.For, start: Val, stop: Val, starts: list[Val]) -> list[Val]:
        """Emits a counted loop from `start` to `stop`, and returns the final carried values."""
        must_poll = self.meter(loop, start, stop)

        def iteration(index: Val, *carried: Val) -> list[Val]:
            with self.values.scope():
                self.values.known[loop.index] = index
                if must_poll:
                    self.poll()
                return self.iteration(loop, carried)

        return emit.for_loop(start, stop, self.values(loop.step), starts, iteration, keep_type=True)

    def meter(self, loop: tree.For, start: Val, stop: Val) -> bool:
        """Whether each iteration must poll."""
        return False

    def poll(self) -> None:
        """Lets a long loop be cancelled, where that is possible."""

    def repeat(self, loop: tree.While, starts: list[Val]) -> list[Val]:
        def iteration(*carried: Val) -> tuple[Val, list[Val]]:
            with self.values.scope():
                self.poll()
                nexts = self.iteration(loop, carried[: len(starts)])
                return self.values(loop.condition), [*nexts, *map(self.values.like, loop.exits, loop.exits.values())]

        return emit.do_while([*starts, *self.blank_exits(loop)], iteration)[len(starts) :]

    def blank_exits(self, loop: tree.While) -> list[Val]:
        return [emit.const(self.values.type_of(result), 0) for result in loop.exits]
