"""Reduces `x[mask]` where it lies, with the identity in place of the other elements."""

from dataclasses import dataclass

import numpy as np
from mlir import ir

from ...dialects import decode
from ...dialects.builder import checked_type
from ..analysis.shapes import shape_of
from ..base import Pass
from ..walk import find, is_tensor, producer, replace, users
from .simplify import Simplify
from .terms import Term, apply, lift, where

# These now run on every element, not only on the chosen ones, so they must be cheap, and unable to trap.
_CHEAP = {f"sw.{name}" for name in "add sub mul neg abs min max and or xor compare select cast".split()}  # noqa: SIM905
_MAX_OPS = 24


@dataclass(frozen=True)
class MaskReductions(Pass):
    """Replace a selection by a mask that is only reduced by a reduction under that mask."""

    name = "sw-mask-reductions"

    def run(self, module: ir.Module) -> None:
        found = [(op, reductions) for op in find(module.operation, {"sw.nonzero"}) if (reductions := _reductions(op))]
        for nonzero, reductions in found:
            for op in reductions:
                with ir.InsertionPoint(op), op.location:
                    mask, params = Term.of(nonzero.operands[0]), decode(op)[1]
                    x = _uncompacted(op.operands[0], mask, {})
                    total = where(mask, x, _identity(params["kind"], x.dtype)).reduce(params["kind"], [0])
                replace(op, total.value)
        if found:
            Simplify().run(module)


def _is_splat(value: ir.Value) -> bool:
    return (op := producer(value)) is not None and op.name == "sw.broadcast" and not is_tensor(op.operands[0])


def _reductions(nonzero: ir.Operation) -> list[ir.Operation]:
    """The reductions in which all uses of the positions end, or none if there is another kind of use."""
    gathers = users(nonzero.result)
    shape = shape_of(nonzero.operands[0])
    if not all(
        op.name == "sw.gather" and op.operands[0] != nonzero.result and shape_of(op.operands[0]) == shape
        for op in gathers
    ):
        return []
    compacted, pending, reductions = {op.result for op in gathers}, [*gathers], []
    for op in pending:
        for user in dict.fromkeys(users(op.result)):
            if user.name == "sw.reduce" and checked_type(user.result).dtype.kind in "biuf":
                reductions.append(user)
            elif user.name not in _CHEAP or len(pending) > _MAX_OPS:
                return []
            elif user.result not in compacted:
                compacted.add(user.result)
                pending.append(user)
    operands = (operand for op in pending[len(gathers) :] for operand in op.operands)
    is_closed = all(operand in compacted or _is_splat(operand) for operand in operands)
    return reductions if is_closed and all(op.block == nonzero.block for op in reductions) else []


def _uncompacted(value: ir.Value, mask: Term, known: dict[ir.Value, Term]) -> Term:
    if value not in known:
        op = value.owner.operation
        if op.name == "sw.gather":
            known[value] = Term.of(op.operands[0])
        elif op.name == "sw.broadcast":
            known[value] = Term(op.operands[0]).broadcast(mask.shape)
        else:
            operands, params = decode(op)
            terms = (_uncompacted(operand, mask, known) for operand in operands)
            known[value] = apply(op.name.removeprefix("sw."), *terms, **params)
    return known[value]


def _identity(kind: str, dtype: np.dtype) -> Term:
    if kind not in ("max", "min"):
        return lift(np.array({"mul": 1, "and": -1}.get(kind, 0)).astype(dtype).item(), dtype)
    limits = {"f": (-np.inf, np.inf), "b": (False, True)}.get(dtype.kind) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lift(limits[kind == "min"], dtype)
