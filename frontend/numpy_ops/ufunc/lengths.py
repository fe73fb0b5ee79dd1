"""The derivatives of lengths: `hypot`, the magnitude of a complex number, norms and standard deviations.

A length has no derivative where it is 0. Its slope counts as 0 there, which is right for every smooth function of it.
No value would be right for its second derivative, so that is NaN. Its square is exact to any order.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from ...tracing.value import Value, apply, conform, select
from .float_loops import hypot
from .kernels import loop, stop_gradient, with_derivative_of

Map: TypeAlias = Callable[[Value], Value]


def _same(x: Value) -> Value:
    return x


def _sum(terms: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, terms)


def parts_of(x: Value) -> list[Value]:
    return [x.real, x.imag] if x.is_complex else [x]


def _inverse_scale(size: Value) -> Value:
    """A constant that brings numbers of this size close to 1, even if `size` has overflowed or underflowed."""
    bound = 2.0 ** (np.finfo(size.dtype).maxexp * 3 // 4)
    return stop_gradient(1 / apply("min", apply("max", size, 1 / bound), bound))


def flat_where(is_origin: Value, slope: Value) -> Value:
    """`slope`, which is NaN at the origin, with 0 there. Its own derivatives stay NaN."""
    return apply("surrogate", select(is_origin, 0, slope), slope)


def direction(length: Value, sides: Sequence[Value], total: Map = _same, spread: Map = _same) -> list[Value]:
    """The components of the unit vector along `sides`. `total` sums over any further axes, and `spread` undoes that."""
    dtype = sides[0].dtype
    # The length has overflowed or underflowed at the limits of its own type, which may be the narrower one.
    scale = spread(_inverse_scale(length if length.dtype.itemsize < dtype.itemsize else length.cast(dtype)).cast(dtype))
    scaled = [side * scale for side in sides]
    size = apply("sqrt", total(_sum(side * side for side in scaled)))
    units = [side * spread(1 / size) for side in scaled]
    if len(units) == 2 and total is _same:
        # Through the angle, the derivative of a component that is close to 1 does not cancel.
        angle, turned = apply("atan2", sides[1], sides[0]), (-units[1], units[0])
        units = [apply("surrogate", u, apply("slope", angle, v)) for u, v in zip(units, turned, strict=True)]
    return [flat_where(spread(size.eq(0)), unit) for unit in units]


def along_direction(length: Value, sides: Sequence[Value], total: Map = _same, spread: Map = _same) -> Value:
    """A formula with the derivatives of `length`, the Euclidean length of `sides`."""
    dtype = np.promote_types(sides[0].dtype, np.float32)
    sides = [side.cast(dtype) for side in conform(*sides)]
    units = direction(length, sides, total, spread)
    return total(_sum(apply("slope", side, unit) for side, unit in zip(sides, units, strict=True))).cast(length.dtype)


def as_root(length: Value, formula: Callable[[], Value], square: Callable[[], Value]) -> Value:
    """Returns `length`. Under `grad` it has the derivatives of `formula()`, and its square has those of `square()`."""
    derived = with_derivative_of(length, formula)
    return length if derived is length else apply("root", derived, square())


def as_length(length: Value, sides: Sequence[Value], total: Map = _same, spread: Map = _same) -> Value:
    """Returns `length`, with the derivatives of the Euclidean length of `sides`."""
    return as_root(
        length,
        lambda: along_direction(length, sides, total, spread),
        lambda: total(_sum(side * side for side in sides)),
    )


@loop("f", np.hypot)
def length_of(*sides: Value) -> Value:
    """`hypot`, for a result that `grad` may differentiate."""
    return as_length(hypot(*sides), sides)
