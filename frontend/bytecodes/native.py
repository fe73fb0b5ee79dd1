"""Runs a range of a function's bytecode in CPython, starting from any instruction.

It runs the function's own code behind a prologue that rebuilds the frame, so tracebacks, globals and exception handlers
work as they normally do. CPython runs signal handlers only at calls and backward jumps. The code that takes a state
and the code that gives it back have neither, so an error from a handler always finds the frame whole.
"""

import functools
import inspect
from collections.abc import Collection, Mapping, Sequence
from types import FunctionType
from typing import Any

from bytecode import Bytecode, CellVar, Instr, Label

from . import versions
from .paused import Paused
from .program import Program
from .versions import Native


class _Variables:
    """Negating one gives the variables of the frame that does so, with no call instruction."""

    __neg__ = staticmethod(locals)


class BytecodeRange:
    """The code from `start` to one of `stops`, or to the function's end.

    In a state, `empty` represents an unbound variable or a NULL. If the range `throws`, it begins by raising an error,
    under the exception handlers of its first instruction.
    """

    def __init__(self, program: Program, start: int, stops: Collection[int], empty: Any, throws: bool = False) -> None:
        self.program, self.empty = program, empty
        self._cells = [slot for slot, name in enumerate(self._names(start)) if name in program.code.co_cellvars]
        self._arguments = [None] * len(self._names(start))
        original = Bytecode.from_code(program.code, conserve_exception_block_stackdepth=True)
        begin, past = Label(), Label()
        inserted: dict[int, list[Any]] = {program.instructions[stop].native_index: self._stop(stop) for stop in stops}
        throw = [*versions.native_call(list.pop, [("LOAD_FAST", ".errors"), ("DELETE_FAST", ".errors")])]
        opening = [("JUMP_FORWARD", past), begin, *throw, ("RAISE_VARARGS", 1), past] if throws else [begin]
        inserted.setdefault(program.instructions[start].native_index, []).extend(opening)
        unused = [("DELETE_FAST", name) for name, is_used in ((".frame", stops), (".errors", throws)) if not is_used]
        items, index = [*self._prologue(start), *unused, ("JUMP_FORWARD", begin)], 0
        for item in original:
            if isinstance(item, Instr):
                items += inserted.get(index, ())
                item.set(versions.OWNING.get(item.name, item.name), item.arg)
                index += 1
            items.append(item)
        line = program.instructions[start].line
        original[:] = [Instr(*item, lineno=line) if type(item) is tuple else item for item in items]
        original.argnames = [*self._names(start), ".frame", ".errors"]
        original.argcount, original.posonlyargcount, original.kwonlyargcount = len(original.argnames), 0, 0
        original.flags &= ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        size = program.code.co_stacksize + len(program.names) + 4
        self.code = original.to_code(stacksize=size, compute_exception_stack_depths=False)

    def __call__(self, frame: Paused, errors: list[BaseException]) -> Any:
        """The function's result. If the range pauses instead, `frame` has a state again, which needs decoding.

        A range that throws takes its error from `errors`, so that the caller holds no reference to it.
        """
        # The tuple of arguments lives as long as the call, so only cells are passed in it.
        function, arguments = frame.function, self._arguments.copy()
        for slot in self._cells:
            arguments[slot] = frame.state[slot]
        return FunctionType(self.code, function.__globals__, None, None, function.__closure__)(
            *arguments, frame, errors
        )

    def _names(self, place: int) -> list[str]:
        stack = (f".stack{position}" for position in range(self.program.depths[place]))
        return [*self.program.names[: self.program.own_slots], *stack]

    def _load(self, name: str) -> Native:
        return (versions.LOAD_CELL, CellVar(name)) if name in self.program.code.co_cellvars else ("LOAD_FAST", name)

    def _prologue(self, start: int) -> list[Any]:
        code = self.program.code
        items: list[Any] = [("COPY_FREE_VARS", len(code.co_freevars))] if code.co_freevars else []
        # Only the frame may keep its values alive, or `del` would come too late.
        items += [("RESUME", 0), ("LOAD_FAST", ".frame"), versions.load_attribute("state")]
        items.append(("UNPACK_SEQUENCE", len(self._arguments)))
        items += [("POP_TOP",) if name in code.co_cellvars else ("STORE_FAST", name) for name in self._names(start)]
        items += [("LOAD_CONST", None), ("LOAD_FAST", ".frame"), ("STORE_ATTR", "state")]
        for slot, name in enumerate(self._names(start)):
            if name in code.co_cellvars:
                continue
            filled, done = Label(), Label()
            items += [("LOAD_FAST", name), ("LOAD_CONST", self.empty), ("IS_OP", 0), (versions.JUMP_IF_FALSE, filled)]
            if slot < self.program.own_slots:
                items += [("DELETE_FAST", name), filled]
            else:
                items += [("PUSH_NULL",), ("JUMP_FORWARD", done), filled, ("LOAD_FAST", name), done]
                items.append(("DELETE_FAST", name))
        return items

    def _stop(self, place: int) -> list[Native]:
        # A NULL cannot be put in a tuple, but storing it leaves a variable unbound.
        names, cells = self._names(place), self.program.code.co_cellvars
        stores: list[Native] = [("STORE_FAST", name) for name in reversed(names[self.program.own_slots :])]
        decode = functools.partial(_decode, place, names, [names.index(name) for name in cells], self.empty)
        raw: list[Native] = [("LOAD_CONST", decode), ("LOAD_CONST", _Variables()), ("UNARY_NEGATIVE",)]
        raw += [*map(self._load, cells), ("BUILD_TUPLE", len(cells)), ("BUILD_TUPLE", 3)]
        return [
            *stores,
            *raw,
            ("LOAD_FAST", ".frame"),
            ("STORE_ATTR", "state"),
            ("LOAD_CONST", None),
            ("RETURN_VALUE",),
        ]


def _decode(
    place: int,
    names: Sequence[str],
    cell_slots: Sequence[int],
    empty: Any,
    variables: Mapping[str, Any],
    cells: Sequence[Any],
) -> tuple[int, list[Any]]:
    state = [variables.get(name, empty) for name in names]
    for slot, cell in zip(cell_slots, cells, strict=True):
        state[slot] = cell
    return place, state
