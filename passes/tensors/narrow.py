"""Lets a matmul read bfloat16 or int8 operands without widening them, on a CPU that has an instruction for that."""

from dataclasses import dataclass

import numpy as np
from mlir import ir

from ...dialects.types import bfloat16
from ..base import Pass
from ..nests import cost
from ..nests import expr as ex
from ..nests.expr import Expr, Rewriter
from ..nests.reader import GENERIC, nests_in_order, read_nest
from ..nests.scalar_ops import cast
from ..nests.writer import write_nest
from ..target import find_target
from ..walk import find, functions, producer, remove_unused


@dataclass(frozen=True)
class Narrow(Pass):
    """Make a matmul read bfloat16 or int8 operands directly, not 32-bit copies, if the target can multiply them."""

    name = "sw-narrow"
    cpu: str = ""

    def run(self, module: ir.Module) -> None:
        if not find_target(self.cpu).has_dot_products:
            return
        # Quick filter: sw-to-linalg widens bf16 with `arith.shli`, and int8 with `arith.extsi`.
        for function in (each for each in functions(module) if find(each, ["arith.shli", "arith.extsi"])):
            with ex.rewriting():
                for op in [
                    op for op in nests_in_order(function) if op.results and find(op, ["math.fma", "arith.muli"])
                ]:
                    _narrow(op)
            remove_unused(function)


def _narrow(op: ir.Operation) -> None:
    nest = read_nest(op)
    if (matmul := cost.find_contraction(nest)) is None:
        return
    factors = {load: _unwidened(load) for load in (matmul.left, matmul.right)}
    if all(factors.values()):
        with ir.InsertionPoint(op):
            write_nest(nest.rewritten(Rewriter(factors.get)))
        ex.discard(*nest.ops)


def _unwidened(load: Expr) -> Expr | None:
    """If `load` reads a 32-bit copy of a narrow tensor, an equal expression that reads the original."""
    op = producer(load.payload.value)
    if op is None or op.name != GENERIC or len(op.results) != 1:
        return None
    nest = read_nest(op)
    sources = [source for source in nest.loads if source.type in ("i8", "i16") and source.payload.is_tensor]
    if len(sources) != 1 or nest.reduced or nest.stores[0].indices != ex.dims(nest.rank):
        return None
    bits = ex.binding(dict(enumerate(load.sizes)))(sources[0])
    if bits.type == "i8":
        is_cast = nest.stores[0].value is ex.op("arith.extsi", sources[0], type_="i32")
        return ex.op("arith.extsi", bits, type_="i32") if is_cast else None
    if nest.stores[0].value is not cast(sources[0], bfloat16(), np.dtype(np.float32)):
        return None
    return ex.op("arith.extf", ex.op("arith.bitcast", bits, type_="bf16"), type_="f32")
