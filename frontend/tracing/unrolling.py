"""Detects loops that gain from unrolling: short ones that fuse into one pass, such as Horner's rule, and layers."""

import math

from mlir import ir

from ...dialects import PRIMITIVES, decode
from ...passes.walk import body_of, is_tensor, ops_in

_MAX_ITERATIONS = 32
_MAX_UNROLLED_OPS = 160
# Smaller arrays stay in the L1 cache between passes.
_MIN_ELEMENTS = 4096
_ALLOWED_OPS = {f"sw.{name}" for name in ("constant", "iota", "broadcast", "reshape", "transpose", "slice", "gather")}
_ALLOWED_OPS |= {"sw.alloc", "sw.read", "sw.write", "sw.check"}


def is_worth_unrolling(loop: ir.Operation, iterations: int) -> bool:
    """Whether an `scf.for` is short, and no element that it writes depends on another element that it changes."""
    ops = ops_in(body_of(loop))[:-1]
    if iterations > _MAX_ITERATIONS or not all(op.name in _ALLOWED_OPS or _is_elementwise(op) for op in ops):
        return False
    writes = [op for op in ops if op.name == "sw.write"]
    views = {_view(op, op.operands[1]) for op in writes}
    computing = sum(is_tensor(op.result) for op in ops if _is_elementwise(op))
    if not views or iterations * computing > _MAX_UNROLLED_OPS or not all(_is_large_and_fixed(op) for op in writes):
        return False
    changing = {*body_of(loop).arguments[1:], *(op.operands[0] for op in writes)}
    for op in (op for op in ops if op.results and changing.intersection(op.operands)):
        if is_tensor(op.result) and not (
            _is_elementwise(op) or (op.name == "sw.read" and _view(op, op.result) in views)
        ):
            return False
        changing.add(op.result)
    return True


def is_outlined(block: ir.Block, period: int) -> bool:
    """Whether `sw-outline-repeats` is likely to merge iterations like the one in the last `period` ops of `block`."""
    return any(op.name == "sw.matmul" for op in ops_in(block)[-max(period, 1) :]) and not has_loop(block, period)


def has_loop(block: ir.Block, count: int) -> bool:
    """Whether one of the last `count` ops of `block` is a loop."""
    return any(op.name in ("scf.for", "scf.while") for op in ops_in(block)[-max(count, 1) :])


def _is_elementwise(op: ir.Operation) -> bool:
    return op.name in PRIMITIVES and PRIMITIVES[op.name].elementwise


def _view(op: ir.Operation, elements: ir.Value) -> tuple[object, ...]:
    params = decode(op)[1]
    return params["offset"], params["strides"], elements.type


def _is_large_and_fixed(write: ir.Operation) -> bool:
    shape = write.operands[1].type.shape if is_tensor(write.operands[1]) else []
    is_large = min(shape, default=0) < 0 or math.prod(shape) >= _MIN_ELEMENTS
    return is_large and isinstance(decode(write)[1]["offset"], int)
