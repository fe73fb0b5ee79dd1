"""Allocations that cannot be met."""

import numpy as np
import pytest
from promise import assert_equal

import stepwell as sw


def result(n):
    return np.ones(n) * 2


def temporary(n):
    return np.sort(np.sin(np.arange(n)))[n // 2]


def in_a_loop(n):
    total = 0.0
    for k in range(8):
        total += np.cumsum(np.ones(n + k))[-1]
    return total


def product(n):
    column = np.ones((n // 2**22 + 1, 1))
    return np.sort(column @ column.T)[0, 0]


@pytest.mark.parametrize("function", [result, temporary, in_a_loop, product])
def test_memory_error_and_then_business_as_usual(function):
    compiled = sw.compile(function, fullgraph=True, dynamic=True)
    assert_equal(compiled(10), function(10))
    with pytest.raises(MemoryError):
        compiled(2**46)
    assert_equal(compiled(12), function(12))


def test_the_program_can_catch_it():
    def careful(n):
        try:
            return temporary(n)
        except MemoryError:
            return "too large"

    compiled = sw.compile(careful)
    assert [compiled(n) for n in (2**46, 10, 2**47)] == ["too large", pytest.approx(temporary(10)), "too large"]
