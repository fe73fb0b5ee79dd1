"""QR factorisation of small real matrices, by Householder reflections with LAPACK's signs."""

from ....passes.analysis.polynomial import Size, product
from ...numpy_ops.linalg.elimination import coordinates
from ...numpy_ops.linalg.working_matrix import fold
from ...tracing import Array, Unsupported, sizes
from ...tracing.value import Value, apply, select, with_size
from ..dtypes import FLOAT64
from .linalg import matrices, unit_lower_triangle, upper_triangle
from .operands import fitted, leave_to_aten_if, other_axes
from .table import Call, rule

_MAX_QUICK_ELEMENTS = 100


def _widened(call: Call, *operands: Value) -> list[Value]:
    if call.examples[0].itemsize < 4:
        raise Unsupported("it raises an error of its own")
    leave_to_aten_if(sizes.estimate(product(operands[0].shape[-2:])) > _MAX_QUICK_ELEMENTS)
    return [matrices(x)[0].read_value().cast(FLOAT64) for x in operands]


def _column(x: Value, k: Size) -> Value:
    return x.narrowed(x.ndim - 1, k, 1).reshape(x.shape[:-1])


def _along(vector: Value, x: Value, lacking: int) -> Value:
    return vector.broadcast_to(x.shape, other_axes([x.ndim + lacking], x.ndim))


def _reflected(x: Value, k: Size, vector: Value, tau: Value) -> Value:
    """(I - tau v v') x, where v is `vector` from row `k` on. The rows before do not take part, even if NaN."""
    v, is_active = _along(vector, x, -1), coordinates(x)[0] >= Value.of_size(k)
    dots, tau = select(is_active, v * x, 0).reduce("add", [x.ndim - 2]), tau.broadcast_to(x.shape, range(x.ndim - 2))
    return select(is_active & tau.ne(0), x - v * (tau * _along(dots, x, -2)), x)


def _factored(a: Value) -> list[Value]:
    """R with the reflectors below it, and their scales."""
    taus = Value.constant(0.0).broadcast_to([*a.shape[:-2], sizes.minimum(*a.shape[-2:])])

    def step(k: Size, a: Value, taus: Value) -> list[Value]:
        column, here, last = _column(a, k), Value.of_size(k), a.ndim - 2
        place = Value.iota(a.shape[-2]).broadcast_to(column.shape, [last])
        alpha, below = _column(column, k), abs(select(place > here, column, 0))
        is_done = (largest := below.reduce("max", [last])).eq(0)
        # Scaled, the squares neither overflow nor underflow.
        scale = apply("max", largest, abs(alpha))
        parts = select(place >= here, column, 0) / _along(scale, column, -1)
        beta = select(
            is_done, alpha, -apply("copysign", scale * apply("sqrt", (parts * parts).reduce("add", [last])), alpha)
        )
        tau = select(is_done, 0, (beta - alpha) / beta)
        tail = column / _along(select(is_done, 1, alpha - beta), column, -1)
        stored = select(place > here, tail, select(place.eq(here), _along(beta, column, -1), column))
        number, reflected = coordinates(a)[1], _reflected(a, k, select(place > here, tail, 1), tau)
        is_own = Value.iota(taus.shape[-1]).broadcast_to(taus.shape, [last]).eq(here)
        a = select(number > here, reflected, select(number.eq(here), _along(stored, a, -1), a))
        return [a, select(is_own, _along(tau, taus, -1), taus)]

    return [a, taus] if 0 in a.shape else fold(0, taus.shape[-1], step, a, taus)


def _multiplied(reflectors: Value, taus: Value, x: Value, is_transposed: bool = False) -> Value:
    """Q x, or Q' x."""
    vectors, count = unit_lower_triangle(reflectors), taus.shape[-1]

    def step(done: Size, x: Value) -> list[Value]:
        k = done if is_transposed else count - 1 - done
        return [_reflected(x, k, fitted(_column(vectors, k), x.shape[:-1]), fitted(_column(taus, k), x.shape[:-2]))]

    return x if 0 in x.shape else fold(0, count, step, x)[0]


def _first_columns(reflectors: Value, taus: Value, count: Size) -> Value:
    like = Value.constant(0).broadcast_to(with_size(reflectors.shape, reflectors.ndim - 1, count))
    return _multiplied(reflectors, taus, Value.eq(*coordinates(like)).cast(FLOAT64))


rule("geqrf")(lambda call, a: _factored(*_widened(call, a)))


@rule("linalg_householder_product")
def _product(call: Call, reflectors: Value, taus: Value) -> Value:
    return _first_columns(_widened(call, reflectors)[0], taus.cast(FLOAT64), reflectors.shape[-1])


@rule("linalg_qr")
def _qr(call: Call, a: Value, mode: str = "reduced") -> tuple[Value, Value]:
    factored, taus = _factored(*_widened(call, a))
    count = call.results[1].shape[-2]
    q = Value.constant(0) if mode == "r" else _first_columns(factored, taus, count)
    return q, upper_triangle(factored.narrowed(a.ndim - 2, 0, count))


@rule("ormqr")
def _times_q(call: Call, reflectors: Value, taus: Value, x: Value, left: bool = True, transpose: bool = False) -> Value:
    reflectors, x = _widened(call, reflectors, x)
    if left:
        return _multiplied(reflectors, taus.cast(FLOAT64), x, transpose)
    return Array.of(
        _multiplied(reflectors, taus.cast(FLOAT64), Array.of(x).mT.read_value(), not transpose)
    ).mT.read_value()
