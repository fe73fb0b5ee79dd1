"""Everyday idioms that have a schedule of their own."""

import numpy as np
import pytest
from promise import assert_equal, assert_same_call

import stepwell as sw

DYNAMIC = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def numbers(*shape, dtype=np.float64):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def compiled(function, **options):
    return sw.compile(function, fullgraph=True, **options)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, np.uint64])
def test_a_selection_that_is_only_reduced_is_not_compacted(dtype):
    def function(x, y, mask):
        return x[mask].sum(), x[mask].max(), x[mask].min(), (x[mask] * y[mask]).mean(), (y[mask] > 8).all()

    x, y, fast = numbers(40, 33, dtype=dtype), numbers(33, 40, dtype=dtype).T.copy(), compiled(function)
    mask = (x > 0) & (x < 5) & (y > 0) & (y < 10)
    if x.dtype.kind == "f":
        x[~mask] = np.nan
    assert_same_call(fast, function, x, y, mask)
    assert_same_call(fast, function, x, y, mask & False)
    assert "call @stepwell_pick" not in (text := fast.lower(x, y, mask).ir("linalg")) and "nonzero" not in text


def test_a_selection_that_is_also_returned_is_compacted():
    def function(x):
        chosen = x[x > 0]
        return chosen, chosen.sum()

    assert_same_call(compiled(function), function, numbers(100))


@DYNAMIC
def test_a_gram_matrix_takes_one_triangle(dynamic):
    def function(x):
        return x.T @ x + 1

    fast = compiled(function, dynamic=dynamic)
    for shape in [(130, 401), (7, 96), (3, 97)] if dynamic else [(130, 401)]:
        assert_same_call(fast, function, numbers(*shape))
    assert "scf.for" in fast.lower(numbers(130, 401)).ir("linalg")


def test_two_products_with_one_matrix_share_a_pass():
    def function(a, v):
        return a.T @ (a @ v)

    a, v, fast = numbers(300, 5000), numbers(5000), compiled(function)
    assert_same_call(fast, function, a, v)
    assert fast.lower(a, v).ir("vector").count("stepwell.kernel =") == 1


def test_an_update_copies_only_the_row_and_the_column_that_it_reads():
    def function(a):
        for k in range(len(a)):
            a[...] = np.minimum(a, a[:, k, None] + a[k])

    a, fast = numbers(70, 70) + 8, compiled(function)
    assert_same_call(fast, function, a)
    assert "tensor.empty() : tensor<70x70" not in fast.lower(a).ir("linalg")


def test_ragged_rows_are_shared_among_threads():
    def function(starts, at, weights, x):
        out = np.empty(len(starts) - 1)
        for i in range(len(out)):
            out[i] = (weights[starts[i] : starts[i + 1]] * x[at[starts[i] : starts[i + 1]]]).sum()
        return out

    starts = np.cumsum([0, *(numbers(20_000, dtype=int) + 9), 1000])
    args, fast = (starts, numbers(starts[-1], dtype=int), numbers(starts[-1]), numbers(10)), compiled(function)
    assert_same_call(fast, function, *args)
    assert "@stepwell_turns" in fast.lower(*args).ir("vector")
    args[1][starts[15_000] + 1] = 10
    assert_same_call(fast, function, *args)


@DYNAMIC
@pytest.mark.parametrize("length", [33, 1500, 3_000_001])
def test_searches_find_the_first_hit(length, dynamic):
    functions = [lambda m: m.any(), lambda m: (~m).all(), lambda m: m.argmax(), lambda m: (~m).argmin()]
    for function in functions:
        fast = compiled(function, dynamic=dynamic)
        for hits in ([], [0], [length - 1], [length // 3, length // 2 + 1, length - 2], [length // 2 + 1]):
            mask = np.zeros(length, bool)
            mask[hits] = True
            assert_same_call(fast, function, mask)
    assert "math.cttz" in fast.lower(mask).ir("vector")


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32, np.uint32, np.int8])
def test_integers_divide_exactly(dtype):
    limits = np.iinfo(dtype)
    near = [sign * 2**bits + k for bits in (0, 7, 26, 31, 32, 52, 53, 63, 64) for k in range(-3, 4) for sign in (1, -1)]
    values = np.array([n for n in near if limits.min <= n <= limits.max], dtype)
    x, y = (each.ravel() for each in np.meshgrid(values, values))

    def function(x, y):
        return x // y, x % y, x // 7, x % 100, np.fmod(x, y)

    with np.errstate(all="ignore"):
        assert_same_call(compiled(function), function, x, y)
        assert_same_call(compiled(function), function, y, x)


def test_a_shortcut_returns_a_vector_of_any_length():
    fast = compiled(lambda x: (x[x > 0], len(x)))
    results = [fast(numbers(50) + k % 20 - 10)[0] for k in range(300)]
    for k, result in enumerate(results):
        x = numbers(50) + k % 20 - 10
        assert_equal(result, x[x > 0])


def test_a_short_axis_of_a_large_array_gets_its_own_version():
    def function(points):
        return points.argmax(axis=1)

    fast = compiled(function, dynamic=True)
    for shape, graphs in [((9, 3), 1), ((20, 4), 1), ((9000, 3), 2), ((9001, 3), 2), ((9000, 2), 3), ((9000, 5), 4)]:
        assert_same_call(fast, function, numbers(*shape))
        assert fast.stats.graphs == graphs
    assert_same_call(fast, function, numbers(9000, 6))
    assert fast.stats.graphs == 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ragged_sums_are_accurate_at_any_length(dtype):
    def function(starts, at, x):
        out = np.empty((2, len(starts) - 1), x.dtype)
        for i in range(len(starts) - 1):
            out[:, i] = x[starts[i] : starts[i + 1]].sum(), x[at[starts[i] : starts[i + 1]]].sum()
        return out

    starts = np.cumsum([0, *range(140), 511, 512, 513, 1_000_000])
    x, at = np.full(starts[-1], 0.1, dtype), numbers(starts[-1], dtype=int)
    exact = np.diff(starts) * float(x[0])
    np.testing.assert_allclose(compiled(function)(starts, at, x), [exact, exact], rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("bad", [10, -11, 2**63 - 1, -(2**63), 2**63 - 10])
def test_one_maximum_checks_both_ends_of_an_index_array(bad):
    fast, x = compiled(lambda x, at: x[at]), numbers(10)
    assert_equal(fast(x, np.array([-10, 9, 0])), x[[0, 9, 0]])
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        fast(x, np.array([-10, bad, 9]))


@DYNAMIC
def test_interleaved_parts_are_stored_as_whole_vectors(dynamic):
    def function(z):
        return z.conj() + 1, z.sum(0), np.stack([z.real, z.imag, -z.real, z.imag * 2], -1)

    z = (numbers(37, 67) + 1j * numbers(67, 37).T).astype(np.complex64, order="C")
    assert_same_call(compiled(function, dynamic=dynamic), function, z)
    assert "memref.store" not in compiled(lambda z: z + 1).lower(z[:32, :64].copy()).ir("vector")


def test_short_loops_around_a_loop_are_not_all_unrolled():
    def function(weights, x):
        out = np.zeros_like(x)
        for a in range(4):
            for b in range(4):
                for i in range(len(x)):
                    for s in range(4):
                        out[i, s] += weights[a, b] @ x[i, 3 - s] - x[i, s] * weights[b, a, s]
        return out

    args, fast = (numbers(4, 4, 5, 5), numbers(9, 4, 5)), compiled(function)
    assert_same_call(fast, function, *args)
    assert fast.lower(*args).ir("sw").count("sw.matmul") <= 16
