"""Matches `in_axes` and `out_axes` to the leaves of a call's arguments and results."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import tree
from ..errors import ShapeError
from ..tensor import Tensor


class MappedLeaves(NamedTuple):
    """The leaves of a pytree, each with its mapped axis or None."""

    values: list[Any]
    axes: list[int | None]
    spec: tree.TreeSpec

    @staticmethod
    def of(values: Any, prefix: Any, name: str) -> "MappedLeaves":
        try:
            axes = tree.broadcast_prefix(prefix, values)
        except ValueError as error:
            raise ValueError(f"{name} does not fit the structure that it describes: {error}") from None
        leaves, spec = tree.flatten(values)
        return MappedLeaves(leaves, [None if axis is None else operator.index(axis) for axis in axes], spec)

    def mapped(self, function: Callable[[Any, int | None], Any], wrap: Callable[[Tensor, Any], Any]) -> Any:
        """The tree of `function(leaf, axis)`. A `Tensor` becomes `wrap(tensor, function(its array, axis))`."""

        def apply(leaf: Any, axis: int | None) -> Any:
            return wrap(leaf, function(leaf.data, axis)) if type(leaf) is Tensor else function(leaf, axis)

        return tree.unflatten(map(apply, self.values, self.axes), self.spec)


def normal_axis(axis: int, rank: int, name: str) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"{name} asks for axis {axis} of an array with {rank} axes")
    return axis % rank


def arguments_of(args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Any) -> MappedLeaves:
    if isinstance(in_axes, tuple) and len(in_axes) != len(args):
        raise ValueError(f"in_axes has {len(in_axes)} entries, but the call has {len(args)} positional arguments")
    return MappedLeaves.of((args, kwargs), (in_axes, 0), "in_axes")
