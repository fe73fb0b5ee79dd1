"""Gives functions the calling convention of `passes/abi.py`, and lowers everything to the llvm dialect."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from ...dialects import PRIMITIVES, IRError
from ...dialects.attributes import CALLBACK, KERNEL, MIN_SHARED, NATIVE, SUBROUTINE
from .. import abi, emit, lowlevel, walk
from ..abi import ContextField
from ..analysis.aliasing import is_buffer
from ..base import Pass, run_upstream
from ..emit import Val
from .codegen import require_lowered

_CONVERSIONS = (
    "convert-vector-to-llvm,convert-math-to-llvm,convert-math-to-libm,finalize-memref-to-llvm,convert-arith-to-llvm,"
    "convert-func-to-llvm,convert-cf-to-llvm,convert-ub-to-llvm,reconcile-unrealized-casts"
)
_MAX_OPS_PER_BLOCK = 500
_NOT_YET_LOWERED = {*PRIMITIVES, "linalg.generic", "scf.forall", "memref.alloc", "tensor.extract"}


@dataclass(frozen=True)
class ToLLVM(Pass):
    """Make each public function an entry point, and lower the module to the llvm dialect."""

    name = "sw-to-llvm"

    def run(self, module: ir.Module) -> None:
        for script in filter(walk.is_script, walk.ops_in(module.body)):
            script.erase()
        for op in walk.find(module.operation, _NOT_YET_LOWERED):
            raise IRError.at(op, "must be lowered before sw-to-llvm")
        symbols = {op.attributes["sym_name"].value: op for op in walk.ops_in(module.body) if op.name == "func.func"}
        launchers = [op for op in symbols.values() if KERNEL in op.attributes]
        entries = [op for op in walk.functions(module) if walk.is_public(op) or SUBROUTINE in op.attributes]
        for call in walk.find(module.operation, ["func.call"]):
            _require_callable(call, symbols[call.attributes["callee"].value], entries)
        emit.declare_once(module, abi.EXIT, [emit.integer(32)], [])
        for launcher in launchers:
            _take_captures_from_memory(symbols[launcher.attributes[KERNEL].value])
        for function in entries:
            with function.location:
                _Entry(function, symbols).convert()
        for op in filter(_needs_context, symbols.values()):
            op.erase()
        _call_libm_for_exact_forms(module)
        for function in entries:
            _cut_into_blocks(function)
        run_upstream(module, "convert-scf-to-cf")
        for call in walk.find(module.operation, ["func.call"]):
            if call.attributes["callee"].value == abi.EXIT:
                walk.terminator_of(block := call.block).erase()
                with ir.InsertionPoint(block), call.location:
                    emit.create("func.return", list(call.operands))
                call.erase()
        ir.SymbolTable(module.operation)[abi.EXIT].erase()
        run_upstream(module, _CONVERSIONS)
        require_lowered(module)


def _cut_into_blocks(function: ir.Operation) -> None:
    """Avoids quadratic time in `convert-scf-to-cf`, which moves the rest of a block at each loop or branch in it."""
    blocks = [function.regions[0].blocks[0]]
    ops = walk.ops_in(blocks[0])
    for first in range(_MAX_OPS_PER_BLOCK, len(ops), _MAX_OPS_PER_BLOCK):
        blocks.append(blocks[-1].create_after())
        for op in ops[first : first + _MAX_OPS_PER_BLOCK]:
            blocks[-1].append(op)
    for block, following in itertools.pairwise(blocks):
        ir.Operation.create("cf.br", successors=[following], loc=function.location, ip=ir.InsertionPoint(block))


def _needs_context(function: ir.Operation) -> bool:
    attributes = function.attributes
    is_marked = any(name in attributes for name in (KERNEL, CALLBACK, NATIVE))
    return is_marked or attributes["sym_name"].value in abi.BUILT_IN


def _require_callable(call: ir.Operation, callee: ir.Operation, entries: list[ir.Operation]) -> None:
    if callee in entries and walk.is_public(callee):
        raise IRError.at(call, "cannot call a public function, which becomes an entry point; make it private")
    if SUBROUTINE in callee.attributes and (callee not in entries or call.results):
        raise IRError.at(call, "calls a subroutine, which needs a body and can have no results")
    if (_needs_context(callee) or callee in entries) and not any(outer in entries for outer in walk.ancestors(call)):
        raise IRError.at(call, "needs the context, which only a public function has")


def _call_libm_for_exact_forms(module: ir.Module) -> None:
    """Upstream would write these two as `exp(x) - 1` and `log(1 + x)`, which lose every digit near 0."""
    for op in walk.find(module.operation, ["math.expm1", "math.log1p"]):
        type_ = op.result.type
        if str(type_) not in ("f32", "f64"):
            raise IRError.at(op, "must be expanded before sw-to-llvm")
        name = op.name.removeprefix("math.") + "f" * (type_.width == 32)
        emit.declare_once(module, name, [type_], [type_])
        with ir.InsertionPoint(op), op.location:
            walk.replace(op, emit.call(name, list(op.operands), [type_])[0].value)


def _descriptor_type() -> ir.Type:
    return ir.Type.parse("!llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>")


def _converted(value: Val, type_: ir.Type) -> Val:
    return emit.op("builtin.unrealized_conversion_cast", [value], type_)


def buffer_at(address: Val, type_: ir.Type) -> Val:
    """A flat memref at `address`. The rest of its descriptor is zero, since nothing reads it."""
    descriptor = emit.op("llvm.mlir.zero", [], _descriptor_type())
    return _converted(emit.op("llvm.insertvalue", [descriptor, address], position=ir.DenseI64ArrayAttr.get([1])), type_)


def _load(slots: Val, number: int, type_: ir.Type) -> Val:
    if isinstance(type_, ir.MemRefType):
        return buffer_at(lowlevel.load(slots, number, "p"), type_)
    if isinstance(type_, ir.IndexType):
        return emit.as_index(lowlevel.load(slots, number))
    return emit.op("llvm.load", [lowlevel.at(slots, number)], type_)


def _address_of(buffer: Val) -> Val:
    descriptor = _converted(buffer, _descriptor_type())
    return emit.op("llvm.extractvalue", [descriptor], emit.pointer(), position=ir.DenseI64ArrayAttr.get([1]))


def _store_all(values: Sequence[Val], slots: Val) -> None:
    for number, value in enumerate(values):
        if is_buffer(value.value):
            value = _address_of(value)
        elif value.type == emit.integer(1):
            value = value.convert("arith.extui", emit.integer(8))
        lowlevel.store(value, slots, number)


def _replace_arguments(function: ir.Operation, types: list[ir.Type]) -> tuple[list[ir.Value], list[Val]]:
    """Appends arguments of `types`. Returns the old ones, which `_drop_old_arguments` removes later, and the new."""
    block = walk.body_of(function)
    return list(block.arguments), [Val(block.add_argument(type_, function.location)) for type_ in types]


def _drop_old_arguments(function: ir.Operation, values: Sequence[Val], results: list[ir.Type]) -> None:
    block = walk.body_of(function)
    for value in values:
        block.arguments[0].replace_all_uses_with(value.value)
        block.erase_argument(0)
    walk.set_signature(function, block.arguments.types, results)
    if "arg_attrs" in function.attributes:
        del function.attributes["arg_attrs"]


def _take_captures_from_memory(kernel: ir.Operation) -> None:
    with ir.InsertionPoint.at_block_begin(walk.body_of(kernel)), kernel.location:
        old, (captures, *numbers) = _replace_arguments(kernel, [emit.pointer(), emit.integer(64), emit.integer(64)])
        values = [_load(captures, number, argument.type) for number, argument in enumerate(old[:-2])]
        _drop_old_arguments(kernel, [*values, *map(emit.as_index, numbers)], [])
    _make_internal(kernel)


def _make_internal(function: ir.Operation) -> None:
    function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")


class _Entry:
    def __init__(self, function: ir.Operation, symbols: dict[str, ir.Operation]) -> None:
        self.function, self.symbols = function, symbols
        self.calls = walk.find(function, ["func.call"])
        self.old, (self.context, self.arguments, self.results) = _replace_arguments(function, [emit.pointer()] * 3)
        with ir.InsertionPoint.at_block_begin(walk.body_of(function)):
            self.outgoing = lowlevel.stack(max((len(call.operands) for call in self.calls), default=0))

    def convert(self) -> None:
        function = self.function
        with ir.InsertionPoint.at_block_begin(walk.body_of(function)):
            values = [self._argument(number, argument.type) for number, argument in enumerate(self.old)]
            _drop_old_arguments(function, values, [emit.integer(32)])
        if walk.is_public(function):
            function.attributes["sym_name"] = ir.StringAttr.get(abi.entry_name(function.attributes["sym_name"].value))
        else:
            _make_internal(function)
        for terminator in walk.find(function, ["func.return"]):
            with ir.InsertionPoint(terminator):
                _store_all([Val(value) for value in terminator.operands], self.results)
                emit.create("func.return", [emit.const(emit.integer(32), abi.OK)])
            terminator.erase()
        for call in self.calls:
            with ir.InsertionPoint(call), call.location:
                if (results := self._lowered_call(call, [Val(value) for value in call.operands])) is not None:
                    walk.replace(call, *(result.value for result in results))

    def _argument(self, number: int, type_: ir.Type) -> Val:
        if isinstance(type_, ir.RankedTensorType | ir.UnrankedTensorType):
            raise IRError.at(self.function, "must be bufferized before sw-to-llvm")
        # A buffer's slot points to its data pointer, such as the one inside a NumPy array object.
        is_indirect = isinstance(type_, ir.MemRefType) and walk.is_public(self.function)
        return (
            _load(lowlevel.load(self.arguments, number, "p"), 0, type_)
            if is_indirect
            else _load(self.arguments, number, type_)
        )

    def _service(self, field: ContextField, *arguments: Val | int, result: str = "") -> list[Val]:
        return lowlevel.call_address(lowlevel.load(self.context, field, "p"), self.context, *arguments, result=result)

    def _lowered_call(self, call: ir.Operation, operands: list[Val]) -> list[Val] | None:
        name = call.attributes["callee"].value
        attributes = self.symbols[name].attributes
        if name == abi.FAIL:
            _store_all(operands[1:], self.results)
            emit.call(abi.EXIT, [(operands[0] + 1).convert("arith.trunci", emit.integer(32))])
        elif name == abi.WORKERS:
            return [emit.as_index(lowlevel.load(self.context, ContextField.WORKERS))]
        elif name == abi.CONTEXT:
            return [self.context]
        elif name == abi.POLL:
            _exit_if(self._service(ContextField.POLL, result="w")[0].ne(0), abi.CANCELLED)
        elif name == abi.RESERVE:
            (address,) = self._service(ContextField.RESERVE, *operands, result="p")
            _exit_if(emit.op("llvm.ptrtoint", [address], emit.integer(64)).eq(0), abi.OUT_OF_MEMORY)
            return [buffer_at(address, call.result.type)]
        elif CALLBACK in attributes:
            _store_all([_widened(operand) for operand in operands], self.outgoing)
            (status,) = self._service(ContextField.CALLBACK, attributes[CALLBACK].value, self.outgoing, result="w")
            _exit_if(status.ne(0), abi.CALLBACK_RAISED)
        elif NATIVE in attributes:
            _call_native(call, *operands)
        elif SUBROUTINE in attributes:
            _store_all(operands, self.outgoing)
            (status,) = emit.call(name, [self.context, self.outgoing, self.results], [emit.integer(32)])
            emit.if_else(status.ne(0), lambda: emit.call(abi.EXIT, [status]))
        elif KERNEL in attributes:
            _store_all(operands[1:], self.outgoing)
            self._launch(attributes[KERNEL], operands[0], attributes[MIN_SHARED].value)
        else:
            return None
        return []

    def _launch(self, kernel: ir.Attribute, tasks: Val, min_shared: int) -> None:
        def shared() -> None:
            signature = self.symbols[kernel.value].attributes["function_type"].value
            address = _converted(emit.op("func.constant", [], signature, value=kernel), emit.pointer())
            self._service(ContextField.PARALLEL_FOR, address, self.outgoing, tasks)

        def run(task: Val | int) -> list[Val]:
            return emit.call(kernel.value, [self.outgoing, lowlevel.word(task), lowlevel.word(0)])

        def alone() -> None:
            emit.for_loop(0, tasks, 1, [], run)

        # Each branch splits a block, at a cost that grows with the function.
        if (count := walk.constant_int(tasks.value)) is None:
            emit.if_else(tasks >= min_shared, shared, alone)
        elif count == 1:
            run(0)
        else:
            (shared if count >= min_shared else alone)()


def _call_native(call: ir.Operation, *operands: Val) -> None:
    types = [str(operand.type) for operand in operands]
    letter = {"memref<?xf64>": "d", "memref<?xi64>": "i"}.get(types[-1]) if len(types) > 1 else None
    if letter is None or types[0] != "i64" or not {*types} <= {"i64", "f64", "memref<?xf64>", "memref<?xi64>"}:
        raise IRError.at(call, "must take an i64 address, i64 or f64 arguments, and a buffer of either for the result")
    address, *arguments, cell = operands
    arguments = [_address_of(argument) if is_buffer(argument.value) else argument for argument in arguments]
    (result,) = lowlevel.call_address(address.convert("llvm.inttoptr", emit.pointer()), *arguments, result=letter)
    emit.create("memref.store", [result, cell, emit.as_index(0)])


def _widened(value: Val) -> Val:
    if isinstance(value.type, ir.FloatType) and value.type.width < 64:
        return value.convert("arith.extf", ir.F64Type.get())
    if isinstance(value.type, ir.IntegerType) and value.type.width < 64:
        return value.convert("arith.extui" if value.type.width == 1 else "arith.extsi", emit.integer(64))
    return value


def _exit_if(condition: Val, status: int) -> None:
    emit.if_else(condition, lambda: emit.call(abi.EXIT, [emit.const(emit.integer(32), status)]))
