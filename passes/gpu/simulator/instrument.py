"""Replaces GPU-only ops. A kernel whose threads synchronise becomes an LLVM coroutine, with one fiber per thread."""

import re
from collections.abc import Sequence

from mlir import ir

from ....dialects import IRError
from ....runtime.cuda.abi import SHARED_BYTES, Machine
from ... import emit, lowlevel
from ...emit import Val
from ...lowlevel import type_of, word
from ...nests import expr as ex
from ...nests.emitter import ScalarEmitter
from ...nests.scalar_ops import narrowed_to
from ...walk import body_of, find, nested_ops, ops_in, replace
from ..kernels import FAST_EXP2
from . import warps
from .checks import GLOBAL, SHARED, shared_address
from .state import State

_REGISTERS = {"nvvm.read.ptx.sreg.tid.x": Machine.THREAD, "nvvm.read.ptx.sreg.ctaid.x": Machine.BLOCK}
# Which operand is the address.
_ACCESSES = {"llvm.load": 0, "llvm.store": 1, "llvm.atomicrmw": 0, "llvm.cmpxchg": 0}
_BARRIER = "nvvm.barrier0"
_WAITING = (_BARRIER, "nvvm.shfl.sync", "nvvm.ldmatrix", "nvvm.mma.sync")
_FRAME_ALIGNMENT = 64


def _bytes_of(type_: ir.Type) -> int:
    """The size in bytes of a scalar type, or of a vector or array of scalars."""
    *counts, bits = map(int, re.findall(r"\d+", str(type_)))
    return (counts[0] if counts else 1) * bits // 8


def _flag(value: bool) -> Val:
    return emit.const(type_of("b"), value)


def _as_word(value: Val) -> Val:
    if value.type == type_of("w"):
        return value.convert("arith.extui", type_of("i"))
    if str(value.type).startswith("!llvm.ptr"):
        return value.convert("llvm.ptrtoint", type_of("i"))
    return _as_word(emit.op("llvm.bitcast", [value], type_of("w")))


def _struct(values: Sequence[Val], type_: ir.Type) -> Val:
    result = emit.op("llvm.mlir.zero", [], type_)
    for number, value in enumerate(values):
        result = emit.op("llvm.insertvalue", [result, value], position=ir.DenseI64ArrayAttr.get([number]))
    return result


def _end_block_by(op: ir.Operation, target: ir.Block) -> None:
    """Put a branch in the place of the terminator `op`."""
    ir.Operation.create("llvm.br", successors=[target], ip=ir.InsertionPoint(op))
    op.erase()


class Instrumenter:
    def __init__(self, module: ir.Module) -> None:
        self._module = module

    def run(self, ops: list[ir.Operation]) -> None:
        arrays = {op.attributes["sym_name"].value: op for op in ops if op.name == "llvm.mlir.global"}
        for kernel in (op for op in ops if "nvvm.kernel" in op.attributes):
            with kernel.location:
                _place_shared_arrays(kernel, arrays)
                _instrument(kernel)
                self._export(kernel)
        for array in arrays.values():
            array.erase()

    def _export(self, kernel: ir.Operation) -> None:
        name, types = kernel.attributes["sym_name"].value, list(body_of(kernel).arguments.types)
        for key in [key for key in kernel.attributes if key.startswith(("nvvm.", "gpu."))]:
            del kernel.attributes[key]
        kernel.attributes["sym_name"] = emit.attribute(inner := f"{name}_thread")
        kernel.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")

        def start(slots: Val) -> None:
            lowlevel.call(inner, *(emit.op("llvm.load", [lowlevel.at(slots, k)], each) for k, each in enumerate(types)))

        with ir.InsertionPoint(self._module.body):
            lowlevel.define(name, "p", start)


def _place_shared_arrays(kernel: ir.Operation, arrays: dict[str, ir.Operation]) -> None:
    addresses: dict[str, int] = {}
    used = 0
    for op in find(kernel, ["llvm.mlir.addressof"]):
        if (name := op.attributes["global_name"].value) not in addresses:
            length = _bytes_of(arrays[name].attributes["global_type"].value)
            addresses[name], used = shared_address(used, length), used + length + -length % 16
        with ir.InsertionPoint(op):
            replace(op, word(addresses[name]).convert("llvm.inttoptr", op.result.type).value)
    if used > SHARED_BYTES:
        raise IRError.at(kernel, f"needs {used} bytes of shared memory, and a block has {SHARED_BYTES}")


def _instrument(kernel: ir.Operation) -> None:
    ops = nested_ops(kernel)[1:]
    waiting = [op for op in ops if op.name in _WAITING]
    for op in ops:
        with ir.InsertionPoint(op):
            if op.name in _ACCESSES:
                _check_access(op)
            elif op.name in _REGISTERS:
                replace(op, State()[_REGISTERS[op.name]].convert("arith.trunci", op.result.type).value)
            elif op.name == "llvm.fptrunc" and isinstance(op.result.type, ir.BF16Type):
                replace(op, _as_bfloat16(op.operands[0]))
            elif op.name == "llvm.call_intrinsic" and op.attributes["intrin"].value == FAST_EXP2:
                op.attributes["intrin"] = emit.attribute("llvm.exp2")
            elif op.name.startswith("nvvm.") and op.name not in (*_WAITING, "nvvm.exit"):
                raise IRError.at(op, "is not simulated")
    for op in find(kernel, ["nvvm.exit"]):
        for rest in reversed(ops_in(block := op.block)[ops_in(block).index(op) :]):
            rest.erase()
        with ir.InsertionPoint(block):
            emit.create("llvm.return")
    if waiting:
        fiber = _Fiber(kernel)
        # From the last, so that splitting blocks moves each op once.
        for number, op in reversed(list(enumerate(waiting, 1))):
            _wait(fiber, op, 2 * number + (op.name == _BARRIER))


def _as_bfloat16(value: ir.Value) -> ir.Value:
    """A CPU's own conversion would flush subnormals."""
    with ex.rewriting():
        bits = ScalarEmitter().scalar(narrowed_to(ex.outer(value), "i16"))
    return emit.op("llvm.bitcast", [bits], ir.BF16Type.get()).value


def _check_access(op: ir.Operation) -> None:
    number, writes = _ACCESSES[op.name], op.name != "llvm.load"
    address = Val(op.operands[number])
    size = _bytes_of(op.operands[1 - number].type if writes else op.result.type)
    arguments = _as_word(address), size, op.attributes["alignment"].value if "alignment" in op.attributes else size
    if address.type == emit.pointer():
        op.operands[number] = lowlevel.call(GLOBAL, *arguments, result="p").value
    else:
        op.operands[number] = lowlevel.call(SHARED, *arguments, _flag(writes), result="p").value


class _Fiber:
    def __init__(self, kernel: ir.Operation) -> None:
        kernel.attributes["passthrough"] = emit.attribute(["presplitcoroutine"])
        token, returns = ir.Type.parse("!llvm.token"), find(kernel, ["llvm.return"])
        with ir.InsertionPoint.at_block_begin(body_of(kernel)):
            state, null, self._none = State(), lowlevel.null(), emit.op("llvm.mlir.none", [], token)
            thread, size = state[Machine.THREAD], emit.op("llvm.intr.coro.size", [], type_of("i"))
            identity = emit.op(
                "llvm.intr.coro.id", [emit.const(type_of("w"), _FRAME_ALIGNMENT), null, null, null], token
            )
            frame = state.address(Machine.FRAMES) + thread * (size + _FRAME_ALIGNMENT - 1 & -_FRAME_ALIGNMENT)
            handle = emit.op("llvm.intr.coro.begin", [identity, frame.convert("llvm.inttoptr", null.type)], null.type)
            state[thread + Machine.FIBERS] = handle
        self._exit = kernel.regions[0].blocks.append()
        with ir.InsertionPoint(self._exit):
            emit.op("llvm.intr.coro.end", [handle, _flag(False), self._none], type_of("b"))
            emit.create("llvm.return")
        for op in returns:
            _end_block_by(op, self._exit)

    def suspend_before(self, op: ir.Operation, place: int) -> None:
        block, ops = op.block, ops_in(op.block)
        rest = block.create_after()
        for moved in ops[ops.index(op) :]:
            rest.append(moved)
        with ir.InsertionPoint(block):
            state = State()
            state[state[Machine.THREAD] + Machine.WAITS_AT] = place
            is_resumed = emit.op("llvm.intr.coro.suspend", [self._none, _flag(False)], emit.integer(8)).eq(0)
            sizes = {"operandSegmentSizes": emit.segments(1, 0, 0)}
            ir.Operation.create("llvm.cond_br", [], [is_resumed.value], sizes, [rest, self._exit])


def _wait(fiber: _Fiber, op: ir.Operation, place: int) -> None:
    operands = [Val(operand) for operand in op.operands]
    posted = {"nvvm.shfl.sync": operands[1:2], "nvvm.ldmatrix": operands, "nvvm.mma.sync": operands[:6]}
    with ir.InsertionPoint(op):
        if op.name in posted:
            box = lowlevel.call(warps.BOX, result="p")
            for number, operand in enumerate(posted[op.name]):
                lowlevel.store(_as_word(operand), box, number)
    fiber.suspend_before(op, place)
    with ir.InsertionPoint(op):
        replace(op, *[_outcome(op, operands).value for _ in op.results])


def _outcome(op: ir.Operation, operands: Sequence[Val]) -> Val:
    def says(attribute: str, *words: str) -> bool:
        return attribute in op.attributes and any(word in str(op.attributes[attribute]) for word in words)

    if op.name == "nvvm.shfl.sync" and says("kind", "bfly", "up") and op.result.type == type_of("w"):
        return lowlevel.call(warps.SHUFFLE, operands[2], _flag(says("kind", "up")), result="w")
    if op.name == "nvvm.ldmatrix" and (count := op.attributes["num"].value) > 1:
        transposes = _flag(says("layout", "col"))
        return _struct(
            [lowlevel.call(warps.LOAD_MATRIX, k, transposes, result="w") for k in range(count)], op.result.type
        )
    if op.name == "nvvm.mma.sync" and says("shape", "m = 16, n = 8, k = 16") and len(operands) == 10:
        is_bfloat16 = _flag(says("multiplicandAPtxType", "bf16"))
        sums = [lowlevel.call(warps.MULTIPLY, k, c, is_bfloat16, result="f") for k, c in enumerate(operands[6:])]
        return _struct(sums, op.result.type)
    raise IRError.at(op, "is not simulated in this form")
