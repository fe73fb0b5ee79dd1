"""Folding, common subexpressions and dead code. Upstream's passes leave IRDL ops alone, since they have no traits."""

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass

from mlir import ir

from ...dialects import PRIMITIVES, Effect, build
from ..base import Pass
from ..folding import constant_of, fold
from ..walk import blocks_of, functions, is_unused, nested_ops, ops_in, replace, terminator_of, users

# A branch whose arms hold only a few of these becomes selects.
_CHEAP = {f"sw.{name}" for name in "constant add sub mul neg abs and or xor compare select cast".split()}  # noqa: SIM905
_MAX_SPECULATED_OPS = 8
_STRUCTURAL = {"scf.for", "scf.if", "scf.yield"}


@dataclass(frozen=True)
class Simplify(Pass):
    """Fold constants, and eliminate common subexpressions and dead ops, without changing any result."""

    name = "sw-simplify"

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            for block in blocks_of(function):
                _Simplifier(ChainMap(), {}).visit_all(ops_in(block))
                while remove_dead_ops(block):
                    pass


def _effect(op: ir.Operation) -> Effect:
    if op.name in PRIMITIVES:
        return PRIMITIVES[op.name].effect
    return Effect.PURE if op.name in _STRUCTURAL else Effect.WRITES


def _key(op: ir.Operation) -> Hashable:
    operands = list(op.operands)
    arguments = frozenset(operands) if PRIMITIVES[op.name].commutative else tuple(operands)
    return op.name, arguments, op.result.type, tuple(op.attributes[name] for name in op.attributes)


@dataclass
class _Simplifier:
    available: ChainMap[Hashable, ir.Value]
    # The reads made since the last write.
    reads: dict[Hashable, ir.Value]

    def visit_all(self, ops: list[ir.Operation]) -> None:
        for op in ops:
            if op.regions:
                self._visit_regions(op)
            elif op.name == "sw.check" and constant_of(op.operands[0]):
                op.erase()
            elif (effect := _effect(op)) is Effect.WRITES:
                self.reads.clear()
            elif op.name in PRIMITIVES and effect in (Effect.PURE, Effect.READS):
                self._visit_value(op, self.available if effect is Effect.PURE else self.reads)

    def _visit_value(self, op: ir.Operation, known: ChainMap[Hashable, ir.Value] | dict[Hashable, ir.Value]) -> None:
        key = _key(op)
        if key in known:
            replace(op, known[key])
            return
        made: list[ir.Operation] = []
        if op.operands and known is self.available:
            # Fold into a scratch block, so that the newly created ops can be listed.
            holder = ir.Operation.create("scf.execute_region", regions=1, loc=op.location, ip=False)
            with ir.InsertionPoint(scratch := holder.regions[0].blocks.append()), op.location:
                simpler = fold(op)
            if simpler is not None:
                for new in (made := ops_in(scratch)):
                    new.move_before(op)
                replace(op, simpler)
                self.visit_all(made)
                return
        known[key] = op.result

    def _visit_regions(self, op: ir.Operation) -> None:
        if op.name == "scf.if" and (taken := constant_of(op.operands[0])) is not None:
            arms = list(op.regions[0 if taken else 1].blocks)
            moved = [inner for arm in arms for inner in _hoist(arm, op)]
            replace(op, *(value for arm in arms for value in terminator_of(arm).operands))
            self.visit_all(moved)
            return
        writes = any(_effect(inner) is Effect.WRITES for inner in nested_ops(op))
        for block in blocks_of(op):
            reads = {} if writes and op.name != "scf.if" else dict(self.reads)
            _Simplifier(self.available.new_child(), reads).visit_all(ops_in(block))
        if writes:
            self.reads.clear()
        elif op.name == "scf.if" and _is_worth_speculating(op):
            self._speculate(op)

    def _speculate(self, op: ir.Operation) -> None:
        moved = [inner for arm in blocks_of(op) for inner in _hoist(arm, op)]
        pairs = zip(*(terminator_of(arm).operands for arm in blocks_of(op)), strict=True)
        with ir.InsertionPoint(op), op.location:
            selected = [build("select", op.operands[0], *pair) for pair in pairs]
        moved += [value.owner.operation for value in selected]
        replace(op, *selected)
        self.visit_all(moved)


def _hoist(arm: ir.Block, op: ir.Operation) -> list[ir.Operation]:
    moved = ops_in(arm)[:-1]
    for inner in moved:
        inner.move_before(op)
    return moved


def _is_worth_speculating(op: ir.Operation) -> bool:
    inner = [inner for arm in blocks_of(op) for inner in ops_in(arm)[:-1]]
    scalar = all(isinstance(r.type, ir.IntegerType | ir.FloatType) for each in [op, *inner] for r in each.results)
    few = sum(each.name != "sw.constant" for each in inner) <= _MAX_SPECULATED_OPS
    return bool(op.results) and scalar and few and all(each.name in _CHEAP for each in inner)


def remove_dead_ops(block: ir.Block) -> bool:
    """Erase dead ops and buffers that are never read. Returns whether another round may find more."""
    again = False
    for op in reversed(ops_in(block)[:-1]):
        for inner in blocks_of(op):
            again |= remove_dead_ops(inner)
        if is_unused(op) and all(_effect(inner) not in (Effect.WRITES, Effect.STOPS) for inner in nested_ops(op)):
            op.erase()
        elif op.name == "sw.alloc" and all(user.name in ("sw.write", "sw.scatter") for user in users(op.result)):
            for user in [*users(op.result), op]:
                user.erase()
            again = True
    return again
