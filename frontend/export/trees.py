"""Describes pytrees as a program's signature keeps them, and finds their classes again."""

import copyreg
import dataclasses
from collections.abc import Callable
from typing import Any

from ...runtime.plan import Constant
from ...runtime.structure import Codec, Entries, Items, Leaf, Node, Record, child_paths
from .. import tree
from ..errors import ArtifactError, ExportError
from ..tensor import Tensor

_TENSOR = Codec(Tensor, lambda tensor: ([tensor.data], None), lambda children, _: Tensor(*children))
_TENSOR_NAME = "stepwell.Tensor"


def _name(cls: type) -> str:
    given = tree.NODES[cls].serialized_type_name if cls in tree.NODES else None
    return _TENSOR_NAME if cls is Tensor else given or f"{cls.__module__}.{cls.__qualname__}"


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _codec(cls: Any) -> Codec | None:
    if cls in tree.NODES:
        return None if (node := tree.NODES[cls]).is_constant else Codec(cls, node.flatten, node.unflatten)
    if _is_named_tuple(cls):
        return Codec(cls, lambda items: (items, None), lambda children, _: tuple.__new__(cls, children))
    return _TENSOR if cls is Tensor else None


def _reduced(codec: Codec) -> Any:
    return _codec, (codec.cls,)


copyreg.pickle(Codec, _reduced)


def _field_names(cls: Any) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return ("data",) if cls is Tensor else cls._fields if _is_named_tuple(cls) else None


def registered(record: Record) -> Codec | None:
    """The class that was last registered under the record's name."""
    cls = next((cls for cls in (Tensor, *reversed(tree.NODES)) if _name(cls) == record.name), None)
    if cls is not None and record.fields not in (None, _field_names(cls)):
        raise ArtifactError(f"{record.name} was saved with the fields {record.fields}, not {_field_names(cls)}")
    return None if cls is None else _codec(cls)


class Describer:
    """Collects `leaves`, their `paths`, and the classes met. What is not a container or a leaf is a constant."""

    def __init__(self, is_leaf: Callable[[Any], bool], codecs: dict[str, Codec] | None = None) -> None:
        self.is_leaf, self.codecs = is_leaf, {} if codecs is None else codecs
        self.leaves: list[Any] = []
        self.paths: list[str] = []

    def types(self, record: Record) -> Codec | None:
        return self.codecs.get(record.name)

    def describe(self, value: Any, path: str) -> Node:
        cls = type(value)
        node: Items | Entries | Record
        if cls in (tuple, list):
            node, children = Items(cls is list, ()), [*value]
        elif cls is dict:
            node, children = Entries(tuple(value), ()), [*value.values()]
        elif (codec := _codec(cls)) is not None:
            node, children = self._record(codec, value)
        elif self.is_leaf(value):
            self.leaves.append(value)
            self.paths.append(path)
            return Leaf(len(self.leaves) - 1)
        else:
            return Constant(value)
        paths = child_paths(dataclasses.replace(node, children=tuple(children)), path)
        return dataclasses.replace(node, children=tuple(map(self.describe, children, paths)))

    def _record(self, codec: Codec, value: Any) -> tuple[Record, list[Any]]:
        name, fields = _name(codec.cls), _field_names(codec.cls)
        if self.codecs.setdefault(name, codec).cls is not codec.cls:
            raise ExportError(f"two classes are called {name}: give each a serialized_type_name of its own")
        found, context = codec.flatten(value)
        children = [*found]
        if fields is not None and [id(getattr(value, field)) for field in fields] != [*map(id, children)]:
            fields = None
        return Record(name, fields, _is_named_tuple(codec.cls), context, ()), children
