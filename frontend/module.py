"""`Module`: a tree of named children and arrays, with a `forward`."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import tree
from .tensor import Tensor, _is_array


class _Forwarding:
    """Makes `__call__` be `forward` itself. With no frame in between, a graph break in a child stays in the child."""

    def __get__(self, module: "Module | None", cls: Any = None) -> Any:
        return (cls if module is None else module).forward


class Module:
    """A subclass defines `forward`, and keeps its arrays and children in attributes, or in lists, tuples and dicts.

    It is a pytree. Its leaves are those of the attributes that hold an array or a child; the rest is its structure.
    """

    __call__ = _Forwarding()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if type(inspect.getattr_static(cls, "__call__")) is not _Forwarding:
            raise TypeError(f"{cls.__name__} is a Module, so it must define forward instead of __call__")
        if any(vars(base).get("__slots__") for base in cls.__mro__):
            raise TypeError(f"{cls.__name__} is a Module, whose attributes cannot be __slots__")
        tree.register_node(cls, _flatten, functools.partial(_unflatten, cls))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def named_modules(self) -> Iterator[tuple[str, "Module"]]:
        """Every module below this one, with its path, as in `blocks.0.norm`."""
        return ((path, part) for path, part in _descendants(self, "", ()) if isinstance(part, Module))

    def named_arrays(self) -> Iterator[tuple[str, Any]]:
        """Every array in this module or below it, with its path."""
        return ((path, part) for path, part in _descendants(self, "", ()) if isinstance(part, np.ndarray | Tensor))


def parts_of(value: Any) -> dict[Any, Any]:
    """The contents of a module or a container, by attribute name, key or position."""
    if isinstance(value, Module):
        return vars(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _descendants(value: Any, prefix: str, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    for key, part in parts_of(value).items():
        if id(part) not in (*above, id(value)):
            yield f"{prefix}{key}", part
            yield from _descendants(part, f"{prefix}{key}.", (*above, id(value)))


# Capture inlines the next three functions.
def _holds_state(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)):
        return any([_holds_state(item) for item in (value.values() if isinstance(value, dict) else value)])  # noqa: C419
    if isinstance(value, np.generic):
        return isinstance(value, np.inexact)
    if isinstance(value, (np.ndarray, Tensor, Module)):
        return True
    return not tree.NODES[type(value)].is_constant if type(value) in tree.NODES else _is_array(value)


def _flatten(module: Module) -> tuple[list[Any], Any]:
    children, names, rest = [], [], []
    for name, value in vars(module).items():
        if _holds_state(value):
            children.append(value)
            names.append(name)
        else:
            rest.append((name, value))
    return children, (tuple(names), tuple(rest))


def _unflatten(cls: type, children: Any, context: Any) -> Any:
    module: Any = object.__new__(cls)
    for name, value in (*zip(context[0], children, strict=True), *context[1]):
        object.__setattr__(module, name, value)
    return module
