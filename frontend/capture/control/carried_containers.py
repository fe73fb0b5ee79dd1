"""Lists, dicts and objects that a loop makes anew on each turn, as in `params = {k: v - step for k, v in ...}`.

The loop carries their contents as a tuple, and each turn begins with a copy. That cannot show, as long as a turn leaves
a new one that nothing else refers to, and neither changes the one that it was given nor asks for its identity.
"""

import types
from typing import TYPE_CHECKING, NamedTuple, cast

from ...tracing import UNUSED, Unsupported
from ..objects import attributes
from ..values import Constant, Dict, Holder, Instance, List, Symbolic, is_a, is_tuple, items_of
from . import appended_lists

if TYPE_CHECKING:
    from ..context import Context


class ContainerLayout(NamedTuple):
    """`parts` has a plan for each item that holds something new, and else None."""

    cls: type
    keys: list[Constant] | None
    parts: "list[ContainerLayout | None]"


def _opened(cx: "Context", value: Symbolic) -> tuple[type, list[Constant] | None, list[Symbolic]] | None:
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


def plan_for(cx: "Context", value: Symbolic, since: int, seen: set[Holder]) -> ContainerLayout | None:
    """The form of what has been made after `since`. Each such holder is added to `seen`, and must not be there."""
    if is_a(value, Holder):
        if value.born < since:
            return None
        if value in seen or value.is_frozen:
            raise Unsupported("a variable holds another object on each turn of a loop")
        seen.add(value)
    if (opened := _opened(cx, value)) is None:
        return None
    cls, keys, items = opened
    parts = [plan_for(cx, item, since, seen) for item in items]
    return None if is_tuple(value) and not any(parts) else ContainerLayout(cls, keys, parts)


def taken_apart(cx: "Context", value: Symbolic, plan: ContainerLayout | None, holders: list[Holder]) -> Symbolic:
    """`value` as nested tuples. Its holders are added to `holders`."""
    if plan is None or value is UNUSED:
        return value
    cls, keys, items = _opened(cx, value := cx.force(value)) or (None, None, [])
    if (cls, repr(keys), keys, len(items)) != (plan.cls, repr(plan.keys), plan.keys, len(plan.parts)):
        raise Unsupported("a variable holds another object on each turn of a loop")
    if is_a(value, Holder):
        holders.append(value)
    return tuple(taken_apart(cx, item, part, holders) for item, part in zip(items, plan.parts, strict=True))


def put_together(cx: "Context", value: Symbolic, plan: ContainerLayout | None, is_frozen: bool) -> Symbolic:
    if plan is None or value is UNUSED:
        return value
    carried = cast("tuple[Symbolic, ...]", value)
    items = [put_together(cx, item, part, is_frozen) for item, part in zip(carried, plan.parts, strict=True)]
    made: Holder
    if issubclass(plan.cls, tuple):
        return tuple.__new__(plan.cls, items)
    if plan.cls is list:
        made = cx.new_list(items)
    elif plan.keys is not None:
        made = cx.new_dict(dict(zip(plan.keys, items, strict=True)))
    else:
        made = cx.new(Instance(plan.cls, cast(Dict, items[0])))
    made.is_frozen = is_frozen
    return made
