"""Subscripts of record arrays and of single records. A field is a view of some of each record's words."""

import operator
from typing import Any

import numpy as np

from ...tracing import Array, Unsupported, layout
from ...tracing.array import to_size
from ...tracing.traced import Traced
from ...tracing.value import real_dtype
from ..argument_types import PyInt
from ..index import indexing, subscripts
from ..table import takes


def _is_records(value: object) -> bool:
    return isinstance(value, Array) and value.dtype.names is not None


def field(records: Array, name: str) -> Array:
    """`records[name]` as a view, even for one record."""
    fields: Any = records.dtype.fields
    if name not in fields:
        raise ValueError(f"no field of name {name}")
    (dtype, offset), word = fields[name][:2], records.storage.dtype.itemsize
    if real_dtype(dtype.base).itemsize % word:
        raise Unsupported(f"the field {name} of this view is not compiled")
    inner = layout.dense_strides(dtype.shape, range(dtype.ndim), dtype.base.itemsize // word)
    view = records.strided_view([*records.extents, *dtype.shape], [*records.steps, *inner], offset // word)
    view.dtype = dtype.base
    return view


def _named(records: Array, key: Any) -> Array | None:
    """The view of the field or fields that `key` names, or None if it is an ordinary subscript."""
    if type(key) is str:
        return field(records, key)
    if type(key) is list and key and all(type(name) is str for name in key):
        view = records.strided_view(records.extents, records.steps)
        view.dtype = np.empty(0, records.dtype)[key].dtype
        if real_dtype(view.dtype).itemsize % records.storage.dtype.itemsize:
            raise Unsupported("these fields of this view are not compiled")
        return view
    if not records.is_record:
        return None
    if not subscripts.is_integer(key) or (isinstance(key, Traced) and type(to_size(key)) is not int):
        raise Unsupported("a record is indexed by something other than a field's name or a constant position")
    return field(records, (records.dtype.names or ())[operator.index(key)])


def _getitem(records: Any, key: Any, /) -> object:
    if _is_records(records) and (view := _named(records, key)) is not None:
        return view if view.ndim or view.is_record else Array.result(view.read_value())
    if _is_records(records) and (indices := subscripts.element_indices(records, _items(key))) is not None:
        return records.element_view(indices)
    if isinstance(item := indexing.getitem(records, key), Array) and item.is_record:
        raise Unsupported("a record array of rank 0 is not compiled")
    return item


def _items(key: Any) -> tuple[Any, ...]:
    return tuple(key) if isinstance(key, tuple) else (key,)


def _setitem(records: Any, key: Any, value: Any, /) -> None:
    if not _is_records(records):
        return indexing.setitem(records, key, value)
    records.require_writeable()
    if (view := _named(records, key)) is not None:
        return _assign(view, value)
    if isinstance(value, tuple) and (indices := subscripts.element_indices(records, _items(key))) is not None:
        return _assign(records.element_view(indices), value)
    return indexing.setitem(records, key, value)


def _assign(view: Array, value: Any) -> None:
    if not view.is_record or not isinstance(value, tuple):
        return indexing.setitem(view, ... if view.ndim else (), value)
    if len(value) != len(names := view.dtype.names or ()):
        raise ValueError(f"could not assign tuple of length {len(value)} to structure with {len(names)} fields.")
    for name, item in zip(names, value, strict=True):
        _assign(field(view, name), item)


def _length(records: Array, /) -> PyInt:
    return len(records.dtype.names or ()) if records.is_record else indexing.length(records)


takes("V", operator.getitem, implementation=_getitem)
takes("V", operator.setitem, implementation=_setitem)
takes("V", len, implementation=_length)
