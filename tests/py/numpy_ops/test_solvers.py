"""The compiled solvers and factorizations, and the functions that are composed of them."""

import numpy as np
import pytest
import scipy.linalg
from layouts import memory_order
from optree import tree_leaves
from promise import assert_equal, assert_same_call

import stepwell as sw

RANDOM = np.random.default_rng(0)
SINGULAR = [[[0, 0], [0, 1]], [[3, 6], [1, 2]], [[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[0.1, 0.3], [0.3, 0.9]]]


def general(a, b):
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.slogdet(a)


def factors(a):
    return np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)


def assert_near(compiled, function, *args, tolerance=1e-13):
    """Two stable solvers agree in norm, not in each element."""
    for got, want in zip(tree_leaves(compiled(*args)), tree_leaves(function(*args)), strict=True):
        assert (type(got), got.dtype, memory_order(got)) == (type(want), want.dtype, memory_order(want))
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * abs(want).max(initial=0), strict=True)
    assert compiled.stats.fallbacks == 0


def needs_pivoting(*shape):
    return RANDOM.permutation(RANDOM.random(shape) + 4 * np.eye(shape[-1]), axis=-2)


@pytest.fixture(scope="module")
def any_size():
    return sw.compile(general, dynamic=True)


def test_one_graph_serves_each_small_size_and_lapack_the_large(any_size):
    for n in range(2, 9):
        assert_near(any_size, general, needs_pivoting(n, n), RANDOM.random(n))
    assert any_size.stats.graphs == 1
    large = sw.compile(lambda a: np.linalg.inv(a), dynamic=True)
    for n, fallbacks in ((8, 0), (9, 0), (64, 0), (65, 1)):
        assert_equal(large(np.eye(n) * 2), np.eye(n) / 2)
        assert large.stats.fallbacks == fallbacks


@pytest.mark.parametrize(
    ("n", "dtype"), [(0, float), (3, complex), (21, float), (19, complex), (70, float), (67, complex)]
)
def test_each_size_and_kind(n, dtype):
    def f(a, b, square):
        return general(a, b), factors(square)

    a = needs_pivoting(2, n, n) * (np.exp(1j * RANDOM.random((n, n))) if dtype is complex else 1)
    square = a @ a.conj().mT + np.triu(RANDOM.random((n, n)), 1) / 9
    assert_near(compiled := sw.compile(f, fullgraph=True), f, a, RANDOM.random((n, 3)), square, tolerance=1e-12)
    assert not compiled.lower.__self__.side_exits


@pytest.mark.parametrize("n", [12, 70])
def test_larger_singular_and_unbounded_matrices_fare_as_in_numpy(n):
    compiled, a = sw.compile(general, fullgraph=True), needs_pivoting(n, n)
    for place, value in [(np.s_[3], a[5]), (np.s_[:, -1], 0), (np.s_[0, -1], np.nan), (np.s_[-1, 0], np.inf)]:
        spoiled = a.copy()
        spoiled[place] = value
        assert_same_call(compiled, general, spoiled, np.ones(n), may_exit=True)


def scipys(a, square, b):
    solved = scipy.linalg.solve(a, b), scipy.linalg.solve(square, b, assume_a="pos", lower=True), scipy.linalg.inv(a)
    by_triangle = (
        scipy.linalg.solve_triangular(square, b, lower=True),
        scipy.linalg.solve_triangular(square / 99, b, "C", unit_diagonal=True, check_finite=False),
    )
    factor = scipy.linalg.cho_factor(square)
    return solved, by_triangle, factor[0], scipy.linalg.cho_solve(factor, b), scipy.linalg.cholesky(square, True)


@pytest.mark.parametrize(("shape", "dtype"), [((3,), complex), ((11, 2), float)])
def test_scipys_names(shape, dtype):
    n = shape[0]
    a = needs_pivoting(n, n) * (np.exp(1j * RANDOM.random((n, n))) if dtype is complex else 1)
    square, b = (a @ a.conj().T + np.triu(RANDOM.random((n, n)), 1) / 9), RANDOM.random(shape)
    assert_near(compiled := sw.compile(scipys, fullgraph=True), scipys, a, square, b)
    for arguments in [(a, square, b * np.nan), (a * 0, square, b), (a, -square, b)]:
        assert_same_call(compiled, scipys, *arguments, may_exit=True)


def test_scipy_takes_the_options_that_are_not_compiled():
    def f(a, b):
        for _ in range(100):
            b = scipy.linalg.solve(a, b, transposed=True) + scipy.linalg.det(a)
        return b

    compiled, a = sw.compile(f), needs_pivoting(3, 3)
    np.testing.assert_allclose(compiled(a, np.ones(3)), f(a, np.ones(3)), rtol=1e-13)
    assert (compiled.stats.breaks, compiled.stats.fallbacks) == (0, 1)


def test_compositions():
    def f(a, counts, tall, x):
        powers = [np.linalg.matrix_power(each, n) for each, n in [(a, -2), (a.T, 0), (counts, 5), (counts, 1)]]
        chains = np.linalg.multi_dot([tall, a, tall.T, tall]), np.linalg.multi_dot([x, a, a, x])
        tensors = np.linalg.tensorinv(a.reshape(2, 2, 4)), np.linalg.tensorsolve(a.reshape(4, 2, 2), x)
        small = np.linalg.outer(x, x), np.linalg.trace(a, offset=1), np.linalg.cross(x[1:], a[:, 1:])
        return powers, chains, tensors, small, np.vander(x), np.vander(counts[0], 3, True)

    arguments = (
        needs_pivoting(4, 4),
        np.arange(4, dtype=np.int32).reshape(2, 2),
        RANDOM.random((9, 4)),
        RANDOM.random(4),
    )
    assert_near(sw.compile(f, fullgraph=True), f, *arguments)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")
def test_polynomial_fits():
    def f(x, y):
        return np.polyfit(x[y > 0], y[y > 0], 3), np.polyfit(np.arange(len(y)), y, 1, w=x)

    compiled, x = sw.compile(f, fullgraph=True), RANDOM.random(200)
    assert_near(compiled, f, x, np.cos(3 * x), tolerance=1e-12)
    assert not compiled.lower.__self__.side_exits
    for spoiled in [(x + 1e6, x), (x.round(), x), (x, -x), (x * np.nan, x)]:
        np.testing.assert_equal(*(outcome(each, *spoiled) for each in (compiled, f)))


def outcome(function, *args):
    try:
        return function(*args)
    except (TypeError, np.linalg.LinAlgError) as error:
        return type(error)


def test_residuals_are_as_small_as_lapacks(any_size):
    hilbert, b = 1 / (np.arange(8) + np.arange(8)[:, None] + 1), np.ones(8)
    x = any_size(hilbert, b)[0]
    assert abs(hilbert @ x - b).max() < np.finfo(float).eps * abs(x).max() and not any_size.stats.fallbacks


@pytest.mark.parametrize(
    "a", [*SINGULAR, [[1, np.nan], [0, 1]], [[np.inf, 1], [1, 1]], np.diag([1e200, 1e200, 1e-300])]
)
def test_singular_and_unbounded_matrices_fare_as_in_numpy(any_size, a):
    assert_same_call(any_size, general, np.array(a, float), np.ones(len(a)), may_exit=True)


def test_batches_broadcast_and_keep_dtype_and_order():
    a = np.asfortranarray(needs_pivoting(2, 4, 3, 3), np.float32)
    assert_near(sw.compile(general, fullgraph=True), general, a, RANDOM.integers(9, size=(4, 3, 2)), tolerance=2e-7)


def test_cholesky_reads_one_triangle():
    compiled, a = sw.compile(factors, fullgraph=True), RANDOM.random((2, 4, 4)) + 4 * np.eye(4)
    assert_near(compiled, factors, a)
    for spoiled in (-a, np.ones_like(a), a * np.nan):
        assert_same_call(compiled, factors, spoiled, may_exit=True)


def test_a_saved_program_solves_and_raises(tmp_path):
    def newton(x, scale):
        for _ in range(20):
            x = x - np.linalg.solve(np.diag(2 * x) * scale, x * x - 2)
        return x

    sw.export(newton, (np.ones(2), np.ones(2))).save(tmp_path / "newton.swp")
    loaded = sw.load(tmp_path / "newton.swp")
    assert_equal(loaded(np.ones(2), np.ones(2)), np.full(2, 2**0.5))
    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
        loaded(np.ones(2), np.zeros(2))


def test_a_saved_program_solves_any_size(tmp_path):
    def f(a, b):
        return np.linalg.solve(a, b), np.linalg.det(a)

    n = sw.Dim("n")
    sw.export(f, (np.eye(5), np.ones(5)), dynamic_shapes=({0: n, 1: n}, {0: n})).save(tmp_path / "solve.swp")
    loaded = sw.load(tmp_path / "solve.swp")
    for size in (1, 32, 75):
        a, b = needs_pivoting(size, size), RANDOM.random(size)
        for got, want in zip(loaded(a, b), f(a, b), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-12 * abs(want).max())


def test_gradients_are_those_of_matrix_calculus():
    def loss(a, b):
        return np.linalg.solve(a, b).sum() + np.linalg.det(a) + np.log(np.diag(np.linalg.cholesky(a @ a.T))).sum()

    a, b = needs_pivoting(3, 3), RANDOM.random(3)
    by_b, transposed = np.linalg.solve(a.T, np.ones(3)), np.linalg.inv(a).T
    by_a = (np.linalg.det(a) + 1) * transposed - np.outer(by_b, np.linalg.solve(a, b))
    assert_near(sw.compile(sw.grad(loss, (0, 1)), fullgraph=True), lambda a, b: (by_a, by_b), a, b)
