"""The builtins and library functions that capture understands. A handler takes the context, then the arguments."""

import cmath
import functools
import inspect
import itertools
import math
import operator
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import numpy_ops, tree
from ..controls import graph_break
from ..tracing import UNBOUND, Either, Traced, Unsupported, memmaps
from . import (
    attributes,
    calls,
    constants,
    containers,
    foreign,
    iterators,
    nonstrict,
    operators,
    polyfills,
    reductions,
    transforms,
)
from .signals import Opaque, refuse
from .values import (
    Dict,
    Error,
    Foreign,
    Function,
    Instance,
    Method,
    Model,
    Partial,
    Range,
    Set,
    Super,
    is_a,
    is_tuple,
    items_of,
    type_of,
)

if TYPE_CHECKING:
    from .context import Context

Handler = Callable[..., Any]

# By id, since hashing an unknown callable could run the user's code. The callables are never freed.
HANDLERS: dict[int, Handler] = {}

_TEXT = {ascii: "__repr__", repr: "__repr__", str: "__str__", format: "__format__"}
_CONVERSIONS = {abs: "__abs__", float: "__float__", int: "__int__", complex: "__complex__", round: "__round__"}
_PURE = (*_TEXT, *_CONVERSIONS, bin, bytes, chr, divmod, hex, oct, ord, pow, np.dtype, np.finfo, np.iinfo)
_PURE_IDS = {id(function) for function in (*_PURE, np.lib.array_utils.normalize_axis_index)}


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(map(id, functions), handler))
        return handler

    return register


def run(cx: "Context", function: Any, handler: Handler, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return handler(cx, *args, **kwargs)
    except TypeError:
        try:
            inspect.signature(handler).bind(cx, *args, **kwargs)
        except TypeError:
            refuse(f"a call of {function.__name__} with these arguments")
        raise


def is_pure(function: Any) -> bool:
    is_math = type(function) is types.BuiltinFunctionType and function.__self__ in (math, cmath)
    return is_math or id(function) in _PURE_IDS


def pure(cx: "Context", function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function that has no side effects unless an argument's class gives it some."""
    first: Any = cx.force(args[0]) if args else None
    if function in _TEXT and type(first) is Error and first.args is not None and len(args) == 1:
        return _describe_error(cx, function, first)
    name = _TEXT.get(function) or _CONVERSIONS.get(function)
    is_own = is_a(first, Instance) or (function in _TEXT and constants.has_own_text(first))
    if name and is_own and (method := attributes.overridden(cx, type_of(first), name)) and not kwargs:
        result = cx.force(cx.call(method, *args, *[""] * (function is format and len(args) == 1)))
        expected = str if function in _TEXT else function if isinstance(function, type) else type_of(result)
        if type_of(result) is expected and function is not ascii:
            return result
    elif numpy_ops.handles(function) and any(constants.holds_traced(cx, arg) for arg in (*args, *kwargs.values())):
        return operators.through_table(cx, function, args, kwargs)
    return constants.fold(cx, function, args, kwargs, makes_text=function in _TEXT)


def _describe_error(cx: "Context", function: Any, error: Error) -> Any:
    if error.cls.__module__ != "builtins":
        refuse(f"the text of a {error.cls.__name__}")
    return constants.fold(cx, lambda args: function(error.cls(*args)), [error.args], makes_text=True)


def _register_operators() -> None:
    def binary(name: str) -> Handler:
        return lambda cx, a, b, /: operators.binary(cx, name, a, b)

    def unary(function: Any) -> Handler:
        return lambda cx, value, /: operators.unary(cx, function, value)

    arithmetic = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
    in_place = [*arithmetic, "lshift", "rshift", "and", "or", "xor"]
    for name in (*in_place, *(f"i{name}" for name in in_place), "eq", "ne", "lt", "le", "gt", "ge"):
        handles(getattr(operator, f"__{name}__"))(binary(name))
    for function in (operator.neg, operator.pos, operator.invert, operator.abs):
        handles(function)(unary(function))


def _inlined(polyfill: Any) -> Handler:
    return lambda cx, /, *args, **kwargs: cx.apply(polyfill, args, kwargs)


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


_register_operators()
HANDLERS.update({id(function): handler for function, handler in (transforms.HANDLED | foreign.HANDLED).items()})
handles(operator.truth, bool)(lambda cx, value=False, /: operators.truth(cx, value))
handles(operator.not_)(lambda cx, value, /: operators.negate(cx, value))
handles(operator.is_)(lambda cx, a, b, /: operators.identical(cx, a, b))
handles(operator.is_not)(lambda cx, a, b, /: operators.negate(cx, operators.identical(cx, a, b)))
handles(operator.getitem)(lambda cx, value, index, /: containers.get_item(cx, value, index))
handles(operator.setitem)(lambda cx, value, index, new, /: containers.set_item(cx, value, index, new))
handles(operator.delitem)(lambda cx, value, index, /: containers.delete_item(cx, value, index))
handles(operator.contains)(lambda cx, value, item, /: containers.contains(cx, value, item))
handles(len)(lambda cx, value, /: containers.length(cx, value))
handles(iter)(lambda cx, value, /: iterators.iterate(cx, value))
handles(reversed)(lambda cx, value, /: iterators.backwards(cx, value))
handles(list)(lambda cx, items=(), /: cx.new_list(iterators.drain(cx, items)))
handles(slice)(lambda cx, first, *rest: slice(first, *rest[:2]) if len(rest) < 3 else cx.throw(TypeError))
handles(typing.cast)(lambda cx, typ, val: val)
handles(object.__new__)(lambda cx, cls, /: calls.new_object(cx, cx.force(cls)))
handles(tuple.__new__)(lambda cx, cls, items=(), /: calls.new_tuple(cx, cx.force(cls), items))
handles(object.__init__)(lambda cx, value, /: None)
handles(hasattr)(_inlined(polyfills.has_attribute))
handles(sorted)(_inlined(polyfills.sort))
handles(functools.reduce)(_inlined(polyfills.reduce))
handles(sum)(lambda cx, items, /, start=0: reductions.total(cx, items, start))
handles(math.prod)(lambda cx, items, /, *, start=1: reductions.product(cx, items, start))
handles(any)(lambda cx, items, /: reductions.quantify(cx, items, True))
handles(all)(lambda cx, items, /: reductions.quantify(cx, items, False))
handles(min)(lambda cx, first, /, *rest, **options: reductions.extreme(cx, min, (first, *rest), options))
handles(max)(lambda cx, first, /, *rest, **options: reductions.extreme(cx, max, (first, *rest), options))
handles(tree.flat_apply)(lambda cx, func_spec, in_spec, /, *flat: nonstrict.flat_apply(cx, func_spec, in_spec, *flat))
handles(tree.flatten, tree.to_graphable)(lambda cx, value, /: nonstrict.flatten(cx, value))
handles(tree.unflatten)(lambda cx, leaves, spec: nonstrict.unflatten(cx, leaves, spec))
handles(tree.func_to_graphable)(lambda cx, function: nonstrict.func_to_graphable(cx, function))
handles(polyfills.same_item)(lambda cx, a, b: containers.same_item(cx, a, b))
handles(polyfills.unspoken)(lambda cx, cls: cx.throw(cx.force(cls)))
handles(polyfills.refused)(lambda cx, what: refuse(cx.force(what)))
handles(polyfills.sorted_positions)(lambda cx, *args: constants.fold(cx, polyfills.sorted_positions, args))


@handles(graph_break)
def _graph_break(cx: "Context") -> None:
    raise Opaque("graph_break() was called")


@handles(operator.index)
def _index(cx: "Context", value: Any, /) -> Any:
    value = cx.force(value)
    if is_a(value, Traced) and issubclass(type_of(value), int | np.integer):
        return operators.through_table(cx, int, [value])
    return constants.index(cx, value)


@handles(tuple)
def _tuple(cx: "Context", items: Any = (), /) -> Any:
    return items if type(items := cx.force(items)) is tuple else tuple(iterators.drain(cx, items))


@handles(set)
def _set(cx: "Context", items: Any = (), /) -> Any:
    made = cx.new(Set(set, set()))
    containers.method(cx, made, "update", [items], {})
    return made


@handles(frozenset)
def _frozenset(cx: "Context", items: Any = (), /) -> Any:
    is_lazy = is_a(cx.force(items), iterators.Iterator)
    return constants.fold(cx, frozenset, [tuple(iterators.drain(cx, items)) if is_lazy else items])


@handles(dict)
def _dict(cx: "Context", /, *args: Any, **entries: Any) -> Dict:
    made = cx.new_dict({})
    containers.method(cx, made, "update", args, entries)
    return made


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


@handles(functools.partial)
def _partial(cx: "Context", function: Any, /, *args: Any, **keywords: Any) -> Partial:
    if not _callable(cx, function):
        cx.throw(TypeError)
    return cx.new(Partial(functools.partial, function, args, keywords))


def _name(cx: "Context", name: Any) -> str:
    return name if type(name := cx.force(name)) is str else refuse("an attribute name that is no constant string")


@handles(getattr)
def _getattr(cx: "Context", value: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    if default is UNBOUND:
        return attributes.load(cx, value, _name(cx, name))
    return cx.call(polyfills.attribute_or, value, name, default)


handles(setattr)(lambda cx, value, name, new, /: attributes.store(cx, value, _name(cx, name), new))
handles(delattr)(lambda cx, value, name, /: attributes.store(cx, value, _name(cx, name), UNBOUND))
handles(vars)(lambda cx, value, /: cx.call(polyfills.namespace, value))
handles(object.__getattribute__)(
    lambda cx, value, name, /: attributes.load_ordinary(cx, _object(cx, value), _name(cx, name))
)


@handles(object.__setattr__, object.__delattr__)
def _store_ordinary(cx: "Context", value: Any, name: Any, new: Any = UNBOUND, /) -> None:
    attributes.store_ordinary(cx, _object(cx, value), _name(cx, name), new)


def _object(cx: "Context", value: Any) -> Instance:
    return value if is_a(value := cx.force(value), Instance) else refuse("this use of a method of object")


def _by_type(cx: "Context", value: Any, function: Callable[[type], Any]) -> Any:
    """`function` of the value's type. An outside object need not be looked at any closer."""
    if (source := cx.source_of(value)) is not None and source is value:
        cx.guards.typed(source)
        return function(type(source.value))
    if is_a(value, Either):
        return cx.trace(value.map, lambda case: _by_type(cx, case, function))
    if np.memmap in (classes := memmaps.classes_of(value)):
        first, *others = map(function, classes)
        return refuse("asking whether this array is a memmap") if any(other != first for other in others) else first
    return function(foreign.class_of(value) if type(value) is Foreign else type_of(value))


@handles(type)
def _type(cx: "Context", value: Any, /) -> Any:
    return _by_type(cx, value, lambda cls: cls)


@handles(callable)
def _callable(cx: "Context", value: Any, /) -> Any:
    if is_a(value, (Function, Method)):
        return True
    return _by_type(cx, value, lambda cls: attributes.lookup(cx, cls, "__call__") is not UNBOUND)


@handles(isinstance)
def _isinstance(cx: "Context", value: Any, classes: Any, /) -> Any:
    def check(cls: type) -> bool:
        if attributes.overridden(cx, cls, "__getattribute__") or any("__class__" in vars(b) for b in cls.__mro__[:-1]):
            refuse(f"isinstance of a {cls.__name__}")
        return _issubclass(cx, cls, classes)

    return _by_type(cx, value, check)


@handles(issubclass)
def _issubclass(cx: "Context", cls: Any, classes: Any, /) -> bool:
    cls, classes = cx.force(cls), cx.force(classes)
    if type(classes) is types.UnionType:
        classes = classes.__args__
    if is_tuple(classes):
        return any(_issubclass(cx, cls, each) for each in items_of(classes))
    if not is_a(cls, type) or not is_a(classes, type):
        refuse("a type check against what is no class")
    hooks = {type(classes).__instancecheck__, type(classes).__subclasscheck__}
    if hooks == {type.__instancecheck__, type.__subclasscheck__}:
        return classes in attributes.mro(cx, cls)
    if {getattr(hook, "__module__", None) for hook in hooks} != {"abc"}:
        refuse(f"a type check against {classes.__name__}")
    # A class can be registered with an abstract one at any time.
    result, name = issubclass(cls, classes), cx.guards.constant
    reason = f"{cls.__name__} is {'' if result else 'not '}a {classes.__name__}"
    cx.guards.require(f"issubclass({name(cls)}, {name(classes)}) is {result}", reason)
    return result


@handles(super)
def _super(cx: "Context", /, *args: Any) -> Super:
    frame = cx.frames[-1]
    if not args and "__class__" in frame.program.code.co_freevars and frame.program.code.co_argcount:
        owner, receiver = frame.variables[frame.program.names.index("__class__")], frame.variables[0]
        if frame.program.names[0] in frame.program.code.co_cellvars:
            receiver = cx.force(receiver).get(cx, "contents")
        args = cx.force(owner).get(cx, "contents"), receiver
    if len(args) != 2:
        refuse("this call of super")
    after, receiver = map(cx.force, args)
    if after not in type_of(receiver).__mro__ and not (is_a(receiver, type) and after in receiver.__mro__):
        cx.throw(TypeError)
    return cx.new(Super(super, after, receiver))


@dataclass(eq=False, repr=False)
class QuietErrors(Model):
    """An `np.errstate` that raises nothing. A graph gives no floating-point warnings, so entering it does nothing."""


@handles(np.errstate)
def _errstate(cx: "Context", /, **modes: Any) -> QuietErrors:
    known = {"all", "divide", "over", "under", "invalid"}
    if not known.issuperset(modes) or any(
        constants.constant(cx, mode) not in ("ignore", "warn") for mode in modes.values()
    ):
        refuse("an np.errstate that does more than warn")
    return cx.new(QuietErrors(np.errstate))
