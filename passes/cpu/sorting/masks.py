"""Expands `sw.nonzero`. A gather from an argument at its result becomes a compaction that stores no positions."""

import numpy as np
from mlir import ir

from ....dialects import decode
from ....dialects.attributes import ROUTINE
from ....dialects.builder import checked_type
from ....dialects.types import INT64
from ...analysis.shapes import shape_of
from ...sw.terms import Size, Term, as_size, record
from ...walk import is_unused, producer, replace, users
from ..routine_calls import argument_behind, call, for_reading, read
from .keys import bitcast


def expand_nonzero(module: ir.Module, op: ir.Operation) -> None:
    with ir.InsertionPoint(op), op.location:
        mask, count = Term.of(op.operands[0]), as_size(decode(op)[1]["shape"][0])
        flags = for_reading(mask)

    def pick(replaced: ir.Operation, *sources: ir.Value) -> None:
        dtype = checked_type(replaced.result).dtype if sources else _dtype_of_positions(op, mask.shape[0])
        with ir.InsertionPoint(replaced), replaced.location:
            target = record("alloc", dtype=dtype, size=count)
            arguments = [flags, mask.shape[0], target, count, *(for_reading(Term.of(each)) for each in sources)]
            call(
                module,
                f"pick_{dtype}" if sources else "nonzero" + f"_in_{dtype}" * (dtype != INT64),
                arguments,
                {ROUTINE: "pick"},
            )
            if (write := _only_copy(replaced, decode(op)[1]["shape"][0])) is not None:
                replace(write.operands[0].owner.operation, target)
                write.erase()
            picked = read(target, (count,))
            if not sources and dtype != INT64:
                picked = bitcast(picked, f"i{dtype.itemsize}").cast(INT64)
        replace(replaced, picked.value)

    for user in users(op.result):
        if _selects_from_an_argument(user, mask):
            pick(user, user.operands[0])
    if is_unused(op):
        op.erase()
    else:
        pick(op)


def _dtype_of_positions(op: ir.Operation, length: Size) -> np.dtype:
    """The dtype to store the positions' bits as. If only gathers use them, one that lets the results reuse them."""
    uses = users(op.result)
    if not uses or any(user.name != "sw.gather" or user.operands[0] == op.result for user in uses):
        return INT64
    dtypes = {checked_type(user.result).dtype for user in uses}
    is_short = isinstance(length, int) and length <= 2**31
    if is_short and all(dtype.itemsize <= 4 for dtype in dtypes):
        return np.dtype(np.float32 if np.dtype(np.float32) in dtypes else np.int32)
    return np.dtype(np.float64) if np.dtype(np.float64) in dtypes else INT64


def _selects_from_an_argument(op: ir.Operation, mask: Term) -> bool:
    """Whether `op` gathers from a function argument that is as long as the mask."""
    if op.name != "sw.gather" or len(op.operands) != 2 or argument_behind(op.operands[0]) is None:
        return False
    return shape_of(op.operands[0]) == shape_of(mask.value)


def _only_copy(op: ir.Operation, length: int | ir.Value) -> ir.Operation | None:
    """The write that copies `op`'s result to a new buffer, if that is its only use, as when it is returned."""
    write, *others = users(op.result) or [op]
    if others or write.name != "sw.write" or decode(write)[1] != {"offset": 0, "strides": (1,)}:
        return None
    alloc = producer(write.operands[0])
    if alloc is None or alloc.name != "sw.alloc" or not op.block == alloc.block == write.block:
        return None
    later = (user.block == write.block and not user.is_before_in_block(write) for user in users(alloc.result))
    return write if decode(alloc)[1]["size"] == length and all(later) else None
