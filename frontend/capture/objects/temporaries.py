"""What refers to a value in plain Python. An operand is a temporary if only the operator refers to it or to a view."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ...tracing import Array, Either
from ...tracing.storage import Storage
from ..boundary.guards import ExternalValue
from ..frame import Frame
from ..values import Holder, Model, is_a, is_tuple, items_of

if TYPE_CHECKING:
    from ..context import Context


def is_temporary(cx: "Context", operand: Array, other: Array) -> bool | None:
    """None for a result of traced control flow or of a graph break, whose other references are unknown."""
    roots = [*cx.frames, *(holder for holder in cx.holders if holder.source is not None)]
    if operand.storage is other.storage or _reaches(cx, roots, operand.storage):
        return False
    if (source := cx.source_of(operand)) is not None:
        return None if source.parent is None else False
    return None if id(operand) in cx.merged else operand.owns_data


def references(
    cx: "Context", target: Model, own: Iterable[object] | None = None, fields: Mapping[Any, Any] = MappingProxyType({})
) -> int:
    """How many references to `target` the program may still use.

    `own` stands for the innermost frame's variables and stack, and `fields` for those of some holders.
    """
    pending: list[object] = [holder for holder in cx.holders if holder.source is not None]
    for frame in (frame for frame in cx.frames if not frame.is_stored):
        live = frame.live([frame.current, *frame.paths])
        values = [*(value for slot, value in enumerate(frame.variables) if slot in live), *frame.stack]
        pending += [frame.function, *(values if own is None or frame is not cx.frames[-1] else own)]
    count, seen = 0, {}
    while pending:
        count += (value := pending.pop()) is target
        if id(value) not in seen:
            seen[id(value)] = value
            is_changed = is_a(value, Holder) and value in fields
            pending += {**vars(value), "fields": fields[value]}.values() if is_changed else _referents(cx, value)
    return count


def _reaches(cx: "Context", roots: Iterable[object], storage: Storage) -> bool:
    pending, seen = list(roots), {}
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        if is_a(value, Array) and (value.storage is storage or storage in value.storage.possible_memories()):
            return True
        pending += _referents(cx, value)
    return False


def _referents(cx: "Context", value: object) -> Iterable[object]:
    if type(value) is ExternalValue:
        return [cx.forced.get(value.key)]
    if type(value) is Frame:
        return [*value.variables, *value.stack, value.function]
    if type(value) is Either:
        return value.cases
    if is_tuple(value):
        return items_of(value)
    if type(value) is list:
        return value
    if type(value) is dict:
        return value.values()
    return vars(value).values() if is_a(value, Model) else ()
