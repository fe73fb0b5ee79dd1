"""What `sw.nonzero` becomes. An argument's elements at its positions are picked directly, without those positions."""

from mlir import ir

from ...dialects import decode
from ...dialects.builder import checked_type
from ..autodiff.terms import Term, as_size, record
from ..shapes import shape_of
from ..walk import is_unused, producer, replace, users
from . import ROUTINE
from .calls import argument_behind, call, for_reading, read


def expand_nonzero(module: ir.Module, op: ir.Operation) -> None:
    with ir.InsertionPoint(op), op.location:
        mask, count = Term.of(op.operands[0]), as_size(decode(op)[1]["shape"][0])
        flags = for_reading(mask)

    def pick(replaced: ir.Operation, *sources: ir.Value) -> None:
        dtype = checked_type(replaced.result).dtype
        with ir.InsertionPoint(replaced), replaced.location:
            target = record("alloc", dtype=dtype, size=count)
            arguments = [flags, mask.shape[0], target, count, *(for_reading(Term.of(each)) for each in sources)]
            call(module, f"pick_{dtype}" if sources else "nonzero", arguments, {ROUTINE: "pick"})
            if (write := _only_copy(replaced, decode(op)[1]["shape"][0])) is not None:
                replace(write.operands[0].owner.operation, target)
                write.erase()
            picked = read(target, (count,))
        replace(replaced, picked.value)

    for user in users(op.result):
        if _selects_from_an_argument(user, mask):
            pick(user, user.operands[0])
    if is_unused(op):
        op.erase()
    else:
        pick(op)


def _selects_from_an_argument(op: ir.Operation, mask: Term) -> bool:
    """From one as long as the mask. The routine moves elements of 32 and 64 bits."""
    if op.name != "sw.gather" or len(op.operands) != 2 or argument_behind(op.operands[0]) is None:
        return False
    return checked_type(op.result).dtype.itemsize >= 4 and shape_of(op.operands[0]) == shape_of(mask.value)


def _only_copy(op: ir.Operation, length: int | ir.Value) -> ir.Operation | None:
    """The write to a new buffer, if a vector has no other use, as when it is returned."""
    write, *others = users(op.result) or [op]
    if others or write.name != "sw.write" or decode(write)[1] != {"offset": 0, "strides": (1,)}:
        return None
    alloc = producer(write.operands[0])
    if alloc is None or alloc.name != "sw.alloc" or not op.block == alloc.block == write.block:
        return None
    later = (user.block == write.block and not user.is_before_in_block(write) for user in users(alloc.result))
    return write if decode(alloc)[1]["size"] == length and all(later) else None
