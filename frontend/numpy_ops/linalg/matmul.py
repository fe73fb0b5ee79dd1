"""`matmul`, `dot`, `tensordot` and the other products of vectors, matrices and tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....passes.analysis.polynomial import Size, product
from ...tracing import Array, Unsupported, checks, layout
from ...tracing.value import Value
from ..argument_types import ArrayLike, DTypeLike, IntLike, UfuncOut
from ..axes import normalize_axes, normalize_axis
from ..conversion import as_array
from ..reduce.common import deliver
from ..shape.reshaping import flatten
from ..table import call, implements
from .contraction import Labels, Term, contract


def _require_aligned(a: Size, b: Size) -> None:
    checks.require_equal(a, b, lambda m, n: ValueError(f"shapes are not aligned: {m} != {n}"), a, b)


def _conjugate(array: Array) -> Array:
    return array.conj() if array.dtype.kind == "c" else array


def _axis_last(x: ArrayLike, axis: IntLike) -> Array:
    array = as_array(x)
    axis = normalize_axis(axis, array.ndim)
    return array.transposed([*(k for k in range(array.ndim) if k != axis), axis])


def _batched(
    ufunc: np.ufunc, cores: Sequence[str], a: Array, b: Array, out: UfuncOut, dtype: DTypeLike | None
) -> Array:
    """Contracts the trailing axes, which `cores` labels, over the label "k". The leading axes are a broadcast batch."""
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    known = (a.dtype, b.dtype, out.dtype if isinstance(out, Array) else None)
    chosen = ufunc.resolve_dtypes(known, signature=(None, None, None if dtype is None else np.dtype(dtype)))[2]
    pairs = list(zip((a, b), cores, strict=True))
    if any(array.ndim < len(core) for array, core in pairs):
        raise ValueError(f"{ufunc.__name__}: Input operand does not have enough dimensions")
    _require_aligned(*(array.extents[core.index("k") - len(core)] for array, core in pairs))
    batch = checks.broadcast_shapes(*(array.extents[: -len(core)] for array, core in pairs))
    views = [array.broadcast_to([*batch, *array.extents[-len(core) :]]) for array, core in pairs]
    terms = [Term(view.read_value(), [*range(len(batch)), *core]) for view, core in zip(views, cores, strict=True)]
    value = contract(terms, [*range(len(batch)), *"".join(cores).replace("k", "")], chosen)
    order = layout.result_order(batch, [view.steps[: len(batch)] for view in views])
    return deliver(value, out, [*order, *range(len(batch), value.ndim)])


@implements(np.matmul, np.linalg.matmul, operator.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike, /, out: UfuncOut = None, *, dtype: DTypeLike | None = None) -> Array:
    a, b = as_array(x1), as_array(x2)
    return _batched(np.matmul, ["mk" if a.ndim > 1 else "k", "kn" if b.ndim > 1 else "k"], a, b, out, dtype)


@implements(operator.imatmul)
def matmul_in_place(a: ArrayLike, b: ArrayLike) -> Array:
    if not isinstance(a, Array) or a.is_scalar:
        return matmul(a, b)
    if as_array(b).ndim < 2:
        raise ValueError("inplace matrix multiplication requires the second operand to have at least two dimensions")
    return matmul(a, b, a)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, out: UfuncOut = None, *, axis: IntLike = -1, dtype: DTypeLike | None = None
) -> Array:
    a, b = (_axis_last(x, axis) for x in (x1, x2))
    return _batched(np.vecdot, ["k", "k"], _conjugate(a), b, out, dtype)


@implements(np.matvec)
def matvec(x1: ArrayLike, x2: ArrayLike, /, out: UfuncOut = None, *, dtype: DTypeLike | None = None) -> Array:
    return _batched(np.matvec, ["mk", "k"], as_array(x1), as_array(x2), out, dtype)


@implements(np.vecmat)
def vecmat(x1: ArrayLike, x2: ArrayLike, /, out: UfuncOut = None, *, dtype: DTypeLike | None = None) -> Array:
    return _batched(np.vecmat, ["k", "kn"], _conjugate(as_array(x1)), as_array(x2), out, dtype)


def _over_axes(a: Array, b: Array, first: Sequence[int], second: Sequence[int]) -> Value:
    """Sum over these axes of each, pair by pair. The other axes of `a` come before those of `b`."""
    for i, j in zip(first, second, strict=True):
        _require_aligned(a.extents[i], b.extents[j])
    paired = dict(zip(second, first, strict=True))
    labels: Labels = [paired.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    free = [label for label in [*range(a.ndim), *labels] if label not in first]
    terms = [Term(a.read_value(), list(range(a.ndim))), Term(b.read_value(), labels)]
    return contract(terms, free, np.promote_types(a.dtype, b.dtype))


def _scaled(a: Array, b: Array) -> Array:
    """Multiplies two operands of which one is a scalar. Where NumPy would use BLAS, the result is in C order."""
    result = a * b
    return Array.result(result.read_value()) if result.ndim == 2 and result.dtype.char in "fdFD" else result


@implements(np.dot, method="dot")
def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        if out is not None:
            raise Unsupported("dot of a scalar with `out`")
        return _scaled(a, b)
    value = _over_axes(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)])
    if isinstance(out, Array) and (out.dtype != value.dtype or not out.is_dense(range(out.ndim))):
        raise ValueError("output array is not acceptable (must have the right datatype and be a C-Array)")
    result = deliver(value, out)
    return result if value.ndim else Array.result(value)


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = as_array(a), as_array(b)
    return Array.result(_over_axes(a, b, [a.ndim - 1], [b.ndim - 1])) if a.ndim and b.ndim else _scaled(a, b)


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = _conjugate(as_array(a)), as_array(b)
    if a.extents != b.extents:
        a, b = flatten(a), flatten(b)
    return Array.result(_over_axes(a, b, range(a.ndim), range(b.ndim)))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    if type(axes) not in (tuple, list):
        axes = tuple(range(-operator.index(axes), 0)), tuple(range(operator.index(axes)))
    first, second = (tuple(each) if type(each) in (tuple, list) else (each,) for each in axes)
    return Array.of(_over_axes(a, b, normalize_axes(first, a.ndim), normalize_axes(second, b.ndim)))


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike, out: Any = None) -> Any:
    return np.multiply(flatten(a).with_axes([0, None]), flatten(b), out=out)


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return a * b
    rank = max(a.ndim, b.ndim)
    first, second = ([*[None] * (rank - x.ndim), *range(x.ndim)] for x in (a, b))
    blocks = a.with_axes([k for axis in first for k in (axis, None)])
    blocks = blocks * b.with_axes([k for axis in second for k in (None, axis)])
    return blocks.reshaped([product(blocks.extents[2 * k : 2 * k + 2]) for k in range(rank)])


@implements(np.cross)
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: IntLike = -1,
    axisb: IntLike = -1,
    axisc: IntLike = -1,
    axis: IntLike | None = None,
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _axis_last(a, axisa), _axis_last(b, axisb)
    dtype = np.promote_types(a.dtype, b.dtype)
    if operator.index(a.shape[-1]) != 3 or operator.index(b.shape[-1]) != 3:
        raise Unsupported("a cross product of vectors that do not have 3 elements")
    result: Any = Array.empty([*checks.broadcast_shapes(a.extents[:-1], b.extents[:-1]), 3], dtype)
    for k, (i, j) in enumerate([(1, 2), (2, 0), (0, 1)]):
        result[..., k] = a[..., i] * b[..., j] - a[..., j] * b[..., i]
    return np.moveaxis(result, -1, normalize_axis(axisc, result.ndim)) if result.ndim > 1 else result


@implements(np.trace, method="trace")
def trace(
    a: ArrayLike,
    offset: IntLike = 0,
    axis1: IntLike = 0,
    axis2: IntLike = 1,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    return call(np.sum, (np.diagonal(as_array(a), offset, axis1, axis2), -1, dtype, out), {})
