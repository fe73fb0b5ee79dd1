"""What one attempt at a capture tells the next, and what one capture tells later ones."""

import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..bytecodes.program import Program
from ..tracing import Site
from .boundary.guards import ExternalValue
from .values import Birthplace, Symbolic

if TYPE_CHECKING:
    from .control.carried_containers import ContainerLayout

_MAX_OPTIONS = 6

# A program and a place in it.
Spot = tuple[Program, int]


@dataclass(frozen=True)
class Break:
    """Stop before root step `step`, and let Python run `extent`.

    With "callee" the step is a call whose function is compiled by itself, and the break is met in there. A break that
    is not `counted` only continues another. `culprits` are what the failing step looked at.
    """

    step: int
    reason: str
    site: Site
    extent: Literal["step", "statement", "callee", "loop", "rest"] = "step"
    counted: bool = True
    culprits: tuple[ExternalValue, ...] = ()


class Unrolled(NamedTuple):
    """Why a loop is not in the graph, and the traced loops around it at the time."""

    reason: str
    site: Site
    is_opaque: bool
    inside: tuple[Spot, ...]


@dataclass
class Hints:
    stop: Break | None = None
    traced: set[Spot] = field(default_factory=set)
    unrolled: dict[Spot, Unrolled] = field(default_factory=dict)
    # Up to how many turns a loop is unrolled so that they fuse.
    fusible: dict[Spot, int] = field(default_factory=dict)
    # For each loop, the tuples that its variables turn into, and the (holder, key) pairs that it writes.
    shapes: dict[tuple[Spot, int], Symbolic] = field(default_factory=dict)
    written: dict[Spot, tuple[tuple[ExternalValue | Birthplace, object], ...]] = field(default_factory=dict)
    # By where they are made, the lists that loops append to, and whether the graph can hold them.
    growing: dict[Birthplace, bool] = field(default_factory=dict)
    # Those of them whose items are numbers of several types.
    mixed: set[Birthplace] = field(default_factory=set)
    # By a loop and a position among what it carries, the plan of a container that each turn makes anew.
    remade: "dict[tuple[Spot, int], ContainerLayout]" = field(default_factory=dict)
    # Arms that end in a `raise` which is left to Python.
    abandoned: set[Spot] = field(default_factory=set)
    # The keys of numbers and sizes that stay constant although they change.
    frozen: set[str] = field(default_factory=set)
    # Dead variables of the root frame that must reach a break all the same.
    kept: frozenset[int] = frozenset()

    def copy(self) -> "Hints":
        return Hints(**{name: copy.copy(value) for name, value in vars(self).items()})


class History:
    """The numbers and sizes seen at one entry point. With `dynamic=None`, one that has changed is symbolic."""

    def __init__(self, dynamic: bool | None) -> None:
        self.dynamic = dynamic
        self._first: dict[object, object] = {}
        self._changed: set[object] = set()
        self._texts: dict[str, set[int]] = {}

    def keeps_changing(self, key: str, text: str | bytes) -> bool:
        """Whether a string is data, not one of a few options."""
        self._texts.setdefault(key, set()).add(hash(text))
        return len(self._texts[key]) > _MAX_OPTIONS

    def is_symbolic(self, key: object, value: object, from_the_start: bool) -> bool:
        if self._first.setdefault(key, value) != value:
            self._changed.add(key)
        return self.dynamic is not False and (key in self._changed or (from_the_start and self.dynamic is True))
