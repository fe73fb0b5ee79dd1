"""Converts a transform's arguments and results between the interpreter's values, pytrees and traced values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import tree
from ..capture.boundary.guards import ExternalValue
from ..capture.boundary.pytrees import TreeConverter
from ..capture.exceptions import refuse
from ..capture.values import Dict, Instance, List, Model, is_a
from ..tensor import Tensor
from ..tracing import Array, Either, checks
from ..tracing.number import is_number, number_value, python_type
from ..tracing.value import Value
from .leaves import with_data


@dataclass(frozen=True)
class Rewrapped:
    """A deferred `with_data(tensor, data)`. Only the interpreter's value has the tensor's attributes."""

    tensor: Tensor
    data: Any


class Converter(TreeConverter):
    """Treats an interpreter value that is not a pytree node as a leaf, and passes it through unchanged."""

    def real(self, value: Any, depth: int = 0) -> Any:
        value = self.cx.force(value)
        is_node = type(value) in (List, Dict) or (is_a(value, Instance) and value.cls in (*tree.NODES, Tensor))
        return value if is_a(value, Model) and not is_node else super().real(value, depth)

    def value(self, real: Any) -> Any:
        if type(real) is Rewrapped:
            return self.cx.call(ExternalValue.constant(with_data, "with_data"), self.value(real.tensor), real.data)
        return real if is_a(real, Model) else super().value(real)


def value_of(leaf: Any) -> Value:
    if isinstance(leaf, Either):
        return _in_one_type(leaf).read_value()
    if isinstance(leaf, Array):
        return leaf.read_value()
    if is_number(leaf):
        return number_value(leaf)
    if isinstance(leaf, np.number | np.bool_):
        return Value.constant(leaf)
    raise TypeError("a transform takes only arrays and numbers")


def _in_one_type(either: Either) -> Array:
    """Convert the cases to a common dtype: the one that adding them would give."""
    dtype = np.result_type(*(python_type(case)() if is_number(case) else _dtype_of(case) for case in either.cases))
    if len({getattr(case, "ndim", 0) for case in either.cases}) > 1:
        refuse("a result whose number of axes depends on the path taken")

    def converted(case: Any) -> Array:
        value = value_of(case)
        if is_number(case) and value.dtype.kind == "i" and dtype.kind in "iu" and dtype != value.dtype:
            limits = np.iinfo(dtype)
            checks.require((value >= limits.min) & (value <= min(limits.max, np.iinfo(value.dtype).max)))
        return Array.result(value.cast(dtype))

    return either.map(converted)


def _dtype_of(case: Any) -> np.dtype:
    if not isinstance(case, Array | np.number | np.bool_):
        refuse("a result that is an array or a number on some paths only")
    return case.dtype
