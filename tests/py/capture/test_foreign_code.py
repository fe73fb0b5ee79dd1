"""Pure-Python functions that others wrote give the plain result when compiled. As a script, it counts the graphs."""

import base64
import calendar
import colorsys
import copy
import difflib
import fnmatch
import fractions
import heapq
import json
import posixpath
import shlex
import statistics
import string
import textwrap
import types
import urllib.parse

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.spatial.distance
import scipy.special
import scipy.stats
from harness import whole
from numpy.polynomial import chebyshev, hermite, legendre, polynomial
from promise import assert_equal

import stepwell as sw

V, W = np.array([0.5, 1.5, 0.25, 2.0, 1.0]), np.array([1.0, 0.5, 2.0, 0.75, 3.0])
M = np.arange(1.0, 10.0).reshape(3, 3) ** 1.5

CALLS = [
    *[(np.average, V, None, W), (np.trapezoid, V, W), (np.gradient, V), (np.polyval, V, W), (np.sinc, V)],
    *[(np.kron, M, M), (np.rot90, M), (np.flipud, M), (np.hamming, 8), (np.vander, V), (np.cov, M), (np.unwrap, V * 5)],
    *[(np.ediff1d, V), (np.isclose, V, W), (np.moveaxis, M, 0, 1), (np.linalg.matrix_power, M, 3), (np.atleast_2d, V)],
    *[(polynomial.polyval, V, W), (chebyshev.chebval, V, W), (legendre.legval, V, W), (hermite.hermval, V, W)],
    *[(scipy.optimize.rosen, V), (scipy.optimize.rosen_der, V), (scipy.optimize.rosen_hess_prod, V, W)],
    *[(scipy.special.softmax, V), (scipy.special.log_softmax, V), (scipy.integrate.trapezoid, V, W)],
    *[(scipy.integrate.cumulative_trapezoid, V), (scipy.integrate.simpson, V), (scipy.stats.zscore, V)],
    *[(scipy.spatial.distance.cosine, V, W), (scipy.spatial.distance.cityblock, V, W), (scipy.linalg.hilbert, 4)],
    *[(scipy.spatial.distance.sqeuclidean, V, W), (scipy.spatial.distance.braycurtis, V, W)],
    *[(colorsys.rgb_to_hsv, 0.2, 0.7, 0.4), (colorsys.hls_to_rgb, 0.2, 0.7, 0.4), (colorsys.rgb_to_yiq, V, W, V)],
    *[(statistics.median, [3, 1, 2, 5]), (statistics.variance, [1.0, 2.5, 4.0]), (heapq.nsmallest, 2, [3, 1, 2])],
    *[
        (textwrap.fill, "one two three four", 9),
        (string.capwords, "a bc"),
        (shlex.split, "a 'b c'"),
        (calendar.isleap, 2024),
    ],
    *[
        (posixpath.join, "a", "b"),
        (urllib.parse.quote, "a b/é"),
        (json.dumps, {"a": [1, None]}),
        (base64.b32encode, b"abc"),
    ],
    *[(difflib.get_close_matches, "appel", ["ape", "apple"]), (fnmatch.fnmatch, "a.py", "*.py")],
    *[(copy.deepcopy, [V, {"a": (1, 2)}]), (fractions.Fraction.limit_denominator, fractions.Fraction(3.14159), 10)],
]


def source_of(function):
    """A copy that Stepwell's table does not know, so that its own bytecode is what gets captured."""
    function = getattr(function, "_implementation", function)
    duplicate = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    duplicate.__kwdefaults__ = function.__kwdefaults__
    return duplicate


def check(function, *args):
    compiled = sw.compile(source_of(function), dynamic=True if function.__module__ == "colorsys" else None)
    for _ in range(2):
        assert_equal(compiled(*copy.deepcopy(args)), function(*copy.deepcopy(args)))
    return compiled.stats


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0].__name__)
def test_gives_the_plain_result(call):
    check(*call)


def test_scipys_tests_of_array_types_are_no_break():
    # Making the argument also imports what the function needs.
    whole(lambda x: scipy.optimize.rosen_der(x), (scipy.optimize.rosen_der(V),))


if __name__ == "__main__":
    results = {f"{call[0].__module__}.{call[0].__name__}": check(*call) for call in CALLS}
    for name, stats in results.items():
        print(f"{name}: {stats.graphs} graphs, {stats.breaks} breaks")
    unbroken = [stats.graphs for stats in results.values() if not stats.breaks and not stats.fallbacks]
    print(f"{len(CALLS)} functions: {unbroken.count(1)} are one graph, {unbroken.count(0)} need none, the rest break")
