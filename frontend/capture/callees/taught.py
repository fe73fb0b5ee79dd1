"""Calls of a function registered with `teach`: inlines its implementation, and attaches its custom gradient."""

import contextlib
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ... import numpy_ops, transform_stack
from ...tracing import Array, Number, Traced, layout
from ...tracing.number import is_number, number_value
from ...tracing.value import Value, apply
from ..boundary import constants, inputs
from ..boundary.guards import ExternalValue
from ..exceptions import refuse
from ..objects import containers
from ..values import Forced, Method, Model, Symbolic, is_a
from .lessons import LESSONS, Lesson

if TYPE_CHECKING:
    from ..context import Context

# The lessons whose implementation, and whose gradient, is being captured. Only one capture runs at a time.
_implementing: list[Lesson] = []
_differentiating: list[Lesson] = []


def lesson_for(cx: "Context", callee: Forced) -> Lesson | None:
    """The lesson for `callee`, if any. Inside its own implementation, a call goes to the original function."""
    if not LESSONS:
        return None
    parts = (callee.function, callee.receiver) if type(callee) is Method else (callee,)
    sources = [cx.source_of(part) if is_a(part, (Model, ExternalValue)) else None for part in parts]
    reals = [source.value if source else part for part, source in zip(parts, sources, strict=True)]
    if (lesson := LESSONS.get(tuple(map(id, reals)))) is not None:
        for source in filter(None, sources):
            inputs.guard_callable(cx.guards, source)
    elif all(sources) and any(_kind(each.function) is _kind(reals[0]) for each in LESSONS.values()):
        # The other guards would also accept a taught closure with the same code, or a taught object of the same class.
        name, key = cx.guards.constant, "".join(f"{cx.guards.name(source)}, " for source in filter(None, sources))
        cx.guards.require(f"(*{name(map)}({name(id)}, ({key})),) not in {name(LESSONS)}", "a callee is not taught")
    return None if lesson in _implementing else lesson


def _kind(function: object) -> object:
    function = function.__func__ if type(function) is types.MethodType else function
    return function.__code__ if type(function) is types.FunctionType else type(function)


@contextlib.contextmanager
def _inside(lessons: list[Lesson], lesson: Lesson) -> Iterator[None]:
    lessons.append(lesson)
    try:
        yield
    finally:
        lessons.pop()


def call(
    cx: "Context", lesson: Lesson, callee: Symbolic, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    name = getattr(lesson.function, "__name__", type(lesson.function).__name__)
    # A gradient may call its own function, so bound the recursion: one order for each active `grad`, and one more
    # because a pullback may be differentiated later.
    orders = sum(transform.kind == "grad" for transform in transform_stack.active())
    slopes = None
    may_vary = orders and any(_may_vary(cx, argument) for argument in (*args, *kwargs.values()))
    if lesson.gradient is not None and may_vary and _differentiating.count(lesson) <= orders:
        with _inside(_differentiating, lesson):
            slopes = _slopes(cx, lesson.gradient, name, args, kwargs)
    if lesson.implementation is not None and _bound(lesson.implementation, args, kwargs) is not None:
        callee = ExternalValue.constant(lesson.implementation, f"the implementation of {name}")
    with _inside(_implementing, lesson):
        result = cx.apply(callee, args, kwargs)
    return result if slopes is None else cx.trace(_with_slopes, name, cx.force(result), slopes)


def _may_vary(cx: "Context", argument: Symbolic) -> bool:
    return is_a(cx.force(argument), Model) or constants.holds_traced(cx, argument)


def _bound(
    function: Callable[..., object], args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> inspect.BoundArguments | None:
    try:
        return inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return None


def _slopes(
    cx: "Context", gradient: Callable[..., object], name: str, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> list[Value]:
    """For each argument that may vary, a value whose derivative with respect to it is the user's partial derivative."""
    if (bound := _bound(gradient, args, kwargs)) is None:
        refuse(f"a call of {name} with arguments that its gradient does not take")
    returned = cx.force(cx.apply(ExternalValue.constant(gradient, f"the gradient of {name}"), args, kwargs))
    partials = containers.sequence_items(cx, returned) if containers.is_sequence(returned) else [returned]
    if len(partials) != len(parameters := bound.signature.parameters):
        refuse(f"a gradient of {name} that returns {len(partials)} derivatives for {len(parameters)} parameters")
    slopes = []
    for parameter, partial in zip(parameters, map(cx.force, partials), strict=True):
        argument = cx.force(bound.arguments.get(parameter))
        if partial is not None and _may_vary(cx, argument):
            if not (is_a(argument, (Array, Number)) and (is_a(partial, (Array, np.number)) or is_number(partial))):
                refuse(f"a derivative of {name} with respect to {parameter}, where either is not an array or a number,")
            slopes += cx.trace(_sloped, name, argument, partial)
    return slopes


def _sloped(name: str, argument: Traced, partial: Forced) -> list[Value]:
    x, slope = (each.read_value() for each in numpy_ops.call(np.broadcast_arrays, (argument, partial), {}))
    if x.is_complex or slope.is_complex:
        refuse(f"the taught gradient of {name} on complex numbers")
    if x.dtype.kind != "f":
        return []
    dtype = np.promote_types(x.dtype, slope.dtype) if slope.dtype.kind == "f" else x.dtype
    return [apply("slope", x.cast(dtype), slope.cast(dtype))]


def _with_slopes(name: str, result: Forced, slopes: Sequence[Value]) -> Array | Number:
    if type(result) is not Array and type(result) is not Number:
        refuse(f"a gradient for {name}, whose result is not one array or number that is computed at run time,")
    value = result.read_value() if type(result) is Array else number_value(result)
    if value.dtype.kind in "biu":
        return result
    if value.is_complex:
        refuse(f"the taught gradient of {name} on complex numbers")
    first, *others = [_fitted(name, slope, result).cast(value.dtype) for slope in slopes] or [value.full(0)]
    derived = apply("surrogate", value, sum(others, first))
    if is_a(result, Number):
        return Number.of(derived)
    return Array.result(derived) if result.is_scalar else Array.of(derived, layout.order_by_strides(result.steps))


def _fitted(name: str, slope: Value, result: Array | Number) -> Value:
    """`slope` in the shape of `result`: summed over axes that the function reduces, and broadcast along the others."""
    extents = result.extents if type(result) is Array else ()
    if not extents:
        return slope.reduce("add", range(slope.ndim)) if slope.ndim else slope
    if slope.ndim > len(extents):
        refuse(f"a gradient for {name}, which reduces some axes without keeping them,")
    reduced = tuple(axis for axis in range(-slope.ndim, 0) if extents[axis] == 1 and slope.shape[axis] != 1)
    term = Array.of(slope)
    if reduced:
        term = numpy_ops.call(np.sum, (term,), {"axis": reduced, "keepdims": True})
    try:
        fitted: Value = numpy_ops.call(np.broadcast_to, (term, result.shape), {}).read_value()
    except ValueError:
        refuse(f"a gradient of {name} whose shape does not broadcast to that of its result")
    return fitted
