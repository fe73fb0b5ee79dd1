"""Builders for the sorting and FFT routines: pointers, loops over i64, and functions that are defined on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from numpy.typing import ArrayLike

from .. import emit, lowlevel
from ..abi import WORKERS
from ..emit import Operand, Val
from ..lowlevel import word
from ..target import Target
from ..vectors import iota, splat
from ..walk import body_of


@dataclass(frozen=True)
class Pointer:
    """The address of integers of `bits` bits."""

    address: Val
    bits: int = 64

    @staticmethod
    def to(buffer: Val) -> "Pointer":
        number = word(emit.op("memref.extract_aligned_pointer_as_index", [buffer], emit.index()))
        return Pointer(emit.op("llvm.inttoptr", [number], emit.pointer()), buffer.type.element_type.width)

    def __add__(self, count: Operand) -> "Pointer":
        return Pointer(lowlevel.at(self.address, count, self.bits), self.bits)

    def __getitem__(self, position: Operand) -> Val:
        return emit.op("llvm.load", [(self + position).address], emit.integer(self.bits))

    def __setitem__(self, position: Operand, element: Operand) -> None:
        (self + position).store(word(element))

    def load(self, lanes: int) -> Val:
        return emit.op("llvm.load", [self.address], vector_of(lanes, self.bits), alignment=self.bits // 8)

    def store(self, value: Val) -> None:
        emit.create("llvm.store", [value, self.address], alignment=self.bits // 8)

    def load_where(self, mask: Val, otherwise: Val) -> Val:
        return emit.op("llvm.intr.masked.load", [self.address, mask, otherwise], otherwise.type, alignment=self._unit())

    def store_where(self, mask: Val, vector: Val) -> None:
        emit.create("llvm.intr.masked.store", [vector, self.address, mask], alignment=self._unit())

    def _unit(self) -> ir.Attribute:
        return ir.IntegerAttr.get(emit.integer(32), self.bits // 8)

    def copy_from(self, source: "Pointer", count: Val) -> None:
        emit.create("llvm.intr.memcpy", [self.address, source.address, count * (self.bits // 8)], isVolatile=False)


def allocated(*blocks: tuple[Operand, int]) -> list[Pointer]:
    """Allocates a block for each `(count, bits)`. Only addresses are taken, so any later allocation may reuse them."""
    buffers = [emit.alloc(emit.integer(bits), count) for count, bits in blocks]
    return list(map(Pointer.to, buffers))


def on_stack(count: Val | int, bits: int) -> Pointer:
    """It lasts until the function returns, so it must not be in a loop."""
    return Pointer(lowlevel.stack((count * bits + 63) >> 6), bits)


def vector_of(lanes: int, bits: int) -> ir.Type:
    return ir.VectorType.get([lanes], emit.integer(bits))


def resized(value: Val, bits: int, extension: str = "arith.extsi") -> Val:
    own = emit.element_of(value.type).width
    return value if own == bits else value.convert(extension if own < bits else "arith.trunci", emit.integer(bits))


def first_lanes(count: Val, lanes: int, bits: int) -> Val:
    """The mask of the first `count` lanes. `count` may be negative or exceed `lanes`, but must fit in `bits` bits."""
    return iota(lanes, bits) < splat(resized(count, bits), lanes)


def popcount(bits: Val) -> Val:
    return emit.op("math.ctpop", [bits])


def bit_length(number: Val) -> Val:
    return 64 - emit.op("math.ctlz", [number])


def unsigned_shift(number: Val, distance: Operand) -> Val:
    return emit.op("arith.shrui", [number, number.lift(distance)])


def either(condition: Val, then: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer(emit.select(condition, then.address, otherwise.address), then.bits)


def each(
    start: Operand, stop: Operand, body: Callable[..., Sequence[Val] | None], *carried: Val, step: int = 1
) -> list[Val]:
    return emit.for_loop(start, stop, step, carried, lambda index, *values: body(word(index), *values))


def in_parallel(tasks: Val, body: Callable[[Val], object], min_shared: int = 2) -> None:
    with ir.InsertionPoint.at_block_terminator(block := body_of(emit.forall(emit.as_index(tasks), min_shared))):
        body(word(Val(block.arguments[0])))


class Routines:
    def __init__(self, module: ir.Module, target: Target) -> None:
        self.module, self.target = module, target

    def _is_new(self, name: str) -> bool:
        return name not in ir.SymbolTable(self.module.operation)

    def call(self, name: str, body: Callable[..., Any], *arguments: Pointer | Val | int, results: int = 0) -> list[Val]:
        """Calls a function that returns `results` words. The first call defines it, with `body` as its builder."""
        values = [each.address if isinstance(each, Pointer) else word(each) for each in arguments]
        types, name = [value.type for value in values], f"stepwell_{name}"
        if self._is_new(name):
            with ir.InsertionPoint(self.module.body):
                linkage = {"llvm.linkage": ir.Attribute.parse("#llvm.linkage<internal>")}
                function = emit.function(name, types, [emit.integer(64)] * results, True, **linkage)
            with ir.InsertionPoint(block := emit.new_block(function, 0, types)):
                pairs = zip(map(Val, block.arguments), arguments, strict=True)
                given = [Pointer(own, like.bits) if isinstance(like, Pointer) else own for own, like in pairs]
                emit.create("func.return", body(*given) or ())
        return emit.call(name, values, [emit.integer(64)] * results)

    def table(self, name: str, rows: Callable[[], ArrayLike]) -> Pointer:
        """The address of a constant table of bytes, which is defined on first use."""
        if self._is_new(name := f"stepwell_{name}"):
            entries = np.array(rows(), np.int8).ravel()
            value = ir.DenseElementsAttr.get(entries, type=emit.integer(8))
            type_ = ir.Type.parse(f"!llvm.array<{entries.size} x i8>")
            marks = {"linkage": ir.Attribute.parse("#llvm.linkage<internal>"), "constant": ir.UnitAttr.get()}
            with ir.InsertionPoint.at_block_begin(self.module.body):
                emit.create(
                    "llvm.mlir.global", regions=1, sym_name=name, global_type=type_, value=value, alignment=64, **marks
                )
        return Pointer(lowlevel.address_of(name), 8)

    def workers(self) -> Val:
        emit.declare_once(self.module, WORKERS, [], [emit.index()])
        return word(emit.call(WORKERS, [], [emit.index()])[0])
