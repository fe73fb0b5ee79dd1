"""A code object's instructions, with their control flow: loops, live variables, stack depths and exception handlers."""

import functools
import itertools
import math
import operator
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType

from .versions import Handler, Instruction, decode, slot_names

# Where a frame is once it has returned. Its result is then in the variable `Program.result_slot`.
RETURNED = -1

_READS = {"load", "take", "delete", "make_cell", "load_cell", "store_cell", "delete_cell"}
_WRITES = {"store", "take", "delete", "make_cell"}
_ENDS = {"jump", "return", "raise"}
# Code that names one of these may look at its own frame, or at its caller's.
_INTROSPECTION = {"locals", "eval", "exec", "_getframe", "currentframe", "breakpoint", "set_trace"}


@dataclass(frozen=True)
class Loop:
    """The instructions from `header` to `last`. Every back edge goes to `latch`, a virtual place ordered after them."""

    header: int
    last: int
    latch: int


class Program:
    """The instructions of one code object.

    A *place* is an instruction's index, a loop's latch, or `RETURNED`. Control only moves forward in `order`, except
    from a latch to its header.
    """

    def __init__(self, code: CodeType, instructions: Sequence[Instruction]) -> None:
        self.code = code
        self.names = slot_names(code)
        self.result_slot = len(self.names)
        self.own_slots = len(self.names) - len(code.co_freevars)
        self.source = self.instructions = list(instructions)
        self.latches: dict[int, Loop] = {}
        # Stack depths. Exception handlers are left out, since control passes to and from Python only outside them.
        self.depths = self._depths()
        self.loops = self._loops()
        self.latches = {loop.latch: loop for loop in self.loops.values()}
        self.instructions = [self._through_latch(place, step) for place, step in enumerate(instructions)]
        self.order = {place: place if place in self.depths else -math.inf for place in range(len(instructions))}
        self.order |= {loop.latch: loop.last + 1 / (loop.header + 2) for loop in self.loops.values()}
        self.order[RETURNED] = math.inf
        self.is_introspective = not _INTROSPECTION.isdisjoint(code.co_names) or self._lists_its_variables()
        # From Python 3.14, `ndarray.resize` needs the only reference, and a state in mid-statement holds another.
        self.can_break = sys.version_info < (3, 14) or "resize" not in code.co_names
        self.is_steppable = not self.is_introspective and len(set(self.names)) == len(self.names)

    def _lists_its_variables(self) -> bool:
        """Whether it calls `vars` or `dir` without an argument."""
        return any(
            ("load_global", name) in step.operations and following.operations == (("call", (0, ())),)
            for step, following in itertools.pairwise(self.source)
            for name in ("vars", "dir")
        )

    def name_of(self, slot: int) -> str:
        """The variable's name. The slots of the result and of an accumulator have none."""
        return self.names[slot] if slot < len(self.names) else ""

    def has(self, place: int, *names: str) -> bool:
        return any(name in names for name, _ in self.instructions[place].operations)

    def applies(self, place: int, *functions: object) -> bool:
        return any(name == "apply" and what[0] in functions for name, what in self.instructions[place].operations)

    def successors(self, place: int) -> list[int]:
        """The instructions that may come next, exceptions aside."""
        target = self.source[place].target
        return [*([] if self.has(place, *_ENDS) else [place + 1]), *([] if target is None else [target])]

    def _depths(self) -> dict[int, int]:
        ordinary = self._reached(0)
        # For each instruction, the stack's depth and the number of exceptions being handled.
        states, waiting = {0: (0, 0)}, [0]
        tails = []
        while waiting:
            place = waiting.pop()
            step, (depth, level) = self.instructions[place], states[place]
            change = self.has(place, "begin_handling") - self.has(place, "end_handling")
            following = {
                each: (depth + step.effects[each == step.target], level + change) for each in self.successors(place)
            }
            if step.handler and not change:
                following[step.handler.target] = step.handler.depth + step.handler.pushes_offset + 1, level
            tails += [place + 1] * (change < 0 and level == 1 and place + 1 not in self.always_raising)
            waiting += [each for each in following if each not in states]
            states.update({each: state for each, state in following.items() if each not in states})
        # Include the code after a handler, unless it rejoins the ordinary code: that jump would look like a back edge.
        ends = [reached for tail in tails if (reached := self._reached(tail)).isdisjoint(ordinary)]
        return {place: states[place][0] for place in ordinary.union(*ends)}

    def _reached(self, start: int) -> set[int]:
        reached, places = {start}, [start]
        while places:
            new = [successor for successor in self.successors(places.pop()) if successor not in reached]
            reached.update(new)
            places += new
        return reached

    def can_avoid(self, place: int, start: int, loop: Loop | None) -> bool:
        """Whether a path from `start` avoids `place` and ends an iteration of `loop`, or without one returns."""
        seen, waiting = {place}, [start]
        while waiting:
            if (at := waiting.pop()) in seen:
                continue
            seen.add(at)
            if at == (RETURNED if loop is None else loop.latch) or (loop is not None and at == loop.header):
                return True
            if at in self.latches:
                waiting.append(self.latches[at].header)
            elif at != RETURNED and (loop is None or loop.header <= at <= loop.last):
                waiting += [RETURNED] if self.has(at, "return") else self.successors(at)
        return False

    def _loops(self) -> dict[int, Loop]:
        ends: dict[int, int] = {}
        for place in sorted(self.depths):
            if (target := self.instructions[place].target) is not None and target <= place:
                ends[target] = place
        loops: dict[int, Loop] = {}
        for header in sorted(ends, reverse=True):
            last = max([ends[header], *(inner.last for inner in loops.values() if inner.header <= ends[header])])
            loops[header] = Loop(header, last, len(self.instructions) + len(loops))
        return loops

    def _through_latch(self, place: int, step: Instruction) -> Instruction:
        if step.target in self.loops and step.target <= place:
            return replace(step, target=self.loops[step.target].latch)
        return step

    def enclosing_loops(self, place: int) -> list[Loop]:
        """Innermost first."""
        return [loop for loop in self.loops.values() if loop.header <= place <= loop.last]

    def body(self, loop: Loop) -> list[int]:
        """A loop's instructions, with those of the handlers that they lead to."""
        found = set(range(loop.header, loop.last + 1))
        waiting = list(found)
        while waiting:
            for successor in self._all_successors(waiting.pop()):
                if successor not in found and successor not in self.depths:
                    found.add(successor)
                    waiting.append(successor)
        return sorted(found)

    def exits(self, loop: Loop) -> set[int]:
        body = set(self.body(loop))
        return {successor for place in body for successor in self.successors(place) if successor not in body}

    def slots(self, places: Iterable[int], written: bool) -> set[int]:
        """The variables that are read, or written, at `places`."""
        kinds = _WRITES if written else _READS
        return {slot for place in places for name, slot in self.instructions[place].operations if name in kinds}

    def _all_successors(self, place: int) -> Iterator[int]:
        yield from (successor for successor in self.successors(place) if successor < len(self.instructions))
        if handler := self.instructions[place].handler:
            yield handler.target

    @functools.cached_property
    def live(self) -> dict[int, frozenset[int]]:
        """For each place, the variables that may be read later."""
        cells = {*self.code.co_cellvars, *self.code.co_freevars}
        always = frozenset(slot for slot, name in enumerate(self.names) if name in cells or self.is_introspective)
        if "__class__" in self.code.co_freevars and self.code.co_argcount:
            always |= {0}  # `super()` finds `self` in the frame.
        live = dict.fromkeys(range(len(self.instructions)), always)
        changed = True
        while changed:
            changed = False
            for place, step in reversed(list(enumerate(self.instructions))):
                needed = set().union(*(live.get(successor, ()) for successor in self.successors(place)))
                for name, slot in reversed(step.operations):
                    if name in _READS:
                        needed.add(slot)
                    elif name in _WRITES:
                        needed.discard(slot)
                needed |= live[step.handler.target] if step.handler else always
                changed |= needed != live[place]
                live[place] = frozenset(needed)
        live |= {loop.latch: live[loop.header] for loop in self.loops.values()}
        return {**live, RETURNED: frozenset([self.result_slot])}

    @functools.cached_property
    def starred_names(self) -> Sequence[str]:
        """The names of `*args` and `**kwargs`, whose containers belong to one call."""
        named = self.code.co_argcount + self.code.co_kwonlyargcount
        return self.names[named : named + (self.code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)).bit_count()]

    @functools.cached_property
    def named_in_strings(self) -> set[int]:
        """Variables named in a string, which a library such as numexpr may fetch from the frame."""
        texts = [arg for step in self.instructions for name, arg in step.operations if name == "constant"]
        words = {word for text in texts if type(text) is str for word in re.findall(r"\w+", text)}
        return {slot for slot, name in enumerate(self.names) if name in words}

    def handlers_around(self, place: int) -> list[Handler]:
        """The handlers of each enclosing `try` and `with`, innermost first. Handlers that only clean up are omitted."""
        chain: list[Handler] = []
        while (handler := self.instructions[place].handler) and handler not in chain:
            chain.append(handler)
            place = handler.target
        return [handler for handler in chain if self.has(handler.target, "begin_handling")]

    @functools.cached_property
    def protected(self) -> set[int]:
        """The instructions inside a `try` or a `with`."""
        return {place for place in range(len(self.instructions)) if self.handlers_around(place)}

    @functools.cached_property
    def always_raising(self) -> set[int]:
        """The instructions from which every path ends in a `raise`."""
        doomed: set[int] = set()
        for place in reversed(range(len(self.instructions))):
            if not self.has(place, "return") and doomed.issuperset(self.successors(place)):
                doomed.add(place)
        return doomed

    @functools.cached_property
    def statements(self) -> set[int]:
        """Approximate statement boundaries: loop headers, and the places just after a pop or a store."""
        users = ("pop", "store", "store_cell", "store_global")
        return {*self.loops, *(place + 1 for place in self.depths if self.has(place, *users))} & set(self.depths)

    @functools.cached_property
    def increments(self) -> set[int]:
        """The stores that end a `+=` or a `-=`."""
        places = (place for place in range(len(self.instructions)) if self.applies(place, operator.iadd, operator.isub))
        return {next(after for after in itertools.count(place + 1) if not self.has(after, "swap")) for place in places}

    @functools.cached_property
    def handler_exits(self) -> set[int]:
        """The places at which exception handlers rejoin the ordinary code."""
        waiting = [step.handler.target for step in self.instructions if step.handler]
        reached = set(waiting)
        while waiting:
            if (place := waiting.pop()) not in self.depths:
                waiting += [successor for successor in self._all_successors(place) if successor not in reached]
                reached.update(waiting)
        return {place for place in reached if place in self.depths}


@functools.lru_cache(maxsize=1024)
def _program(code: CodeType, identity: int) -> Program:
    return Program(code, decode(code))


def program_of(code: CodeType) -> Program:
    # Code objects from different files can be equal.
    return _program(code, id(code))
