"""Verifies the normal form, which docs/passes.md describes: the subset of upstream's dialects that our passes take."""

import itertools

from mlir import ir

from ...dialects import PRIMITIVES, IRError
from ...dialects.calls import PACK
from ...dialects.elementwise import TRANSCENDENTALS
from ..analysis.aliasing import effects_of, is_buffer
from ..nests import expr as ex
from ..nests.memories import flat_type, memory_of
from ..nests.reader import GENERIC, read_nest
from ..walk import blocks_of, body_of, is_tensor, nested_ops, ops_in, producer, users

_ARITH = """
    constant select bitcast index_cast cmpi cmpf negf addf subf mulf divf remf maximumf minimumf addi subi muli divsi
    divui remsi remui maxsi maxui minsi minui andi ori xori shli shrsi shrui extf truncf extsi extui trunci sitofp
    uitofp fptosi
"""
_MATH = "sqrt floor ceil trunc roundeven copysign atan2 absf powf fma ctpop"
_IN_NESTS = frozenset(
    (
        *(f"arith.{name}" for name in _ARITH.split()),
        *(f"math.{name}" for name in (*TRANSCENDENTALS, *_MATH.split())),
        *("linalg.index", "linalg.yield", "tensor.extract", "memref.load", "memref.store"),
    )
)
_TAKE_TENSORS = frozenset(
    (GENERIC, "linalg.fill", "tensor.empty", "tensor.extract", "arith.constant", "func.return", PACK)
)
_AROUND_NESTS = frozenset(
    (
        *(
            f"memref.{name}"
            for name in ("alloc", "alloca", "cast", "reinterpret_cast", "view", "get_global", "atomic_rmw", "prefetch")
        ),
        *(f"scf.{name}" for name in ("for", "while", "if", "yield", "condition", "forall", "forall.in_parallel")),
        *("func.call", "func.constant", "memref.extract_aligned_pointer_as_index"),
    )
)
# Code that uses these is past the passes that read nests, or is a kernel that they leave alone.
_LOW_LEVEL = ("vector.", "llvm.", "gpu.", "nvvm.", "ub.")


def faults(function: ir.Operation) -> list[tuple[ir.Location, str]]:
    """The first place where the function is not in normal form, if there is one."""
    try:
        if len(blocks_of(function)) > 1:
            raise IRError.at(function, "must have one block; write its control flow with scf")
        ops = nested_ops(function)[1:]
        for argument in (each for each in body_of(function).arguments if is_buffer(each)):
            if argument.type != flat_type(argument.type.element_type):
                raise IRError(
                    (argument.location, f"expected a tensor, a flat memref or a view of one, not {argument.type}")
                )
        is_low_level = any(op.name.startswith(_LOW_LEVEL) for op in ops)
        with ex.rewriting():
            for op in (op for op in ops if op.name not in PRIMITIVES):
                _verify(op, is_low_level)
    except IRError as error:
        return list(error.faults)
    return []


def _verify(op: ir.Operation, is_low_level: bool) -> None:
    is_known = op.name in _IN_NESTS or op.name in _TAKE_TENSORS or op.name in _AROUND_NESTS
    is_scalar_code = is_low_level and op.name.startswith((*_LOW_LEVEL, "arith.", "math.")) and op.parent.name != GENERIC
    if not (is_known or is_scalar_code) or "roundingmode" in op.attributes or "unsignedCmp" in op.attributes:
        raise IRError.at(op, "is not in normal form; run sw-import first")
    for value in (*op.operands, *op.results):
        if isinstance(value.type, ir.UnrankedTensorType | ir.UnrankedMemRefType):
            raise IRError.at(op, "needs ranked types")
        if is_tensor(value) and op.name != "func.return":
            _verify_tensor(op, value)
        elif (
            isinstance(value.type, ir.MemRefType)
            and not is_low_level
            and op.name.startswith(("memref.load", "memref.store", "memref.alloc", "scf."))
            and op.name != "memref.alloca"
        ):
            memory_of(value)
    if op.name == GENERIC:
        *fills, _ = read_nest(op).ops
        if fills and not op.results and not {*fills} <= {*fills_before(op)}:
            raise IRError.at(op, "must directly follow the linalg.fill of its result")
    elif op.name == "linalg.fill" and not _starts_a_reduction(op):
        raise IRError.at(op, "must start one reduction")


def fills_before(generic: ir.Operation) -> list[ir.Operation]:
    """The fills that nothing can have overwritten when the op begins, the latest first."""
    ops = ops_in(generic.block)
    earlier = reversed(ops[: ops.index(generic)])
    harmless = itertools.takewhile(lambda op: op.name == "linalg.fill" or not effects_of(op).writes, earlier)
    return [op for op in harmless if op.name == "linalg.fill"]


def _verify_tensor(op: ir.Operation, tensor: ir.Value) -> None:
    source = producer(tensor)
    if op.name not in _TAKE_TENSORS or (source is not None and source.name in PRIMITIVES):
        raise IRError.at(op, "cannot take or give this tensor")
    if op.name == "arith.constant" and not isinstance(op.attributes["value"], ir.DenseElementsAttr):
        raise IRError.at(op, "must have dense elements")
    if not tensor.type.rank or tensor.type.encoding is not None or str(tensor.type.element_type) == "i1":
        raise IRError.at(op, f"cannot work on a {tensor.type}")
    memory_of(tensor)


def _starts_a_reduction(fill: ir.Operation) -> bool:
    readers = [user for user in users(fill.result if fill.results else fill.operands[1]) if user.name == GENERIC]
    return (not fill.results or len(users(fill.result)) == 1) and sum(
        fill in read_nest(each).ops for each in readers
    ) == 1
