"""`range`, `next`, and the functions that create iterators."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...tracing import UNBOUND, Either, Traced, Unsupported
from .. import interpreter
from ..boundary import constants
from ..exceptions import refuse
from ..objects import attributes, containers, iterators, operators
from ..values import Instance, Range, Symbolic, is_a, is_tuple, items_of, type_of
from . import polyfills
from .registry import handles

if TYPE_CHECKING:
    from ..context import Context

# The length given to `itertools.count`. No loop runs this many iterations.
_ENDLESS_ITERATIONS = 2**56

handles(iter)(lambda cx, value, /: iterators.iterate(cx, value))
handles(reversed)(lambda cx, value, /: iterators.backwards(cx, value))


@handles(operator.index)
def _index(cx: "Context", value: Symbolic, /) -> Symbolic:
    value = cx.force(value)
    if type(value) is Either:
        return operators.call_numpy_op(cx, operator.index, [value])
    if is_a(value, Traced) and issubclass(type_of(value), int | np.integer):
        return operators.call_numpy_op(cx, int, [value])
    return constants.index(cx, value)


@handles(range)
def _range(cx: "Context", first: Symbolic, /, *rest: Symbolic) -> Symbolic:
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
def _enumerate(cx: "Context", iterable: Symbolic, start: Symbolic = 0) -> "iterators.Enumerate":
    return cx.new(iterators.Enumerate(enumerate, iterators.iterate(cx, iterable), _index(cx, start)))


@handles(zip)
def _zip(cx: "Context", *iterables: Symbolic, strict: Symbolic = False) -> "iterators.Zip":
    inners = [iterators.iterate(cx, iterable) for iterable in iterables]
    return cx.new(iterators.Zip(zip, inners, bool(constants.constant(cx, strict))))


@handles(next)
def _next(cx: "Context", iterator: Symbolic, default: Symbolic = UNBOUND, /) -> Symbolic:
    iterator = cx.force(iterator)
    if not is_a(iterator, (iterators.Iterator, Instance)):
        cx.throw(TypeError)
    iterators.use(iterator)
    if (item := iterators.advance(cx, iterator)) is not iterators.DONE:
        return item
    return cx.throw(StopIteration) if default is UNBOUND else default


def resume(cx: "Context", generator: "iterators.Generator", value: Symbolic = None) -> Symbolic:
    iterators.use(generator)
    if cx.predates_region(generator):
        raise Unsupported("a generator is advanced under a condition or in a loop that is known only at run time")
    item = generator.send(cx, cx.force(value))
    return cx.throw(StopIteration) if item is iterators.DONE else item


def _posing_as(cls: type, generator: Any) -> "iterators.Generator":
    """Give a polyfill's generator the type of the builtin iterator that it implements."""
    generator.cls = cls
    return generator


@handles(map)
def _map(cx: "Context", function: Symbolic, first: Symbolic, /, *rest: Symbolic) -> Symbolic:
    return _posing_as(map, cx.call(polyfills.mapped, function, cx.call(zip, first, *rest)))


@handles(filter)
def _filter(cx: "Context", function: Symbolic, items: Symbolic, /) -> Symbolic:
    return _posing_as(filter, cx.call(polyfills.filtered, function, cx.call(iter, items)))


@handles(itertools.chain)
def _chain(cx: "Context", /, *iterables: Symbolic) -> Symbolic:
    return _posing_as(itertools.chain, cx.call(polyfills.chain, *iterables))


@handles(itertools.product)
def _cartesian(cx: "Context", /, *iterables: Symbolic, repeat: Symbolic = 1) -> Symbolic:
    ranges = [cx.force(iterable) for iterable in iterables]
    if all(type(each) in (range, Range) for each in ranges) and type(repeat) is int and repeat > 0:
        return _grid(cx, itertools.product, ranges * repeat)
    return _posing_as(itertools.product, cx.call(polyfills.cartesian, *iterables, repeat=repeat))


@handles(np.ndindex)
def _ndindex(cx: "Context", /, *shape: Symbolic) -> "iterators.Computed":
    sizes = items_of(first) if len(shape) == 1 and is_tuple(first := cx.force(shape[0])) else shape
    ranges = [cast("range | Range", cx.call(range, size)) for size in sizes]
    for each in ranges:
        cx.trace(cx.graph.require, operators.binary(cx, "ge", each.stop, 0))
    return _grid(cx, np.ndindex, ranges)


def _grid(cx: "Context", cls: type, ranges: Sequence[Symbolic]) -> "iterators.Computed":
    """An iterator over the Cartesian product of `ranges`."""
    sizes = [containers.length(cx, each) for each in ranges]

    def item(rest: Symbolic) -> tuple[Symbolic, ...]:
        numbers = []
        for axis, size in reversed(list(enumerate(sizes))):
            rest, index = _pair(cx.call(divmod, rest, cx.call(max, size, 1))) if axis else (0, rest)
            numbers.append(_number_at(cx, ranges[axis], index))
        return tuple(reversed(numbers))

    total: Symbolic = 1
    for size in sizes:
        total = operators.binary(cx, "mul", total, size)
    return cx.new(iterators.Computed(cls, total, item, ranges if cls is itertools.product else sizes))


def _pair(result: Symbolic) -> tuple[Symbolic, Symbolic]:
    return cast("tuple[Symbolic, Symbolic]", result)


def _number_at(cx: "Context", numbers: Symbolic, index: Symbolic) -> Symbolic:
    return iterators.Indexed(iterators.Indexed, numbers).ahead(cx, index)


@handles(np.ndenumerate)
def _ndenumerate(cx: "Context", arr: Symbolic) -> "iterators.Computed":
    array = cx.call(np.asarray, arr)
    grid = _ndindex(cx, attributes.load(cx, array, "shape"))

    def item(number: Symbolic) -> tuple[Symbolic, Symbolic]:
        return (index := grid.item(number)), containers.get_item(cx, array, index)

    return cx.new(iterators.Computed(np.ndenumerate, grid.total, item, [array]))


@handles(itertools.count)
def _count(cx: "Context", start: Symbolic = 0, step: Symbolic = 1) -> "iterators.Computed":
    if any(type_of(cx.force(number)) is not int for number in (start, step)):
        refuse("a count of anything but ints")

    def item(number: Symbolic) -> Symbolic:
        return operators.binary(cx, "add", start, operators.binary(cx, "mul", number, step))

    return cx.new(iterators.Computed(itertools.count, _ENDLESS_ITERATIONS, item, [start, step]))


@handles(itertools.combinations)
def _combinations(cx: "Context", iterable: Symbolic, r: Symbolic) -> Symbolic:
    pool, size = cx.force(iterable), constants.index(cx, r)
    if type(pool) not in (range, Range) or size != 2:
        items = iterators.drain(cx, pool)
        if size < 0 or math.comb(len(items), size) > interpreter.MAX_UNROLLED_ITERATIONS:
            refuse(f"over {interpreter.MAX_UNROLLED_ITERATIONS} combinations that are not pairs from a range")
        return _posing_as(itertools.combinations, cx.call(polyfills.chain, tuple(itertools.combinations(items, size))))
    length = containers.length(cx, pool)

    def item(number: Symbolic) -> tuple[Symbolic, ...]:
        return tuple(_number_at(cx, pool, index) for index in _pair(cx.call(polyfills.pair_at, length, number)))

    return cx.new(iterators.Computed(itertools.combinations, cx.call(polyfills.pair_count, length), item, [pool, 2]))
