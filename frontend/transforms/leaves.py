"""The arrays in a pytree, and how a `Tensor` is rebuilt around a new array."""

from collections.abc import Callable
from typing import Any

from .. import tree
from ..tensor import Tensor


def with_data(tensor: Tensor, data: Any) -> Tensor:
    """A tensor with the same attributes. Capture inlines this."""
    made = Tensor(data)
    for name, value in vars(tensor).items():
        setattr(made, name, value)
    made.data = data
    return made


def without_attributes(tensor: Tensor, data: Any) -> Tensor:
    """A tensor without the attributes. It is used for results, whose attributes may differ between elements."""
    return Tensor(data)


def map_arrays(function: Callable[[Any], Any], values: Any, rewrap: Callable[..., Any] = without_attributes) -> Any:
    """The tree of `function(leaf)`. It sees the array of a `Tensor`, and `rewrap(tensor, array)` makes the new one."""
    leaves, spec = tree.flatten(values)
    mapped = [rewrap(leaf, function(leaf.data)) if type(leaf) is Tensor else function(leaf) for leaf in leaves]
    return tree.unflatten(mapped, spec)


def arrays_of(values: Any) -> list[Any]:
    return [leaf.data if type(leaf) is Tensor else leaf for leaf in tree.flatten(values)[0]]
