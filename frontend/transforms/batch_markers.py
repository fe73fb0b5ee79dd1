"""Records a call under `vmap`: one element's work, between the markers that `--sw-vmap` resolves.

What is wrong with a call is only noticed here. Plain Python then runs it, and words the error.
"""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from mlir import ir

from ...passes.analysis.polynomial import Size
from ...passes.walk import terminator_of
from .. import tree
from ..capture.boundary.guards import ExternalValue
from ..capture.boundary.pytrees import TreeConverter
from ..capture.callees.transforms import definition_site, transforming
from ..capture.exceptions import refuse
from ..capture.values import Dict, Instance, List, Model, is_a
from ..tensor import Tensor
from ..tracing import Array, Either, Site, checks, sizes
from ..tracing.array import to_size
from ..tracing.number import is_number, number_value, python_type
from ..tracing.recorder import current
from ..tracing.value import Value, apply
from .batching import Leaves, arguments_of, normal_axis, with_data, without_attributes

if TYPE_CHECKING:
    from ..capture.context import Context


@dataclass(frozen=True)
class Rewrapped:
    """Stands for `with_data(tensor, data)`, since only the interpreter's value has the tensor's attributes."""

    tensor: Tensor
    data: Any


class Converter(TreeConverter):
    """Whatever is no pytree is a leaf, and passes through as it is."""

    def real(self, value: Any, depth: int = 0) -> Any:
        value = self.cx.force(value)
        is_node = type(value) in (List, Dict) or (is_a(value, Instance) and value.cls in (*tree.NODES, Tensor))
        return value if is_a(value, Model) and not is_node else super().real(value, depth)

    def value(self, real: Any) -> Any:
        if type(real) is Rewrapped:
            return self.cx.call(ExternalValue.constant(with_data, "with_data"), self.value(real.tensor), real.data)
        return real if is_a(real, Model) else super().value(real)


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
            results = cx.trace(Leaves.of, result, out_axes, "out_axes")
            collected = cx.trace(_collect, results, level, size, definition_site(cx, function))
        finally:
            # The program may catch an error and go on.
            _end(level)
    for callback in graph.callbacks[earlier_callbacks:]:
        if callback.is_draw:
            graph.site = callback.site
            refuse("a random draw under vmap")
    return converter.value(collected)


def _batch_size(arguments: Leaves, axis_size: Any) -> Size:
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
    recorder = current()
    for storage in recorder.input_storages:
        if storage.buffer is not None:
            recorder.build("share", storage.buffer, level=level, size=sizes.operand(storage.length))
    recorder.build("end_batch", level=level)


def _element(level: int, leaf: Any, axis: int | None) -> Any:
    if axis is None:
        return Array.of(leaf.read_value()) if type(leaf) is Array and not leaf.is_scalar else leaf
    order = sorted(range(leaf.ndim), key=lambda other: other != axis % leaf.ndim)
    return Array.result(leaf.read_value().transpose(order).each_part(lambda part: apply("unbatch", part, level=level)))


def _collect(results: Leaves, level: int, size: Size, site: Site) -> Any:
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


def value_of(leaf: Any) -> Value:
    if isinstance(leaf, Either):
        return _in_one_type(leaf).read_value()
    if isinstance(leaf, Array):
        return leaf.read_value()
    if is_number(leaf):
        return number_value(leaf)
    if isinstance(leaf, np.number | np.bool_):
        return Value.constant(leaf)
    raise TypeError("a transform takes only arrays and numbers")


def _in_one_type(either: Either) -> Array:
    """Paths may give different types. The one for all is that which adding them would give."""
    dtype = np.result_type(*(python_type(case)() if is_number(case) else _dtype_of(case) for case in either.cases))
    if len({getattr(case, "ndim", 0) for case in either.cases}) > 1:
        refuse("a result whose number of axes depends on the path taken")

    def converted(case: Any) -> Array:
        value = value_of(case)
        if is_number(case) and value.dtype.kind == "i" and dtype.kind in "iu" and dtype != value.dtype:
            limits = np.iinfo(dtype)
            checks.require((value >= limits.min) & (value <= min(limits.max, np.iinfo(value.dtype).max)))
        return Array.result(value.cast(dtype))

    return either.map(converted)


def _dtype_of(case: Any) -> np.dtype:
    if not isinstance(case, Array | np.number | np.bool_):
        refuse("a result that is an array or a number on some paths only")
    return case.dtype
