"""Converts between symbolic values and real data, for code that runs during capture: pure functions and the tracer."""

import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from ... import transform_stack
from ...tracing import Array, Number, Traced, Unsupported
from ...tracing.string import may_be_string
from ...tracing.traced import leaves
from ..exceptions import Fails, Text, refuse
from ..frame import is_library
from ..values import (
    MAX_ITEMS,
    NUMBERS,
    Constant,
    Dict,
    Forced,
    List,
    Model,
    Range,
    Set,
    Symbolic,
    View,
    is_a,
    is_atom,
    is_static,
    is_tuple,
    items_of,
    retuple,
    type_of,
)
from . import set_recipes

if TYPE_CHECKING:
    from ..context import Context

T = TypeVar("T")

_MAX_NESTING_DEPTH = 32
# A longer list of numbers in an argument is data: a graph break costs less than a guard on each item.
_MAX_GUARDED_NUMBERS = 64


def is_constant(value: object) -> bool:
    """Whether a real object is deeply immutable, and safe to hash and compare."""
    if type(value) is tuple or type(value) is frozenset:
        return all(map(is_constant, value))
    return is_atom(value) or is_static(value)


class Converter:
    """Converts arguments to real data (`real`), and results back to symbolic values (`value`).

    A container that makes the round trip keeps its identity. `traced` says what to do with a traced value.
    """

    def __init__(self, cx: "Context", traced: Callable[[Traced], object]) -> None:
        self.cx, self.traced = cx, traced
        self.models: dict[int, tuple[object, Model]] = {}

    def real(self, value: Symbolic, depth: int = 0) -> Any:
        cx, value = self.cx, self.cx.force(value)
        if depth > _MAX_NESTING_DEPTH:
            refuse("a container that is nested so deeply")
        if may_be_string(value):
            raise Unsupported("this use of a string that is known only at run time cannot be captured")
        if is_a(value, Traced):
            return self.traced(value)
        if is_tuple(value):
            if _overrides_tuple(type(value)):
                refuse(f"this use of a {type(value).__name__}")
            return retuple(value, [self.real(item, depth + 1) for item in items_of(value)])
        if type(value) is slice:
            return slice(*(self.real(bound, depth + 1) for bound in (value.start, value.stop, value.step)))
        if not is_a(value, Model):
            return value
        made: object
        if type(value) is List:
            if is_long_number_list(cx, value):
                refuse(f"reading all of {value.source and value.source.label}, a long list of numbers,")
            made = [self.real(item, depth + 1) for item in value.items(cx)]
        elif type(value) is Dict and value.cls is dict:
            made = {key: self.real(item, depth + 1) for key, item in value.entries(cx).items()}
        elif type(value) is Set and value.source is None:
            made = value.real
        elif type(value) is Range:
            made = range(*(index(cx, bound) for bound in (value.start, value.stop, value.stride)))
        elif type(value) is View:
            mapping = dict.fromkeys(value.mapping.keys(cx)) if value.kind == "keys" else self.real(value.mapping, depth)
            made = getattr(mapping, value.kind)()
        elif value.cls is str:
            _refuse_to_format(value)
        else:
            refuse(f"this use of a {getattr(value.cls, 'POSES_AS', value.cls).__name__}")
        self.models[id(made)] = made, value
        return made

    def value(self, real: Any) -> Symbolic:
        if id(real) in self.models:
            return self.models[id(real)][1]
        cls = type(real)
        if (cls in (list, dict, set) or is_tuple(real)) and len(real) > MAX_ITEMS:
            refuse(f"a {cls.__name__} of more than {MAX_ITEMS} items")
        if is_tuple(real):
            return retuple(real, [self.value(item) for item in items_of(real)])
        if cls is list:
            made: Model = self.cx.new_list([self.value(item) for item in real])
        elif cls is dict:
            made = self.cx.new_dict({key: self.value(item) for key, item in real.items()})
        elif cls is set:
            made = self.cx.new(Set(set, real))
        elif is_a(real, (Traced, slice, types.BuiltinFunctionType, types.FunctionType)) or is_constant(real):
            return real
        else:
            refuse(f"a result of type {cls.__name__}")
        self.models[id(real)] = real, made
        return made


def is_long_number_list(cx: "Context", items: List) -> bool:
    """Whether `items` is an argument's long list of numbers, for which a break costs less than a guard on each."""
    if (
        items.source is None
        or not items.source.is_from_argument
        or cx.graph.fullgraph
        or cx.regions
        or transform_stack.active()
    ):
        return False
    return len(real := items.source.value) > _MAX_GUARDED_NUMBERS and type(real[0]) in NUMBERS


def _overrides_tuple(cls: type) -> bool:
    generated = {"__new__", "__repr__", "__getnewargs__", "__replace__"}
    members = ((name, member) for base in cls.__mro__[:-2] for name, member in vars(base).items())
    return any(
        name.startswith("__") and callable(member) and not (name in generated and "collections" in _module_name(member))
        for name, member in members
        if name not in ("__new__", "__annotate_func__", "__class_getitem__")
    )


def _module_name(member: object) -> str:
    return str(getattr(member, "__globals__", {}).get("__name__"))


def has_custom_format(value: object) -> bool:
    """Whether `value` is a class or an enum member that user code formats."""
    bases = type(value).__mro__ if is_static(value) else ()
    members = (vars(base).get(name) for base in bases for name in ("__repr__", "__str__", "__format__"))
    return any(type(member) is types.FunctionType and not is_library(member.__code__) for member in members)


def _refuse_to_format(value: Forced) -> NoReturn:
    raise Text("formatting a value that is known only at run time cannot be captured")


def constant(cx: "Context", value: Symbolic) -> Any:
    """`value` as real data. An int that is computed from the inputs is specialized, under a guard."""
    return Converter(cx, lambda traced: _specialised(cx, traced)).real(value)


def _specialised(cx: "Context", value: Traced) -> int:
    if type(value) is Number and value.python_type in (bool, int):
        return value.python_type(index(cx, value))
    raise Unsupported("a value that is known only at run time is needed as a constant")


def index(cx: "Context", value: Symbolic) -> int:
    value = cx.force(value)
    if is_a(value, (Number, Array)):
        return cx.trace(operator.index, value)
    return cast(int, fold(cx, operator.index, [value]))


def key(cx: "Context", value: Symbolic) -> Constant:
    """`value` as the key of a dict or the item of a set."""
    real = constant(cx, value)
    if not is_constant(tuple(real) if is_tuple(real) else real) and not is_a(real, types.BuiltinFunctionType):
        refuse(f"a key of type {type_of(cx.force(value)).__name__}")
    if is_a(real, float | complex) and real != real:
        refuse("NaN as a key")
    return real


def holds_traced(cx: "Context", value: Symbolic, depth: int = 0) -> bool:
    value = cx.force(value)
    if depth > _MAX_NESTING_DEPTH:
        return False
    if is_tuple(value) or type(value) is List:
        items = value.items(cx) if type(value) is List else items_of(value)
        return any(holds_traced(cx, item, depth + 1) for item in items)
    return is_a(value, Traced)


def run_pure(cx: "Context", function: Callable[..., T], *args: object, **kwargs: object) -> T:
    """Call a pure function on real data. An exception from it is raised in the interpreted program."""
    try:
        return function(*args, **kwargs)
    except (Unsupported, RecursionError, MemoryError):
        raise
    except Exception as error:
        if type(error).__module__ != "builtins":
            raise Fails(f"this raises {type(error).__name__}") from error
        is_exact = is_constant(error.args) and not is_a(error, UnicodeError) and "ExternalValue" not in str(error)
        cx.throw(type(error), error.args if is_exact else None)


def fold(
    cx: "Context",
    function: Callable[..., object],
    args: Sequence[Symbolic],
    kwargs: Mapping[str, Symbolic] = {},
    makes_text: bool = False,
) -> Symbolic:
    """Constant-fold a pure function's call. With `makes_text`, a symbolic int is not specialized to be formatted."""
    converter = Converter(
        cx, _refuse_to_format if makes_text and not cx.graph.fullgraph else lambda traced: _specialised(cx, traced)
    )
    try:
        real_args, real_kwargs = [*map(converter.real, args)], {k: converter.real(v) for k, v in kwargs.items()}
    except Text:
        if makes_text and (message := cx.deferred_text(function, args, kwargs)):
            return message
        raise
    if makes_text and any(map(has_custom_format, leaves((real_args, real_kwargs)))):
        raise Text("formatting a class or an enum that defines its own formatting cannot be captured")
    models = [model for _, model in (converter.models.get(id(arg), (None, None)) for arg in real_args)]
    has_nested_sets = any(type(model) is Set and model not in models for _, model in converter.models.values())
    result = converter.value(run_pure(cx, lambda: function(*real_args, **real_kwargs)))
    if any(type(model) is Set for model in (result, *models)):
        _extend_recipes(function, real_args, models, result, is_known=not (kwargs or has_nested_sets))
    return result


def _extend_recipes(
    function: Callable[..., object], args: list[object], models: list[Model | None], result: Symbolic, is_known: bool
) -> None:
    """Record a call that has made a set, or changed its first argument."""
    args = [model.recipe if type(model) is Set else arg for arg, model in zip(args, models, strict=True)]
    is_known = is_known and not any(arg is None and model for arg, model in zip(args, models, strict=True))
    first = models[0] if models else None
    if type(first) is Set and (result is first or getattr(function, "__name__", "") in set_recipes.CHANGES):
        first.recipe = first.recipe.then(function, args[1:]) if first.recipe and is_known else None
    elif type(result) is Set and result.recipe is None and is_known and result not in models:
        result.recipe = set_recipes.Recipe(((function, args),))


def trace(
    cx: "Context", function: Callable[..., object], args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    """Call `function(args, kwargs)`, which records ops, on real containers of constants and traced values."""
    converter = Converter(cx, lambda traced: traced)
    real_args, real_kwargs = [converter.real(arg) for arg in args], {k: converter.real(v) for k, v in kwargs.items()}
    return converter.value(cx.trace(function, real_args, real_kwargs))
