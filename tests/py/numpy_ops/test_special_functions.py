"""Special functions: vector code against mpmath and SciPy, `math`'s bit for bit, and SciPy's own loops on scalars."""

import math
import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special
import scipy.stats
from grad.differences import check_two_orders, summed
from promise import assert_same, assert_same_call

import stepwell as sw
from stepwell.frontend.numpy_ops.ufunc import special_coefficients

RANDOM = np.random.default_rng(0)
POSITIVE = np.concatenate([RANDOM.uniform(0, 12, 250), np.geomspace(1e-300, 1e300, 41), 1 + np.geomspace(1e-9, 0.1, 9)])
UNUSUAL = [0.0, -0.0, 1, 2, -1, -3, 0.5, -1e-310, 1e-310, 1e308, -1e308, np.inf, -np.inf, np.nan]
CHANCES = np.concatenate([RANDOM.random(100), np.geomspace(1e-320, 0.1, 100), 1 - np.geomspace(1e-16, 0.1, 20)])


def quantile(p):
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), float(scipy.special.ndtri(float(p))))


# The reference, points at which the error is relative, and points at which it is relative to the larger of that and 1.
EXACT = {
    "gammaln": (lambda x: mpmath.loggamma(x).real, POSITIVE, -RANDOM.uniform(0, 30, 100)),
    "digamma": (mpmath.digamma, POSITIVE, -RANDOM.uniform(0, 30, 100)),
    "ndtri": (quantile, CHANCES, []),
    "i0": (lambda x: mpmath.besseli(0, x), np.concatenate([RANDOM.uniform(-12, 12, 200), [30, 700]]), []),
    "j0": (mpmath.j0, [1e-9, 1e15, 1e300], RANDOM.uniform(-30, 30, 300)),
}


@pytest.mark.parametrize("name", EXACT)
def test_vector_code(name):
    exact, relative, absolute = EXACT[name]
    function, x = getattr(scipy.special, name), np.concatenate([relative, absolute])
    compiled = sw.compile(lambda x: function(x), fullgraph=True, dynamic=True)
    with mpmath.workprec(120):
        want = np.array([float(exact(mpmath.mpf(point))) for point in x])
    scale = np.maximum(abs(want), np.arange(len(x)) >= len(relative))
    assert (abs(compiled(x) - want) <= 8 * np.finfo(float).eps * scale).all()
    ends = UNUSUAL[:9] + UNUSUAL[11:] if name == "j0" else UNUSUAL
    assert_same_call(compiled, function, np.array(ends))


def test_types():
    def f(x, counts):
        return (
            scipy.special.gammaln(x),
            scipy.special.psi(counts),
            scipy.special.j0(x[0, 0]),
            np.i0(x.T),
            np.i0(counts[1]),
        )

    assert_same(f, np.arange(3, 9, dtype=np.float32).reshape(2, 3), np.arange(1, 4))


def test_derivatives():
    def f(x):
        bessel = scipy.special.i0(x / 4), scipy.special.j0(x), scipy.special.ndtri(0.5 + x / 81)
        return (
            scipy.special.gammaln(x + 0.5),
            scipy.special.digamma(x + 0.5),
            bessel,
            math.lgamma(x[1]),
            math.gamma(x[0]),
        )

    check_two_orders(summed(f), np.array([-2.2, 0.5, 0.0, 1.5, 9.0, 9.5, 38.0]))


def test_normal_quantiles():
    def f(q, scale):
        return scipy.stats.norm.ppf(q), scipy.stats.norm.isf(q, 3, scale), scipy.stats.norm.ppf(q[3], scale=scale[0])

    assert_same(f, np.array([0, 1, 2, 0.01, np.nan, 0.5]), np.array([[2], [0], [-1]]))


@pytest.mark.parametrize("function", [math.gamma, math.lgamma])
def test_maths_own_bits_and_errors(function):
    compiled = sw.compile(lambda x: function(x), fullgraph=True, dynamic=True)
    points = [*RANDOM.uniform(-9, 9, 500), *RANDOM.uniform(-180, 171, 500), *range(1, 30), 1e-30, -1e-30, -0.5, -2.25]
    assert [compiled(float(x)) for x in points] == [function(x) for x in points]
    assert not compiled.lower.__self__.side_exits
    for x in [*UNUSUAL, 172, 250, -250.5]:
        assert_same_call(compiled, function, float(x), may_exit=True)


def test_any_ufunc_on_scalars_is_a_c_call():
    def f(x):
        total = 0.0
        for k in range(len(x)):
            total += scipy.special.k1(x[k]) + scipy.special.betainc(2, k + 0.5, x[k]) * scipy.special.eval_legendre(
                k, 0.3
            )
        return total

    x = RANDOM.random(300)
    compiled = sw.compile(f)
    assert compiled(x) == f(x)
    assert compiled.lower(x).ir("sw").count("call @native.ufunc") == 3
    x[7] = 0
    with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        compiled(x)


def test_the_coefficients_are_what_the_script_derives():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "derive_special_coefficients.py"))
    assert Path(special_coefficients.__file__).read_text() == script["module_text"]()
