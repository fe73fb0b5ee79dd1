"""Arithmetic agrees with NumPy and Python to the bit, and a function of NumPy's has one value for each input."""

import math
import random
import re

import numpy as np
import pytest
import scipy.special
from promise import assert_same, assert_same_call

import stepwell as sw
from stepwell.passes.target import TARGETS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_identical(got, want):
    for ours, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_same_bits(function, *args, **options):
    fast = sw.compile(function, fullgraph=True, **options)
    assert_identical(assert_same_call(fast, function, *args), function(*args))


def floats(count, dtype=np.float64, low=-4, high=4, seed=0):
    return np.random.default_rng(seed).uniform(low, high, count).astype(dtype)


def formulas(x, y, z):
    return x * y + z, z - x * y, x * y - z * z, x / 3 + y / 4, np.sqrt(z**2 - x**2), (x + 0.1) + 0.2, x * 0.1 * 10


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_each_operation_is_rounded(dtype):
    assert_same_bits(formulas, *floats((3, 203), dtype))


def test_each_operation_is_rounded_on_a_gpu():
    arguments = floats((3, 64), np.float32)
    assert_same_bits(formulas, *arguments, backend="cuda-sim")
    # ptxas may fuse an addition and a multiplication unless they name a rounding mode.
    instructions = re.findall(
        r"\b(?:add|sub|mul|div|sqrt|fma|mad)\.\S*f32", sw.compile(formulas).lower(*arguments).ir("ptx")
    )
    assert set(instructions) == {f"{name}.rn.f32" for name in ("add", "sub", "mul", "div", "sqrt")}


def test_equal_powers_cancel():
    def edges(x, r):
        return np.sqrt(r**2 - x**2), np.sqrt(r**3 - x**3), np.sqrt(r**4 - x**4), np.sqrt(r * r - x * x)

    fast = sw.compile(edges, fullgraph=True)
    for r in (0.7, 0.3, 1.1, 2.3, 0.9, 5.7):
        assert not np.any(fast(np.full(9, r), r))


def test_grey_levels_are_truncated_as_in_numpy():
    def grey(image):
        level = image[..., 0] * 0.299 + image[..., 1] * 0.587 + image[..., 2] * 0.114
        return np.concatenate([level, level]).astype(np.uint8)

    assert_same(grey, np.arange(256, dtype=np.uint8)[:, None].repeat(3, 1))


def test_points_on_a_circle_are_inside_as_in_numpy():
    def inside(points):
        x, y = points.T
        return x * x + y * y <= 1, np.sqrt((points * points).sum(1)) < 1, np.floor(x * x + y * y)

    angles = np.linspace(0, 6, 500)
    assert_same(inside, np.stack([np.cos(angles), np.sin(angles)], axis=1))


def test_a_long_sum_of_products_is_fused():
    fast = sw.compile(lambda x, y: (x * y).sum(), fullgraph=True)
    assert "math.fma" in fast.lower(np.ones(9), np.ones(9)).ir("linalg")


def several_functions(x):
    return np.log1p(x) + np.exp(x) * np.sin(x * 1e13) + np.cbrt(x) + np.arctan2(x, 0.3) + x**3 + x**7 + x**1.7


@pytest.mark.parametrize(
    ("dtype", "options", "cpu"),
    [
        (np.float64, {}, ""),
        (np.float32, {}, ""),
        (np.float32, {}, "x86-64-v2"),
        (np.float64, {"backend": "cuda-sim"}, ""),
    ],
)
def test_an_input_has_one_value_as_a_scalar_and_in_any_lane(dtype, options, cpu, monkeypatch):
    if cpu and not TARGETS[cpu].runs_here:
        pytest.skip("runs x86-64 code")
    monkeypatch.setenv("STEPWELL_CPU", cpu)

    def three_ways(x):
        in_lanes, one_by_one = np.empty_like(x), np.empty_like(x)
        for i in range(len(x)):
            in_lanes[i] = several_functions(x[i])
        for i in range(len(x)):
            one_by_one[i] = several_functions(x[i])
            if x[i] < 0:
                break
        return several_functions(x), in_lanes, one_by_one

    whole, *others = sw.compile(three_ways, fullgraph=True, **options)(floats(77, dtype, 0, 2))
    assert_identical(tuple(others), (whole, whole))


@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
def test_the_maximum_is_normalised_to_one(backend):
    fast = sw.compile(lambda x: (np.log1p(x) / np.log1p(x.max())).max(), fullgraph=True, backend=backend)
    assert {fast(np.linspace(0, top, 50)) for top in range(1, 80)} == {1}


@both_widths
def test_a_power_is_the_same_whether_or_not_its_exponent_is_constant(dtype):
    exponents = (-1, 0.5, 0, 1, 2, 3, 4, 13, 31, 32, 2.5)

    def both_ways(x, y):
        return np.stack([x**exponent for exponent in exponents]), x ** y[:, None], (x[:, None] ** y).T.copy()

    x, y = floats(200, dtype, 0, 3) ** 3, np.array(exponents, dtype)
    constant, *others = assert_same(both_ways, x, y)
    assert_identical(tuple(others), (constant, constant))


def count_directly(x):
    count = 0
    for i in range(len(x)):
        if math.log(x[i], 3) >= 1:
            count += 1
    return count


def count_through_memory(x):
    logs = np.empty(len(x))
    for i in range(len(x)):
        logs[i] = math.log(x[i], 3)
    return (logs >= 1).sum()


def count_through_a_variable(x):
    total = 0.0
    for i in range(len(x)):
        total = max(total, math.log(x[i], 3))
    return int(total)


def count_through_a_difference(x):
    count = 0
    for i in range(len(x)):
        count += math.log(x[i], 3) - 1 < 0
    return count


@pytest.mark.parametrize(
    "function", [count_directly, count_through_memory, count_through_a_variable, count_through_a_difference]
)
def test_a_logarithm_on_the_threshold_compares_as_in_python(function):
    assert_same_bits(function, np.full(3000, 3.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda v: math.sin(v) + math.cos(v) + math.exp(v) + math.log1p(v) + math.atan2(v, 0.3) + math.tanh(v),
        lambda v: v**2,
        lambda v: v**-1 + v**0.5,
        lambda v: v**3 - math.pow(v, 12),
        lambda v: v**1.3 + 2.0**v + 10.0**v,
        lambda v: math.hypot(v, 0.7) + math.hypot(v * 1e200, 1e200) / 1e200 + math.dist((v, 1, 2), (0.1, v, 0)),
    ],
)
def test_a_function_that_is_compared_has_pythons_bits(function):
    def mismatches(x, expected):
        count = 0
        for i in range(len(x)):
            count += function(float(x[i])) != expected[i]
        return count

    x = floats(20_000, low=0.01, high=3)
    assert assert_same(mismatches, x, np.array([function(v) for v in x.tolist()])) == 0


def test_a_scalar_square_that_is_compared_has_pythons_bits():
    fast = sw.compile(lambda v, expected: v**2 == expected, fullgraph=True)
    assert all(fast(v, v**2) for v in floats(5000).tolist())


def test_pythons_own_checks_leave_a_function_inline():
    def smooth(x, out):
        for i in range(len(x)):
            v = float(x[i])
            out[i] = math.log1p(math.exp(v)) / (1 + math.exp(-v)) + math.sqrt(math.sin(v) ** 2 + v**4) / math.cosh(v)

    text = sw.compile(smooth, fullgraph=True).lower(np.ones(5000), np.ones(5000)).ir("vector")
    assert re.search(r"math\.exp .*vector<", text)
    assert '"always"' not in text


def test_ints_are_divided_with_one_rounding():
    def quotients(a, b):
        out = np.empty(len(a))
        for i in range(len(a)):
            out[i] = int(a[i]) / int(b[i])
        return out

    draw = random.Random(0)
    edges = [sign * n for n in (1, 3, 2**53 - 1, 2**53 + 1, 2**54 + 2, 2**62 - 1, 2**63 - 1) for sign in (1, -1)]
    pairs = [(a, b) for a in (0, -(2**63), *edges) for b in (-(2**63), *edges)]
    for _ in range(5000):
        pairs.append(tuple(draw.choice([1, -1]) * (draw.getrandbits(draw.randint(1, 63)) or 1) for _ in range(2)))
        # On or next to a tie between two floats.
        divisor = draw.randint(1, 511)
        pairs.append(((2**53 + 2 * draw.getrandbits(52) + 1) * divisor + draw.choice([-1, 0, 1]), divisor))
    assert_same_bits(quotients, *np.array(pairs).T)


def test_int_arguments_are_divided_with_one_rounding():
    def quotients(a, b):
        return a / b, a / 10, a / 2**70, 10**18 / b, (2**53 + 1) / b

    fast = sw.compile(quotients, fullgraph=True)
    for pair in ((1, 3), (2, 7), (2**53 + 1, 3), (7, 2**62 + 511), (-(2**63), -(2**53) - 1)):
        assert assert_same_call(fast, quotients, *pair) == quotients(*pair)


def test_complex_powers_are_pythons():
    def powers(z, n):
        return z**5, z**-3, z**n, z**0.37, z ** (1.5 + 0.5j)

    fast = sw.compile(powers, fullgraph=True)
    for z, n in ((0.3 + 0.4j, 7), (-1.2 + 0.5j, -6), (2.4 - 0.7j, 150)):
        assert assert_same_call(fast, powers, z, n) == powers(z, n)


def test_a_mapped_logarithm_compares_as_in_python():
    at_least_one = sw.compile(sw.vmap(lambda v: math.log(v, 3) >= 1), fullgraph=True)
    assert at_least_one(np.full(40, 3.0)).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_folded_call_has_the_value_of_a_compiled_one(dtype):
    names = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    functions = [getattr(np, name) for name in names.split()] + [scipy.special.erfc, scipy.special.expit]
    functions += [lambda x: x**2.2, lambda x: x**3, lambda x: np.atan2(x, 0.3), lambda x: np.logaddexp(x, 1)]
    functions = functions if dtype == np.float64 else functions[::4]
    constants = tuple(
        np.array([0.7, 3, -0.31, 17.5, 1e-5, 709.5, 1e22 if dtype != np.float16 else 6e4, -np.inf], dtype)
    )

    def both_ways(x):
        return [function(x) for function in functions], [tuple(map(function, constants)) for function in functions]

    compiled, folded = sw.compile(both_ways, fullgraph=True)(np.array(constants))
    assert_identical(np.array(folded), np.array(compiled))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_arithmetic_is_rounded_as_in_numpy(dtype):
    def arithmetic(z, w):
        scalars = [z[k] * w[k] for k in range(4)] + [np.multiply(z[k], w[k]) for k in range(4)]
        return z * w, z**2, z * w[0] + z, z / w, 1 / z, np.array(scalars)

    assert_same_bits(arithmetic, *floats((2, 150), np.finfo(dtype).dtype).view(dtype))


def test_a_comparison_after_a_graph_break_is_pythons():
    def count(x):
        logs = np.empty(len(x))
        for i in range(len(x)):
            logs[i] = math.log(x[i], 3)
        sw.graph_break()
        return (logs >= 1).sum()

    fast = sw.compile(count)
    assert fast(np.full(3000, 3.0)) == 3000
    assert (fast.stats.graphs, fast.stats.breaks) == (2, 1)


def logs_after_a_break(x):
    sw.graph_break()
    logs = np.empty(len(x))
    for i in range(len(x)):
        logs[i] = math.log(x[i], 3)
    return logs


@pytest.mark.parametrize("wrap", [lambda function: function, sw.compile])
def test_a_comparison_in_the_caller_of_a_function_that_breaks_is_pythons(wrap):
    callee = wrap(logs_after_a_break)
    fast = sw.compile(lambda x: (callee(x) >= 1).sum())
    assert fast(np.full(3000, 3.0)) == 3000
    assert fast.stats.graphs + (0 if callee is logs_after_a_break else callee.stats.graphs) == 2


def count_in_a_handler(x, logs, at):
    for i in range(len(x)):
        logs[i] = math.log(x[i], 3)
    try:
        return x[at[0]]
    except IndexError:
        return (logs >= 1).sum()


def square_in_a_handler(x, squares, at):
    square = float(x[0]) ** 2
    squares[0] = 1
    try:
        return x[at[0]] + square
    except IndexError:
        return square == math.pow(x[0], 2)


def count_in_an_error(x, logs, at):
    for i in range(len(x)):
        logs[i] = math.log(x[i], 3)
    if at[0] >= len(x):
        raise ValueError(f"{(logs >= 1).sum()} of them")


def test_a_comparison_after_a_side_exit_is_pythons():
    def arguments(value):
        return np.full(3000, value), np.empty(3000), np.array([5000])

    fast = sw.compile(count_in_a_handler, fullgraph=True)
    assert fast(*arguments(3.0)) == 3000 and fast.stats.fallbacks == 1
    fast = sw.compile(count_in_an_error)
    with pytest.raises(ValueError, match="3000 of them"):
        fast(*arguments(3.0))
    assert fast.stats.graphs == 1
    fast = sw.compile(square_in_a_handler, fullgraph=True)
    assert all(fast(*arguments(v)) for v in floats(20_000).tolist() if v**2 != v * v)


def test_a_comparison_in_a_callback_is_pythons(capsys):
    def show(x):
        logs = np.empty(len(x))
        for _ in range(int(x[0])):
            for i in range(len(x)):
                logs[i] = math.log(x[i], 3)
            print(f"{logs.min():.17f}")

    fast = sw.compile(show)
    fast(np.full(3000, 3.0))
    assert capsys.readouterr().out.split() == [f"{1:.17f}"] * 3 and fast.stats.breaks == 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_scalars_are_ordered_as_numpy_orders_them(dtype):
    def function(z, x):
        return z[0] < 0, z[0] <= z[1], z[1] > z[0], z[0] >= x[0], z[0] < x[0], (z < 0)[0]

    compiled = sw.compile(function, fullgraph=True)
    for first in (complex(-1, np.nan), complex(0, np.nan), complex(np.nan, 0), -1j, 1 - 1j):
        arguments = np.array([first, 0], dtype), np.zeros(1)
        assert compiled(*arguments) == function(*arguments)
