"""Solvers, LU, Cholesky and QR."""

import pytest
import torch
from eager import agrees, native
from torch import linalg

from stepwell.frontend.aten.backend import stats

DTYPES = pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=["real", "complex"])
SHAPES = pytest.mark.parametrize("shape", [(5, 3, 3), (19, 19)], ids=str)


def numbers(*shape, dtype=torch.float64):
    made = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))
    # A complex gradient starts with a fallback, for the lazy conjugates that it is given.
    return made.requires_grad_(not dtype.is_complex)


@DTYPES
@SHAPES
def test_solutions_inverses_and_determinants(shape, dtype):
    def function(a, b):
        solutions = linalg.solve_ex(a, b)[0], linalg.solve_ex(a.mT, b[..., 0])[0]
        return *solutions, linalg.inv_ex(a), linalg.det(a / 3), linalg.slogdet(a.mT)

    agrees(function, numbers(*shape, dtype=dtype), numbers(*shape[:-1], 2, dtype=dtype))


@DTYPES
@SHAPES
def test_cholesky_and_triangles(shape, dtype):
    def function(x, b):
        a = x @ x.mH + torch.eye(x.shape[-1])
        lower, upper = linalg.cholesky_ex(a)[0], linalg.cholesky_ex(a, upper=True)[0]
        from_right = linalg.solve_triangular(x / 9, b.mT, upper=False, left=False, unitriangular=True)
        return torch.cholesky_solve(b, lower), linalg.solve_triangular(upper, b, upper=True), from_right

    agrees(function, numbers(*shape, dtype=dtype), numbers(*shape[:-1], 2, dtype=dtype))


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize("adjoint", [True, False])
def test_the_factors_are_lapacks(left, adjoint):
    def function(a, b):
        factors, pivots, info = linalg.lu_factor_ex(a)
        return factors, pivots, info, linalg.lu_solve(factors, pivots, b, left=left, adjoint=adjoint)

    agrees(function, numbers(4, 4, dtype=torch.complex128), numbers(3, 4, 4, dtype=torch.complex128))


@pytest.mark.parametrize("shape", [(3, 6, 4), (5, 13)], ids=str)
def test_qr_and_lu_of_any_shape_are_lapacks(shape):
    def function(a):
        reflectors, scales = torch.geqrf(a)
        by_q = torch.ormqr(reflectors, scales, a, transpose=True)
        return linalg.qr(a), linalg.qr(a * 1e200, "complete")[0], reflectors, by_q, linalg.lu(a)

    a = numbers(*shape).detach()
    a[..., 1:, 0] = 0
    agrees(function, a)


def test_the_older_solvers():
    def function(x, b):
        return torch.cholesky_inverse(x.tril() + 4 * torch.eye(5)), torch.triangular_solve(b, x, transpose=True)[0]

    agrees(function, numbers(2, 5, 5).detach(), numbers(2, 5, 3).detach())


def test_info_names_the_step_that_fails():
    a = torch.tensor([[[2.0, 1], [1, 2]], [[1, 2], [2, 4]], [[0, 0], [0, 1]], [[1, 0], [0, -1]]])
    agrees(lambda a: (linalg.inv_ex(a)[1], linalg.cholesky_ex(a)[1], linalg.det(a), linalg.slogdet(a)), a)


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a)])
def test_a_singular_matrix_raises(function):
    compiled, graphs = native(lambda a: function(a * 4)), stats.graphs
    agrees(lambda a: function(a * 4), torch.eye(2), compiled=compiled)
    assert stats.graphs > graphs
    with pytest.raises(linalg.LinAlgError):
        compiled(torch.ones(2, 2))


def test_pivots_out_of_range_raise():
    with pytest.raises(RuntimeError, match="Pivots"):
        native(linalg.lu_solve)(torch.eye(2), torch.tensor([1, 3], dtype=torch.int32), torch.ones(2, 1))


def test_sizes_that_change():
    compiled = native(lambda a: linalg.inv_ex(a)[0], fallback=True, dynamic=True)
    for shape in [(4, 3, 3), (6, 12, 12), (2, 70, 70)]:
        agrees(lambda a: linalg.inv_ex(a)[0], numbers(*shape).detach(), compiled=compiled)
