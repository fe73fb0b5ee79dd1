from concurrent.futures import ThreadPoolExecutor
from ctypes import c_bool, c_double, c_int64, c_void_p

import numpy as np
import pytest
from native import function, load

from stepwell.passes.llvm.codegen import CodegenError, assembly, object_code
from stepwell.passes.target import TARGETS, TargetError, find_target
from stepwell.runtime import cpus

RUNNABLE = [name for name, target in TARGETS.items() if target.runs_here]
LLVM_TYPES = {np.float16: "half", np.float32: "float", np.float64: "double"}


def test_the_target_comes_from_the_argument_the_environment_or_the_host(monkeypatch):
    monkeypatch.setenv("STEPWELL_CPU", "aarch64")
    assert (find_target("x86-64-v2").name, find_target().name) == ("x86-64-v2", "aarch64")
    monkeypatch.delenv("STEPWELL_CPU")
    assert find_target().name == RUNNABLE[0]
    with pytest.raises(TargetError, match="unknown CPU 'pentium': choose from host, aarch64, x86-64-v2"):
        find_target("pentium")


def test_a_target_needs_every_one_of_its_features(monkeypatch):
    monkeypatch.setattr(cpus.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(cpus, "__cpu_features__", dict.fromkeys(cpus.__cpu_features__, True) | {"AVX512BW": False})
    assert [name for name, target in TARGETS.items() if target.runs_here] == ["x86-64-v3", "x86-64-v2"]
    with pytest.raises(TargetError, match="cannot run code for x86-64-v4"):
        find_target("x86-64-v4").require_runs_here()


def convert(values, to, cpu):
    source, result = LLVM_TYPES[values.dtype.type], LLVM_TYPES[to]
    code = load(
        f"""
define void @convert(ptr %from, ptr %to, i64 %count) {{
start:
  br label %loop
loop:
  %i = phi i64 [0, %start], [%next, %loop]
  %source = getelementptr {source}, ptr %from, i64 %i
  %result = getelementptr {result}, ptr %to, i64 %i
  %x = load {source}, ptr %source
  %y = {"fptrunc" if to is np.float16 else "fpext"} {source} %x to {result}
  store {result} %y, ptr %result
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %end
end:
  ret void
}}""",
        cpu,
    )
    converted = np.empty(values.shape, to)
    function(code, "convert", None, c_void_p, c_void_p, c_int64)(values.ctypes.data, converted.ctypes.data, values.size)
    return converted


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("wide", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_float16_conversions_match_numpy(cpu, wide):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    exact = halves.astype(wide)
    ties = (exact[1:] + exact[:-1]) / 2
    edges = np.array([65519.99, 65520, 65536, 1e30, -1e30, np.finfo(wide).max, np.finfo(wide).smallest_subnormal], wide)
    wides = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
    for values, to in [(halves, wide), (wides, np.float16)]:
        got, expected = convert(values, to, cpu), values.astype(to)
        np.testing.assert_array_equal(got, expected)
        np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))


@pytest.mark.parametrize("cpu", RUNNABLE)
def test_wide_products_and_fma_work_on_every_target(cpu):
    code = load(
        """
define i64 @high_word(i64 %x, i64 %y) {
  %wide_x = sext i64 %x to i128
  %wide_y = sext i64 %y to i128
  %product = mul i128 %wide_x, %wide_y
  %shifted = ashr i128 %product, 64
  %high = trunc i128 %shifted to i64
  ret i64 %high
}
define zeroext i1 @overflows(i64 %x, i64 %y) {
  %pair = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %x, i64 %y)
  %flag = extractvalue {i64, i1} %pair, 1
  ret i1 %flag
}
define double @square_less_one(double %x) {
  %y = call double @llvm.fma.f64(double %x, double %x, double -1.0)
  ret double %y
}""",
        cpu,
    )
    assert function(code, "high_word", c_int64, c_int64, c_int64)(-(3**39), 5**26) == -(3**39) * 5**26 >> 64
    overflows = function(code, "overflows", c_bool, c_int64, c_int64)
    assert (overflows(2**32, 2**31), overflows(2**32, -(2**31))) == (True, False)
    assert function(code, "square_less_one", c_double, c_double)(1 + 2**-30) == 2**-29 + 2**-60


# x[i] = x[i - 1] / a[i], with the test at the top as `scf.for` leaves it.
RECURRENCE = """
define void @recurrence(ptr noalias %x, ptr noalias %a, i64 %count) {
start:
  br label %test
test:
  %i = phi i64 [1, %start], [%next, %body]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %body, label %end
body:
  %before = sub i64 %i, 1
  %previous_at = getelementptr double, ptr %x, i64 %before
  %divisor_at = getelementptr double, ptr %a, i64 %i
  %result_at = getelementptr double, ptr %x, i64 %i
  %previous = load double, ptr %previous_at
  %divisor = load double, ptr %divisor_at
  %result = fdiv double %previous, %divisor
  store double %result, ptr %result_at
  %next = add i64 %i, 1
  br label %test
end:
  ret void
}"""


def test_a_recurrence_stays_in_a_register():
    loop = assembly(RECURRENCE, find_target("x86-64-v3")).partition(".p2align\t4\n.LBB")[2].partition(".LBB")[0]
    assert "vdivsd" in loop
    assert loop.count("(%r") == 2  # The divisor's load and the result's store.


def test_threads_compile_at_once():
    with ThreadPoolExecutor(4) as executor:
        objects = set(executor.map(lambda _: object_code(RECURRENCE, find_target("host")), range(16)))
    assert objects == {object_code(RECURRENCE, find_target("host"))}


def test_bad_llvm_ir_is_an_error():
    with pytest.raises(CodegenError, match="stepwell:1:1: error: expected top-level entity"):
        object_code("nonsense", find_target("host"))
