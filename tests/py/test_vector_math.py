"""The vector math, compiled and run: its error in ulps, its special values, and what its loops contain."""

import ctypes
import functools
import math
import re
import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest
from mlir import ir

from stepwell.passes.base import run_upstream
from stepwell.passes.llvm import codegen
from stepwell.passes.target import TARGETS, find_target
from stepwell.passes.vector_math import ExpandMath, coefficients
from stepwell.runtime.loader import CodeObject

KERNEL = """
func.func @kernel(%xs: !llvm.ptr, %ys: !llvm.ptr, %out: !llvm.ptr, %count: i64) {{
  %zero = arith.constant 0 : i64
  %step = arith.constant {lanes} : i64
  scf.for %i = %zero to %count step %step : i64 {{
    %px = llvm.getelementptr %xs[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {element}
    %py = llvm.getelementptr %ys[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {element}
    %pr = llvm.getelementptr %out[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {element}
    %x = llvm.load %px {{alignment = 4}} : !llvm.ptr -> {vector}
    %y = llvm.load %py {{alignment = 4}} : !llvm.ptr -> {vector}
    %r = {op} {operands} : {vector}
    llvm.store %r, %pr {{alignment = 4}} : {vector}, !llvm.ptr
  }}
  return
}}
"""
LOWERING = "convert-scf-to-cf,convert-math-to-llvm,convert-math-to-libm,convert-to-llvm,reconcile-unrealized-casts"

# For each op: the exact function, NumPy's, and the half-widths of the intervals around zero where it does its work.
UNARY = {
    "exp": (mpmath.exp, np.exp, (1, 110, 750)),
    "exp2": (lambda x: 2**x, np.exp2, (1, 155, 1080)),
    "expm1": (mpmath.expm1, np.expm1, (0.4, 2, 90, 711)),
    "sinh": (mpmath.sinh, np.sinh, (0.4, 2, 90, 711)),
    "cosh": (mpmath.cosh, np.cosh, (0.4, 2, 90, 711)),
    "tanh": (mpmath.tanh, np.tanh, (0.3, 1, 21)),
    "erf": (mpmath.erf, np.vectorize(math.erf), (0.3, 1, 7)),
    "erfc": (lambda x: mpmath.erfc(min(max(x, -99), 99)), np.vectorize(math.erfc), (1, 4, 11, 28)),
    "log": (mpmath.log, np.log, (2, 100)),
    "log2": (lambda x: mpmath.log(x, 2), np.log2, (2, 100)),
    "log10": (mpmath.log10, np.log10, (2, 100)),
    "log1p": (mpmath.log1p, np.log1p, (1, 100)),
    "sin": (mpmath.sin, np.sin, (2, 100, 2**18, 2**41)),
    "cos": (mpmath.cos, np.cos, (2, 100, 2**18, 2**41)),
    "tan": (mpmath.tan, np.tan, (2, 100, 2**18, 2**41)),
    "asin": (mpmath.asin, np.arcsin, (0.6, 1)),
    "acos": (mpmath.acos, np.arccos, (0.6, 1)),
    "atan": (mpmath.atan, np.arctan, (1.2, 10)),
    "cbrt": (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), np.cbrt, (10,)),
    "asinh": (mpmath.asinh, np.arcsinh, (10,)),
    "acosh": (mpmath.acosh, np.arccosh, (10,)),
    "atanh": (mpmath.atanh, np.arctanh, (1,)),
}
BINARY = {"powf": (mpmath.power, np.power), "atan2": (mpmath.atan2, np.arctan2)}
FUNCTIONS = UNARY | BINARY

every_function = pytest.mark.parametrize("name", FUNCTIONS)
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def kernel_ir(name, dtype, lanes=8, cpu=""):
    element = f"f{np.finfo(dtype).bits}"
    text = KERNEL.format(
        op="arith.remf" if name == "remf" else f"math.{name}",
        operands="%x" if name in UNARY else "%x, %y",
        element=element,
        vector=f"vector<{lanes}x{element}>",
        lanes=lanes,
    )
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        ExpandMath(cpu).run(module)
        run_upstream(module, LOWERING)
        return codegen.llvm_ir(module)


@functools.cache
def compiled(name, dtype, lanes, cpu):
    return CodeObject(codegen.object_code(kernel_ir(name, dtype, lanes, cpu), find_target(cpu)))


def evaluate(name, *operands, lanes=8, cpu=""):
    count, dtype = len(operands[0]), operands[0].dtype
    x, y = (np.resize(operand, count + -count % lanes) for operand in (operands[0], operands[-1]))
    out = np.empty_like(x)
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    kernel = signature(compiled(name, dtype, lanes, cpu).address("kernel"))
    kernel(x.ctypes.data, y.ctypes.data, out.ctypes.data, len(x))
    return out[:count]


def any_floats(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def signed_log_uniform(rng, low, high, count):
    return rng.choice([-1, 1], count) * np.exp2(rng.uniform(low, high, count))


def samples(name, dtype, count):
    """Operands from the whole range, with `count` in each region that has difficulties of its own."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    least = info.minexp - info.nmant
    regions = [
        any_floats(rng, dtype, count),
        signed_log_uniform(rng, least, info.minexp + 2, count),
        signed_log_uniform(rng, -30, 8, count),
        1 + signed_log_uniform(rng, -info.nmant, 0, count),
        *(rng.uniform(-reach, reach, count) for reach in (UNARY[name][2] if name in UNARY else (1.5, 10))),
    ]
    if name in ("sin", "cos", "tan"):
        regions.append(np.rint(signed_log_uniform(rng, 0, 42, count)) * (np.longdouble(np.pi) + math.sin(np.pi)) / 2)
    x = np.concatenate([region.astype(dtype) for region in regions])
    if name == "powf":
        y = rng.uniform(least - 2, info.maxexp + 2, len(x)) / np.log2(np.abs(x)) * rng.choice([1, 0.01], len(x))
        return x, np.where(x < 0, np.rint(y), y).astype(dtype)
    return (x, rng.permutation(x)) if name == "atan2" else (x,)


def special_values(dtype):
    info = np.finfo(dtype)
    edges = [info.smallest_subnormal, info.smallest_normal, info.max, 2 / info.eps - 1, 2 / info.eps]
    sizes = np.array([0, 0.5, 1, 1 + info.eps, 1 - info.epsneg, 1.5, 2, 3, 1e4, 1e30, np.inf, np.nan, *edges], dtype)
    nan_with_payload = np.frombuffer(b"\xff" * sizes.itemsize, dtype)
    return np.concatenate([sizes, -sizes, nan_with_payload, -nan_with_payload])


def special_operands(name, dtype):
    values = special_values(dtype)
    return (values,) if name in UNARY else tuple(grid.ravel() for grid in np.meshgrid(values, values))


def from_numpy(name, operands):
    wider = np.float64 if operands[0].dtype == np.float32 or name.startswith("erf") else np.longdouble
    return FUNCTIONS[name][1](*(operand.astype(wider) for operand in operands))


def from_mpmath(name, operands):
    """Where a zero, an infinity or a NaN goes in or comes out, NumPy decides: mpmath does not follow IEEE."""
    results = from_numpy(name, operands).astype(np.longdouble)
    values = np.array([results, *operands])
    with mpmath.workprec(100):
        for i in np.flatnonzero((np.isfinite(values) & (values != 0)).all(axis=0)):
            fraction, exponent = mpmath.frexp(FUNCTIONS[name][0](*(mpmath.mpf(float(x[i])) for x in operands)))
            results[i] = np.ldexp(np.longdouble(float(fraction)) + float(fraction - float(fraction)), exponent)
    return results


def ulps(got, exact):
    """The errors; infinite where the sign is wrong, or just one of the two is NaN or infinite."""
    info, rounded = np.finfo(got.dtype), exact.astype(got.dtype)
    exponent = np.frexp(np.maximum(np.abs(exact), info.smallest_normal))[1]
    errors = np.ldexp(np.abs(got - exact), info.nmant + 1 - exponent)
    errors = np.where(np.isfinite(got) & np.isfinite(rounded), errors, np.where(got == rounded, 0, np.inf))
    errors = np.where(np.signbit(got) == np.signbit(rounded), errors, np.inf)
    return np.where(np.isnan(got) & np.isnan(exact), 0, errors)


def assert_within_4_ulp(name, operands, reference, **options):
    got = evaluate(name, *operands, **options)
    errors = ulps(got, reference(name, operands))
    worst = errors.argmax()
    assert errors[worst] <= 4, f"{name}{tuple(x[worst] for x in operands)} gave {got[worst]!r}"


@every_function
@both_widths
def test_error_against_mpmath(name, dtype):
    assert_within_4_ulp(name, samples(name, dtype, 250), from_mpmath)


@every_function
@both_widths
def test_error_against_a_wider_type_on_many_more_points(name, dtype):
    if dtype == np.float64 and name.startswith("erf"):
        assert_within_4_ulp(name, (np.linspace(-6, 27.5, 4000),), from_mpmath)  # There is no wider erf.
    else:
        assert_within_4_ulp(name, samples(name, dtype, 30_000), from_numpy)


@every_function
@both_widths
def test_special_values(name, dtype):
    operands = special_operands(name, dtype)
    assert_within_4_ulp(name, operands, from_mpmath)
    got, exact = evaluate(name, *operands), from_numpy(name, operands)
    whole = np.isin(exact, [-1, 0, 1])
    np.testing.assert_array_equal(got[whole], exact[whole])


@pytest.mark.parametrize("name", ["exp", "expm1", "sinh", "cosh", "exp2"])
@both_widths
def test_edges_of_overflow_and_underflow(name, dtype):
    info = np.finfo(dtype)
    octaves = [info.maxexp + 1, info.maxexp, info.maxexp - info.nmant - 4, info.minexp, info.minexp - info.nmant - 1]
    edges = (np.array(octaves) * (1 if name == "exp2" else math.log(2))).astype(dtype)
    around = edges[:, None] + np.spacing(edges)[:, None] * np.arange(-20, 21, dtype=dtype)
    assert_within_4_ulp(name, (around.ravel(),), from_mpmath)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_every_single_next_to_a_multiple_of_half_pi(name):
    assert_within_4_ulp(name, ((np.arange(100_000) * (np.pi / 2)).astype(np.float32),), from_numpy)


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
@both_widths
def test_bounded_functions_reach_one_and_never_pass_it(name, dtype):
    near_peaks = np.arange(8)[:, None] * (np.pi / 2) + np.linspace(-3, 3, 20_001) * np.sqrt(np.finfo(dtype).eps)
    x = np.concatenate([near_peaks.ravel(), np.linspace(3, 25, 100_000)]).astype(dtype)
    assert np.abs(evaluate(name, x)).max() == 1


@both_widths
def test_exact_powers_are_exact(dtype):
    info = np.finfo(dtype)
    cases = [(x, n, x**n) for x in range(-300, 301) for n in range(54) if abs(x**n) <= 2 ** (info.nmant + 1)]
    cases += [(x * x, 0.5, x) for x in range(2000)] + [(x * x, 1.5, x**3) for x in range(250)]
    cases += [(2, n, 2.0**n) for n in range(info.minexp - info.nmant, info.maxexp)]
    cases += [(x, 1, x) for x in [*samples("log", dtype, 2000)[0], info.max]]
    x, y, expected = np.array(cases, dtype).T
    np.testing.assert_array_equal(evaluate("powf", x, y), expected)


@both_widths
def test_exact_logarithms_are_exact(dtype):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    np.testing.assert_array_equal(evaluate("log2", np.ldexp(dtype(1), twos)), twos)
    np.testing.assert_array_equal(evaluate("exp2", twos.astype(dtype)), np.ldexp(dtype(1), twos))
    tens = np.arange(math.ceil(math.log10(info.smallest_normal)), math.ceil(math.log10(info.max)))
    np.testing.assert_array_equal(evaluate("log10", np.array([f"1e{n}" for n in tens], dtype)), tens)


@both_widths
def test_exact_cube_roots_are_exact(dtype):
    roots = np.arange(-255, 256, dtype=dtype)
    np.testing.assert_array_equal(evaluate("cbrt", roots * roots * roots), roots)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "powf", "cbrt"])
@pytest.mark.parametrize("lanes", [1, 3, 16])
@both_widths
def test_a_lane_depends_on_no_other(name, lanes, dtype):
    operands = np.concatenate([samples(name, dtype, 300), special_operands(name, dtype)], axis=1)
    order = np.random.default_rng(1).permutation(operands.shape[1])
    np.testing.assert_array_equal(evaluate(name, *operands[:, order], lanes=lanes), evaluate(name, *operands)[order])


@both_widths
def test_remainder(dtype):
    x, y = np.concatenate([samples("atan2", dtype, 300), special_operands("remf", dtype)], axis=1)
    np.testing.assert_array_equal(evaluate("remf", x, y), np.fmod(x, y))


@both_widths
def test_remainder_beside_a_multiple(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    y = (rng.normal(size=4096) * rng.choice([1, 1e10, float(limits.smallest_normal) / 100], 4096)).astype(dtype)
    multiples = y * np.floor(2 ** rng.uniform(0, limits.nmant + 3, 4096)).astype(dtype)
    for x in (multiples, np.nextafter(multiples, dtype(0)), np.nextafter(multiples, 2 * multiples)):
        assert evaluate("remf", x, y).tobytes() == np.fmod(x, y).tobytes()


@pytest.mark.skipif(not TARGETS["x86-64-v2"].runs_here, reason="runs x86-64 code")
@pytest.mark.parametrize("name", ["exp", "tanh", "sin", "powf"])
@both_widths
def test_a_target_without_fma(name, dtype):
    assert_within_4_ulp(name, samples(name, dtype, 1000), from_numpy, cpu="x86-64-v2")


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sin", "cos", "asin", "powf"])
@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4", "aarch64"])
@both_widths
def test_the_hot_path_is_vector_fma_code_without_calls(name, cpu, dtype):
    target = TARGETS[cpu]
    listing = codegen.assembly(kernel_ir(name, dtype, target.vector_bits // np.finfo(dtype).bits, cpu), target)
    kernel = listing.partition(".Lfunc_end0")[0]
    assert re.search(r"vfn?madd\d+p[sd]|fmla\s+v", kernel)
    calls = re.findall(r"^\s+(?:callq?|bl)\s+(\S+)", kernel, re.MULTILINE)
    assert all("sw.math." in callee for callee in calls)
    assert len(calls) == (name in ("sin", "cos"))


def test_the_coefficients_are_what_the_script_derives():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "derive_coefficients.py"))
    assert Path(coefficients.__file__).read_text() == script["module_text"]()
