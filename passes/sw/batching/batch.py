"""The state of the batch being rewritten: its size, its mask, and the batched form of each varying value."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from ....dialects import build
from ....dialects.builder import checked_type
from ....dialects.types import INT64
from ...analysis.shapes import Extents, shape_of

Extent: TypeAlias = "int | ir.Value"


def constant(value: Any, dtype: np.dtype = INT64) -> ir.Value:
    return build("constant", value=np.array(value, dtype))


def scalar(extent: Extent) -> ir.Value:
    return constant(extent) if isinstance(extent, int) else extent


def combine(name: str, a: Extent, b: Extent) -> Extent:
    """The sum, product or greater of two sizes, static if both are."""
    if isinstance(a, int) and isinstance(b, int):
        return {"add": a + b, "mul": a * b, "max": max(a, b)}[name]
    for size, other in ((a, b), (b, a)):
        if isinstance(other, int) and other == {"add": 0, "mul": 1}.get(name):
            return size
    return build(name, scalar(a), scalar(b))


class Batch:
    """`mask` says which elements are active, or is None if all are. Inactive elements hold arbitrary values.

    An op that is not safe on arbitrary operands runs only while some element is active.
    """

    def __init__(self, size: Extent, is_differentiated: bool) -> None:
        self.size, self.is_differentiated = size, is_differentiated
        self.mask: ir.Value | None = None
        self.batched: dict[ir.Value, ir.Value] = {}
        # Replacements for values that do not vary but are rebuilt. Their uses are redirected last, since an op's hash
        # depends on its operands and `Variance` keeps ops in sets.
        self.renamed: dict[ir.Value, ir.Value] = {}
        self._shapes: dict[ir.Value, Extents] = {}

    def varies(self, *values: Extent) -> bool:
        return any(not isinstance(value, int) and value in self.batched for value in values)

    def shape(self, value: ir.Value) -> Extents:
        return shape_of(value, self._shapes)

    @contextlib.contextmanager
    def only(self, mask: ir.Value | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        try:
            yield
        finally:
            self.mask = outer

    def lift(self, value: Extent) -> ir.Value:
        """The batched form of an original value. One that does not vary is broadcast."""
        if self.varies(value):
            return self.batched[value]
        shape = self.shape(value := scalar(value))
        return build("broadcast", value, shape=(self.size, *shape), axes=tuple(range(1, len(shape) + 1)))

    def operand(self, value: ir.Value) -> ir.Value:
        """`lift` for arithmetic. Under `grad`, inactive floats become 1, so no NaN derivative reaches a gradient."""
        is_exposed = self.is_differentiated and checked_type(value).dtype.kind == "f"
        return self.where_active(self.lift(value), 1) if is_exposed else self.lift(value)

    def spread(self, numbers: ir.Value, shape: Sequence[Extent]) -> ir.Value:
        """One number for each element, repeated to `shape`, which begins with the batch."""
        return numbers if len(shape) == 1 else build("broadcast", numbers, shape=tuple(shape), axes=(0,))

    def full(self, like: ir.Value, value: Any) -> ir.Value:
        value = value if isinstance(value, ir.Value) else constant(value, checked_type(like).dtype)
        return build("broadcast", value, shape=self.shape(like), axes=())

    def count(self, shape: Sequence[Extent], axis: int) -> ir.Value:
        """The index along one axis."""
        return build("broadcast", build("iota", shape=(shape[axis],)), shape=tuple(shape), axes=(axis,))

    def choose(self, mask: ir.Value, x: ir.Value, y: ir.Value) -> ir.Value:
        return build("select", self.spread(mask, self.shape(x)), x, y)

    def where_active(self, batched: ir.Value, otherwise: Any) -> ir.Value:
        return batched if self.mask is None else self.choose(self.mask, batched, self.full(batched, otherwise))

    def active_and(self, condition: ir.Value) -> ir.Value:
        return condition if self.mask is None else build("and", self.mask, condition)

    def negate(self, condition: ir.Value) -> ir.Value:
        return build("xor", condition, self.full(condition, True))

    def any(self, condition: ir.Value) -> ir.Value:
        return build("reduce", condition, kind="or", axes=(0,))

    def greatest(self, batched: ir.Value) -> ir.Value:
        """The greatest integer of any active element, and at least 0."""
        every = tuple(range(len(self.shape(batched))))
        return build("max", build("reduce", self.where_active(batched, 0), kind="max", axes=every), constant(0))

    def progression(self, shape: Sequence[Extent], start: Extent, steps: dict[int, Extent]) -> ir.Value:
        """`start + i * steps[0] + j * steps[1] ...` over `shape`. The axes of `steps` are those of one element."""
        total = self.spread(self.lift(start), shape)
        for axis, step in steps.items():
            total = build("add", total, build("mul", self.count(shape, axis + 1), self.spread(self.lift(step), shape)))
        return total
