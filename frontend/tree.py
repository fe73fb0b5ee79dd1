"""Pytrees: nested tuples, lists, dicts and registered classes, with arrays and constants as leaves."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import optree

from .tensor import Tensor

C = TypeVar("C", bound=type)
TreeSpec = optree.PyTreeSpec

_NAMESPACE = "stepwell"
_GRAPHABLE = (np.ndarray, np.generic, Tensor, bool, int, float, complex, str, type(None), np.dtype)


class Node(NamedTuple):
    flatten: Callable[[Any], tuple[Iterable[Any], Any]]
    unflatten: Callable[[Any, Any], Any]
    serialized_type_name: str | None
    is_constant: bool = False


NODES: dict[type, Node] = {}


def _register(cls: type, node: Node) -> None:
    if not isinstance(cls, type):
        raise TypeError(f"only a class can be registered, not {cls!r}")
    if cls in NODES:
        raise ValueError(f"{cls.__name__} is already registered")
    optree.register_pytree_node(
        cls, node.flatten, lambda context, children: node.unflatten(list(children), context), namespace=_NAMESPACE
    )
    NODES[cls] = node


def register_node(
    cls: C,
    flatten: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten: Callable[[Any, Any], Any],
    *,
    serialized_type_name: str | None = None,
) -> C:
    """`flatten(object)` gives `(children, context)`, and `unflatten(children, context)` the object again."""
    if not callable(flatten) or not callable(unflatten):
        raise TypeError("flatten and unflatten must be callable")
    _register(cls, Node(flatten, unflatten, serialized_type_name))
    return cls


def register_dataclass(cls: C, *, serialized_type_name: str | None = None) -> C:
    """The fields are the children, in order. Rebuilding an object runs neither `__init__` nor `__post_init__`."""
    if not isinstance(cls, type) or not dataclasses.is_dataclass(cls):
        raise TypeError(f"{cls!r} is not a dataclass")
    names = tuple(field.name for field in dataclasses.fields(cls))

    def flatten(instance: Any) -> tuple[list[Any], None]:
        return [getattr(instance, name) for name in names], None

    def unflatten(children: Any, context: None) -> Any:
        instance: Any = object.__new__(cls)
        for name, child in zip(names, children, strict=True):
            object.__setattr__(instance, name, child)
        return instance

    return register_node(cls, flatten, unflatten, serialized_type_name=serialized_type_name)


def register_constant(cls: C) -> C:
    """Objects of the class have no leaves, and are part of a tree's structure. They must not change."""
    if isinstance(cls, type) and (cls.__eq__ is object.__eq__ or cls.__hash__ is None):
        raise TypeError(f"a constant is compared by value, so {cls.__name__} needs __eq__ and __hash__")
    _register(cls, Node(lambda instance: ((), instance), lambda _, instance: instance, None, is_constant=True))
    return cls


@register_constant
@dataclasses.dataclass(frozen=True)
class _Function:
    function: Callable[..., Any]


def flatten(tree: Any) -> tuple[list[Any], TreeSpec]:
    return optree.tree_flatten(tree, namespace=_NAMESPACE)


def unflatten(leaves: Iterable[Any], spec: TreeSpec) -> Any:
    return spec.unflatten(leaves)


def broadcast_prefix(prefix: Any, tree: Any) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` whose subtree contains it. In `prefix`, None is a leaf."""
    entries, spec = optree.tree_flatten(prefix, none_is_leaf=True, namespace=_NAMESPACE)
    return [entry for entry, part in zip(entries, spec.flatten_up_to(tree), strict=True) for _ in flatten(part)[0]]


def is_graphable(value: Any) -> bool:
    """Whether `value` can be an input, an output or a constant of a graph."""
    return isinstance(value, _GRAPHABLE)


def to_graphable(tree: Any) -> tuple[list[Any], TreeSpec]:
    """As `flatten`, for a tree whose leaves are all graphable."""
    leaves, spec = flatten(tree)
    for leaf in leaves:
        if not is_graphable(leaf):
            advice = "register its class with register_node, register_dataclass or register_constant"
            raise TypeError(f"a {type(leaf).__name__} cannot go into a graph: {advice}")
    return leaves, spec


def func_to_graphable(function: Callable[..., Any]) -> tuple[list[Any], TreeSpec]:
    """No leaves, and a spec that holds `function`."""
    if not callable(function):
        raise TypeError(f"func_to_graphable takes a callable, not {type(function).__name__}")
    return flatten(_Function(function))


def function_in(func_spec: TreeSpec) -> Callable[..., Any]:
    if not isinstance(func_spec, TreeSpec) or func_spec.type is not _Function:
        raise TypeError("func_spec must come from func_to_graphable")
    return unflatten([], func_spec).function


def flat_apply(func_spec: TreeSpec, in_spec: TreeSpec, *flat_args: Any) -> Any:
    """Call the function in `func_spec` on the `(args, kwargs)` that `in_spec` makes of `flat_args`."""
    args, kwargs = unflatten(flat_args, in_spec)
    return function_in(func_spec)(*args, **kwargs)
