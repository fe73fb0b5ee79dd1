"""Solvers, LU and Cholesky, by the elimination that `np.linalg` has. Larger matrices are left to LAPACK."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size, product
from ....runtime.cuda.abi import CPU
from ...numpy_ops.linalg import elimination
from ...numpy_ops.linalg.perturbation import adjoint, identity
from ...numpy_ops.linalg.problems import is_quick
from ...numpy_ops.linalg.working_matrix import fold
from ...numpy_ops.ufunc.kernels import run_loop
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.recorder import current
from ...tracing.value import Value, apply, as_size, select
from .operands import flat
from .table import Call, Function, rule, take_complex
from .windows import placed


def solver(name: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        def checked(call: Call, *args: Any, check_errors: bool = False, **options: bool) -> Any:
            if check_errors or any(
                x.is_floating_point() and x.itemsize < 4 for x in call.examples if torch.is_tensor(x)
            ):
                raise Unsupported("it raises an error of its own")
            if 0 not in args[0].shape:
                return function(call, *args, **options)
            results = [_of_empty_matrix(name, k, type_.shape, args) for k, type_ in enumerate(call.results)]
            return results if len(results) > 1 else results[0]

        rule(name)(checked)
        take_complex(name)
        return function

    return register


def _of_empty_matrix(name: str, number: int, shape: Sequence[Size], args: Sequence[Any]) -> Value:
    """The result `number`, which is a determinant of 1, a permutation that swaps nothing, a copy, or else zeros."""
    if number == 0 and name in ("lu_unpack", "linalg_lu") and len(shape) > 1:
        return Value.eq(*elimination.coordinates(Value.constant(0).broadcast_to(shape)))
    return args[1] if (name, number) == ("triangular_solve", 1) else Value.constant(int("det" in name and number == 0))


def matrices(a: Value, *sides: Value) -> list[Array]:
    arrays = [*map(Array.of, (a, *sides))]
    if current().options.backend not in (None, CPU) or not (is_quick(*arrays) and is_quick(arrays[0].mT)):
        raise Unsupported("the library is faster for these matrices")
    return arrays


def _diagonal(matrices: Value) -> Value:
    return Array.of(matrices).diagonal(0, -2, -1).read_value()


def _info(fails: Value) -> Value:
    """As in LAPACK: the number, from 1, of the first step that fails, or else 0."""
    n, axis = fails.shape[-1], fails.ndim - 1
    never = Value.of_size(n + 1)
    first = select(fails, (Value.iota(n) + 1).broadcast_to(fails.shape, [axis]), never).reduce("min", [axis])
    return select(first.eq(never), 0, first)


def _is_zero(x: Value) -> Value:
    return x.real.eq(0) & x.imag.eq(0) if x.is_complex else x.eq(0)


def _factored(a: Array, *sides: Array) -> tuple[Value, Value, Value, Value]:
    """The solutions, the factors, the pivots and the info."""
    factors, swaps, solutions = elimination.lu(a, *sides)
    return solutions, factors, swaps + 1, _info(_is_zero(_diagonal(factors)))


def _transposes(call: Call, name: str) -> bool:
    """Whether ATen would factor the transpose, to save a copy. Its gradient then expects those factors."""
    return call.examples[0].is_contiguous() and not call.examples[0].is_complex() and _may_transpose(name)


@functools.cache
def _may_transpose(name: str) -> bool:
    with _disable_current_modes():
        upper = torch.ones(2, 2, dtype=torch.float64, device="cpu").triu()
        results = getattr(torch.ops.aten, name)(*[upper] * (1 + ("solve" in name)))
        return not torch.equal(next(each for each in reversed(results) if each.ndim == 2), upper)


@solver("linalg_lu_factor_ex")
def _lu_factor(call: Call, a: Value, pivot: bool = True) -> tuple[Value, ...]:
    if not pivot:
        raise Unsupported("a CPU always pivots")
    # Zeros that make the matrix square change none of its own steps.
    (rows, columns), last = a.shape[-2:], a.ndim - 2
    square = a if rows == columns else placed(a, [sizes.maximum(rows, columns)] * 2, [0, 0], [1, 1], 0).read_value()
    _, factors, pivots, _ = _factored(*matrices(square))
    factors = factors.narrowed(last, 0, rows).narrowed(last + 1, 0, columns)
    return factors, pivots.narrowed(last, 0, sizes.minimum(rows, columns)), _info(_is_zero(_diagonal(factors)))


def upper_triangle(x: Value) -> Value:
    row, column = elimination.coordinates(x)
    return select(row <= column, x, 0)


def unit_lower_triangle(x: Value) -> Value:
    row, column = elimination.coordinates(x)
    return select(row > column, x, select(row.eq(column), 1, x.full(0)))


@solver("lu_unpack")
def _unpacked(call: Call, factors: Value, pivots: Value, has_data: bool = True, has_pivots: bool = True) -> list[Value]:
    (rows, columns), last = factors.shape[-2:], factors.ndim - 2
    steps, results = sizes.minimum(rows, columns), [Value.constant(0)] * 3
    if has_pivots:
        shape = [*pivots.shape[:-1], rows, rows]
        order = _permutation(pivots, rows, is_inverse=False).broadcast_to(
            shape, [*range(len(shape) - 2), len(shape) - 1]
        )
        results[0] = order.eq(elimination.coordinates(order)[0])
    if has_data:
        results[1:] = (
            unit_lower_triangle(factors.narrowed(last + 1, 0, steps)),
            upper_triangle(factors.narrowed(last, 0, steps)),
        )
    return results


@solver("linalg_lu")
def _lu(call: Call, a: Value, pivot: bool = True) -> list[Value]:
    factors, pivots, _ = _lu_factor(call, a, pivot)
    return _unpacked(call, factors, pivots)


def _raise_unless_zero(info: Value, name: str) -> None:
    """`info` has an element for each matrix."""
    if 0 not in info.shape:
        step = flat(info).cast(INT64).reduce("max", [0])
        is_cholesky = name.endswith(("cholesky", "cholesky_ex"))
        fault = (
            "the input is not positive-definite (the leading minor of order {})"
            if is_cholesky
            else "the input matrix is singular (its diagonal element {} is zero)"
        )
        checks.require(
            step.eq(0), lambda step: torch.linalg.LinAlgError(f"{name}: {fault.format(step)}"), as_size(step)
        )


@rule("_linalg_check_errors")
def _check_errors(call: Call, info: Value, name: str, *, is_matrix: bool) -> None:
    if not name.endswith(("inv", "solve", "cholesky", "lu_factor", "_ex")):
        raise Unsupported("it checks the result of a library")
    _raise_unless_zero(info, name)


@solver("_linalg_solve_ex")
def _solve(call: Call, a: Value, b: Value, left: bool = True) -> tuple[Value, ...]:
    is_vector = b.ndim == 1 or tuple(b.shape) == tuple(a.shape[:-1])
    sides = b.reshape([*b.shape, 1]) if is_vector else b
    if not left or tuple(call.shape[: -1 if is_vector else -2]) != tuple(a.shape[:-2]):
        raise Unsupported("it solves from the right, or broadcasts its matrix")
    if _transposes(call, "_linalg_solve_ex"):
        raise Unsupported("this version of torch factors the transpose")
    solutions, *others = _factored(*matrices(a, sides))
    return solutions.reshape(call.shape), *others


@solver("linalg_inv_ex")
def _inverse(call: Call, a: Value) -> tuple[Value, Value]:
    (matrix,) = matrices(a)
    inverse, _, _, info = _factored(matrix, identity(matrix))
    return inverse, info


def _signed_pivots(call: Call, name: str, a: Value) -> tuple[Array, Value, Value]:
    """The determinant's factors, and the LU factorization."""
    _, factors, pivots, _ = _factored(*matrices(Array.of(a).mT.read_value() if _transposes(call, name) else a))
    diagonal, n = _diagonal(factors), a.shape[-1]
    has_moved = pivots.ne((Value.iota(n) + 1).broadcast_to(pivots.shape, [pivots.ndim - 1]))
    signed = Array.of(select(has_moved, -diagonal, diagonal))
    return signed, factors, pivots


@solver("_linalg_det")
def _det(call: Call, a: Value) -> tuple[Value, ...]:
    signed, *factorization = _signed_pivots(call, "_linalg_det", a)
    return signed.prod(-1).read_value(), *factorization


@solver("_linalg_slogdet")
def _slogdet(call: Call, a: Value) -> tuple[Value, ...]:
    signed, *factorization = _signed_pivots(call, "_linalg_slogdet", a)
    logarithms = apply("log", run_loop(np.absolute, signed.read_value()))
    signs = Array.of(run_loop(np.sign, signed.read_value()))
    return signs.prod(-1).read_value(), logarithms.reduce("add", [a.ndim - 2]), *factorization


def _substituted(a: Array, b: Array, is_lower: bool, is_unit: bool = False) -> Array:
    if is_unit:
        row, column = elimination.coordinates(value := a.read_value())
        a = Array.of(select(row.eq(column), 1, value))
    return Array.of(elimination.solve_triangular(a, b, is_lower, is_checked=False))


@solver("linalg_solve_triangular")
def _solve_triangular(
    call: Call, a: Value, b: Value, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    matrix, sides = matrices(a, b)
    if left:
        return _substituted(matrix, sides, not upper, unitriangular).read_value()
    return _substituted(matrix.mT, sides.mT, upper, unitriangular).mT.read_value()


@solver("triangular_solve")
def _solve_with_copy(
    call: Call, b: Value, a: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Value, Value]:
    matrix = Array.of(a).mT.read_value() if transpose else a
    return _solve_triangular(call, matrix, b, upper != transpose, unitriangular=unitriangular), a


def _permutation(pivots: Value, n: Size, is_inverse: bool) -> Value:
    """The order in which the swaps leave the `n` rows."""
    pivots, steps, count = pivots.cast(INT64), pivots.shape[-1], product(pivots.shape[:-1])
    is_valid = ((pivots >= 1) & (pivots <= Value.of_size(n))).reduce("and", range(pivots.ndim))
    checks.require(is_valid, lambda: RuntimeError("Pivots must all be between 1 and LU.size(-2)"))
    swaps, order = Array.of(pivots.reshape([count, steps]) - 1), Array.empty([count, n], INT64)
    order.write_value(Value.iota(n).broadcast_to([count, n], [1]))

    def swap(number: Size, step: Size) -> None:
        k = steps - 1 - step if is_inverse else step
        one, other = (
            order.element_view([number, at]) for at in (k, as_size(swaps.element_view([number, k]).read_value()))
        )
        first, second = one.read_value(), other.read_value()
        one.write_value(second)
        other.write_value(first)

    fold(0, count, lambda number: fold(0, steps, lambda step: swap(number, step)))
    return order.read_value().reshape([*pivots.shape[:-1], n])


def _rows_in_order(x: Array, order: Value, batch: list[Size]) -> Array:
    shape = [*batch, *x.extents[-2:]]
    indices = [Value.iota(size).broadcast_to(shape, [axis]) for axis, size in enumerate(shape)]
    indices[-2] = Array.of(order)[..., None].broadcast_to(shape).read_value()
    return Array.of(x.broadcast_to(shape).read_value().gather(*indices))


@solver("linalg_lu_solve")
def _lu_solve(call: Call, factors: Value, pivots: Value, b: Value, left: bool = True, **options: bool) -> Value:
    """X A = B is the adjoint of a system with the matrix on the left."""
    matrix, sides = matrices(factors, b)
    is_adjoint, batch = options.get("adjoint", False) == left, list(call.shape[:-2])
    sides, order = sides if left else adjoint(sides), _permutation(pivots, factors.shape[-2], is_adjoint)
    if is_adjoint:
        halfway = _substituted(adjoint(matrix), sides, is_lower=True)
        solution = _rows_in_order(_substituted(adjoint(matrix), halfway, is_lower=False, is_unit=True), order, batch)
    else:
        halfway = _substituted(matrix, _rows_in_order(sides, order, batch), is_lower=True, is_unit=True)
        solution = _substituted(matrix, halfway, is_lower=False)
    return (solution if left else adjoint(solution)).read_value()


@solver("linalg_cholesky_ex")
def _cholesky(call: Call, a: Value, upper: bool = False) -> tuple[Value, Value]:
    (matrix,) = matrices(a)
    factor = elimination.cholesky(matrix if upper else adjoint(matrix), is_checked=False)
    return factor if upper else adjoint(Array.of(factor)).read_value(), _info(~(_diagonal(factor).real > 0))


@solver("cholesky_solve")
def _cholesky_solve(call: Call, b: Value, factor: Value, upper: bool = False) -> Value:
    matrix, sides = matrices(factor, b)
    lower = adjoint(matrix) if upper else matrix
    return _substituted(adjoint(lower), _substituted(lower, sides, is_lower=True), is_lower=False).read_value()


@solver("cholesky")
def _checked_cholesky(call: Call, a: Value, upper: bool = False) -> Value:
    factor, info = _cholesky(call, a, upper)
    _raise_unless_zero(info, "cholesky")
    return factor


@solver("cholesky_inverse")
def _cholesky_inverse(call: Call, factor: Value, upper: bool = False) -> Value:
    inverse = _cholesky_solve(call, identity(Array.of(factor)).read_value(), factor, upper)
    _raise_unless_zero(_info(_is_zero(_diagonal(factor))), "cholesky_inverse")
    return inverse
