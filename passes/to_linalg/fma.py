"""Which products may be fused into the sums that use them, and so go unrounded."""

import math

import numpy as np
from mlir import ir

from ...dialects.builder import checked_type
from ..walk import is_tensor, users

# One rounding more or less before these can change a result by far more than a rounding.
_STEPS = {f"sw.{name}" for name in ("compare", "floor", "ceil", "trunc", "rint", "rem", "sort", "argsort", "bitcast")}
# These give the very bits that NumPy gives.
_EXACT = {f"sw.{name}" for name in ("add", "sub", "mul", "div", "sqrt", "neg", "abs", "min", "max", "select", "cast")}
_EXACT |= {f"sw.{name}" for name in ("copysign", "broadcast", "reshape", "transpose", "slice", "gather")}
# NumPy adds fewer elements than this one after another, as we do.
_PAIRWISE = 8


def fusible_products(ops: list[ir.Operation]) -> set[ir.Value]:
    """Among `sw` ops in program order. Not those on which a step depends: `(0.299 * r + 0.587 * g).astype(int)`."""
    decisive: set[ir.Value] = set()
    products = set()
    for op in reversed(ops):
        if _is_step(op) or (_is_exact(op) and op.result in decisive):
            decisive.update(op.operands)
        elif op.name == "sw.mul" and _is_only_summed(op):
            products.add(op.result)
    return products


def _is_step(op: ir.Operation) -> bool:
    return op.name in _STEPS or (op.name == "sw.cast" and checked_type(op.result).dtype.kind in "biu")


def _is_exact(op: ir.Operation) -> bool:
    if op.name != "sw.reduce":
        return op.name in _EXACT
    lengths = [op.operands[0].type.shape[axis.value] for axis in op.attributes["axes"]]
    return op.attributes["kind"].value != "add" or (min(lengths, default=0) >= 0 and math.prod(lengths) < _PAIRWISE)


def _is_only_summed(product: ir.Operation) -> bool:
    if not is_tensor(product.result) or checked_type(product.result).dtype not in (np.float32, np.float64):
        return False
    user, *others = users(product.result) or [product]
    is_sum = user.name == "sw.reduce" and user.attributes["kind"].value == "add"
    # In `a * b - c * d`, equal products must cancel, so both are rounded.
    makers = [getattr(operand.owner, "name", "") for operand in user.operands]
    is_term = user.name == "sw.add" or (user.name == "sw.sub" and makers != ["sw.mul"] * 2)
    return not others and (is_term or is_sum) and user.block == product.block
