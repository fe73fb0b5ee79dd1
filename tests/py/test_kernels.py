"""Generated kernels: their results at sizes that are tiled and threaded, their memory and their threads."""

import os
import re
import signal
import threading

import numpy as np
import pytest
from expecttest import assert_expected_inline

import stepwell as sw
from benchmarks.kernels import layer_norm, softmax
from stepwell.passes.nests.matmul_tiles import PACKED_LEFT_BYTES
from stepwell.passes.target import TARGETS, find_target


def compiled(function, **options):
    return sw.compile(function, fullgraph=True, **options)


def whole_numbers(*shape, dtype=np.float64):
    """Their sums are exact in any order, so that one lost or repeated element shows."""
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(dtype)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def assert_exact(function, *args, fast=None):
    got, want = (fast or compiled(function))(*args), function(*args)
    for pair in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        np.testing.assert_array_equal(*pair, strict=True)


def product(a, b):
    return a @ b


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((1, 1), (1, 1), "f4"),
        ((2, 3), (3, 2), "f8"),
        ((7, 0), (0, 5), "f4"),
        ((7, 13), (13, 17), "f4"),
        ((96, 256), (256, 192), "f4"),
        ((251, 523), (523, 131), "f4"),
        ((101, 385), (385, 67), "f8"),
        ((3, 700), (700, 1001), "f4"),
        ((1001, 700), (700, 3), "f8"),
        ((5, 50_001), (50_001, 9), "f8"),
        ((1003, 701), (701,), "f4"),
        ((701,), (701, 1003), "f8"),
        ((203,), (203, 4099), "f4"),
        ((5, 67, 130), (5, 130, 71), "f4"),
        ((3, 1, 29, 31), (4, 31, 37), "f8"),
        ((1000, 3, 3), (1000, 3, 3), "f8"),
        ((67, 301), (301, 131), "i4"),
        ((67, 301), (301, 35), "i8"),
        ((67, 301), (301, 131), "i1"),
    ],
    ids=str,
)
def test_matmul(left, right, dtype):
    assert_exact(product, whole_numbers(*left, dtype=dtype), whole_numbers(*right, dtype=dtype)[::-1].copy())


@pytest.mark.parametrize(
    "function",
    [lambda a, b: a.T @ b, lambda a, b: a @ b.T, lambda a, b: a.T @ b.T, lambda a, b: a[::2, ::-1] @ b[:, 1::3]],
    ids=["left", "right", "both", "strided"],
)
def test_matmul_of_views(function):
    assert_exact(function, *whole_numbers(2, 203, 203, dtype="f4"))


@pytest.mark.skipif(not TARGETS["x86-64-v3"].runs_here, reason="runs AVX2 code")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "F")])
def test_a_left_operand_whose_rows_share_cache_sets_is_packed(dtype, order, dynamic, monkeypatch):
    monkeypatch.setenv("STEPWELL_CPU", "x86-64-v3")
    fast = compiled(product, dynamic=dynamic)
    for rows, depth, columns in [(431, 1024, 37), (211, 1031, 900), (130, 1100, 9), (5, 3, 2)]:
        a, b = np.asarray(whole_numbers(rows, depth), dtype, order), whole_numbers(depth, columns, dtype=dtype)
        assert_exact(product, a, b, fast=fast)
        if columns > 100:
            assert f"memref<{PACKED_LEFT_BYTES // a.itemsize}x" in fast.lower(a, b).ir("vector")


@pytest.mark.parametrize("dynamic", [False, True])
def test_row_reductions_of_a_large_matrix_read_rows_far_apart(dynamic):
    def function(a, b, x):
        return a @ x, (a * b).sum(1), b[:, 1:].max(1)

    fast = compiled(function, dynamic=dynamic)
    for rows, length in [(1003, 701), (9, 40_000), (3, 130), (0, 200)]:
        assert_exact(function, *whole_numbers(2, rows, length), whole_numbers(length), fast=fast)
    text = compiled(product).lower(np.ones((2048, 512)), np.ones(512)).ir("vector")
    assert text.count("memref.store") == 4


@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 4099 + 256, 203), (203, 130, 7)])
def test_a_few_dot_products(rows, depth, columns):
    a, b = whole_numbers(rows, depth + 1, dtype="f4"), whole_numbers(columns, depth + 1, dtype="f4")
    a[:, -1] = np.inf
    assert_exact(lambda a, b: a[:, :-1] @ b[:, :-1].T, a, b)


def test_a_wide_sum_down_the_rows_runs_along_them():
    vector = compiled(product).lower(normal(100), normal(100, 5000)).ir("vector")
    assert "vector.load" in vector and "vector.from_elements" not in vector


@pytest.mark.parametrize("columns", [24, 40, 48, 49, 100, 112])
def test_a_remainder_of_columns_stays_in_vectors(columns):
    fast, operands = compiled(product), (whole_numbers(200, 300, dtype="f4"), whole_numbers(300, columns, dtype="f4"))
    assert_exact(product, *operands, fast=fast)
    lanes = re.findall(r"math\.fma .* vector<(\d+)xf32>", fast.lower(*operands).ir("vector"))
    assert all(int(count).bit_count() == 1 or int(count) < 4 for count in lanes)
    assert lanes or not find_target().has_fma


def test_a_packed_operand_is_shared_only_until_it_changes():
    def products(a, b):
        first, second = a @ b.T, (a + 1) @ b.T
        b += 1
        return first, second, a @ b.T

    a, b = whole_numbers(300, 70), whole_numbers(90, 70)
    for got, want in zip(compiled(products)(a, b.copy()), products(a, b), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c8"])
def test_transposes_and_interleaved_elements(dtype, dynamic):
    def rearranged(x):
        return x.T.copy(), x[:67, :67] + x[:67, :67].T, x[::-1, 1:].T.copy(), x[:, :-1:2] - x[:, 1::2]

    assert_exact(rearranged, whole_numbers(131, 203, dtype=dtype), fast=compiled(rearranged, dynamic=dynamic))


def test_an_empty_result_that_is_also_read_backwards():
    def function(a):
        doubled = a[:0] * 2
        return doubled[:, ::-1].astype(np.int64), doubled

    assert_exact(function, np.ones((8, 8))[::2, ::2], fast=compiled(function, dynamic=True))


def test_a_long_function_shares_kernels_among_its_small_nests():
    def sweeps(x):
        for shift in tuple(range(1, 4)) * 12:
            x[shift:] = (x[shift:] + x[:-shift] - x.sum(0)) % 7
        return x

    fast, x = compiled(sweeps), whole_numbers(40, 50)
    assert 0 < len(re.findall("func.func private @stepwell_kernel", fast.lower(x).ir("vector"))) < 12
    np.testing.assert_array_equal(fast(x.copy()), sweeps(x))


def test_attention_keeps_only_a_tile_of_its_scores(fresh_context):
    def attention(q, k, v):
        return softmax(q @ k.swapaxes(-1, -2)) @ v

    used, (q, k, v) = fresh_context(2), normal(3, 1, 2, 2048, 16)
    np.testing.assert_allclose(compiled(attention)(q, k, v), attention(q, k, v), atol=1e-5)
    assert 0 < used.fields.scratch_bytes < 2048 * 2048 * 4 // 4


@pytest.mark.parametrize("rows", [2, 24, 49, 197])
def test_linear_layers_on_few_rows(rows):
    def layers(x, first, second):
        hidden = x @ first.T
        return hidden, np.maximum(hidden, 0) @ second.T, x @ second

    weights = whole_numbers(700, 403, dtype="f4") // 4, whole_numbers(403, 700, dtype="f4") // 4
    assert_exact(layers, whole_numbers(rows, 403, dtype="f4"), *weights)


def test_matmul_with_dynamic_sizes_and_the_work_after_it():
    def layer(x, w, bias):
        return np.maximum(x @ w + bias, 0)

    fast = compiled(layer, dynamic=True)
    for m, k, n in [(40, 50, 60), (2, 3, 5), (7, 385, 65), (250, 700, 131), (5, 9000, 17), (1001, 2, 500)]:
        assert_exact(layer, whole_numbers(m, k), whole_numbers(k, n), whole_numbers(n), fast=fast)
    assert fast.stats.graphs == 1


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 1), (0, 2), (1, 2), None], ids=str)
def test_reductions_over_every_axis(axis):
    def reductions(x, n):
        return x.sum(axis), x.max(axis), n.sum(axis)

    x = whole_numbers(131, 67, 203, dtype="f4")
    # Peaks that stand out, in the places that remainder loops handle.
    x[-1, 3, 5], x[3, -1, 5], x[3, 5, -1] = 100, 200, 300
    fast = compiled(reductions)
    assert_exact(reductions, x, x.astype("i2"), fast=fast)
    x[-1, -1, -1] = np.nan
    assert_exact(reductions, x, whole_numbers(*x.shape, dtype="i2"), fast=fast)
    assert "stepwell_launch" in fast.lower(x, np.zeros(x.shape, "i2")).ir("vector")


@pytest.mark.parametrize("shape", [(300_001, 3), (3, 300_001), (200, 5003)], ids=str)
def test_reductions_of_narrow_and_wide_arrays(shape):
    assert_exact(lambda x: (x.sum(0), x.sum(1), x.argmin(0), x.argmax(1)), whole_numbers(*shape))


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("shape", "axis"), [((8_000_003,), 0), ((8, 1_000_003), 1), ((1_000_003, 8), 0)], ids=str)
def test_long_float32_sums_are_as_accurate_as_numpys(shape, axis, dynamic):
    fast = compiled(lambda x: x.sum(axis), dynamic=dynamic)
    for x in (np.random.default_rng(0).random(shape, dtype=np.float32), np.full(shape, 0.1, np.float32)):
        exact = x.sum(axis, dtype=np.float64)
        ours, numpys = (np.abs(total / exact - 1).max() for total in (fast(x), x.sum(axis)))
        # NumPy may be right to the last bit by luck.
        assert ours <= max(numpys, 2 * np.finfo(np.float32).eps)


def test_equal_layers_compile_to_the_kernels_of_one():
    def network(x, weights):
        for w in weights:
            x = np.tanh(x @ w)
        return x

    def kernels(layers):
        text = compiled(network).lower(normal(256, 256), [normal(256, 256) for _ in range(layers)]).ir("vector")
        return len(re.findall(r"func\.func private @stepwell_kernel", text))

    assert kernels(6) == kernels(1) > 0


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("function", [softmax, layer_norm])
def test_row_kernels_need_no_full_size_temporary(function, dynamic, fresh_context):
    x = normal(2048, 1000)
    args = (x,) if function is softmax else (x, normal(1000), normal(1000))
    used = fresh_context(2)
    np.testing.assert_allclose(compiled(function, dynamic=dynamic)(*args), function(*args), rtol=1e-5, atol=1e-5)
    assert used.fields.scratch_bytes < x.nbytes / 20


def test_scratch_bytes_do_count_a_full_size_temporary(fresh_context):
    x, used = normal(2048, 1000), fresh_context(2)
    assert_exact(lambda x: np.sort(x)[:, 0] + 1, x)
    assert used.fields.scratch_bytes >= x.nbytes


def test_results_do_not_depend_on_the_number_of_threads(fresh_context):
    fast, x = compiled(lambda x: (x.sum(), x.sum(0), x[:, :9].T @ x[:, :20], x[:200] @ x[:300].T)), normal(9000, 301)
    results = []
    for threads in (1, 2, 3):
        assert fresh_context(threads).fields.workers == threads
        results.append([each.tobytes() for each in fast(x)])
    assert results[0] == results[1] == results[2]


def test_selections_do_not_depend_on_the_number_of_threads(fresh_context):
    fast, x = compiled(lambda x: (np.partition(x, (5, 200_000)), x[x > 0])), normal(300_001)
    results = []
    for threads in (1, 2, 5):
        fresh_context(threads)
        results.append([each.tobytes() for each in fast(x)])
    assert results[0] == results[1] == results[2]
    assert results[0][1] == x[x > 0].tobytes()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_parallel_kernels(fresh_context):
    fresh_context(2)
    fast, x = compiled(softmax), normal(2048, 1000)
    want = fast(x)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(20)
            os._exit(not (np.array_equal(fast(x), want) and len(os.listdir("/proc/self/task")) > 1))
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert np.array_equal(fast(x), want)


def test_python_runs_during_a_compiled_call():
    def count_up(progress, steps):
        for _ in range(steps):
            progress[:] = np.sqrt(progress * progress) + 1

    fast, progress, steps = compiled(count_up), np.zeros(4096), 50_000
    fast(progress, steps)
    progress[:] = 0
    thread = threading.Thread(target=fast, args=(progress, steps))
    thread.start()
    seen = set()
    while thread.is_alive():
        seen.add(float(progress[0]))
    # With the GIL held, this thread could look only before and after.
    assert any(0 < value < steps for value in seen)


def graph_of(function, *args):
    return compiled(function).lower(*args).ir("sw").strip()


def test_graph_shares_equal_work_and_drops_unused_work():
    def square_of_sum(x, y):
        _ = np.exp(x)
        return (x + y) * (y + x) * 1

    assert_expected_inline(
        graph_of(square_of_sum, np.ones(20), np.ones(20)),
        """\
module {
  func.func @square_of_sum(%arg0: tensor<20xf64>, %arg1: tensor<20xf64>) -> tensor<20xf64> {
    %0 = "sw.add"(%arg0, %arg1) : (tensor<20xf64>, tensor<20xf64>) -> tensor<20xf64>
    %1 = "sw.mul"(%0, %0) : (tensor<20xf64>, tensor<20xf64>) -> tensor<20xf64>
    return %1 : tensor<20xf64>
  }
}""",
    )


def test_graph_of_a_linear_layer():
    def linear(x, w, bias):
        return x @ w.T + bias

    assert_expected_inline(
        graph_of(linear, normal(20, 30), normal(40, 30), normal(40)),
        """\
module {
  func.func @linear(%arg0: tensor<40x30xf32>, %arg1: tensor<20x30xf32>, %arg2: tensor<40xf32>) -> tensor<20x40xf32> {
    %0 = "sw.transpose"(%arg0) {permutation = [1, 0]} : (tensor<40x30xf32>) -> tensor<30x40xf32>
    %1 = "sw.matmul"(%arg1, %0) : (tensor<20x30xf32>, tensor<30x40xf32>) -> tensor<20x40xf32>
    %2 = "sw.broadcast"(%arg2) {axes = [1]} : (tensor<40xf32>) -> tensor<20x40xf32>
    %3 = "sw.add"(%1, %2) : (tensor<20x40xf32>, tensor<20x40xf32>) -> tensor<20x40xf32>
    return %3 : tensor<20x40xf32>
  }
}""",
    )


def test_graph_of_an_update_in_place():
    def accumulate(total, x):
        total[::2] += x

    assert_expected_inline(
        graph_of(accumulate, np.ones(40), np.ones(20)),
        """\
module {
  func.func @accumulate(%arg0: memref<?xf64>, %arg1: tensor<20xf64>) {
    %0 = "sw.read"(%arg0) {offset = 0 : i64, strides = [1]} : (memref<?xf64>) -> tensor<40xf64>
    %1 = "sw.slice"(%0) {starts = [0], steps = [2]} : (tensor<40xf64>) -> tensor<20xf64>
    %2 = "sw.add"(%1, %arg1) : (tensor<20xf64>, tensor<20xf64>) -> tensor<20xf64>
    "sw.write"(%arg0, %2) {offset = 0 : i64, strides = [2]} : (memref<?xf64>, tensor<20xf64>) -> ()
    return
  }
}""",
    )


def test_reductions_of_one_array_share_a_pass_though_their_results_are_used_between():
    def spread(x):
        low = x.min() * 2
        return x.max() - low, (x - low).sum()

    x = whole_numbers(1000)
    assert_exact(spread, x)
    assert compiled(spread).lower(x).ir("linalg").count("linalg.generic") == 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_scans_and_row_scatters_share_what_is_independent(dynamic):
    def running(x, rows):
        totals = np.zeros((7, x.shape[2]))
        np.add.at(totals, rows, x[0])
        return x.cumsum(0), np.maximum.accumulate(x, 1) * 2, x.cumsum(2).sum(2), totals

    x, rows = whole_numbers(23, 301, 67), np.arange(301) // 3 % 7
    assert_exact(running, x, rows, fast=compiled(running, dynamic=dynamic))
    assert "stepwell_launch" in compiled(lambda x: x.cumsum(2)).lower(x).ir("vector")


def test_a_temporary_that_a_tile_sees_through_two_views():
    def function(c):
        v = c[:, 1:-1].astype(np.uint8) * (c[:, 1:-1] + c[:, 1:-1])
        for _ in range(3):
            v -= np.cumprod(v, axis=1)
        return v

    c = np.random.default_rng(0).integers(0, 2**40, (63, 126)).astype(np.uint64)[:, ::2]
    np.testing.assert_array_equal(sw.compile(function, fullgraph=True)(c), function(c))
