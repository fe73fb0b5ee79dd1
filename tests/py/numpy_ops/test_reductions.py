import numpy as np
import pytest
import scipy.special
from promise import assert_same, assert_same_call

import stepwell as sw

SPECIAL = np.array([[np.nan, 1.5, -2.0, 1.5], [3.0, -np.inf, 3.0, 0.5], [np.nan] * 4, [2.0, np.nan, np.inf, np.nan]])


def block(dtype, shape=(3, 4, 5)):
    """Small whole numbers, whose sums are exact in any order."""
    real, imag = np.random.default_rng(0).integers(1, 5, (2, *shape))
    return real > 2 if dtype is bool else (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float32, np.complex128])
def test_types_of_results(dtype):
    def f(x):
        totals = x.sum(), x.prod(0), x.mean((0, 2), keepdims=True), x.var(1, ddof=1), np.count_nonzero(x)
        return totals, x.max(1), x.any(0), x.argmin(), x.argmax(2), np.cumsum(x), x.cumprod(0)

    assert_same(f, block(dtype))


def test_results_keep_the_memory_order():
    def f(x):
        return x.sum(1), x.std(0, keepdims=True), x.cumsum(1), x.argmax(0)

    x = np.asfortranarray(block(float))
    for got, want in zip(assert_same(f, x), f(x), strict=True):
        assert got.squeeze().strides == want.squeeze().strides


def test_keywords():
    def f(x, mask, out):
        masked = x.sum(0, where=mask, initial=3), x.min(1, where=mask, initial=2), x.mean(2, where=mask)
        typed = x.sum(dtype=np.int8), x.std(dtype=np.float32), np.var(x, 1, mean=x.mean(1, keepdims=True))
        return masked, typed, np.ptp(x, (0, 1)), x.sum((0, 1), out=out), np.average(x, 2, out, returned=True)

    assert_same(f, block(np.int32), np.arange(5) % 2 == 0, np.zeros(5))


def test_nan_wins_and_ties_go_to_the_first():
    assert_same(lambda x: (x.argmin(1), x.argmax(1), x.argmax(), x.max(1), x.min(0)), SPECIAL)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 5003), np.float32), ((1201, 7), np.int8)])
def test_the_first_extreme_is_found_in_any_block(shape, dtype):
    def f(x):
        return x.argmax(-1), x.argmin()

    compiled = sw.compile(f, fullgraph=True)
    for start in (0, 1023, 1024, 4000, 5002, 8300, shape[0] * shape[1] - 1):
        for extreme in (9, -9, *[np.nan] * (dtype is np.float32)):
            x = block(dtype, shape)
            x.reshape(-1)[start::700] = extreme
            assert_same_call(compiled, f, x)


def test_any_and_all_see_one_element_anywhere():
    functions = [lambda x: x.any(), lambda x: (~x).all(), lambda x: np.count_nonzero(x)]
    for f in functions:
        compiled = sw.compile(f, fullgraph=True, dynamic=True)
        for place in (slice(0), 0, 4096, 20_000, -1, slice(None)):
            x = np.zeros(20_011, bool)
            x[place] = True
            assert_same_call(compiled, f, x)


def test_forms_that_skip_nan():
    def f(x):
        moments = np.nanmean(x, 1), np.nanvar(x, 1), np.nanstd(x, 0, ddof=1)
        return moments, np.nansum(x, 1), np.nanprod(x, 1), np.nanmax(x, 1), np.nanargmin(x, 0), np.nancumsum(x, 1)

    assert_same(f, SPECIAL)
    assert_same(lambda x: np.nanargmax(x, 1), SPECIAL)


def test_one_graph_serves_empty_arrays():
    def f(x):
        return x.sum(0), x.max(1), x.argmin(1), x.mean(0)

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for shape in [(3, 4), (1, 4), (0, 4), (3, 0), (5, 1)]:
        assert_same_call(compiled, f, block(float, shape))
    assert compiled.stats.graphs == 1


@pytest.mark.parametrize(
    "f", [lambda x: x.sum(3), lambda x: x.sum((0, 0)), lambda x: x.max(where=x > 1), lambda x: x.min(initial=-1)]
)
def test_bad_arguments_raise(f):
    with pytest.raises((ValueError, OverflowError)):
        f(block(np.uint8))
    assert_same(f, block(np.uint8))


def test_long_sums_of_narrow_floats():
    assert_same(
        lambda h, s: (h.sum(), h.mean(), h.cumsum()[-1], s.sum()), np.ones(5000, "f2"), np.full(10**6, 0.1, "f4")
    )


def test_a_product_overflows_only_where_numpy_s_does():
    assert_same(lambda x: (x.prod(), x.T.prod(), x.prod(1), np.nanprod(x[0])), np.tile([2.0**900, 2.0**-900], (3, 40)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_methods_of_any_ufunc(dynamic):
    def f(x, n):
        reduced = np.subtract.reduce(x, 1), np.hypot.reduce(x, None), np.gcd.reduce(n), np.bitwise_xor.reduce(n, 1)
        running = np.divide.accumulate(x, 2), np.maximum.accumulate(n), np.logaddexp.accumulate(x[0, 0])
        return reduced, running, np.subtract.outer(n[0], x[0, 0]), np.subtract.reduce(x, where=x > 2, initial=9)

    assert_same(f, block(float), block(np.int16, (4, 3)) * 6, dynamic=dynamic)


def test_differences():
    def f(x):
        slopes = np.gradient(x), np.gradient(x, 0.5, axis=1, edge_order=2)
        return slopes, np.diff(x, 2), np.diff(x > 2, axis=0, prepend=False), np.trapezoid(x, x[0].cumsum())

    assert_same(f, block(np.int64, (4, 5)))


def test_covariance():
    assert_same(lambda x: (np.cov(x), np.cov(x[0], x[1], bias=True), np.corrcoef(x)), block(float, (3, 8)).cumsum(1))


def test_scipy_reductions():
    def f(x):
        return scipy.special.logsumexp(x, 1), scipy.special.softmax(x, 1), scipy.special.log_softmax(x[:1], 1)

    assert_same(f, np.array([[1.0, 2.0, 2.0], [0.0, -50.0, -np.inf], [-np.inf] * 3, [np.inf, 1, 2], [1, np.nan, 2]]))


@pytest.mark.parametrize("reduce", [np.nansum, np.count_nonzero, np.median])
def test_reductions_that_are_ordered_as_that_of_a_copy(reduce):
    def f(x):
        return reduce(np.broadcast_to(x, (4, 5, 3)), axis=0)

    x = np.arange(3.0)
    assert assert_same(f, x).strides == f(x).strides


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_new_array_without_elements_has_no_say_in_the_order_of_its_sum(dynamic):
    def f(x):
        return (x[:, 2:] + 1).astype(np.float32).sum(1), x[:, 2:].sum(1)

    compiled = sw.compile(f, fullgraph=True, dynamic=dynamic)
    for length in (5, 2):
        x = np.ones((3, length, 4), order="F")
        assert [each.strides for each in assert_same_call(compiled, f, x)] == [each.strides for each in f(x)]


def test_reduceat_takes_segments_and_lone_elements():
    def segments(x, starts):
        return np.add.reduceat(x, starts, axis=1), np.maximum.reduceat(x[0], starts)

    compiled, x = sw.compile(segments, fullgraph=True), np.asfortranarray(-np.arange(12.0).reshape(2, 6))
    for starts in ([0, 0, 4, 2], [1, 2, 3, 6]):
        assert_same_call(compiled, segments, x, np.array(starts))
    assert compiled(x, np.arange(4))[0].strides == segments(x, np.arange(4))[0].strides
