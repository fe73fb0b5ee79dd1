"""The tree structure of a program's arguments and results: flattens arguments to leaves, and rebuilds results."""

import collections
import functools
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .plan import Constant


@dataclass(frozen=True)
class Leaf:
    """An input or an output of the graph."""

    number: int


@dataclass(frozen=True)
class Items:
    is_list: bool
    children: "tuple[Node, ...]"


@dataclass(frozen=True)
class Entries:
    """A dict. `keys` is a tuple of constants."""

    keys: Any
    children: "tuple[Node, ...]"


@dataclass(frozen=True)
class Record:
    """An object of a registered class, or a named tuple. `fields` name the children, if they are its attributes."""

    name: str
    fields: tuple[str, ...] | None
    is_tuple: bool
    context: Any
    children: "tuple[Node, ...]"


Node: TypeAlias = Leaf | Constant | Items | Entries | Record


class Codec(NamedTuple):
    cls: type
    flatten: Callable[[Any], tuple[Iterable[Any], Any]]
    unflatten: Callable[[Any, Any], Any]


# Finds a record's codec. It returns None for a class that this process does not know.
Types: TypeAlias = Callable[[Record], Codec | None]


def is_same_constant(a: Any, b: Any) -> bool:
    """Stricter than `==`, to which 1, 1.0 and True are all the same, as are 0.0 and -0.0."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(is_same_constant, a, b))
    return repr(a) == repr(b) if isinstance(a, float | complex | np.inexact) else bool(a == b)


def child_paths(node: Items | Entries | Record, path: str) -> list[str]:
    if isinstance(node, Record) and node.fields is not None:
        return [f"{path}.{field}" for field in node.fields]
    return [f"{path}[{key!r}]" for key in (node.keys if isinstance(node, Entries) else range(len(node.children)))]


@dataclass(frozen=True)
class Matcher:
    """Checks a value against a tree and collects its leaves. Unless `is_ordered`, dict keys may be in any order."""

    types: Types
    is_ordered: bool = False

    def match(self, node: Node, value: Any, path: str, leaves: list[Any]) -> None:
        """Store the leaves of `value` in `leaves`, by their numbers. `path` names `value` in errors."""
        if isinstance(node, Leaf):
            leaves[node.number] = value
        elif isinstance(node, Constant):
            if not is_same_constant(node.value, value):
                error = ValueError if type(value) is type(node.value) else TypeError
                raise error(f"{path} must be {node.value!r:.80}, as it was at export, not {value!r:.80}")
        else:
            children = self._children(node, value, path)
            if len(children) != len(node.children):
                raise TypeError(f"{path} must have {len(node.children)} items, not {len(children)}")
            for child, item, child_path in zip(node.children, children, child_paths(node, path), strict=True):
                self.match(child, item, child_path, leaves)

    def _children(self, node: Items | Entries | Record, value: Any, path: str) -> Sequence[Any]:
        if isinstance(node, Record):
            return self._children_of_record(node, value, path)
        expected = dict if isinstance(node, Entries) else list if node.is_list else tuple
        if type(value) is not expected:
            raise TypeError(f"{path} must be a {expected.__name__}, not {type(value).__name__}")
        return self._values(node.keys, value, path, self.is_ordered) if isinstance(node, Entries) else [*value]

    @staticmethod
    def _values(keys: tuple[Any, ...], value: Any, path: str, is_ordered: bool) -> list[Any]:
        if value.keys() != set(keys) or (is_ordered and tuple(value) != keys):
            order = " in this order, on which the program depends" * (value.keys() == set(keys))
            raise TypeError(f"{path} must have the keys {list(keys)}{order}, not {list(value)}")
        return [value[key] for key in keys]

    def _children_of_record(self, node: Record, value: Any, path: str) -> Sequence[Any]:
        codec = self.types(node)
        if codec is not None and type(value) is codec.cls:
            children, context = codec.flatten(value)
        elif codec is not None and type(value) is not types.SimpleNamespace:
            raise TypeError(f"{path} must be a {codec.cls.__name__}, not {type(value).__name__}")
        elif node.fields is not None and type(value) is dict:
            return self._values(node.fields, value, path, is_ordered=False)
        else:
            names = ("children", "context") if node.fields is None else node.fields
            if not all(hasattr(value, name) for name in names):
                raise TypeError(f"{path} stands for a {node.name}, and needs the attributes {', '.join(names)}")
            found = [getattr(value, name) for name in names]
            children, context = found if node.fields is None else (found, node.context)
        if not is_same_constant(context, node.context):
            raise ValueError(f"{path} must hold {node.context!r:.200}, as it did at export, not {context!r:.200}")
        return [*children]


def build(node: Node, leaves: Sequence[Any], find: Types) -> Any:
    if isinstance(node, Leaf):
        return leaves[node.number]
    if isinstance(node, Constant):
        return node.value
    children = [build(child, leaves, find) for child in node.children]
    if isinstance(node, Items):
        return children if node.is_list else tuple(children)
    if isinstance(node, Entries):
        return dict(zip(node.keys, children, strict=True))
    if (codec := find(node)) is not None:
        return codec.unflatten(children, node.context)
    if node.fields is None:
        return types.SimpleNamespace(children=children, context=node.context)
    if node.is_tuple:
        return _named_tuple(node.fields)(*children)
    return types.SimpleNamespace(**dict(zip(node.fields, children, strict=True)))


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Record", fields, rename=True)


def leaf_numbers(node: Node) -> list[int]:
    if isinstance(node, Leaf | Constant):
        return [node.number] if isinstance(node, Leaf) else []
    return [number for child in node.children for number in leaf_numbers(child)]
