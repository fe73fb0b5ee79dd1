"""Products that are smooth at a point where their factors are not.

The chain rule gives NaN for `sqrt(x) * sqrt(x)` at 0, and 0 for `sign(x) * log1p(abs(x))`. Each such product gets a
formula without the singularity. Other factors may come between the two, as in `0.5 * r * r` or `(r / sigma) ** 2`.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mlir import ir

from ....dialects import PRIMITIVES, build, decode
from ....dialects.derivatives import ROOT, SURROGATE
from ...folding import constant_of
from ...walk import nested_ops, producer
from ..terms import Term, apply, where
from .activity import is_float
from .prepare import attach_formula

_ROOTS = ("sw.sqrt", ROOT)
# These commute with squaring.
_REARRANGING = ("sw.broadcast", "sw.reshape", "sw.transpose", "sw.slice", "sw.gather", "sw.cast")


class _Multiple(NamedTuple):
    """A root or a sign, `base`, after some products, quotients and negations: each an op and an operand number."""

    base: ir.Value
    steps: tuple[tuple[ir.Operation, int], ...] = ()

    def of(self, x: Term) -> Term:
        """The same multiple of `x`."""
        for op, position in self.steps:
            operands = [x if k == position else Term.of(operand) for k, operand in enumerate(op.operands)]
            x = apply(op.name.removeprefix("sw."), *operands)
        return x


def smooth_products(ops: Sequence[ir.Operation]) -> None:
    roots: dict[ir.Value, _Multiple] = {}
    signs: dict[ir.Value, _Multiple] = {}
    # For each elementwise function of absolute values, their operands.
    magnitudes: dict[ir.Value, set[ir.Value]] = {}
    for op in [inner for outer in ops for inner in nested_ops(outer)]:
        if op.name not in PRIMITIVES or not op.results or not is_float(op.result):
            continue
        operands = list(op.operands)
        if op.name == "sw.abs":
            magnitudes[op.result] = set(operands)
        elif PRIMITIVES[op.name].elementwise and (found := [magnitudes[x] for x in operands if x in magnitudes]):
            magnitudes[op.result] = set().union(*found)
        if op.name in _ROOTS or (op.name in _REARRANGING and operands[0] in roots and not roots[operands[0]].steps):
            roots[op.result] = _Multiple(op.result)
        elif _side_of_sign(op) is not None:
            signs[op.result] = _Multiple(op.result)
        elif op.name == "sw.pow" and operands[0] in roots:
            attach_formula(op, partial(_power_of_root, op, roots[operands[0]]))
        elif op.name == "sw.mul" and _smooth_product(op, roots, signs, magnitudes):
            continue
        elif op.name in ("sw.mul", "sw.div", "sw.neg"):
            for multiples in (roots, signs):
                for position in range(2 if op.name == "sw.mul" else 1):
                    if (multiple := multiples.get(operands[position])) is not None:
                        multiples[op.result] = _Multiple(multiple.base, (*multiple.steps, (op, position)))


def _smooth_product(
    op: ir.Operation,
    roots: dict[ir.Value, _Multiple],
    signs: dict[ir.Value, _Multiple],
    magnitudes: dict[ir.Value, set[ir.Value]],
) -> bool:
    """Returns whether the product got a formula."""
    a, b = op.operands
    if a in roots and b in roots and roots[a].base == roots[b].base:
        attach_formula(op, partial(_product_of_roots, op, roots[a], roots[b]))
        return True
    for sign, other in ((a, b), (b, a)):
        side = _side_of_sign(signs[sign].base.owner) if sign in signs else None
        if side is not None and side.operands[1] in magnitudes.get(other, ()):
            attach_formula(op, partial(_signed_magnitude, sign, signs[sign], side.result, other))
            return True
    return False


def _side_of_sign(op: ir.Operation) -> ir.Operation | None:
    """The formula of a sign function, which is `copysign(1, x)`. None for any other op."""
    formula = producer(op.operands[1]) if op.name == SURROGATE else None
    is_sign = formula is not None and formula.name == "sw.copysign" and constant_of(formula.operands[0]) == 1
    return formula if is_sign else None


def _signed_magnitude(sign: ir.Value, multiple: _Multiple, side: ir.Value, magnitude: ir.Value) -> Term:
    """Where both factors are 0, the sign is that of the side whose slope `abs` takes."""
    size = Term.of(magnitude)
    return where(size.eq(0), multiple.of(Term.of(side)), Term.of(sign)) * size


def _square(root: ir.Value) -> ir.Value:
    op = root.owner.operation
    if op.name in _ROOTS:
        return op.operands[op.name == ROOT]
    (first, *others), params = decode(op)
    return build(op.name.removeprefix("sw."), _square(first), *others, **params)


def _product_of_roots(op: ir.Operation, a: _Multiple, b: _Multiple) -> Term:
    smooth = a.of(b.of(Term.of(_square(a.base))))
    if a.base.owner.name == ROOT and not a.steps and not b.steps:
        return smooth
    # Away from 0, the square may be negative or out of range.
    return where(Term.of(a.base).eq(0), smooth, Term.of(op.result))


def _power_of_root(op: ir.Operation, x: _Multiple) -> Term:
    exponent = Term.of(op.operands[1])
    smooth = apply("pow", x.of(x.of(Term.of(_square(x.base)))), exponent * 0.5)
    return where(Term.of(x.base).eq(0) & (exponent >= 2), smooth, Term.of(op.result))
