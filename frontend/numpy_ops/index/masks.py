"""Boolean masks, and the positions at which they are true."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from mlir import ir

from ....dialects import PRIMITIVES, Effect, decode
from ....dialects.types import BOOL, INT64, from_mlir
from ....passes.analysis.polynomial import Poly, Size, product
from ....passes.walk import producer
from ...tracing import sizes
from ...tracing.array import Array
from ...tracing.recorder import current
from ...tracing.value import Value, apply
from ..argument_types import ArrayLike
from ..conversion import as_array
from ..table import implements

# How many levels of ops are compared to find equal masks: enough for `(x[1:] > 0) & (abs(y) < 1)` written twice.
_MAX_MASK_COMPARISON_DEPTH = 6


class TruePositions(NamedTuple):
    """The flat positions, ascending in C order, at which a mask is true."""

    size: Size
    positions: Value


def true_positions(mask: Value) -> TruePositions:
    """Masks with the same expression share one symbolic count, so their selections combine without a shape check."""
    return current().remembered(
        ("mask", _expression(mask.parts[0], _MAX_MASK_COMPARISON_DEPTH)), lambda: _compact(mask)
    )


def _expression(value: ir.Value, depth: int) -> Hashable:
    op = producer(value)
    if not depth or op is None or op.name not in PRIMITIVES or PRIMITIVES[op.name].effect is not Effect.PURE:
        return value
    operands = tuple(_expression(operand, depth - 1) for operand in op.operands)
    return op.name, value.type, tuple(op.attributes[name] for name in op.attributes), operands


def _compact(mask: Value) -> TruePositions:
    total = product(mask.shape)
    symbol = sizes.Symbol(0, sizes.interval(total)[1], mask.cast(INT64).reduce("add", range(mask.ndim)).parts[0])
    symbol.ceilings = (total,)
    count = Poly.of(symbol)
    return TruePositions(count, apply("nonzero", mask.reshape([total]), shape=(count,)))


def unravel(positions: Value, shape: Sequence[Size]) -> list[Value]:
    """One coordinate for each axis, from positions in C order."""
    coordinates = []
    for size in map(Value.of_size, reversed(shape[1:])):
        quotient = positions / size
        coordinates.append(positions - quotient * size)
        positions = quotient
    return [positions, *reversed(coordinates)]


def uncompacted(value: Value, mask: Value) -> Value | None:
    """Rewrites `f(x[mask], ...)` as `f(x, ...)`, flattened, if `f` is elementwise. Otherwise returns None.

    That is safe, since no elementwise op traps, and it leaves the compaction unused.
    """
    positions, shape = true_positions(mask).positions.parts[0], (product(mask.shape),)
    known: dict[ir.Value, Value | None] = {}

    def unmasked(part: ir.Value) -> Value | None:
        if part not in known:
            known[part] = rebuild(part)
        return known[part]

    def rebuild(part: ir.Value) -> Value | None:
        op = producer(part)
        if op is None or op.name not in PRIMITIVES:
            return None
        operands, params = decode(op)
        dtype = from_mlir(part.type).dtype  # type: ignore[union-attr]
        if op.name == "sw.gather" and operands[1:] == [positions]:
            return Value(operands[:1], shape, dtype)
        if op.name == "sw.broadcast" and not params["axes"]:
            return Value(operands, (), dtype).broadcast_to(shape)
        if not PRIMITIVES[op.name].elementwise or any(unmasked(operand) is None for operand in operands):
            return None
        return apply(op.name.removeprefix("sw."), *map(unmasked, operands), **params)

    parts = [unmasked(part) for part in value.parts]
    if any(part is None for part in parts):
        return None
    return Value([part.parts[0] for part in parts if part is not None], shape, value.dtype)


def masked(value: Value, mask: Value) -> Value:
    """`value[mask]`, for a mask of the value's shape."""
    return value.reshape([product(mask.shape)]).gather(true_positions(mask).positions)


def coordinates(mask: Value) -> list[Value]:
    return unravel(true_positions(mask).positions, mask.shape)


@implements(np.nonzero, method="nonzero")
def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    array = as_array(a)
    if not array.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero() instead.")
    return tuple(map(Array.of, coordinates(array.read_value().cast(BOOL))))


@implements(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> Array:
    value = as_array(a).read_value()
    return Array.of(true_positions((value if value.ndim else value.reshape([1])).cast(BOOL)).positions)


@implements(np.argwhere)
def argwhere(a: ArrayLike) -> Array:
    array = as_array(a)
    if not array.ndim:
        return argwhere(array.with_axes([None]))[:, :0]
    columns = coordinates(array.read_value().cast(BOOL))
    table = Array.empty([*columns[0].shape, len(columns)], INT64, order=(1, 0))
    for axis, column in enumerate(columns):
        table[:, axis].write_value(column)
    return table
