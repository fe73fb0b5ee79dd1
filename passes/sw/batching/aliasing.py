"""Detects writes that batching would get wrong because it breaks an alias.

A buffer result of divergent control flow becomes a copy, since it may be a different buffer for each element. That is
observable if the result may alias another live buffer, and either is written later.
"""

from mlir import ir

from ...analysis.aliasing import Aliases, is_buffer
from ...walk import is_used, nested_ops, users
from .variance import WRITES, Variance, definer


def writes_to_shared_merge(function: ir.Operation, variance: Variance) -> bool:
    ops = [op for op in variance.ops if op in variance.divergent]
    merged = [result for op in ops for result in op.results if is_buffer(result) and is_used(result)]
    if not merged:
        return False
    aliases = Aliases(function)
    for result in merged:
        merge = _Merge(definer(result), variance)
        others = [other for other in variance.family(result) if other != result and merge.is_live_across(other)]
        sharers = [other for other in others if aliases.may_alias(other, result)]
        if sharers and merge.later_writes([result, *sharers]):
            return True
    return False


class _Merge:
    """The program point just after a control-flow op."""

    def __init__(self, op: ir.Operation, variance: Variance) -> None:
        self.op, self.variance = op, variance
        self.last = variance.places[op] + sum(1 for _ in nested_ops(op)) - 1
        self.around = variance.enclosing(op)

    def is_live_across(self, buffer: ir.Value) -> bool:
        owner = definer(buffer)
        has_begun = self.variance.places[owner] <= self.variance.places[self.op]
        # An op that encloses this point has defined only its block arguments, and any other op only its results.
        is_defined = has_begun and (owner in self.around) == isinstance(buffer.owner, ir.Block)
        return is_defined and any(self._may_follow(user, buffer) for user in users(buffer))

    def later_writes(self, buffers: list[ir.Value]) -> list[ir.Operation]:
        """The writes after this point to these buffers, or to values that control flow forwards them to."""
        names, merges = set(buffers), self.variance.arrivals.items()
        while more := {value for value, arrivals in merges if not names.isdisjoint(arrivals)} - names:
            names |= more
        writes = [op for op in self.variance.ops if op.name in WRITES and op.operands[0] in names]
        return [op for op in writes if self._may_follow(op, op.operands[0], by_any_name=True)]

    def _may_follow(self, user: ir.Operation, buffer: ir.Value, by_any_name: bool = False) -> bool:
        """Whether `user` may run after this point on the memory that `buffer` now refers to.

        With `by_any_name`, memory that control flow later forwards to `buffer` counts too.
        """
        around_user = self.variance.enclosing(user)
        if self.variance.places[user] > self.last and not self._is_in_other_arm(user, around_user):
            return True
        loops = [op for op in self.around if op.name != "scf.if" and op in around_user]
        if by_any_name and buffer in self.variance.arrivals:
            return bool(loops)
        owner = definer(buffer)
        renewing = self.variance.enclosing(owner) + ([owner] if isinstance(buffer.owner, ir.Block) else [])
        return any(loop not in renewing for loop in loops)

    def _is_in_other_arm(self, user: ir.Operation, around_user: list[ir.Operation]) -> bool:
        ours, theirs = [self.op, *self.around], [user, *around_user]
        common = next((op for op in self.around if op in around_user), None)
        if common is None or common.name != "scf.if":
            return False
        return ours[ours.index(common) - 1].block != theirs[theirs.index(common) - 1].block
