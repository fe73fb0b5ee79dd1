"""Each family of kernels is chosen where it should be, and agrees with NumPy."""

import re

import hypothesis
import numpy as np
import pytest
from devices import DEVICE, assert_on_device, both_orders, families, numbers, on_device
from fuzzing import oracle
from fuzzing.generator import SETTINGS, programs
from mlir import ir
from promise import assert_equal, assert_same_call
from ptxas import assembled

import stepwell as sw
from stepwell.passes.gpu.ptx import ptx

DYNAMIC = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


@DYNAMIC
def test_elementwise_takes_any_length_and_alignment(dynamic):
    def f(x, y):
        y += x
        return x * y + 1

    compiled, x = on_device(f, dynamic=dynamic), numbers(1100)
    for start, length in [(0, 1024), (1, 1024), (3, 1027), (2, 3)] + [(0, 0)] * dynamic:
        assert_same_call(compiled, f, lambda s=start, n=length: (abs(x)[s : s + n], abs(x[::-1])[:n]))
    assert "ld.global.v4" in compiled.lower(x, x.copy()).ir("ptx")


def test_a_hosts_array_need_not_be_aligned():
    def f(raw, words):
        words += 1
        return np.bitwise_count(raw)

    def make():
        raw = np.arange(90, dtype=np.uint8)
        return raw, raw[3:83].view(np.int64)

    assert_same_call(on_device(f), f, make)
    raw = np.zeros(90, np.uint8)
    with pytest.raises(sw.DeviceError, match="overlap at a distance"):
        on_device(np.add)(raw[:80].view(np.int64), raw[1:81].view(np.int64))


@DYNAMIC
@pytest.mark.parametrize("shape", [(3, 20_011), (4099, 5), (70, 300)], ids=str)
def test_reductions_along_rows_columns_and_all(shape, dynamic):
    def f(x, k):
        return x.sum(0), x.max(1), (x * x).sum(), k.min(1), k.any(0)

    k = np.random.default_rng(0).integers(-100, 100, shape, np.int8)
    compiled = assert_on_device(f, numbers(*shape, dtype=np.float64), k, dynamic=dynamic)
    assert "nvvm.shfl.sync" in compiled.lower(numbers(*shape, dtype=np.float64), k).ir("nvvm")


@pytest.mark.parametrize("shape", [(3, 5, 37), (9, 1, 2052), (9000, 9), (700, 200), (2, 20_000)], ids=str)
def test_a_normalisation_of_rows_is_one_kernel(shape):
    def f(x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    assert assert_on_device(f, numbers(*shape)).stats.launches == 1


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def test_a_row_is_read_once_and_written_once():
    ir = on_device(softmax).lower(np.empty((8192, 4096), np.float32)).ir("gpu")
    assert "memref.alloc" not in ir and "scf.for" not in ir
    assert (ir.count("vector.load"), ir.count("vector.store")) == (4, 4)


def test_a_row_whose_length_is_known_only_at_run_time():
    compiled = on_device(softmax, dynamic=True)
    for length, launches in [(64, 1), (1001, 1), (16_384, 1), (63, 3), (16_385, 3)]:
        for _ in both_orders():
            compiled.stats.launches = 0
            assert_same_call(compiled, softmax, numbers(9, length))
            assert compiled.stats.launches == launches
    assert compiled.stats.graphs == 1


@DYNAMIC
def test_rows_are_updated_in_place_past_an_unrelated_nest(dynamic):
    def f(x, running, other):
        totals = x.sum(1)
        columns = other.sum(0)
        running += totals
        x[...] = x * running[:, None]
        return columns, totals

    args = numbers(41, 150, dtype=np.float64), numbers(41, dtype=np.float64), numbers(5, 9, dtype=np.float64)
    assert "rows" in families(assert_on_device(f, *args, dynamic=dynamic), *args)


@pytest.mark.parametrize(("dtype", "dynamic"), [(np.int8, False), (np.float32, True), (np.float64, False)])
def test_a_transposed_operand_is_read_in_tiles(dtype, dynamic):
    def f(x, y):
        y += x.mT

    args = (numbers(2, 403, 332) * 9).astype(dtype), np.ones((2, 332, 403), dtype)
    assert families(assert_on_device(f, *args, dynamic=dynamic, agree=assert_equal), *args) == ["transpose"]


def test_a_thread_that_takes_several_points_gathers_only_with_indices_that_were_checked():
    def f(at, table):
        at[1:] = table[at[1:]]

    assert_on_device(f, np.arange(300_001, dtype=np.int32) % 7, np.arange(7, dtype=np.int32) + 1000, agree=assert_equal)


def test_rows_that_need_other_rows_wait_for_them():
    def f(x):
        totals = x.sum(1)
        return x * totals[::-1, None] + totals

    assert assert_on_device(f, numbers(70, 70)).stats.launches > 1


def test_a_total_stays_on_the_device():
    def f(x, steps):
        for _ in range(steps):
            x = x / np.sqrt((x * x).sum()) + 1
        return x

    compiled = assert_on_device(f, numbers(300), 30, dynamic=True)
    assert "read_request" not in compiled.lower(numbers(300), 30).ir("nvvm")


def test_a_long_sum_is_as_accurate_as_numpys():
    x = np.full((1030, 1 << 10), 0.1, np.float32)
    assert_on_device(lambda x: x.sum(), x, agree=assert_equal)
    x[5, 5] = np.inf
    assert_on_device(lambda x: x.sum(), x, agree=assert_equal)


@DYNAMIC
@pytest.mark.parametrize(("shape", "axis"), [((9001,), 0), ((3, 700), 1), ((40, 1100), 0)], ids=str)
def test_scans(shape, axis, dynamic):
    def f(x, k):
        return np.cumsum(x, axis), np.maximum.accumulate(x, axis), np.cumsum(k, axis), np.cumprod(1 + x / 99, axis)

    x = numbers(*shape, dtype=np.float64)
    compiled = assert_on_device(f, x, (x * 9).astype(np.int16), dynamic=dynamic)
    kinds = families(compiled, x, (x * 9).astype(np.int16))
    assert kinds.count("scan") == 3 or shape[-1] == 1100


@DYNAMIC
def test_scatter_leaves_the_last_of_equal_indices(dynamic):
    def f(x, at, values):
        x[at] = values

    args = np.zeros(50), np.random.default_rng(0).integers(-20, 30, 1000), np.arange(1000.0)
    assert "scatter_claim" in families(assert_on_device(f, *args, dynamic=dynamic), *args)


@pytest.mark.parametrize(
    ("ufunc", "dtype", "scale", "family"),
    [
        (np.add, np.float32, 1, "scatter"),
        (np.add, np.float32, 2.0**-149, "scatter"),
        (np.add, np.int8, 1, "scatter"),
        (np.maximum, np.uint64, 1, "scatter"),
        (np.multiply, np.float64, 0.37, "ordered"),
    ],
)
def test_scatter_combines_atomically_where_order_cannot_matter(ufunc, dtype, scale, family):
    def f(x, at, values):
        ufunc.at(x, at, values)

    at = np.random.default_rng(0).integers(0, 7, 300)
    args = (np.ones(7) * scale).astype(dtype), at, ((at + 1) * scale).astype(dtype)
    assert families(assert_on_device(f, *args, agree=assert_equal), *args)[-1] == family


@pytest.mark.parametrize("bad", [50, -51])
def test_bad_indices_are_reported_as_on_the_cpu(bad):
    def f(x, at):
        x += 1
        return x[at]

    x, at = numbers(50), np.arange(300) % 50
    at[123] = bad
    assert_same_call(on_device(f), f, x, at)
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 50"):
        on_device(f)(x, at)


@DYNAMIC
def test_sorting_is_stable_with_nan_last(dynamic):
    x = numbers(3, 77).round(1)
    x[1, ::9] = np.nan
    assert_on_device(lambda x: (np.sort(x), np.argsort(x, axis=0, kind="stable")), x, dynamic=dynamic)


def test_a_scalar_loop_is_one_launch_and_stops_at_its_error():
    def f(x, following, steps):
        at, total = 0, 0.0
        for _ in range(steps):
            total += x[at]
            x[at] = total
            at = following[at]
        return total

    compiled = on_device(f, dynamic=True)
    assert_same_call(compiled, f, np.arange(200.0), np.arange(1, 201), 200)
    assert compiled.stats.launches == 1
    assert_same_call(compiled, f, np.arange(200.0), np.arange(1, 201), 300)


def test_a_float_leaves_a_scalar_loop_in_one_store():
    def f(x):
        total = 1
        for k in range(len(x) - 1, -1, -1):
            total += x[k]
        return total

    x = numbers(5, dtype=np.float64) + 9
    compiled = on_device(f, dynamic=True)
    assert_same_call(compiled, f, x)
    assert set(re.findall(r"st\.global\S*\.b(\d+)", compiled.lower(x).ir("ptx"))) == {"64"}


def test_the_low_bits_of_a_float_are_stored_as_bits():
    stores = "".join(
        f"%f{k} = llvm.load %x : !llvm.ptr -> f{wide}\n %g{k} = llvm.fmul %f{k}, %f{k} : f{wide}\n"
        f"%b{k} = llvm.bitcast %g{k} : f{wide} to i{wide}\n %t{k} = llvm.trunc %b{k} : i{wide} to i{narrow}\n"
        f"llvm.store %t{k}, %y : i{narrow}, !llvm.ptr\n"
        for k, (wide, narrow) in enumerate([(64, 32), (64, 16), (32, 16), (32, 8), (16, 8)])
    )
    kernel = f"llvm.func @k(%x: !llvm.ptr, %y: !llvm.ptr) attributes {{nvvm.kernel}} {{ {stores} llvm.return }}"
    text = ptx(ir.Module.parse(kernel, ir.Context()))
    assert text.count(".reg .u") == 5
    assert not assembled(text)


def test_a_loop_over_time_is_a_loop_of_launches():
    def f(x, steps):
        for _ in range(steps):
            x = np.roll(x, 1) * 0.5 + x
        return x

    compiled = assert_on_device(f, numbers(300), 40, dynamic=True)
    assert compiled.stats.launches >= 40 > 10 * len(set(families(compiled, numbers(300), 40)))


def test_a_fallback_gets_copies_of_its_operands():
    def f(x, rng):
        y = np.linalg.eigvalsh(x @ x.T + 1)[::-1] * 2
        rng.shuffle(y)
        return y + rng.random(9)

    compiled, x = sw.compile(f, backend=DEVICE), numbers(9, 40, dtype=np.float64)
    np.testing.assert_allclose(compiled(x, np.random.default_rng(1)), f(x, np.random.default_rng(1)))
    assert compiled.stats.fallbacks >= 2
    assert compiled.stats.launches


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_needs_no_library_for_any_argument(dtype):
    names = "exp expm1 log log1p sin cos tan sinh cosh tanh arcsin arctan arcsinh arccosh arctanh cbrt".split()  # noqa: SIM905
    functions, limits = [getattr(np, name) for name in names], np.finfo(dtype)

    def f(x, y):
        return [function(x) for function in functions], np.fmod(x, y), np.arctan2(x, y)

    sizes = np.exp2(np.random.default_rng(0).uniform(limits.minexp - 20, limits.maxexp - 1, 300)).astype(dtype)
    edges = [0, 1, np.inf, np.nan, limits.max, limits.smallest_subnormal, 27, np.log(limits.max) + 0.5, 2**18 * np.pi]
    x = np.concatenate([sizes, numbers(100, dtype=dtype) * 3, np.array(edges, dtype)])
    x = np.concatenate([x, -x])
    assert_same_call(on_device(f), f, x, np.roll(x, 7))
    assembled(on_device(f).lower(x, x.copy()).ir("ptx"), ["sm_80"])


def test_generated_programs_keep_the_promise():
    kinds = []

    @hypothesis.settings(SETTINGS, max_examples=20, derandomize=True)
    @hypothesis.given(programs())
    def check(program):
        verdict = oracle.judge(program, DEVICE)
        assert verdict.kind not in oracle.FAULTS, f"{verdict.kind}: {verdict.detail}"
        kinds.append(verdict.kind)

    check()
    assert kinds.count(oracle.WHOLE) > 0.7 * len(kinds)
