"""Records a call under `vmap`: one element's work, between the markers that `--sw-vmap` resolves.

An invalid call is only detected here. Plain Python then runs it, and raises the error with the full message.
"""

import functools
from typing import TYPE_CHECKING, Any

from mlir import ir

from ...passes.analysis.polynomial import Size
from ...passes.walk import terminator_of
from ..capture.callees.transforms import definition_site, transforming
from ..capture.exceptions import refuse
from ..tensor import Tensor
from ..tracing import Array, Site, checks, sizes
from ..tracing.array import to_size
from ..tracing.recorder import current
from ..tracing.storage import storage_recorder
from ..tracing.value import apply
from .batch_axes import MappedLeaves, arguments_of, normal_axis
from .conversion import Converter, Rewrapped, value_of
from .leaves import without_attributes

if TYPE_CHECKING:
    from ..capture.context import Context


def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
    graph, converter = cx.graph, Converter(cx)
    in_axes, out_axes, axis_size = converter.real(options)
    arguments = cx.trace(arguments_of, converter.real(args), converter.real(kwargs), in_axes)
    size, earlier_callbacks = cx.trace(_batch_size, arguments, axis_size), len(graph.callbacks)
    with transforming(cx, "vmap", functools.partial(_begin, size)) as (_, level):
        try:
            args, kwargs = cx.trace(arguments.mapped, functools.partial(_element, level), Rewrapped)
            keywords = {name: converter.value(value) for name, value in kwargs.items()}
            result = converter.real(cx.apply(function, converter.value(args), keywords))
            results = cx.trace(MappedLeaves.of, result, out_axes, "out_axes")
            collected = cx.trace(_collect, results, level, size, definition_site(cx, function))
        finally:
            # The program may catch an error and go on.
            _end(level)
    for callback in graph.callbacks[earlier_callbacks:]:
        if callback.is_draw:
            graph.site = callback.site
            refuse("a random draw under vmap")
    return converter.value(collected)


def _batch_size(arguments: MappedLeaves, axis_size: Any) -> Size:
    found = [] if axis_size is None else [to_size(axis_size)]
    for leaf, axis in zip(arguments.values, arguments.axes, strict=True):
        if axis is not None:
            if type(array := leaf.data if type(leaf) is Tensor else leaf) is not Array:
                raise TypeError("vmap maps only arrays")
            found.append(array.extents[normal_axis(axis, array.ndim, "in_axes")])
    size, *others = sorted(found, key=lambda size: not isinstance(size, int))
    checks.require_at_least(size, 0)
    for other in others:
        checks.require_equal(other, size)
    return size


def _begin(size: Size, level: int) -> ir.Operation:
    recorder = current()
    recorder.build("begin_batch", level=level, size=sizes.operand(size))
    return terminator_of(recorder.scope.resolved.block)


def _end(level: int) -> None:
    recorder = storage_recorder()
    for storage in recorder.input_storages:
        if storage.buffer is not None:
            recorder.build("share", storage.buffer, level=level, size=sizes.operand(storage.length))
    recorder.build("end_batch", level=level)


def _element(level: int, leaf: Any, axis: int | None) -> Any:
    if axis is None:
        return Array.of(leaf.read_value()) if type(leaf) is Array and not leaf.is_scalar else leaf
    order = sorted(range(leaf.ndim), key=lambda other: other != axis % leaf.ndim)
    return Array.result(leaf.read_value().transpose(order).each_part(lambda part: apply("unbatch", part, level=level)))


def _collect(results: MappedLeaves, level: int, size: Size, site: Site) -> Any:
    current().site = site
    return results.mapped(functools.partial(_collected, level, size), without_attributes)


def _collected(level: int, size: Size, leaf: Any, axis: int | None) -> Any:
    if axis is None:
        return leaf
    element = value_of(leaf)
    batch = element.each_part(lambda part: apply("rebatch", part, level=level, shape=(size, *element.shape)))
    order = list(range(1, batch.ndim))
    order.insert(normal_axis(axis, batch.ndim, "out_axes"), 0)
    return Array.of(batch.transpose(order))
