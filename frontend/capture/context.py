"""The state of one capture attempt. Its methods are how the parts of the interpreter reach each other."""

import contextlib
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeVar, cast, overload

from .. import transform_stack
from ..tracing import Array, Graph, Site, Traced, Unsupported
from ..tracing.host.callbacks import Opaque
from ..tracing.storage import Storage
from ..tracing.traced import leaves
from . import calls
from .boundary import inputs
from .boundary.guards import ExternalValue, Guards
from .callees import print_and_log
from .control import appended_lists
from .control.allocations import Allocations
from .control.frame_states import ExitCode
from .control.rereads import Rereads
from .control.side_exits import SideExits
from .exceptions import Fails, Raised, refuse
from .frame import Frame, Region
from .hints import Break, Hints, History, Position, Spot
from .stored.forms import Codec
from .values import (
    Constant,
    Dict,
    Error,
    Forced,
    Holder,
    List,
    Method,
    Model,
    Set,
    Symbolic,
    has_finalizer,
    is_a,
)

if TYPE_CHECKING:
    from .objects.iterators import Generator

T = TypeVar("T")
M = TypeVar("M", bound=Model)
F = TypeVar("F", bound=Forced)
K = TypeVar("K", bound=Constant)

_MAX_SPECIALIZED_VERSIONS = 8
# Work on smaller arrays ends within microseconds.
_MIN_LARGE_ELEMENTS = 2**14
_SECONDS_PER_ARRAY_OP = 0.6e-6
_SECONDS_PER_SCALAR_OP = 0.06e-6


class Context:
    def __init__(self, graph: Graph, hints: Hints, history: History, site: Site) -> None:
        self.graph, self.hints, self.history = graph, hints, history
        graph.may_specialize = history.version_count < _MAX_SPECIALIZED_VERSIONS
        self.guards = Guards(site)
        self.frames: list[Frame] = []
        self.regions: list[Region] = []
        # `step` counts root steps: instructions of the outermost frame at which Python could take over. `clock` orders
        # the creation of models and regions.
        self.step = self.instruction_count = self.clock = 0
        # How many operations have been traced so far.
        self.work = 0
        # An estimate of how long plain Python would take for them, if each ran once on small arrays.
        self.python_seconds = 0.0
        self.inputs: list[ExternalValue] = []
        self.input_sites: list[Site] = []
        self.forced: dict[str, Forced] = {}
        self.forced_in_step: list[ExternalValue] = []
        # The keys of the numbers and arrays that were made symbolic.
        self.symbolic: list[str] = []
        # `known` maps the id of a real object to its symbolic value. `origins` maps the id of a traced value or tuple
        # to that value and the external value that it came from.
        self.known: dict[int, Forced] = {}
        self.origins: dict[int, tuple[Symbolic, ExternalValue]] = {}
        # By id, each string from outside that is a guarded constant, and where it came from.
        self.texts: dict[int, tuple[Symbolic, ExternalValue]] = {}
        # The results of traced control flow, by id. Such an array may alias any other.
        self.merged: dict[int, Symbolic] = {}
        # The root frame's variables that traced control flow has dropped as dead.
        self.dropped: set[int] = set()
        self.holders: list[Holder] = []
        self.has_effects = False
        # The root frame's place at each traced operation.
        self.busy_places: set[int] = set()
        self.side_exits, graph.has_side_exits = SideExits(self), True
        graph.state_for_raising = self.side_exits.for_raising
        self.rereads, self.allocations = Rereads(self), Allocations()
        # The fields of external objects that have been assigned other than by `+=` and `-=`.
        self.overwritten: set[tuple[Holder, object]] = set()
        # By the number of the callback that takes the exit's live values.
        self.exit_codes: dict[int, ExitCode] = {}
        self.has_interrupt_exits = False
        self.planned_exits: dict[Position, Break] = {}
        # Each traced loop's header, and the calls that lead to it.
        self.reentries: set[Spot] = set()
        # The keys of the external iterators that a traced loop may take over.
        self.private_iterators: set[str] = set()
        # Whether there is array work since the last look for signals, on arrays so large that one may come meanwhile.
        self.has_long_work = False
        # Whether any op is recorded where an error cannot simply be raised.
        self.has_indirect_errors = False
        self.finished_loops: list[Spot] = []
        self.generators: list[Generator] = []
        # The lists from outside that stored views stand for.
        self.viewed: dict[Codec, ExternalValue] = {}
        # The memory of the arrays that have been read from stored containers.
        self.read_items: dict[Storage, Codec] = {}
        # The hints have changed. The attempt goes on to the end of the iteration only to find more such changes.
        self.is_outdated = False
        self._handles: dict[str, Opaque] = {}
        # The `custom_vjp` functions whose rules are being traced.
        self.custom_rules: list[Symbolic] = []
        # How many of the frames are those of inlined Numba functions.
        self.numba_depth = 0
        self.handling: Error | None = None
        self.outer_transforms = transform_stack.active()
        # The time that loops with planned exits have saved so far, which decides whether those exits pay.
        self.savings = self.new_dict({"seconds": 0.0}, "savings")

    @overload
    def force(self, value: F) -> F: ...
    @overload
    def force(self, value: Symbolic) -> Forced: ...
    def force(self, value: Symbolic) -> Forced:
        """Inspect and guard `value` if it is an `ExternalValue`. Anything else is returned as it is."""
        return inputs.force(self, value) if type(value) is ExternalValue else value

    def force_as(self, kind: type[F], value: Symbolic) -> F:
        """`force`, where the bytecode or the real object's type already settles that the result is a `kind`."""
        return cast(F, inputs.force(self, value) if type(value) is ExternalValue else value)

    def fetched(self, source: ExternalValue) -> ExternalValue:
        self.guards.name(source)
        self.rereads.note_value(source)
        return source

    def handle(self, source: ExternalValue) -> Opaque:
        """An input for an object that the graph only passes to Python."""
        if source.key not in self._handles:
            self.inputs.append(source)
            self.input_sites.append(self.guards.site)
            self._handles[source.key] = self.graph.opaque_input(source.value)
        return self._handles[source.key]

    def external_keys(self, source: ExternalValue) -> list[Constant]:
        self.rereads.length(source)
        return inputs.keys(self, source)

    def call(self, callee: Symbolic, *args: Symbolic, **kwargs: Symbolic) -> Symbolic:
        return calls.call(self, callee, args, kwargs)

    def apply(self, callee: Symbolic, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
        return calls.call(self, callee, args, kwargs)

    def source_of(self, value: object) -> ExternalValue | None:
        if is_a(value, Model):
            return value.source
        return value if type(value) is ExternalValue else self.origins.get(id(value), (None, None))[1]

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def new(self, model: M, role: str = "") -> M:
        """Register a model. `role` distinguishes the holders that one instruction creates."""
        if model.source is None:
            model.born, model.step = self.tick(), self.step
        if isinstance(model, Holder | Set):
            model.birthplace = (role, model.cls, *self.position)
        if isinstance(model, Holder):
            self.holders.append(model)
        return model

    def new_list(self, items: Iterable[Symbolic]) -> List:
        made = self.new(List(list))
        made.fields[List.ITEMS] = tuple(items)
        self.start_list(made)
        return made

    def start_list(self, items: List) -> None:
        appended_lists.start(self, items)

    def require_known_items(self, items: Symbolic) -> None:
        if appended_lists.has_rows(items):
            appended_lists.read_all(self, items)

    def append_as_row(self, items: List, item: Symbolic) -> bool:
        return appended_lists.append(self, items, item)

    def deferred_text(
        self, function: Callable[..., object], args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
    ) -> "print_and_log.Message | None":
        """A `Message` that is formatted at run time, or None where the graph could not print one."""
        return print_and_log.text(self, function, args, kwargs) if print_and_log.stays_in_graph(self) else None

    def new_dict(self, entries: Mapping[K, Symbolic], role: str = "") -> Dict:
        made = self.new(Dict(dict), role)
        made.fields.update(entries.items())
        return made

    def touch(self, holder: Holder) -> None:
        """Call before changing a holder's fields."""
        if holder.is_frozen:
            raise Unsupported(f"a {holder.cls.__name__} that a loop collects or recreates is also changed in place")
        self.has_effects |= holder.source is not None
        if self.predates_region(holder) and holder not in self.regions[-1].saved:
            self.regions[-1].saved[holder] = dict(holder.fields)

    def note_store(self, holder: Holder, key: object) -> None:
        """Call when a field of an external object is set. A traced loop sets those that it carries at its header."""
        program, place = self.position[-1]
        if place not in program.increments and place not in program.loops:
            self.overwritten.add((holder, key))

    def release(self, value: object) -> None:
        """Call before dropping a reference to an external object, whose finalizer Python would run at once."""
        if not self.graph.fullgraph and has_finalizer(value):
            refuse(f"dropping a {type(value).__name__}, which has a finalizer,")

    def drop(self, frame: Frame, slots: Iterable[int]) -> None:
        if frame is self.frames[0]:
            self.dropped.update(slots)

    def predates_region(self, model: Model) -> bool:
        return bool(self.regions) and model.born < self.regions[-1].opened

    @contextlib.contextmanager
    def region(self, frame: Frame, place: int, is_loop: bool, rivals: Sequence[int] = ()) -> Iterator[Region]:
        """Open a traced arm or loop body. A failure leaves the region open, to show where it happened."""
        self.regions.append(Region(frame, (frame.program, place), is_loop, self.tick(), rivals))
        yield self.regions[-1]
        self.regions.pop()

    @property
    def has_pending_writes(self) -> bool:
        """Whether an external object is yet to be changed. `self.u += x` on an array assigns what is there already."""
        return self.has_effects and not all(
            type(holder) is Dict
            and key in source.value
            and (new := self.source_of(value))
            and new.key == source.item(key).key
            for holder in self.holders
            if (source := holder.source) is not None
            for key, value in holder.fields.items()
        )

    @property
    def position(self) -> Position:
        return tuple((frame.program, frame.current) for frame in self.frames)

    @property
    def in_traced_loop(self) -> bool:
        return any(region.is_loop for region in self.regions)

    @property
    def is_protected(self) -> bool:
        """Whether an exception raised here would reach a `try` or a `with`."""
        frames = [*self.frames, *(generator.frame for generator in self.generators)]
        return self.handling is not None or any(frame.current in frame.program.protected for frame in frames)

    def locate(self) -> None:
        """Set the source location of new ops and guards to the innermost line of user code."""
        own = (frame for frame in reversed(self.frames) if not frame.is_library)
        self.graph.site = self.guards.site = next(own, self.frames[0]).site

    def prepare(self) -> None:
        """Call before anything that may add a run-time check to the graph."""
        self.graph.errors_are_direct = not (self.has_effects or self.is_protected or self._may_differ_from_numba)
        self.has_indirect_errors |= not self.graph.errors_are_direct
        self.busy_places.update(frame.current for frame in self.frames[:1])
        if self.catches(MemoryError):
            refuse("array code inside a `try` that may catch MemoryError")

    @property
    def _may_differ_from_numba(self) -> bool:
        """Numba may give a result where Python raises. For an index out of range, that result is undefined."""
        frame = self.frames[-1] if self.numba_depth else None
        return frame is not None and not frame.program.applies(frame.current, operator.getitem, operator.setitem)

    def catches(self, cls: type[BaseException]) -> bool:
        """Whether we are inside a `try` or `with` of a function that names `cls`.

        This matters for errors that abort the whole graph, and so would bypass the handler.
        """
        return any(
            cls.__name__ in frame.program.code.co_names and frame.current in frame.program.protected
            for frame in self.frames
        )

    def trace(self, function: Callable[..., T], *args: object) -> T:
        """Call `function`, which records ops. An ordinary exception from it means that the plain program raises too."""
        self.prepare()
        self.rereads.note_operands(leaves(args) if self.regions else ())
        try:
            result = function(*args)
        except (Unsupported, RecursionError):
            raise
        except Exception as error:
            raise Fails(f"this raises {type(error).__name__}: {error}") from error
        self.work += result is None or any(is_a(leaf, Traced) for leaf in leaves(result))
        is_on_arrays = any(type(leaf) is Array and not leaf.is_scalar for leaf in leaves((result,)))
        self.python_seconds += _SECONDS_PER_ARRAY_OP if is_on_arrays else _SECONDS_PER_SCALAR_OP
        self.allocations.note(leaves((result,)))
        self.has_long_work = self.has_long_work or any(map(_is_large, leaves((args, result))))
        return result

    def throw(self, cls: type[BaseException], args: tuple[Symbolic, ...] | None = None) -> NoReturn:
        raise Raised(self.new(Error(cls, args=args)))

    def bind(self, function: Symbolic, receiver: Symbolic) -> Method:
        is_builtin = not is_a(function, (Model, ExternalValue))
        return self.new(Method(types.BuiltinMethodType if is_builtin else types.MethodType, function, receiver))


def _is_large(value: object) -> bool:
    length = value.storage.length if type(value) is Array else 0
    return not isinstance(length, int) or length >= _MIN_LARGE_ELEMENTS
