"""Lists, dicts and objects that a loop recreates in each iteration, as in `params = {k: v - step for k, v in ...}`.

The loop carries their contents as a tuple, and each iteration begins with a copy. The program cannot observe that,
provided that each iteration leaves a new container with no other references, and neither changes the one that it was
given nor tests its identity.
"""

import types
from typing import TYPE_CHECKING, NamedTuple, cast

from ...tracing import UNUSED
from ..exceptions import Mismatch
from ..objects import attributes
from ..values import Constant, Dict, Holder, Instance, List, Symbolic, is_a, is_tuple, items_of
from . import appended_lists

if TYPE_CHECKING:
    from ..context import Context


class ContainerLayout(NamedTuple):
    """A container's structure. `parts` has a layout for each item that holds a new container, and None for others."""

    cls: type
    keys: list[Constant] | None
    parts: "list[ContainerLayout | None]"


def _contents(cx: "Context", value: Symbolic) -> tuple[type, list[Constant] | None, list[Symbolic]] | None:
    """The class, the keys if it has any, and the items."""
    if is_tuple(value):
        return type(value), None, list(items_of(value))
    if type(value) is List and not appended_lists.may_grow(value):
        return list, None, list(value.items(cx))
    if type(value) is Dict and value.cls is dict:
        entries = value.entries(cx)
        return dict, list(entries), list(entries.values())
    if type(value) is Instance and not _has_slots(value.cls) and (names := attributes.own_namespace(cx, value)):
        return value.cls, None, [names]
    return None


def _has_slots(cls: type) -> bool:
    members = (member for base in cls.__mro__ for name, member in vars(base).items() if name != "__dict__")
    return any(type(member) is types.MemberDescriptorType for member in members)


def layout_of(cx: "Context", value: Symbolic, since: int, seen: set[Holder]) -> ContainerLayout | None:
    """The layout of the containers in `value` that were created after `since`.

    Each is added to `seen`. One that is already there is shared, and so cannot be carried.
    """
    if is_a(value, Holder):
        if value.born < since:
            return None
        if value in seen or value.is_frozen:
            raise Mismatch.in_loop()
        seen.add(value)
    if (contents := _contents(cx, value)) is None:
        return None
    cls, keys, items = contents
    parts = [layout_of(cx, item, since, seen) for item in items]
    return None if is_tuple(value) and not any(parts) else ContainerLayout(cls, keys, parts)


def flatten(cx: "Context", value: Symbolic, layout: ContainerLayout | None, holders: list[Holder]) -> Symbolic:
    """`value` as nested tuples. Its holders are added to `holders`."""
    if layout is None or value is UNUSED:
        return value
    cls, keys, items = _contents(cx, value := cx.force(value)) or (None, None, [])
    if (cls, repr(keys), keys, len(items)) != (layout.cls, repr(layout.keys), layout.keys, len(layout.parts)):
        raise Mismatch.in_loop()
    if is_a(value, Holder):
        holders.append(value)
    return tuple(flatten(cx, item, part, holders) for item, part in zip(items, layout.parts, strict=True))


def unflatten(cx: "Context", value: Symbolic, layout: ContainerLayout | None, is_frozen: bool) -> Symbolic:
    if layout is None or value is UNUSED:
        return value
    carried = cast("tuple[Symbolic, ...]", value)
    items = [unflatten(cx, item, part, is_frozen) for item, part in zip(carried, layout.parts, strict=True)]
    made: Holder
    if issubclass(layout.cls, tuple):
        return tuple.__new__(layout.cls, items)
    if layout.cls is list:
        made = cx.new_list(items)
    elif layout.keys is not None:
        made = cx.new_dict(dict(zip(layout.keys, items, strict=True)))
    else:
        made = cx.new(Instance(layout.cls, cast(Dict, items[0])))
    made.is_frozen = is_frozen
    return made
