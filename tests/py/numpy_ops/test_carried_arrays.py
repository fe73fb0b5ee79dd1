"""Arrays that come out of branches and loops."""

import numpy as np
import pytest
from promise import assert_same_call

import stepwell as sw


def transposed_by_a_branch(x, flag):
    if flag[0]:
        x = x.T
    return x + 1


def cut_by_a_branch(x, flag):
    if flag[0]:
        x = x[1:, 1:, 1:] * 2
    return x + 1


def rotated_by_a_loop(x, flag):
    for _ in range(flag[0] + 6):
        x = x.transpose(1, 2, 0) + 1
    return x


@pytest.mark.parametrize("function", [transposed_by_a_branch, cut_by_a_branch, rotated_by_a_loop])
@pytest.mark.parametrize("order", "CF")
def test_results_have_the_memory_order_of_the_path_taken(function, order):
    compiled, x = sw.compile(function, fullgraph=True), np.arange(60.0).reshape(3, 4, 5).copy(order)
    for flag in np.array([[0], [1]]):
        assert assert_same_call(compiled, function, x, flag).strides == function(x, flag).strides
    assert compiled.stats.graphs == 1


@pytest.mark.parametrize(
    "flat",
    [np.ravel, np.ascontiguousarray, np.asfortranarray, lambda x: x.reshape(-1), lambda x: x.reshape(-1, 1, order="F")],
)
def test_a_window_is_a_view_or_a_copy_as_its_size_decides(flat):
    def f(x, size):
        result = flat(x[: size[0], : size[1]])
        result += 100
        return result

    compiled = sw.compile(f, fullgraph=True)
    for size in [(2, 2), (2, 4), (1, 3), (3, 1), (1, 1), (0, 2)]:
        assert_same_call(compiled, f, np.arange(12.0).reshape(3, 4), np.array(size))
    assert compiled.stats.graphs == 1
