"""Markers around ops that are to be differentiated. `--sw-grad` replaces them by the backward sweep.

`level` is how deep the transform is nested among others, from 1.
"""

from .elementwise import FLOATS
from .primitive import Effect, Param, common_shape, primitive, require_kind, require_same_dtype
from .types import ArrayType

BEGIN, TRACK, SEED, GRADIENT, END = MARKERS = ("sw.begin_grad", "sw.track", "sw.seed", "sw.gradient", "sw.end_grad")
SURROGATE, SLOPE = "sw.surrogate", "sw.slope"


@primitive(effect=Effect.WRITES, level=Param.INT)
def begin_grad(level: int) -> None:
    """The ops from here to the matching `sw.end_grad` in this block are differentiated."""


@primitive("x", effect=Effect.ALLOCATES, level=Param.INT)
def track(x: ArrayType, level: int) -> ArrayType:
    """x, as a variable of its own that a gradient can be taken by."""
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
    """The gradient by the result of a `sw.track`. It follows every `sw.seed`."""
    return tracked


@primitive(effect=Effect.WRITES, level=Param.INT)
def end_grad(level: int) -> None:
    """Ends what `sw.begin_grad` began."""


@primitive("x", "formula", elementwise=True)
def surrogate(x: ArrayType, formula: ArrayType) -> ArrayType:
    """x, with the derivatives of `formula`. It is for an x that is computed from bits, or by special cases."""
    require_same_dtype(x, formula)
    require_kind(x, FLOATS)
    return ArrayType(common_shape(x, formula), x.dtype)


@primitive("x", "derivative", elementwise=True)
def slope(x: ArrayType, derivative: ArrayType) -> ArrayType:
    """x, but with `derivative` as its derivative by x. It states a taught gradient, in a surrogate's formula."""
    require_same_dtype(x, derivative)
    require_kind(x, FLOATS)
    return ArrayType(common_shape(x, derivative), x.dtype)
