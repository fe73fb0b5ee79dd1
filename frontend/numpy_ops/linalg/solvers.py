"""The solvers and decompositions of `np.linalg`. Each function here describes the `Problem` of a call."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...tracing import Array, Unsupported, checks, control, sizes
from ...tracing.host.callbacks import members
from ...tracing.value import Value
from ..argument_types import ArrayLike, Flag, Implementation, Scalar
from ..conversion import as_array
from ..table import call, implements
from . import elimination, perturbation
from .perturbation import Matrices, adjoint, constant, identity
from .problems import Problem, is_compiled, require_square, tracing


def _of_constant(function: Callable[..., Any], a: Array, **options: object) -> Any:
    """More of a decomposition than the program asked for, which its derivative needs."""
    return call(function, (constant(a).astype(np.result_type(a.dtype, np.float64)),), options)


def _inverse(a: Array) -> Array:
    """Of a constant. It is not finite if there is none."""
    if is_compiled(a):
        return Array.of(elimination.solve(constant(a), identity(a), is_checked=False))
    inverse: Array = _of_constant(np.linalg.inv, a)
    return inverse


def linear_system(a: Array, b: Array, solver: Callable[[Array, Array], Value] = elimination.solve) -> Problem:
    require_square(a)
    n, sides = a.extents[-1], b.with_axes([0, None]) if b.ndim == 1 else b
    checks.require_equal(sides.extents[-2], n, lambda: ValueError("the right-hand side does not match the matrix"))
    shape = [*checks.broadcast_shapes(a.extents[:-2], b.extents[:-2]), n, *b.extents[1:][-1:]]

    def formula(x: Matrices) -> list[Matrices]:
        found = perturbation.solution(a, sides, x[..., None] if b.ndim == 1 else x, _inverse(a))
        return [found[..., 0] if b.ndim == 1 else found]

    return Problem([shape], lambda: [solver(a, sides).reshape(shape)], formula)


def inv(a: Array) -> Problem:
    return replace(linear_system(a, identity(a)), formula=lambda x: [perturbation.solution(a, identity(a), x, x)])


def det(a: Array) -> Problem:
    def formula(value: Matrices) -> list[Matrices]:
        return [value * np.exp(perturbation.log_determinant(a, _inverse(a)))]

    require_square(a)
    return Problem([a.extents[:-2]], lambda: [elimination.det(a)], formula)


def _slogdet(a: Array) -> Problem:
    def formula(sign: Matrices, _: Matrices) -> list[Matrices]:
        logarithm = perturbation.log_determinant(a, _inverse(a))
        return [sign * np.exp(1j * logarithm.imag) if a.dtype.kind == "c" else None, logarithm.real]

    require_square(a)
    return Problem([a.extents[:-2]] * 2, lambda: elimination.slogdet(a), formula)


def cholesky(a: Array, /, *, upper: Flag = False) -> Problem:
    def flipped(x: Matrices) -> Matrices:
        return x if upper else adjoint(x)

    def formula(factor: Matrices) -> list[Matrices]:
        return [flipped(perturbation.cholesky(flipped(a), flipped(factor), _inverse(flipped(factor))))]

    require_square(a)
    return Problem([a.extents], lambda: [flipped(Array.of(elimination.cholesky(flipped(a)))).read_value()], formula)


def eigh(a: Array, UPLO: str = "L") -> Problem:
    return Problem([a.extents[:-1], a.extents], None, functools.partial(perturbation.eigh, a, UPLO.upper() == "L"))


def eigvalsh(a: Array, UPLO: str = "L") -> Problem:
    def formula(_: Matrices) -> list[Matrices]:
        return perturbation.eigh(a, UPLO.upper() == "L", *_of_constant(np.linalg.eigh, a, UPLO=UPLO))[:1]

    return Problem([a.extents[:-1]], None, formula)


def _singular_values(a: Array) -> Matrices:
    return perturbation.svd(a, *_of_constant(np.linalg.svd, a, full_matrices=False))[1]


def svd(a: Array, full_matrices: Flag = True, compute_uv: Flag = True, hermitian: Flag = False) -> Problem:
    *batch, m, n = a.extents
    k = sizes.minimum(m, n)
    if not compute_uv:
        return Problem([[*batch, k]], None, None if hermitian else lambda _: [_singular_values(a)])
    shapes = [[*batch, m, m if full_matrices else k], [*batch, k], [*batch, n if full_matrices else k, n]]
    return Problem(shapes, None, None if hermitian else functools.partial(perturbation.svd, a))


def qr(a: Array, mode: str = "reduced") -> Problem:
    def formula(*factors: Matrices) -> Sequence[Matrices]:
        q, r = _of_constant(np.linalg.qr, a) if mode == "r" else factors
        return perturbation.qr(a, q, r, _inverse)[-len(factors) :]

    *batch, m, n = a.extents
    k = sizes.minimum(m, n)
    cores = {"reduced": [[m, k], [k, n]], "complete": [[m, m], [m, n]], "r": [[k, n]], "raw": [[n, m], [k]]}
    if mode not in cores:
        raise Unsupported(f"qr with mode {mode!r}")
    return Problem([[*batch, *core] for core in cores[mode]], None, None if mode == "raw" else formula)


def pinv(a: Array, *cutoffs: object, **options: object) -> Problem:
    """With a cutoff of the user's, it is not the inverse of `a` that the formula assumes."""
    formula = None if cutoffs or options else lambda x: [perturbation.pinv(a, x)]
    return Problem([[*a.extents[:-2], a.extents[-1], a.extents[-2]]], None, formula)


def lstsq(a: Array, b: Array, rcond: Scalar | None = None) -> Problem:
    """NumPy returns residuals only at full rank, which this assumes."""

    def formula(*_: Matrices) -> list[Matrices]:
        inverse = _of_constant(np.linalg.pinv, a, rtol=None)
        return [*perturbation.lstsq(a, b, inverse, has_residuals), None, _singular_values(a)]

    (m, n), sides = a.extents, b.extents[1:]
    has_residuals = not sizes.decide_at_least(n, m)
    shapes = [[n, *sides], (sides or [1]) if has_residuals else [0], [], [sizes.minimum(m, n)]]
    return Problem(shapes, None, formula if rcond is None else None)


def _number(a: Array, *args: object, **kwargs: object) -> Problem:
    return Problem([a.extents[:-2]])


def _eigen(function: Callable[..., Any], count: int) -> Implementation:
    """Some versions of NumPy give real results if a real matrix has only real eigenvalues.

    Their dtype is then known only at run time.
    """

    def as_complex(a: np.ndarray) -> tuple[np.ndarray | bool, ...]:
        results = members(function(a))
        return *(np.array(x, np.result_type(x, np.complex64), order="C") for x in results), np.isrealobj(results[0])

    name = f"numpy.linalg.{function.__name__}"
    widened = tracing(name, as_complex, lambda a: Problem([*[a.extents[:-1], a.extents][:count], []]))

    def trace(a: ArrayLike) -> object:
        *results, is_real = widened(a)
        if np.isrealobj(np.linalg.eigvals(np.ones((1, 1), as_array(a).dtype))):
            wide = results
            results = control.branch(is_real, lambda: [Array.of(x.read_value().real) for x in wide], lambda: wide) or []
        return function(np.eye(1))._make(results) if len(results) > 1 else results[0]

    return trace


_PROBLEMS: dict[str, Callable[..., Problem]] = {
    **{
        each.__name__.lstrip("_"): each for each in (inv, det, _slogdet, cholesky, eigh, eigvalsh, svd, qr, pinv, lstsq)
    },
    **dict.fromkeys(("cond", "matrix_rank"), _number),
    "solve": linear_system,
    "svdvals": functools.partial(svd, compute_uv=False),
}

for _name, _describe in _PROBLEMS.items():
    _function = getattr(np.linalg, _name)
    implements(_function)(tracing(f"numpy.linalg.{_name}", _function, _describe, 1 + (_name in ("solve", "lstsq"))))
implements(np.linalg.eig)(_eigen(np.linalg.eig, 2))
implements(np.linalg.eigvals)(_eigen(np.linalg.eigvals, 1))
