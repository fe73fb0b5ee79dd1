"""Results are made where they stay, and temporaries are no larger than NumPy's."""

import resource
import tracemalloc

import numpy as np
import pytest
from promise import assert_same, assert_same_call

import stepwell as sw
from stepwell.passes.buffers import pack
from stepwell.runtime import context

RANDOM = np.random.default_rng(0).standard_normal(600_000)


@pytest.fixture
def used(monkeypatch):
    """The context of the calls that follow, which has no scratch memory yet."""
    sw.compile(lambda x: -x, fullgraph=True)(np.ones(1))
    monkeypatch.setenv("STEPWELL_NUM_THREADS", "2")
    monkeypatch.setattr(context, "_idle", [made := context.Context()])
    return made


def relaxed(x, steps):
    for _ in range(steps):
        x = x + x[::-1] / 4
    return x


# With the bytes of scratch memory that each may keep for an element.
@pytest.mark.parametrize(
    ("function", "dtype", "allowed"),
    [
        (lambda x: np.sort(x), "f8", 0),
        (lambda x: np.argsort(x, kind="stable"), "f8", 0),
        (lambda x: np.median(x), "f8", 8),
        (lambda x: np.cumsum(x), "i8", 0),
        (lambda x: np.exp(x.reshape(-1, 1000).T.cumsum(1) / 1e5), "f8", 0),
        (lambda x: x[x < 120], "u1", 0),
        (lambda x: (x + 1)[x < 50], "f4", 0),
        (lambda x: (x + 1)[x < 50], "f8", 0),
        (lambda x: np.nonzero(x.reshape(-1, 1000) > 0), "f8", 0),
    ],
    ids=["sort", "argsort", "median", "cumsum", "after cumsum", "bytes", "floats", "doubles", "nonzero"],
)
def test_no_temporary_beside_the_result(function, dtype, allowed, used):
    x = (RANDOM * 40).astype(int).astype(dtype)
    assert_same(function, x)
    # A mask takes a byte for each element, and a result under 1 MiB is copied.
    assert used.fields.scratch_bytes < (allowed + 2) * x.size


@pytest.mark.parametrize(
    ("function", "dtype", "shape"),
    [
        (lambda x: np.sort(x, axis=0), "f8", (1501, 1999)),
        (lambda x: np.argsort(x, axis=1, kind="stable"), "f4", (7, 403, 1031)),
        (lambda x: np.sort(x), "u1", (4001, 1499)),
    ],
    ids=["columns", "middle axis", "bytes"],
)
def test_many_lines_are_sorted_in_strips(function, dtype, shape, used):
    x = (np.random.default_rng(0).random(shape) * 250).astype(dtype)
    assert_same(function, x)
    assert used.fields.scratch_bytes < function(x).nbytes / 3


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "f2", "f4", "u4", "i8", "f8"])
def test_a_sort_in_place_needs_no_copy(dtype, dynamic, used):
    def f(x, first):
        x[first:-3].sort()

    x = (np.resize(RANDOM, 1_200_000) * 5000).astype(int).astype(dtype)
    if x.dtype.kind == "f":
        x[::1000] = np.nan
    fast = sw.compile(f, fullgraph=True, dynamic=dynamic)
    assert_same_call(fast, f, x, 5)
    # There are two counters for each 16-bit value.
    assert used.fields.scratch_bytes < (1.1 * 2**20 if x.itemsize == 2 else 10_000)
    assert_same_call(fast, f, x[:500], 5)


def test_long_narrow_lines_need_no_keys(used):
    x = (np.resize(RANDOM, (3, 1_100_000)) * 40).astype(int).astype("i1")
    assert_same(lambda x: np.sort(x), x)
    assert used.fields.scratch_bytes < x.nbytes / 10
    assert_same(lambda x: np.sort(x), x[:0])
    fast = sw.compile(sorted_rows := lambda x: np.sort(x), fullgraph=True, dynamic=True)
    for rows in (x, x[:, :77].copy(), np.asfortranarray(x)):
        assert_same_call(fast, sorted_rows, rows)


def test_a_huge_operand_of_a_matmul_is_not_packed_whole(used, monkeypatch, tmp_path):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pack, "_MAX_PACKED_BYTES", 1 << 20)
    a, b = (np.resize(RANDOM, (n, 1000)).round() for n in (1100, 1000))
    assert_same(lambda a, b: a @ b, a, b)
    assert used.fields.scratch_bytes < b.nbytes / 4


def test_a_result_of_unforeseen_size_is_an_ordinary_array(used):
    fast = sw.compile(lambda x, least: x[x > least], fullgraph=True, dynamic=True)
    tracemalloc.start()
    try:
        results = [fast(RANDOM, least) for least in (-9.0, 0.0, -9.0, 0.1, 3.0)]
        for result in results:
            assert result.flags.owndata and result.base is None
        np.testing.assert_array_equal(results[0], RANDOM)
        np.testing.assert_array_equal(results[1], RANDOM[RANDOM > 0])
        results[2].resize(2 * RANDOM.size, refcheck=False)
        results[2][: RANDOM.size].sort(kind="stable")
        np.testing.assert_array_equal(results[2], np.concatenate([np.sort(RANDOM), np.zeros(RANDOM.size)]))
        held, size = tracemalloc.get_traced_memory()[0], sum(each.nbytes for each in results)
        del result, results
        assert held - tracemalloc.get_traced_memory()[0] == pytest.approx(size, rel=0.01)
    finally:
        tracemalloc.stop()


def test_a_small_result_leaves_a_large_block_in_its_slot(used):
    fast = sw.compile(lambda x, least: x[x > least], fullgraph=True, dynamic=True)
    fast(RANDOM, -9.0)
    assert used.fields.scratch_bytes < RANDOM.nbytes
    np.testing.assert_array_equal(fast(RANDOM, 0.0), RANDOM[RANDOM > 0])
    assert used.fields.scratch_bytes > RANDOM.nbytes


def test_carried_results_stop_faulting_and_are_never_overwritten(used):
    fast, x = sw.compile(relaxed, fullgraph=True, dynamic=True), np.arange(5_000_000.0)
    kept, faults = fast(x, 3), []
    for _ in range(6):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        fast(x, 2)
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    assert min(faults[3:]) < 5
    assert used.fields.scratch_bytes < 1.1 * x.nbytes
    np.testing.assert_array_equal(kept, relaxed(x, 3))


def test_one_loop_leaves_its_buffers_to_the_next(used):
    def f(x, steps):
        return relaxed(x, steps).max() + relaxed(x[::-1], steps).min() + relaxed(-x, steps).max()

    assert_same_call(sw.compile(f, fullgraph=True, dynamic=True), f, RANDOM, 5)
    assert used.fields.scratch_bytes < 3.1 * RANDOM.nbytes


def test_memory_is_not_overwritten_while_it_is_needed():
    def f(x):
        ordered, sums, positions = np.sort(x), np.cumsum(x), np.flatnonzero(x % 3 == 0)
        return ordered + 1, ordered[::-1] * 2, ordered[3], sums - sums[-1], sums * 2, positions * 2, positions[::-1] + 1

    assert_same(f, (RANDOM[:50_000] * 1000).astype(int))
