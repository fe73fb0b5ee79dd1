"""`np.isin`: by comparing with each member, by a lookup table, or by binary search."""

from collections.abc import Callable

import numpy as np

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import product
from ...tracing import Array, Number, Unsupported, control, sizes
from ...tracing.value import Value, apply
from ..argument_types import ArrayLike, Flag
from ..conversion import as_array
from ..shape.reshaping import flatten
from ..table import implements
from .searching import bisect, comparable

_MAX_COMPARED_MEMBERS = 32
# The lookup table is used if it needs at most this many bytes for each element of the two arguments.
_MAX_TABLE_BYTES_PER_ELEMENT = 6


def _branch(condition: Value | bool, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    if isinstance(condition, bool):
        return (then if condition else otherwise)()
    merged = control.branch(Number.of(condition), lambda: [Array.result(then())], lambda: [Array.result(otherwise())])
    assert merged is not None
    found: Value = merged[0].read_value()
    return found


def _by_comparing(values: Value, members: Value) -> Value:
    shape = (*values.shape, *members.shape)
    return values.broadcast_to(shape, range(values.ndim)).eq(members.broadcast_to(shape)).reduce("or", [values.ndim])


def _by_bisection(values: Value, members: Value) -> Value:
    ordered = apply("sort", members)
    return ordered.gather(apply("max", bisect(ordered, values, "right") - 1, 0)).eq(values)


def _among_many(values: Value, members: Value) -> Value:
    if values.dtype.kind == "f":
        return _by_bisection(values, members)
    wide = np.uint64 if values.dtype == np.uint64 else INT64
    least, greatest = (members.cast(wide).reduce(kind, [0]) for kind in ("min", "max"))
    spread = (greatest - least).cast(np.uint64)

    def place(each: Value) -> Value:
        """The table index of each value. All values outside the members' range share one extra entry."""
        return apply("min", (each.cast(wide) - least).cast(np.uint64), spread + 1).cast(INT64)

    def by_table() -> Value:
        length = sizes.unknown((spread + 2).cast(INT64).parts[0], 2)
        table = Array.of(Value.constant(False).broadcast_to([length]))
        table.scatter_value([place(members)], Value.constant(True, BOOL).broadcast_to(members.shape))
        return table.read_value().gather(place(values))

    room = Value.of_size(_MAX_TABLE_BYTES_PER_ELEMENT * (product(values.shape) + members.shape[0])).cast(np.uint64)
    return _branch(values.dtype.itemsize == 1 or spread <= room, by_table, lambda: _by_bisection(values, members))


@implements(np.isin)
def isin(element: ArrayLike, test_elements: ArrayLike, assume_unique: Flag = False, invert: Flag = False) -> Array:
    wanted, keys = flatten(test_elements), as_array(element)
    if assume_unique or {wanted.dtype.kind, keys.dtype.kind} == {"i", "u"}:
        raise Unsupported("isin is not compiled with assume_unique, or for signed and unsigned integers together")
    members, values = comparable(wanted, keys)
    (count,) = members.shape
    are_few = (
        count <= _MAX_COMPARED_MEMBERS if isinstance(count, int) else Value.of_size(count) <= _MAX_COMPARED_MEMBERS
    )
    found = _branch(are_few, lambda: _by_comparing(values, members), lambda: _among_many(values, members))
    return Array.of(~found if invert else found)
