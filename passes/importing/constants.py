"""Constants: numbers, dense elements and resource blobs."""

import math
import re

import numpy as np
from mlir import ir

from ...dialects import RuleError, build
from ...dialects.primitive import require
from ...dialects.types import is_bfloat16
from .. import emit
from ..base import run_upstream
from ..sw.terms import Term, apply, full
from ..walk import find
from .translator import Translator, declared_shape, dtype_of, rule

# A blob is printed in hexadecimal, after four bytes that give its alignment.
_BLOB = re.compile(r': "0x[0-9A-F]{8}([0-9A-F]*)"')


@rule("arith.constant", "index.constant", "index.bool.constant")
def _constant(t: Translator, op: ir.Operation) -> Term:
    return constant(op.attributes["value"], op.result.type)


@rule("ub.poison")
def _poison(t: Translator, op: ir.Operation) -> Term:
    return full([max(size, 0) for size in declared_shape(op.result.type)], 0, dtype_of(op.result.type))


def constant(attribute: ir.Attribute, type_: ir.Type) -> Term:
    shape, dtype = declared_shape(type_), dtype_of(type_)
    if not math.prod(shape):
        return full(shape, 0, dtype)
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr | ir.FloatAttr):
        number = attribute.value
        bits = np.array(number % 2**64, np.uint64) if isinstance(number, int) else np.array(number)
        return Term(build("constant", value=bits.astype(dtype))).broadcast(shape)
    # The bindings can neither read nor make a table of bf16, so it is kept as its bits.
    stored = np.dtype(np.int16) if is_bfloat16(dtype) else dtype
    if isinstance(attribute, ir.DenseElementsAttr):
        elements = np.array(attribute if stored == dtype else _bits(attribute)).astype(stored)
    elif str(attribute).startswith("dense_resource<"):
        elements = _blob(attribute, stored)
        require(elements.size == math.prod(shape), "has a resource of the wrong length")
    else:
        raise RuleError("needs a number, dense elements or a dense resource")
    table = Term(build("constant", value=elements.reshape(shape)), shape)
    return table if stored == dtype else apply("bitcast", table, dtype=dtype)


def _blob(attribute: ir.Attribute, dtype: np.dtype) -> np.ndarray:
    """The bindings give a resource's data only by printing an op that uses it."""
    holder = ir.Module.create()
    holder.operation.attributes["stepwell.data"] = attribute
    if (found := _BLOB.search(holder.operation.get_asm())) is None:
        raise RuleError("has a resource whose data is not in the file")
    data = bytes.fromhex(found[1])
    require(len(data) % dtype.itemsize == 0, "has a resource of the wrong length")
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)


def _bits(table: ir.Attribute) -> ir.Attribute:
    holder, type_ = ir.Module.create(), ir.RankedTensorType.get(table.type.shape, emit.integer(16))
    with ir.InsertionPoint(holder.body):
        function = emit.function("bits", [], [type_])
    with ir.InsertionPoint(emit.new_block(function, 0)):
        value = emit.op("arith.constant", [], table.type, value=table)
        emit.create("func.return", [emit.op("arith.bitcast", [value], type_)])
    run_upstream(holder, "canonicalize")
    return find(holder.operation, ["arith.constant"])[0].attributes["value"]
