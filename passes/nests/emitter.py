"""Emits expressions as scalar ops."""

import contextlib
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence

from mlir import ir

from .. import emit
from ..analysis.polynomial import Size, collect, sorted_terms
from ..emit import Val
from . import expr as ex
from .expr import Expr
from .scalar_ops import attributes_of

# Used instead of a location in a `with`, to keep the current one.
HERE = contextlib.nullcontext()


class ScalarEmitter:
    """Emits each expression once per scope. Callers may put values for leaves, such as loop indices, in `known`."""

    def __init__(self) -> None:
        self.known: ChainMap[Hashable, Val] = ChainMap()

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Wraps the emission of a region, so that code after the region does not reuse its values."""
        outside, self.known = self.known, self.known.new_child()
        try:
            yield
        finally:
            self.known = outside

    def scalar(self, expr: Expr) -> Val:
        if (value := self.known.get(expr)) is None:
            with expr.location or HERE:
                value = self.known[expr] = self._scalar(expr)
        return value

    def _scalar(self, expr: Expr) -> Val:
        match expr.name:
            case "const":
                return emit.const(ex.mlir_type(expr.type), expr.payload)
            case "outer" if not isinstance(expr.payload.type, ir.IndexType):
                return Val(expr.payload)
            case "outer" | "dim" | "index" | "quotient":
                return self.size(ex.as_size(expr)).convert("arith.index_cast", emit.integer(64))
            case "load":
                name = "tensor.extract" if expr.payload.is_tensor else "memref.load"
                return emit.op(name, [expr.payload.value, *map(self.size, expr.sizes)], ex.mlir_type(expr.type))
        return self.apply(expr, [self.scalar(arg) for arg in expr.args], ex.mlir_type(expr.type))

    def apply(self, expr: Expr, operands: Sequence[Val], result: ir.Type) -> Val:
        return emit.op(expr.name, operands, result, **attributes_of(expr))

    def size(self, size: Size) -> Val:
        """A polynomial, as an `index`. Older atoms are summed first, which leaves LLVM the most to hoist."""
        key = ("size", size)
        if (value := self.known.get(key)) is None:
            value = self.known[key] = self._size(size)
        return value

    def _size(self, size: Size) -> Val:
        if isinstance(size, int):
            return emit.as_index(size)
        *others, (monomial, factor) = sorted_terms(size)
        if others:
            return self.size(collect(others)) + self.size(collect([(monomial, factor)]))
        if factor != 1:
            return self.size(collect([(monomial, 1)])) * self.size(factor)
        if len(monomial) > 1:
            return self.size(collect([(monomial[:-1], 1)])) * self.size(collect([(monomial[-1:], 1)]))
        return self._atom(monomial[0])

    def _atom(self, atom: Expr) -> Val:
        if atom.name == "dim":
            return emit.op("linalg.index", [], emit.index(), dim=atom.payload)
        if atom.name == "quotient":
            numerator, divisor = atom.sizes
            # The divisor is 0 only if the loop is empty, but this division may be hoisted out of the loop.
            return emit.op("arith.divui", [self.size(numerator), self.size(ex.greatest(divisor, 1))])
        return emit.as_index(Val(atom.payload) if atom.name == "outer" else self.scalar(atom))

    def store(self, value: Val, place: Expr) -> None:
        emit.create("memref.store", [value, place.payload.value, *map(self.size, place.sizes)])
