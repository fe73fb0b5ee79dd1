"""The derivatives of solvers and decompositions, against finite differences."""

import numpy as np
import pytest
import scipy.linalg
from grad.differences import assert_close, slope, summed, uniform, weighted_sum

import stepwell as sw


def matrix(rows, columns, dtype=float):
    noise = uniform(rows, columns) + (1j * uniform(rows, columns, seed=1) if dtype is complex else 0)
    return noise / 2 + np.eye(rows, columns) * np.arange(2, 2 + columns)


def check(function, a, orders=2, dynamic=False):
    """Along one direction, as the matrices are large. A decomposition is a fallback, which `fullgraph` would refuse."""
    direction = matrix(*a.shape[-2:], complex if a.dtype.kind == "c" else float)[::-1] / 4
    along = summed(lambda t: function(a + t * direction + t * t * direction.real**2))
    for order in range(orders):
        derivative = sw.compile(sw.grad(along), dynamic=dynamic)
        assert_close(derivative(0.0), slope(along), f"order {order + 1}")
        along = derivative


def solved(a):
    return np.linalg.solve(a, a[0] ** 2), np.linalg.inv(a), np.linalg.det(a / 6), np.linalg.slogdet(a)[:]


def factored(a):
    square = a + a.conj().T + np.triu(a, 1)
    by_triangle = scipy.linalg.solve_triangular(a, a[0], 1, True)
    return np.linalg.cholesky(square), by_triangle, scipy.linalg.cho_solve(scipy.linalg.cho_factor(square), a[1])


@pytest.mark.parametrize("function", [solved, factored])
@pytest.mark.parametrize(("n", "dtype", "orders"), [(9, float, 2), (9, complex, 1), (2, complex, 1)])
def test_solvers(function, n, dtype, orders):
    check(function, matrix(n, n, dtype), orders)


@pytest.mark.parametrize(("dtype", "orders"), [(float, 2), (complex, 1)])
def test_eigenproblems(dtype, orders):
    check(lambda a: (np.linalg.eigh(a)[:], np.linalg.eigvalsh(a, "U")), matrix(3, 3, dtype), orders)


DECOMPOSITIONS = {
    "svd": lambda a: np.linalg.svd(a, full_matrices=False)[:],
    "qr": lambda a: np.linalg.qr(a)[:],
    "pinv": np.linalg.pinv,
}


@pytest.mark.parametrize("name", DECOMPOSITIONS)
@pytest.mark.parametrize(("shape", "dtype", "orders"), [((3, 2), float, 2), ((2, 3), complex, 1)])
def test_decompositions(name, shape, dtype, orders):
    check(DECOMPOSITIONS[name], matrix(*shape, dtype), orders)


def test_symbolic_sizes():
    check(lambda a: (np.linalg.inv(a), np.linalg.eigh(a)[:], np.linalg.qr(a)[:]), matrix(3, 3), orders=1, dynamic=True)


def test_least_squares():
    def f(a):
        fitted, residuals, _, singular_values = np.linalg.lstsq(a, a[:, 0] ** 2)
        return fitted, residuals, singular_values, scipy.linalg.svdvals(a.T), np.linalg.qr(a, "r")

    check(f, matrix(4, 3), orders=1)


def test_a_pseudoinverse_of_constant_rank():
    check(lambda a: np.linalg.pinv(np.outer(a[0], a[1] ** 2)), matrix(2, 3))


def test_exponentials_and_fits():
    check(lambda a: (scipy.linalg.expm(a - 3 * np.eye(4)), np.polyfit(a[0], a[1], 1)), matrix(4, 4), orders=1)


def test_repeated_eigenvalues_have_slopes_and_further_singular_vectors_have_none():
    gradient = sw.grad(lambda a: (np.linalg.eigh(a).eigenvalues ** 2).sum())(np.eye(3))
    assert_close(gradient, 2 * np.eye(3))
    a = matrix(3, 2)
    assert np.isfinite(sw.grad(lambda a: weighted_sum(np.linalg.svd(a).U[:, :2]))(a)).all()
    assert np.isnan(sw.grad(lambda a: weighted_sum(np.linalg.svd(a).U))(a)).all()


def test_a_stack_under_vmap():
    stack = np.stack([matrix(9, 9), matrix(9, 9).T])
    assert_close(sw.vmap(sw.grad(lambda a: np.linalg.slogdet(a)[1]))(stack), np.linalg.inv(stack).mT)
