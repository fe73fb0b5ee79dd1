"""How a graph's native code is called, as data: the Python launcher and the C entry are both made from it.

Inputs are named `x0`, `x1`..., the arrays allocated before the call `o0`..., the native results `r0`... and the outputs
`v0`.... Sizes are `expressions`. The names of these classes and of their fields are part of the `.swp` format.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

BUFFER = "buffer"


@dataclass(frozen=True)
class Slot:
    """An argument of the native entry. `type` is `BUFFER`, or a scalar type as the IR spells it.

    A buffer's `source` is an array, which may be flipped, as in `x0[::-1, ::1]`, so that it begins at its lowest
    address. A scalar's `source` is a size, an input, or an input's `.real` or `.imag`.
    """

    type: str
    source: str


@dataclass(frozen=True)
class Allocation:
    """An array that is dense in `order`, which lists its axes from the slowest to the fastest."""

    dtype: np.dtype
    shape: tuple[str, ...]
    order: tuple[int, ...]


@dataclass(frozen=True)
class Named:
    """An output that is the same object as an input, an allocation or an earlier output."""

    name: str


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Integer:
    size: str


@dataclass(frozen=True)
class Scalar:
    """A Python number or a NumPy scalar of `dtype`. `results` are the native results that hold its one or two parts."""

    dtype: np.dtype
    is_python: bool
    results: tuple[int, ...]


@dataclass(frozen=True)
class Returned:
    """The buffer that `result` points to: input number `origin`, or if that is negative, scratch memory."""

    result: int
    origin: str
    length: str
    dtype: np.dtype


@dataclass(frozen=True)
class View:
    """A view of `memory`, with `steps` and `offset` in elements (real parts, if complex).

    With `may_be_whole`, a view that covers all of `memory` is returned as that same array object.
    """

    memory: Named | Returned
    dtype: np.dtype
    shape: tuple[str, ...]
    steps: tuple[str, ...]
    offset: str
    writeable: bool
    may_be_whole: bool


@dataclass(frozen=True)
class Choice:
    tag: str
    cases: "tuple[Output, ...]"


Output: TypeAlias = Named | Constant | Integer | Scalar | View | Choice


@dataclass(frozen=True)
class Plan:
    """The description of one native call. `results` are the types of the native results.

    `written` are the positions of the inputs that the code may write to.
    """

    input_count: int
    slots: tuple[Slot, ...]
    allocations: tuple[Allocation, ...]
    results: tuple[str, ...]
    outputs: tuple[Output, ...]
    written: tuple[int, ...]
