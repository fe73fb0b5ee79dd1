"""Lowers `sw` to upstream dialects: a `linalg.generic` for each tensor op that computes, and `arith` for scalars.

Start with the pass in this file. `rules.py` has the lowering of each primitive, and `libm_calls.py` finds the calls
whose last bit matters.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from ...dialects import PRIMITIVES, ArrayType, IRError, decode
from ...dialects.attributes import ALWAYS, IN_SCALAR_CODE
from ...dialects.builder import checked_type
from ...dialects.types import from_mlir
from ..base import Pass
from ..nests import expr as ex
from ..nests import memories
from ..nests.emitter import ScalarEmitter
from ..nests.expr import Memory
from ..nests.scalar_ops import element_name, stored_name
from ..walk import blocks_of, body_of, find, functions, is_tensor, nested_ops, ops_in, set_signature, users
from .libm_calls import calls_that_must_be_exact
from .rules import Elements, Rules


@dataclass(frozen=True)
class ToLinalg(Pass):
    """Lower `sw` ops to linalg on tensors, and to arith and memref for scalars."""

    name = "sw-to-linalg"

    def run(self, module: ir.Module) -> None:
        exact_calls = calls_that_must_be_exact(module)
        for function in functions(module):
            with ex.rewriting():
                _Lowering(module, function, exact_calls.get(function.attributes["sym_name"].value, set())).run()
        for function in ops_in(module.body):
            if function.name == "func.func":
                signature = function.attributes["function_type"].value
                lowered = ([_lowered_type(each) for each in types] for types in (signature.inputs, signature.results))
                set_signature(function, *lowered)


def _lowered_type(type_: ir.Type) -> ir.Type:
    known = from_mlir(type_)
    if known is None:
        return type_
    if not isinstance(type_, ir.ShapedType):
        return ir.Type.parse(element_name(known.dtype))
    return type(type_).get(type_.shape, ir.Type.parse(stored_name(known.dtype)))


def _is_summed_product(op: ir.Operation) -> bool:
    """Whether `op` multiplies floats only for a sum, as in a dot product."""
    if op.name != "sw.mul" or checked_type(op.result).dtype not in (np.float32, np.float64):
        return False
    user, *others = users(op.result) or [op]
    return not others and user.name == "sw.reduce" and user.attributes["kind"].value == "add" and user.block == op.block


class _Lowering:
    def __init__(self, module: ir.Module, function: ir.Operation, exact_calls: set[ir.Value]) -> None:
        self.module, self.function, self.exact_calls = module, function, exact_calls
        self.lowered: dict[ir.Value, Any] = {}

    def run(self) -> None:
        ops = [op for op in nested_ops(self.function) if op.name in PRIMITIVES]
        # Lowering the types loses signedness, so everything that depends on it is read first.
        decoded = [(op, *decode(op)) for op in ops]
        dtypes = [[checked_type(operand).dtype for operand in operands] for _, operands, _ in decoded]
        self.summed_products = {op.result for op in ops if _is_summed_product(op)}
        self._lower_types()
        for (op, operands, params), operand_dtypes in zip(decoded, dtypes, strict=True):
            with ir.InsertionPoint(op), op.location:
                self._lower(op, list(map(self._operand, operands, operand_dtypes)), params)
        for terminator in find(self.function, ["func.return"]):
            self._return_distinct_tensors(terminator)
        ex.discard(*ops)

    def _lower_types(self) -> None:
        for op in (op for op in nested_ops(self.function) if op.name not in PRIMITIVES):
            values = [*op.results, *(argument for block in blocks_of(op) for argument in block.arguments)]
            takes = [] if op.name == "func.return" else list(op.operands)
            if any(self._is_sw_tensor(value) for value in takes) or (
                op.name.startswith("scf.") and any(isinstance(value.type, ir.RankedTensorType) for value in values)
            ):
                raise IRError.at(op, "cannot take the tensors of sw ops; pass scalars and buffers")
            if op != self.function and any(is_tensor(x) and _lowered_type(x.type) != x.type for x in (*takes, *values)):
                raise IRError.at(op, "works on booleans, unsigned integers or bf16; run sw-import first")
            for value in values:
                value.set_type(_lowered_type(value.type))

    @staticmethod
    def _is_sw_tensor(value: ir.Value) -> bool:
        return isinstance(value.type, ir.RankedTensorType) and getattr(value.owner, "name", "") in PRIMITIVES

    def _operand(self, value: ir.Value, dtype: np.dtype) -> Any:
        if value in self.lowered:
            return self.lowered[value]
        if not isinstance(value.type, ir.ShapedType):
            return Elements((), dtype, lambda _: ex.outer(value))
        memory = memories.memory_of(value)
        return Elements.stored_in(memory, dtype) if memory.is_tensor else memory

    def _size(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._size, value))
        if not isinstance(value, ir.Value):
            return value
        return ex.as_size(self.lowered[value].at(())) if value in self.lowered else ex.size_of(value)

    def _lower(self, op: ir.Operation, operands: list[Any], params: dict[str, Any]) -> None:
        primitive, params = PRIMITIVES[op.name], {key: self._size(value) for key, value in params.items()}
        rules = Rules(self.module, op, is_summed_product=any(result in self.summed_products for result in op.results))
        if params.pop("libm", False):
            params["libm"] = ALWAYS if op.result in self.exact_calls else IN_SCALAR_CODE
        if primitive.name == "alloc":
            memory = memories.allocate(ScalarEmitter(), stored_name(params["dtype"]), params["size"])
            op.result.replace_all_uses_with(memory.value)
            self.lowered[op.result] = memory
        elif not primitive.has_result:
            getattr(rules, primitive.name)(*operands, **params)
        else:
            if primitive.name == "read":
                result = ArrayType(params.pop("shape"), checked_type(op.result).dtype)
            else:
                result = primitive.rule(*(ArrayType(x.shape, x.dtype) for x in operands), **params)  # type: ignore[assignment]
                params.pop("shape", None)
            if (lower := rules.elementwise if primitive.elementwise else getattr(rules, primitive.name, None)) is None:
                raise IRError.at(op, "must be expanded before it is lowered to linalg")
            self._define(op.result, lower(*operands, result=result, **params))

    def _define(self, value: ir.Value, elements: Elements) -> None:
        if not elements.shape:
            scalar = ScalarEmitter().scalar(elements.at(())).value
            value.replace_all_uses_with(scalar)
            elements = Elements((), elements.dtype, lambda _: ex.outer(scalar))
        self.lowered[value] = elements

    def _return_distinct_tensors(self, terminator: ir.Operation) -> None:
        returned: set[Memory | None] = {None}
        for number, value in enumerate(list(terminator.operands)):
            if isinstance(value.type, ir.RankedTensorType):
                if from_mlir(value.type) is None:
                    raise IRError.at(terminator, f"cannot return {value.type}, which is not a tensor that sw ops take")
                elements = self._operand(value, checked_type(value).dtype)
                is_own = self._is_sw_tensor(value) and value.owner.name != "sw.constant"
                declared = tuple(n if n >= 0 else m for n, m in zip(value.type.shape, elements.shape, strict=True))
                with ir.InsertionPoint(terminator), value.location:
                    if elements.memory in returned or not is_own or declared != elements.shape:
                        elements = Rules(self.module, terminator).computed(
                            ArrayType(declared, elements.dtype), elements.at
                        )
                returned.add(elements.memory)
                assert elements.memory is not None
                terminator.operands[number] = elements.memory.value
        results = [value.type for value in terminator.operands]
        set_signature(self.function, body_of(self.function).arguments.types, results)
