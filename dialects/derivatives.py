"""Markers around ops that are to be differentiated. `--sw-grad` replaces them with the derivative's ops.

`level` is the transform's nesting depth: 1 for the outermost `grad` or `vmap`.
"""

from .elementwise import FLOATS
from .primitive import Effect, Param, common_shape, primitive, require, require_kind, require_same_dtype
from .types import BOOL, ArrayType, BufferType, Extent

BEGIN, TRACK, END = "sw.begin_grad", "sw.track", "sw.end_grad"
SEED, GRADIENT = REVERSE_MARKERS = ("sw.seed", "sw.gradient")
PUSH, EXTENT, TANGENT = FORWARD_MARKERS = ("sw.push", "sw.extent", "sw.tangent")
MARKERS = (BEGIN, TRACK, *REVERSE_MARKERS, *FORWARD_MARKERS, END)
# A call with its own backward rule: its arguments enter the rule, its results leave it, and an `scf.if` on the rule
# that follows has the backward ops. The innermost gradient that the arguments vary in takes the rule.
RULE, ENTER, LEAVE, COTANGENT, PULL = RULE_OPS = ("sw.rule", "sw.enter", "sw.leave", "sw.cotangent", "sw.pull")
# These have the value of their first operand, and only say how to differentiate it.
SURROGATE, SLOPE, ROOT = ANNOTATIONS = ("sw.surrogate", "sw.slope", "sw.root")


@primitive(effect=Effect.WRITES, level=Param.INT)
def begin_grad(level: int) -> None:
    """The ops from here to the matching `sw.end_grad` in this block are differentiated."""


@primitive("x", effect=Effect.ALLOCATES, level=Param.INT)
def track(x: ArrayType, level: int) -> ArrayType:
    """x, as a new independent variable that gradients can be taken with respect to."""
    require_kind(x, FLOATS)
    return x


@primitive("result", "cotangent", effect=Effect.WRITES, level=Param.INT)
def seed(result: ArrayType, cotangent: ArrayType, level: int) -> None:
    """Adds `sum(result * cotangent)` to the function that is differentiated."""
    require_same_dtype(result, cotangent)
    require_kind(result, FLOATS)
    common_shape(result, cotangent)


@primitive("tracked", effect=Effect.READS, level=Param.INT)
def gradient(tracked: ArrayType, level: int) -> ArrayType:
    """The gradient with respect to the result of a `sw.track`. It must come after every `sw.seed`."""
    return tracked


@primitive("tracked", "tangent", effect=Effect.WRITES, level=Param.INT)
def push(tracked: ArrayType, tangent: ArrayType, level: int) -> None:
    """In forward mode, gives the result of a `sw.track` its tangent. It must come before any other use of that."""
    require_same_dtype(tracked, tangent)
    require_kind(tracked, FLOATS)
    common_shape(tracked, tangent)


@primitive("buffer", effect=Effect.WRITES, level=Param.INT, size=Param.INDEX)
def extent(buffer: BufferType, level: int, size: Extent) -> None:
    """In forward mode, gives the length of a buffer that was made before the `sw.begin_grad`, as was that length."""


@primitive("x", effect=Effect.READS, level=Param.INT)
def tangent(x: ArrayType, level: int) -> ArrayType:
    """The derivative of x along the tangents that were pushed."""
    require_kind(x, FLOATS)
    return x


@primitive(effect=Effect.WRITES, level=Param.INT)
def end_grad(level: int) -> None:
    """Closes the `sw.begin_grad` of the same level."""


@primitive(effect=Effect.ALLOCATES, checkpoint=Param.FLAG)
def rule(checkpoint: bool = False) -> ArrayType:
    """False. It names a backward rule: the body of an `scf.if` on it takes the place of the reverse of the ops between
    `sw.enter` and `sw.leave`. The rule of a `checkpoint` is only another way to the same derivative.
    """
    return ArrayType((), BOOL)


def _passing(x: ArrayType, rule: ArrayType) -> ArrayType:
    require_kind(x, FLOATS)
    require(rule.dtype == BOOL and not rule.rank, "takes the result of a sw.rule")
    return x


@primitive("x", "rule", effect=Effect.ALLOCATES)
def enter(x: ArrayType, rule: ArrayType) -> ArrayType:
    """x, as an argument of the call that has this backward rule."""
    return _passing(x, rule)


@primitive("x", "rule", effect=Effect.ALLOCATES)
def leave(x: ArrayType, rule: ArrayType) -> ArrayType:
    """x, as a result of the call that has this backward rule."""
    return _passing(x, rule)


@primitive("x", effect=Effect.READS)
def cotangent(x: ArrayType) -> ArrayType:
    """In a backward rule, the cotangent of the result of a `sw.leave`."""
    return x


@primitive("argument", "cotangent", effect=Effect.WRITES)
def pull(argument: ArrayType, cotangent: ArrayType) -> None:
    """In a backward rule, adds to the cotangent of the operand of a `sw.enter`, which is given by its result."""
    require_same_dtype(argument, cotangent)
    common_shape(argument, cotangent)


@primitive("x", "formula", elementwise=True)
def surrogate(x: ArrayType, formula: ArrayType) -> ArrayType:
    """The value of x with the derivatives of `formula`, for an x that is computed by bit tricks or special cases."""
    require_same_dtype(x, formula)
    require_kind(x, FLOATS)
    return ArrayType(common_shape(x, formula), x.dtype)


@primitive("x", "derivative", elementwise=True)
def slope(x: ArrayType, derivative: ArrayType) -> ArrayType:
    """The value of x, with `derivative` as its derivative with respect to x. Inside the formula of a `sw.surrogate`,
    it states a gradient that the user supplied.
    """
    require_same_dtype(x, derivative)
    require_kind(x, FLOATS)
    return ArrayType(common_shape(x, derivative), x.dtype)


@primitive("x", "square", elementwise=True)
def root(x: ArrayType, square: ArrayType) -> ArrayType:
    """The value and derivatives of x, a length. Its product with itself has the derivatives of `square`, which is
    smooth where the length is 0.
    """
    require_same_dtype(x, square)
    require_kind(x, FLOATS)
    return ArrayType(common_shape(x, square), x.dtype)
