"""The pass that generates the math functions that kernels call, so that the PTX needs no library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from ...dialects.attributes import ALWAYS, LIBM
from .. import emit
from ..base import Pass
from ..emit import Val
from ..vector_math.expand import FUNCTIONS, INLINE, call_libm
from ..vector_math.floats import constant_in
from ..vector_math.powers import is_simple_exponent, simple_power
from ..walk import body_of, find, replace
from .kernels import kernel_modules
from .libm import RARE, WHOLE
from .points import lanes_of, vector_of


@dataclass(frozen=True)
class ExpandDeviceMath(Pass):
    """Replace transcendental ops and float remainders by calls of generated functions."""

    name = "sw-gpu-expand-math"

    def run(self, module: ir.Module) -> None:
        for kernels in kernel_modules(module):
            _Library(kernels).expand(kernels)
        # The host uses the same code, so that a scalar has the value that it would have in a kernel.
        host = _Library(module.operation)
        for op in find(module.operation, FUNCTIONS):
            if LIBM not in op.attributes and op.name != "arith.remf":
                host.replace(op)
            elif LIBM in op.attributes and op.attributes[LIBM].value == ALWAYS:
                with ir.InsertionPoint(op), op.location:
                    replace(op, call_libm(module, op.name, [Val(operand) for operand in op.operands]).value)


class _Library:
    def __init__(self, holder: ir.Operation) -> None:
        self._body, self._defined = body_of(holder), set[str]()

    def expand(self, root: ir.Operation) -> None:
        for op in find(root, FUNCTIONS):
            self.replace(op)

    def replace(self, op: ir.Operation) -> None:
        name, operands = op.name, [Val(operand) for operand in op.operands]
        with ir.InsertionPoint(op), op.location:
            exponent = constant_in(operands[1]) if name == "math.powf" else None
            if exponent is not None and is_simple_exponent(exponent, has_fma=True):
                result = simple_power(operands[0], exponent)
            else:
                result = self._call(name, operands, WHOLE.get(name) or (lambda *each: self._inline(name, each)))
            replace(op, result.value)

    def _inline(self, name: str, operands: Sequence[Val]) -> Val:
        result = INLINE[name](*(vector_of([operand]) for operand in operands))
        if isinstance(result, Val):
            return lanes_of(result)[0]
        (value,), (is_rare,) = map(lanes_of, result)
        return emit.if_else(
            is_rare, lambda: [self._call(name, operands, RARE[name], is_rare=True)], lambda: [value], [value.type]
        )[0]

    def _call(self, name: str, operands: Sequence[Val], body: Callable[..., Val], is_rare: bool = False) -> Val:
        types = [operand.type for operand in operands]
        symbol = f"stepwell_{'rare_' * is_rare}{name.partition('.')[2]}_{types[0]}"
        if symbol not in self._defined:
            self._defined.add(symbol)
            hints = ["cold", "noinline"] if is_rare else ["inlinehint"]
            with ir.InsertionPoint(self._body):
                function = emit.function(symbol, types, types[:1], private=True, passthrough=hints)
            function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
            with ir.InsertionPoint(block := emit.new_block(function, 0, types)):
                emit.create("func.return", [body(*map(Val, block.arguments))])
            self.expand(function)
        return emit.call(symbol, operands, types[:1])[0]
