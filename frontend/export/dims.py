"""`Dim`, and how `dynamic_shapes` gives each array among the arguments its axes."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...runtime.plan import Constant
from ...runtime.signature import MAX_DIMENSION_SIZE, Axis, Dimension, Input
from ...runtime.structure import Entries, Items, Leaf, Node, Record, child_paths
from ..errors import ExportError


class Dim:
    """A size that may differ from call to call, from `min` to `max`. `2 * n` and `n + 1` are sizes too."""

    __slots__ = ("axis",)

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise ExportError(f"a Dim's name must be an identifier, not {name!r}")
        low, high = (
            operator.index(0 if min is None else min),
            operator.index(MAX_DIMENSION_SIZE if max is None else max),
        )
        if not 0 <= low <= high or low > MAX_DIMENSION_SIZE:
            raise ExportError(f"Dim {name!r} needs 0 <= min <= max, not min={min} and max={max}")
        self.axis = Axis(Dimension(name, low, high if high < MAX_DIMENSION_SIZE else MAX_DIMENSION_SIZE))

    def _derived(self, factor: Any, addend: Any) -> "Dim":
        if not all(isinstance(number, int | np.integer) for number in (factor, addend)) or factor < 1:
            raise ExportError(f"a size is one Dim times a positive integer, plus an integer: {self} cannot give this")
        derived, scale, offset = object.__new__(Dim), self.axis.scale * factor, self.axis.offset * factor + addend
        derived.axis = replace(self.axis, scale=int(scale), offset=int(offset))
        return derived

    def __mul__(self, factor: int) -> "Dim":
        return self._derived(factor, 0)

    def __add__(self, addend: int) -> "Dim":
        return self._derived(1, addend)

    def __sub__(self, subtrahend: int) -> "Dim":
        return self._derived(1, -subtrahend if isinstance(subtrahend, int | np.integer) else subtrahend)

    __rmul__, __radd__ = __mul__, __add__

    def __repr__(self) -> str:
        return str(self.axis)


def declared_inputs(
    names: Sequence[str], arguments: Sequence[Node], leaves: Sequence[Any], paths: Sequence[str], dynamic_shapes: Any
) -> tuple[Input, ...]:
    declared: dict[int, Any] = {}
    if isinstance(dynamic_shapes, dict):
        if strays := [name for name in dynamic_shapes if name not in names]:
            raise ExportError(f"dynamic_shapes names {strays[0]!r}, but the arguments are {', '.join(names)}")
        dynamic_shapes = [dynamic_shapes.get(name) for name in names]
    if dynamic_shapes is not None:
        if not isinstance(dynamic_shapes, tuple | list) or len(dynamic_shapes) != len(names):
            raise ExportError(f"dynamic_shapes must be a dict, or a tuple with an entry for each of {', '.join(names)}")
        for name, node, entry in zip(names, arguments, dynamic_shapes, strict=True):
            _assign(node, entry, name, declared)
    inputs = [
        Input(path, leaf.dtype.newbyteorder("="), _shape(path, leaf, declared.get(number)))
        for number, (path, leaf) in enumerate(zip(paths, leaves, strict=True))
    ]
    return _with_possible_ranges(inputs)


def _assign(node: Node, entry: Any, path: str, declared: dict[int, Any]) -> None:
    if entry is None:
        return
    if isinstance(node, Constant):
        raise ExportError(f"{path} is a constant, so its entry in dynamic_shapes must be None")
    if isinstance(node, Leaf):
        declared[node.number] = entry
        return
    if isinstance(node, Record) and node.name == "stepwell.Tensor":
        entry = [entry]
    keys = None if isinstance(node, Items) else node.keys if isinstance(node, Entries) else node.fields
    if isinstance(entry, dict) and keys is not None and entry.keys() <= set(keys):
        entry = [entry.get(key) for key in keys]
    if not isinstance(entry, tuple | list) or len(entry) != len(node.children):
        by_key = "" if keys is None else f", or a dict with keys among {list(keys)}"
        raise ExportError(f"dynamic_shapes for {path} must be a list of {len(node.children)} entries{by_key}")
    for child, child_entry, child_path in zip(node.children, entry, child_paths(node, path), strict=True):
        _assign(child, child_entry, child_path, declared)


def _shape(path: str, example: Any, entry: Any) -> tuple[int | Axis, ...] | None:
    rank, shape = example.ndim, [*example.shape]
    if isinstance(entry, tuple | list) and len(entry) == rank:
        entry = dict(enumerate(entry))
    if entry is not None and not isinstance(entry, dict):
        raise ExportError(f"dynamic_shapes for {path} must be a dict by axis, or have {rank} entries, not be {entry!r}")
    for position, size in (entry or {}).items():
        if type(position) is not int or not -rank <= position < rank:
            raise ExportError(f"dynamic_shapes names axis {position!r} of {path}, which has {rank} axes")
        if not (size is None or isinstance(size, Dim) or type(size) is int):
            raise ExportError(f"axis {position} of {path} must be a Dim, a size or None, not {size!r}")
        shape[position] = size.axis if isinstance(size, Dim) else shape[position] if size is None else size
    return tuple(shape) if isinstance(example, np.ndarray) else None


def _with_possible_ranges(inputs: Sequence[Input]) -> tuple[Input, ...]:
    """No axis is negative, so `n - 1` means that `n` is at least 1."""
    axes = [size for each in inputs for size in each.shape or () if isinstance(size, Axis)]
    declared: dict[str, Dimension] = {}
    for axis in axes:
        if (first := declared.setdefault(axis.dimension.name, axis.dimension)) != axis.dimension:
            raise ExportError(f"{first} and {axis.dimension} have the same name")
    for axis in axes:
        dimension = declared[axis.dimension.name]
        declared[dimension.name] = replace(dimension, min=max(dimension.min, -(axis.offset // axis.scale)))

    def narrowed(size: int | Axis) -> int | Axis:
        return size if isinstance(size, int) else replace(size, dimension=declared[size.dimension.name])

    return tuple(each if each.shape is None else replace(each, shape=(*map(narrowed, each.shape),)) for each in inputs)
