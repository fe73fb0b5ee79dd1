import numpy as np
import pytest
from promise import assert_same

import stepwell as sw


def whole(*shape, dtype=float):
    """Small whole numbers, whose products add up exactly in any order."""
    real, imag = np.random.default_rng(sum(shape)).integers(1, 9, (2, *shape))
    return real > 6 if dtype is bool else (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, np.complex128])
def test_matrices_and_vectors(dtype):
    def f(a, b, v):
        return a @ b, a @ v, v @ b, v @ v, np.vdot(a, a), np.vecdot(a, v)

    assert_same(f, whole(5, 7, dtype=dtype), whole(7, 3, dtype=dtype), whole(7, dtype=dtype))


@pytest.mark.parametrize("dynamic", [False, True])
def test_batches_broadcast(dynamic):
    assert_same(lambda a, b: (a @ b, a @ b[0, :, 0], np.dot(a, b)), whole(2, 1, 4, 5), whole(3, 5, 6), dynamic=dynamic)


def test_an_empty_sum_is_zero():
    assert_same(lambda a, b: (a @ b, b.T @ b, a @ b[:, 0]), whole(3, 0), whole(0, 4))


def test_sizes_that_do_not_match_raise():
    assert_same(lambda a: a @ a, whole(2, 3))
    assert_same(lambda a: a[a > 2] @ a, np.arange(5.0))


def test_the_output_may_be_an_operand():
    def f(a, b):
        a @= b
        return np.matmul(b, a, out=b)

    assert_same(f, whole(4, 4), whole(4, 4).T)


def test_a_product_with_a_vector_is_no_matmul():
    assert "sw.matmul" not in sw.compile(lambda a, v: a.T @ (a @ v)).lower(whole(5, 3), whole(3)).ir("sw")


def test_other_products():
    def f(a, b, t):
        sums = np.inner(a, a), np.tensordot(t, a, ([1, 2], [1, 0])), np.trace(t, 1, 1, 2), np.dot(a, 2)
        return sums, np.outer(a, b[0]), np.kron(a, b), np.cross(a, b[:, 0] * [1, -2, 5])

    assert_same(f, whole(4, 3, dtype=np.int32), whole(3, 2, dtype=np.float32), whole(2, 3, 4))


def test_einsum():
    def f(a, b, t):
        chains = np.einsum("ij,jk,kl->li", a, b, a), np.einsum("...j,jk", t, b), np.einsum(a, [0, 1], b, [1, 0])
        views = np.einsum("ii->i", a[:, :3]), np.einsum("hij->jhi", t)
        return chains, views, np.einsum("hii->h", t[:, :, :3]), np.einsum("ij,ij->j", a, a[:1], optimize=True)

    assert_same(f, whole(3, 4), whole(4, 3, dtype=np.int16), whole(2, 3, 4))


def test_norms():
    def f(x):
        vectors = [np.linalg.norm(x, order, 1) for order in (None, 0, 1, 3, np.inf, -np.inf)]
        return vectors, [np.linalg.norm(x, order, keepdims=True) for order in ("fro", 1, -np.inf)], np.linalg.norm(x)

    assert_same(f, whole(4, 5, dtype=np.int32) - 4)


@pytest.mark.parametrize("sizes", [(9, 4), (4, 9)])
def test_convolution(sizes):
    def f(a, v):
        return [(np.convolve(a, v, mode), np.correlate(a, v, mode)) for mode in ("full", "same", "valid")]

    assert_same(f, whole(sizes[0]), whole(sizes[1], dtype=np.int32), dynamic=sizes[0] > sizes[1])


def test_an_infinite_weight_does_not_meet_the_padding():
    assert_same(lambda a, v: np.convolve(a, v), whole(5), np.array([np.inf, 1.0, 2.0]), may_exit=True)


def test_einsum_with_large_labels():
    assert_same(lambda a: np.einsum(a, [4, 5], a, [6, 5]), np.arange(4.0).reshape(2, 2))
