"""Binary search in a sorted vector, and interpolation."""

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.number import number_value
from ...tracing.value import Value, apply, select
from ..argument_types import ArrayLike, Flag, PyInt
from ..conversion import as_array
from ..reduce.common import fold
from ..table import implements
from ..ufunc.float_loops import is_nan
from ..ufunc.kernels import with_derivative_of

# In the first steps of a search, to select among the few possible probes costs less than to gather one.
_SELECTED_LEVELS = 4


def bisect(ordered: Value, keys: Value, side: str) -> Value:
    """Branch-free binary search: how many elements of `ordered` come before each key. NaN sorts last."""
    (length,) = ordered.shape

    def half_at(number: Value | int) -> Value:
        return ((Value.of_size(length) >> number) + 1) >> 1

    def precedes(probe: Value) -> Value:
        holds = probe < keys if side == "left" else probe <= keys
        if keys.dtype.kind == "f":
            holds = holds | (is_nan(keys) & ~is_nan(probe) if side == "left" else is_nan(keys))
        return holds

    def step(found: Value, number: PyInt) -> Value:
        half = half_at(number_value(number))
        return select(precedes(ordered.gather(found + (half - 1))), found + half, found)

    def probe_after(turns: list[Value], level: int, found: Value) -> Value:
        if level == len(turns):
            return ordered.gather(found + (half_at(level) - 1)).broadcast_to(keys.shape)
        return select(turns[level], *(probe_after(turns, level + 1, at) for at in (found + half_at(level), found)))

    turns: list[Value] = []
    found = Value.constant(0).broadcast_to(keys.shape)
    for level in range(_SELECTED_LEVELS * (keys.ndim > 0 and sizes.at_least(length, 1 << _SELECTED_LEVELS))):
        turns.append(precedes(probe_after(turns, 0, Value.constant(0))))
        found = select(turns[-1], found + half_at(level), found)

    if isinstance(length, int):
        steps: Size = length.bit_length()
    else:
        exponent = (Value.of_size(length).cast(np.float64).bitcast(INT64) >> 52) - 1022
        steps = sizes.unknown(exponent.parts[0], -1022, 64)
    return fold(len(turns), steps, found, step)


def comparable(ordered: ArrayLike, keys: ArrayLike) -> tuple[Value, Value]:
    """A vector and the keys to look for in it, in one dtype."""
    ordered, keys = as_array(ordered), as_array(keys)
    dtype = np.promote_types(ordered.dtype, keys.dtype)
    if ordered.ndim != 1 or dtype.kind == "c":
        raise Unsupported("a search needs a vector of real numbers")
    return ordered.read_value().cast(dtype), keys.read_value().cast(dtype)


def neighbours(vector: Value) -> tuple[Value, Value]:
    """All but the last element, and all but the first."""
    count = sizes.maximum(vector.shape[0] - 1, 0)
    return vector.slice([count], [0], [1]), vector.slice([count], [1], [1])


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left") -> Array:
    if type(side) is not str or side not in ("left", "right"):
        raise Unsupported("side must be 'left' or 'right'")
    return Array.result(bisect(*comparable(a, v), side))


@implements(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: Flag = False) -> Array:
    edges, keys = comparable(bins, x)
    lower, upper = neighbours(edges.cast(np.float64))
    rises = (lower <= upper).reduce("and", [0])
    checks.require(rises | (lower >= upper).reduce("and", [0]))
    ascending = select(rises, edges, edges.slice(edges.shape, [edges.shape[0] - 1], [-1]))
    found = bisect(ascending, keys, "left" if right else "right")
    return Array.result(select(rises, found, Value.of_size(edges.shape[0]) - found))


@implements(np.interp)
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: ArrayLike | None = None, right: ArrayLike | None = None
) -> Array:
    arrays = [None if each is None else as_array(each) for each in (x, xp, fp, left, right)]
    if any(each is not None and each.dtype.kind == "c" for each in arrays):
        raise Unsupported("interp of complex numbers")
    points, knots, heights, *outside = (each if each is None else each.read_value().cast(np.float64) for each in arrays)
    if points is None or knots is None or heights is None or knots.ndim != 1 or heights.ndim != 1:
        raise Unsupported("interp needs two vectors")
    if any(each is not None and each.ndim for each in outside):
        raise Unsupported("`left` and `right` must be numbers")
    checks.require_equal(knots.shape[0], heights.shape[0], lambda: ValueError("fp and xp are not of the same length."))
    checks.require_at_least(knots.shape[0], 1)
    last = Value.of_size(knots.shape[0] - 1)
    # NumPy tests the two ends before it searches, which decides the result if `xp` descends.
    is_right, is_left = points > knots.gather(last), points < knots.gather(Value.constant(0))
    passed = select(is_right, last + 1, select(is_left, 0, bisect(knots, points, "right")))
    before, after = apply("max", passed - 1, 0), apply("min", passed, last)
    x0, x1, y0, y1 = (vector.gather(index) for vector in (knots, heights) for index in (before, after))
    slope = (y1 - y0) / (x1 - x0)
    result = line = slope * (points - x0) + y0
    # With an infinite height, the other end may still give an answer.
    result = select(is_nan(result), slope * (points - x1) + y1, result)
    result = select((is_nan(result) & y0.eq(y1)) | x0.eq(points) | before.eq(after), y0, result)
    result = with_derivative_of(result, lambda: select(before.eq(after), y0, line))
    if outside[0] is not None:
        result = select(passed.eq(0), outside[0], result)
    if outside[1] is not None:
        result = select(is_right, outside[1], result)
    return Array.result(select(is_nan(points) & (last > 0), points, result))
