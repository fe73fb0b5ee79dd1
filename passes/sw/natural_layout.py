"""The memory order that a tensor would have if each `sw` op kept the order of its operand.

Where a tensor must be stored whole, this order saves a transpose on both the write and the read.
"""

import math

from mlir import ir

from ...dialects import PRIMITIVES, decode
from ..walk import is_tensor, producer

_MAX_VISITED_VALUES = 48


def natural_order(tensor: ir.Value) -> list[int]:
    """Its axes, slowest first."""
    return _order(tensor, set()) or list(range(tensor.type.rank if is_tensor(tensor) else 0))


def _order(tensor: ir.Value, seen: set[ir.Value]) -> list[int] | None:
    """None for row-major order. Among an op's operands, any other order takes priority over it."""
    op = producer(tensor)
    if (
        not is_tensor(tensor)
        or op is None
        or op.name not in PRIMITIVES
        or tensor in seen
        or len(seen) > _MAX_VISITED_VALUES
    ):
        return None
    seen.add(tensor)
    if PRIMITIVES[op.name].elementwise:
        return next(filter(None, (_order(operand, seen) for operand in op.operands)), None)
    if op.name not in ("sw.read", "sw.slice", "sw.transpose", "sw.reduce"):
        return None
    (source, *_), params = decode(op)
    axes = range(tensor.type.rank)
    if op.name == "sw.read":
        strides = [abs(step) if isinstance(step, int) else math.inf for step in params["strides"]]
        is_plain = 0 in strides or (not isinstance(params["strides"][-1], int) and 1 not in strides)
        order = list(axes) if is_plain else sorted(axes, key=lambda axis: -strides[axis])
    else:
        before = range(source.type.rank)
        kept = list(params.get("permutation") or (axis for axis in before if axis not in params.get("axes", ())))
        order = [kept.index(axis) for axis in _order(source, seen) or before if axis in kept]
    longer = [axis for axis in order if tensor.type.shape[axis] != 1]
    return None if longer == sorted(longer) else order
