"""Lists, tuples, dicts and sets. Operations that only rearrange items run on real containers of symbolic values."""

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ...tracing import UNBOUND, Array, Either, Number, Traced, Unsupported
from ...tracing.number import python_type
from ..boundary import constants, set_recipes
from ..callees import polyfills
from ..control import appended_lists
from ..exceptions import refuse
from ..stored import policy
from ..values import (
    MAX_ITEMS,
    NUMBERS,
    Condition,
    Dict,
    Forced,
    Instance,
    List,
    Range,
    Set,
    Symbolic,
    View,
    is_a,
    is_atom,
    is_tuple,
    items_of,
    type_of,
)
from . import attributes, dynamic_index, iterators, list_arrays, operators, strings

if TYPE_CHECKING:
    from ..context import Context

_ORDERS = ("lt", "le", "gt", "ge")
_SET_OPERATORS = {"ior": "update", "isub": "difference_update", "iand": "intersection_update"}


def is_sequence(value: object) -> "TypeGuard[List | tuple[Symbolic, ...]]":
    return type(value) is List or is_tuple(value)


def sequence_items(cx: "Context", value: List | tuple[Symbolic, ...]) -> list[Symbolic]:
    return list(value.items(cx) if type(value) is List else items_of(value))


def _like(cx: "Context", model: Symbolic, items: Sequence[Symbolic]) -> List | tuple[Symbolic, ...]:
    return cx.new_list(items) if type(model) is List else tuple(items)


def _override(cx: "Context", value: Symbolic, name: str) -> Symbolic:
    """The special method that the value's class defines in Python, or None. An `Instance` without one is refused."""
    method = attributes.overridden(cx, type_of(value), name) if operators.has_own_class(value) else None
    if method is None and is_a(value, Instance):
        refuse(f"{value.cls.__name__}.{name}")
    return method


def length(cx: "Context", value: Symbolic) -> Symbolic:
    if (method := _override(cx, value := cx.force(value), "__len__")) is not None:
        if type_of(result := cx.force(cx.call(method, value))) is not int or (type(result) is int and result < 0):
            refuse("a __len__ whose result is not a valid length")
        return result
    if strings.is_text(value):
        return strings.length(cx, value)
    if is_a(value, Traced):
        return operators.call_numpy_op(cx, len, [value])
    if appended_lists.has_rows(value):
        return appended_lists.length(cx, value)
    if is_a(value, (List, Set)) and value.source is not None and not getattr(value, "fields", None):
        return cx.rereads.length(value.source)
    if is_a(value, (Dict, View)):
        return len((value if type(value) is Dict else value.mapping).keys(cx))
    if type(value) is Range:
        return cx.call(polyfills.range_length, value.start, value.stop, value.stride)
    return len(sequence_items(cx, value)) if is_sequence(value) else constants.fold(cx, len, [value])


def get_item(cx: "Context", value: Symbolic, index: Symbolic) -> Symbolic:
    if (method := _override(cx, value := cx.force(value), "__getitem__")) is not None:
        return cx.call(method, value, index)
    if strings.is_text(value):
        return strings.item(cx, value, index)
    if is_a(value, Traced):
        return operators.call_numpy_op(cx, operator.getitem, (value, list_arrays.as_index(cx, index)))
    if type(value) is Dict and _can_search(cx, value, index):
        return cx.call(polyfills.value_for, value, index)
    if type(value) is Dict:
        found = value.get(cx, key := constants.key(cx, index))
        return cx.throw(KeyError, (key,)) if found is UNBOUND else found
    if not is_sequence(value):
        if not is_atom(value) and type(value) is not Range and value not in (list, dict, tuple, set):
            refuse(f"indexing a {type_of(value).__name__}")
        return constants.fold(cx, operator.getitem, (value, index))
    if appended_lists.has_rows(value):
        return appended_lists.item_at(cx, value, index)
    if _has_run_time_bounds(cx, index := cx.force(index)):
        if (view := policy.view_of(cx, value)) is not None:
            return get_item(cx, view, index)
        if type(index) is slice or not dynamic_index.is_table(cx, value):
            policy.want(cx, value)
    if dynamic_index.is_needed(cx, index):
        return dynamic_index.item_at(cx, value, cx.force(index))
    index = _position(cx, index)
    source = value.source if type(value) is List and not value.fields else None
    if source is not None and type(index) is int and -len(source.value) <= index < len(source.value):
        return cx.fetched(source.item(index))
    items = sequence_items(cx, value)
    picked: Any = constants.run_pure(cx, operator.getitem, items if type(value) is List else tuple(items), index)
    return _like(cx, value, picked) if type(index) is slice else picked


def _is_run_time_key(cx: "Context", value: Dict | Set, key: Symbolic) -> bool:
    """Whether `key` is known only at run time. If so, capture may start again with the container stored."""
    if is_found := policy.is_run_time_key(cx, key):
        policy.want(cx, value)
    return is_found


def _can_search(cx: "Context", value: Dict, key: Symbolic) -> bool:
    """Whether a key that is known only at run time can be compared with each of a few."""
    return _is_run_time_key(cx, value, key) and len(value.keys(cx)) <= dynamic_index.MAX_BRANCHED_ITEMS


def _has_run_time_bounds(cx: "Context", index: Forced) -> bool:
    parts = (index.start, index.stop, index.step) if type(index) is slice else (index,)
    return any(dynamic_index.is_needed(cx, cx.force(part)) for part in parts)


def _position(cx: "Context", index: Symbolic) -> int | slice:
    index = cx.force(index)
    if type(index) is not slice:
        return constants.index(cx, index)
    bounds = (cx.force(bound) for bound in (index.start, index.stop, index.step))
    return slice(*(None if bound is None else constants.index(cx, bound) for bound in bounds))


def set_item(cx: "Context", value: Symbolic, index: Symbolic, new: Symbolic) -> None:
    if (method := _override(cx, value := cx.force(value), "__setitem__")) is not None:
        cx.call(method, value, index, new)
    elif is_a(value, Traced):
        operators.call_numpy_op(
            cx,
            operator.setitem,
            (
                value,
                list_arrays.as_index(cx, index),
                list_arrays.as_array(cx, new, value.dtype if type(value) is Array else None),
            ),
        )
    elif type(value) is Dict and value.cls is dict:
        _is_run_time_key(cx, value, index)
        value.set(cx, constants.key(cx, index), new)
    elif type(value) is List and dynamic_index.can_replace(cx, value, cx.force(index), cx.force(new)):
        dynamic_index.replace(cx, value, cx.force(index), new)
    elif type(value) is List:
        if _has_run_time_bounds(cx, cx.force(index)):
            policy.want(cx, value)
        index = _position(cx, index)
        _rearrange(cx, value, "__setitem__", index, iterators.drain(cx, new) if type(index) is slice else new)
    else:
        refuse(f"assigning to an item of a {type_of(value).__name__}")


def delete_item(cx: "Context", value: Symbolic, index: Symbolic) -> None:
    if (method := _override(cx, value := cx.force(value), "__delitem__")) is not None:
        cx.call(method, value, index)
    elif type(value) is Dict and value.cls is dict:
        _dict_method(cx, value, "pop", [index], {})
    elif type(value) is List:
        if _has_run_time_bounds(cx, cx.force(index)):
            policy.want(cx, value)
        _rearrange(cx, value, "__delitem__", _position(cx, index))
    else:
        refuse(f"deleting an item of a {type_of(value).__name__}")


def contains(cx: "Context", value: Symbolic, item: Symbolic) -> Symbolic:
    if (method := _override(cx, value := cx.force(value), "__contains__")) is not None:
        return operators.truth(cx, cx.call(method, value, item))
    if strings.is_text(value):
        return strings.contains(cx, value, item)
    if type(value) is View and value.kind == "keys":
        value = value.mapping
    if type(value) is Dict and _can_search(cx, value, item):
        return cx.call(polyfills.contains, tuple(value.keys(cx)), item)
    if type(value) is Dict:
        return value.get(cx, constants.key(cx, item)) is not UNBOUND
    if type(value) is List and is_a(cx.force(item), Traced) and (view := policy.view_of(cx, value)) is not None:
        return contains(cx, view, item)
    if type(value) is Set and value.source is not None:
        return cx.rereads.membership(value.source, constants.key(cx, item))
    is_traced = is_a(item := cx.force(item), Traced)
    if type(value) is Array and not value.is_scalar and (is_traced or type(item) in NUMBERS):
        return operators.truth(cx, cx.call(np.any, operators.binary(cx, "eq", value, item)))
    if is_a(value, (range, Range)) and type(item) in (Array, Number) and issubclass(type_of(item), int | np.integer):
        return cx.call(polyfills.range_contains, *iterators.range_bounds(value), cx.call(int, item))
    is_open = (is_traced or policy.is_run_time_key(cx, item)) and type(value) in (frozenset, Set)
    if is_sequence(value) or is_open or type(value) is View or is_a(value, iterators.Iterator):
        return cx.call(polyfills.contains, value, item)
    return constants.fold(cx, operator.contains, (value, item))


def same_item(cx: "Context", a: Symbolic, b: Symbolic) -> Condition:
    """How containers compare their items: `a is b or a == b`."""
    a, b = cx.force(a), cx.force(b)
    if type(a) is type(b) is float and a != a and b != b:
        refuse("comparing containers that hold NaN")
    if a is not b and _inexact_types(a) & _inexact_types(b):
        # Only Python knows whether two NaNs are one object.
        is_number = [operators.truth(cx, operators.binary(cx, "eq", each, each)) for each in (a, b)]
        cx.trace(cx.graph.require, operators.binary(cx, "or", *is_number))
    return a is b or operators.truth(cx, operators.binary(cx, "eq", a, b))


def _inexact_types(value: Symbolic) -> set[type]:
    types = map(python_type, value.cases if type(value) is Either else [value])
    return {cls for cls in types if cls in (float, complex) or issubclass(cls, np.inexact)}


def binary(cx: "Context", name: str, a: Forced, b: Forced) -> Symbolic:
    """Apply a binary operator to containers. Returns `NotImplemented` if this is not a container operation."""
    if type(a) is List and name == "iadd":
        if is_a(b, Traced):
            refuse("`+=` on a list and an array")
        a.extend(cx, iterators.drain(cx, b))
        return a
    if name in ("add", "iadd") and is_sequence(a) and is_sequence(b) and _kind(a) is _kind(b):
        return _like(cx, a, sequence_items(cx, a) + sequence_items(cx, b))
    if name in ("eq", "ne") and (equal := _equal(cx, a, b)) is not NotImplemented:
        return equal if name == "eq" else operators.negate(cx, equal)
    if name in _ORDERS and is_tuple(a) and is_tuple(b) and any(constants.holds_traced(cx, each) for each in (a, b)):
        return cx.call(polyfills.compare_tuples, getattr(operator, name), tuple(items_of(a)), tuple(items_of(b)))
    if name in ("mul", "imul") and is_sequence(a):
        return _repeat(cx, a, b, name == "imul")
    if name in ("mul", "imul") and is_sequence(b):
        return _repeat(cx, b, a, False)
    if type(a) is Dict and name in ("or", "ior") and (type(b) is Dict or name == "ior"):
        target = a if name == "ior" else cx.new_dict(a.entries(cx))
        _dict_method(cx, target, "update", [b], {})
        return target
    if type(a) is Set and name.startswith("i"):
        if name not in _SET_OPERATORS or type_of(b) not in (set, frozenset):
            refuse("this operator on a set")
        method(cx, a, _SET_OPERATORS[name], [b], {})
        return a
    return NotImplemented


def _kind(value: Symbolic) -> type | None:
    return tuple if is_tuple(value) else {List: list, Dict: dict}.get(type(value))


def _equal(cx: "Context", a: Symbolic, b: Symbolic) -> Symbolic:
    if _kind(a) is _kind(b) is not None:
        return cx.call(polyfills.dicts_equal if type(a) is Dict else polyfills.sequences_equal, a, b)
    others = [value for value in (a, b) if _kind(value) is None]
    is_plain = len(others) < 2 and all(value is None or type(value) in (*NUMBERS, Number, str) for value in others)
    return False if is_plain else NotImplemented


def _repeat(cx: "Context", sequence: List | tuple[Symbolic, ...], count: Symbolic, in_place: bool) -> Symbolic:
    if type(sequence) is List and type(count) is Array and count.is_scalar and count.dtype.kind == "i":
        count = cx.call(int, count)
    if type_of(count) not in (int, bool):
        if in_place or (is_a(count, Traced) and type_of(count).__name__ != "ndarray"):
            raise Unsupported("a sequence is repeated by a value that is not a Python int")
        return NotImplemented
    if type(sequence) is List and not in_place and (made := policy.repeated(cx, sequence.items(cx), count)) is not None:
        return made
    items, times = sequence_items(cx, sequence), constants.index(cx, count)
    if len(items) * times > MAX_ITEMS:
        refuse(f"a sequence of more than {MAX_ITEMS} items")
    if in_place and type(sequence) is List:
        sequence.set(cx, List.ITEMS, tuple(items * times))
        return sequence
    return _like(cx, sequence, items * times)


def method(
    cx: "Context", value: Symbolic, name: str, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    """Call a builtin method of a container."""
    if name in ("__getitem__", "__setitem__", "__delitem__", "__contains__") and not is_tuple(value):
        return cx.apply(getattr(operator, name), (value, *args), kwargs)
    if type(value) is Dict:
        return _dict_method(cx, value, name, args, kwargs)
    if type(value) is Set:
        return _set_method(cx, value, name, args, kwargs)
    if type(value) is List and name in ("remove", "sort") and constants.holds_traced(cx, (value, *args)):
        policy.want(cx, value)
    if is_sequence(value) and name in ("index", "count", "remove", "sort"):
        return cx.apply(getattr(polyfills, f"sequence_{name}"), (value, *args), kwargs)
    if type(value) is List and name in ("insert", "pop") and args and _has_run_time_bounds(cx, cx.force(args[0])):
        policy.want(cx, value)
    if type(value) is List and name == "pop":
        policy.want_if_changed_often(cx, value)
    if type(value) is List and name == "extend" and args and policy.has_run_time_items(cx, list, cx.force(args[0])):
        policy.want(cx, value)
    if type(value) is List and not kwargs:
        match name, args:
            case "append", [item]:
                value.extend(cx, [item])
                return None
            case "extend", [items]:
                value.extend(cx, iterators.drain(cx, items))
                return None
            case "copy", []:
                return cx.new_list(value.items(cx))
            case "insert" | "pop", [position, *rest]:
                return _rearrange(cx, value, name, constants.index(cx, position), *rest)
            case "pop" | "reverse" | "clear", []:
                return _rearrange(cx, value, name)
    refuse(f"{type_of(value).__name__}.{name}")


def _require_unshared(cx: "Context", value: List | Dict, name: str) -> None:
    """Threads rely on such a method being atomic, so Python calls it instead of a replay after the graph."""
    source = value.source
    if source is not None and not cx.graph.fullgraph and source.label not in cx.frames[0].program.starred_names:
        refuse(f"{source.label}.{name}, which other threads may use meanwhile,")


def _rearrange(cx: "Context", value: List, name: str, *args: object) -> Symbolic:
    if name != "__setitem__" or type(args[0]) is slice:
        _require_unshared(cx, value, name)
    items = list(value.items(cx))
    result = constants.run_pure(cx, getattr(items, name), *args)
    value.set(cx, List.ITEMS, tuple(items))
    return result


def _dict_method(
    cx: "Context", value: Dict, name: str, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    if (kwargs and name != "update") or (value.cls is not dict and name not in ("get", "keys", "values", "items")):
        refuse(f"{value.cls.__name__}.{name}")
    match name, args:
        case "keys" | "values" | "items", []:
            return cx.new(View(type(getattr({}, name)()), value, name))
        case "get", [key, *default] if len(default) < 2 and _can_search(cx, value, key):
            return cx.call(polyfills.value_for, value, key, default[0] if default else None)
        case "get" | "setdefault" | "pop", [key, *default] if len(default) < 2:
            _is_run_time_key(cx, value, key)
            key = constants.key(cx, key)
            if (found := value.get(cx, key)) is not UNBOUND:
                if name == "pop":
                    _require_unshared(cx, value, name)
                    value.delete(cx, key)
                return found
            found = default[0] if default else cx.throw(KeyError, (key,)) if name == "pop" else None
            if name == "setdefault":
                _require_unshared(cx, value, name)
                value.set(cx, key, found)
            return found
        case "update", [] | [_]:
            if args and type(other := cx.force(args[0])) is not Dict:
                cx.call(polyfills.update, value, other)
            for key, item in [*(other.entries(cx).items() if args and type(other) is Dict else ()), *kwargs.items()]:
                value.set(cx, key, item)
            return None
        case "copy", []:
            return cx.new_dict(value.entries(cx))
        case "clear", []:
            for key in value.keys(cx):
                value.delete(cx, key)
            return None
        case "popitem", [] if keys := value.keys(cx):
            return keys[-1], _dict_method(cx, value, "pop", keys[-1:], {})
    refuse(f"dict.{name}")


def _set_method(
    cx: "Context", value: Set, name: str, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    changes = name in set_recipes.CHANGES or name.startswith("__") or name.endswith("update")
    if value.source is not None or (changes and name not in set_recipes.CHANGES):
        refuse(f"set.{name}")
    if name == "update" and any(policy.has_run_time_items(cx, set, cx.force(arg)) for arg in args):
        policy.want(cx, value)
    if changes and name in ("add", "discard", "remove") and args:
        _is_run_time_key(cx, value, args[0])
    if changes and cx.predates_region(value):
        policy.want_if_changed_often(cx, value)
        raise Unsupported("a set is changed under a condition or in a loop that is known only at run time")
    args = [tuple(iterators.drain(cx, arg)) if is_a(cx.force(arg), iterators.Iterator) else arg for arg in args]
    return constants.fold(cx, getattr(set, name), (value, *args), kwargs)
