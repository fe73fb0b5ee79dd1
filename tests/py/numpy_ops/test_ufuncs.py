"""Ufuncs and operators on arrays and NumPy's scalars."""

import itertools

import numpy as np
import pytest
import scipy.special
from promise import assert_same, assert_same_call

import stepwell as sw

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None}, key=lambda f: f.__name__
)
# Which of two zeros these give depends on the CPU and on the position in the array.
EITHER_ZERO = (np.fmax, np.fmin, np.maximum, np.minimum)


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return (
            np.array([0, 1, 2, 3, 12, 63, 64, -1, -2, -18, limits.min, limits.max], object)
            .clip(limits.min)
            .astype(dtype)
        )
    limits = np.finfo(dtype)
    magnitudes = [0, limits.smallest_subnormal, 0.3, 0.5, 1, 2, 2.5, 7, limits.max, np.inf]
    return np.array([*magnitudes, *(-float(x) for x in magnitudes), np.nan], dtype)


def all_pairs(x, y):
    return np.repeat(x, len(y)), np.tile(y, len(x))


def accepts(ufunc, *arrays):
    try:
        ufunc.resolve_dtypes((*(x.dtype for x in arrays), *[None] * ufunc.nout))
    except TypeError:
        return False
    return True


def assert_ufuncs_agree(ufuncs, x, y):
    def apply_all(x, y):
        results = {}
        for ufunc in ufuncs:
            result = ufunc(*(x, y)[: ufunc.nin])
            results[ufunc.__name__] = result + 0 if ufunc in EITHER_ZERO and x.dtype.kind == "f" else result
        return results

    assert_same(apply_all, x, y)


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "u2", "u8", "f2", "f4", "f8"])
def test_every_ufunc_on_edge_values(dtype):
    x, y = all_pairs(edge_values(dtype), edge_values(dtype))
    ufuncs = [f for f in UFUNCS if accepts(f, *(x, y)[: f.nin])]
    if x.dtype.kind != "f":
        # The float loops have their own runs, and the reciprocal of 0 is undefined.
        exact = [f for f in ufuncs if f.resolve_dtypes((x.dtype,) * f.nin + (None,) * f.nout)[0].kind != "f"]
        ufuncs = [np.divide, *(f for f in exact if f not in (np.power, np.reciprocal))]
    assert_ufuncs_agree(ufuncs, x, y)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.filterwarnings("ignore:overflow")
def test_ldexp_rounds_subnormals_once(dtype):
    x, n = all_pairs(
        edge_values(dtype), np.array([0, 1, -1, 127, -149, -150, 1023, -1074, -1075, 2100, 2**40, -(2**40)])
    )
    np.testing.assert_array_equal(assert_same(lambda x, n: np.ldexp(x, n), x, n), np.ldexp(x, n))


def test_integer_powers_wrap_and_refuse_negative_exponents():
    def f(x, y):
        return x**y, 2**y, x**5, x**0

    compiled = sw.compile(f, fullgraph=True)
    x, y = all_pairs(edge_values("i8"), np.array([0, 1, 2, 5, 63, 64, 2**62 + 1]))
    assert_same_call(compiled, f, x, y)
    assert_same_call(compiled, f, x, y - 1)
    assert_same(lambda x: x**-1, np.arange(3))
    assert_same(lambda x: x**-1, np.arange(0))


def test_power_shortcuts_keep_their_special_values():
    def f(x, flags, half):
        arrays = [x**0.5, x**2, x**-1, x**1, x**0, x**3, np.power(x, half), flags**2, flags**3]
        return arrays, x[10] ** 0.5, x[19] ** 0.5

    assert_same(f, edge_values("f8"), edge_values("?"), 0.5, dynamic=True)


def test_division_by_constants_rounds_down():
    assert_same(lambda x: [divmod(x, n) for n in (1, 8, 7, -1, -8, 0)], edge_values("i4"))


def test_signed_and_unsigned_compare_exactly():
    x, y = all_pairs(edge_values("i8"), edge_values("u8"))
    assert_same(lambda x, y: (x < y, y < x, x == y, y != x, x >= y, x + y), x, y)


def test_python_numbers_are_weak():
    def f(small, single, n, s):
        return small + n, small * s, small / 300, single * n, single**s, single * 1j, small[0] - n, single[0] + s

    for dynamic in (False, True):
        compiled = sw.compile(f, fullgraph=True, dynamic=dynamic)
        for n in (3, 300):
            assert_same_call(compiled, f, np.arange(4, dtype="i1"), np.arange(4, dtype="f4"), n, 0.1)


def test_an_int_out_of_range_compares_but_does_not_add():
    def f(x, k):
        n = int(k[0])
        return x < n, x == n, x > -1, x < 2**70, x != -(2**70), x + (n - 300)

    compiled = sw.compile(f, fullgraph=True)
    for n in (300, 299, 556):
        assert_same_call(compiled, f, edge_values("u1"), np.array([n]))


def test_out_where_dtype_and_casting():
    def f(x, out, whole, mask):
        same = np.multiply(x, 2, out=out, where=mask) is out
        np.add(x, 0.5, out=whole, casting="unsafe")
        np.power(whole, whole - 2, out=whole, where=whole > 1)
        return same, np.add(whole, 1, dtype="f4"), np.modf(x, out=(None, x)), np.negative(1.5, out[0])

    x = np.arange(6.0).reshape(2, 3) * 0.75
    assert_same(f, x, np.zeros((2, 3), "f4"), np.zeros((2, 3), "i2"), np.array([True, False, True]))


def add_in_place(x, y):
    x += y


@pytest.mark.parametrize(
    "make",
    [
        lambda: (np.arange(3), 0.5),
        lambda: (np.ones(3), np.ones((2, 3))),
        lambda: (np.ones(1), np.ones(3)),
        lambda: (np.ones(2), np.ones(3)),
        lambda: (np.broadcast_to(1.0, 3), 1),
    ],
)
def test_in_place_operators_refuse_what_numpy_refuses(make):
    with pytest.raises((TypeError, ValueError)):
        add_in_place(*make())
    assert_same(add_in_place, make)


def test_results_keep_numpy_s_memory_order():
    def f(a, b, c):
        return [a + 1, a * b, a + a[0], np.exp(c), np.add(a, 1, order="C"), np.add(b, 1, order="F"), a.astype("f4")]

    a, b, c = np.ones((4, 3)).T, np.ones((3, 4)), np.ones((2, 3, 4)).transpose(1, 2, 0)
    assert [x.strides for x in assert_same(f, lambda: (a, b, c))] == [x.strides for x in f(a, b, c)]


def test_one_graph_broadcasts_every_size():
    def f(x, y):
        return np.hypot(x[:, None], y) + np.gcd(x, 6)[:, None]

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for rows, columns in [(3, 5), (7, 2), (1, 4), (0, 3)]:
        assert_same_call(compiled, f, np.arange(rows), np.arange(float(columns)))
    assert compiled.stats.graphs == 1


def test_scalars_and_other_operands():
    def f(x, k, zero_d):
        return 1j * x[1], x[1] * 1j, zero_d + 1, x == None, x[0] != None, x + [1, k[0]], k[1] // 0, -k[0]  # noqa: E711, RUF005

    assert_same(f, np.array([1.5, 2.5]), np.array([3, 4], "u1"), np.array(2.0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_scipy_special(dtype):
    s = scipy.special
    x, y = all_pairs(edge_values(dtype), edge_values(dtype))
    assert_ufuncs_agree([s.erf, s.erfc, s.expit, s.logit, s.xlogy], x, y)


def complex_grid(parts, dtype):
    return np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)


COMPLEX_FUNCTIONS = "sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh".split()  # noqa: SIM905


@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS)
def test_complex_functions_part_by_part(name):
    ufunc = getattr(np, name)
    magnitudes = [0.0, 1e-300, 1e-9, 0.4, 1.0, 1.5, 30.0, 710.0, 1e200, 1.7e308, np.inf]
    z = complex_grid([*magnitudes, *(-x for x in magnitudes), np.nan], "c16")
    got = sw.compile(lambda z: ufunc(z), fullgraph=True)(z)
    with np.errstate(all="ignore"):
        want = ufunc(z)
    finite = np.isfinite(z)
    for ours, theirs in [(got.real, want.real), (got.imag, want.imag)]:
        # C leaves some signs open where an argument is not finite.
        np.testing.assert_allclose(abs(ours), abs(theirs), rtol=2e-15, atol=1e-320)
        signed = ~np.isnan(theirs) & (finite | (~np.isnan(z) & (theirs != 0) & np.isfinite(theirs)))
        np.testing.assert_array_equal(np.signbit(ours[signed]), np.signbit(theirs[signed]))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_arithmetic(dtype):
    z = complex_grid([0.0, 0.5, -1.25, 2.0], dtype)
    rest = [f for f in UFUNCS if f.__name__ not in COMPLEX_FUNCTIONS and accepts(f, *[z] * f.nin)]
    assert_ufuncs_agree(rest, *all_pairs(z, z))
    assert_same(lambda z: (z**2, z**-1, z**0.5, z**5, z**-3, z**1.5, z / 2, abs(z * 1e30)), z)
