"""Decompositions and solvers. Except for small matrices the graph calls NumPy, so this file has only shape rules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, control, sizes
from ...tracing.host.callbacks import call_back, members
from ..argument_types import ArrayLike, Flag, Implementation, Scalar
from ..conversion import as_array
from ..fallbacks import sample_result
from ..table import implements
from .small_matrices import SOLVERS

Shapes: TypeAlias = Sequence[Sequence[Size]]


def _identity(array: Array) -> np.ndarray:
    return np.broadcast_to(np.eye(2) if array.ndim > 1 else 1.0, (2,) * array.ndim)


def _calling_numpy(
    name: str, function: Callable[..., Any], rule: Callable[..., Shapes], operands: int = 1
) -> Callable[..., Any]:
    """Makes the implementation of a `np.linalg` function.

    `rule(batch, rows, columns, *other_args)` gives the result shapes from the first operand's shape.
    """

    def trace(*args: Any, **kwargs: object) -> object:
        args = (*map(as_array, args[:operands]), *args[operands:])
        if len(args) < operands or args[0].ndim < 2:
            raise Unsupported(f"{name} needs a matrix as its first argument")
        sample = sample_result(function, args, kwargs, _identity)
        if name in SOLVERS and (compiled := SOLVERS[name](*args, **kwargs)) is not None:
            return compiled
        *batch, rows, columns = args[0].extents
        shapes = rule(batch, rows, columns, *args[1:], **kwargs)
        return call_back(f"numpy.linalg.{name}", function, args, kwargs, sample, shapes)

    return trace


def _solve(batch: list[Size], m: Size, n: Size, b: Array) -> Shapes:
    return [[*batch, n] if b.ndim == 1 else [*checks.broadcast_shapes(batch, b.extents[:-2]), n, b.extents[-1]]]


def _lstsq(batch: list[Size], m: Size, n: Size, b: Array, rcond: Scalar | None = None) -> Shapes:
    """NumPy returns residuals only at full rank, which this rule assumes."""
    sides = b.extents[1:]
    residuals = [0] if sizes.decide_at_least(n, m) else sides or [1]
    return [[n, *sides], residuals, [], [sizes.minimum(m, n)]]


def _svd(
    batch: list[Size], m: Size, n: Size, full_matrices: Flag = True, compute_uv: Flag = True, hermitian: Flag = False
) -> Shapes:
    k = sizes.minimum(m, n)
    if not compute_uv:
        return [[*batch, k]]
    return [[*batch, m, m if full_matrices else k], [*batch, k], [*batch, n if full_matrices else k, n]]


def _qr(batch: list[Size], m: Size, n: Size, mode: str = "reduced") -> Shapes:
    k = sizes.minimum(m, n)
    cores: dict[str, Shapes] = {
        "reduced": [[m, k], [k, n]],
        "complete": [[m, m], [m, n]],
        "r": [[k, n]],
        "raw": [[n, m], [k]],
    }
    if mode not in cores:
        raise Unsupported(f"qr with mode {mode!r}")
    return [[*batch, *core] for core in cores[mode]]


def _with_ranks(*ranks: int) -> Callable[..., Shapes]:
    """The shape rule of a function that returns, for each matrix, results of these ranks (0, 1 or 2)."""
    return lambda batch, m, n, *args, **kwargs: [[*batch, *[n, m][:rank]] for rank in ranks]


def _eigen(name: str, *ranks: int) -> Implementation:
    """Some versions of NumPy give real results if a real matrix has only real eigenvalues.

    Their dtype is then known only at run time.
    """
    function = getattr(np.linalg, name)

    def as_complex(a: np.ndarray) -> tuple[np.ndarray | bool, ...]:
        results = members(function(a))
        return *(np.array(x, np.result_type(x, np.complex64), order="C") for x in results), np.isrealobj(results[0])

    widened = _calling_numpy(name, as_complex, lambda *shape: [*_with_ranks(*ranks)(*shape), []])

    def trace(a: ArrayLike) -> object:
        *results, is_real = widened(a)
        if np.isrealobj(np.linalg.eigvals(np.ones((1, 1), as_array(a).dtype))):
            wide = results
            results = control.branch(is_real, lambda: [Array.of(x.read_value().real) for x in wide], lambda: wide) or []
        return function(np.eye(1))._make(results) if len(results) > 1 else results[0]

    return trace


_RULES: dict[str, Callable[..., Shapes]] = {
    **dict.fromkeys(("inv", "pinv", "cholesky", "matrix_power"), _with_ranks(2)),
    **dict.fromkeys(("det", "cond", "matrix_rank"), _with_ranks(0)),
    "slogdet": _with_ranks(0, 0),
    "eigvalsh": _with_ranks(1),
    "eigh": _with_ranks(1, 2),
    "svd": _svd,
    "svdvals": functools.partial(_svd, compute_uv=False),
    "qr": _qr,
    "solve": _solve,
    "lstsq": _lstsq,
}

for _name, _rule in _RULES.items():
    _function = getattr(np.linalg, _name)
    implements(_function)(_calling_numpy(_name, _function, _rule, operands=2 if _rule in (_solve, _lstsq) else 1))
implements(np.linalg.eig)(_eigen("eig", 1, 2))
implements(np.linalg.eigvals)(_eigen("eigvals", 1))
