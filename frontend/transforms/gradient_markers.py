"""Records a call under `grad`, between the markers that `--sw-grad` resolves.

An invalid call is only detected here. Plain Python then runs it, and raises the error with the full message.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mlir import ir

from ...passes.walk import terminator_of
from ..capture.boundary import constants
from ..capture.callees.transforms import transforming
from ..capture.objects import containers
from ..tensor import Tensor
from ..tracing import Array, Number, layout
from ..tracing.number import is_number
from ..tracing.recorder import current
from ..tracing.value import Value, apply
from .conversion import Converter, Rewrapped, value_of
from .gradient_arguments import chosen_positions, require_inexact, require_loss, split_aux
from .leaves import map_arrays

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
