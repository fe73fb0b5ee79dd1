"""The semantics of operations on a library's arrays. The base rules are NumPy's, which CuPy follows."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from .. import numpy_ops
from ..tracing import Array, Unsupported
from ..tracing.traced import METHODS, leaves, map_leaves


@dataclass(frozen=True, eq=False)
class LibraryArray:
    """A traced array that belongs to the library. With `is_bfloat16`, `array` holds the bits as uint16.

    `is_paired` marks the values of a PyTorch `(values, indices)` result. Only PyTorch can create that pair object.
    """

    array: Any
    is_bfloat16: bool = False
    is_paired: bool = False


def leave_to_library(what: str) -> NoReturn:
    raise Unsupported(f"{what} is left to the array's own library")


def arrays_of(tree: Any) -> Any:
    return map_leaves(lambda leaf: leaf.array if type(leaf) is LibraryArray else leaf, tree)


def as_library_arrays(result: Any, operands: Any = (), is_bfloat16: bool = False) -> Any:
    """Wrap the arrays in `result` as the library's. An operand that is returned keeps its identity.

    A NumPy scalar becomes a 0-d array, which is what these libraries return.
    """
    given = {id(arrays_of(leaf)): leaf for leaf in leaves(operands) if type(leaf) in (LibraryArray, Array)}

    def wrapped(leaf: Any) -> Any:
        if is_scalar(leaf):
            return LibraryArray(numpy_ops.call(np.asarray, (leaf,), {}), is_bfloat16)
        return given.get(id(leaf), LibraryArray(leaf, is_bfloat16)) if type(leaf) is Array else leaf

    return map_leaves(wrapped, result)


def is_scalar(value: Any) -> bool:
    return isinstance(value, np.generic) or (type(value) is Array and value.is_scalar)


def is_integer(item: Any) -> bool:
    return getattr(item, "python_type", type(item)) is int or (
        isinstance(item, Array | np.integer) and item.dtype.kind in "iu" and not item.ndim
    )


class Rules:
    """CuPy's rules. Each method takes and returns the library's arrays as `LibraryArray`."""

    # Whether NumPy's functions work on the library's arrays in plain Python.
    has_numpy_functions: ClassVar[bool] = True
    attributes: ClassVar[frozenset[str]] = frozenset(
        ("T", "mT", "real", "imag", "shape", "ndim", "size", "dtype", "itemsize", "nbytes")
    )

    def has_method(self, name: str) -> bool:
        return name in METHODS

    def attribute(self, x: LibraryArray, name: str) -> Any:
        if name not in self.attributes:
            leave_to_library(f"the attribute {name}")
        return as_library_arrays(getattr(x.array, name), x, x.is_bfloat16)

    def method(self, x: LibraryArray, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return as_library_arrays(getattr(x.array, name)(*arrays_of(args), **arrays_of(kwargs)), (x, args, kwargs))

    def function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a NumPy function. Operators arrive here as ufuncs."""
        return as_library_arrays(numpy_ops.call(function, arrays_of(args), arrays_of(kwargs)), (args, kwargs))

    def index(self, index: Any) -> tuple[Any, ...]:
        items = arrays_of(index if type(index) is tuple else (index,))
        # With a trailing `...`, even a single element is a view.
        return items if any(item is ... for item in items) else (*items, ...)

    def get(self, x: LibraryArray, index: Any) -> Any:
        return as_library_arrays(x.array[self.index(index)], (), x.is_bfloat16)

    def set(self, x: LibraryArray, index: Any, value: Any) -> None:
        x.array[arrays_of(index)] = arrays_of(value)

    def length(self, x: LibraryArray) -> Any:
        return numpy_ops.call(len, (x.array,), {})

    def number(self, x: LibraryArray, convert: Any) -> Any:
        """`convert` is `bool`, `int`, `float`, `complex` or `operator.index`."""
        if convert is bool:
            return x.array.truth()
        return numpy_ops.call(int if convert is operator.index and is_integer(x.array) else convert, (x.array,), {})
