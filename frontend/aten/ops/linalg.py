"""Solvers, LU and Cholesky, by the elimination that `np.linalg` has. Larger matrices are left to LAPACK."""

import functools
from collections.abc import Callable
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
from ...tracing import Array, Unsupported, checks
from ...tracing.recorder import current
from ...tracing.value import Value, apply, as_size, select
from .table import Call, rule, take_complex


def _solver(name: str) -> Callable[[Callable[..., Any]], None]:
    def register(function: Callable[..., Any]) -> None:
        def checked(call: Call, *args: Any, check_errors: bool = False, **options: bool) -> Any:
            if check_errors or any(getattr(each, "itemsize", 4) < 4 for each in call.examples):
                raise Unsupported("it raises an error of its own")
            if 0 not in args[0].shape:
                return function(call, *args, **options)
            # Only a determinant, its logarithm and an info have elements here.
            results = [Value.constant(int("det" in name and k == 0)) for k in range(len(call.results))]
            return results if len(results) > 1 else results[0]

        rule(name)(checked)
        take_complex(name)

    return register


def _matrices(a: Value, *sides: Value) -> list[Array]:
    arrays = [*map(Array.of, (a, *sides))]
    if current().options.backend not in (None, CPU) or not is_quick(*arrays):
        raise Unsupported("the library is faster for these matrices")
    if a.shape[-1] != a.shape[-2]:
        raise Unsupported("its matrix is not square")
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


@_solver("linalg_lu_factor_ex")
def _lu_factor(call: Call, a: Value, pivot: bool = True) -> tuple[Value, ...]:
    if not pivot:
        raise Unsupported("a CPU always pivots")
    return _factored(*_matrices(a))[1:]


@_solver("_linalg_solve_ex")
def _solve(call: Call, a: Value, b: Value, left: bool = True) -> tuple[Value, ...]:
    is_vector = b.ndim == 1 or tuple(b.shape) == tuple(a.shape[:-1])
    sides = b.reshape([*b.shape, 1]) if is_vector else b
    if not left or tuple(call.shape[: -1 if is_vector else -2]) != tuple(a.shape[:-2]):
        raise Unsupported("it solves from the right, or broadcasts its matrix")
    if _transposes(call, "_linalg_solve_ex"):
        raise Unsupported("this version of torch factors the transpose")
    solutions, *others = _factored(*_matrices(a, sides))
    return solutions.reshape(call.shape), *others


@_solver("linalg_inv_ex")
def _inverse(call: Call, a: Value) -> tuple[Value, Value]:
    (matrix,) = _matrices(a)
    inverse, _, _, info = _factored(matrix, identity(matrix))
    return inverse, info


def _signed_pivots(call: Call, name: str, a: Value) -> tuple[Array, Value, Value]:
    """The determinant's factors, and the LU factorization."""
    _, factors, pivots, _ = _factored(*_matrices(Array.of(a).mT.read_value() if _transposes(call, name) else a))
    diagonal, n = _diagonal(factors), a.shape[-1]
    has_moved = pivots.ne((Value.iota(n) + 1).broadcast_to(pivots.shape, [pivots.ndim - 1]))
    signed = Array.of(select(has_moved, -diagonal, diagonal))
    return signed, factors, pivots


@_solver("_linalg_det")
def _det(call: Call, a: Value) -> tuple[Value, ...]:
    signed, *factorization = _signed_pivots(call, "_linalg_det", a)
    return signed.prod(-1).read_value(), *factorization


@_solver("_linalg_slogdet")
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


@_solver("linalg_solve_triangular")
def _solve_triangular(
    call: Call, a: Value, b: Value, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    matrix, sides = _matrices(a, b)
    if left:
        return _substituted(matrix, sides, not upper, unitriangular).read_value()
    return _substituted(matrix.mT, sides.mT, upper, unitriangular).mT.read_value()


def _permutation(pivots: Value, is_inverse: bool) -> Value:
    """The order in which the swaps leave the rows."""
    pivots, n, count = pivots.cast(INT64), pivots.shape[-1], product(pivots.shape[:-1])
    is_valid = ((pivots >= 1) & (pivots <= Value.of_size(n))).reduce("and", range(pivots.ndim))
    checks.require(is_valid, lambda: RuntimeError("Pivots given to lu_solve must all be between 1 and LU.size(-2)"))
    swaps, order = Array.of(pivots.reshape([count, n]) - 1), Array.empty([count, n], INT64)
    order.write_value(Value.iota(n).broadcast_to([count, n], [1]))

    def swap(number: Size, step: Size) -> None:
        k = n - 1 - step if is_inverse else step
        one, other = (
            order.element_view([number, at]) for at in (k, as_size(swaps.element_view([number, k]).read_value()))
        )
        first, second = one.read_value(), other.read_value()
        one.write_value(second)
        other.write_value(first)

    fold(0, count, lambda number: fold(0, n, lambda step: swap(number, step)))
    return order.read_value().reshape(pivots.shape)


def _rows_in_order(x: Array, order: Value, batch: list[Size]) -> Array:
    shape = [*batch, *x.extents[-2:]]
    indices = [Value.iota(size).broadcast_to(shape, [axis]) for axis, size in enumerate(shape)]
    indices[-2] = Array.of(order)[..., None].broadcast_to(shape).read_value()
    return Array.of(x.broadcast_to(shape).read_value().gather(*indices))


@_solver("linalg_lu_solve")
def _lu_solve(call: Call, factors: Value, pivots: Value, b: Value, left: bool = True, **options: bool) -> Value:
    """X A = B is the adjoint of a system with the matrix on the left."""
    matrix, sides = _matrices(factors, b)
    is_adjoint, batch = options.get("adjoint", False) == left, list(call.shape[:-2])
    sides, order = sides if left else adjoint(sides), _permutation(pivots, is_inverse=is_adjoint)
    if is_adjoint:
        halfway = _substituted(adjoint(matrix), sides, is_lower=True)
        solution = _rows_in_order(_substituted(adjoint(matrix), halfway, is_lower=False, is_unit=True), order, batch)
    else:
        halfway = _substituted(matrix, _rows_in_order(sides, order, batch), is_lower=True, is_unit=True)
        solution = _substituted(matrix, halfway, is_lower=False)
    return (solution if left else adjoint(solution)).read_value()


@_solver("linalg_cholesky_ex")
def _cholesky(call: Call, a: Value, upper: bool = False) -> tuple[Value, Value]:
    (matrix,) = _matrices(a)
    factor = elimination.cholesky(matrix if upper else adjoint(matrix), is_checked=False)
    return factor if upper else adjoint(Array.of(factor)).read_value(), _info(~(_diagonal(factor).real > 0))


@_solver("cholesky_solve")
def _cholesky_solve(call: Call, b: Value, factor: Value, upper: bool = False) -> Value:
    matrix, sides = _matrices(factor, b)
    lower = adjoint(matrix) if upper else matrix
    return _substituted(adjoint(lower), _substituted(lower, sides, is_lower=True), is_lower=False).read_value()
