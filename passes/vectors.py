"""Builds the `vector` ops that the CPU's vectorizers and sorting routines share."""

from collections.abc import Sequence

import numpy as np
from mlir import ir

from . import emit
from .emit import Val


def splat(scalar: Val, count: int) -> Val:
    return emit.op("vector.broadcast", [scalar], ir.VectorType.get([count], scalar.type))


def iota(count: int, bits: int = 64) -> Val:
    """The constant vector 0, 1, ..., count - 1."""
    type_ = ir.VectorType.get([count], emit.integer(bits))
    numbers = ir.DenseElementsAttr.get(np.arange(count, dtype=f"i{bits // 8}"), type=type_)
    return emit.op("arith.constant", [], type_, value=numbers)


def shuffle(a: Val, b: Val, picks: Sequence[int]) -> Val:
    result = ir.VectorType.get([len(picks)], a.type.element_type)
    return emit.op("vector.shuffle", [a, b], result, mask=ir.DenseI64ArrayAttr.get(list(picks)))


def extract(vector: Val, lane: int) -> Val:
    position = ir.DenseI64ArrayAttr.get([lane])
    return emit.op("vector.extract", [vector], vector.type.element_type, static_position=position)


def as_bits(mask: Val, min_width: int = 64) -> Val:
    """An integer with one bit for each lane, zero-extended to at least `min_width` bits."""
    bits = emit.op("llvm.bitcast", [mask], emit.integer(mask.type.shape[0]))
    return bits.convert("arith.extui", emit.integer(min_width)) if bits.type.width < min_width else bits


def any_lane(mask: Val) -> Val:
    return as_bits(mask, min_width=1).ne(0)


def all_lanes(mask: Val) -> Val:
    return as_bits(mask, min_width=1).eq(-1)
