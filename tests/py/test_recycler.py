"""Large results reuse freed memory, and are ordinary arrays all the same."""

import resource
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy._core.multiarray import get_handler_name

import stepwell as sw


def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def test_a_loop_over_large_results_of_two_sizes_stops_faulting():
    double, halve = sw.compile(lambda x: x * 2, fullgraph=True), sw.compile(lambda x: x[::2] + 1, fullgraph=True)
    x = np.arange(10_000_000.0)
    faults = []
    for _ in range(6):
        before = page_faults()
        y = double(x)
        z = halve(y)
        faults.append(page_faults() - before)
    assert min(faults[3:]) < 5 < faults[1]
    np.testing.assert_array_equal(z, x[::2] * 2 + 1)


def test_a_result_owns_its_memory():
    result = sw.compile(lambda x: x + 1, fullgraph=True)(np.zeros(300_000))
    assert (get_handler_name(result), get_handler_name()) == ("stepwell", "default_allocator")
    assert result.flags.owndata and result.base is None
    result.resize(400_000, refcheck=False)
    assert result.sum() == 300_000
    reference = weakref.ref(result)
    del result
    assert reference() is None


def test_memory_in_use_is_never_handed_out():
    fast = sw.compile(lambda x, k: x + k, fullgraph=True, dynamic=True)

    def holding(first):
        views = [fast(np.zeros(140_000 + k % 3), k)[:: 1 + k % 2] for k in range(first, first + 7)]
        return [(view.min(), view.max()) for view in views] == [(k, k) for k in range(first, first + 7)]

    assert holding(0)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(holding, range(60)))
