"""Records a call with a backward rule of its own: the user's, or for a checkpoint the pullback of the call itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...dialects.types import BOOL
from ...passes.walk import producer
from .. import transform_stack, tree
from ..capture.exceptions import refuse
from ..tracing import Array, Number, Unsupported, checks, control
from ..tracing.number import is_number
from ..tracing.recorder import current
from ..tracing.value import Value, apply
from .conversion import Converter, Rewrapped, value_of
from .gradient_markers import conjugate, differentiating, like, split_returned
from .leaves import arrays_of, map_arrays
from .pullbacks import PullbackBuilder, refuse_callbacks, splice

if TYPE_CHECKING:
    from ..capture.context import Context


def _is_inexact(leaf: Any) -> bool:
    try:
        return value_of(leaf).dtype.kind in "fc"
    except TypeError:
        return False


def _new(leaf: Any) -> Any:
    return like(leaf, leaf.read_value()) if type(leaf) is Array else leaf


class _Rule:
    def __init__(self, is_checkpoint: bool) -> None:
        self.handle = Value([current().build("rule", checkpoint=is_checkpoint)], (), BOOL)

    def marked(self, name: str, value: Value) -> Value:
        return value.each_part(lambda part: apply(name, part, self.handle))

    def with_marks(self, name: str, values: Any) -> tuple[Any, list[Value | None]]:
        """A copy of the pytree that has passed the markers, and each leaf's value if it has a derivative."""
        found: list[Value | None] = []

        def passed(leaf: Any) -> Any:
            found.append(value := self.marked(name, value_of(leaf)) if _is_inexact(leaf) else None)
            return _new(leaf) if value is None else Number.of(value) if is_number(leaf) else like(leaf, value)

        return map_arrays(passed, values, Rewrapped), found

    def define(self, body: Callable[[], None]) -> None:
        def arm() -> list[Any]:
            body()
            return []

        control.branch(Number.of(self.handle), arm, list)


def _cotangent(value: Value) -> Value:
    return value.each_part(lambda part: apply("cotangent", part))


def _pull(value: Value, cotangent: Value) -> None:
    for pair in zip(value.parts, cotangent.parts, strict=True):
        current().build("pull", *pair)


def trace_custom(cx: "Context", custom: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`fwd` usually calls the function itself. That call has the rule too, if there is an outer derivative for it."""
    fun, fwd, bwd, nondiff = (
        cx.force(cx.call(getattr, custom, key)) for key in ("fun", "fwd", "bwd", "nondiff_argnums")
    )
    levels = sum(each.kind == "grad" for each in transform_stack.active())
    if levels <= sum(each is custom for each in cx.custom_rules):
        return cx.apply(fun, args, kwargs)
    if fwd is None or kwargs:
        refuse("a derivative of a custom_vjp function without `defvjp`, or with keyword arguments,")
    converter, rule, site = Converter(cx), _Rule(is_checkpoint=False), cx.graph.site
    fixed = converter.real(nondiff)
    given = [converter.real(arg) for k, arg in enumerate(args) if k not in fixed]
    entered, inputs = cx.trace(rule.with_marks, "enter", given)
    remaining = iter(entered)
    cx.custom_rules.append(custom)
    arguments = [arg if k in fixed else converter.value(next(remaining)) for k, arg in enumerate(args)]
    result, residuals = map(converter.real, split_returned(cx, cx.apply(fwd, arguments, {}), True))
    outcome, outputs = cx.trace(rule.with_marks, "leave", result)
    saved = [leaf.read_value() if type(leaf) is Array else None for leaf in arrays_of(residuals)]

    def body() -> None:
        values, marked = iter(saved), iter(outputs)
        copies = map_arrays(lambda leaf: leaf if (x := next(values)) is None else like(leaf, x), residuals, Rewrapped)
        seeds = map_arrays(
            lambda leaf: None if (y := next(marked)) is None else like(leaf, conjugate(_cotangent(y))), result
        )
        with cx.region(cx.frames[-1], cx.frames[-1].current, is_loop=False) as region:
            returned = cx.apply(bwd, [*(args[k] for k in fixed), *converter.value((copies, seeds))], {})
        cx.graph.site = site
        if region.saved:
            refuse("a backward rule that changes an object")
        _pull_all(given, inputs, converter.real(returned))

    rule.define(body)
    cx.custom_rules.pop()
    return converter.value(outcome)


def _pull_all(given: list[Any], inputs: list[Value | None], returned: Any) -> None:
    if not isinstance(returned, tuple) or len(returned) != len(given):
        raise Unsupported(f"a backward rule must return a tuple of {len(given)} cotangents, one for each argument")
    remaining = iter(inputs)
    for argument, cotangents in zip(given, returned, strict=True):
        values = [next(remaining) for _ in arrays_of(argument)]
        try:
            leaves = [None] * len(values) if cotangents is None else tree.flatten(argument)[1].flatten_up_to(cotangents)
        except ValueError:
            raise Unsupported("a backward rule must give each cotangent the structure of its argument") from None
        for value, leaf in zip(values, leaves, strict=True):
            if value is not None and leaf is not None:
                _pull(value, _fitted(value_of(*arrays_of(leaf)), value))


def _fitted(cotangent: Value, like: Value) -> Value:
    message = "a backward rule must give each cotangent the shape of its argument"
    try:
        for size, expected in zip(cotangent.shape, like.shape, strict=True):
            checks.require_equal(size, expected, lambda: ValueError(message))
    except ValueError:
        raise Unsupported(message) from None
    return conjugate(cotangent.cast(like.dtype)).reshape(like.shape)


def trace_checkpoint(cx: "Context", function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    converter, earlier_callbacks = Converter(cx), len(cx.graph.callbacks)

    def copy(values: Any) -> Any:
        return converter.value(cx.trace(map_arrays, _new, converter.real(values), Rewrapped))

    if (innermost := transform_stack.current_transform()) is None or innermost.kind != "grad":
        return copy(cx.apply(function, copy(tuple(args)), kwargs))
    with differentiating(cx) as (level, begin):
        result = converter.real(cx.apply(function, copy(tuple(args)), kwargs))
        refuse_callbacks(cx, earlier_callbacks, "in a checkpoint")
        values = [value_of(leaf) for leaf in arrays_of(result) if _is_inexact(leaf)]
        program, residuals = PullbackBuilder(begin, level).run([part for x in values for part in x.parts], None)
    rule, read = _Rule(is_checkpoint=True), [residual.read_value() for residual in residuals]
    inputs = [rule.marked("enter", x) for x in read if x.dtype.kind == "f"]
    outcome, outputs = cx.trace(rule.with_marks, "leave", result)

    def body() -> None:
        arguments = [*map(_copied, read), *(part for y in outputs if y is not None for part in _cotangent(y).words)]
        with differentiating(cx) as (inner, _):
            gradients = splice(program, arguments, inner)
        for x, gradient in zip(inputs, gradients, strict=True):
            current().build("pull", x.parts[0], gradient)

    rule.define(body)
    return converter.value(outcome)


def _copied(x: Value) -> Value:
    """Work on a copy is not merged with the same work of the forward sweep, whose results would then be kept."""
    if not x.ndim or producer(x.parts[0]) is None:
        return x
    (copy := Array.empty(x.shape, x.dtype)).write_value(x)
    return copy.read_value()
