"""The solvers and decompositions of `scipy.linalg`, as the problems of `solvers.py`. Other options go to SciPy."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...tracing import Array, Unsupported, checks
from ...tracing.value import Value
from ..argument_types import ArrayLike, Flag, Implementation
from ..conversion import as_array
from ..table import RESOLVERS
from . import elimination, perturbation, solvers
from .perturbation import Matrices, adjoint
from .problems import Problem, require_square, tracing

_TRANSPOSES: dict[object, Callable[[Matrices], Matrices]] = {
    **dict.fromkeys((0, "N"), lambda a: a),
    **dict.fromkeys((1, "T"), lambda a: a.mT),
    **dict.fromkeys((2, "C"), adjoint),
}


def _checking(describe: Callable[..., Problem], count: int) -> Callable[..., Problem]:
    """Adds the keyword `check_finite`."""

    def checked(*args: Any, check_finite: Flag = True, **kwargs: object) -> Problem:
        def compute() -> Any:
            for operand in args[:count] if check_finite else ():
                is_finite = np.isfinite(operand).all().read_value()
                checks.require(is_finite, lambda: ValueError("array must not contain infs or NaNs"))
            return problem.compute and problem.compute()

        try:
            problem = describe(*args, **kwargs)
        except TypeError:
            raise Unsupported("this option of a solver of SciPy's is not compiled") from None
        return replace(problem, compute=problem.compute and compute)

    return checked


def _by_factor(upper: Array, b: Array) -> Value:
    return elimination.solve_triangular(upper, Array.of(elimination.solve_triangular(adjoint(upper), b, True)), False)


def _solve(a: Array, b: Array, *, assume_a: str | None = None, lower: Flag = False) -> Problem:
    if assume_a in (None, "gen", "general"):
        return solvers.linear_system(a, b)
    if assume_a not in ("pos", "positive definite"):
        raise Unsupported(f"solve with assume_a={assume_a!r} is not compiled")
    whole = perturbation.hermitian(a, bool(lower))
    return solvers.linear_system(whole, b, lambda a, b: _by_factor(Array.of(elimination.cholesky(a)), b))


def _solve_triangular(
    a: Matrices, b: Array, trans: Any = 0, lower: Flag = False, unit_diagonal: Flag = False
) -> Problem:
    triangle = np.tril(a, -bool(unit_diagonal)) if lower else np.triu(a, bool(unit_diagonal) * 1)
    triangle = _TRANSPOSES[trans](triangle + perturbation.identity(a) if unit_diagonal else triangle)
    is_lower = bool(lower) == (trans in (0, "N"))
    return solvers.linear_system(triangle, b, lambda a, b: elimination.solve_triangular(a, b, is_lower))


def _cho_solve(factor: Matrices, b: Array, lower: Flag) -> Problem:
    upper = np.triu(adjoint(factor) if lower else factor)
    return solvers.linear_system(adjoint(upper) @ upper, b, lambda _, b: _by_factor(upper, b))


def _cholesky(a: Array, lower: Flag = False) -> Problem:
    return solvers.cholesky(a, upper=not lower)


def _cho_factor(a: Matrices, lower: Flag = False) -> Problem:
    """In some versions of SciPy, the other triangle keeps what `a` has there."""
    problem: Any = _cholesky(a, lower)
    if not sys.modules["scipy.linalg"].cho_factor(1 + np.eye(2))[0].all():
        return _cholesky(a, lower)
    rest = np.triu(a, 1) if lower else np.tril(a, -1)
    return Problem(
        problem.shapes,
        lambda: [(Array.of(problem.compute()[0]) + rest).read_value()],
        lambda factor: [problem.formula(np.tril(factor) if lower else np.triu(factor))[0] + rest],
    )


def _expm(a: Array) -> Problem:
    require_square(a)
    return Problem([a.extents], None, lambda _: [perturbation.expm(a.astype(np.result_type(a.dtype, np.float64)))])


def _eigh(a: Array, *, lower: Flag = True, eigvals_only: Flag = False) -> Problem:
    return (solvers.eigvalsh if eigvals_only else solvers.eigh)(a, "L" if lower else "U")


def _qr(a: Array, *, mode: str = "full") -> Problem:
    if mode not in ("full", "economic"):
        raise Unsupported(f"qr with mode {mode!r} is not compiled")
    return solvers.qr(a, "complete" if mode == "full" else "reduced")


_PROBLEMS: dict[str, Callable[..., Problem]] = {
    **{each.__name__[1:]: each for each in (_solve, _solve_triangular, _cholesky, _expm, _eigh, _qr)},
    "inv": solvers.inv,
    "det": solvers.det,
    "eigvalsh": functools.partial(_eigh, eigvals_only=True),
    "svd": lambda a, full_matrices=True, compute_uv=True: solvers.svd(a, full_matrices, compute_uv),
    "svdvals": lambda a: solvers.svd(a, compute_uv=False),
    "pinv": lambda a: solvers.pinv(a),
}


@functools.cache
def _by_identity() -> dict[int, Implementation]:
    scipy = sys.modules["scipy.linalg"]

    def implementation(name: str, describe: Callable[..., Problem], function: Any = None) -> Implementation:
        count = 1 + ("solve" in name)
        return tracing(f"scipy.linalg.{name}", function or getattr(scipy, name), _checking(describe, count), count)

    # These two pass on the flag `lower`, which must stay a constant.
    factor = implementation("cho_factor", _cho_factor, lambda *args, **options: scipy.cho_factor(*args, **options)[0])
    solve = implementation(
        "cho_solve", _cho_solve, lambda c, b, low, **options: scipy.cho_solve((c, low), b, **options)
    )

    def cho_factor(a: ArrayLike, lower: Flag = False, *, check_finite: Flag = True) -> object:
        if as_array(a).ndim != 2:
            raise Unsupported("cho_factor of a stack is not compiled")
        return factor(a, lower, check_finite=check_finite), lower

    def cho_solve(c_and_lower: tuple[ArrayLike, Flag], b: ArrayLike, *, check_finite: Flag = True) -> object:
        return solve(c_and_lower[0], b, bool(c_and_lower[1]), check_finite=check_finite)

    found = {name: implementation(name, describe) for name, describe in _PROBLEMS.items()}
    found |= {"cho_factor": cho_factor, "cho_solve": cho_solve}
    return {id(getattr(scipy, name)): each for name, each in found.items()}


def _resolve(function: object) -> Implementation | None:
    return _by_identity().get(id(function)) if hasattr(sys.modules.get("scipy.linalg"), "__all__") else None


RESOLVERS.append(_resolve)
