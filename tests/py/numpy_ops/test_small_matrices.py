"""`solve`, `inv`, `det`, `slogdet` and `cholesky` of up to 8 rows are compiled."""

import numpy as np
import pytest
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
        assert (type(got), got.dtype, got.strides) == (type(want), want.dtype, want.strides)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * abs(want).max(), strict=True)
    assert compiled.stats.fallbacks == 0


def needs_pivoting(*shape):
    return RANDOM.permutation(RANDOM.random(shape) + 4 * np.eye(shape[-1]), axis=-2)


@pytest.fixture(scope="module")
def any_size():
    return sw.compile(general, dynamic=True)


def test_one_graph_serves_each_small_size_and_lapack_the_rest(any_size):
    for n in range(2, 9):
        assert_near(any_size, general, needs_pivoting(n, n), RANDOM.random(n))
    assert any_size.stats.graphs == 1
    large = sw.compile(lambda a: np.linalg.inv(a), dynamic=True)
    for n, fallbacks in ((8, 0), (9, 1)):
        assert_equal(large(np.eye(n) * 2), np.eye(n) / 2)
        assert large.stats.fallbacks == fallbacks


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


def test_gradients_are_those_of_matrix_calculus():
    def loss(a, b):
        return np.linalg.solve(a, b).sum() + np.linalg.det(a) + np.log(np.diag(np.linalg.cholesky(a @ a.T))).sum()

    a, b = needs_pivoting(3, 3), RANDOM.random(3)
    by_b, transposed = np.linalg.solve(a.T, np.ones(3)), np.linalg.inv(a).T
    by_a = (np.linalg.det(a) + 1) * transposed - np.outer(by_b, np.linalg.solve(a, b))
    assert_near(sw.compile(sw.grad(loss, (0, 1)), fullgraph=True), lambda a, b: (by_a, by_b), a, b)
