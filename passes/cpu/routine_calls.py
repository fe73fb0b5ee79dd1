"""Emits calls of the sorting and FFT routines, and passes tensors to them as buffers."""

from typing import Any

from mlir import ir

from ...dialects import BufferType
from ...dialects.attributes import SUBROUTINE
from .. import emit
from ..sw.terms import Shape, Term, lift, product, record
from ..tensors.bufferize import AS_BUFFER
from ..walk import producer


def _layout(shape: Shape) -> dict[str, Any]:
    return {"offset": 0, "strides": tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))}


def copied(x: Term) -> ir.Value:
    buffer = record("alloc", dtype=x.dtype, size=product(x.shape))
    record("write", buffer, x, **_layout(x.shape))
    return buffer


def argument_behind(value: ir.Value) -> ir.Value | None:
    """The function's argument that has the same elements in the same order, if there is one."""
    while (op := producer(value)) is not None and op.name == "sw.reshape":
        value = op.operands[0]
    return value if op is None and isinstance(value.type, ir.RankedTensorType) else None


def for_reading(x: Term) -> ir.Value:
    argument = argument_behind(x.value)
    return copied(x) if argument is None else emit.create(AS_BUFFER, [argument], [BufferType(x.dtype).to_mlir()]).result


def read(buffer: ir.Value, shape: Shape) -> Term:
    return Term(record("read", buffer, shape=shape, **_layout(shape)), shape)


def call(module: ir.Module, name: str, arguments: list[Any], attributes: dict[str, Any]) -> None:
    """`attributes` tell `sw-define-sorting` or `sw-define-fft` what the function is to do."""
    values = [each if isinstance(each, ir.Value) else lift(each).value for each in arguments]
    if (name := f"stepwell_{name}") not in ir.SymbolTable(module.operation):
        with ir.InsertionPoint(module.body):
            marks = {SUBROUTINE: ir.UnitAttr.get(), **attributes}
            emit.function(name, [value.type for value in values], [], True, **marks)
    emit.call(name, values)
