"""Expands a transform into a write of its two parts to a buffer, a call for each axis, and a read."""

from mlir import ir

from ....dialects import decode
from ....dialects.attributes import FFT_LAYOUT, FFT_LENGTH
from ....dialects.fourier import FFT
from ...sw.fourier import balanced_factors, length_along, remove_large_primes, rewrite_axes
from ...sw.terms import Size, Term, product, record
from ...sw.views import View, dense_strides
from ...target import Target
from ...walk import find, replace
from ..routine_calls import call

# The scratch of a vector of longer lines does not fit in the L2 cache.
_MAX_LENGTH_IN_ONE_STEP = 2048
# Beyond this, splitting a line is faster than taking a vector of lines together.
_MAX_ROW_LENGTH = 512
# Keeps the two parts, and two buffers, out of the same cache sets.
_GAP_ELEMENTS = 80


def expand(module: ir.Module, target: Target) -> None:
    def is_better_last(x: Term, axis: int) -> bool:
        inner = product(x.shape[axis + 1 :]) if _is_static(x.shape[axis + 1 :]) else None
        is_narrow = isinstance(inner, int) and 2 * inner < _lanes(x, target)
        return inner != 1 and (is_narrow or length_along(x, axis) > _MAX_LENGTH_IN_ONE_STEP)

    remove_large_primes(module)
    rewrite_axes(module, is_better_last, lambda x: x.transformed([x.real.rank - 1]))
    for op in find(module.operation, {FFT}):
        with ir.InsertionPoint(op), op.location:
            result = _transformed(module, [*map(Term.of, op.operands)], decode(op)[1]["axes"], target)
        replace(op, result.value)


def _is_static(shape: tuple[Size, ...]) -> bool:
    return all(isinstance(size, int) for size in shape)


def _lanes(x: Term, target: Target) -> int:
    return target.vector_bits // (8 * x.dtype.itemsize)


def _transformed(module: ir.Module, parts: list[Term], axes: tuple[int, ...], target: Target) -> Term:
    x, lanes = parts[0], _lanes(parts[0], target)
    size = product(x.shape) + _GAP_ELEMENTS
    pitch = -(-size // lanes) * lanes if isinstance(size, int) else (size + (lanes - 1)) & -lanes
    source = record("alloc", dtype=x.dtype, size=2 * pitch)
    for number, part in enumerate(parts):
        View.dense(source, x.shape, number * pitch).write(part)
    for axis in (axis for axis in reversed(axes) if x.shape[axis] != 1):
        n, outer, inner = length_along(x, axis), product(x.shape[:axis]), product(x.shape[axis + 1 :])
        layout = _layout(n, outer, inner, lanes)
        result = record("alloc", dtype=x.dtype, size=2 * pitch) if layout == "four_step" else source
        buffers = [source, result] if layout == "four_step" else [source]
        call(
            module, f"fft_{x.dtype}_{n}_{layout}", [pitch, outer, inner, *buffers], {FFT_LAYOUT: layout, FFT_LENGTH: n}
        )
        source = result
    return View(source, (2, *x.shape), (pitch, *dense_strides(x.shape))).read()


def _layout(n: int, outer: Size, inner: Size, lanes: int) -> str:
    if not isinstance(inner, int) or inner != 1:
        return "columns" if isinstance(inner, int) and inner % lanes == 0 else "ragged_columns"
    # The share of the lanes that each choice fills.
    by_rows = outer / (-(-outer // lanes) * lanes or 1) if isinstance(outer, int) else 1
    by_steps = min(size / (-(-size // lanes) * lanes) for size in balanced_factors(n))
    return "four_step" if n > _MAX_ROW_LENGTH or by_steps > by_rows else "rows"
