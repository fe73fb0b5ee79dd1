"""The function being built: the insertion point for ops, and the checks and guards that its calls must pass."""

import contextlib
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from mlir import ir

from ...dialects import build, new_context
from ...passes import emit
from ...passes.analysis.polynomial import Poly, Size, atoms, tick
from ...runtime.cuda.abi import CPU
from ...runtime.cuda.device import Device
from .. import transform_stack
from ..dispatch import KeySet
from ..errors import GraphBreakError
from ..options import Options
from .exceptions import CANNOT_RESUME, INDIRECT_ERROR, NEEDS_PYTHON, Callback, CannotResume, Check, Site, Unsupported

# The sizes whose product is roughly how many operations on elements an op does, or None if there is no telling.
Work = tuple[Size, ...] | None


class _Active(threading.local):
    recorder: "Recorder | None" = None


_active = _Active()


def current() -> "Recorder":
    if _active.recorder is None:
        raise Unsupported("a traced value was used outside its capture")
    return _active.recorder


@dataclass(eq=False)
class Scope:
    """A block that is being filled: the function's body, an arm of a branch, or a loop's body."""

    block: ir.Block
    parent: "Scope | None" = None
    is_loop: bool = False
    opened: int = field(default_factory=tick)
    # The op whose region is being traced. New ops of this scope go before it.
    open_op: ir.Operation | None = None
    # The ops of this scope have moved into its parent.
    dissolved: bool = False
    # A tensor that this loop body read has since become a buffer, so the body must be traced again.
    stale: bool = False
    # A list has copied an array here. A loop is then traced at least twice, to meet the next iteration's writes to it.
    has_copies: bool = False
    # Results of computations and checks in this scope, which the rest of the scope can reuse.
    known: dict[Hashable, Any] = field(default_factory=dict)
    # The side exits for interrupts with which this loop's body begins.
    interrupt_exits: list[ir.Operation] = field(default_factory=list)

    @property
    def resolved(self) -> "Scope":
        return self.parent.resolved if self.dissolved and self.parent else self

    def end(self) -> ir.InsertionPoint:
        """The insertion point after all ops recorded in this scope so far."""
        scope = self.resolved
        return ir.InsertionPoint(scope.block if scope.open_op is None else scope.open_op)

    def outward(self) -> Iterator["Scope"]:
        yield self
        if self.parent:
            yield from self.parent.outward()


@dataclass(eq=False)
class ResumePoint:
    """A state of the program from which Python can go on, doing again whatever pure work has followed it.

    `hand_over` records the ops that pass its live values to Python. The graph's entry has none to pass.
    """

    born: int = 0
    hand_over: Callable[[], None] | None = None
    # How many side exits lead here.
    uses: int = 0


class Recorder:
    def __init__(self, name: str, options: Options) -> None:
        self.name = re.sub(r"\W", "", name, flags=re.ASCII) or "graph"
        self.options, self.fullgraph = options, options.fullgraph
        self.takes_fallbacks = not options.fullgraph
        self.errors_are_direct = True
        # The graph must serve every size in its symbols' ranges, so nothing is guarded only to gain speed.
        self.has_declared_sizes = False
        # Whether the function has so few versions that one more, for the present value of a size, is worth its time.
        self.may_specialize = True
        # Sizes that were assumed nonzero when a copy was last chosen over a view. See `Storage.assumed_nonzero`.
        self.assumed_nonzero: list[Size] = []
        # Finds the `site` while the user's code runs natively instead of being interpreted.
        self.locate: Callable[[], Site] | None = None
        # The dispatch keys of the inputs, and of every transform that has been active.
        self.keys = KeySet()
        # The device of the inputs that are not in host memory.
        self.device: Device | None = None
        self.has_memmaps = False
        self.built = 0
        # That of each op so far. An op in a loop that has ended counts for all the iterations.
        self.work: list[Work] = []
        self.has_loop_without_exit = False
        # The `scf.for` that `counted_loop` has just made, if it made one.
        self.latest_loop: ir.Operation | None = None
        self.checks: list[Check] = []
        self.callbacks: list[Callback] = []
        self.fallbacks: list[tuple[Site, str]] = []
        self.constants: dict[str, Any] = {}
        self.argument_sources: list[str] = []
        # Polynomials of input sizes that must be `>= 0`, `== 0` or `!= 0`, with the line that relies on each.
        self.assumptions: dict[tuple[str, Poly], Site] = {}
        self.symbols: dict[Any, Poly] = {}
        # Where a side exit from here leads. It is None from an effect until capture sets the next point.
        self.resume_point: ResumePoint | None = ResumePoint()
        # Without Python to go on, as in an exported program, every exit is an error and effects need no tracking.
        self.has_side_exits = False
        # Describes the state in which Python can raise an error at the current instruction, if there is one.
        self.state_for_raising: Callable[[], Callable[[], None] | None] = lambda: None
        # Whether anything is recorded that the caller could see if the call failed: a write, a draw or output.
        self.has_visible_effects = False
        self.context = new_context()
        self.site = Site("<unknown>", 1, name)
        with self.context, ir.Location.unknown():
            self.module = ir.Module.create()
            with ir.InsertionPoint(self.module.body):
                self.function = emit.function(self.name, [])
            self.top = self.scope = Scope(emit.new_block(self.function, 0))
        self._entered: list[contextlib.ExitStack] = []

    def __enter__(self) -> Self:
        stack = contextlib.ExitStack()
        stack.callback(setattr, _active, "recorder", _active.recorder)
        stack.enter_context(self.context)
        stack.enter_context(ir.Location.unknown())
        self._entered.append(stack)
        _active.recorder = self
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()

    @property
    def site(self) -> Site:
        return self._site if self.locate is None else self.locate()

    @site.setter
    def site(self, site: Site) -> None:
        self._site = site

    @property
    def is_for_cpu_calls(self) -> bool:
        """Whether the graph so far runs on the CPU, is guarded, and can call Python; that is, it is not exported."""
        return self.device is None and self.options.backend in (None, CPU) and not self.has_declared_sizes

    @property
    def can_hand_over(self) -> bool:
        """Whether Python can act here, in the middle of the call: on the CPU, and outside every transform."""
        return self.is_for_cpu_calls and not transform_stack.active()

    @property
    def can_break(self) -> bool:
        """Whether the graph may end here and leave the rest to Python, which a graph on a GPU can too."""
        return not (self.options.fullgraph or self.has_declared_sizes or transform_stack.active())

    @property
    def location(self) -> ir.Location:
        site = self.site
        return ir.Location.file(site.filename, site.line, 0)

    def build(self, name: str, *operands: ir.Value, **params: Any) -> ir.Value:
        self.built += 1
        with self.scope.end(), self.location:
            return build(name, *operands, **params)

    def create(self, name: str, *args: Any, **kwargs: Any) -> ir.Operation:
        with self.scope.end(), self.location:
            return emit.create(name, *args, **kwargs)

    def constant_name(self, value: Any) -> str:
        """A name by which generated Python can refer to `value`."""
        name = f"_sw{id(value):x}"
        self.constants[name] = value
        return name

    def remembered(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """`compute()`, or its earlier result for `key` if that was recorded in this scope or an enclosing one."""
        for scope in self.scope.outward():
            if key in scope.known:
                return scope.known[key]
        return self.scope.known.setdefault(key, compute())

    def forget_since(self, moment: int) -> None:
        """Forget the symbols created since `moment`, whose ops have been erased."""
        stale = [key for key, size in self.symbols.items() if max(atom.born for atom in atoms(size)) > moment]
        for key in stale:
            del self.symbols[key]

    def add_argument(self, type_: ir.Type, source: str) -> ir.Value:
        """`source` is a Python expression for the argument, with `{0}` for input 0 and so on."""
        self.argument_sources.append(source)
        return self.top.block.add_argument(type_, self.location)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> list[Any] | None:
        raise NotImplementedError

    def note_effect(self) -> None:
        """What has just been recorded must not be done again, so no earlier state can be resumed."""
        self.has_visible_effects = True
        self.drop_resume_point()

    def drop_resume_point(self) -> None:
        if self.has_side_exits:
            self.resume_point = None

    def check(self, condition: ir.Value, error: Callable[..., BaseException] | str | None, *details: ir.Value) -> None:
        """Unless `condition` holds, raise `error(*details)`, or take a side exit with `error` as its reason."""
        if callable(error) and self.errors_are_direct:
            return self._add_check(condition, Check(self.site, error, len(details)), *details)
        reason = INDIRECT_ERROR if callable(error) else error or NEEDS_PYTHON
        if (point := self.resume_point) is not None:
            point.uses += 1
            return self.exit_unless(condition, Check(self.site, None, 0, reason), point.hand_over)
        if callable(error) and (hand_over := self.state_for_raising()) is not None:
            return self.exit_unless(condition, Check(self.site, error, len(details)), hand_over, *details)
        # Inside a transform, Python could do no more than raise an error either.
        if not (self.fullgraph or (transform_stack.active() and not callable(error))):
            raise CannotResume(CANNOT_RESUME)
        message = f"{reason}, and Python cannot take over here after the writes or draws that came before"
        self._add_check(condition, Check(self.site, lambda: GraphBreakError(message), 0))

    def exit_unless(
        self, condition: ir.Value, check: Check, hand_over: Callable[[], None] | None, *details: ir.Value
    ) -> None:
        """Record a side exit. Its values are computed in an `scf.if`, and so cost nothing unless it is taken."""
        if hand_over is None:
            return self._add_check(condition, check)
        failed = self.build("xor", condition, self.build("constant", value=np.array(True)))
        made = self.create("scf.if", [failed], [], regions=2)
        work_count = len(self.work)
        was_open, self.scope.open_op = self.scope.open_op, made
        with self.location:
            taken, passed = (Scope(emit.new_block(made, region), self.scope) for region in range(2))
        with self.inside(taken):
            self.leave(check, hand_over, *details)
        for scope in (taken, passed):
            with self.inside(scope):
                self.create("scf.yield", [])
        self.scope.open_op = was_open
        del self.work[work_count:]

    def leave(self, check: Check, hand_over: Callable[[], None], *details: ir.Value) -> None:
        """Record a side exit that is always taken from here."""
        hand_over()
        self._add_check(self.build("constant", value=np.array(False)), check, *details)

    def _add_check(self, condition: ir.Value, check: Check, *details: ir.Value) -> None:
        self.build("check", condition, *details, site=len(self.checks))
        self.checks.append(check)
