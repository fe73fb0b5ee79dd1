"""A call into NumPy or SciPy that cannot be captured is made from the loop, which stays in the graph."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial
import scipy.stats
from capture.harness import agree, counts, whole

import stepwell as sw

SIZE = 12
GRID = np.linspace(0, 1, SIZE)
MATRIX = scipy.sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(SIZE, SIZE)).tocsc()
BANDS = MATRIX.todia()
FACTORS = scipy.sparse.linalg.splu(MATRIX)
SOLVE = scipy.sparse.linalg.factorized(MATRIX)
SPLINE = scipy.interpolate.CubicSpline(GRID, GRID**2)
TREE = scipy.spatial.cKDTree(GRID[:, None])
GAMMA = scipy.stats.gamma(2.0)


def unpacked(x):
    r, p = scipy.stats.pearsonr(x, GRID)
    return x * r + p


def checked(x):
    np.testing.assert_allclose(x, x + 1e-12, atol=1e-9)
    return x


CALLS = {
    "a C object's method": lambda x: FACTORS.solve(x),
    "a bound method": lambda x: SOLVE(x),
    "a sparse product": lambda x: BANDS @ x,
    "dot": lambda x: BANDS.dot(x),
    "spsolve": lambda x: scipy.sparse.linalg.spsolve(MATRIX, x),
    "an interpolator": lambda x: SPLINE(x),
    "a tree": lambda x: x + TREE.query(x[:, None])[0],
    "a frozen distribution": lambda x: GAMMA.cdf(x),
    "a distribution": lambda x: scipy.stats.t.pdf(x, 3),
    "a result object": lambda x: x * scipy.stats.pearsonr(x, GRID).statistic,
    "an unpacked result": unpacked,
    "a filter": lambda x: scipy.signal.lfilter([0.5, 0.5], [1.0, -0.1], x),
    "ndimage": lambda x: scipy.ndimage.gaussian_filter(x, 1.5, mode="wrap"),
    "a matrix function": lambda x: scipy.linalg.expm(np.outer(x, x) / 50)[0],
    "a Toeplitz solver": lambda x: scipy.linalg.solve_toeplitz(np.exp(-9 * GRID), x),
    "a test": checked,
}


def looping(call):
    def run(x):
        for _ in range(40):
            x = np.tanh(call(x)) + GRID[::-1] ** 2
        return x

    return run


@pytest.mark.parametrize("name", CALLS)
def test_the_loop_stays_in_the_graph(name):
    function = looping(CALLS[name])
    compiled = sw.compile(function)
    np.testing.assert_allclose(compiled(GRID + 0.1), function(GRID + 0.1), rtol=1e-10)
    assert counts(compiled) == (1, 0) and compiled.stats.fallbacks == 1


def test_a_failing_assertion_is_raised():
    def f(x):
        for step in range(40):
            x += 1
            np.testing.assert_array_less(x, step * 0 + 30)

    assert counts(agree(f)) == (1, 0)


def test_a_call_sees_the_writes_to_a_handles_arrays():
    def f(matrix, data, x):
        for step in range(40):
            data[step % 5] += 1
            x = matrix @ x / 9
            data[0] = 1
        return x

    def arguments():
        matrix = MATRIX.tobsr((1, 1), copy=True)
        return matrix, matrix.data.reshape(-1), GRID

    for _ in range(2):
        np.testing.assert_allclose((compiled := sw.compile(f))(*arguments()), f(*arguments()), rtol=1e-12)
    assert counts(compiled) == (1, 0)


def test_a_result_of_another_type_is_a_side_exit():
    def f(x):
        total = 0.0
        for step in range(40):
            total = total + np.emath.sqrt(x - step / 10)
        return total

    agree(f)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: scipy.ndimage.uniform_filter1d(x, 3, output=x),
        lambda x: scipy.ndimage.uniform_filter1d(x, 3, -1, x),
        lambda x: x + len(scipy.signal.find_peaks(np.sin(x * 9))[0]),
    ],
)
def test_a_call_with_effects_or_with_shapes_from_its_data_is_a_break(call):
    def f(x):
        np.random.seed(0)
        for _ in range(20):
            x = call(x) + 1
        return x, np.random.random()

    assert agree(f).stats.breaks


def test_a_break_names_the_users_call():
    [found] = sw.explain(lambda x: scipy.linalg.logm(np.diag(x + 1)) + 1, GRID).breaks
    assert found.reason == "a call of scipy.linalg.logm cannot be captured" and found.site.filename == __file__


@pytest.mark.parametrize("name", ["pdf", "logpdf", "cdf", "sf"])
def test_the_normal_distribution_is_compiled(name):
    method, x = getattr(scipy.stats.norm, name), np.array([[-np.inf, -3, 0], [0.5, np.inf, np.nan]])
    scales = np.array([2.0, 0.0, -1.0])
    whole(lambda x: method(x), (x,), (np.asfortranarray(x),), (x.astype(np.float32),), (np.arange(3),), (0.25,))
    whole(lambda x, scale: method(x, 1, scale=scale), (x, scales), (x, 2.0), (np.float64(1), 0.5))
