"""The outlined function that runs a chunk of a loop's iterations: its arguments, stack slots and exits.

It takes `(first, stop, task, team, record, context, captures...)`, and reads and writes carried values in `record`.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from ....dialects.attributes import POLLS
from ... import abi, emit, lowlevel
from ...emit import Val
from ...llvm.cancellation import FUEL
from ...walk import set_signature
from .values import likely

# The statuses beside `abi.OK` and `abi.CANCELLED`.
GAVE_UP = 1  # An iteration has failed, or may have, or a flag is set: the original loop must take over.
LOG_FULL = 2
_POLL_STATUS = "stepwell_attend"


class Team(enum.IntEnum):
    """Offsets of the words that the threads of one loop share."""

    MUST_STOP = 0
    IS_CANCELLED = 1
    IS_LOG_FULL = 2
    MAY_STOP = 3  # If 0, polls do nothing, since a chunk that has begun could not be taken back.
    FLAGS = 4  # Points to the addresses of the host's flags, which end with 0.
    FINISHED = 8  # The number of finished chunks.
    NEXT = 16  # The next chunk of each thread's share, one cache line apart.


class Record(enum.IntEnum):
    """Offsets of the words that belong to one chunk. Its undo log follows them."""

    STATUS = 0
    CAPACITY = 1  # Of the log, in bytes.
    LOGGED_BYTES = 2
    CARRIED = 3


@dataclass
class Slot:
    """A variable on the stack, which LLVM moves to registers."""

    address: Val
    type: ir.Type

    def get(self) -> Val:
        return emit.op("llvm.load", [self.address], self.type)

    def set(self, value: Val) -> None:
        emit.create("llvm.store", [value, self.address])


def status(number: int) -> Val:
    return emit.const(emit.integer(32), number)


def poll_status(module: ir.Module, team: Val, context: Val) -> Val:
    """Polls. Returns `CANCELLED`, `GAVE_UP` if another thread has stopped or a flag is set, or else `OK`."""
    if _POLL_STATUS not in ir.SymbolTable(module.operation):
        types = [emit.pointer()] * 2
        with ir.InsertionPoint(block := new_function(module, _POLL_STATUS, types, passthrough=["cold", "noinline"])):
            words, own = map(Val, block.arguments)
            arms = (lambda: [_polled(words, own)]), (lambda: [status(abi.OK)])
            emit.create(
                "func.return", emit.if_else(lowlevel.load(words, Team.MAY_STOP).ne(0), *arms, [emit.integer(32)])
            )
    return emit.call(_POLL_STATUS, [team, context], [emit.integer(32)])[0]


def _polled(team: Val, context: Val) -> Val:
    (polled,) = lowlevel.call_address(lowlevel.load(context, abi.ContextField.POLL, "p"), context, result="w")
    flags = lowlevel.load(team, Team.FLAGS, "p")

    def add_flag(number: Val, so_far: Val) -> list[Val]:
        return [number + 1, so_far | lowlevel.load(lowlevel.load(flags, number, "p"), 0, ordering="relaxed")]

    starts = [lowlevel.word(0), lowlevel.load(team, Team.MUST_STOP, ordering="relaxed")]
    _, must_stop = emit.while_loop(starts, lambda number, _: lowlevel.load(flags, number).ne(0), add_flag)
    return emit.select(polled.ne(0), abi.CANCELLED, emit.select(must_stop.ne(0), status(GAVE_UP), abi.OK))


def new_function(module: ir.Module, name: str, types: list[ir.Type], **attributes: object) -> ir.Block:
    with ir.InsertionPoint(module.body):
        function = emit.function(name, types, [emit.integer(32)], True, **attributes)
    function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
    return emit.new_block(function, 0, types)


class Frame:
    def __init__(self, module: ir.Module) -> None:
        self.module, self.name = module, f"stepwell_turns{len(module.body.operations)}"
        types = [*[emit.integer(64)] * 3, *[emit.pointer()] * 3]
        self.block = new_function(module, self.name, types, **{POLLS: ir.UnitAttr.get()})
        self.first, self.stop, self.task, self.team, self.record, self.context = map(Val, self.block.arguments)
        self.captures: dict[ir.Value, Val] = {}
        self.on_leaving: Callable[[], None] = lambda: None
        self.has_polls = False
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
        self.on_leaving()
        emit.create("func.return", [status(abi.OK)])
        set_signature(self.block.owner.operation, self.block.arguments.types, [emit.integer(32)])

    def give_up_if(self, condition: Val) -> None:
        self.leave_if(condition, GAVE_UP)

    def leave_if(self, condition: Val, reason: int) -> None:
        emit.if_else(likely(condition, truth=False), lambda: self._leave(status(reason)))

    def _leave(self, reason: Val) -> None:
        self.on_leaving()
        emit.call(abi.EXIT, [reason])

    def spend(self, iterations: Val | int) -> Val:
        self.fuel.set(left := self.fuel.get() - iterations)
        return left

    def poll(self, max_polls: int | None = None) -> None:
        """Counts an iteration, and polls when the fuel runs out. Gives up once `polls` exceeds `max_polls`."""

        def look() -> None:
            found = poll_status(self.module, self.team, self.context)
            emit.if_else(found.ne(abi.OK), lambda: self._leave(found))
            self.fuel.set(lowlevel.word(FUEL))
            if max_polls is not None:
                self.polls.set(polls := self.polls.get() + 1)
                self.give_up_if(polls > max_polls)

        self.has_polls = True
        emit.if_else(likely(self.spend(1) <= 0, truth=False), look)
