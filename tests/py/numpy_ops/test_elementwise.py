"""Conversions, and the elementwise functions that are not ufuncs."""

import numpy as np
import pytest
from promise import assert_same, assert_same_call

import stepwell as sw

X = np.array([[np.nan, -np.inf, -2.567, -0.0], [0.0, 0.125, 15.5, np.inf]])
K = np.array([-128, -15, 25, 127], "i1")
Z = np.array([1 + 2j, -1.55 + 0j, 0j, -3.25j])


@pytest.mark.parametrize("dynamic", [False, True])
def test_where_select_and_clip(dynamic):
    def f(x, k, n):
        chosen = np.where(x > 0, x, 0), np.where(k, k, 2.5), np.where(x[1, 1] > 0, 1, 2), np.where(k > 0)
        clipped = np.clip(x, 0, 1), x.clip(max=k), np.clip(k, -n, n), np.clip(k, 0.5, None), np.clip(x[1, 2], 0, 1)
        return chosen, clipped, np.select([x < 0, x < 1], [k, 7], default=-1)

    assert_same(f, X, K, 300, dynamic=dynamic)


def test_rounding():
    def f(x, k, z):
        return np.round(x), x.round(2), np.around(x, -1), k.round(), k[1:3].round(-1), z.round(1), round(x[0, 2], 1)

    assert_same(f, X, K, Z)


def test_formulas():
    def f(x, k, z):
        parts = np.real(z), np.imag(x), z.conj(), x.conj(), np.angle(z, deg=True), np.angle(k), np.iscomplex(z)
        return parts, np.sinc(x[1]), np.polyval([2, 0, x[1, 1]], k), np.fix(x), np.isposinf(x), np.isneginf(k)

    assert_same(f, X, K, Z)


def test_nan_to_num_copies_unless_told():
    def f(x):
        return np.nan_to_num(x), np.nan_to_num(x[0, 0]), np.nan_to_num(x, copy=False, nan=1, posinf=9.0)

    assert_same(f, X)


def test_closeness():
    def f(x, k):
        near = np.isclose(x, x + 1e-7), np.isclose(k, 25), np.allclose(x, x), np.allclose(x, x, equal_nan=True)
        return near, np.array_equal(k, k + 0.0), np.array_equal(x, k), np.array_equal(x, x, equal_nan=True)

    assert_same(f, X, K)


def test_casts():
    def f(x, k):
        arrays = (
            k.astype("u2"),
            x.astype(bool),
            x.astype("f2"),
            x.astype("c8"),
            x.astype(float, copy=False),
            np.int64(k),
        )
        return arrays, np.float32(x[1, 1]), np.uint8(k[0]), np.int32(x[1, 2]), k[0].astype(float), k[:1].item()

    assert_same(f, X, K)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_float_that_does_not_fit_raises_only_as_a_scalar(dtype):
    def f(out, x):
        out[0] = x[0] if dtype is np.int8 else 1
        out[1] = dtype(float(x[1]))

    compiled = sw.compile(f, fullgraph=True)
    for pair in [(-128.9, -0.5), (128.0, 1.0), (np.nan, 1.0), (1.0, 256.0), (1.0, -1.0), (1.0, np.inf)]:
        assert_same_call(compiled, f, np.zeros(2, dtype), np.array(pair))


def test_nested_sequences_become_arrays():
    def f(x, k):
        return np.array([[k[0], 2], [True, k[1]]]), np.array([x[0], k, (1, 2, 3, x[1, 1])]), np.exp([x[1, 1], 1])

    assert_same(f, X, K)


def test_questions_about_types_are_answered_in_capture():
    def f(x, k):
        kinds = np.result_type(k, 1.0), np.iscomplexobj(x), np.isscalar(k[0]), np.issubdtype(k.dtype, np.integer)
        return x + np.finfo(x.dtype).eps, np.iinfo(k.dtype).max, kinds, np.ndim(k), np.shape(x), np.size(x, 1)

    assert_same(f, X, K, dynamic=True)
