"""The frame of a call that is being interpreted, and the traced branches and loops that are open."""

import functools
import math
import os
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from ..bytecodes.program import Program
from ..tracing import UNBOUND, Site
from .hints import Position, Spot
from .values import Fields, Function, Holder, Symbolic

_STORED_FOLDER = os.path.join(os.path.dirname(__file__), "stored", "")


class Trips(NamedTuple):
    """Progress of a loop that is being unrolled: iterations begun, and the capture's counters at the first."""

    iterations: int
    work: int
    step: int
    ops: int
    instructions: int


class Progress(NamedTuple):
    """How far a traced `for` loop is. `number` is the current item of a whole range, or else the iteration's number."""

    number: Symbolic
    has_taken_item: bool


class Frame:
    """One call's variables, stack and position.

    After a traced branch, the position may be one of several places. `paths` then maps each to its stack depth, `place`
    is the earliest, and `where` is a traced number that holds the actual one.
    """

    def __init__(self, function: Function, program: Program, variables: list[Symbolic], place: int = 0) -> None:
        self.function, self.program = function, program
        self.variables = [*variables, *[UNBOUND] * (program.result_slot + 2 - len(variables))]
        self.stack: list[Symbolic] = []
        self.place = self.current = place
        self.paths: dict[int, int] = {}
        self.where: Symbolic = None
        # Until the exits of a traced loop have merged again: how many regions were open around that loop.
        self.leaving_depth: int | None = None
        # The position in `Program.order` at which the current `interpreter.run` stops.
        self.limit = math.inf
        self.trips: dict[int, Trips] = {}
        # The headers of loops that are unrolled even if their bodies record ops.
        self.untraceable: set[int] = set()
        self.is_suspended = False
        # What the current instruction calls, if it is a call.
        self.callee: Symbolic = None
        # The object whose `__init__` runs as the last part of that call.
        self.constructed: Symbolic = None
        self.is_library = is_library(program.code)
        # Whether it runs a stored container's method, in which Python can never start.
        self.is_stored = program.code.co_filename.startswith(_STORED_FOLDER)
        # The top of the stack before the current instruction, if there are stored containers.
        self.operands: list[Symbolic] = []
        # For an activation of a recursive function: the `recursion.Recursion` that runs it.
        self.recursion: Any = None
        # Variables that count as live everywhere.
        self.kept: frozenset[int] = frozenset()

    def live(self, places: Iterable[int]) -> frozenset[int]:
        """The variables that may be read after one of `places`."""
        return self.kept.union(*(self.program.live[place] for place in places))

    def pop(self, count: int) -> list[Symbolic]:
        popped = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return popped

    @property
    def result(self) -> Symbolic:
        """What the frame has returned."""
        return self.variables[self.program.result_slot]

    @property
    def target(self) -> int:
        target = self.program.instructions[self.current].target
        assert target is not None
        return target

    @property
    def places(self) -> dict[int, int]:
        """The places that the frame may be at, each with its stack depth."""
        return self.paths or {self.place: len(self.stack)}

    def move_to(self, places: dict[int, int], where: Symbolic) -> None:
        del self.stack[max(places.values()) :]
        self.place = min(places, key=self.program.order.__getitem__)
        self.paths, self.where = (places, where) if len(places) > 1 else ({}, None)

    @property
    def site(self) -> Site:
        code = self.program.code
        return Site(code.co_filename, self.program.instructions[self.current].line, code.co_name)


@dataclass(eq=False)
class Region:
    """An arm of a traced branch, or the body of a traced loop. `saved` has the old fields of the holders it changed."""

    frame: Frame
    spot: Spot
    is_loop: bool
    opened: int
    # For an arm: where the other arm begins.
    rivals: Sequence[int] = ()
    saved: dict[Holder, Fields] = field(default_factory=dict)
    # A loop's key in `Hints.written`.
    key: Spot | Position | None = None
    # A loop's trip count, if that is a constant and the loop has no early exit.
    trip_count: int | None = None
    # Whether it is a `while` loop, or one with a `break` or a `return`.
    may_end_early: bool = False
    # For a `for` loop: its iterator, whose model stays as it was before the loop, and how far the real one would be.
    iterator: Symbolic = None
    progress: Progress | None = None

    def undo(self) -> dict[Holder, Fields]:
        """Restore the old fields, and return the ones that they replace."""
        changed = {holder: holder.fields for holder in self.saved}
        for holder, fields in self.saved.items():
            holder.fields = fields
        return changed


@functools.cache
def _library_folders() -> tuple[str, ...]:
    installed = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    frontend, site_packages = (os.path.dirname(os.path.dirname(file)) for file in (__file__, np.__file__))
    return ("<frozen ", *(os.path.join(folder, "") for folder in (*installed, frontend, site_packages)))


def is_library(code: CodeType) -> bool:
    """Whether `code` is installed, or generated by a library. Reports name the user's line that called it."""
    return code.co_filename.startswith(_library_folders()) or code.co_filename == "<string>"
