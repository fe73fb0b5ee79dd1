"""Calls NumPy from the graph for a pure function that is not compiled, or not with the given arguments.

The types and shapes of the results are predicted by a call on arrays of ones. So only functions whose result shapes
follow from their argument shapes are listed.
"""

import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...passes.analysis.polynomial import Poly, Size
from ..tracing import Array, Number, Unsupported, layout, sizes
from ..tracing.host.callbacks import call_back, members, require_plain
from ..tracing.number import DTYPES
from ..tracing.traced import leaves, map_leaves
from ..warning_filters import on_this_thread
from . import ufunc_loops
from .conversion import evaluate, holds_traced
from .table import LastResort

_NAMES = """
    all angle any argmax argmin argpartition argsort around average clip convolve corrcoef correlate cov cross cumprod
    cumsum diff digitize dot ediff1d einsum gradient i0 inner interp isin kron lexsort max mean median min nanargmax
    nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum
    nanvar pad partition percentile polyfit polyval prod ptp quantile round searchsorted sinc sort sort_complex std sum
    tensordot trace trapezoid unwrap vander var vdot
    cumulative_prod cumulative_sum linalg.multi_dot
    linalg.matrix_norm linalg.norm linalg.tensorinv linalg.tensorsolve linalg.vector_norm
"""
_FUNCTIONS = {id(operator.attrgetter(name)(np)) for name in _NAMES.split()}
# As methods, `partition` and `sort` work in place, so they are not pure.
_METHODS = set(_NAMES.split()) - {"partition", "sort"}


def _is_listed(function: object) -> bool:
    if type(function) is types.MethodDescriptorType:
        return function.__objclass__ is np.ndarray and function.__name__ in _METHODS
    if type(function) is types.BuiltinMethodType and function.__name__ in ("reduce", "accumulate", "outer"):
        function = function.__self__
    if type(function) is np.ufunc:
        # A ufunc made by `frompyfunc` has only object loops, and runs the user's code.
        return any("O" not in loop for loop in function.types)
    return id(function) in _FUNCTIONS or function is getattr(sys.modules.get("scipy.special"), "logsumexp", _FUNCTIONS)


def sample_result(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    make: Callable[[Array], np.ndarray],
) -> Any:
    """Calls `function` with each traced array replaced by `make(array)`, in that array's dtype and memory order."""
    made: list[np.ndarray] = []

    def stand_in(leaf: object) -> object:
        if isinstance(leaf, Number):
            known = sizes.hint(leaf.polynomial) if leaf.python_type is int else None
            return leaf.python_type(1 if known is None else known)
        if not isinstance(leaf, Array) or leaf.is_scalar:
            return leaf.dtype.type(1) if isinstance(leaf, Array) else leaf
        order = layout.order_by_strides(leaf.steps)
        made.append(make(leaf).transpose(order).astype(leaf.dtype, "C").transpose(layout.inverse(order)))
        made[-1].flags.writeable = False
        return made[-1]

    require_plain(arguments := (tuple(args), dict(kwargs)))
    real_args, real_kwargs = map_leaves(stand_in, arguments)
    with on_this_thread("ignore"):
        sample = evaluate(function, *real_args, **real_kwargs)
    for member in members(sample):
        is_new = type(member) is np.ndarray and not any(np.may_share_memory(member, each) for each in made)
        if not (type(member) in DTYPES or isinstance(member, np.generic) or (is_new and member.flags.writeable)):
            raise Unsupported("a fallback must give numbers or new arrays")
    return sample


def _ones(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    return np.ones(shape, bool)


def predict(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    fill: Callable[[Sequence[int], np.dtype], np.ndarray] = _ones,
) -> tuple[object, list[list[Size]]]:
    """Returns a sample of the results, and their symbolic shapes.

    A second call, with each symbolic size grown by a different amount, shows which size each result axis follows.
    """
    arrays = [leaf for leaf in leaves((tuple(args), dict(kwargs))) if isinstance(leaf, Array)]
    symbolic = list(dict.fromkeys(n for array in arrays for n in array.extents if not isinstance(n, int)))
    first = {n: max(sizes.estimate(n), 2) for n in symbolic}
    tries = [first, {n: first[n] + growth for growth, n in zip(itertools.count(5, 2), symbolic)}][: 1 + bool(symbolic)]

    def make(lengths: Mapping[Poly, int], like: Array) -> np.ndarray:
        return fill([n if isinstance(n, int) else lengths[n] for n in like.extents], like.dtype)

    samples = [sample_result(function, args, kwargs, functools.partial(make, given)) for given in tries]

    def extent(before: int, after: int) -> Size:
        if before == after:
            return before
        for n in symbolic:
            if tries[1][n] - first[n] == after - before:
                return sizes.maximum(n + (before - first[n]), 0)
        raise Unsupported("the shape of the result cannot be predicted")

    pairs = zip(members(samples[0]), members(samples[-1]), strict=True)
    return samples[0], [[extent(*both) for both in zip(np.shape(a), np.shape(b), strict=True)] for a, b in pairs]


def _fall_back(
    function: Callable[..., object],
    name: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    refusal: Unsupported,
) -> object:
    try:
        sample, shapes = predict(function, args, kwargs)
    except Exception:
        # The error may come from the sample's values and not from the user's, so report the original refusal.
        raise refusal from None
    if not holds_traced((tuple(args), dict(kwargs))) and not any(type(each) is np.ndarray for each in members(sample)):
        return sample
    if not kwargs and (result := ufunc_loops.call(function, args, f"{name}: {refusal.reason}")) is not None:
        return result
    try:
        return call_back(f"{name}: {refusal.reason}", quietly(function), args, kwargs, sample, shapes)
    except Unsupported:
        raise refusal from None


def quietly(function: Callable[..., object]) -> Callable[..., object]:
    return lambda *args, **kwargs: evaluate(function, *args, **kwargs)


LastResort.accepts, LastResort.call = _is_listed, _fall_back
