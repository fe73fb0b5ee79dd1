"""What one capture attempt tells the next (`Hints`), and what one capture tells later ones (`History`)."""

import collections
import copy
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ..bytecodes.program import Program
from ..tracing import Site
from .boundary.guards import ExternalValue
from .values import Birthplace, Symbolic

if TYPE_CHECKING:
    from .control.carried_containers import ContainerLayout
    from .control.recursion import Shape
    from .stored.forms import Codec

_MAX_COMPONENT_SIZES = 2
# A string that has taken more values than this is treated as data.
_MAX_STRING_VALUES = 6
_MAX_VALUES_IN_LOOP = 4
_MAX_CLASSES_OF_ONE_NAME = 2

# A program and a place in it.
Spot = tuple[Program, int]
# Where each frame is, from the outermost.
Position = tuple[Spot, ...]


@dataclass(frozen=True)
class Break:
    """A graph break: stop before root step `step`, and let Python run `extent`.

    With "callee", the step is a call whose function is compiled separately, and the real break is inside it. A break
    that is not `counted` only continues another. `culprits` are the external values that the failing step forced.
    """

    step: int
    reason: str
    site: Site
    extent: Literal["step", "statement", "callee", "loop", "rest"] = "step"
    counted: bool = True
    culprits: tuple[ExternalValue, ...] = ()


class Unrolled(NamedTuple):
    """Why a loop could not be traced, and the traced loops that enclosed it at the time."""

    reason: str
    site: Site
    is_opaque: bool
    inside: tuple[Spot, ...]


@dataclass
class Hints:
    stop: Break | None = None
    traced: set[Spot] = field(default_factory=set)
    unrolled: dict[Spot, Unrolled] = field(default_factory=dict)
    # True for a loop that is traced because unrolling it costs too much. False where that is known not to help.
    rolled: dict[Spot, bool] = field(default_factory=dict)
    # For each loop, the trip count up to which it is unrolled so that its iterations fuse.
    fusible: dict[Spot, int] = field(default_factory=dict)
    # For each loop: the structure of the tuples assigned to its variables, and the (holder, key) pairs that it writes.
    shapes: dict[tuple[Spot | Position, int], Symbolic] = field(default_factory=dict)
    written: dict[Spot | Position | None, tuple[tuple[ExternalValue | Birthplace, object], ...]] = field(
        default_factory=dict
    )
    # By birthplace, or by key for one from outside: the codec of a stored container, or None where storing it failed.
    stored: "dict[Birthplace | str, Codec | None]" = field(default_factory=dict)
    # Likewise the lists that loops only append to, and whether the graph can keep each as an array.
    growing: dict[Birthplace | str, bool] = field(default_factory=dict)
    # Those whose loops are too long to unroll.
    long_growing: set[Birthplace | str] = field(default_factory=set)
    # Those whose items are numbers of several types.
    mixed: set[Birthplace | str] = field(default_factory=set)
    # The layout of each container that a loop recreates in every iteration, by loop and index of the carried value.
    recreated: "dict[tuple[Spot, int], ContainerLayout]" = field(default_factory=dict)
    # Arms that end in a `raise` which is left to Python.
    abandoned: set[Spot] = field(default_factory=set)
    # Where a traced loop leaves by a side exit, since only Python can go on from there.
    exits: dict[Position, Break] = field(default_factory=dict)
    # The calls whose callee, given by its code, is called from the graph and not inlined.
    called: set[tuple[Position, CodeType]] = field(default_factory=set)
    # The functions that call themselves on run-time values. None for one that cannot be compiled as a loop.
    recursive: "dict[CodeType, Shape | None]" = field(default_factory=dict)
    # What the callees in `called` gave for made-up arguments.
    trial_results: dict[object, object] = field(default_factory=dict)
    # The keys of numbers and sizes that are specialized to constants although they change between calls.
    frozen: set[str] = field(default_factory=set)
    # The resume points that side exits lead to.
    resume_points: set[Position] = field(default_factory=set)
    # The loops that should notice changes to what they read. One that reads a flag, and not only numbers, runs
    # in Python if it cannot be watched.
    watched: dict[Spot, bool] = field(default_factory=dict)
    # Dead variables of the root frame that must still have their values at a graph break.
    kept: frozenset[int] = frozenset()

    def copy(self) -> "Hints":
        return Hints(**{name: copy.copy(value) for name, value in vars(self).items()})


class History:
    """The numbers and sizes seen at one entry point. With `dynamic=None`, one that has changed is symbolic."""

    def __init__(self, dynamic: bool | None) -> None:
        self.dynamic = dynamic
        # The keys of the numbers that a loop is about to change.
        self.varying: set[str] = set()
        # How many versions have each of those as a constant.
        self.specializations: collections.Counter[str] = collections.Counter()
        self.version_count = 0
        self._first: dict[object, object] = {}
        self._changed: set[object] = set()
        self._components: dict[object, set[int]] = collections.defaultdict(set)
        self._texts: dict[str, set[int]] = {}
        self._classes: dict[tuple[str, str, str], list[type]] = {}
        # The keys of the strings that are data, and so inputs of the graph.
        self.string_inputs: set[str] = set()

    def keeps_changing(self, key: str, text: str | bytes) -> bool:
        """Record a value of the string at `key`, and return whether it has had too many to specialize on."""
        self._texts.setdefault(key, set()).add(hash(text))
        return len(self._texts[key]) > _MAX_STRING_VALUES

    def is_new_each_time(self, key: str, cls: type) -> bool:
        """Record the class at `key`, and return whether it has been too many classes of that name to specialize on."""
        seen = self._classes.setdefault((key, cls.__module__, cls.__qualname__), [])
        seen += [cls] * (len(seen) <= _MAX_CLASSES_OF_ONE_NAME and all(each is not cls for each in seen))
        return len(seen) > _MAX_CLASSES_OF_ONE_NAME

    def takes_component(self, key: object, size: int | None = None) -> bool:
        """Whether a short axis may have a version for this `size`, which is recorded, or for one more size."""
        seen = self._components[key]
        if size is not None and len(seen) < _MAX_COMPONENT_SIZES:
            seen.add(size)
        return len(seen) < _MAX_COMPONENT_SIZES if size is None else size in seen

    def may_specialize(self, key: str, value: object) -> bool:
        """A few versions suit an axis or a direction. One for each number that a loop reaches is not used again."""
        is_integer = isinstance(value, int | np.integer)
        return key not in self.varying or (is_integer and self.specializations[key] < _MAX_VALUES_IN_LOOP)

    def is_symbolic(self, key: object, value: object, from_the_start: bool) -> bool:
        if self._first.setdefault(key, value) != value:
            self._changed.add(key)
        return self.dynamic is not False and (key in self._changed or (from_the_start and self.dynamic is True))
