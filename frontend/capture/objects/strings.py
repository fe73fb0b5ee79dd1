"""Strings and bytes as data: length, index, slice, comparison, search and concatenation.

A string from outside starts as a guarded constant, which suits an option such as `mode="same"`. It becomes an input of
the graph once the program looks inside it, if it has changed between calls or is indexed at run time. What a `String`
does not support raises `Unsupported`, so that the next attempt makes it a constant again.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ...tracing import Array, Either, Number, Traced, Unsupported, sizes
from ...tracing.array import to_size
from ...tracing.either import for_each_case
from ...tracing.number import python_type
from ...tracing.string import String, code_points, may_be_string
from ..boundary import constants
from ..callees import polyfills, string_polyfills
from ..exceptions import Raised, Retry
from ..values import MAX_ITEMS, NUMBERS, Symbolic, is_a, is_atom, is_tuple, items_of
from . import containers, operators

if TYPE_CHECKING:
    from ..context import Context

# Of one entry point. More strings than this come from a list, whose length is likely to change too.
_MAX_STRING_INPUTS = 8
# A global string that is no longer than this, and has not changed, is a table such as "ACGT".
_MAX_TABLE_LENGTH = 256
# Concatenation copies, whereas CPython appends in place. From about this length on, Python is the faster.
_MAX_LENGTH_BUILT_IN_LOOP = 4096
_ASCII = [chr(code) for code in range(128)]
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_CLASS_TESTS = ("isalnum", "isalpha", "isdecimal", "isdigit", "islower", "isnumeric", "isspace", "isupper")


def is_text(value: object) -> bool:
    return type(value) in (str, bytes) or may_be_string(value)


def unsupported(what: str = "this use") -> NoReturn:
    raise Unsupported(f"{what} of a string that is known only at run time cannot be captured")


def _note_use_as_data(cx: "Context", text: Symbolic, is_indexed_at_run_time: bool = False) -> None:
    """If the constant `text` came from outside and is better an input, restart the capture with it as one."""
    if id(text) not in cx.texts or not cx.graph.can_hand_over or cx.history.dynamic is False:
        return
    source, inputs = cx.texts[id(text)][1], cx.history.string_inputs
    if source.key in inputs or len(inputs) >= _MAX_STRING_INPUTS:
        return
    has_changed = cx.history.is_symbolic(source.key, hash(source.value), source.is_from_argument)
    is_table = not source.is_from_argument and len(source.value) <= _MAX_TABLE_LENGTH
    if has_changed or (is_indexed_at_run_time and not is_table):
        inputs.add(source.key)
        raise Retry


def _by_cases(cx: "Context", function: Callable[..., Symbolic], *args: Symbolic) -> Symbolic:
    cx.prepare()
    try:
        return for_each_case(functools.partial(function, cx), args, {})
    except (TypeError, ValueError, Raised):
        unsupported()


def _codes(cx: "Context", text: Any) -> Symbolic:
    """The code points as a vector."""
    if type(text) is not String:
        if len(text) > MAX_ITEMS:
            unsupported()
        return cx.call(np.array, tuple((codes := code_points(text)).tolist()), codes.dtype)
    if not text.is_character:
        return text.data
    return cx.call(np.full, 1, text.data, np.uint8 if sizes.interval(to_size(text.data))[1] < 256 else np.uint32)


def _character(text: Any) -> Symbolic:
    """The code point of a `str` that is known to be one character, or else None."""
    if type(text) is String:
        return text.data if text.is_character else None
    return ord(text) if type(text) is str and len(text) == 1 else None


def _require_text(*values: Symbolic) -> None:
    if {*map(python_type, values)} not in ({str}, {bytes}):
        raise TypeError("not strings of one type")


def length(cx: "Context", text: Symbolic) -> Symbolic:
    _note_use_as_data(cx, text)
    return _by_cases(cx, _length, text)


def _length(cx: "Context", text: Any) -> Symbolic:
    if type(text) is not String:
        return containers.length(cx, text) if type(text) is Array else len(text)
    return 1 if text.is_character else text.data.size


def item(cx: "Context", text: Symbolic, index: Symbolic) -> Symbolic:
    index = cx.force(index)
    parts = [cx.force(part) for part in (index.start, index.stop, index.step)] if type(index) is slice else [index]
    is_at_run_time = any(is_a(part, Traced) for part in parts)
    _note_use_as_data(cx, text, is_at_run_time)
    if not is_at_run_time and not is_a(text, Traced):
        return constants.fold(cx, operator.getitem, (text, index))
    if not all(is_a(part, (Number, Array, Either, int, np.integer)) or part is None for part in parts):
        unsupported("this index")
    return _by_cases(cx, _item, text, slice(*parts) if type(index) is slice else index)


def _item(cx: "Context", text: Any, index: Symbolic) -> Symbolic:
    _require_text(text)
    cls, codes = python_type(text), _codes(cx, text)
    if type(index) is slice:
        return String(cls, containers.get_item(cx, codes, index))
    position = operators.call_numpy_op(cx, operator.index, [index])
    is_inside = cx.call(polyfills.is_in_range, position, _length(cx, text))
    cx.trace(cx.graph.require, is_inside, lambda: IndexError(f"{'string ' * (cls is str)}index out of range"))
    code = cx.call(int, containers.get_item(cx, codes, position))
    return String(str, code) if cls is str else code


def binary(cx: "Context", name: str, a: Symbolic, b: Symbolic) -> Symbolic:
    if name not in (*_COMPARISONS, "add", "iadd") or not all(is_atom(x) or is_a(x, Traced) for x in (a, b)):
        unsupported("this operator")
    return _by_cases(cx, _compare, name, a, b) if name in _COMPARISONS else _by_cases(cx, _concatenate, a, b)


def _compare(cx: "Context", name: str, a: Any, b: Any) -> Symbolic:
    if String not in (type(a), type(b)):
        is_traced = is_a(a, Traced) or is_a(b, Traced)
        return operators.binary(cx, name, a, b) if is_traced else getattr(operator, name)(a, b)
    classes = {python_type(a), python_type(b)}
    if name in ("eq", "ne") and len(classes) > 1 and classes <= {str, bytes, type(None), *NUMBERS}:
        return name == "ne"
    _require_text(a, b)
    if (first := _character(a)) is not None and (second := _character(b)) is not None:
        return operators.binary(cx, name, first, second)
    if name not in ("eq", "ne"):
        return operators.binary(cx, name, cx.call(string_polyfills.difference, _codes(cx, a), _codes(cx, b)), 0)
    is_equal = cx.call(string_polyfills.equal, _codes(cx, a), _codes(cx, b))
    return is_equal if name == "eq" else operators.negate(cx, is_equal)


def _concatenate(cx: "Context", a: Any, b: Any) -> Symbolic:
    _require_text(a, b)
    if cx.in_traced_loop:
        is_short = operators.binary(cx, "le", _length(cx, a), _MAX_LENGTH_BUILT_IN_LOOP)
        cx.trace(cx.graph.require, is_short, "a loop builds a long string, which Python does faster")
    return String(python_type(a), cx.call(np.concatenate, (_codes(cx, a), _codes(cx, b))))


def contains(cx: "Context", text: Symbolic, part: Symbolic) -> Symbolic:
    if not is_a(text, Traced) and not is_a(part := cx.force(part), Traced):
        return constants.fold(cx, operator.contains, (text, part))
    if (found := _computed_before_graph(cx, text, "__contains__", [cx.force(part)])) is not None:
        return found
    return _by_cases(cx, _contains, text, cx.force(part))


def _contains(cx: "Context", text: Any, part: Any) -> Symbolic:
    if type(text) is str and type(part) is String and part.is_character and len(text) <= _MAX_TABLE_LENGTH:
        return _is_among(cx, part.data, set(map(ord, text)))
    return operators.binary(cx, "ge", _search(cx, "find", text, part), 0)


def _is_among(cx: "Context", code: Symbolic, codes: set[int]) -> Symbolic:
    """One test for each run of consecutive `codes`."""
    found: Symbolic = False
    starts, ends = (sorted(each for each in codes if each + step not in codes) for step in (-1, 1))
    for low, high in zip(starts, ends, strict=True):
        found = operators.binary(cx, "or", found, cx.call(string_polyfills.is_between, low, code, high))
    return found


def _search(cx: "Context", name: str, text: Any, part: Any, *rest: Symbolic) -> Symbolic:
    code = _character(part)
    if python_type(text) is bytes and python_type(part) is int and name in ("find", "count") and not rest:
        cx.trace(cx.graph.require, cx.call(string_polyfills.is_between, 0, code := part, 255))
    else:
        _require_text(text, part)
    if code is not None and name in ("find", "count") and not rest:
        return cx.call(getattr(string_polyfills, f"{name}_character"), _codes(cx, text), code)
    starts = [cx.call(operator.index, start) for start in rest]
    return cx.call(getattr(string_polyfills, name), _codes(cx, text), _codes(cx, part), *starts)


def has_method_at_run_time(cx: "Context", descriptor: Any, text: Symbolic, args: Sequence[Symbolic]) -> bool:
    """Whether `descriptor` is a method of `text`, and that or the first argument is a `String`."""
    cases = text.cases if type(text) is Either else [text]
    is_traced = may_be_string(text) or (bool(args) and may_be_string(cx.force(args[0])))
    return is_traced and any(python_type(case) is descriptor.__objclass__ for case in cases)


def method(
    cx: "Context", text: Symbolic, name: str, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]
) -> Symbolic:
    """Call a method of `str` or `bytes`, where the receiver or an argument may be a `String`."""
    args = [cx.force(arg) for arg in args]
    if kwargs or name.startswith("__"):
        unsupported(f"the method {name}")
    if (found := _computed_before_graph(cx, text, name, args)) is not None:
        return found
    match name, args:
        case "startswith" | "endswith", [parts] if is_tuple(parts):
            found = False
            for part in items_of(parts):
                found = operators.binary(cx, "or", found, method(cx, text, name, [part], {}))
            return found
        case ("startswith" | "endswith" | "count" | "find", [_]) | ("find", [_, _]):
            return _by_cases(cx, _search, name, text, *args)
        case "index", [_] | [_, _]:
            position = method(cx, text, "find", args, {})
            cx.trace(cx.graph.require, operators.binary(cx, "ge", position, 0))
            return position
        case _, [] if name in (*_CLASS_TESTS, "lower", "upper"):
            return _by_cases(cx, _of_character, name, text)
    unsupported(f"the method {name}")


def _computed_before_graph(cx: "Context", text: Symbolic, name: str, args: Sequence[Symbolic]) -> Symbolic:
    """The result of a method of an input, such as `text.strip()`, as another input. None if it cannot be one."""
    source = cx.source_of(text)
    if source is None or not all(type(arg) in (str, bytes, int) for arg in args):
        return None
    try:
        result = source.method(name, *args)
    except (TypeError, ValueError, LookupError):
        return None
    if type(result.value) in (str, bytes):
        cx.history.string_inputs.add(result.key)
    return cx.force(result) if is_atom(result.value) else None


def note_derived(cx: "Context", text: Symbolic, result: Symbolic) -> None:
    """Record that a method of the constant `text` gave `result`, so that a look inside that is a look inside `text`."""
    if id(text) in cx.texts and type(result) in (str, bytes):
        cx.texts.setdefault(id(result), (result, cx.texts[id(text)][1]))


def _of_character(cx: "Context", name: str, text: Any) -> Symbolic:
    if type(text) in (str, bytes):
        return getattr(text, name)()
    if (code := _character(text)) is None:
        unsupported(f"the method {name}")
    cx.trace(cx.graph.require, operators.binary(cx, "lt", code, len(_ASCII)), "a character is not ASCII")
    if name in _CLASS_TESTS:
        return _is_among(cx, code, {ord(each) for each in _ASCII if getattr(each, name)()})
    return _item(cx, getattr("".join(_ASCII), name)(), code)


def convert(cx: "Context", function: Callable[..., object], value: Symbolic) -> Symbolic:
    """`ord`, `chr`, `int` or `str` of a traced value."""
    return _by_cases(cx, _convert, function, value)


def _convert(cx: "Context", function: Any, value: Any) -> Symbolic:
    if not is_a(value, Traced):
        return function(value)
    if function is chr:
        code = operators.call_numpy_op(cx, operator.index, [value])
        cx.trace(cx.graph.require, cx.call(string_polyfills.is_between, 0, code, 0x10FFFF))
        return String(str, code)
    if type(value) is not String or (function is str and value.python_type is bytes):
        unsupported()
    if function is str:
        return value
    if (code := _character(value)) is None:
        cx.trace(cx.graph.require, operators.binary(cx, "eq", value.data.size, 1))
        code = cx.call(int, containers.get_item(cx, value.data, 0))
    if function is ord:
        return code
    cx.trace(cx.graph.require, cx.call(string_polyfills.is_between, ord("0"), code, ord("9")))
    return operators.binary(cx, "sub", code, ord("0"))
