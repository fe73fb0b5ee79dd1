import traceback

import numpy as np
import pytest
import scipy.special
from promise import assert_equal, assert_same_call

import stepwell as sw


def matrix(rows, columns=None):
    return np.random.default_rng(0).random((rows, columns or rows)) + 2 * np.eye(rows, columns)


def assert_one_graph(compiled, fallbacks):
    assert (compiled.stats.graphs, compiled.stats.breaks, compiled.stats.fallbacks) == (1, 0, fallbacks)


@pytest.fixture
def no_side_exit(monkeypatch):
    """A wrong prediction would still give the right result, by Python."""
    monkeypatch.setattr(
        "stepwell.frontend.execution.session.Session.count_exit", lambda *_: pytest.fail("mispredicted")
    )


def test_linear_algebra_at_any_size(no_side_exit):
    def f(a, tall):
        square = np.linalg.solve(a, a[0] + 1), np.linalg.inv(a.T), np.linalg.slogdet(a), np.linalg.eigh(a).eigenvalues
        return (
            square,
            np.linalg.svd(tall, full_matrices=False),
            np.linalg.qr(tall),
            np.linalg.lstsq(tall, tall[:, 0] + 1),
        )

    compiled = sw.compile(f, dynamic=True)
    for n in (65, 70):
        assert_same_call(compiled, f, matrix(n), matrix(n + 4, n - 1))
    assert_one_graph(compiled, 7)


def test_eigenvalues_are_real_or_complex_as_the_data_has_it(no_side_exit):
    def f(a):
        return np.linalg.eig(a), np.linalg.eigvals(a) * 2

    compiled = sw.compile(f)
    for a in ([[2.0, 1], [1, 3]], [[1.0, -1], [1, 1]]):
        assert_same_call(compiled, f, np.array(a))
    assert_one_graph(compiled, 2)


def test_draws_come_in_order_inside_a_loop(no_side_exit):
    def f(x, rng, steps):
        total = 0
        for _ in range(steps):
            x += rng.normal(0, 2, x.shape)
            if rng.random() < 0.5:
                total = total + x[rng.integers(len(x))]
        rng.shuffle(x[1:])
        return total, rng.choice(x, 2)

    compiled, ours, theirs = sw.compile(f), np.random.default_rng(1), np.random.default_rng(1)
    for _ in range(2):
        x, y = np.zeros(5), np.zeros(5)
        assert_equal((compiled(x, ours, 100), x), (f(y, theirs, 100), y))
    assert ours.random() == theirs.random()
    assert_one_graph(compiled, 5)


def test_legacy_draws(no_side_exit):
    def f(x, state):
        np.random.seed(4)
        return x + np.random.randn(3), np.random.randint(9), np.random.permutation(4), state.poisson(x), state.rand()

    compiled = sw.compile(f)
    assert_equal(compiled(np.ones(3), np.random.RandomState(0)), f(np.ones(3), np.random.RandomState(0)))
    assert_one_graph(compiled, 6)


def test_an_error_keeps_its_type_its_line_and_earlier_writes():
    def f(a):
        a *= 0
        inverse = np.linalg.inv(a)
        a += 1
        return inverse

    a = matrix(65)
    with pytest.raises(np.linalg.LinAlgError) as raised:
        sw.compile(f)(a)
    assert "np.linalg.inv(a)" in traceback.extract_tb(raised.tb)[-1].line
    assert not a.any()


def test_a_side_exit_repeats_no_write_or_draw():
    def f(a, rng):
        a[0] += rng.random()
        try:
            return np.linalg.cholesky(a - 9)
        except np.linalg.LinAlgError:
            return rng.random(2)

    ours, theirs = (matrix(9), np.random.default_rng(0)), (matrix(9), np.random.default_rng(0))
    assert_equal((sw.compile(f)(*ours), ours[0]), (f(*theirs), theirs[0]))


def test_a_result_of_another_shape_is_left_to_python():
    def f(a, b):
        return np.linalg.lstsq(a, b)

    assert_same_call(sw.compile(f), f, np.ones((4, 2)), np.arange(4.0), may_exit=True)


def test_other_keywords_and_functions_fall_back(no_side_exit):
    def f(x):
        return np.quantile(x, 0.3, axis=0, method="hazen"), np.sort(x + 1j), np.ediff1d(x[0]), scipy.special.gamma(x)

    compiled = sw.compile(f, dynamic=True)
    for shape in ((3, 5), (6, 4)):
        assert_same_call(compiled, f, matrix(*shape))
    assert_one_graph(compiled, 4)


@pytest.mark.parametrize("f", [lambda x: np.linalg.pinv(x), lambda x: x + np.random.rand(), lambda x: np.sort(x + 1j)])
def test_fullgraph_refuses_a_fallback(f):
    with pytest.raises(sw.GraphBreakError):
        sw.compile(f, fullgraph=True)(matrix(2))


def test_a_result_that_is_its_argument_stays_so():
    def f(a, n):
        return np.linalg.matrix_power(a, n)

    compiled = sw.compile(f, dynamic=True)
    for n in (3, 1):
        assert_same_call(compiled, f, matrix(3), n, may_exit=n == 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("polynomial", [np.poly1d([1.0, 2.0]), np.polynomial.Polynomial([1.0, 2.0])])
def test_a_callable_of_numpys_that_has_no_hash(polynomial):
    def f(x):
        return polynomial(x) + 1

    assert_same_call(sw.compile(f), f, matrix(2))
