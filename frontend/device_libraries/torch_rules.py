"""Where PyTorch's tensors differ from NumPy's arrays.

NumPy's functions reject device tensors in plain Python. When compiled, they keep NumPy's meaning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...dialects.types import bfloat16
from .. import numpy_ops
from ..tracing import Array, Number, layout
from ..tracing.traced import leaves, map_leaves
from .rules import LibraryArray, Rules, arrays_of, as_library_arrays, is_integer, is_scalar, leave_to_library

_FLOAT32 = np.dtype(np.float32)
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_PYTHON_RANKS = {bool: 0, int: 1, float: 2, complex: 3}

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_OPERATORS = {np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power, np.matmul}
_OPERATORS |= {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift, *_COMPARISONS}
# Functions that can run on a float32 copy of a bfloat16 tensor. With at most this many positional arguments, they
# neither write to an argument nor return a view.
_MAX_ARGUMENTS_IN_FLOAT32: dict[Any, int] = {np.where: 3, np.clip: 3}
_MAX_ARGUMENTS_IN_FLOAT32 |= dict.fromkeys(
    (np.sum, np.mean, np.max, np.min, np.var, np.std, np.argmax, np.argmin, np.dot), 2
)

_REDUCTIONS = {"sum", "prod", "mean", "std", "var", "max", "min", "amax", "amin", "argmax", "argmin", "any", "all"}
_REDUCTIONS |= {"cumsum", "cumprod"}
_VIEWS = {"reshape", "ravel", "swapaxes", "transpose"}
_WITHOUT_ARGUMENTS: dict[str, Any] = {"clone": ("copy", "K"), "flatten": ("reshape", -1)}
_WITHOUT_ARGUMENTS |= {"squeeze": ("squeeze",), "item": ("item",)}
# PyTorch has none of these.
_NUMPY_METHODS = {"astype", "copy"}
_KEYWORDS = {"dim": "axis", "axis": "axis", "keepdim": "keepdims", "keepdims": "keepdims"}


def _converted(array: Any, convert: Any) -> Array:
    return Array.of(convert(array.read_value()), layout.order_by_strides(array.steps))


def _values(x: Any) -> Any:
    """The traced array behind `x`, converted to float32 if it is bfloat16."""
    if type(x) is LibraryArray and x.is_bfloat16:
        return _converted(x.array, lambda bits: bits.bitcast(bfloat16()).cast(_FLOAT32))
    return arrays_of(x)


def _dtype(x: Any) -> np.dtype:
    return bfloat16() if type(x) is LibraryArray and x.is_bfloat16 else arrays_of(x).dtype


def _as(x: Any, dtype: np.dtype) -> LibraryArray:
    """Any array or number, as a tensor of `dtype`."""
    if type(x) is LibraryArray and _dtype(x) == dtype:
        return x
    if dtype.kind != "V":
        return LibraryArray(numpy_ops.call(np.asarray, (_values(x), dtype), {}))
    wide = _as(x, _FLOAT32).array
    return LibraryArray(_converted(wide, lambda value: value.cast(dtype).bitcast(np.uint16)), is_bfloat16=True)


def _rank(dtype: np.dtype) -> int:
    return _RANKS.get(dtype.kind, _RANKS["f"])


def _computed_in(dtype: np.dtype) -> np.dtype:
    return _FLOAT32 if _rank(dtype) == _RANKS["f"] and dtype.itemsize == 2 else dtype


def _rounded(result: Any, dtype: np.dtype) -> Any:
    """Round the float32 arrays in `result` to `dtype`."""
    return map_leaves(lambda x: _as(x, dtype) if type(x) is LibraryArray and _dtype(x) == _FLOAT32 else x, result)


def _promoted(operands: Sequence[Any]) -> np.dtype:
    """PyTorch's result type. The highest kind wins; within it, 0-d tensors count only if there are no others."""
    tensors = [x for x in operands if type(x) is LibraryArray]
    rank = max(_rank(_dtype(x)) for x in tensors)
    for number in (x for x in operands if type(x) is not LibraryArray):
        if _PYTHON_RANKS.get(getattr(number, "python_type", type(number)), len(_RANKS)) > rank:
            leave_to_library("an operator whose result is of no tensor's type")
    highest = [x for x in tensors if _rank(_dtype(x)) == rank]
    dtypes = {_dtype(x) for x in [x for x in highest if x.array.ndim] or highest}
    is_special = rank == _RANKS["c"] or any(dtype.kind in "uV" for dtype in dtypes)
    if is_special and len({*map(_dtype, tensors if rank == _RANKS["c"] else highest)}) > 1:
        leave_to_library("an operator on tensors of these dtypes")
    return dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)


def _operator(ufunc: Any, operands: Sequence[Any]) -> LibraryArray:
    operands = [x.item() if is_scalar(x) else x for x in operands]
    dtype = _promoted(operands)
    if ufunc is np.divide and _rank(dtype) < _RANKS["f"]:
        leave_to_library("a division of integers")
    if dtype.kind == "b" and ufunc in (np.floor_divide, np.remainder, np.power, np.left_shift, np.right_shift):
        leave_to_library("this operator on booleans")
    wide = _computed_in(dtype)
    if wide != dtype and ufunc in (np.floor_divide, np.remainder):
        leave_to_library("this operator on narrow floats")
    # In arithmetic on narrow floats, a number keeps the precision of float32.
    is_rounded = [type(x) is LibraryArray or (ufunc in _COMPARISONS and wide != dtype) for x in operands]
    values = [_as(_as(x, dtype), wide).array if flag else x for x, flag in zip(operands, is_rounded, strict=True)]
    result: LibraryArray = _rounded(as_library_arrays(numpy_ops.call(ufunc, values, {})), dtype)
    return result


class TorchRules(Rules):
    has_numpy_functions = False
    attributes = frozenset(("T", "mT", "shape", "ndim"))

    def has_method(self, name: str) -> bool:
        return name in (*_REDUCTIONS, *_VIEWS, *_WITHOUT_ARGUMENTS, *_NUMPY_METHODS)

    def attribute(self, x: LibraryArray, name: str) -> Any:
        return replace(x, is_paired=False) if x.is_paired and name == "values" else super().attribute(x, name)

    def method(self, x: LibraryArray, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if name in _REDUCTIONS:
            return self._reduced(x, name, args, kwargs)
        if name in _WITHOUT_ARGUMENTS:
            if args or kwargs:
                leave_to_library(f"{name} with arguments")
            name, *args = _WITHOUT_ARGUMENTS[name]
        elif name == "transpose" and (len(args) == 2 or kwargs):
            name = "swapaxes"
        if x.is_bfloat16 and name in ("astype", "item"):
            x = _as(x, _FLOAT32)
        if any(type(leaf) is LibraryArray for leaf in leaves((args, kwargs))):
            leave_to_library(f"{name} with a tensor as an argument")
        return as_library_arrays(getattr(x.array, name)(*args, **kwargs), x, x.is_bfloat16)

    def _reduced(self, x: LibraryArray, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        options: dict[str, Any] = dict(zip(("axis", "keepdims"), args, strict=False))
        options |= {_KEYWORDS.get(key, ""): value for key, value in kwargs.items()}
        axis, dtype, is_spread = options.get("axis"), _dtype(x), name in ("std", "var")
        axes = [*axis] if isinstance(axis, tuple | list) else [axis] * (axis is not None)
        is_plain = len(options) == len(args) + len(kwargs) and "" not in options and len(args) <= 2 - is_spread
        if not is_plain or (axis is not None and not axes) or any(type(each) is not int for each in axes):
            leave_to_library(f"{name} with these arguments")
        if dtype.kind == "u":
            leave_to_library(f"{name} of unsigned integers")
        options |= {"axis": tuple(axes)} if type(axis) is list else {}
        options |= {"ddof": 1} if is_spread else {}
        wide = _as(x, _computed_in(dtype)).array
        result = as_library_arrays(numpy_ops.call(getattr(np, name), (wide,), options))
        result = _rounded(result, dtype) if wide.dtype != dtype else result
        return replace(result, is_paired=True) if axes and name in ("max", "min") else result

    def function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        operands = [
            leaf for leaf in leaves((args, kwargs)) if type(leaf) in (LibraryArray, Array) and not is_scalar(leaf)
        ]
        if function in _OPERATORS and kwargs.keys() <= {"out"} and all(type(x) is LibraryArray for x in operands):
            result = _operator(function, args)
            return self._updated(kwargs["out"][0], result) if kwargs else result
        if not any(type(x) is LibraryArray and x.is_bfloat16 for x in operands):
            return super().function(function, args, kwargs)
        max_arguments = function.nin if isinstance(function, np.ufunc) else _MAX_ARGUMENTS_IN_FLOAT32.get(function, 0)
        if len(args) > max_arguments or kwargs.keys() - {"axis", "keepdims", "ddof"}:
            leave_to_library(f"{function.__name__} of bfloat16")
        result = as_library_arrays(numpy_ops.call(function, map_leaves(_values, args), kwargs))
        is_narrow = all(_dtype(x) == bfloat16() or _rank(_dtype(x)) < _RANKS["f"] for x in operands)
        return _rounded(result, bfloat16()) if is_narrow else result

    def _updated(self, target: LibraryArray, result: LibraryArray) -> LibraryArray:
        if _rank(_dtype(result)) > _rank(_dtype(target)) or result.array.ndim > target.array.ndim:
            leave_to_library("an update that does not fit its target")
        self.set(target, ..., result)
        return target

    def index(self, index: Any) -> tuple[Any, ...]:
        given = index if type(index) is tuple else (index,)
        if any(
            type(item) in (list, tuple, bool) or (type(item) is LibraryArray and _dtype(item).kind in "uV")
            for item in given
        ):
            leave_to_library("this kind of index")
        # A 0-d tensor selects a view, as an int does.
        items = [item.item() if type(item) is Array and is_integer(item) else item for item in arrays_of(given)]
        has_array = any(type(item) is Array for item in items)
        if (
            has_array
            and any(map(is_integer, items))
            and not all(isinstance(item, Array | Number | int) for item in items)
        ):
            # PyTorch applies the integers first, which can give another axis order than NumPy's.
            leave_to_library("an index that has integers, tensors and slices")
        return super().index(tuple(items))

    def get(self, x: LibraryArray, index: Any) -> Any:
        if x.is_paired and type(index) is not tuple:
            return (
                replace(x, is_paired=False)
                if type(index) is int and not index
                else leave_to_library("a part of this result")
            )
        return super().get(x, index)

    def set(self, x: LibraryArray, index: Any, value: Any) -> None:
        if any(step == 0 and extent != 1 for step, extent in zip(x.array.steps, x.array.extents, strict=True)):
            leave_to_library("a write to an expanded tensor")
        x.array[self.index(index)] = _as(value, bfloat16()).array if x.is_bfloat16 else _values(value)

    def length(self, x: LibraryArray) -> Any:
        return leave_to_library("a part of this result") if x.is_paired else super().length(x)

    def number(self, x: LibraryArray, convert: Any) -> Any:
        if x.is_paired:
            leave_to_library("a part of this result")
        return super().number(LibraryArray(_values(x).reshape(())), convert)
