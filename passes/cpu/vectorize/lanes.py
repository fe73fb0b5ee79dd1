"""Emits expressions as vectors. Every loop index has been replaced by its value, except the one along the lanes."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from ... import emit
from ...analysis.polynomial import Size, collect, lone_atom, sorted_terms, split
from ...emit import Val
from ...nests import cost
from ...nests import expr as ex
from ...nests.emitter import HERE, ScalarEmitter
from ...nests.expr import Expr
from ...target import LINE_BYTES, Target
from ...vectors import extract, iota, shuffle, splat

LINE_BITS = 8 * LINE_BYTES


@dataclass(frozen=True)
class VectorSlice:
    """`count` lanes along loop `axis`. If `active` is given, only that many leading lanes are enabled."""

    axis: int
    count: int
    active: Size | None = None

    def type(self, element: str) -> ir.Type:
        return ir.VectorType.get([self.count], ex.mlir_type(element))


class LaneEmitter(ScalarEmitter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def apply(self, expr: Expr, operands: Sequence[Val], result: ir.Type) -> Val:
        if expr.name == "math.fma":
            return self.multiply_add(*operands)
        return super().apply(expr, operands, result)

    def multiply_add(self, a: Val, b: Val, c: Val) -> Val:
        return emit.op("math.fma", [a, b, c]) if a.is_float and self.target.has_fma else a * b + c

    def add_product(self, product: Expr, lanes: VectorSlice, total: Val) -> Val:
        a, b = (self.vector(factor, lanes) for factor in product.args)
        return self.multiply_add(a, b, total)

    def vector(self, expr: Expr, lanes: VectorSlice) -> Val:
        is_uniform = not expr.dims >> lanes.axis & 1
        key = (expr, lanes.count if is_uniform else lanes)
        if (value := self.known.get(key)) is None:
            if expr.name == "const":
                value = emit.const(lanes.type(expr.type), expr.payload)
            else:
                with expr.location or HERE:
                    value = splat(self.scalar(expr), lanes.count) if is_uniform else self._varying(expr, lanes)
            self.known[key] = value
        return value

    def _varying(self, expr: Expr, lanes: VectorSlice) -> Val:
        match expr.name:
            case "dim":
                return iota(lanes.count)
            case "index":
                return self._polynomial(expr.sizes[0], lanes)
            case "quotient":
                numerator, divisor = expr.sizes[0], ex.greatest(expr.sizes[1], 1)
                return emit.op("arith.divui", [self._polynomial(each, lanes) for each in (numerator, divisor)])
            case "load":
                return self._load(expr, lanes)
            case "arith.trunci" if cost.is_narrowed_index(expr):
                return self._narrow_progression(expr, lanes)
        return self.apply(expr, [self.vector(arg, lanes) for arg in expr.args], lanes.type(expr.type))

    def _narrow_progression(self, expr: Expr, lanes: VectorSlice) -> Val:
        stride, first = split(ex.as_size(expr.args[0]), lone_atom(ex.dim(lanes.axis)))
        firsts, strides = (self.vector(ex.op(expr.name, ex.index(n), type_=expr.type), lanes) for n in (first, stride))
        return firsts + strides * iota(lanes.count).convert(expr.name, ex.mlir_type(expr.type))

    def _polynomial(self, size: Size, lanes: VectorSlice) -> Val:
        varying = [term for term in sorted_terms(size) if ex.dims_of(collect([term])) >> lanes.axis & 1]
        total = self.vector(ex.index(size - collect(varying)), lanes)
        for monomial, factor in varying:
            term = self.vector(monomial[0], lanes)
            for atom in [*monomial[1:], *[ex.const("i64", factor)] * (factor != 1)]:
                term = term * self.vector(atom, lanes)
            total = total + term
        return total

    def mask(self, lanes: VectorSlice) -> Val:
        if (mask := self.known.get(("mask", lanes))) is None:
            if lanes.active is None:
                mask = emit.const(lanes.type("i1"), 1)
            else:
                active = self.size(ex.least(lanes.active, lanes.count)).convert("arith.index_cast", emit.integer(32))
                mask = iota(lanes.count, 32) < splat(active, lanes.count)
            self.known["mask", lanes] = mask
        return mask

    def line(self, access: Expr, lanes: VectorSlice) -> tuple[Size, Size | None]:
        """The position of the first lane, and the stride between lanes if they are evenly spaced."""
        (position,) = access.sizes
        stride = 1 if lanes.count == 1 else cost.lane_stride(position, lanes.axis, lanes.count)
        return ex.binding({lanes.axis: 0}).size(position), stride

    def _load(self, load: Expr, lanes: VectorSlice) -> Val:
        memory, type_ = load.payload.value, lanes.type(load.type)
        first, stride = self.line(load, lanes)
        if lanes.active is None and stride in (1, -1):
            start = first if stride == 1 else first - (lanes.count - 1)
            loaded = emit.op("vector.load", [memory, self.size(start)], type_)
            return loaded if stride == 1 else shuffle(loaded, loaded, range(lanes.count)[::-1])
        if lanes.active is None and stride is not None:
            elements = [self.scalar(ex.load(load.payload, [first + lane * stride])) for lane in range(lanes.count)]
            return emit.op("vector.from_elements", elements, type_)
        # Idle lanes hold 1, which sends no function down its slow path.
        rest = [self.mask(lanes), emit.const(type_, 1)]
        if stride == 1:
            return emit.op("vector.maskedload", [memory, self.size(first), *rest], type_)
        positions = self._polynomial(load.sizes[0], lanes)
        if lanes.active is None or not any(child.reads for child in load.children):
            return emit.op("vector.gather", [memory, self.size(0), positions, *rest], type_)
        # LLVM would branch on each lane's mask. Idle lanes read the first element instead.
        every = [emit.select(rest[0], positions, 0), self.mask(VectorSlice(lanes.axis, lanes.count)), rest[1]]
        return emit.select(rest[0], emit.op("vector.gather", [memory, self.size(0), *every], type_), rest[1])

    def store_vector(self, value: Val, place: Expr, lanes: VectorSlice) -> None:
        memory, (first, stride) = place.payload.value, self.line(place, lanes)
        if lanes.active is None and stride in (1, -1):
            if stride == -1:
                value, first = shuffle(value, value, range(lanes.count)[::-1]), first - (lanes.count - 1)
            emit.create("vector.store", [value, memory, self.size(first)])
        elif lanes.active is None and stride is not None:
            for lane in range(lanes.count):
                self.store(extract(value, lane), ex.load(place.payload, [first + lane * stride]))
        elif stride == 1:
            emit.create("vector.maskedstore", [memory, self.size(first), self.mask(lanes), value])
        else:
            positions = self._polynomial(place.sizes[0], lanes)
            emit.create("vector.scatter", [memory, self.size(0), positions, self.mask(lanes), value])

    def prefetch(self, load: Expr, level: int) -> None:
        """Into the cache of that `level`."""
        operands = [load.payload.value, self.size(load.sizes[0])]
        hint = ir.IntegerAttr.get(emit.integer(32), 4 - level)
        emit.create("memref.prefetch", operands, isWrite=False, localityHint=hint, isDataCache=True)

    def prefetch_vector(self, load: Expr, lanes: VectorSlice) -> None:
        first, stride = self.line(load, lanes)
        for offset in range(0, lanes.count * (stride == 1), LINE_BITS // ex.bit_width(load.type)):
            self.prefetch(ex.load(load.payload, [first + offset]), level=1)

    def hoist(self, roots: Sequence[Expr], lanes: VectorSlice | None = None) -> None:
        """Emits here what is invariant in the loops still to be opened. Possible aliasing keeps LLVM from doing so."""
        fixed = 0 if lanes is None else 1 << lanes.axis
        for node in ex.nodes(roots, lambda node: bool(node.dims & ~fixed)):
            if not node.dims and node.children and node.name != "index":
                self.scalar(node)
            elif lanes is not None and node.dims == fixed and node.name not in ("dim", "index", "quotient"):
                self.vector(node, lanes)
