"""The function that runs a stretch of a loop's turns: its arguments, its stack, and the ways out of it.

It takes `(first, stop, task, team, slots, context, captures...)`, and finds and leaves carried values in `slots`.
"""

import enum

from mlir import ir

from ....dialects.attributes import POLLS
from ... import abi, emit, lowlevel
from ...emit import Val
from ...llvm.cancellation import FUEL
from ...walk import set_signature
from .memory import Slot
from .values import likely

# Beside `abi.OK` and `abi.CANCELLED`: a turn has failed, or may have, so the plain loop must run.
GAVE_UP = 1
_ATTEND = "stepwell_attend"


class Team(enum.IntEnum):
    """The words that the threads of one loop share."""

    MUST_STOP = 0
    IS_CANCELLED = 1
    FINISHED = 8  # How many stretches are.
    NEXT = 16  # The next stretch of each share, a cache line apart.


def status(number: int) -> Val:
    return emit.const(emit.integer(32), number)


def attend(module: ir.Module, team: Val, context: Val) -> Val:
    """The status with which a thread must stop, if the call is cancelled or another thread has stopped."""
    if _ATTEND not in ir.SymbolTable(module.operation):
        types = [emit.pointer()] * 2
        with ir.InsertionPoint(block := _new_function(module, _ATTEND, types, passthrough=["cold", "noinline"])):
            words, own = map(Val, block.arguments)
            (polled,) = lowlevel.call_address(lowlevel.load(own, abi.ContextField.POLL, "p"), own, result="w")
            must_stop = lowlevel.load(words, Team.MUST_STOP, ordering="relaxed").ne(0)
            others = emit.select(must_stop, status(GAVE_UP), abi.OK)
            emit.create("func.return", [emit.select(polled.ne(0), abi.CANCELLED, others)])
    return emit.call(_ATTEND, [team, context], [emit.integer(32)])[0]


def _new_function(module: ir.Module, name: str, types: list[ir.Type], **attributes: object) -> ir.Block:
    with ir.InsertionPoint(module.body):
        function = emit.function(name, types, [emit.integer(32)], True, **attributes)
    function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
    return emit.new_block(function, 0, types)


class Frame:
    def __init__(self, module: ir.Module) -> None:
        self.module, self.name = module, f"stepwell_turns{len(module.body.operations)}"
        types = [*[emit.integer(64)] * 3, *[emit.pointer()] * 3]
        self.block = _new_function(module, self.name, types, **{POLLS: ir.UnitAttr.get()})
        self.first, self.stop, self.task, self.team, self.slots, self.context = map(Val, self.block.arguments)
        self.captures: dict[ir.Value, Val] = {}
        emit.declare_once(module, abi.EXIT, [emit.integer(32)], [])
        with ir.InsertionPoint(self.block):
            self.fuel, self.polls = self.slot(emit.integer(64)), self.slot(emit.integer(64))
            self.fuel.set(lowlevel.word(FUEL))

    def capture(self, value: ir.Value) -> Val:
        if value not in self.captures:
            self.captures[value] = Val(self.block.add_argument(value.type, ir.Location.current))
        return self.captures[value]

    def slot(self, type_: ir.Type) -> Slot:
        with ir.InsertionPoint.at_block_begin(self.block):
            return Slot(emit.op("llvm.alloca", [lowlevel.word(1)], emit.pointer(), elem_type=type_), type_)

    def finish(self) -> None:
        emit.create("func.return", [status(abi.OK)])
        set_signature(self.block.owner.operation, self.block.arguments.types, [emit.integer(32)])

    def give_up_if(self, condition: Val) -> None:
        emit.if_else(likely(condition, truth=False), lambda: emit.call(abi.EXIT, [status(GAVE_UP)]))

    def spend(self, turns: Val | int) -> Val:
        self.fuel.set(left := self.fuel.get() - turns)
        return left

    def poll(self, most_polls: int | None = None) -> None:
        """Counts a turn, and now and then looks whether to stop. Gives up after `most_polls` since `polls` was 0."""

        def look() -> None:
            found = attend(self.module, self.team, self.context)
            emit.if_else(found.ne(abi.OK), lambda: emit.call(abi.EXIT, [found]))
            self.fuel.set(lowlevel.word(FUEL))
            if most_polls is not None:
                self.polls.set(polls := self.polls.get() + 1)
                self.give_up_if(polls > most_polls)

        emit.if_else(likely(self.spend(1) <= 0, truth=False), look)
