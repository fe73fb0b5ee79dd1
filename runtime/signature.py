"""An exported program's signature, and the checks that a call must pass before anything runs."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cuda.memory import Resident
from .errors import ShapeError, Site
from .expressions import in_python, variables
from .structure import Matcher, Node, Types, leaf_numbers

# The largest size of a dimension that declares none.
MAX_DIMENSION_SIZE = 2**48 - 1

RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


@dataclass(frozen=True)
class Dimension:
    name: str
    min: int
    max: int

    def __str__(self) -> str:
        bounds = [*[f"min={self.min}"] * (self.min > 0), *[f"max={self.max}"] * (self.max < MAX_DIMENSION_SIZE)]
        return f"Dim({', '.join([repr(self.name), *bounds])})"


@dataclass(frozen=True)
class Axis:
    """The size `scale * dimension + offset`."""

    dimension: Dimension
    scale: int = 1
    offset: int = 0

    def spelled(self, dimension: str) -> str:
        scaled = f"{self.scale} * {dimension}" if self.scale != 1 else dimension
        return f"{scaled} {'+' if self.offset > 0 else '-'} {abs(self.offset)}" if self.offset else scaled

    def __str__(self) -> str:
        return self.spelled(str(self.dimension))


@dataclass(frozen=True)
class Input:
    """An array among the arguments, or a NumPy scalar if `shape` is None. `path` locates it, as in `x['a']`."""

    path: str
    dtype: np.dtype
    shape: tuple[int | Axis, ...] | None


@dataclass(frozen=True)
class Condition:
    """A guard `size relation 0` that the code at `site` relies on. Export found no size in range that fails it."""

    size: str
    relation: str
    site: Site


@dataclass(frozen=True)
class Signature:
    """The arguments and result of a program. The first `positional` arguments may be passed by position.

    `is_ordered` says that the program depends on the order of the keyword arguments, or of a dict's keys.
    """

    names: tuple[str, ...]
    positional: int
    arguments: tuple[Node, ...]
    inputs: tuple[Input, ...]
    conditions: tuple[Condition, ...]
    is_ordered: bool
    result: Node

    def __post_init__(self) -> None:
        numbers = sorted(number for argument in self.arguments for number in leaf_numbers(argument))
        if numbers != [*range(len(self.inputs))] or not 0 <= self.positional <= len(self.names) == len(self.arguments):
            raise ValueError("the signature's arguments do not hold its inputs")
        if any(axis.scale < 1 for _, _, axis in self.dynamic_axes()):
            raise ValueError("a dimension's factor must be positive")

    def dynamic_axes(self) -> list[tuple[int, int, Axis]]:
        """Each dynamic axis, as (input number, axis position, axis)."""
        sizes = ((k, *pair) for k, each in enumerate(self.inputs) for pair in enumerate(each.shape or ()))
        return [(number, position, size) for number, position, size in sizes if isinstance(size, Axis)]


class Checker:
    def __init__(self, signature: Signature, types: Types, takes_residents: bool = False) -> None:
        self.takes_residents = takes_residents
        self.signature, self.matcher = signature, Matcher(types, signature.is_ordered)
        parameters = ", ".join(f"x{k}" for k in range(len(signature.inputs)))
        self.conditions = [
            (eval(f"lambda {parameters}: {in_python(condition.size)}", {}), RELATIONS[condition.relation], condition)
            for condition in signature.conditions
        ]

    def inputs_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The arrays and scalars among the arguments of a call that fits the signature."""
        signature = self.signature
        if kwargs or not len(args) == signature.positional == len(signature.names):
            args = self._bound(args, kwargs)
        inputs: list[Any] = [None] * len(signature.inputs)
        for name, node, value in zip(signature.names, signature.arguments, args, strict=True):
            self.matcher.match(node, value, name, inputs)
        seen: dict[str, tuple[int, str, int]] = {}
        for expected, value in zip(signature.inputs, inputs, strict=True):
            _check_kind(expected, value, self.takes_residents)
            if expected.shape is not None and value.shape != expected.shape:
                _check_shape(expected.path, expected.shape, value.shape, seen)
        for size, holds, condition in self.conditions:
            if not holds(size(*inputs), 0):
                raise ShapeError(self._broken(condition, inputs))
        return inputs

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names, positional = self.signature.names, self.signature.positional
        rest, keywords = names[len(args) :], names[positional:]
        if len(args) > positional:
            problem = f"got {len(args)} by position"
        elif strays := [name for name in kwargs if name not in rest]:
            problem = f"got {strays[0]!r}{' twice' * (strays[0] in names)}"
        elif missing := [name for name in rest if name not in kwargs]:
            problem = f"{missing[0]!r} is missing"
        elif self.signature.is_ordered and tuple(name for name in kwargs if name in keywords) != keywords:
            problem = "got keywords in another order, on which it depends"
        else:
            return [*args, *(kwargs[name] for name in rest)]
        spelled = ", ".join([*names[:positional], *["*"] * bool(keywords), *keywords])
        raise TypeError(f"the program was exported with the arguments ({spelled}), but {problem}")

    def _broken(self, condition: Condition, inputs: Sequence[Any]) -> str:
        numbers = sorted({int(variable[1:].partition(".")[0]) for variable in variables(condition.size)})
        shapes = " and ".join(f"{self.signature.inputs[k].path} of shape {inputs[k].shape}" for k in numbers)
        return f"the code at {condition.site.filename}:{condition.site.line} was not exported for {shapes}"


def _check_kind(expected: Input, value: Any, takes_residents: bool) -> None:
    if expected.shape is None:
        if not isinstance(value, np.generic) or value.dtype != expected.dtype:
            raise TypeError(f"{expected.path} must be a NumPy {expected.dtype} scalar, not {type(value).__name__}")
    elif type(value) not in (np.ndarray, np.memmap) and not (takes_residents and isinstance(value, Resident)):
        raise TypeError(f"{expected.path} must be a NumPy array, not {type(value).__name__}")
    elif value.dtype != expected.dtype and value.dtype.newbyteorder() != expected.dtype:
        raise TypeError(f"{expected.path} must have dtype {expected.dtype}, not {value.dtype}")


def _check_shape(
    path: str, expected: Sequence[int | Axis], shape: tuple[int, ...], seen: dict[str, tuple[int, str, int]]
) -> None:
    """`seen` holds each dimension's value, with the argument and the axis that gave it."""
    if len(shape) != len(expected):
        raise ShapeError(f"{path} must have {len(expected)} axes, not shape {shape}")
    for position, (axis, size) in enumerate(zip(expected, shape, strict=True)):
        if isinstance(axis, int):
            if size != axis:
                raise ShapeError(f"axis {position} of {path} has size {size}, but must be {axis}: it has no Dim")
            continue
        dimension, (value, rest) = axis.dimension, divmod(size - axis.offset, axis.scale)
        first, first_path, first_position = seen.setdefault(dimension.name, (value, path, position))
        if rest or not dimension.min <= value <= dimension.max:
            raise ShapeError(f"axis {position} of {path} has size {size}, which does not fit {axis}")
        if value != first:
            cause = f"axis {first_position} of {first_path} makes {dimension.name} = {first}"
            raise ShapeError(f"axis {position} of {path} has size {size}, but must be {axis}, and {cause}")
