"""Python's own numbers, when their values are known only at run time."""

import types
from typing import Any

import numpy as np

from ...dialects.types import BOOL, INT64
from ...passes.analysis.polynomial import Poly, Size
from . import sizes
from .exceptions import Unsupported
from .traced import Dispatch, Traced
from .value import Value, as_size

DTYPES: dict[type, np.dtype] = {bool: BOOL, int: INT64, float: np.dtype("f8"), complex: np.dtype("c16")}
_TYPES = {dtype: type_ for type_, dtype in DTYPES.items()}


class Number(Traced):
    """An `int` is a polynomial. A `bool` may be a relation `size >= 0`, `== 0` or `!= 0`, which guards can decide."""

    __slots__ = ("_value", "polynomial", "python_type", "relation")

    def __init__(self, type_: type, value: Value | None = None, polynomial: Size = 0, relation: str = "") -> None:
        self.python_type = type_
        self._value = value
        self.polynomial = polynomial
        self.relation = relation

    @staticmethod
    def of(value: Value) -> Any:
        """The Python number of a `bool`, `int64`, `float64` or `complex128` scalar."""
        return integer(as_size(value)) if value.dtype == INT64 else Number(_TYPES[value.dtype], value)

    @property
    def value(self) -> Value:
        if self._value is not None:
            return self._value
        size = Value.of_size(self.polynomial)
        if not self.relation:
            return size
        return size >= 0 if self.relation == ">=" else size.eq(0) if self.relation == "==" else size.ne(0)

    @property
    def real(self) -> Any:
        return Number.of(self.value.real) if self.python_type is complex else +self

    @property
    def imag(self) -> Any:
        return Number.of(self.value.imag) if self.python_type is complex else 0.0 if self.python_type is float else 0

    def conjugate(self) -> Any:
        if self.python_type is not complex:
            return +self
        return Number.of(Value.from_parts(self.value.real, -self.value.imag))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.python_type, name):
            raise AttributeError(name)
        if not isinstance(method := getattr(self.python_type, name), types.MethodDescriptorType):
            raise Unsupported(f"{self.python_type.__name__}.{name} is not compiled")
        return types.MethodType(lambda *args, **kwargs: Dispatch.call(method, args, kwargs), self)

    def __bool__(self) -> bool:
        if isinstance(known := self.truth(), bool):
            return known
        raise Unsupported("a condition that is known only at run time is needed during capture")

    def __index__(self) -> int:
        if self.python_type not in (bool, int):
            raise TypeError(f"'{self.python_type.__name__}' object cannot be interpreted as an integer")
        return int(bool(self)) if self.python_type is bool else sizes.concrete(self.polynomial)

    def truth(self, guard: bool = True) -> Any:
        if self.python_type is int:
            return relation("!=", self.polynomial, guard)
        if self.relation:
            return relation(self.relation, self.polynomial, guard)
        return self if self.python_type is bool else Number.of(self.value.cast(BOOL))


def integer(size: Size) -> Any:
    """`size` as a Python `int`, real or traced."""
    return Number(int, polynomial=size) if isinstance(size, Poly) else size


def relation(kind: str, size: Size, guard: bool = False) -> Any:
    """`size >= 0`, `== 0` or `!= 0` as a Python `bool`, real or traced. `size` must not overflow."""
    known = sizes.decide_at_least(size, 0, guard) if kind == ">=" else sizes.decide_equal(size, 0, guard)
    return Number(bool, polynomial=size, relation=kind) if known is None else known != (kind == "!=")


def negate(truth: Any) -> Any:
    if not isinstance(truth, Number):
        return not truth
    if truth.relation == ">=":
        return relation(">=", -1 - truth.polynomial)
    if truth.relation:
        return relation("!=" if truth.relation == "==" else "==", truth.polynomial)
    return Number.of(~truth.value)


def python_type(value: Any) -> type:
    """The type that plain Python would see."""
    return value.python_type if isinstance(value, Traced) else type(value)  # type: ignore[attr-defined]


def is_number(value: Any) -> bool:
    """Whether `value` is one of Python's own numbers, real or traced."""
    return type(value) is Number or type(value) in DTYPES


def fits_int64(size: Size) -> bool:
    low, high = sizes.interval(size)
    return sizes.INT64_RANGE[0] <= low and high <= sizes.INT64_RANGE[1]


def number_value(number: Any) -> Value:
    """A real or traced Python number as a `Value` of the matching dtype."""
    if isinstance(number, Number):
        return number.value
    if type(number) is int and not fits_int64(number):
        raise Unsupported("an int of more than 64 bits meets a value that is known only at run time")
    return Value.constant(number, DTYPES[type(number)])
