"""The derivative of each pure primitive, as a map from its result's cotangent `g` to an operand's.

An outer gradient differentiates these formulas, so their own derivatives must not cancel, overflow or underflow either.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from mlir import ir

from ....dialects import IRError, decode
from ....dialects.builder import checked_type
from ....dialects.derivatives import ROOT, SLOPE, SURROGATE
from ....dialects.types import is_bfloat16
from ...folding import constant_of
from ...walk import producer
from ..terms import Shape, Size, Term, apply, coordinates, item, where
from .masks import Cotangent


class Step:
    """One op of the forward sweep. Its values are fetched only if a rule asks, since each may cost a tape."""

    def __init__(self, op: ir.Operation, fetch: Callable[[ir.Value], Term], shape: Callable[[ir.Value], Shape]) -> None:
        self.op, self.fetch, self._shape = op, fetch, shape
        self.operands, self._params = decode(op)

    x = cached_property(lambda self: self.fetch(self.operands[0]))
    y = cached_property(lambda self: self.fetch(self.operands[1]))
    out = cached_property(lambda self: self.fetch(self.op.result))

    @property
    def x_shape(self) -> Shape:
        return self._shape(self.operands[0])

    def __getitem__(self, name: str) -> Any:
        return self._fetched(self._params[name])

    def _fetched(self, param: Any) -> Any:
        if isinstance(param, tuple):
            return tuple(map(self._fetched, param))
        return self.fetch(param) if isinstance(param, ir.Value) else param


Rule = Callable[[Term, Any], Term]

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


def _same(g: Term, s: Step) -> Term:
    return g


def _sign(x: Term) -> Term:
    return apply("copysign", 1, x)


def _by_base(g: Term, s: Step) -> Term:
    # x**0 is flat even at 0.
    return g * (s.y * apply("pow", s.x, where(s.y.eq(0) & s.x.eq(0), 1, s.y - 1)))


def _by_exponent(g: Term, s: Step) -> Term:
    # 0**y is flat for a positive y. Up to y = 1, that slope is itself infinitely steep in x.
    is_flat = s.x.eq(0) & (s.y > 0)
    slope = s.out * apply("log", where(is_flat, 1, s.x))
    return g * apply("surrogate", slope, where(is_flat & (s.y <= 1), apply("slope", s.x, -math.inf), slope))


def _scale_of(magnitude: Term) -> Term:
    """A finite scale that keeps squares in range. It cancels, so it needs no derivative."""
    return apply("surrogate", apply("min", magnitude, np.finfo(magnitude.dtype).max), 0)


def _over_squared_length(g: Term, side: Term, s: Step) -> Term:
    scale = _scale_of(apply("max", abs(s.x), abs(s.y)))
    x, y = s.x / scale, s.y / scale
    return g * (side / scale / (x * x + y * y) / scale)


def _one_plus_square(x: Term) -> tuple[Term, Term]:
    """`(1 + x**2) * r**2`, which does not overflow, and `r`."""
    r = 1 / _scale_of(apply("max", abs(x), 1))
    scaled = x * r
    return scaled * scaled + r * r, r


def _atan(g: Term, s: Step) -> Term:
    total, r = _one_plus_square(s.x)
    return g * r / total * r


def _asinh(g: Term, s: Step) -> Term:
    total, r = _one_plus_square(s.x)
    return g * r / apply("sqrt", total)


def _one_minus_square(x: Term) -> Term:
    # The product is accurate near 1, but its derivative cancels near 0.
    return apply("surrogate", (1 - x) * (1 + x), -(x * x))


def _tanh(g: Term, s: Step) -> Term:
    # 1 - tanh(x)**2 cancels in the tails. This form does not, but its derivative does near 0.
    decay = apply("exp", abs(s.x) * -2)
    slope = decay * 4 / ((1 + decay) * (1 + decay))
    return g * apply("surrogate", slope, apply("slope", s.x, apply("tanh", s.x) * slope * -2))


def _erf_slope(x: Term) -> Term:
    return apply("exp", -(x * x)) * _TWO_OVER_ROOT_PI


def _cast(g: Term, s: Step) -> Term:
    if is_bfloat16(source := checked_type(s.operands[0]).dtype):
        raise IRError((s.op.location, "bfloat16 has no arithmetic, and so no derivative"))
    return g.cast(source)


def _broadcast(g: Cotangent, s: Step) -> Cotangent:
    shape = s.x_shape
    kept = [axis for axis, size in zip(s["axes"], shape, strict=True) if size != 1]
    total = g.summed([axis for axis in range(g.term.rank) if axis not in kept])
    return total if len(kept) == len(shape) else total.moved(lambda term: term.reshape(shape))


def attaining(s: Step) -> tuple[Term, Term]:
    """Which elements a maximum or a minimum is, and how many they are."""
    shape, axes = s.x_shape, s["axes"]
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    # Recompute the extremum, so that it equals one of these elements even if they were recomputed too.
    attains = s.x.eq(s.x.reduce(s["kind"], axes).broadcast(shape, kept)) | s.x.ne(s.x)
    return attains, attains.cast(s.x.dtype).reduce("add", axes)


def _reduce(g: Cotangent, s: Step) -> Cotangent:
    shape, axes = s.x_shape, s["axes"]
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if s["kind"] == "add":
        return g.moved(lambda term: term.broadcast(shape, kept))
    attains, count = attaining(s)
    share = Cotangent(g.term / count, g.used)
    return share.moved(lambda term: term.broadcast(shape, kept)).only(attains)


def _flipped(x: Term, axis: int) -> Term:
    starts: list[Size] = [size - 1 if k == axis else 0 for k, size in enumerate(x.shape)]
    steps = tuple(-1 if k == axis else 1 for k in range(x.rank))
    return apply("slice", x, shape=x.shape, starts=tuple(starts), steps=steps)


def _scan(g: Cotangent, s: Step) -> Cotangent:
    def backward(x: Term, kind: str) -> Term:
        return _flipped(apply("scan", _flipped(x, s["axis"]), kind=kind, axis=s["axis"]), s["axis"])

    return Cotangent(backward(g.term, "add"), None if g.used is None else backward(g.used, "or"))


def _extremum(g: Cotangent, x: Term, y: Term) -> Cotangent:
    """The cotangent of the operand that is chosen if `x > y`."""
    return Cotangent(where(x > y, g.term, where(x >= y, g.term * 0.5, 0)), g.used_and(~(x < y)))


def _used_lines(used: Term, position: int, shape: Shape) -> Term:
    """Which rows (for operand 0) or columns of a matmul's result are used, broadcast to `shape`."""
    across = used.rank - 1 - position
    return used.reduce("or", [across]).broadcast(shape, [axis for axis in range(used.rank) if axis != across])


def _matmul(position: int, g: Cotangent, s: Step, other: Term | None = None) -> Cotangent:
    other = _transposed((s.x if position else s.y) if other is None else other)
    term = apply("matmul", other, g.term) if position else apply("matmul", g.term, other)
    return Cotangent(term, None if g.used is None else _used_lines(g.used, position, term.shape))


def _transposed(matrices: Term) -> Term:
    return matrices.transpose([*range(matrices.rank - 2), matrices.rank - 1, matrices.rank - 2])


def _fft(position: int, g: Cotangent, s: Step) -> Cotangent:
    """The transpose of a transform is the backward one."""
    real, imag = (item(g.term, k) for k in range(2))
    term = item(apply("fft", imag, real, axes=s["axes"]), 1 - position)
    if g.used is None:
        return Cotangent(term)
    kept = [axis for axis in range(term.rank) if axis not in s["axes"]]
    return Cotangent(term, g.used.reduce("or", [0, *(axis + 1 for axis in s["axes"])]).broadcast(term.shape, kept))


def inverse(permutation: tuple[int, ...]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


# One rule for each operand, or None for one that the result does not vary with. These scale each element by a slope.
_SCALING: dict[str, tuple[Rule | None, ...]] = {
    "sw.neg": (lambda g, s: -g,),
    "sw.abs": (lambda g, s: g * _sign(s.x),),
    "sw.sqrt": (lambda g, s: g / (s.out + s.out),),
    "sw.add": (_same, _same),
    "sw.sub": (_same, lambda g, s: -g),
    "sw.mul": (lambda g, s: g * s.y, lambda g, s: g * s.x),
    "sw.fma": (lambda g, s: g * s.y, lambda g, s: g * s.x, _same),
    "sw.div": (lambda g, s: g / s.y, lambda g, s: -(g / s.y * s.out)),
    "sw.rem": (_same, lambda g, s: -(g * apply("rint", (s.x - s.out) / s.y))),
    "sw.copysign": (lambda g, s: g * (_sign(s.x) * _sign(s.y)), None),
    "sw.pow": (_by_base, _by_exponent),
    "sw.atan2": (lambda g, s: _over_squared_length(g, s.y, s), lambda g, s: -_over_squared_length(g, s.x, s)),
    "sw.exp": (lambda g, s: g * s.out,),
    "sw.exp2": (lambda g, s: g * (s.out * math.log(2)),),
    "sw.expm1": (lambda g, s: g * apply("exp", s.x),),
    "sw.log": (lambda g, s: g / s.x,),
    "sw.log2": (lambda g, s: g * math.log2(math.e) / s.x,),
    "sw.log10": (lambda g, s: g * math.log10(math.e) / s.x,),
    "sw.log1p": (lambda g, s: g / (s.x + 1),),
    "sw.cbrt": (lambda g, s: g / (s.out * s.out * 3),),
    "sw.sin": (lambda g, s: g * apply("cos", s.x),),
    "sw.cos": (lambda g, s: -(g * apply("sin", s.x)),),
    "sw.tan": (lambda g, s: g * (s.out * s.out + 1),),
    "sw.asin": (lambda g, s: g / apply("sqrt", _one_minus_square(s.x)),),
    "sw.acos": (lambda g, s: -(g / apply("sqrt", _one_minus_square(s.x))),),
    "sw.atan": (_atan,),
    "sw.sinh": (lambda g, s: g * apply("cosh", s.x),),
    "sw.cosh": (lambda g, s: g * apply("sinh", s.x),),
    "sw.tanh": (_tanh,),
    "sw.asinh": (_asinh,),
    "sw.acosh": (lambda g, s: g / (apply("sqrt", s.x - 1) * apply("sqrt", s.x + 1)),),
    "sw.atanh": (lambda g, s: g / _one_minus_square(s.x),),
    "sw.erf": (lambda g, s: g * _erf_slope(s.x),),
    "sw.erfc": (lambda g, s: -(g * _erf_slope(s.x)),),
    "sw.cast": (_cast,),
    SURROGATE: (None, _same),
    SLOPE: (lambda g, s: g * s.y, None),
    ROOT: (_same, None),
}
# These choose, move or combine elements, and so change the mask.
_ROUTING: dict[str, tuple[Callable[[Cotangent, Step], Cotangent] | None, ...]] = {
    "sw.max": (lambda g, s: _extremum(g, s.x, s.y), lambda g, s: _extremum(g, s.y, s.x)),
    "sw.min": (lambda g, s: _extremum(g, s.y, s.x), lambda g, s: _extremum(g, s.x, s.y)),
    "sw.select": (None, lambda g, s: g.only(s.x), lambda g, s: g.only(~s.x)),
    "sw.broadcast": (_broadcast,),
    "sw.reshape": (lambda g, s: g.moved(lambda term: term.reshape(s.x_shape)),),
    "sw.transpose": (lambda g, s: g.moved(lambda term: term.transpose(inverse(s["permutation"]))),),
    "sw.reduce": (_reduce,),
    "sw.scan": (_scan,),
    "sw.fft": (partial(_fft, 0), partial(_fft, 1)),
    "sw.matmul": (partial(_matmul, 0), partial(_matmul, 1)),
}
RULES: dict[str, tuple[object, ...]] = {**_SCALING, **_ROUTING}

# These ops move data. `Sweep` adds their operand's cotangent into memory, or passes it on unchanged.
MOVES = {"sw.slice", "sw.gather", "sw.sort", "sw.partition", "sw.read", "sw.write", "sw.scatter", "sw.bitcast"}
# These have a zero derivative: rounding, booleans, counts, indices, and ops without a float operand.
FLAT = {f"sw.{name}" for name in ("floor", "ceil", "trunc", "rint", "compare", "overflows", "popcount", "argsort")}
FLAT |= {"sw.argpartition", "sw.nonzero", "sw.constant", "sw.iota", "sw.alloc", "sw.check"}
# These have no derivative. Their operands vary with a float only if they hold its bits.
ON_BITS = {f"sw.{name}" for name in ("and", "or", "xor", "shl", "shr")}

# The factors by which these ops scale a cotangent are finite.
_FINITE_SLOPE = {"sw.neg", "sw.abs", "sw.add", "sw.sub", "sw.copysign", "sw.cast", SURROGATE, ROOT}


def differentiable_operands(op: ir.Operation) -> list[int]:
    """The positions of the operands that the result of a primitive varies with."""
    if op.name == "sw.cast":
        source, target = (checked_type(value).dtype for value in (op.operands[0], op.result))
        return [0] if (source.kind in "biu") == (target.kind in "biu") else []
    if op.name in RULES:
        return [position for position, rule in enumerate(RULES[op.name]) if rule is not None]
    return [0] if op.name in MOVES else [0, 1] if op.name in ON_BITS else []


def may_be_steep(op: ir.Operation) -> bool:
    """Whether `op` scales its cotangent by a slope that may be infinite or NaN."""
    if op.name not in _SCALING or op.name in _FINITE_SLOPE:
        return False
    factors = list(op.operands)[op.name == "sw.div" :] if op.name in ("sw.mul", "sw.div") else []
    return not any(factor is not None and 0 < abs(float(factor)) < math.inf for factor in map(constant_of, factors))


def operand_cotangent(step: Step, position: int, g: Cotangent) -> Cotangent:
    """The cotangent of one operand, given the result's cotangent `g`."""
    if step.op.name in _ROUTING:
        route = _ROUTING[step.op.name][position]
        assert route is not None
        return route(g, step)
    rule = _SCALING[step.op.name][position]
    assert rule is not None
    return Cotangent(rule(g.raw, step), g.used, g.is_clean and not may_be_steep(step.op))


def masked_matmul_cotangent(step: Step, position: int, g: Cotangent) -> Cotangent:
    """The matmul rule for a result with whole rows or columns unused, whose NaNs must not reach the cotangent."""
    assert g.used is not None
    other = step.x if position else step.y
    return _matmul(position, g, step, where(_used_lines(g.used, 1 - position, other.shape), other, 0))


def no_rule(op: ir.Operation) -> IRError:
    what = "a call back into NumPy" if op.name == "func.call" else f"'{op.name}'"
    return IRError((op.location, f"{what} has no derivative, and this one takes a differentiated value"))


def float_behind_bits(bitcast: ir.Operation) -> ir.Value:
    source = bitcast.operands[0]
    if (
        checked_type(source).dtype.kind != "f"
        and (inner := producer(source)) is not None
        and inner.name == "sw.bitcast"
    ):
        source = inner.operands[0]
    if checked_type(source).dtype.kind != "f":
        raise IRError((bitcast.location, "a float made from the bits of a differentiated value has no derivative"))
    return source


def line_indices(x: Term) -> list[Term]:
    """Each element's indices along all axes but the last."""
    return [coordinates(x.shape, axis) for axis in range(x.rank - 1)]
