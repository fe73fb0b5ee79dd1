"""Dtype conversions, and the queries about types and shapes that are answered during capture."""

import math
from functools import partial

import numpy as np

from ...tracing import Array, Unsupported
from ..argument_types import ArrayLike, Axes, Casting, DTypeLike, Flag, Implementation, Order, PyInt
from ..axes import normalize_axes
from ..conversion import as_array, cast, dtype_of, evaluate, example, holds_traced, is_scalar
from ..orders import order_letter, order_like
from ..table import implements


def _construct(type_: type, x: ArrayLike | str = 0, /) -> Array | np.generic:
    if type(x) is str or (is_scalar(x) and not holds_traced(x)):
        return evaluate(type_, x)
    array = as_array(x, type_)
    return array if array.ndim else Array.result(array.read_value())


for _code in "?" + np.typecodes["AllInteger"] + "efdFD":
    implements(np.dtype(_code).type)(partial(_construct, np.dtype(_code).type))


@implements(method="astype")
def _astype(
    x: Array, dtype: DTypeLike, order: Order = "K", casting: Casting = "unsafe", subok: Flag = True, copy: Flag = True
) -> Array:
    dtype = np.dtype(dtype)
    if casting == "same_value":
        raise Unsupported("astype with casting='same_value'")
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data from {x.dtype!r} to {dtype!r} according to the rule {casting!r}")
    axes = order_like(x, order := order_letter(order, "K"))
    if not copy and dtype == x.dtype and (order == "K" or x.is_dense(axes)):
        return x
    value = cast(x.read_value(), dtype)
    return Array.result(value) if x.is_scalar else Array.of(value, axes)


@implements(np.astype)
def _astype_function(x: ArrayLike, dtype: DTypeLike, /, *, copy: Flag = True) -> Array:
    if not isinstance(x, Array | np.generic):
        raise TypeError("Input should be a NumPy array or scalar.")
    return _astype(as_array(x), dtype, copy=copy)


def _call_on_examples(function: Implementation, *args: object, **kwargs: object) -> object:
    """Calls a function that looks only at the types of its arguments, with examples in place of traced values."""
    if any(isinstance(arg, list | tuple) and holds_traced(arg) for arg in args):
        raise Unsupported("a dtype that depends on a value known only at run time")
    return function(*example(args), **example(kwargs))


for _function in (
    *(np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types, np.can_cast, np.common_type),
    *(np.issubdtype, np.isdtype),
):
    implements(_function)(partial(_call_on_examples, _function))

implements(np.isscalar)(lambda element: np.isscalar(example(element)))
implements(np.iscomplexobj)(lambda x: dtype_of(x).kind == "c")
implements(np.isrealobj)(lambda x: dtype_of(x).kind != "c")
implements(np.ndim)(lambda a: as_array(a).ndim)
implements(np.shape)(lambda a: as_array(a).shape)


@implements(np.size)
def _size(a: ArrayLike, axis: Axes | None = None) -> PyInt:
    if axis is None:
        return as_array(a).size
    return math.prod(as_array(a).shape[each] for each in normalize_axes(axis, as_array(a).ndim))
