"""`np.vectorize` and `np.apply_along_axis`, which call a user function repeatedly. Each becomes a loop in the graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..exceptions import refuse
from ..values import Model, Symbolic
from .polyfills import raise_without_message, refused
from .registry import handles, inlined

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from ..context import Context


@dataclass(eq=False, repr=False)
class Vectorized(Model):
    """An `np.vectorize` that is created during capture."""

    function: Symbolic
    otypes: Symbolic


@handles(np.vectorize)
def _vectorize(cx: "Context", pyfunc: Symbolic, otypes: Symbolic = None) -> Vectorized:
    if cx.call(callable, pyfunc) is not True:
        refuse("np.vectorize of an object that is not callable")
    otypes = None if cx.force(otypes) is None else cx.call(tuple, cx.call(map, np.dtype, otypes))
    return cx.new(Vectorized(np.vectorize, pyfunc, otypes))


# The functions below are polyfills: capture inlines them.
def _call_vectorized(self: np.vectorize, /, *args: object, **kwargs: object) -> object:
    if self.signature is not None or self.excluded or self.cache:
        refused("np.vectorize with `signature`, `excluded` or `cache`")
    return each_element(self.pyfunc, self.otypes, *args, **kwargs)


def each_element(
    function: Callable[..., object], otypes: "Sequence[DTypeLike] | None", /, *args: Any, **kwargs: object
) -> np.ndarray:
    """As in NumPy, without `otypes` an extra call on NumPy scalars finds the dtype. Other calls get Python numbers."""
    if kwargs or not args or (otypes is not None and len(otypes) != 1):
        refused("np.vectorize with keywords, or with several results,")
    for arg in args:
        if isinstance(arg, (list, tuple, range)) or (np.ndim(arg) > 1 and not arg.flags.c_contiguous):
            refused("np.vectorize of a sequence, or of an array that is not in C order,")
    like: complex | np.generic | np.ndarray
    if otypes is None:
        like = _number(
            function(*[np.asarray(arg).flat[0] if np.size(arg) else raise_without_message(ValueError) for arg in args])
        )
    else:
        like = np.zeros((), otypes[0])
    arrays = np.broadcast_arrays(*args)
    results = np.zeros_like(like, shape=arrays[0].shape)
    for index in np.ndindex(arrays[0].shape):
        results[index] = _number(function(*_items_at(arrays, index)))
    return results


def _items_at(arrays: Sequence[np.ndarray], index: tuple[int, ...]) -> list[object]:
    return [array[index].item() for array in arrays]


def _number(result: object) -> complex | np.generic:
    return result if isinstance(result, (int, float, complex, np.generic)) else refused("np.vectorize of this result")


def _apply_along_axis(
    func1d: "Callable[..., ArrayLike]", axis: int, arr: "ArrayLike", *args: object, **kwargs: object
) -> np.ndarray:
    lanes = np.moveaxis(np.asanyarray(arr), axis, -1)
    outer, axis = lanes.shape[:-1], axis % lanes.ndim
    if not math.prod(outer):
        raise_without_message(ValueError)
    first = np.asarray(func1d(lanes[(0,) * len(outer)], *args, **kwargs))
    results: Any = np.zeros_like(first, shape=outer + first.shape)
    results[(*[0] * len(outer), ...)] = first
    for position in range(1, math.prod(outer)):
        index = np.unravel_index(position, outer)
        results[(*index, ...)] = np.asarray(func1d(lanes[index], *args, **kwargs))
    return np.moveaxis(results, range(len(outer), results.ndim), range(axis, axis + first.ndim))


handles(np.vectorize.__call__)(inlined(_call_vectorized))
handles(np.apply_along_axis)(inlined(_apply_along_axis))
