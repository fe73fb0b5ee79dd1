"""Copies of a module tree: a snapshot that later changes do not affect, and copies with one child replaced."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import tree
from ..errors import ExportError
from ..module import Module, parts_of
from ..tensor import Tensor


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), parts.values())
    made = copy.copy(value)
    _fill(made, parts)
    return made


def _fill(made: Any, parts: dict[Any, Any]) -> None:
    for key, part in parts.items():
        (vars(made) if isinstance(made, Module) else made)[key] = part


class Snapshot:
    """`root` is a copy of a module's children, containers and arrays. `originals` maps a copied array's id to its
    source.
    """

    def __init__(self, module: Any) -> None:
        self._copies: dict[int, Any] = {}
        self.originals: dict[int, np.ndarray] = {}
        self.root = self._copy(module) if isinstance(module, Module) else module
        self._copies.clear()

    def _copy(self, value: Any) -> Any:
        cls = type(value)
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if cls is np.ndarray:
            made = np.array(value, order="K")
            self.originals[id(made)] = value
        elif cls is Tensor:
            made = copy.copy(value)
            made.data = self._copy(value.data)
        elif isinstance(value, Module) or cls in (list, dict):
            # A child may refer back to its parent.
            made = copy.copy(value)
            self._copies[id(value)] = value, made
            _fill(made, {key: self._copy(part) for key, part in parts_of(value).items()})
        elif cls in tree.NODES and not tree.NODES[cls].is_constant:
            children, context = tree.NODES[cls].flatten(value)
            made = tree.NODES[cls].unflatten([*map(self._copy, children)], context)
        elif cls is tuple or (isinstance(value, tuple) and hasattr(cls, "_fields")):
            made = _with_parts(value, {key: self._copy(part) for key, part in parts_of(value).items()})
        else:
            return value
        self._copies[id(value)] = value, made
        return made


def require_child(root: Any, path: Any) -> None:
    known = [name for name, _ in root.named_modules()] if isinstance(root, Module) else []
    if path not in known:
        choice = f"the modules are {', '.join(known)}" if known else "what is exported has no child modules"
        raise ExportError(f"there is no module at {path!r}: {choice}")


def with_forward(module: Module, forward: Callable[..., Any]) -> Module:
    """A module that has the attributes of `module`, but is called as `forward` is."""
    made: Module = _with_parts(module, {**vars(module), "forward": forward})
    return made


def exchanged(value: Any, path: str, exchange: Callable[[Module], Module]) -> Any:
    """The tree with `exchange(child)` at `path`. Only the nodes along the path are copied."""
    parts = dict(parts_of(value))
    key = max((key for key in parts if f"{path}.".startswith(f"{key}.")), key=lambda key: len(str(key)))
    rest = path[len(str(key)) + 1 :]
    parts[key] = exchanged(parts[key], rest, exchange) if rest else exchange(parts[key])
    return _with_parts(value, parts)
