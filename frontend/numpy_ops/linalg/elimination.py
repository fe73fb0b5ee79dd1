"""Gaussian elimination, Cholesky's factorization and substitution. Results have the batch's axes first.

If a pivot is only rounding error, we cannot predict whether LAPACK would find it to be zero. So such calls fall back to
Python, as do those with NaN or infinities.
"""

import math
from collections.abc import Callable

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ...tracing import Array, checks
from ...tracing.recorder import current
from ...tracing.value import Value, apply, as_size, select
from ..ufunc.kernels import run_loop, with_derivative_of
from .spectra import conjugate
from .working_matrix import DOUBLE, Index, Matrix, Span, Stack, fold, is_small

# A pivot that is this much smaller than what it was computed from may be nothing but rounding errors.
_MIN_RELATIVE_PIVOT = 2.0**-42
_TINY = 1e-300


def _can_fall_back() -> bool:
    """Whether Python can take over. An exported or transformed function must trust its own arithmetic."""
    return current().can_hand_over


def _require_pivot(is_reliable: Value, fails: Value, message: str) -> None:
    if _can_fall_back():
        checks.require(is_reliable, "a matrix is singular within rounding, or not finite")
    else:
        checks.require(~fails, lambda: np.linalg.LinAlgError(message))


def _magnitude(x: Value) -> Value:
    """As LAPACK measures a pivot."""
    return abs(x.real) + abs(x.imag) if x.is_complex else abs(x)


def _divider(m: Matrix, divisor: Value) -> Callable[[Value], Value]:
    if m.stack.is_small and not divisor.is_complex:
        return lambda x: x / divisor
    reciprocal = run_loop(np.reciprocal, divisor)
    return lambda x: x * reciprocal


def _eliminate(m: Matrix, k: Size, panel: Span, keeps_lower: bool) -> tuple[Value, Value, Value]:
    """One step of elimination with partial pivoting, on column `k` and within the `panel` of columns.

    Returns the pivot, whether it is finite and larger than rounding error, and the row that it came from.
    """
    rows, width = m.stack.rows, m.stack.width

    def search(i: Size, largest: Value, row: Value) -> list[Value]:
        is_larger = (size := _magnitude(m[i, k])) > largest
        return [select(is_larger, size, largest), select(is_larger, Value.of_size(i), row)]

    largest, row = fold(k + 1, rows, search, _magnitude(m[k, k]), Value.of_size(k))
    floor = Value.constant(_TINY / _MIN_RELATIVE_PIVOT)
    [above] = fold(0, k, lambda i, most: [select(_magnitude(m[i, k]) <= most, most, _magnitude(m[i, k]))], floor)
    m.swap(as_size(row), k, (k if m.stack.is_small and not keeps_lower else panel[0], width))
    pivot = m[k, k]
    divided = _divider(m, select(largest.eq(0), 1, pivot))
    m.subtract_row(k, lambda i: divided(m[i, k]), (k + 1, rows), panel, k + 1)
    if m.stack.is_blocked:
        m[(k + 1, rows), k] = divided(m[(k + 1, rows), k])
    return pivot, (largest > above * _MIN_RELATIVE_PIVOT) & (largest < math.inf), row


def _triangularize(m: Matrix, on_pivot: Callable[[Size, Value, Value, Value], None], keeps_lower: bool = False) -> None:
    """Leaves U in the upper triangle, and the same row operations applied to the columns after it."""
    rows, width = m.stack.rows, m.stack.width

    def block(start: Size, stop: Size) -> None:
        panel, rest = (start, stop if m.stack.is_blocked else width), (stop, width)
        fold(start, stop, lambda k: on_pivot(k, *_eliminate(m, k, panel, keeps_lower)))
        if m.stack.is_blocked:
            fold(start, stop, lambda k: m.subtract_row(k, lambda i: m[i, k], (k + 1, stop), rest, stop))
            m.subtract_product(m[(stop, rows), panel], m[panel, rest], (stop, rows), rest)

    m.for_blocks(block)


def _substitute_back(m: Matrix) -> None:
    """Solves with the upper triangle for the columns after it."""
    right = m.stack.rows, m.stack.width

    def block(start: Size, stop: Size) -> None:
        def step(done: Size) -> None:
            k = stop - 1 - done
            divided = _divider(m, m[k, k])
            m.along(right, lambda j: m.__setitem__((k, j), divided(m[k, j])))
            m.subtract_row(k, lambda i: m[i, k], (start, k), right, right[0])

        fold(0, stop - start, step)
        if m.stack.is_blocked:
            m.subtract_product(m[(0, start), (start, stop)], m[(start, stop), right], (0, start), right)

    m.for_blocks(block, is_backward=True)


def _solved(a: Array, b: Array, prepare: Callable[[Matrix], object]) -> Value:
    stack = Stack(checks.broadcast_shapes(a.extents[:-2], b.extents[:-2]), a, b)

    def work(m: Matrix) -> None:
        prepare(m)
        _substitute_back(m)

    stack.for_each(work)
    return stack.columns((stack.rows, stack.width))


def solve(a: Array, b: Array, is_checked: bool = True) -> Value:
    def check(k: Size, pivot: Value, is_reliable: Value, row: Value) -> None:
        if is_checked:
            _require_pivot(is_reliable, _magnitude(pivot).eq(0), "Singular matrix")

    return _solved(a, b, lambda m: _triangularize(m, check))


def lu(a: Array, *sides: Array) -> tuple[Value, Value, Value]:
    """LAPACK's `gesv` for a matrix of one block, unchecked: both factors in one matrix, the row that each step swapped
    with its own, and the solutions for the `sides`.
    """
    stack, n = Stack(a.extents[:-2], a, *sides), a.extents[-1]
    swaps = Array.empty([stack.count, n], INT64)

    def work(m: Matrix) -> None:
        _triangularize(m, lambda k, _, __, row: swaps.element_view([m.number, k]).write_value(row), keeps_lower=True)
        if sides:
            _substitute_back(m)

    stack.for_each(work)
    both = stack.columns((0, n))
    pivots = Array.of(both).diagonal(0, -2, -1)[..., None, :].broadcast_to(both.shape).read_value()
    row, column = coordinates(both)
    factors = select((row > column) & ~_magnitude(pivots).eq(0), run_loop(np.true_divide, both, pivots), both)
    return factors, swaps.read_value().reshape([*stack.batch, n]), stack.columns((n, stack.width))


def coordinates(matrices: Value) -> tuple[Value, Value]:
    """The row and the column of each element."""
    shape = matrices.shape
    row, column = (Value.iota(shape[axis]).broadcast_to(shape, [len(shape) + axis]) for axis in (-2, -1))
    return row, column


def solve_triangular(a: Array, b: Array, is_lower: bool, is_checked: bool = True) -> Value:
    """Reads only one triangle of `a`."""
    if is_lower:
        flipped = solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], False, is_checked)
        return Array.of(flipped)[..., ::-1, :].read_value()

    def check(pivot: Value) -> None:
        _require_pivot((pivot > _TINY) & (pivot < math.inf), pivot.eq(0), "singular matrix")

    return _solved(a, b, lambda m: is_checked and fold(0, m.stack.rows, lambda k: check(_magnitude(m[k, k]))))


def _over_pivots(a: Array, combine: Callable[..., list[Value]], *first: complex) -> list[Value]:
    """Folds `combine(is_last, pivot, is_reliable, *values)` over each matrix's pivots. A row swap negates the pivot.

    The first value has the matrix's type, and the others are real.
    """
    stack = Stack(a.extents[:-2], a)
    results = [Array.empty([stack.count], DOUBLE if k else stack.dtype) for k in range(len(first))]

    def work(m: Matrix) -> None:
        cells = [result.element_view([m.number]) for result in results]

        def on_pivot(k: Size, pivot: Value, is_reliable: Value, row: Value) -> None:
            at = Value.of_size(k)
            is_last, signed = at.eq(Value.of_size(stack.rows - 1)), select(row.ne(at), -pivot, pivot)
            values = combine(is_last, signed, is_reliable, *(cell.read_value() for cell in cells))
            for cell, value in zip(cells, values, strict=True):
                cell.write_value(value)

        for cell, number in zip(cells, first, strict=True):
            cell.write_value(Value.constant(number, cell.dtype))
        _triangularize(m, on_pivot)

    stack.for_each(work)
    return [result.read_value().reshape(stack.batch) for result in results]


def det(a: Array) -> Value:
    def multiply(is_last: Value, pivot: Value, is_reliable: Value, so_far: Value, orders: Value) -> list[Value]:
        """`orders` counts the orders of derivative that the elimination gets right, up to 2 for all."""
        result, is_zero = so_far * pivot, _magnitude(pivot).eq(0)
        if _can_fall_back():
            is_in_range = (_magnitude(result) > _TINY) & (_magnitude(result) < math.inf)
            is_exact = _magnitude(result).eq(0) & (is_zero | _magnitude(so_far).eq(0))
            checks.require(is_exact | (is_reliable & is_in_range), "a determinant is lost in rounding, or out of range")
        # It skips a zero column. The second derivatives of a step cancel if its pivot is only rounding error.
        return [result, select(is_last | is_reliable, orders, select(is_zero, 0, apply("min", orders, 1)))]

    if not (_can_fall_back() or is_small(a)):
        # A long product may leave the range on its way.
        sign, logarithm = slogdet(a)
        return sign * apply("exp", logarithm).cast(sign.dtype)
    value, orders = _over_pivots(a, multiply, 1, 2)

    def formula() -> Value:
        """The added term makes NaN of each derivative that is lost, and is unused otherwise."""
        total = a.read_value().real.cast(DOUBLE).reduce("add", [a.ndim - 2, a.ndim - 1])
        undefined = apply("exp", total * np.nan)
        slope = apply("surrogate", select(orders.eq(0), np.nan, orders.full(0)), undefined)
        return value + select(orders < 2, apply("slope", total, slope), 0).cast(value.dtype)

    result: Value = with_derivative_of(select(_magnitude(value).eq(0), 0, value), formula)
    return result


def slogdet(a: Array) -> list[Value]:
    def add(is_last: Value, pivot: Value, is_reliable: Value, sign: Value, total: Value) -> list[Value]:
        if _can_fall_back():
            checks.require(is_reliable, "a matrix is singular within rounding, or not finite")
        turned = sign * run_loop(np.sign, pivot) if pivot.is_complex else select(pivot < 0, -sign, sign)
        is_zero = _magnitude(pivot).eq(0) | _magnitude(sign).eq(0)
        return [select(is_zero, 0, turned), total + apply("log", run_loop(np.absolute, pivot))]

    return _over_pivots(a, add, 1, 0)


def cholesky(a: Array, is_checked: bool = True) -> Value:
    """The upper factor, from the upper triangle. Unchecked, its diagonal is 0 or NaN from where it fails."""
    # The column after the matrix keeps its diagonal.
    stack, n = Stack(a.extents[:-2], a, a.diagonal(0, -2, -1)[..., None]), a.extents[-1]

    def work(m: Matrix) -> None:
        def step(k: Size, start: Size, stop: Size) -> None:
            def scale(j: Index) -> None:
                m[k, j] = m[k, j].each_part(lambda part: part / root)

            square = m[k, k].real
            is_reliable = square > abs(m[k, n].real) * _MIN_RELATIVE_PIVOT
            if is_checked:
                _require_pivot(is_reliable, square <= 0, "Matrix is not positive definite")
            m[k, k] = root = apply("sqrt", square)
            m.along((k + 1, n), scale)
            m.subtract_row(k, lambda i: conjugate(m[k, i]), (k + 1, stop), (start, n), k + 1)

        def block(start: Size, stop: Size) -> None:
            fold(start, stop, lambda k: step(k, start, stop))
            if stack.is_blocked:
                done = m[(start, stop), (stop, n)]
                m.subtract_product(conjugate(done.transpose([1, 0])), done, (stop, n), (stop, n))

        m.for_blocks(block)

    stack.for_each(work)
    factor = stack.columns((0, n))
    row, column = coordinates(factor)
    return select(row <= column, factor, 0)
