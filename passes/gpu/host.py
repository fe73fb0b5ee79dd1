"""The pass that rewrites host code so that it never dereferences a buffer, since buffers hold device addresses."""

import math
from dataclasses import dataclass

from mlir import ir

from ...dialects.attributes import CALLBACK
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

_BLOCKS, _THREADS, _FIRST_ARGUMENT = 0, 3, 6


@dataclass(frozen=True)
class HostRequests(Pass):
    """Turn the host's launches, scratch memory, tables and single loads and stores into requests to its context."""

    name = "sw-gpu-host"

    def run(self, module: ir.Module) -> None:
        kernels = [op for holder in kernel_modules(module) for op in ops_in(body_of(holder)) if op.name == "gpu.func"]
        numbers = {kernel.attributes["sym_name"].value: number for number, kernel in enumerate(kernels)}
        for function in functions(module):
            ops = find(function, ["gpu.launch_func", "memref.load", "memref.store", "memref.cast", "func.call"])
            host = _Host(module, function, numbers)
            for op in ops:
                with ir.InsertionPoint(op), op.location:
                    getattr(host, op.name.partition(".")[2])(op, *map(Val, op.operands))


def _element_bytes(memory: Val) -> int:
    return int(memory.type.element_type.width) // 8


class _Host:
    """Each public method lowers the op of its name."""

    def __init__(self, module: ir.Module, function: ir.Operation, numbers: dict[str, int]) -> None:
        self._module, self._numbers = module, numbers
        with ir.InsertionPoint.at_block_begin(body_of(function)):
            self._answer = on_stack(emit.integer(64), 1)

    def _request(self, request: Request, *arguments: Operand) -> None:
        name, words = f"stepwell_{request.name.lower()}_request{len(arguments)}", [word(each) for each in arguments]
        emit.declare_once(self._module, name, [each.type for each in words], [])
        ir.SymbolTable(self._module.operation)[name].attributes[CALLBACK] = emit.attribute(request.value)
        emit.call(name, words)

    def _ask(self, request: Request, *arguments: Operand) -> Val:
        self._request(request, *arguments, address_of(self._answer))
        return load(self._answer, 0)

    def _ask_for_buffer(self, type_: ir.Type, request: Request, *arguments: Operand) -> ir.Value:
        return buffer_at(self._ask(request, *arguments).convert("llvm.inttoptr", emit.pointer()), type_).value

    def launch_func(self, op: ir.Operation, *operands: Val) -> None:
        number = self._numbers[op.attributes["kernel"].value[-1]]
        words = [as_word(address_of(each) if is_buffer(each.value) else each) for each in operands[_FIRST_ARGUMENT:]]
        self._request(Request.LAUNCH, number, operands[_BLOCKS], operands[_THREADS], len(words), *words)
        op.erase()

    def load(self, op: ir.Operation, memory: Val, position: Val) -> None:
        bits = self._ask(Request.READ, address_of(memory, position), _element_bytes(memory))
        replace(op, from_word(bits, op.result.type).value)

    def store(self, op: ir.Operation, value: Val, memory: Val, position: Val) -> None:
        self._request(Request.WRITE, address_of(memory, position), _element_bytes(memory), as_word(value))
        op.erase()

    def cast(self, op: ir.Operation, table: Val) -> None:
        if getattr(producer(table.value), "name", "") == "memref.get_global":
            size, type_ = math.prod(table.type.shape) * _element_bytes(table), flat_type(table.type.element_type)
            replace(op, self._ask_for_buffer(type_, Request.TABLE, address_of(table), size))

    def call(self, op: ir.Operation, *operands: Val) -> None:
        name = op.attributes["callee"].value
        if name == abi.RESERVE:
            replace(op, self._ask_for_buffer(op.result.type, Request.RESERVE, *operands))
        elif CALLBACK in ir.SymbolTable(self._module.operation)[name].attributes:
            for number, operand in enumerate(operands):
                if is_buffer(operand.value):
                    op.operands[number] = self._ask_for_buffer(operand.type, Request.BORROW, address_of(operand))
