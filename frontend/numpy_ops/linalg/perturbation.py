"""The formulas that `grad` differentiates in place of a solver or a decomposition, in NumPy on traced arrays.

Each starts from the results, which are constants, and adds what a change `delta` of the operand would add. That change
is zero, but has the operand's derivatives. Every round of a fixed-point iteration makes one more order exact.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ... import transform_stack
from ...tracing import Array, control, sizes
from ..table import call
from ..ufunc.kernels import stop_gradient

# A traced array. NumPy's stubs do not take those.
Matrices: TypeAlias = Any

# The terms of the exponential series, for a matrix with a norm of at most a half.
_SERIES_TERMS = 16


def _orders() -> range:
    return range(sum(each.kind == "grad" for each in transform_stack.active()))


def constant(x: Array) -> Array:
    return Array.of(stop_gradient(x.read_value()))


def _change(x: Matrices) -> Matrices:
    return x - constant(x)


def adjoint(x: Matrices) -> Matrices:
    return np.conjugate(x.mT) if x.dtype.kind == "c" else x.mT


def identity(like: Matrices) -> Matrices:
    return Array.of(_is_diagonal(like).read_value().cast(like.dtype))


def _is_diagonal(like: Matrices) -> Matrices:
    return call(np.eye, (like.shape[-1],), {"dtype": bool})


def _diagonal(x: Matrices) -> Matrices:
    return np.diagonal(x, 0, -2, -1)


def hermitian(a: Matrices, is_lower: bool) -> Matrices:
    """The matrix that one triangle of `a` stands for."""
    side = np.tril(a, -1) if is_lower else np.triu(a, 1)
    return np.where(_is_diagonal(a), a.real, side + adjoint(side))


def solution(a: Matrices, b: Matrices, x: Matrices, inverse: Matrices) -> Matrices:
    found = x
    for _ in _orders():
        found = x + inverse @ (_change(b) - _change(a) @ found)
    return found


def log_determinant(a: Matrices, inverse: Matrices) -> Matrices:
    """Up to a constant."""
    total, power = 0, inverse
    for order in _orders():
        total += (power * _change(a).mT).sum((-2, -1)) * ((-1) ** order / (order + 1))
        power = power @ _change(a) @ inverse
    return total


def _root_change(change: Matrices) -> Matrices:
    """The upper triangular Y, with a real diagonal, for which `I + Y` is the Cholesky factor of `I + change`."""
    rest = change
    for _ in _orders():
        found = np.where(_is_diagonal(change), rest.real / 2, np.triu(rest))
        rest = change - adjoint(found) @ found
    return found


def cholesky(a: Matrices, upper: Matrices, upper_inverse: Matrices) -> Matrices:
    change = adjoint(upper_inverse) @ _change(hermitian(a, is_lower=False)) @ upper_inverse
    return upper + _root_change(change) @ upper


def _eigen_changes(values: Matrices, change: Matrices) -> tuple[Matrices, Matrices]:
    """Rayleigh and Schrödinger's series for `diag(values) + change`: the shift of the values, and the vectors."""
    is_diagonal = _is_diagonal(change)
    gaps, mixed = np.where(is_diagonal, 1, values[..., None, :] - values[..., None]), change
    mixing: Matrices = 0
    for _ in _orders():
        shifts = _diagonal(mixed)
        mixing = np.where(is_diagonal, 0, (mixed - mixing * shifts[..., None, :]) / gaps)
        mixed = change + change @ mixing
    squares = 1 + (mixing * np.conjugate(mixing)).real.sum(-2, keepdims=True)
    return shifts.real, np.where(is_diagonal, 1, mixing) / np.sqrt(squares)


def _phases(vectors: Matrices, row: int) -> Matrices:
    """The factors that keep this row of complex eigenvectors real, as it is in LAPACK's."""
    if vectors.dtype.kind != "c":
        return 1
    entries = vectors[..., row, None, :]
    ratios = np.where(constant(entries) == 0, 1, entries / constant(entries))
    return np.conjugate(ratios) / abs(ratios)


def eigh(a: Matrices, is_lower: bool, values: Matrices, vectors: Matrices) -> list[Matrices]:
    shifts, mixing = _eigen_changes(values, adjoint(vectors) @ _change(hermitian(a, is_lower)) @ vectors)
    moved = vectors @ mixing
    return [values + shifts, moved * _phases(moved, 0 if is_lower else -1)]


def _is_tall(a: Matrices) -> bool:
    return bool(sizes.decide_at_least(*a.extents[-2:]))


def _with_undefined_columns(defined: Matrices, a: Matrices, like: Matrices) -> Matrices:
    """Any basis of what remains would do for the further columns of `like`, so their derivatives are NaN."""
    if sizes.decide_equal(defined.extents[-1], like.extents[-1]):
        return defined
    undefined = like[..., defined.shape[-1] :] * np.exp(a.real.sum((-2, -1), keepdims=True) * np.nan)
    return np.concatenate([defined, undefined], -1)


def svd(a: Matrices, u: Matrices, s: Matrices, vh: Matrices) -> list[Matrices]:
    if not _is_tall(a):
        v, s, uh = svd(adjoint(a), adjoint(vh), s, adjoint(u))
        return [adjoint(uh), s, adjoint(v)]
    # The eigenproblem of the matrix's adjoint times itself, scaled so that no square overflows.
    scale = np.where(s[..., :1] > 0, s[..., :1], 1)
    image, step = u[..., : s.shape[-1]] * (s / scale)[..., None, :], _change(a) @ adjoint(vh) / scale[..., None]
    overlap = adjoint(image) @ step
    shifts, mixing = _eigen_changes((s / scale) ** 2, overlap + adjoint(overlap) + adjoint(step) @ step)
    lengths = np.sqrt((s / scale) ** 2 + shifts)
    mixing = mixing * _phases(adjoint(vh) @ mixing, 0)
    left = _with_undefined_columns((image + step) @ mixing / lengths[..., None, :], a, u)
    return [left, lengths * scale, adjoint(mixing) @ vh]


def qr(a: Matrices, q: Matrices, r: Matrices, invert_upper: Callable[[Array], Array]) -> list[Matrices]:
    k = a.shape[-1] if _is_tall(a) else a.shape[-2]
    basis, step = q[..., :k], _change(a[..., :k]) @ invert_upper(r[..., :k, :k])
    overlap, found = adjoint(basis) @ step, basis
    stretch = _root_change(overlap + adjoint(overlap) + adjoint(step) @ step)
    for _ in _orders():
        found = basis + step - found @ stretch
    triangle = np.triu(adjoint(found) @ a)
    return [_with_undefined_columns(found, a, q), np.concatenate([triangle, r[..., k:, :]], -2)]


def pinv(a: Matrices, inverse: Matrices) -> Matrices:
    """Exact for changes that keep the rank."""
    if not _is_tall(a):
        return adjoint(pinv(adjoint(a), adjoint(inverse)))
    delta, found = _change(a), inverse
    for _ in _orders():
        outside = adjoint(delta) @ adjoint(found) @ found
        residual = adjoint(delta) - adjoint(delta) @ a @ found
        found = inverse - inverse @ delta @ found + inverse @ adjoint(inverse) @ residual
        found = found + outside - inverse @ constant(a) @ outside
    return found


def lstsq(a: Matrices, b: Matrices, inverse: Matrices, has_residuals: bool) -> Sequence[Matrices]:
    x = pinv(a, inverse) @ b
    misfit = b - a @ x
    return x, np.atleast_1d((misfit * np.conjugate(misfit)).real.sum(0)) if has_residuals else None


def expm(a: Matrices) -> Matrices:
    """Scaling and squaring. This formula does not start from the result."""
    halvings = np.clip(np.frexp(abs(constant(a)).sum(-1).max(initial=0))[1] + 1, 0, 1100)
    small, one = a * 0.5**halvings, np.broadcast_to(identity(a), a.shape).copy()
    found = control.counted_loop(
        _SERIES_TERMS, 0, -1, [one], lambda k, last: (True, [identity(a) + small @ last[0] / k])
    )
    return control.counted_loop(0, halvings, 1, found, lambda _, last: (True, [last[0] @ last[0]]))[0]
