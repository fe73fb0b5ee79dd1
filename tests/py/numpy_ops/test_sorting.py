import itertools

import numpy as np
import pytest
from promise import assert_same, assert_same_call

import stepwell as sw
from stepwell.passes.cpu.sorting import quicksort
from stepwell.passes.lowlevel import word
from stepwell.passes.target import find_target


def scattered(dtype, size):
    """Any bits, so any magnitude and NaN too, with repeats and both zeros."""
    rng = np.random.default_rng(size)
    values = rng.integers(0, 256, size * 8, np.uint8).view(np.uint8 if dtype is bool else dtype)[:size]
    values = np.where(rng.random(size) < 0.3, rng.choice([0.0, -0.0, 1.0, 7.0], size).astype(values.dtype), values)
    return values % 2 == 0 if dtype is bool else values


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.uint64, np.float16, np.float32, np.float64])
def test_sorts_are_stable_at_every_length(dtype):
    def f(x):
        return np.sort(x, kind="stable"), x.argsort(stable=True)

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for size in (30, 0, 1, 2, 16, 17, 1000, 70_000):
        assert_same_call(compiled, f, scattered(dtype, size))
    assert compiled.stats.graphs == 1


def patterns(dtype, shape):
    """Lines that take each way through a sort: with few values, in order, reversed, and with keys that nearly tie."""
    size, rng = shape[0] * shape[1], np.random.default_rng(shape)
    yield (anything := scattered(dtype, size).reshape(shape))
    yield rng.integers(-1, 2 + shape[1] // 40, shape).astype(dtype)
    yield np.sort(anything, kind="stable")
    yield np.sort(anything, kind="stable")[:, ::-1].copy()
    bits = anything.view(f"u{anything.itemsize}")
    yield (rng.choice(bits.ravel()[: 1 + size // 50], shape) ^ (bits & 255)).view(dtype)


def arranged(x, k):
    return np.sort(x), np.argsort(x), np.partition(x, k), np.argpartition(x, (k, -1)), np.flatnonzero(x > x[0, 0])


def assert_arranged(results, x, k):
    ordered, order, parted, parted_order, positions = results
    expected = np.argsort(x, kind="stable")
    by_rank, bits = np.take_along_axis(x, expected, -1), f"u{x.itemsize}"
    np.testing.assert_array_equal(order, expected)
    np.testing.assert_array_equal(ordered, by_rank)
    np.testing.assert_array_equal(np.sort(ordered.view(bits)), np.sort(x.view(bits)))
    for part in (slice(k), slice(k, k + 1), slice(k + 1, None)):
        np.testing.assert_array_equal(np.sort(parted[:, part], kind="stable"), by_rank[:, part])
        np.testing.assert_array_equal(np.sort(parted_order[:, part]), np.sort(expected[:, part]))
    np.testing.assert_array_equal(parted_order[:, -1], expected[:, -1])
    np.testing.assert_array_equal(positions, np.flatnonzero(x > x[0, 0]))


@pytest.mark.parametrize(("cpu", "dtype"), [("host", np.int64), ("x86-64-v3", np.uint32), ("x86-64-v2", np.float64)])
def test_sorts_and_partitions_at_awkward_lengths(cpu, dtype, monkeypatch):
    if not find_target(cpu).runs_here:
        pytest.skip(f"cannot run code for {cpu}")
    monkeypatch.setenv("STEPWELL_CPU", cpu)
    compiled = sw.compile(arranged, fullgraph=True, dynamic=True)
    lengths = [2, 3, *(2**power + step for power in range(3, 9) for step in (-1, 0, 1)), 1003]
    for shape in [*((3, length) for length in lengths), (1000, 9), (2, 33_333)]:
        for x in patterns(dtype, shape):
            assert_arranged(compiled(x, k := shape[1] // 3), x, k)


def test_a_sort_ends_whatever_its_samples_say(monkeypatch, tmp_path):
    def useless(*_):
        return [word(-(2**63)), word(0), word(2**62)]

    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(quicksort, "sampled_pivot", useless)
    assert_same(lambda x: np.sort(x), scattered(np.int64, 50_001))


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.int64])
def test_masks_of_every_density(dtype):
    def f(x, mask):
        return x[mask], np.flatnonzero(mask)

    compiled, rng = sw.compile(f, fullgraph=True, dynamic=True), np.random.default_rng(0)
    for size, density in itertools.product((200, 0, 1, 63, 64, 65, 2**17, 300_001), (0, 0.02, 0.5, 0.99, 1)):
        assert_same_call(compiled, f, np.arange(size).astype(dtype), rng.random(size) < density)


def test_slices_of_a_sort_are_in_order():
    def f(x):
        return np.argsort(x, kind="stable")[:, ::-1][:, :300], np.sort(x)[:, 700:1200:7]

    assert_same(f, np.random.default_rng(0).integers(0, 999, (2, 5000), np.int32))


def test_any_axis_and_in_place():
    def f(x):
        results = np.sort(x, 0), np.argsort(x, 1, kind="stable"), np.sort(x, None)
        x[::2].sort()
        return results

    assert_same(f, np.asfortranarray(np.random.default_rng(0).integers(0, 9, (3, 40, 5))))


def test_partition():
    def f(x, k):
        return np.partition(x, k)[k], np.sort(np.argpartition(x, k)[:k])

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for k in (3, -2, 50):
        assert_same_call(compiled, f, np.random.default_rng(0).random(50), k)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_medians_and_quantiles(dtype):
    def f(x):
        levels = np.percentile(x, [0, 30, 100], 1, keepdims=True), np.quantile(x, 0.4, method="higher")
        return np.median(x), np.median(x, 1), np.nanmedian(x, 1), np.nanpercentile(x, 75, 1), levels

    x = np.random.default_rng(0).integers(1, 250, (4, 7)).astype(dtype)
    if dtype is np.float32:
        x[1, 2] = x[2] = np.nan
    assert_same(f, x)


def test_unique():
    assert_same(lambda x: np.unique(x, True, True, True), np.array([[3, np.nan, 1, 3], [np.nan, 1, 1, -2]]))


@pytest.mark.parametrize("length", [0, 7, 1000])
def test_searchsorted(length):
    def f(a, v):
        return np.searchsorted(a, v), a.searchsorted(v, "right"), np.searchsorted(a, 1)

    ordered = np.sort(scattered(np.float32, length))
    assert_same(f, ordered, np.concatenate([ordered[::3], [np.nan, -np.inf, 0.5]]), dynamic=length > 7)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_isin_for_few_close_and_scattered_members(dtype):
    def f(x, members):
        return np.isin(x, members)

    anything, close = scattered(dtype, 300), np.arange(-40, 90, 2).astype(dtype)
    compiled, x = sw.compile(f, fullgraph=True, dynamic=True), np.concatenate([anything, close + 1, close - 30])
    for members in (anything[:100], anything[:0], anything[:32], close):
        assert_same_call(compiled, f, x, members)


def test_digitize_in_both_directions():
    def f(x, bins):
        return np.digitize(x, bins), np.digitize(x, bins, right=True)

    compiled = sw.compile(f, fullgraph=True)
    for bins in ([0, 1, 3], [3, 1, 0], [1, 3, 0]):
        assert_same_call(compiled, f, np.array([-1, 0, 0.5, 3, 4, np.nan]), np.array(bins))


def test_interp():
    def f(x, xp, fp):
        return np.interp(x, xp, fp), np.interp(x, xp, fp, left=-1, right=9), np.interp(1.5, xp, fp)

    points = np.array([-1, 0, 0.25, 1, 2.5, 3, 3.5, 4, 5, np.nan])
    assert_same(f, points, np.arange(5), np.array([1, 2, 4, np.inf, np.inf]))


def test_bincount_is_as_long_as_the_data_needs():
    def f(x):
        return np.bincount(x), np.bincount(x, x * 0.5, minlength=4)

    compiled = sw.compile(f, fullgraph=True)
    for x in ([0, 1, 1], [9, 2, 9], [1, -1, 0], []):
        assert_same_call(compiled, f, np.array(x, np.int32), may_exit=not x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_histogram_agrees_on_the_edges(dtype):
    def f(x):
        return (
            np.histogram(x, 10, (0.1, 1.1)),
            np.histogram(x, 7, density=True),
            np.histogram(x, [0, 0.5, 1], weights=x),
        )

    edges = np.linspace(0.1, 1.1, 11, dtype=dtype)
    assert_same(f, np.concatenate([edges, np.nextafter(edges, 2), np.nextafter(edges, 0)]))


def test_interp_on_descending_points_gives_numpys_end_values():
    def f(x, xp, fp):
        return np.interp(x, xp, fp), np.interp(x, xp, fp, left=-1, right=-2)

    assert_same(f, np.arange(-1, 7, 0.5), np.arange(6.0)[::-1], np.arange(10.0, 16))
