"""How a stored container's items are laid out, as rows of 64-bit words. Capture widens a form until all items fit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ...tracing import Unsupported

_MAX_CASES = 6
NUMBER_TYPES = {bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlqefd")}


@dataclass(frozen=True)
class Leaf:
    """A word with a value, and if there are several `cases` another with the case's number.

    A case is a type of number, `str` for one character, or a constant: None or a longer string. If any case is a float,
    all numbers are held as `float64`, so that they compare by value as in Python.
    """

    cases: tuple[Any, ...]

    @property
    def is_float(self) -> bool:
        return any(case in NUMBER_TYPES and np.dtype(case).kind == "f" for case in self.cases)

    @property
    def width(self) -> int:
        return 1 + (len(self.cases) > 1)


@dataclass(frozen=True)
class Record:
    """A tuple, or a named tuple."""

    cls: type
    parts: "tuple[Form, ...]"

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)


@dataclass(frozen=True)
class Inner:
    """A list, given by its number in the container's pool."""

    width = 1


@dataclass(frozen=True)
class Block:
    """An array, with a word for each element. See `arrays.py`."""

    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def width(self) -> int:
        return math.prod(self.shape)


Form: TypeAlias = Leaf | Record | Inner | Block


def joined(a: Form | None, b: Form) -> Form:
    if a is None or a == b:
        return b
    if type(a) is type(b) is Leaf and len(cases := (*dict.fromkeys([*a.cases, *b.cases]),)) <= _MAX_CASES:
        return Leaf(cases)
    if type(a) is type(b) is Record and a.cls is b.cls and len(a.parts) == len(b.parts):
        return Record(a.cls, tuple(map(joined, a.parts, b.parts)))
    raise Unsupported("a container that changes at run time has items of different structures")


def columns(form: Form, start: int = 0) -> Iterator[tuple[Leaf | Inner | Block, int]]:
    """Each part that is not a tuple, with the position of its first word."""
    if not isinstance(form, Record):
        yield form, start
        return
    for part in form.parts:
        yield from columns(part, start)
        start += part.width


@dataclass(eq=False)
class Codec:
    """What capture has learnt about the containers from one place in the program. `form` is None until it has an item.

    `parts` has the codecs of a dict's "values" and of the "inner" lists. `root` is the outermost container's.
    """

    root: "Codec | None" = None
    form: Form | None = None
    has_removals: bool = False
    has_shared_arrays: bool = False
    parts: "dict[str, Codec]" = field(default_factory=dict)

    def part(self, name: str) -> "Codec":
        return self.parts.setdefault(name, Codec(self.root or self))

    @property
    def width(self) -> int:
        return self.form.width if self.form else 0

    @property
    def has_arrays(self) -> bool:
        return type(self.form) is Block

    @property
    def with_arrays(self) -> "list[Codec]":
        """Those of this codec and its parts, at any depth, whose items are arrays."""
        return [self] * self.has_arrays + [each for part in self.parts.values() for each in part.with_arrays]

    @property
    def has_lists(self) -> bool:
        return self.form is not None and any(type(part) is Inner for part, _ in columns(self.form))
