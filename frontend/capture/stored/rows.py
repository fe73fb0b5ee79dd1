"""The operations that stored containers are built on. They have no bodies: `primitives.py` records them.

Sizes and positions are `np.int64`, whose arithmetic needs no overflow check, and no access is bounds-checked. So a
container's method can make all its checks before its first write, and Python never finds it half changed.
"""

from typing import Any, NoReturn, TypeAlias

import numpy as np

from .forms import Codec

Words: TypeAlias = tuple[Any, ...]

ZERO = np.int64(0)


def _recorded() -> NoReturn:
    raise NotImplementedError("this function exists only during capture")


def new(width: int, count: Any, is_zeroed: bool = False) -> Any:
    _recorded()


def capacity(rows: Any) -> Any:
    _recorded()


def read(rows: Any, position: Any) -> Words:
    _recorded()


def first_word(rows: Any, position: Any) -> Any:
    _recorded()


def read_item(codec: Codec, rows: Any, position: Any, start: int = 0) -> Words:
    """The words from column `start` on. Those of an array are not numbers, but one array of a single row."""
    _recorded()


def write(rows: Any, position: Any, words: Words) -> None:
    _recorded()


def section(rows: Any, start: Any, count: Any) -> Any:
    """A view of `count` rows."""
    _recorded()


def copy(target: Any, to: Any, source: Any, start: Any, count: Any) -> None:
    """The two ranges may overlap."""
    _recorded()


def length(size: Any) -> int:
    """A size as a Python `int` that is known to be small."""
    _recorded()


def width(codec: Codec) -> int:
    _recorded()


def part(codec: Codec, name: str) -> Codec:
    _recorded()


def has_lists(codec: Codec) -> bool:
    _recorded()


def has_arrays(codec: Codec) -> bool:
    _recorded()


def share_items(codec: Codec) -> None:
    """Call when an item is put in a second place."""
    _recorded()


def has_removals(codec: Codec, removes: bool = False) -> bool:
    """Whether the program ever removes an entry. `removes` says that it does here."""
    _recorded()


def encode(codec: Codec, item: Any, pool: Any) -> Words:
    """A list in `item` is moved into `pool`."""
    _recorded()


def decode(codec: Codec, words: Words, pool: Any) -> Any:
    _recorded()


def keys(codec: Codec, words: Words, is_ordered: bool) -> Words:
    """Numbers that are equal, and if `is_ordered` also sort, as the items do. The words may be whole columns."""
    _recorded()


def hash_of(keys: Words) -> Any:
    _recorded()


def as_array(codec: Codec, rows: Any) -> Any:
    """`np.array` of the items."""
    _recorded()


def set_order(codec: Codec, rows: Any) -> Any:
    """The positions of these items in the order in which a real set of them iterates."""
    _recorded()


def require(condition: Any) -> None:
    """Python takes over unless `condition` holds."""
    _recorded()


def refuse(codec: Codec, what: str) -> Any:
    _recorded()


def is_constant(value: Any, number: int) -> bool:
    """Whether `value` is known during capture to be `number`."""
    _recorded()


def has_codec(value: Any, codec: Codec) -> bool:
    _recorded()
