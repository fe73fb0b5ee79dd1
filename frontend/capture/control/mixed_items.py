"""Items of a growing list that no one dtype holds: numbers whose type varies, and tuples or lists of numbers.

Each item becomes two rows of `float64`: its numbers, and for each a bit that names its type.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import numpy_ops
from ...tracing import Array, Unsupported, checks
from ...tracing.either import for_each_case
from ...tracing.number import python_type
from ..values import Symbolic

if TYPE_CHECKING:
    from ..context import Context

_TYPES: tuple[type, ...] = (
    bool,
    int,
    float,
    *dict.fromkeys(np.dtype(code).type for code in "?efd" + np.typecodes["AllInteger"]),
)
_BITS = {cls: 1 << number for number, cls in enumerate(_TYPES)}


@dataclass
class Mixture:
    """How one list's items are encoded.

    `container` is the items' class, or None if they are numbers. `types` are the number types seen so far.
    """

    container: type | None
    types: set[type] = field(default_factory=set, compare=False)

    def packed(self, cx: "Context", numbers: Sequence[Symbolic]) -> Array:
        def pack() -> Array:
            pairs = [for_each_case(self._pair, [number], {}) for number in numbers]
            return numpy_ops.call(np.array, [list(zip(*pairs, strict=True))], {})

        return cx.trace(pack)

    def _pair(self, number: Symbolic) -> tuple[Array, float]:
        if (cls := python_type(number)) not in _BITS:
            raise Unsupported("only real numbers of different types can be collected")
        self.types.add(cls)
        value = Array.result(numpy_ops.call(np.array, [number, np.float64], {}).read_value())
        if np.dtype(cls).kind in "iu":
            checks.require(abs(value.read_value()) < 2.0**53)
        return value, float(_BITS[cls])

    def as_array(self, rows: Array) -> Array:
        """Decode `rows` as an array. Its dtype is promoted from all of `types`.

        Python takes over if the types that actually occurred promote to a different dtype.
        """
        dtype = np.result_type(*map(np.dtype, self.types))
        widest = sum(_BITS[cls] for cls in self.types if np.dtype(cls) == dtype)
        if not widest:
            raise Unsupported("the dtype of a list's items is known only at run time")
        found = rows[:, 1].read_value().cast(np.int64).reduce("or", [0, 1])
        checks.require((found & widest).ne(0) & (found & ~sum(map(_BITS.__getitem__, self.types))).eq(0))
        return (rows[:, 0] if self.container else rows[:, 0, 0]).astype(dtype, "C")

    def unpacked(self, rows: np.ndarray) -> list[object]:
        """Decode the list's items from the real rows, after the graph has run."""
        columns = [_numbers(*column) for column in rows.transpose(2, 1, 0)]
        if self.container is None:
            return columns[0]
        items = zip(*columns, strict=True) if columns else [()] * len(rows)
        return [list(item) if self.container is list else tuple.__new__(self.container, item) for item in items]


def _numbers(values: np.ndarray, bits: np.ndarray) -> list[Any]:
    cases = bits.astype(np.int64).tolist()
    by_type = {}
    for bit in set(cases):
        numbers = values[bits == bit].astype(cls := _TYPES[bit.bit_length() - 1])
        by_type[bit] = iter(numbers if issubclass(cls, np.generic) else numbers.tolist())
    return [next(by_type[bit]) for bit in cases]
