"""Lets a kernel load an earlier kernel's scalar result from device memory, so that the host need not wait for it.

An example is the sum in `x / x.sum()`.
"""

from mlir import ir

from ..nests import expr as ex
from ..nests.expr import Expr
from ..nests.memories import CAST, memory_of
from ..nests.reader import GENERIC
from ..walk import find, is_unused, nested_ops, producer, users

# Every thread repeats this arithmetic.
_CHEAP = {f"arith.{name}f" for name in ("add", "sub", "mul", "div", "neg", "ext", "trunc")} | {"math.sqrt"}
_MAX_EXPRESSION_DEPTH = 6


class DeviceScalars:
    """The host's scalars that kernels can compute themselves. Construct it before any nest becomes a launch."""

    def __init__(self, function: ir.Operation) -> None:
        self._final_loads = {op for op in find(function, ["memref.load"]) if _reads_final_value(op)}

    def on_device(self, node: Expr) -> Expr | None:
        """A `Rewriter` rule that replaces a host float by an expression that loads it on the device."""
        return self._expression(node.payload, _MAX_EXPRESSION_DEPTH) if node.name == "outer" and node.is_float else None

    def stored_by(self, store: ir.Operation) -> Expr:
        """The value that a host `memref.store` writes, as a device expression."""
        return self._expression(store.operands[0], _MAX_EXPRESSION_DEPTH) or ex.outer(store.operands[0])

    def _expression(self, value: ir.Value, depth: int) -> Expr | None:
        op = producer(value)
        if op is not None and op in self._final_loads:
            return ex.load(memory_of(op.operands[0]), [ex.size_of(op.operands[1])])
        if op is None or op.name not in _CHEAP or not depth:
            return None
        found = [self._expression(operand, depth - 1) for operand in op.operands]
        args = [expr or ex.outer(operand) for expr, operand in zip(found, op.operands, strict=True)]
        return ex.op(op.name, *args, type_=str(value.type)) if any(found) else None


def _reads_final_value(load: ir.Operation) -> bool:
    """Whether `load` reads a temporary whose only user, apart from fills and loads, is one earlier nest."""
    allocation = producer(load.operands[0])
    if allocation is None or allocation.name != "memref.alloc":
        return False
    others, pending = [], users(allocation.result)
    while pending:
        if (user := pending.pop()).name == CAST:
            pending += users(user.result)
        elif user.name != "linalg.fill" and not (user.name == "memref.load" and user.block == load.block):
            others.append(user)
    return (
        len(others) == 1
        and others[0].name == GENERIC
        and others[0].block == load.block
        and others[0].is_before_in_block(load)
    )


def remove_unused_reads(function: ir.Operation) -> None:
    for op in reversed(nested_ops(function)):
        if (op.name == "memref.load" or op.name in _CHEAP) and is_unused(op):
            op.erase()
