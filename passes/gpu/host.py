"""The pass that rewrites host code so that it never dereferences a buffer, since buffers hold device addresses."""

import math
from dataclasses import dataclass

from mlir import ir

from ...dialects import IRError
from ...dialects.attributes import CALLBACK, LONG_RUNNING
from ...runtime.cuda.abi import Request
from .. import abi, emit
from ..analysis.aliasing import is_buffer
from ..base import Pass
from ..emit import Operand, Val
from ..llvm.to_llvm import buffer_at
from ..lowlevel import word
from ..nests.memories import flat_type, on_stack
from ..walk import body_of, find, functions, ops_in, producer, replace
from .kernels import address_of, as_word, from_word, kernel_modules, load

# A pseudo-function, `() -> i1`, whose calls become requests.
HAS_CUBLAS = "stepwell_has_cublas"

_BLOCKS, _THREADS, _FIRST_ARGUMENT = 0, 3, 6


@dataclass(frozen=True)
class HostRequests(Pass):
    """Turn the host's launches, scratch memory, tables and single loads into requests to its context."""

    name = "sw-gpu-host"

    def run(self, module: ir.Module) -> None:
        kernels = [op for holder in kernel_modules(module) for op in ops_in(body_of(holder)) if op.name == "gpu.func"]
        numbers = {kernel.attributes["sym_name"].value: number for number, kernel in enumerate(kernels)}
        for function in functions(module):
            for store in find(function, ["memref.store"]):
                raise IRError.at(store, "must be made a kernel by sw-gpu-map first")
            ops = find(function, ["gpu.launch_func", "memref.load", "memref.cast", "func.call"])
            host = _Host(module, function, numbers)
            for op in ops:
                with ir.InsertionPoint(op), op.location:
                    getattr(host, op.name.partition(".")[2])(op, *map(Val, op.operands))


def request(module: ir.Module, kind: Request, *arguments: Operand) -> None:
    name, words = f"stepwell_{kind.name.lower()}_request{len(arguments)}", [word(each) for each in arguments]
    emit.declare_once(module, name, [each.type for each in words], [])
    attributes = ir.SymbolTable(module.operation)[name].attributes
    attributes[CALLBACK] = emit.attribute(kind.value)
    if kind in (Request.LAUNCH, Request.GEMM):
        attributes[LONG_RUNNING] = ir.UnitAttr.get()
    emit.call(name, words)


def _element_bytes(memory: Val) -> int:
    return int(memory.type.element_type.width) // 8


class _Host:
    """Each public method lowers the op of its name."""

    def __init__(self, module: ir.Module, function: ir.Operation, numbers: dict[str, int]) -> None:
        self._module, self._numbers = module, numbers
        with ir.InsertionPoint.at_block_begin(body_of(function)):
            self._answer = on_stack(emit.integer(64), 1)

    def _ask(self, kind: Request, *arguments: Operand) -> Val:
        request(self._module, kind, *arguments, address_of(self._answer))
        return load(self._answer, 0)

    def _ask_for_buffer(self, type_: ir.Type, kind: Request, *arguments: Operand) -> ir.Value:
        return buffer_at(self._ask(kind, *arguments).convert("llvm.inttoptr", emit.pointer()), type_).value

    def launch_func(self, op: ir.Operation, *operands: Val) -> None:
        number = self._numbers[op.attributes["kernel"].value[-1]]
        words = [as_word(address_of(each) if is_buffer(each.value) else each) for each in operands[_FIRST_ARGUMENT:]]
        request(self._module, Request.LAUNCH, number, operands[_BLOCKS], operands[_THREADS], len(words), *words)
        op.erase()

    def load(self, op: ir.Operation, memory: Val, position: Val) -> None:
        bits = self._ask(Request.READ, address_of(memory, position), _element_bytes(memory))
        replace(op, from_word(bits, op.result.type).value)

    def cast(self, op: ir.Operation, table: Val) -> None:
        if getattr(producer(table.value), "name", "") == "memref.get_global":
            size, type_ = math.prod(table.type.shape) * _element_bytes(table), flat_type(table.type.element_type)
            replace(op, self._ask_for_buffer(type_, Request.TABLE, address_of(table), size))

    def call(self, op: ir.Operation, *operands: Val) -> None:
        name = op.attributes["callee"].value
        if name == abi.RESERVE:
            replace(op, self._ask_for_buffer(op.result.type, Request.RESERVE, *operands))
        elif name == HAS_CUBLAS:
            replace(op, self._ask(Request.HAS_CUBLAS).ne(0).value)
        elif CALLBACK in ir.SymbolTable(self._module.operation)[name].attributes:
            for number, operand in enumerate(operands):
                if is_buffer(operand.value):
                    op.operands[number] = self._ask_for_buffer(operand.type, Request.BORROW, address_of(operand))
