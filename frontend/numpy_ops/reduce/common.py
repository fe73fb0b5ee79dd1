"""What all reductions share: their axes, `where`, `keepdims` and `out`, and the ufuncs that primitives can reduce."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import Size, product
from ...tracing import Array, Unsupported, checks, control, layout
from ...tracing.number import integer
from ...tracing.value import Shape, Value, select
from ..argument_types import ArrayLike, Axes, Flag, PyInt, UfuncOut
from ..axes import normalize_axes
from ..conversion import as_array
from ..orders import has_no_strides
from ..ufunc.float_loops import is_nan

# NumPy's sentinel for an omitted keyword. Its functions pass it on to one another.
ABSENT: Any = np._NoValue

_MAX_UNROLLED_STEPS = 8

_ON_NUMBERS: dict[np.ufunc, str] = {np.add: "add", np.multiply: "mul", np.maximum: "max", np.minimum: "min"}
_ON_BITS: dict[np.ufunc, str] = {np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"}
_ON_BOOLS: dict[np.ufunc, str] = {
    **_ON_BITS,
    **dict.fromkeys((np.add, np.maximum, np.fmax, np.logical_or), "or"),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin, np.logical_and), "and"),
    np.logical_xor: "xor",
}
_COMBINERS: dict[str, dict[np.ufunc, str]] = {
    "b": _ON_BOOLS,
    **dict.fromkeys("iu", {**_ON_NUMBERS, **_ON_BITS, np.fmax: "max", np.fmin: "min"}),  # noqa: RUF024
    "f": _ON_NUMBERS,
    "c": {np.add: "add"},
}


def combiner(ufunc: np.ufunc, dtype: np.dtype) -> str | None:
    """The kind of `sw.reduce` and `sw.scan` that does the work of `ufunc`, if there is one."""
    return _COMBINERS[dtype.kind].get(ufunc)


def identity(kind: str, dtype: np.dtype) -> float:
    if kind not in ("max", "min"):
        return np.array({"mul": 1, "and": -1}.get(kind, 0)).astype(dtype).item()
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high


def accumulator_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def positions(shape: Sequence[Size], axis: int) -> Value:
    """Each element's index along `axis`."""
    return Value.iota(shape[axis]).broadcast_to(shape, [axis])


def fold(start: int, stop: Size, first: Value, step: Callable[[Value, PyInt], Value]) -> Value:
    """Applies `step(value, i)` for each i in `range(start, stop)`. A few steps are unrolled, so that they fuse."""
    if isinstance(stop, int) and stop - start <= _MAX_UNROLLED_STEPS:
        return functools.reduce(step, range(start, stop), first)
    running = Array.result(first)

    def body(position: PyInt, carried: list[Array]) -> tuple[bool, list[Array]]:
        following = step(carried[0].read_value(), position)
        if running.is_scalar:
            return True, [Array.result(following)]
        running.write_value(following)
        return True, carried

    last: Array = control.counted_loop(start, integer(stop), 1, [running], body)[0]
    return last.read_value()


def deliver(value: Value, out: UfuncOut, order: Sequence[int] | None = None) -> Array:
    """Returns `value` as a new array, or writes it to `out`.

    A cast to `out` that is not "same_kind" is not compiled, since its result depends on NumPy's buffering.
    """
    if out is None:
        return Array.result(value, order)
    if not isinstance(out, Array) or out.is_scalar or out.ndim != value.ndim:
        raise Unsupported("`out` is not an array of the result's rank")
    if not np.can_cast(value.dtype, out.dtype, "same_kind"):
        raise Unsupported(f"a {value.dtype} result in an `out` of dtype {out.dtype}")
    for extent, expected in zip(out.extents, value.shape, strict=True):
        checks.require_equal(extent, expected)
    out.write_value(value.cast(out.dtype))
    return out


def _is_first_or_last(axis: Any) -> bool:
    """NumPy's reductions accept these two axes even for a scalar."""
    return operator.index(axis) in (0, -1)


class Reduction:
    """The axes and options of a reduction of `array`. Operands have the array's shape, and results the `kept` axes."""

    def __init__(self, array: ArrayLike, axis: Axes | None, keepdims: Flag = False, where: ArrayLike = True) -> None:
        self.array = array = as_array(array)
        if axis is None or (not array.ndim and type(axis) is not tuple and _is_first_or_last(axis)):
            axis = tuple(range(array.ndim))
        listed: tuple[Any, ...] = axis if type(axis) is tuple else (axis,)
        if any(type(each) is bool for each in listed):
            raise TypeError("an integer is required")
        self.axes = sorted(normalize_axes(tuple(map(operator.index, listed)), array.ndim))
        self.kept = [k for k in range(array.ndim) if k not in self.axes]
        self.keepdims = keepdims is not ABSENT and bool(operator.index(keepdims))
        self.mask: Value | None = None
        self._strides = [array.steps]
        if where is not True and where is not ABSENT:
            mask = as_array(where).broadcast_to(array.extents)
            if mask.dtype != BOOL:
                raise Unsupported("`where` is not boolean")
            self.mask = mask.read_value()
            self._strides.append(mask.steps)

    @property
    def length(self) -> Size:
        return product(self.array.extents[axis] for axis in self.axes)

    @property
    def shape(self) -> Shape:
        return tuple(self.array.extents[axis] for axis in self.kept)

    def require_elements(self, message: str) -> None:
        for axis in self.axes:
            checks.require_at_least(self.array.extents[axis], 1, lambda: ValueError(message), guard=False)

    def skip_nan(self) -> None:
        if self.array.dtype.kind in "fc":
            present = ~is_nan(self.array.read_value())
            self.mask = present if self.mask is None else self.mask & present
            self.order_as_a_copy()

    def order_as_a_copy(self) -> None:
        """Uses the memory order of a copy, for functions where NumPy reduces one.

        A copy has broadcast axes innermost.
        """
        self._strides[0] = layout.dense_strides(self.array.extents, layout.order_by_strides(self.array.steps))

    def count(self) -> Value:
        """How many elements each result combines."""
        return Value.of_size(self.length) if self.mask is None else self.mask.cast(INT64).reduce("add", self.axes)

    def combine(self, kind: str, value: Value) -> Value:
        if self.mask is not None:
            value = select(self.mask, value, identity(kind, value.dtype))
        if kind == "add" and not self.axes:
            return value + 0  # A sum is never -0.0.
        return value.cast(accumulator_dtype(value.dtype)).reduce(kind, self.axes).cast(value.dtype)

    def broadcast_back(self, result: Value) -> Value:
        """Repeat a result along the reduced axes."""
        return result.broadcast_to(self.array.extents, self.kept)

    def as_rows(self, value: Value) -> Value:
        """`value` with the reduced axes joined into the last one, in the order in which NumPy visits them."""
        visited = [axis for axis in layout.result_order(self.array.extents, self._strides) if axis in self.axes]
        return value.transpose([*self.kept, *visited]).reshape([*self.shape, self.length])

    def with_kept_dims(self, result: Value) -> Value:
        if not self.keepdims:
            return result
        return result.broadcast_to([n if k in self.kept else 1 for k, n in enumerate(self.array.extents)], self.kept)

    def finish(self, result: Value, out: UfuncOut = None) -> Array:
        """Returns the result as an array with the operand's memory order, or writes it to `out`."""
        order = layout.result_order(self.array.extents, self._strides)
        if list(order) != sorted(order) and has_no_strides(self.array):
            order = layout.result_order(self.array.extents, self._strides[1:])
        if not self.keepdims:
            order = tuple(self.kept.index(axis) for axis in order if axis in self.kept)
        return deliver(self.with_kept_dims(result), out, order)
