"""Source for the real object that a stored container stands for."""

import collections
from typing import TYPE_CHECKING, Any

from ...tracing import Either
from ..values import Instance
from . import lists, policy, restoring, tables

if TYPE_CHECKING:
    from ..boundary.rebuild import Rebuilder


def expression(rebuilder: "Rebuilder", value: Instance) -> str:
    """It gives None for a container that only another path returns, since the graph then has no rows for it."""
    fields = [policy.field(value, name) for name in ("_rows", "_keys", "_mapping", "_owner", "_number")]
    parts = [rebuilder.expression(each) for each in fields if type(each) in (Either, Instance)]
    return "".join(f"None if {part} is None else " for part in parts) + _container(rebuilder, value)


def _container(rebuilder: "Rebuilder", value: Instance) -> str:
    cx, constant, cls = rebuilder.cx, rebuilder.constant, value.cls

    def part(name: str) -> str:
        return rebuilder.expression(policy.field(value, name))

    codec = policy.field(value, "_codec")
    form = constant(codec.form)
    rebuilder.with_arrays += codec.with_arrays
    if cls is lists.ListView or cls is lists.PoolView:
        return cx.guards.name(cx.viewed[codec.root or codec])
    if cls is lists.Pool:
        return f"{constant(restoring.Lists)}({form}, {part('_rows')}, {part('_table')}, {part('_pool')})"
    if cls is lists.PooledList:
        return f"{part('_owner')}[int({part('_number')})]"
    if issubclass(cls, lists.Sequence):
        items = (
            f"{constant(restoring.items)}({form}, {part('_rows')}[{part('_head')}:][:{part('_size')}], {part('_pool')})"
        )
        return items if cls is lists.StoredList else f"{constant(collections.deque)}({items}, {part('_maxlen')})"
    if issubclass(cls, tables.View):
        return f"{part('_mapping')}.{policy.field(value, '_kind')}()"
    if cls is tables.StoredSet and codec.has_removals and not rebuilder.allows_copies:
        # Its order would differ from Python's.
        policy.give_up(cx, codec)
    arrays = ", ".join(map(part, ("_keys", "_values", "_used", "_pool")))
    entries = f"{constant(restoring.entries)}({form}, {constant(codec.part('values').form)}, {arrays})"
    if cls is tables.StoredDefaultDict:
        return f"{constant(collections.defaultdict)}({part('_factory')}, {entries})"
    makers: dict[type, Any] = {
        tables.StoredSet: "set(iter({}))",
        tables.StoredCounter: f"{constant(collections.Counter)}({{}})",
    }
    return str(makers.get(cls, "{}").format(entries))


def iterator(rebuilder: "Rebuilder", cursor: Instance, taken: str) -> str:
    container, kind, size = (policy.field(cursor, name) for name in ("container", "kind", "first_size"))
    arguments = f"{rebuilder.expression(container)}, {kind!r}, {rebuilder.expression(size)}, {taken}"
    return f"{rebuilder.constant(restoring.iterator)}({arguments})"
