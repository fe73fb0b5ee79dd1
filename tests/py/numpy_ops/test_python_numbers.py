"""Python's own numbers, builtins and `math`, when the values are known only at run time."""

import cmath
import contextlib
import itertools
import math
import operator

import numpy as np
import pytest
from promise import assert_same, assert_same_call

import stepwell as sw

INTS = [0, 1, -1, 2, -7, 12, 63, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, -2.5, 3.0, 800.0, 2.0**53, 2.0**63, 1e308, 5e-324, math.inf, -math.inf, math.nan]
COMPLEXES = [0j, 1 + 0j, 2 - 3j, -0.5 + 1j, 1.5e308 + 1.5e308j]


def gives_a_wide_int(function, numbers):
    with contextlib.suppress(ArithmeticError, ValueError):
        result = function(*numbers)
        return any(
            type(n) is int and abs(n) >= 2**62 for n in (*numbers, *(result if type(result) is tuple else [result]))
        )
    return False


def check(function, *columns, special=lambda *numbers: False):
    """The numbers come out of arrays, so that one graph must get every combination right.

    Python may take over only for ints near 64 bits, and for what is `special`.
    """

    def from_arrays(*arrays):
        return function(*[array.item() for array in arrays])

    compiled = sw.compile(from_arrays, fullgraph=True)
    for numbers in itertools.product(*columns):
        try:
            may_exit = special(*numbers) or gives_a_wide_int(function, numbers)
            assert_same_call(compiled, from_arrays, *map(np.array, numbers), may_exit=may_exit)
        except AssertionError as error:
            raise AssertionError(f"for {numbers}: {error}") from None
    assert compiled.stats.graphs == 1


def name_of(function):
    return function.__name__


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.truediv, divmod, math.lcm], ids=name_of)
def test_int_arithmetic_outgrows_64_bits(function):
    check(function, INTS, INTS)


@pytest.mark.parametrize("function", [operator.lshift, operator.rshift, operator.pow], ids=name_of)
def test_int_shifts_and_powers(function):
    check(function, INTS, [0, 1, 2, 5, 62, 63, 64, 70, -1, -2])


def test_int_operations_that_cannot_fail():
    check(
        lambda a, b: (a & b, a | b, a ^ b, ~a, a < b, a >= b, a == b, min(a, b), a % 8, a // 8, a < 2**64), INTS, INTS
    )


def test_int_functions():
    check(lambda a: (-a, abs(a), a**2, a << 3, bool(a), float(a), round(a), (-1) ** (a & 7)), INTS)
    check(lambda a: (a.bit_length(), a.bit_count(), (a / 2).is_integer()), INTS)
    check(math.isqrt, [*INTS, 3037000499**2 - 1, 3037000499**2])
    check(math.factorial, [-1, 0, 5, 20, 21])
    check(
        pow, [3, -5, 2**40], [0, 13, -1], [1, 7, 2**40 + 1, 0, -7], special=lambda a, b, m: b < 0 or not 0 < m < 2**31
    )


def test_bools_are_ints_except_to_bit_operations():
    check(lambda a, b: (a & b, a ^ b, a + b, -a, a * 2.5, a | 2, max(a, b), int(a)), [False, True], [False, True])


@pytest.mark.parametrize("function", [operator.truediv, divmod, pow, math.pow, math.fmod, math.log], ids=name_of)
def test_float_operations_that_raise(function):
    check(function, FLOATS, FLOATS, special=lambda x, y: function is pow and x < 0 < y % 1)


def test_ints_and_floats_compare_exactly():
    check(lambda n, x: (n < x, n == x, x <= n, x != n, x < 2**53 + 1, x == 2**63), INTS, FLOATS)


def test_complex_numbers():
    check(lambda a, b: (a + b, a / b, a == b, a * 2, -a), COMPLEXES, COMPLEXES)
    check(lambda a: (abs(a), a**3, complex(a.imag, 1)), COMPLEXES)
    check(operator.pow, COMPLEXES[:4], COMPLEXES[:4], special=lambda x, y: x == 0)


@pytest.mark.parametrize("name", ["sqrt", "log1p", "atanh", "acos", "sin", "exp", "floor"])
def test_math_functions_that_raise(name):
    check(getattr(math, name), FLOATS)


def test_math_functions_that_do_not():
    def f(x, y):
        return math.hypot(x, y), math.atan2(x, y), math.copysign(1, x), math.isnan(x), math.isclose(x, y), math.frexp(x)

    check(f, FLOATS, FLOATS)


def test_rounding():
    check(lambda x: (int(x), round(x), math.ceil(x)), [*FLOATS, 1.5, 2.5, -0.7])
    compiled = sw.compile(lambda x: round(float(x), 2), fullgraph=True)
    for x in [*(np.arange(-999, 999, 2) * 0.005).tolist(), 1e300, math.inf]:
        assert repr(compiled(np.array(x))) == repr(round(x, 2))


def test_min_and_max_give_the_winning_object():
    check(
        lambda x, n: (max(x, n), min(n, x, 2.0), max([x, 1.0]), max(np.float32(1), x)), FLOATS[:7] + FLOATS[-1:], [0, 3]
    )


def test_min_and_max_of_a_vector_see_nan_only_in_front():
    def f(x):
        return min(x), max(x)

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for values in ([2.0, math.nan, 1.0, 3.0], [math.nan, 1.0], [0.0, -0.0], [4.0], []):
        assert_same_call(compiled, f, np.array(values))


def test_symbolic_arguments_outgrow_64_bits():
    def f(a, b):
        return a * b * b, a % b, abs(a - b)

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for a, b in [(3, 5), (-4, 7), (2**40, 2**20), (9, -2), (9, 0)]:
        assert_same_call(compiled, f, a, b, may_exit=a == 2**40)


def test_an_overflow_in_a_loop_repeats_no_write():
    def f(counts, n):
        total = 1
        for i in range(n):
            counts[0] += 1
            total = total * 3 + i
        return total

    assert assert_same(f, np.zeros(1), 100, may_exit=True) > 2**64


def test_index_arithmetic_needs_no_overflow_check():
    def f(x):
        n, hits = len(x), 0
        for i in range(n):
            if x[(i + 1) % n] > x[abs(i - 1) // 2]:
                hits += 1
        return hits

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    assert_same_call(compiled, f, np.cos(np.arange(9.0)))
    assert "sw.overflows" not in compiled.lower(np.ones(9)).ir("sw")


def test_cmath():
    def f(x):
        z = x[0].item()
        return cmath.polar(z), cmath.rect(z.real, 0.5), cmath.sqrt(z), cmath.tanh(z), cmath.exp(z), cmath.log(z)

    compiled = sw.compile(f, fullgraph=True)
    for z in (1 + 2j, -4 + 0j, 0j, 1000 + 1j, complex("inf+1j")):
        assert_same_call(compiled, f, np.array([z]), may_exit=cmath.isinf(z))
