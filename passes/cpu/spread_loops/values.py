"""Emits expressions: as vectors if they differ between the lanes, and else as scalars."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence

from mlir import ir

from ... import emit, lowlevel
from ...analysis.polynomial import Size, collect, sorted_terms
from ...emit import Val
from ...nests import expr as ex
from ...nests.cost import TRANSCENDENTAL
from ...nests.expr import Expr
from ...nests.scalar_ops import attributes_of
from ...target import Target
from ...vectors import any_lane, splat
from .costs import DIVISIONS
from .lanes import LanePlan
from .simplify import FITS, unguarded
from .tree import FETCH

_EXACT_IN_FLOATS = 1 << 52  # Integers below this divide exactly as doubles.
_MAX_SAFE_PRODUCT = 2.0**63 - 2.0**14  # If a product in doubles is below this, the integer product fits in i64.


def likely(condition: Val, truth: bool = True) -> Val:
    return emit.op("llvm.intr.expect", [condition, emit.const(condition.type, truth)])


class Values:
    """Emits and caches expressions. `outside` maps a value from before the loop.

    A vector is valid only under the `mask` that was current when it was emitted.
    """

    mask: Val
    # The mask of the leading lanes that have an iteration in this step, and their number.
    step_mask: Val
    active: Val

    def __init__(self, target: Target, outside: Callable[[ir.Value], Val] = Val) -> None:
        self.target, self.outside = target, outside
        self.known: ChainMap[Hashable, Val] = ChainMap()
        self.lanes: LanePlan | None = None

    @contextlib.contextmanager
    def scope(self, mask: Val | None = None) -> Iterator[None]:
        outside, self.known = self.known, self.known.new_child()
        if mask is not None:
            outer_mask, self.mask = getattr(self, "mask", mask), mask
        yield
        self.known = outside
        if mask is not None:
            self.mask = outer_mask

    def bind(self, variables: Sequence[Expr], values: Sequence[Val]) -> None:
        self.known.update(zip(variables, values, strict=True))

    def varies(self, *exprs: Expr) -> bool:
        return self.lanes is not None and self.lanes.varies(*exprs)

    def type_of(self, expr: Expr) -> ir.Type:
        element = ex.mlir_type(expr.type)
        return ir.VectorType.get([self.lanes.count], element) if self.lanes and self.varies(expr) else element

    def __call__(self, expr: Expr) -> Val:
        if (value := self.known.get(expr)) is None:
            value = self.known[expr] = self._computed(expr)
        return value

    def wide(self, expr: Expr) -> Val:
        assert self.lanes is not None
        if self.varies(expr):
            return self(expr)
        if (value := self.known.get(("wide", expr))) is None:
            if expr.name == "const":
                value = emit.const(ir.VectorType.get([self.lanes.count], ex.mlir_type(expr.type)), expr.payload)
            else:
                value = splat(self(expr), self.lanes.count)
            self.known["wide", expr] = value
        return value

    def like(self, variable: Expr, expr: Expr) -> Val:
        """`expr` in the form of `variable`: a vector if that varies by lane, and otherwise a scalar."""
        return self.wide(expr) if self.varies(variable) else self(expr)

    def size(self, size: Size) -> Val:
        return self(ex.index(size))

    def _computed(self, expr: Expr) -> Val:
        match expr.name:
            case "const":
                return emit.const(ex.mlir_type(expr.type), expr.payload)
            case "outer":
                return lowlevel.word(self.outside(expr.payload))
            case "index":
                return self(_expanded(expr.sizes[0], self.lanes.varying if self.lanes else 0))
            case "quotient":
                return self(ex.op("arith.divui", *map(ex.index, expr.sizes)))
        if expr.name == FETCH:
            return self._fetch(expr)
        if expr.name == FITS:
            return self._fits(expr.args[0])
        if not self.varies(expr):
            return self._applied(expr, [self(arg) for arg in expr.args])
        operands = [self.wide(arg) for arg in expr.args]
        if expr.name in TRANSCENDENTAL or expr.name == "arith.remf":
            # Idle lanes hold 1, which sends no function down its slow path.
            pairs = zip(expr.args, operands, strict=True)
            operands = [each if arg.name == "const" else emit.select(self.mask, each, 1) for arg, each in pairs]
        return self._applied(expr, operands)

    def _fetch(self, expr: Expr) -> Val:
        (is_safe, index), type_ = map(self, expr.args), self.type_of(expr)

        def load() -> list[Val]:
            return [emit.op("memref.load", [expr.payload, emit.as_index(index)], type_)]

        return emit.if_else(is_safe, load, lambda: [emit.const(type_, 0)], [type_])[0]

    def _applied(self, expr: Expr, operands: list[Val]) -> Val:
        if expr.name in DIVISIONS:
            return self._divided(expr, *operands)
        return emit.op(expr.name, operands, self.type_of(expr), **attributes_of(expr))

    def _divided(self, expr: Expr, x: Val, y: Val) -> Val:
        """Divides without trapping: an inactive lane, or a guard before the loop, may divide where Python would not."""
        divisor, bits = expr.args[1], ex.bit_width(expr.type)
        if not _never_traps(divisor):
            traps = y.eq(0) | (y.eq(-1) & x.eq(-(2 ** (bits - 1)))) if expr.name.endswith("si") else y.eq(0)
            y = emit.select(traps, 1, y)
        is_easy = divisor.name == "const" and (bits < 64 or divisor.payload.bit_count() == 1)
        if is_easy or bits > 64 or not self.varies(expr) or not self.target.masks_bytes:
            return emit.op(expr.name, [x, y])

        def through_floats() -> list[Val]:
            sign, double = expr.name[-2], ir.F64Type.get()
            ratio = x.convert(f"arith.{sign}itofp", double) / y.convert(f"arith.{sign}itofp", double)
            quotient = ratio.convert(f"arith.fpto{sign}i", ex.mlir_type(expr.type))
            return [quotient if "div" in expr.name else x - quotient * y]

        if bits < 64:
            return through_floats()[0]
        shift = _EXACT_IN_FLOATS * expr.name.endswith("si")
        is_large = ((x + shift) | (y + shift)).compare("uge", 2 * _EXACT_IN_FLOATS)
        is_small = likely(~any_lane(is_large & self.mask))
        return emit.if_else(is_small, through_floats, lambda: [emit.op(expr.name, [x, y])], [x.type])[0]

    def _fits(self, operation: Expr) -> Val:
        """Tests that the op does not overflow. It may fail near the limit, and then the original loop decides."""
        x, y, result = (self.like(operation, each) for each in (*operation.args, operation))
        if operation.name != "arith.muli":
            return ((x ^ result) & (y ^ result) if operation.name == "arith.addi" else (x ^ y) & (x ^ result)) >= 0
        for factor, other in zip(operation.args, (y, x), strict=True):
            if factor.name == "const":
                limit = (2**63 - 1) // max(2, abs(factor.payload))
                return (other + limit).compare("ule", 2 * limit)
        x, y = (each.convert("arith.sitofp", ir.F64Type.get()) for each in (x, y))
        return emit.op("math.absf", [x * y]) < _MAX_SAFE_PRODUCT


def _never_traps(divisor: Expr) -> bool:
    return divisor.payload not in (0, -1) if divisor.name == "const" else unguarded(divisor) is not divisor


def _expanded(size: Size, varying: int) -> Expr:
    """Expands the outermost op of a polynomial. The most invariant terms are summed first, so LLVM can hoist them."""

    def pace(term: tuple[tuple[Expr, ...], int]) -> tuple[bool, int]:
        variables = ex.dims_of(collect([term]))
        return bool(variables & varying), variables.bit_length()

    *others, (monomial, factor) = sorted(sorted_terms(size), key=pace)
    if others:
        return ex.op("arith.addi", ex.index(collect(others)), ex.index(collect([(monomial, factor)])))
    *slower, fastest = sorted(monomial, key=lambda atom: (bool(atom.dims & varying), atom.dims))
    rest = tuple(sorted(slower, key=lambda atom: atom.order))
    return ex.op("arith.muli", ex.index(collect([(rest, factor)])), fastest)
