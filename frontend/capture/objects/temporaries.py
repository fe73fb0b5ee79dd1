"""Whether an operand is a temporary: in plain Python, nothing but the operator would refer to it or to a view of it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...tracing import Array, Either
from ...tracing.storage import Storage
from ..boundary.guards import ExternalValue
from ..frame import Frame
from ..values import Model, is_a, is_tuple, items_of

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
