"""How a primitive is declared. Its IRDL definition, builder, verifier and reference entry all derive from this."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .types import ArrayType, BufferType, Extent


class RuleError(Exception):
    """Operands or parameters that a primitive does not accept."""


class Effect(enum.Enum):
    """What an op does besides computing its result. `STOPS` means that it may end the call with an error."""

    PURE = enum.auto()
    ALLOCATES = enum.auto()
    READS = enum.auto()
    WRITES = enum.auto()
    STOPS = enum.auto()


class Param(enum.Enum):
    """What a parameter holds, which decides where the IR stores it. A tuple of strings declares a choice instead."""

    SHAPE = "the result's shape; each `?` takes an `i64` operand"
    DTYPE = "the result's element type"
    INT = "an integer"
    INTS = "a list of integers"
    INDEX = 'an integer, or "?" for an `i64` operand'
    INDICES = 'a list of integers, in which each "?" takes an `i64` operand'
    LITERAL = "a number or dense elements"
    FLAG = "a unit attribute, or none for false"


Rule = Callable[..., ArrayType | BufferType | None]


@dataclass(frozen=True)
class Primitive:
    """`rule` maps operand types and parameters to the result's type, or raises `RuleError`."""

    name: str
    summary: str
    operands: tuple[str, ...]
    rule: Rule
    params: Mapping[str, Param | tuple[str, ...]] = field(default_factory=dict)
    variadic: str | None = None
    effect: Effect = Effect.PURE
    elementwise: bool = False
    commutative: bool = False

    @property
    def has_result(self) -> bool:
        return self.effect not in (Effect.WRITES, Effect.STOPS)

    @property
    def takes_indices(self) -> bool:
        return any(kind in (Param.SHAPE, Param.INDEX, Param.INDICES) for kind in self.params.values())


PRIMITIVES: dict[str, Primitive] = {}


def declare(primitive: Primitive) -> None:
    PRIMITIVES[f"sw.{primitive.name}"] = primitive


def primitive(
    *operands: str, variadic: str | None = None, effect: Effect = Effect.PURE, elementwise: bool = False, **params: Any
) -> Callable[[Rule], Rule]:
    """Declares a primitive. The decorated function is its type rule, and gives it its name and its summary."""

    def register(rule: Rule) -> Rule:
        name, summary = rule.__name__.rstrip("_"), " ".join((rule.__doc__ or "").split())
        declare(Primitive(name, summary, operands, rule, params, variadic, effect, elementwise))
        return rule

    return register


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuleError(message)


def same_extent(a: Extent, b: Extent) -> bool:
    """False only if the two are known to differ: whoever builds the op must make dynamic sizes agree."""
    return not (isinstance(a, int) and isinstance(b, int)) or a == b


def common_shape(*types: ArrayType) -> tuple[Extent, ...]:
    shape = types[0].shape
    for other in types[1:]:
        if len(shape) != other.rank or not all(map(same_extent, shape, other.shape)):
            raise RuleError(f"operands must have one shape, but got {types[0]} and {other}")
        shape = tuple(b if isinstance(b, int) else a for a, b in zip(shape, other.shape, strict=True))
    return shape


def require_same_dtype(first: ArrayType | BufferType, *others: ArrayType | BufferType) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise RuleError(f"operands must have one element type, but got {first} and {other}")


def require_kind(operand: ArrayType | BufferType, kinds: str) -> None:
    if operand.dtype.kind not in kinds:
        raise RuleError(f"does not take {operand.dtype} elements")
