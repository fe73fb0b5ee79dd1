"""The derivative of each pure primitive, as a map from its result's cotangent `g` to an operand's."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from mlir import ir

from ....dialects import PRIMITIVES, IRError, decode
from ....dialects.builder import checked_type
from ....dialects.derivatives import SLOPE, SURROGATE
from ....dialects.types import is_bfloat16
from ...folding import constant_of
from .terms import Shape, Size, Term, apply, where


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


def _if_greater(g: Term, x: Term, y: Term) -> Term:
    return where(x > y, g, where(x.eq(y), g * 0.5, 0))


def _by_base(g: Term, s: Step) -> Term:
    # x**0 is flat even at 0.
    return g * (s.y * apply("pow", s.x, where(s.y.eq(0) & s.x.eq(0), 1, s.y - 1)))


def _over_squared_length(g: Term, side: Term, s: Step) -> Term:
    longest = apply("max", abs(s.x), abs(s.y))
    x, y = s.x / longest, s.y / longest
    return g * (side / longest / (x * x + y * y) / longest)


def _erf_slope(x: Term) -> Term:
    return apply("exp", -(x * x)) * _TWO_OVER_ROOT_PI


def _cosine_of_arcsine(x: Term) -> Term:
    return apply("sqrt", (1 - x) * (1 + x))


def _asinh(g: Term, s: Step) -> Term:
    scale = apply("max", abs(s.x), 2)
    x, one = s.x / scale, 1 / scale
    return g / (scale * apply("sqrt", x * x + one * one))


def _cast(g: Term, s: Step) -> Term:
    if is_bfloat16(source := checked_type(s.operands[0]).dtype):
        raise IRError((s.op.location, "bfloat16 has no arithmetic, and so no derivative"))
    return g.cast(source)


def _broadcast(g: Term, s: Step) -> Term:
    shape = s.x_shape
    kept = [axis for axis, size in zip(s["axes"], shape, strict=True) if size != 1]
    total = g.reduce("add", [axis for axis in range(g.rank) if axis not in kept])
    return total if len(kept) == len(shape) else total.reshape(shape)


def _reduce(g: Term, s: Step) -> Term:
    shape, axes = s.x_shape, s["axes"]
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if s["kind"] == "add":
        return g.broadcast(shape, kept)
    # Recompute the extremum, so that it equals one of these elements even if they were recomputed too.
    attains = s.x.eq(s.x.reduce(s["kind"], axes).broadcast(shape, kept)) | s.x.ne(s.x)
    return where(attains, (g / attains.cast(g.dtype).reduce("add", axes)).broadcast(shape, kept), 0)


def _flipped(x: Term, axis: int) -> Term:
    starts: list[Size] = [size - 1 if k == axis else 0 for k, size in enumerate(x.shape)]
    steps = tuple(-1 if k == axis else 1 for k in range(x.rank))
    return apply("slice", x, shape=x.shape, starts=tuple(starts), steps=steps)


def _scan(g: Term, s: Step) -> Term:
    return _flipped(apply("scan", _flipped(g, s["axis"]), kind="add", axis=s["axis"]), s["axis"])


def _transposed(matrices: Term) -> Term:
    return matrices.transpose([*range(matrices.rank - 2), matrices.rank - 1, matrices.rank - 2])


def inverse(permutation: tuple[int, ...]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


# One rule for each operand, or None for one that the result does not vary with.
RULES: dict[str, tuple[Rule | None, ...]] = {
    "sw.neg": (lambda g, s: -g,),
    "sw.abs": (lambda g, s: g * _sign(s.x),),
    "sw.sqrt": (lambda g, s: g / (s.out + s.out),),
    "sw.add": (_same, _same),
    "sw.sub": (_same, lambda g, s: -g),
    "sw.mul": (lambda g, s: g * s.y, lambda g, s: g * s.x),
    "sw.div": (lambda g, s: g / s.y, lambda g, s: -(g / s.y * s.out)),
    "sw.rem": (_same, lambda g, s: -(g * apply("rint", (s.x - s.out) / s.y))),
    "sw.max": (lambda g, s: _if_greater(g, s.x, s.y), lambda g, s: _if_greater(g, s.y, s.x)),
    "sw.min": (lambda g, s: _if_greater(g, s.y, s.x), lambda g, s: _if_greater(g, s.x, s.y)),
    "sw.copysign": (lambda g, s: g * (_sign(s.x) * _sign(s.y)), None),
    "sw.pow": (_by_base, lambda g, s: g * (s.out * apply("log", where(s.x.eq(0), 1, s.x)))),
    "sw.atan2": (lambda g, s: _over_squared_length(g, s.y, s), lambda g, s: -_over_squared_length(g, s.x, s)),
    "sw.exp": (lambda g, s: g * s.out,),
    "sw.exp2": (lambda g, s: g * (s.out * math.log(2)),),
    "sw.expm1": (lambda g, s: g * apply("exp", s.x),),
    "sw.log": (lambda g, s: g / s.x,),
    "sw.log2": (lambda g, s: g / (s.x * math.log(2)),),
    "sw.log10": (lambda g, s: g / (s.x * math.log(10)),),
    "sw.log1p": (lambda g, s: g / (s.x + 1),),
    "sw.cbrt": (lambda g, s: g / (s.out * s.out * 3),),
    "sw.sin": (lambda g, s: g * apply("cos", s.x),),
    "sw.cos": (lambda g, s: -(g * apply("sin", s.x)),),
    "sw.tan": (lambda g, s: g * (s.out * s.out + 1),),
    "sw.asin": (lambda g, s: g / _cosine_of_arcsine(s.x),),
    "sw.acos": (lambda g, s: -(g / _cosine_of_arcsine(s.x)),),
    "sw.atan": (lambda g, s: g / (s.x * s.x + 1),),
    "sw.sinh": (lambda g, s: g * apply("cosh", s.x),),
    "sw.cosh": (lambda g, s: g * apply("sinh", s.x),),
    "sw.tanh": (lambda g, s: g * ((1 - s.out) * (1 + s.out)),),
    "sw.asinh": (_asinh,),
    "sw.acosh": (lambda g, s: g / (apply("sqrt", s.x - 1) * apply("sqrt", s.x + 1)),),
    "sw.atanh": (lambda g, s: g / ((1 - s.x) * (1 + s.x)),),
    "sw.erf": (lambda g, s: g * _erf_slope(s.x),),
    "sw.erfc": (lambda g, s: -(g * _erf_slope(s.x)),),
    "sw.select": (None, lambda g, s: where(s.x, g, 0), lambda g, s: where(s.x, 0, g)),
    "sw.cast": (_cast,),
    SURROGATE: (None, _same),
    SLOPE: (lambda g, s: g * s.y, None),
    "sw.broadcast": (_broadcast,),
    "sw.reshape": (lambda g, s: g.reshape(s.x_shape),),
    "sw.transpose": (lambda g, s: g.transpose(inverse(s["permutation"])),),
    "sw.reduce": (_reduce,),
    "sw.scan": (_scan,),
    "sw.matmul": (lambda g, s: apply("matmul", g, _transposed(s.y)), lambda g, s: apply("matmul", _transposed(s.x), g)),
}

# These ops move data. `Sweep` adds their operand's cotangent into memory, or passes it on unchanged.
MOVES = {"sw.slice", "sw.gather", "sw.sort", "sw.partition", "sw.read", "sw.write", "sw.scatter", "sw.bitcast"}
# These have a zero derivative: rounding, booleans, counts, indices, and ops without a float operand.
FLAT = {f"sw.{name}" for name in ("floor", "ceil", "trunc", "rint", "compare", "overflows", "popcount", "argsort")}
FLAT |= {"sw.argpartition", "sw.nonzero", "sw.constant", "sw.iota", "sw.alloc", "sw.check"}
# These have no derivative. Their operands vary with a float only if they hold its bits.
ON_BITS = {f"sw.{name}" for name in ("and", "or", "xor", "shl", "shr")}

# The factors by which these ops scale a cotangent are finite.
_FINITE_SLOPE = {
    f"sw.{name}" for name in ("neg", "abs", "add", "sub", "max", "min", "copysign", "select", "cast", "surrogate")
}


def differentiable_operands(op: ir.Operation) -> list[int]:
    """The positions of the operands that the result of a primitive varies with."""
    if op.name == "sw.cast":
        source, target = (checked_type(value).dtype for value in (op.operands[0], op.result))
        return [0] if (source.kind in "biu") == (target.kind in "biu") else []
    if op.name in RULES:
        return [position for position, rule in enumerate(RULES[op.name]) if rule is not None]
    return [0] if op.name in MOVES else [0, 1] if op.name in ON_BITS else []


def operand_cotangent(step: Step, position: int, g: Term, has_zeros: bool) -> Term:
    """The cotangent of one operand, given the result's cotangent `g`.

    `has_zeros` says that `g` may be 0 where the result is unused. An infinite slope there must give 0, not NaN.
    """
    name, rule = step.op.name, RULES[step.op.name][position]
    assert rule is not None
    cotangent = rule(g, step)
    if not has_zeros or name in _FINITE_SLOPE or not PRIMITIVES[name].elementwise or _is_scaling(step, position):
        return cotangent
    # Testing `g` alone would hide the slope from a second derivative.
    return where(cotangent.ne(cotangent) & g.eq(0), 0, cotangent)


def masked_matmul_cotangent(step: Step, position: int, g: Term) -> Term:
    """The matmul rule for a result with whole rows or columns masked out, whose NaNs must not reach the cotangent."""
    other, across = (step.x, g.rank - 1) if position else (step.y, g.rank - 2)
    is_used = g.ne(0).reduce("or", [across]).broadcast(other.shape, [k for k in range(g.rank) if k != across])
    other = _transposed(where(is_used | (abs(other) < math.inf), other, 0))
    return apply("matmul", other, g) if position else apply("matmul", g, other)


def _is_scaling(step: Step, position: int) -> bool:
    if step.op.name != "sw.mul" and (step.op.name, position) != ("sw.div", 0):
        return False
    factor = constant_of(step.operands[1 - position])
    return factor is not None and 0 < abs(float(factor)) < math.inf
