"""`range`, `next`, and the functions that make iterators."""

import itertools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..tracing import UNBOUND, Traced, Unsupported
from . import constants, containers, iterators, operators, polyfills
from .registry import handles
from .values import Instance, Range, is_a, is_tuple, items_of, type_of

if TYPE_CHECKING:
    from .context import Context

handles(iter)(lambda cx, value, /: iterators.iterate(cx, value))
handles(reversed)(lambda cx, value, /: iterators.backwards(cx, value))


@handles(operator.index)
def _index(cx: "Context", value: Any, /) -> Any:
    value = cx.force(value)
    if is_a(value, Traced) and issubclass(type_of(value), int | np.integer):
        return operators.through_table(cx, int, [value])
    return constants.index(cx, value)


@handles(range)
def _range(cx: "Context", first: Any, /, *rest: Any) -> Any:
    bounds = [_index(cx, bound) for bound in (first, *rest)]
    if len(bounds) > 3 or not any(is_a(bound, Traced) for bound in bounds):
        return constants.fold(cx, range, bounds)
    start, stop, stride = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    if (is_valid := operators.truth(cx, stride)) is False:
        cx.throw(ValueError)
    if is_valid is not True:
        cx.trace(cx.graph.require, is_valid, lambda: ValueError("range() arg 3 must not be zero"))
    return cx.new(Range(range, start, stop, stride))


@handles(enumerate)
def _enumerate(cx: "Context", iterable: Any, start: Any = 0) -> Any:
    return cx.new(iterators.Enumerate(enumerate, iterators.iterate(cx, iterable), _index(cx, start)))


@handles(zip)
def _zip(cx: "Context", *iterables: Any, strict: Any = False) -> Any:
    inners = [iterators.iterate(cx, iterable) for iterable in iterables]
    return cx.new(iterators.Zip(zip, inners, bool(constants.constant(cx, strict))))


@handles(next)
def _next(cx: "Context", iterator: Any, default: Any = UNBOUND, /) -> Any:
    iterator = cx.force(iterator)
    if not is_a(iterator, (iterators.Iterator, Instance)):
        cx.throw(TypeError)
    iterators.use(iterator)
    if (item := iterators.advance(cx, iterator)) is not iterators.DONE:
        return item
    return cx.throw(StopIteration) if default is UNBOUND else default


def resume(cx: "Context", generator: Any, value: Any = None) -> Any:
    iterators.use(generator)
    if cx.predates_region(generator):
        raise Unsupported("a generator is advanced under a condition or in a loop that is known only at run time")
    item = generator.send(cx, cx.force(value))
    return cx.throw(StopIteration) if item is iterators.DONE else item


def _posing_as(cls: type, generator: Any) -> Any:
    """A polyfill's generator, with the type of the iterator that it stands for."""
    generator.cls = cls
    return generator


@handles(map)
def _map(cx: "Context", function: Any, first: Any, /, *rest: Any) -> Any:
    return _posing_as(map, cx.call(polyfills.mapped, function, cx.call(zip, first, *rest)))


@handles(filter)
def _filter(cx: "Context", function: Any, items: Any, /) -> Any:
    return _posing_as(filter, cx.call(polyfills.filtered, function, cx.call(iter, items)))


@handles(itertools.chain)
def _chain(cx: "Context", /, *iterables: Any) -> Any:
    return _posing_as(itertools.chain, cx.call(polyfills.chain, *iterables))


@handles(itertools.product)
def _cartesian(cx: "Context", /, *iterables: Any, repeat: Any = 1) -> Any:
    ranges = [cx.force(iterable) for iterable in iterables]
    if all(type(each) in (range, Range) for each in ranges) and type(repeat) is int and repeat > 0:
        return _grid(cx, itertools.product, ranges * repeat)
    return _posing_as(itertools.product, cx.call(polyfills.cartesian, *iterables, repeat=repeat))


@handles(np.ndindex)
def _ndindex(cx: "Context", /, *shape: Any) -> Any:
    sizes = items_of(first) if len(shape) == 1 and is_tuple(first := cx.force(shape[0])) else shape
    ranges = [cx.call(range, size) for size in sizes]
    for each in ranges:
        cx.trace(cx.graph.require, operators.binary(cx, "ge", each.stop, 0))
    return _grid(cx, np.ndindex, ranges)


def _grid(cx: "Context", cls: type, ranges: list[Any]) -> Any:
    return cx.new(iterators.Grid(cls, ranges, [containers.length(cx, each) for each in ranges]))
