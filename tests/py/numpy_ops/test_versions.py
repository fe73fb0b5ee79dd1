"""Rules that differ between versions of NumPy. `make test-numpys` runs these on the oldest and the newest."""

import warnings

import numpy as np
import pytest
from promise import assert_same, assert_same_call

import stepwell as sw
from stepwell.frontend.numpy_ops import table

BYTES = np.array([0, 1, 250], np.uint8)
SINGLES = np.array([0.1, 0.37, 3], np.float32)
INDICES = np.array([0, 1, 0])

TAKING_A_NUMBER = {
    "where": lambda x, i, n: np.where(i, x, n),
    "select": lambda x, i, n: np.select([i > 0], [x], n),
    "choose": lambda x, i, n: np.choose(i, [n, x]),
    "add.at": lambda x, i, n: np.add.at(x, i, n),
    "minimum.at": lambda x, i, n: np.minimum.at(x, i, n),
    "outer": lambda x, i, n: (np.multiply.outer(x, n), np.subtract.outer(n, x)),
}


@pytest.mark.parametrize("name", TAKING_A_NUMBER)
def test_a_python_number_wraps_or_raises_as_in_numpy(name):
    function = TAKING_A_NUMBER[name]
    varying, constant = (sw.compile(function, fullgraph=True, dynamic=dynamic) for dynamic in (True, False))
    for number in (-1, 7, 300):
        assert_same_call(varying, function, BYTES, INDICES, number)
    assert varying.stats.graphs <= 2
    assert_same_call(constant, function, BYTES, INDICES, 300)
    assert_same_call(constant, function, SINGLES, INDICES, 0.1)


@pytest.mark.parametrize(("start", "number"), [(np.uint64(2**60 + 1), 1), (np.float32(1), 2**-24 + 2**-50)])
def test_ufunc_at_computes_in_numpys_dtype(start, number):
    def f(x, i):
        np.add.at(x, i, number)
        np.add.at(x, 2, number)
        return x

    assert assert_same(f, np.full(3, start), INDICES).tolist() == f(np.full(3, start), INDICES).tolist()


@pytest.mark.parametrize("bound", [np.inf, -np.inf, 2.0])
def test_linspace_between_equal_bounds(bound):
    assert_same(lambda x: np.linspace(x[0], x[1], 4, retstep=True), np.full(2, bound))


def test_linspace_between_equal_bounds_has_a_slope():
    assert sw.grad(lambda stop: np.linspace(2.0, stop, 3).sum())(2.0) == 1.5


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_gradient_over_coordinates_that_floats_cannot_hold(dtype):
    assert_same(lambda y, t: np.gradient(y, t), np.array([1.0, 4, 2, 8]), 2**60 + np.array([0, 900, 2001, 1500], dtype))


def test_eigenvalues_are_complex_where_numpys_are():
    def f(a):
        return np.linalg.eigvals(a)

    compiled = sw.compile(f)
    for matrix in ([[2.0, 0], [0, 1]], [[0.0, -1], [1, 0]]):
        assert_same_call(compiled, f, np.array(matrix))
    assert compiled.stats.graphs == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x, descending=True),
        lambda x: x.argsort(descending=True),
        lambda x: x.sort(descending=True),
        lambda x: x.any(0, np.zeros((), bool)),
    ],
)
def test_arguments_that_only_some_versions_take(function):
    assert_same_call(sw.compile(function), function, SINGLES)


@pytest.mark.parametrize("outdated", [lambda x: x.astype(float).sum(), lambda x: x.sum()[...], lambda x: (x.sum(),)])
def test_numpy_runs_a_function_whose_result_type_has_changed(monkeypatch, outdated):
    def f(x):
        return np.sum(x * 2)

    monkeypatch.setitem(table.FUNCTIONS, id(np.sum), (np.sum, outdated))
    compiled = sw.compile(f)
    assert_same_call(compiled, f, SINGLES)
    assert (compiled.stats.graphs, compiled.stats.fallbacks) == (1, 1)
    with pytest.raises(sw.GraphBreakError, match="result type"):
        sw.compile(f, fullgraph=True)(SINGLES)


def test_an_argument_that_numpy_no_longer_takes_is_refused(monkeypatch):
    monkeypatch.setitem(table.FUNCTIONS, id(np.sum), (np.sum, lambda x, dropped: x.sum()))
    with pytest.raises(TypeError, match="dropped"):
        sw.compile(lambda x: np.sum(x, dropped=True), fullgraph=True)(SINGLES)


@pytest.mark.parametrize("function", [lambda x: np.fix(x), lambda x: np.append(x, 0.5)])
def test_deprecations_are_numpys(function):
    def categories(call):
        with warnings.catch_warnings(record=True, action="always") as caught:
            call(SINGLES)
        return {(each.category, each.filename) for each in caught}

    assert categories(sw.compile(function, fullgraph=True)) == categories(function)
    with warnings.catch_warnings(action="error"):
        assert_same_call(sw.compile(function, fullgraph=True), function, SINGLES)


def test_checking_a_call_never_makes_its_large_result():
    assert sw.compile(lambda x: x + np.ones((2**20, 2**20))[5, 7], fullgraph=True)(SINGLES)[2] == 4
