"""Matrix products and attention: their results, their fusion, and what ptxas makes of them."""

import re

import numpy as np
import pytest
from devices import assert_on_device, families, numbers, on_device
from ptxas import assembled


def close(tolerance):
    def agree(got, want):
        np.testing.assert_allclose(got[0], want[0], rtol=tolerance, atol=tolerance, strict=True)

    return agree


def layer(x, weights, bias):
    return np.maximum(x @ weights + bias, 0)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_a_product_and_its_epilogue_are_one_kernel(dtype, dynamic):
    args = [(numbers(*shape) * 2).astype(dtype) for shape in [(2, 70, 37), (37, 67), (67,)]]
    compiled = assert_on_device(layer, *args, dynamic=dynamic, agree=close(3e-2 if dtype == np.float16 else 1e-4))
    assert (compiled.stats.launches, families(compiled, *args)[-1]) == (1, "matmul")
    assert ("mma.sync" in compiled.lower(*args).ir("ptx")) == (dtype == np.float16)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("orders", ["CF", "FC"])
def test_operands_may_lie_either_way(orders, dtype):
    a, b = (np.array(numbers(*shape) * 3, np.int8) for shape in [(72, 80), (80, 24)])
    assert_on_device(lambda a, b: a @ b, a.astype(dtype, orders[0]), b.astype(dtype, orders[1]), agree=close(0))


def test_operands_of_two_types_are_still_a_matmul():
    args = np.round(numbers(70, 40, dtype=np.float16)), np.round(numbers(40, 50))
    assert "matmul" in families(assert_on_device(lambda a, b: a @ b, *args, agree=close(0)), *args)


def test_few_long_sums_are_cut_into_parts():
    args = numbers(9000, 9, dtype=np.float64), numbers(9000, 10, dtype=np.float64)
    assert families(assert_on_device(lambda a, b: a.T @ b, *args), *args) == ["reduction"] * 2


def test_a_product_over_nothing_is_zero():
    compiled = assert_on_device(lambda a, b: a @ b, numbers(9, 5), numbers(5, 11), dynamic=True)
    assert np.array_equal(compiled(numbers(9, 0), numbers(0, 11)), np.zeros((9, 11)))


def test_an_epilogue_does_not_overwrite_what_the_product_still_reads():
    def f(x, w):
        x += x @ w

    assert_on_device(f, numbers(70, 130), numbers(130, 130))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_large_tiles(dtype):
    args = [(numbers(*shape) * 3).astype(np.int8).astype(dtype) for shape in [(1283, 16), (16, 1288), (1288,)]]
    assert_on_device(layer, *args, agree=close(0))
    large = [np.empty(shape, dtype) for shape in [(4096, 4096), (4096, 4096), (4096,)]]
    assert not assembled(on_device(layer).lower(*large).ir("ptx"))


def attention(q, k, v):
    scores = q @ k.transpose(0, 2, 1) / 8.0
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def causal_attention(q, k, v):
    is_past = np.arange(k.shape[1]) <= np.arange(q.shape[1])[:, None]
    scores = np.where(is_past, q @ k.transpose(0, 2, 1), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "dtype", "features", "dynamic"),
    [
        (attention, np.float32, 24, False),
        (attention, np.float16, 128, False),
        (causal_attention, np.float32, 100, False),
        (causal_attention, np.float64, 70, True),
    ],
)
def test_attention_is_one_kernel_without_spills(function, dtype, features, dynamic):
    args = [numbers(*shape, dtype=dtype) for shape in [(2, 69, 20), (2, 75, 20), (2, 75, features)]]
    compiled = assert_on_device(function, *args, dynamic=dynamic, agree=close(5e-3 if dtype == np.float16 else 1e-5))
    assert [family for family in families(compiled, *args) if family != "elementwise"] == ["attention"]
    assert not assembled(compiled.lower(*args).ir("ptx"))


def masked_attention(q, k, v, mask):
    scores = q @ k.T + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def guarded_attention(q, k, v, mask):
    scores = q @ k.T + mask
    peak = scores.max(-1, keepdims=True)
    weights = np.exp(scores - np.where(np.isfinite(peak), peak, 0))
    total = weights.sum(-1, keepdims=True)
    return weights @ v / np.where(total == 0, 1, total), total


def sharpened_attention(q, k, v, mask):
    scores = q @ k.T + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True)) ** 2
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize(
    ("function", "passes"), [(masked_attention, 1), (guarded_attention, 1), (sharpened_attention, 3)]
)
def test_a_plain_softmax_takes_one_pass_whatever_its_rows_hold(function, passes):
    mask, v = np.zeros((12, 150), np.float32), numbers(150, 10)
    mask[0], mask[1, :140], mask[2, 3:], mask[3, 70], mask[4, 70] = -np.inf, -np.inf, -np.inf, np.inf, np.nan
    mask[5], mask[6], mask[7, :64] = np.arange(150) * 8, -64, -1e30
    if function is masked_attention:
        # Weights that are not yet divided would overflow these.
        v[:, 0] = 3e38 / 2
    args = np.round(numbers(12, 9)), np.round(numbers(150, 9)) / 4, v, mask

    with np.errstate(all="ignore"):
        compiled, want = on_device(function), function(*args)
    got = compiled(*args)
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    assert len(re.findall(r"scf.for .* to %c150\w* step %c64", compiled.lower(*args).ir("gpu"))) == passes


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_whole_tiles_are_double_buffered_where_they_are_aligned(dtype):
    """One program meets inner blocks with a ragged end, edge blocks, and rows that start off a vector's boundary."""
    compiled = on_device(lambda a, b: a @ b, dynamic=True)
    for depth, offset in [(104, 0), (104, 1), (99, 0)]:
        a = np.round(numbers(70 * depth + 1) * 2).astype(dtype)[offset:][: 70 * depth].reshape(70, depth)
        b = np.round(numbers(depth, 136) * 2).astype(dtype)
        assert np.array_equal(compiled(a, b), a @ b)
    assert compiled.stats.graphs == 1


def test_weights_that_are_returned_are_not_fused_away():
    def f(q, k, v):
        weights = np.exp(q @ k.T)
        weights = weights / weights.sum(-1, keepdims=True)
        return weights, weights @ v

    args = numbers(20, 9), numbers(30, 9), numbers(30, 10)
    assert "attention" not in families(assert_on_device(f, *args), *args)
