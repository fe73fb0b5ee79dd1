"""Solvers and factorizations of small real matrices, as loops over elements. Like NumPy's, they work in float64.

Each returns None for arguments that it leaves to LAPACK. If a pivot is only rounding error, we cannot predict whether
LAPACK would find it to be zero. So such calls fall back to Python, as do those with NaN or infinities.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ....passes.analysis.polynomial import Size, dot, product
from ....runtime.cuda.abi import CPU
from ...tracing import Array, checks, control, layout, sizes
from ...tracing.array import to_size
from ...tracing.number import integer
from ...tracing.recorder import current
from ...tracing.value import Value, apply, as_size, select
from ..argument_types import Flag, Implementation, PyInt
from ..ufunc.kernels import with_derivative_of

_MAX_ROWS = 8
# A pivot that is this much smaller than what it was computed from may be nothing but rounding errors.
_MIN_RELATIVE_PIVOT = 2.0**-42
_TINY = 1e-300
_DOUBLE = np.dtype(np.float64)


def _result_dtype(a: Array, *others: Array) -> np.dtype | None:
    recorder, dtypes = current(), [each.dtype for each in (a, *others)]
    is_real = all(dtype.kind in "biu" or dtype.char in "fd" for dtype in dtypes)
    if not is_real or a.ndim < 2 or recorder.device is not None or recorder.options.backend not in (None, CPU):
        return None
    rows, columns = a.extents[-2:]
    is_small = sizes.at_least(_MAX_ROWS, rows) and sizes.at_least(rows, 1) and sizes.decide_equal(rows, columns)
    return None if not is_small else dtypes[0] if all(dtype.char == "f" for dtype in dtypes) else _DOUBLE


def _can_fall_back() -> bool:
    """Whether Python can take over. An exported or transformed function must trust its own arithmetic."""
    return current().can_hand_over


def _require_pivot(is_reliable: Value, fails: Value, message: str) -> None:
    if _can_fall_back():
        checks.require(is_reliable, "a matrix is singular within rounding, or not finite")
    else:
        checks.require(~fails, lambda: np.linalg.LinAlgError(message))


def _fold(start: Size, stop: Size, body: Callable[..., Sequence[Value] | None], *first: Value) -> list[Value]:
    """Emits a loop over `range(start, stop)`. `body(index, *values)` returns the next carried values, if any."""

    def traced(index: PyInt, carried: list[Array]) -> tuple[bool, list[Array]]:
        return True, [*map(Array.result, body(to_size(index), *(each.read_value() for each in carried)) or ())]

    last = control.counted_loop(integer(start), integer(stop), 1, [*map(Array.result, first)], traced)
    return [each.read_value() for each in last]


class _Matrix:
    """One matrix of a stack, with element access for in-place updates."""

    def __init__(self, matrices: Array, number: Size) -> None:
        self.matrices, self.number = matrices, number

    def _element(self, at: tuple[Size, Size]) -> Array:
        return self.matrices.strided_view((), (), dot((self.number, *at), self.matrices.steps))

    def __getitem__(self, at: tuple[Size, Size]) -> Value:
        return self._element(at).read_value()

    def __setitem__(self, at: tuple[Size, Size], value: Value) -> None:
        self._element(at).write_value(value)

    def swap(self, i: Size, k: Size, columns: tuple[Size, Size]) -> None:
        def body(j: Size) -> None:
            self[i, j], self[k, j] = self[k, j], self[i, j]

        _fold(*columns, body)

    def subtract(self, i: Size, factor: Value, k: Size, columns: tuple[Size, Size]) -> None:
        _fold(*columns, lambda j: self.__setitem__((i, j), self[i, j] - factor * self[k, j]))


def _side_by_side(batch: Sequence[Size], *parts: Array) -> Array:
    """Concatenates the parts' columns into a new float64 stack of matrices, with `batch` flattened to one axis."""
    count, rows = product(batch), parts[0].extents[-2]
    start: Size = 0
    made = Array.empty([count, rows, sum(part.extents[-1] for part in parts)], _DOUBLE)
    for part in parts:
        shape = [count, rows, part.extents[-1]]
        value = part.broadcast_to([*batch, *shape[1:]]).read_value().cast(_DOUBLE).reshape(shape)
        made.sliced(shape, [0, 0, start], [1, 1, 1]).write_value(value)
        start += shape[-1]
    return made


def _for_each(matrices: Array, work: Callable[[_Matrix], None]) -> None:
    if matrices.extents[0] == 1:
        work(_Matrix(matrices, 0))
    else:
        _fold(0, matrices.extents[0], lambda number: work(_Matrix(matrices, number)))


def _result(value: Value, dtype: np.dtype, batch: Sequence[Size], core: Sequence[Size], *operands: Array) -> Array:
    steps = [x.broadcast_to([*batch, *x.extents[-2:]]).steps[:-2] for x in operands]
    order = [*layout.result_order(batch, steps), *range(len(batch), len(batch) + len(core))]
    return Array.result(value.reshape([*batch, *core]).cast(dtype), order)


def _eliminate(m: _Matrix, k: Size) -> tuple[Value, Value, Value]:
    """One step of Gaussian elimination with partial pivoting, on column `k`.

    Returns the pivot, whether it is finite and larger than rounding error, and whether rows were swapped.
    """
    _, rows, width = m.matrices.extents

    def search(i: Size, largest: Value, row: Value) -> list[Value]:
        is_larger = (size := abs(m[i, k])) > largest
        return [select(is_larger, size, largest), select(is_larger, Value.of_size(i), row)]

    largest, row = _fold(k + 1, rows, search, abs(m[k, k]), Value.of_size(k))
    [above] = _fold(
        0, k, lambda i, most: [apply("max", most, abs(m[i, k]))], Value.constant(_TINY / _MIN_RELATIVE_PIVOT)
    )
    m.swap(as_size(row), k, (k, width))
    pivot = m[k, k]
    divisor = select(pivot.eq(0), 1, pivot)
    _fold(k + 1, rows, lambda i: m.subtract(i, m[i, k] / divisor, k, (k + 1, width)))
    return pivot, (largest > above * _MIN_RELATIVE_PIVOT) & (largest < math.inf), row.ne(Value.of_size(k))


def _solved(dtype: np.dtype, a: Array, b: Array, core: Sequence[Size]) -> Array:
    batch, (n, sides) = checks.broadcast_shapes(a.extents[:-2], b.extents[:-2]), b.extents[-2:]
    matrices, right = _side_by_side(batch, a, b), (n, n + sides)

    def work(m: _Matrix) -> None:
        def forward(k: Size) -> None:
            pivot, is_reliable, _ = _eliminate(m, k)
            _require_pivot(is_reliable, pivot.eq(0), "Singular matrix")

        def backward(done: Size) -> None:
            k = n - 1 - done
            pivot = m[k, k]
            _fold(*right, lambda j: m.__setitem__((k, j), m[k, j] / pivot))
            _fold(0, k, lambda i: m.subtract(i, m[i, k], k, right))

        _fold(0, n, forward)
        _fold(0, n, backward)

    _for_each(matrices, work)
    solution = matrices.sliced([matrices.extents[0], n, sides], [0, 0, n], [1, 1, 1])
    return _result(solution.read_value(), dtype, batch, core, a, b)


def solve(a: Array, b: Array) -> Array | None:
    if not b.ndim or not (dtype := _result_dtype(a, b)):
        return None
    sides = b.with_axes([0, None]) if b.ndim == 1 else b
    if not (sizes.decide_equal(sides.extents[-2], a.extents[-1]) and sizes.at_least(sides.extents[-1], 1)):
        return None
    return _solved(dtype, a, sides, b.extents[-2:])


def inv(a: Array) -> Array | None:
    if not (dtype := _result_dtype(a)):
        return None
    shape = a.extents[-2:]
    row, column = (Value.iota(shape[0]).broadcast_to(shape, [axis]) for axis in (0, 1))
    return _solved(dtype, a, Array.of(row.eq(column)), shape)


def _over_pivots(a: Array, combine: Callable[..., list[Value]], *first: float) -> list[Array] | None:
    """Folds `combine(is_last, pivot, is_reliable, *values)` over each matrix's pivots. A row swap negates the pivot."""
    if not (dtype := _result_dtype(a)):
        return None
    batch, n = a.extents[:-2], a.extents[-1]
    matrices = _side_by_side(batch, a)
    results = Array.empty([matrices.extents[0], 1, len(first)], _DOUBLE)

    def work(m: _Matrix) -> None:
        def body(k: Size, *values: Value) -> list[Value]:
            pivot, is_reliable, has_moved = _eliminate(m, k)
            return combine(
                Value.of_size(k).eq(Value.of_size(n - 1)), select(has_moved, -pivot, pivot), is_reliable, *values
            )

        for place, value in enumerate(_fold(0, n, body, *map(Value.constant, first))):
            _Matrix(results, m.number)[0, place] = value

    _for_each(matrices, work)
    columns = (results.sliced([results.extents[0], 1, 1], [0, 0, k], [1, 1, 1]) for k in range(len(first)))
    return [_result(column.read_value(), dtype, batch, (), a) for column in columns]


def det(a: Array) -> Array | None:
    def multiply(is_last: Value, pivot: Value, is_reliable: Value, so_far: Value, orders: Value) -> list[Value]:
        """`orders` counts the orders of derivative that the elimination gets right, up to 2 for all."""
        result = so_far * pivot
        if _can_fall_back():
            is_in_range = (abs(result) > _TINY) & (abs(result) < math.inf)
            is_zero = result.eq(0) & (pivot.eq(0) | so_far.eq(0))
            checks.require(is_zero | (is_reliable & is_in_range), "a determinant is lost in rounding, or out of range")
        # It skips a zero column. The second derivatives of a step cancel if its pivot is only rounding error.
        return [result, select(is_last | is_reliable, orders, select(pivot.eq(0), 0, apply("min", orders, 1)))]

    if (found := _over_pivots(a, multiply, 1.0, 2.0)) is None:
        return None
    value, orders = (each.read_value() for each in found)

    def formula() -> Value:
        """The added term makes NaN of each derivative that is lost, and is unused otherwise."""
        total = a.read_value().cast(value.dtype).reduce("add", [a.ndim - 2, a.ndim - 1])
        undefined = apply("exp", total * np.nan)
        slope = apply("surrogate", select(orders.eq(0), np.nan, value.full(0)), undefined)
        return value + select(orders < 2, apply("slope", total, slope), 0)

    return Array.result(
        with_derivative_of(select(value.eq(0), 0, value), formula), layout.order_by_strides(found[0].steps)
    )


def slogdet(a: Array) -> Sequence[Array] | None:
    def add(is_last: Value, pivot: Value, is_reliable: Value, sign: Value, total: Value) -> list[Value]:
        if _can_fall_back():
            checks.require(is_reliable, "a matrix is singular within rounding, or not finite")
        sign = select(pivot.eq(0) | sign.eq(0), 0, select(pivot < 0, -sign, sign))
        return [sign, total + apply("log", abs(pivot))]

    found = _over_pivots(a, add, 1.0, 0.0)
    return found and type(np.linalg.slogdet(np.eye(1)))(*found)


def cholesky(a: Array, /, *, upper: Flag = False) -> Array | None:
    if type(upper) is not bool or not (dtype := _result_dtype(a)):
        return None
    batch, n = a.extents[:-2], a.extents[-1]
    flipped = [*range(len(batch)), a.ndim - 1, a.ndim - 2]
    matrices = _side_by_side(batch, a.transposed(flipped) if upper else a)

    def work(m: _Matrix) -> None:
        def rest(i: Size, k: Size) -> Value:
            return _fold(0, k, lambda j, left: [left - m[i, j] * m[k, j]], m[i, k])[0]

        def column(k: Size) -> None:
            square = rest(k, k)
            _require_pivot(square > abs(m[k, k]) * _MIN_RELATIVE_PIVOT, square <= 0, "Matrix is not positive definite")
            m[k, k] = root = apply("sqrt", square)

            def below(i: Size) -> None:
                m[i, k], m[k, i] = rest(i, k) / root, root.full(0)

            _fold(k + 1, n, below)

        _fold(0, n, column)

    _for_each(matrices, work)
    factor = matrices.read_value()
    return _result(factor.transpose([0, 2, 1]) if upper else factor, dtype, batch, (n, n), a)


SOLVERS: dict[str, Implementation] = {each.__name__: each for each in (solve, inv, det, slogdet, cholesky)}
