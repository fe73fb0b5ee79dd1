"""Recognises the accumulators of a `linalg.generic` that may be reordered, and builds their reductions and matmuls."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mlir import ir

from ..folding import constant_of
from ..sw.terms import Term, apply, is_number, product, where
from ..walk import producer
from .elementwise import is_unsigned, narrowed, widened
from .spaces import Field, Space

_KINDS = {
    **dict.fromkeys(("arith.addf", "arith.addi", "arith.subf", "arith.subi", "math.fma"), "add"),
    **dict.fromkeys(("arith.mulf", "arith.muli"), "mul"),
    **{f"arith.{kind}i": kind for kind in ("and", "or", "xor")},
    **{f"arith.{kind}{rest}": kind for kind in ("max", "min") for rest in ("imumf", "numf", "si", "ui")},
}
# The ops that accumulate only through one of their operands.
_ACCUMULATING_OPERAND = {"arith.subf": 0, "arith.subi": 0, "math.fma": 2}


class Update(NamedTuple):
    """`op` combines an accumulator with the product of `factors`."""

    op: ir.Operation
    factors: list[ir.Value]


def find_updates(result: ir.Value, accumulator: ir.Value, dependent: Collection[ir.Value]) -> list[Update] | None:
    """The ops that lead from `accumulator` to `result`, if they commute. `dependent` values vary with accumulators."""
    updates: list[Update] = []
    while result != accumulator:
        if (op := producer(result)) is None or op.name not in _KINDS:
            return None
        own = [number for number, operand in enumerate(op.operands) if operand in dependent]
        if len(own) != 1 or own[0] != _ACCUMULATING_OPERAND.get(op.name, own[0]):
            return None
        factors = [operand for operand in op.operands if operand not in dependent]
        source = producer(factors[0])
        is_product = source is not None and source.name in ("arith.mulf", "arith.muli") and source.block == op.block
        if source is not None and is_product and len(factors) == 1 and _KINDS[op.name] == "add":
            factors = list(source.operands)
        updates.append(Update(op, factors))
        result = op.operands[own[0]]
    kinds = {"add" if _KINDS[each.op.name] == "add" else each.op.name for each in updates}
    return updates if len(kinds) <= 1 else None


def accumulate(
    space: Space, start: Field, updates: Sequence[Update], kept: Sequence[int], windows: Collection[int]
) -> Field:
    """Reduces along all loops but `kept`. `windows` are the loops that share an axis of an operand with another."""
    reduced = [k for k in range(len(space.extents)) if k not in kept]
    for op, factors in updates:
        kind, unsigned, dtype = _KINDS[op.name], is_unsigned(op.name), start.term.dtype
        is_bitwise = kind in ("and", "or", "xor")
        initial, *fields = (
            each if is_bitwise else Field(widened(each.term, unsigned), each.loops)
            for each in (start, *map(space.field, factors))
        )
        if op.name.endswith("numf"):
            total = _ignoring_nan(space, kind, initial, fields[0], reduced)
        else:
            matmul = _matmul(space, fields[0], fields[1], reduced, windows) if len(fields) == 2 else None
            total = matmul or _reduced(space, kind, fields, reduced)
            number = constant_of(start.term.value)
            if op.name.startswith("arith.sub") or kind != "add" or number is None or number != 0:
                terms, loops = space.aligned(initial, total)
                total = Field(apply("sub" if op.name.startswith("arith.sub") else kind, *terms), loops)
        start = Field(narrowed(total.term, dtype), total.loops)
    return start


def _reduced(space: Space, kind: str, factors: Sequence[Field], reduced: Sequence[int]) -> Field:
    loops = sorted({*reduced, *(k for factor in factors for k in factor.loops)})
    x, *others = (space.spread(factor, loops) for factor in factors)
    total = (x * others[0] if others else x).reduce(kind, [loops.index(k) for k in reduced])
    return Field(total, tuple(k for k in loops if k not in reduced))


def _ignoring_nan(space: Space, kind: str, start: Field, x: Field, reduced: Sequence[int]) -> Field:
    def replaced(term: Term) -> Term:
        return where(term.eq(term), term, -math.inf if kind == "max" else math.inf)

    best = _reduced(space, kind, [Field(replaced(x.term), x.loops)], reduced)
    any_number = _reduced(space, "or", [Field(x.term.eq(x.term), x.loops)], reduced)
    (initial, total, is_number), loops = space.aligned(start, best, any_number)
    return Field(where(is_number, apply(kind, replaced(initial), total), initial), loops)


def _matmul(space: Space, a: Field, b: Field, reduced: Sequence[int], windows: Collection[int]) -> Field | None:
    """None unless each factor has a loop of its own. A convolution's pixels are the rows."""
    rows, columns = ([k for k in x.loops if k not in y.loops and k not in reduced] for x, y in ((a, b), (b, a)))
    if (
        not rows
        or not columns
        or not reduced
        or any(k not in a.loops or k not in b.loops for k in reduced if not is_number(space.extents[k], 1))
    ):
        return None
    slides = [any(k in windows for k in own) for own in (rows, columns)]
    if (slides[1], rows[-1]) > (slides[0], columns[-1]) if slides[0] == slides[1] else slides[1]:
        a, b, rows, columns = b, a, columns, rows
    batch = [k for k in a.loops if k in b.loops and k not in reduced]
    depth = sorted(reduced, key=lambda k: k not in windows)

    def matrices(x: Field, first: list[int], second: list[int]) -> Term:
        term = space.spread(x, [*batch, *first, *second])
        shape = (*space.shape(batch), product(space.shape(first)), product(space.shape(second)))
        return term if len(first) == len(second) == 1 else term.reshape(shape)

    result, loops = apply("matmul", matrices(a, rows, depth), matrices(b, depth, columns)), (*batch, *rows, *columns)
    result = result if result.rank == len(loops) else result.reshape(space.shape(loops))
    return Field(space.spread(Field(result, loops), sorted(loops)), tuple(sorted(loops)))
