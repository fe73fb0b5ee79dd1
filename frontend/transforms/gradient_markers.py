"""Records a call under `grad` or `jvp`, between the markers that `--sw-grad` resolves.

An invalid call is only detected here. Plain Python then runs it, and raises the error with the full message.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mlir import ir

from ...passes.analysis.aliasing import is_buffer
from ...passes.walk import defined_values, nested_ops, ops_in, terminator_of
from ..capture.boundary import constants
from ..capture.callees.transforms import transforming
from ..capture.objects import containers
from ..tensor import Tensor
from ..tracing import Array, Number, checks, layout, sizes
from ..tracing.number import is_number
from ..tracing.recorder import Scope, current
from ..tracing.storage import length_of
from ..tracing.value import Value, apply
from .conversion import Converter, Rewrapped, value_of
from .gradient_arguments import chosen_positions, require_inexact, require_loss, require_same_structure, split_aux
from .leaves import arrays_of, map_arrays

if TYPE_CHECKING:
    from ..capture.context import Context


@contextlib.contextmanager
def differentiating(cx: "Context") -> Iterator[tuple[int, ir.Operation]]:
    """Record the `grad` markers around a block. Yields the level, and the op after which the block's ops begin."""
    graph = cx.graph

    def begin(level: int) -> ir.Operation:
        graph.build("begin_grad", level=level)
        return terminator_of(graph.scope.resolved.block)

    with transforming(cx, "grad", begin) as (_, level):
        try:
            yield level, terminator_of(graph.scope.block)
        finally:
            # The program may catch an error and go on.
            graph.build("end_grad", level=level)


def like(leaf: Any, value: Value) -> Array:
    """An array in the memory order of `leaf`, or a NumPy scalar if that is a scalar."""
    if isinstance(leaf, Array) and not leaf.is_scalar:
        return Array.of(value, layout.order_by_strides(leaf.steps))
    return Array.result(value)


def conjugate(value: Value) -> Value:
    """As in JAX, a complex cotangent holds the negated derivative with respect to the imaginary part."""
    return Value.from_parts(value.real, -value.imag) if value.is_complex else value


class Tracked:
    """The differentiated arguments. `arguments` are the copies that the function gets."""

    def __init__(self, primals: Sequence[Any], level: int, holomorphic: bool = False) -> None:
        self.primals, self.level, self.holomorphic = tuple(primals), level, holomorphic
        self.values: list[Value] = []
        self.arguments = map_arrays(self._track, self.primals, Rewrapped)

    def _track(self, leaf: Any) -> Any:
        value = value_of(leaf)
        require_inexact("an argument", value.dtype, self.holomorphic)
        self.values.append(tracked := value.each_part(lambda part: apply("track", part, level=self.level)))
        return Number.of(tracked) if is_number(leaf) else like(leaf, tracked)

    def gradients(self) -> tuple[Any, ...]:
        found = iter([value.each_part(lambda part: apply("gradient", part, level=self.level)) for value in self.values])
        return map_arrays(lambda leaf: like(leaf, conjugate(next(found))), self.primals)


def split_returned(cx: "Context", returned: Any, has_aux: bool) -> Sequence[Any]:
    """The result, followed by any `aux`, which remains an interpreter value."""
    returned = cx.force(returned)
    if has_aux and containers.is_sequence(returned):
        returned = list(containers.sequence_items(cx, returned))
    return cx.trace(split_aux, returned, has_aux)


def _seed(result: Any, level: int, holomorphic: bool) -> None:
    loss = value_of(result.data if type(result) is Tensor else result)
    require_loss(loss.dtype, loss.shape, holomorphic)
    current().build("seed", loss.parts[0], loss.real.full(1).parts[0], level=level)


def trace_gradient(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
    argnums, has_aux, holomorphic, gives_value = constants.constant(cx, options)
    converter, args, site = Converter(cx), list(args), cx.graph.site
    positions = cx.trace(chosen_positions, argnums, len(args))
    primals = [converter.real(args[position]) for position in positions]
    with differentiating(cx) as (level, _):
        tracked = cx.trace(Tracked, primals, level, holomorphic)
        for position, argument in zip(positions, tracked.arguments, strict=True):
            args[position] = converter.value(argument)
        result, *aux = split_returned(cx, cx.apply(function, args, kwargs.entries(cx)), has_aux)
        cx.graph.site = site
        cx.trace(_seed, converter.real(result), level, holomorphic)
        gradients = converter.value(cx.trace(tracked.gradients))
    gradient = gradients if isinstance(argnums, tuple) else gradients[0]
    if gives_value:
        return (result, *aux) if has_aux else result, gradient
    return (gradient, *aux) if has_aux else gradient


def trace_tangents(cx: "Context", function: Any, has_aux: bool, primals: Any, tangents: Any) -> Any:
    converter, site = Converter(cx), cx.graph.site
    primals, tangents = converter.real(primals), converter.real(tangents)
    directions = cx.trace(_directions, primals, tangents)
    with differentiating(cx) as (level, begin):
        tracked = cx.trace(Tracked, primals, level)
        for value, direction in zip(tracked.values, directions, strict=True):
            for pair in zip(value.parts, direction.parts, strict=True):
                cx.graph.build("push", *pair, level=level)
        result, *aux = split_returned(cx, cx.apply(function, converter.value(tracked.arguments), {}), has_aux)
        cx.graph.site = site
        outcome = cx.trace(map_arrays, lambda leaf: like(leaf, value_of(leaf)), converter.real(result))
        moved = cx.trace(map_arrays, lambda leaf: like(leaf, _tangent(leaf.read_value(), level)), outcome)
        _declare_extents(begin, level)
    return (*converter.value((outcome, moved)), *aux)


def _directions(primals: Any, tangents: Any) -> list[Value]:
    require_same_structure(tangents, primals)
    found = []
    for pair in zip(arrays_of(primals), arrays_of(tangents), strict=True):
        primal, tangent = map(value_of, pair)
        if tangent.is_complex and not primal.is_complex:
            raise TypeError("a complex tangent")
        for size, expected in zip(tangent.shape, primal.shape, strict=True):
            checks.require_equal(size, expected)
        found.append(tangent.cast(primal.dtype).reshape(primal.shape))
    return found


def _tangent(value: Value, level: int) -> Value:
    if value.dtype.kind not in "fc":
        return value.full(0)
    return value.each_part(lambda part: apply("tangent", part, level=level))


def _declare_extents(begin: ir.Operation, level: int) -> None:
    recorder, ops = current(), ops_in(begin.block)
    inside = ops[ops.index(begin) + 1 :]
    own = {value for op in inside for value in defined_values(op)}
    used = dict.fromkeys(x for op in inside for inner in nested_ops(op) for x in inner.operands if is_buffer(x))
    for buffer in (buffer for buffer in used if buffer not in own):
        with recorder.inside(Scope(begin.block, recorder.scope.parent, open_op=begin)):
            size = sizes.operand(length_of(buffer))
        recorder.build("extent", buffer, level=level, size=size)
