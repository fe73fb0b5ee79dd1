"""Runs a range of a function's bytecode in CPython, starting from any instruction.

It runs the function's own code behind a prologue that rebuilds the frame, so tracebacks, globals and exception handlers
work as they normally do. A *state* is the frame's own variables followed by its stack.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from types import FunctionType
from typing import Any

from bytecode import Bytecode, CellVar, Instr, Label

from . import versions
from .paused import Paused
from .program import Program
from .versions import Native


class BytecodeRange:
    """The code from `start` to one of `stops`, or to the function's end.

    In a state, `empty` represents an unbound variable or a NULL. `first(start)` is called before the first instruction,
    under that instruction's exception handlers.
    """

    def __init__(
        self,
        program: Program,
        start: int,
        stops: Collection[int],
        empty: Any,
        first: Callable[[int], None] | None = None,
    ) -> None:
        self.program, self.empty = program, empty
        self._are_cells = [name in program.code.co_cellvars for name in self._names(start)]
        original = Bytecode.from_code(program.code, conserve_exception_block_stackdepth=True)
        begin = Label()
        inserted: dict[int, list[Any]] = {program.instructions[stop].native_index: self._stop(stop) for stop in stops}
        opening = (
            [begin] if first is None else [begin, *versions.native_call(first, [("LOAD_CONST", start)]), ("POP_TOP",)]
        )
        inserted.setdefault(program.instructions[start].native_index, []).extend(opening)
        items, index = [*self._prologue(start), ("JUMP_FORWARD", begin)], 0
        for item in original:
            if isinstance(item, Instr):
                items += inserted.get(index, ())
                item.set(versions.OWNING.get(item.name, item.name), item.arg)
                index += 1
            items.append(item)
        line = program.instructions[start].line
        original[:] = [Instr(*item, lineno=line) if type(item) is tuple else item for item in items]
        original.argnames = [*self._names(start), ".state"]
        original.argcount, original.posonlyargcount, original.kwonlyargcount = len(original.argnames), 0, 0
        original.flags &= ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        size = program.code.co_stacksize + len(program.names) + 4
        self.code = original.to_code(stacksize=size, compute_exception_stack_depths=False)

    def __call__(self, function: FunctionType, state: list[Any]) -> Any:
        """The function's result, or `Paused`."""
        # The tuple of arguments lives as long as the call, so values come in the list, which the prologue empties.
        cells = [value if is_cell else None for value, is_cell in zip(state, self._are_cells, strict=True)]
        return FunctionType(self.code, function.__globals__, None, None, function.__closure__)(*cells, state)

    def _names(self, place: int) -> list[str]:
        stack = (f".stack{position}" for position in range(self.program.depths[place]))
        return [*self.program.names[: self.program.own_slots], *stack]

    def _load(self, name: str) -> Native:
        return (versions.LOAD_CELL, CellVar(name)) if name in self.program.code.co_cellvars else ("LOAD_FAST", name)

    def _prologue(self, start: int) -> list[Any]:
        code = self.program.code
        items: list[Any] = [("COPY_FREE_VARS", len(code.co_freevars))] if code.co_freevars else []
        # Only the frame may keep its values alive, or `del` would come too late.
        items += [("RESUME", 0), ("LOAD_FAST", ".state"), ("UNPACK_SEQUENCE", len(self._are_cells))]
        items += [("POP_TOP",) if name in code.co_cellvars else ("STORE_FAST", name) for name in self._names(start)]
        items += [*versions.native_call(list.clear, [("LOAD_FAST", ".state")]), ("POP_TOP",)]
        items.append(("DELETE_FAST", ".state"))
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
        pause = functools.partial(_pause, place, names, [names.index(name) for name in cells], self.empty)
        call = versions.native_call(pause, [*map(self._load, cells), ("BUILD_TUPLE", len(cells))])
        return [*stores, *call, ("RETURN_VALUE",)]


def _pause(place: int, names: Sequence[str], cell_slots: Sequence[int], empty: Any, cells: Sequence[Any]) -> Paused:
    get = sys._getframe(1).f_locals.get
    state = [get(name, empty) for name in names]
    for slot, cell in zip(cell_slots, cells, strict=True):
        state[slot] = cell
    return Paused(place, state)
