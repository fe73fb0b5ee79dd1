"""The outlined function that runs a chunk of a loop's iterations: its arguments, stack slots and exits.

It takes `(first, stop, task, team, slots, context, captures...)`, and reads and writes carried values in `slots`.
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

# A status beside `abi.OK` and `abi.CANCELLED`: an iteration has failed, or may have, so the original loop must run.
GAVE_UP = 1
_POLL_STATUS = "stepwell_attend"


class Team(enum.IntEnum):
    """Offsets of the words that the threads of one loop share."""

    MUST_STOP = 0
    IS_CANCELLED = 1
    FINISHED = 8  # The number of finished chunks.
    NEXT = 16  # The next chunk of each thread's share, one cache line apart.


def status(number: int) -> Val:
    return emit.const(emit.integer(32), number)


def poll_status(module: ir.Module, team: Val, context: Val) -> Val:
    """Polls, and returns `CANCELLED` if the call is cancelled, `GAVE_UP` if another thread stopped, or else `OK`."""
    if _POLL_STATUS not in ir.SymbolTable(module.operation):
        types = [emit.pointer()] * 2
        with ir.InsertionPoint(block := _new_function(module, _POLL_STATUS, types, passthrough=["cold", "noinline"])):
            words, own = map(Val, block.arguments)
            (polled,) = lowlevel.call_address(lowlevel.load(own, abi.ContextField.POLL, "p"), own, result="w")
            must_stop = lowlevel.load(words, Team.MUST_STOP, ordering="relaxed").ne(0)
            others = emit.select(must_stop, status(GAVE_UP), abi.OK)
            emit.create("func.return", [emit.select(polled.ne(0), abi.CANCELLED, others)])
    return emit.call(_POLL_STATUS, [team, context], [emit.integer(32)])[0]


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

    def spend(self, iterations: Val | int) -> Val:
        self.fuel.set(left := self.fuel.get() - iterations)
        return left

    def poll(self, max_polls: int | None = None) -> None:
        """Counts an iteration, and polls when the fuel runs out. Gives up once `polls` exceeds `max_polls`."""

        def look() -> None:
            found = poll_status(self.module, self.team, self.context)
            emit.if_else(found.ne(abi.OK), lambda: emit.call(abi.EXIT, [found]))
            self.fuel.set(lowlevel.word(FUEL))
            if max_polls is not None:
                self.polls.set(polls := self.polls.get() + 1)
                self.give_up_if(polls > max_polls)

        emit.if_else(likely(self.spend(1) <= 0, truth=False), look)
