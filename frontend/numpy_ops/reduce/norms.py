"""Norms, and the parts of `scipy.special` that reduce."""

import sys
from functools import partial

import numpy as np

from ...tracing import Array, Unsupported, layout
from ...tracing.value import Value, apply, select
from ..argument_types import ArrayLike, Axes, Flag, Implementation
from ..axes import normalize_axes
from ..conversion import as_array
from ..table import RESOLVERS, implements
from ..ufunc.kernels import stop_gradient, with_derivative_of
from ..ufunc.lengths import as_length, flat_where, parts_of
from .common import Reduction
from .moments import squared_magnitude


def _inexact(x: ArrayLike) -> Array:
    array = as_array(x)
    return array if array.dtype.kind in "fc" else array.astype(np.float64)


@implements(np.linalg.norm)
def norm(x: ArrayLike, ord: float | str | None = None, axis: Axes | None = None, keepdims: Flag = False) -> Array:
    array = _inexact(x)
    axes = normalize_axes(axis, array.ndim)
    if type(ord) not in (type(None), str, int, float) or (len(axes) not in (1, 2) and (axis, ord) != (None, None)):
        raise Unsupported("a norm needs a constant order, and one axis or two")
    if ord is None or ord in ((2,) if len(axes) == 1 else ("fro", "f")):
        reduction = Reduction(array, axes, keepdims)
        value, total = array.read_value(), partial(reduction.combine, "add")
        length = apply("sqrt", total(squared_magnitude(value)))
        return reduction.finish(as_length(length, parts_of(value), total, reduction.broadcast_back))
    magnitudes = abs(array)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(magnitudes, ord, axes, keepdims)
    if len(axes) == 1 or ord not in (1, -1, np.inf, -np.inf):
        raise Unsupported(f"the norm of order {ord!r} is not compiled")
    sums = magnitudes.sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return _vector_norm(sums, np.inf if ord > 0 else -np.inf, axes, keepdims)


@implements(np.linalg.vector_norm)
def _norm_of_vectors(x: ArrayLike, /, *, axis: Axes | None = None, keepdims: Flag = False, ord: float = 2) -> Array:
    array = _inexact(x)
    if type(ord) not in (int, float) or not array.ndim:
        raise Unsupported("a vector norm needs a constant order, and an array")
    return _vector_norm(abs(array), ord, normalize_axes(axis, array.ndim), keepdims)


@implements(np.linalg.matrix_norm)
def _norm_of_matrices(x: ArrayLike, /, *, keepdims: Flag = False, ord: float | str | None = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


def _vector_norm(magnitudes: Array, order: float, axes: tuple[int, ...], keepdims: Flag) -> Array:
    if order == np.inf:
        return magnitudes.max(axes, keepdims=keepdims, initial=0)
    if order == -np.inf:
        return magnitudes.min(axes, keepdims=keepdims)
    if order == 0:
        return (magnitudes != 0).sum(axes, magnitudes.dtype, keepdims=keepdims)
    if order == 1:
        return magnitudes.sum(axes, keepdims=keepdims)
    length = (magnitudes**order).sum(axes, keepdims=keepdims) ** np.reciprocal(order, dtype=magnitudes.dtype)
    reduction, value, sides = Reduction(magnitudes, axes, keepdims), length.read_value(), magnitudes.read_value()
    if order == 2:
        total = partial(reduction.combine, "add")
        value = reduction.with_kept_dims(
            as_length(value.reshape(reduction.shape), [sides], total, reduction.broadcast_back)
        )
    else:
        value = with_derivative_of(value, lambda: _along_gradient(sides, order, reduction))
    return Array.result(value, layout.order_by_strides(length.steps))


def _along_gradient(magnitudes: Value, order: float, reduction: Reduction) -> Value:
    """A formula with the derivatives of a p-norm, in which no power overflows or underflows. See lengths.py for 0."""
    sides, spread = magnitudes.cast(np.promote_types(magnitudes.dtype, np.float32)), reduction.broadcast_back
    extreme = reduction.combine("max" if order > 0 else "min", sides)
    scaled = sides / spread(stop_gradient(select(extreme.eq(0), 1, extreme)))
    size = apply("pow", reduction.combine("add", apply("pow", scaled, order)), 1 / order)
    slopes = flat_where(spread(size.eq(0)), apply("pow", scaled / spread(size), order - 1))
    return reduction.with_kept_dims(reduction.combine("add", apply("slope", sides, slopes))).cast(magnitudes.dtype)


def _logsumexp(a: ArrayLike, axis: Axes | None = None, *, keepdims: Flag = False) -> Array:
    array = _inexact(a)
    if array.dtype.kind == "c" or not array.ndim:
        raise Unsupported("logsumexp of a scalar or of complex numbers")
    reduction = Reduction(array, axis, keepdims)
    value = array.read_value()
    highest = reduction.combine("max", value)
    # The largest terms are counted separately, so that the small ones are not rounded away by adding them to 1.
    is_highest = value.eq(reduction.broadcast_back(highest))
    count = apply("max", reduction.combine("add", is_highest.cast(value.dtype)), 1)
    others: Value = reduction.combine(
        "add", select(is_highest, 0, apply("exp", value - reduction.broadcast_back(highest)))
    )

    def formula() -> Value:
        """The largest term's derivatives come through `highest`, as those of the rest negated, and do not cancel."""
        return highest + apply("log", reduction.combine("add", apply("exp", value - reduction.broadcast_back(highest))))

    return reduction.finish(with_derivative_of(apply("log1p", others / count) + apply("log", count) + highest, formula))


def _softmax(x: ArrayLike, axis: Axes | None = None) -> Array:
    array = as_array(x)
    weights = np.exp(array - array.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _log_softmax(x: ArrayLike, axis: Axes | None = None) -> Array:
    array = as_array(x)
    highest = array.max(axis, keepdims=True)
    shifted = array - np.where(np.isfinite(highest), highest, highest.dtype.type(0))
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


_SCIPY: dict[str, Implementation] = {"logsumexp": _logsumexp, "softmax": _softmax, "log_softmax": _log_softmax}


def _resolve(function: object) -> Implementation | None:
    if (special := sys.modules.get("scipy.special")) is None:
        return None
    return next((ours for name, ours in _SCIPY.items() if function is getattr(special, name, None)), None)


RESOLVERS.append(_resolve)
