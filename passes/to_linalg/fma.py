"""Chooses the multiplications that may be fused into the additions that use them, which skips one rounding."""

import math

import numpy as np
from mlir import ir

from ...dialects.builder import checked_type
from ..walk import is_tensor, users

# Discontinuous ops: a rounding difference in an operand can change the result by far more than a rounding.
_DISCONTINUOUS = {
    f"sw.{name}" for name in ("compare", "floor", "ceil", "trunc", "rint", "rem", "sort", "argsort", "bitcast")
}
# These match NumPy bit for bit.
_EXACT = {f"sw.{name}" for name in ("add", "sub", "mul", "div", "sqrt", "neg", "abs", "min", "max", "select", "cast")}
_EXACT |= {f"sw.{name}" for name in ("copysign", "broadcast", "reshape", "transpose", "slice", "gather")}
# NumPy sums fewer elements than this sequentially, as we do.
_MIN_PAIRWISE_ELEMENTS = 8


def fusible_products(ops: list[ir.Operation]) -> set[ir.Value]:
    """The fusible results of `sw.mul` among `ops`, which are in program order.

    A multiplication that a discontinuous op depends on is not fusible, as in `(0.299 * r + 0.587 * g).astype(int)`.
    """
    must_be_exact: set[ir.Value] = set()
    products = set()
    for op in reversed(ops):
        if _is_discontinuous(op) or (_is_exact(op) and op.result in must_be_exact):
            must_be_exact.update(op.operands)
        elif op.name == "sw.mul" and _is_only_summed(op):
            products.add(op.result)
    return products


def _is_discontinuous(op: ir.Operation) -> bool:
    return op.name in _DISCONTINUOUS or (op.name == "sw.cast" and checked_type(op.result).dtype.kind in "biu")


def _is_exact(op: ir.Operation) -> bool:
    if op.name != "sw.reduce":
        return op.name in _EXACT
    lengths = [op.operands[0].type.shape[axis.value] for axis in op.attributes["axes"]]
    return op.attributes["kind"].value != "add" or (
        min(lengths, default=0) >= 0 and math.prod(lengths) < _MIN_PAIRWISE_ELEMENTS
    )


def _is_only_summed(product: ir.Operation) -> bool:
    if not is_tensor(product.result) or checked_type(product.result).dtype not in (np.float32, np.float64):
        return False
    user, *others = users(product.result) or [product]
    is_sum = user.name == "sw.reduce" and user.attributes["kind"].value == "add"
    # In `a * b - c * d`, equal products must cancel, so both are rounded.
    producers = [getattr(operand.owner, "name", "") for operand in user.operands]
    is_term = user.name == "sw.add" or (user.name == "sw.sub" and producers != ["sw.mul"] * 2)
    return not others and (is_term or is_sum) and user.block == product.block
