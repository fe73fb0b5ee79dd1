"""Records the operations that `rows.py` declares."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ... import numpy_ops
from ...tracing import Array, Either, Number, Unsupported, checks, control, growable_array, sizes
from ...tracing.host.callbacks import call_back
from ...tracing.number import DTYPES, fits_int64, integer, number_value, python_type, relation
from ...tracing.string import String
from ...tracing.value import Value, select
from .. import interpreter
from ..callees.registry import Handler, handles
from ..control import branches
from ..exceptions import Opaque, Retry
from ..objects import operators
from ..values import List, Symbolic, is_tuple, items_of
from . import arrays, lists, policy, restoring, rows
from .forms import NUMBER_TYPES, Block, Codec, Form, Inner, Leaf, Record, columns, joined

if TYPE_CHECKING:
    from ..context import Context

_MAX_ROWS = 2**44
# An odd number near 2**64 divided by the golden ratio, which spreads consecutive keys evenly.
_HASH_FACTOR = 0x9E3779B97F4A7C15 - 2**64


def _records(declared: object) -> Any:
    """Register a function that records ops, and needs nothing else of the context."""

    def register(function: Handler) -> Handler:
        handles(declared)(lambda cx, *args: cx.trace(function, *(_forced(cx, arg) for arg in args)))
        return function

    return register


def _forced(cx: "Context", value: Symbolic) -> Symbolic:
    return tuple(_forced(cx, item) for item in value) if type(value := cx.force(value)) is tuple else value


def _value(word: Any) -> Value:
    if type(word) is Array:
        return word.read_value()
    return number_value(word) if python_type(word) in DTYPES else Value.constant(word)


def _size(word: Any) -> Size:
    if type(word) is Array:
        return sizes.unknown(word.read_value().parts[0], 0, _MAX_ROWS)
    return word.polynomial if type(word) is Number else int(word)


@_records(rows.new)
def _new(width: int, count: Any, is_zeroed: bool = False) -> Array:
    # Even a container without a form needs memory that loops can carry.
    made = Array.empty([_size(count), max(width, 1)], INT64)
    if is_zeroed:
        made.write_value(Value.constant(0, INT64))
    return made


@_records(rows.capacity)
def _capacity(store: Array) -> object:
    return np.int64(count) if isinstance(count := store.extents[0], int) else Array.result(Value.of_size(count))


@_records(rows.read)
def _read(store: Array, position: Any) -> tuple[Array, ...]:
    row, width = _size(position), sizes.concrete(store.extents[1])
    return tuple(Array.result(store.element_value([row, column])) for column in range(width))


@_records(rows.first_word)
def _first_word(store: Array, position: Any) -> Array:
    return Array.result(store.element_value([_size(position), 0]))


@_records(rows.read_item)
def _read_item(codec: Codec, store: Array, position: Any, start: int = 0) -> tuple[Array, ...]:
    return (_section(store, position, 1)[:, start:],) if codec.has_arrays else _read(store, position)[start:]


def _require_own(store: Array) -> None:
    if store.possible_inputs():
        raise Opaque("changing a long list from outside cannot be captured")


@_records(rows.write)
def _write(store: Array, position: Any, words: Sequence[Any]) -> None:
    _require_own(store)
    row = _size(position)
    for column, word in enumerate(words):
        is_row = type(word) is Array and word.ndim
        target = growable_array.rows(store, row, 1)[:, column:] if is_row else store.element_view([row, column])
        target.write_value(_value(word))


@_records(rows.section)
def _section(store: Array, start: Any, count: Any) -> Array:
    return growable_array.rows(store, _size(start), _size(count))


@_records(rows.copy)
def _copy(target: Array, to: Any, source: Array, start: Any, count: Any) -> None:
    _require_own(target)
    size = _size(count)
    growable_array.rows(target, _size(to), size).write_value(
        growable_array.rows(source, _size(start), size).read_value()
    )


_records(rows.length)(lambda size: integer(_size(size)))
handles(rows.width)(lambda cx, codec: codec.width)
handles(rows.part)(lambda cx, codec, name: codec.part(cx.force(name)))
handles(rows.has_lists)(lambda cx, codec: codec.has_lists)
handles(rows.has_arrays)(lambda cx, codec: codec.has_arrays)
handles(rows.share_items)(lambda cx, codec: arrays.note_shared(codec))
handles(rows.is_constant)(lambda cx, value, number: type(value := cx.force(value)) is int and value == number)
handles(rows.has_codec)(lambda cx, value, codec: policy.codec_of(value) is codec)


@handles(rows.require)
def _require(cx: "Context", condition: Symbolic) -> None:
    cx.trace(cx.graph.require, holds := operators.truth(cx, condition))
    if holds is False:
        raise interpreter.Ended


@handles(rows.refuse)
def _refuse(cx: "Context", codec: Codec, what: str) -> None:
    raise Opaque(f"{cx.force(what)} cannot be captured where its items are known only at run time")


@handles(rows.has_removals)
def _has_removals(cx: "Context", codec: Codec, removes: bool = False) -> bool:
    if removes and not codec.has_removals:
        codec.has_removals = True
        raise Retry
    return codec.has_removals


def _case_of(value: Any) -> object:
    if (type(value) is String and value.is_character) or (type(value) is str and len(value) == 1):
        return str
    if value is None or type(value) is str:
        return value
    if python_type(value) not in NUMBER_TYPES or (type(value) is int and not fits_int64(value)):
        raise Unsupported("only real numbers, characters, tuples and lists can be kept in such a container")
    return python_type(value)


def _form_of(cx: "Context", item: Any) -> Form:
    if is_tuple(item := cx.force(item)):
        return Record(type(item), tuple(_form_of(cx, part) for part in items_of(item)))
    if type(item) is List or policy.is_stored(item, lists.StoredList):
        return Inner()
    return Leaf(tuple(dict.fromkeys(map(_case_of, item.cases if type(item) is Either else [item]))))


@handles(rows.encode)
def _encode(cx: "Context", codec: Codec, item: Symbolic, pool: Symbolic) -> tuple[object, ...]:
    array: Any = cx.force(item)
    try:
        form = joined(codec.form, arrays.form_of(array) if arrays.is_array(array) else _form_of(cx, item))
    except Unsupported:
        policy.give_up(cx, codec)
    if form != codec.form:
        codec.form = form
        raise Retry
    if isinstance(form, Block):
        return (arrays.encode(cx, codec, array),)
    pairs = [*_with_leaves(cx, form, item)]
    # Moving a list writes, so all checks come first.
    words = {k: cx.trace(_leaf_words, part, leaf) for k, (part, leaf) in enumerate(pairs) if isinstance(part, Leaf)}
    words |= {k: [policy.move_into(cx, codec, pool, leaf)] for k, (_, leaf) in enumerate(pairs) if k not in words}
    return tuple(word for k in sorted(words) for word in words[k])


def _with_leaves(cx: "Context", form: Form, item: Any) -> Iterator[tuple[Form, Symbolic]]:
    if not isinstance(form, Record):
        yield form, cx.force(item)
        return
    for part, each in zip(form.parts, items_of(cx.force_as(tuple, item)), strict=True):
        yield from _with_leaves(cx, part, each)


def _leaf_words(leaf: Leaf, item: Any) -> Sequence[object]:
    if type(item) is Either:
        return tuple(item.map(lambda case: _leaf_words(leaf, case)))
    number = leaf.cases.index(case := _case_of(item))
    if case is str:
        word = _value(item.data if type(item) is String else ord(item))
    elif case not in NUMBER_TYPES:
        word = Value.constant(number, INT64)
    elif leaf.is_float:
        real = _value(item).cast(np.float64)
        if np.dtype(case) == INT64 and not (type(item) is int and abs(item) < 2**53):  # type: ignore[call-overload]
            checks.require(abs(real) < 2.0**53)
        word = real.bitcast(INT64)
    else:
        word = _value(item).cast(INT64)
    return (Array.result(word), np.int64(number))[: leaf.width]


@handles(rows.decode)
def _decode(cx: "Context", codec: Codec, words: Sequence[Any], pool: Symbolic) -> Symbolic:
    if codec.form is None:
        # No item has been stored so far. If one is, capture starts again; if not, no run gets here.
        interpreter.unreachable(cx)

    def decoded(form: Form, start: int) -> Symbolic:
        if isinstance(form, Leaf):
            return branches.mark_merged(
                cx, cx.trace(_leaf_item, form, _forced(cx, (*words[start : start + form.width],)), 0)
            )[0]
        if isinstance(form, Block):
            return arrays.decode(cx, codec, form, words[0])
        if isinstance(form, Inner):
            return cx.call(lists.PooledList, pool, words[start])
        starts = np.cumsum([start, *(part.width for part in form.parts)]).tolist()
        return tuple.__new__(form.cls, map(decoded, form.parts, starts))

    return decoded(codec.form, 0)


def _leaf_item(leaf: Leaf, words: Sequence[Any], first: int) -> Any:
    """The item in a list, if its case is `first` or a later one."""
    if first < len(leaf.cases) - 1:
        is_first = relation("==", _size(words[1]) - first)
        return control.branch(
            is_first, lambda: [_case_item(leaf, words, first)], lambda: _leaf_item(leaf, words, first + 1)
        )
    return [_case_item(leaf, words, first)]


def _case_item(leaf: Leaf, words: Sequence[Any], number: int) -> object:
    if (case := leaf.cases[number]) is str:
        return String(str, integer(sizes.unknown(_value(words[0]).parts[0], 0, 0x10FFFF)))
    if case not in NUMBER_TYPES:
        return case
    value = _numbers(leaf, _value(words[0])).cast(DTYPES.get(case, case))
    return Number.of(value) if case in DTYPES else Array.result(value)


def _numbers(leaf: Leaf, word: Value) -> Value:
    return word.bitcast(np.float64) if leaf.is_float else word


@_records(rows.keys)
def _keys(codec: Codec, words: Sequence[Any], is_ordered: bool) -> tuple[Array, ...]:
    found = []
    for leaf, start in columns(codec.form) if codec.form else ():
        if not isinstance(leaf, Leaf) or not _is_comparable(leaf, is_ordered):
            raise Opaque("comparing these items cannot be captured where they are known only at run time")
        found.append(Array.result(_numbers(leaf, _value(words[start]))))
    return tuple(found)


def _is_comparable(leaf: Leaf, is_ordered: bool) -> bool:
    if NUMBER_TYPES.issuperset(leaf.cases):
        # NumPy compares a narrow float with a Python number in the narrow type.
        return not is_ordered or len(leaf.cases) == 1 or {np.float16, np.float32}.isdisjoint(leaf.cases)
    return leaf.cases == (str,) or (not is_ordered and not any(isinstance(case, type) for case in leaf.cases))


@_records(rows.hash_of)
def _hash(keys: Sequence[Array]) -> Array:
    mixed = Value.constant(0, INT64)
    for key in (each.read_value() for each in keys):
        word = select(key.eq(0), 0, key.bitcast(INT64)) if key.dtype.kind == "f" else key
        mixed = (mixed ^ word ^ (word >> 32)) * _HASH_FACTOR
        mixed = mixed ^ (mixed >> 32)
    return Array.result(mixed)


@_records(rows.as_array)
def _as_array(codec: Codec, store: Array) -> Array:
    form = codec.form or Leaf((float,))
    if isinstance(form, Block):
        return arrays.stacked(form, store)
    parts = form.parts if isinstance(form, Record) else (form,)
    if not parts or not all(type(part) is Leaf and NUMBER_TYPES.issuperset(part.cases) for part in parts):
        raise Opaque("an array of these items cannot be captured where they are known only at run time")
    leaves: list[Any] = [*columns(form)]
    dtype = np.result_type(*(np.dtype(case) for leaf, _ in leaves for case in leaf.cases))
    # The dtype and the shape are those of the items that are really there.
    if any(np.dtype(case) != np.float64 for leaf, _ in leaves for case in leaf.cases) or isinstance(form, Record):
        widest = [
            _has_case(store, leaf, start, k)
            for leaf, start in leaves
            for k, case in enumerate(leaf.cases)
            if np.dtype(case) == dtype
        ]
        checks.require(functools.reduce(operator.or_, widest, Value.constant(False)))
    found = [Array.of(_numbers(leaf, store[:, start].read_value()).cast(dtype)) for leaf, start in leaves]
    return numpy_ops.call(np.stack, (found, 1), {}) if isinstance(form, Record) else found[0]


def _has_case(store: Array, leaf: Leaf, start: int, number: int) -> Value:
    if leaf.width == 1:
        return Value.of_size(store.extents[0]) > 0
    return store[:, start + 1].read_value().eq(number).reduce("or", [0])


@_records(rows.set_order)
def _set_order(codec: Codec, store: Array) -> object:
    order = functools.partial(restoring.set_order, codec.form)
    return call_back("the order of a set", order, [store], {}, np.zeros((1, 1), INT64), [[store.extents[0], 1]])
