"""Each op of `arith` and `math` against `mlir-runner`, on values at the edges of its type."""

import itertools
import re

import numpy as np
import pytest
from upstream_runner import DTYPES, run_stepwell, run_upstream, tensor

FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 0.3, 7.25, -100.0, 1e-40, np.inf, -np.inf, np.nan]
EXACT = "absf ceil floor round roundeven trunc sqrt"
CLOSE = "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 rsqrt sin sinh"
CLOSE += " tan tanh"
ON_INTEGERS = "addi subi muli andi ori xori maxsi minsi maxui minui"
DIVISIONS = "divsi divui remsi remui ceildivsi ceildivui floordivsi"
FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"


def integers(element):
    if element == "i1":
        return [0, 1]
    limits = np.iinfo(DTYPES[element])
    return [0, 1, -1, 2, -2, 3, 7, -7, 100, limits.max, limits.min + 1, limits.max // 3]


def check(element, xs, ys, results, backend="cpu", tolerance=0.0):
    """`results` are (line that defines `%r`, type) pairs over `%x` and `%y`. All pairs of `xs` and `ys` are tried."""
    # This build of upstream cannot load or store an i1.
    results = [
        (line.replace("%r", "%t_") + "\n%r = arith.extui %t_ : i1 to i8", "i8") if own == "i1" else (line, own)
        for line, own in results
    ]
    if element == "i1":
        narrowing = "%t_x = arith.trunci %x : i8 to i1\n%t_y = arith.trunci %y : i8 to i1\n"
        element, results = "i8", [(narrowing + re.sub(r"%([xy])\b", r"%t_\1", line), own) for line, own in results]
    arguments = list(np.array(list(itertools.product(xs, ys))).astype(DTYPES[element]).T.copy())
    given, types = tensor(arguments[0].shape, element), [tensor(arguments[0].shape, each) for _, each in results]
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (2 + len(results)))
    outputs = ", ".join(f"%e{k}" for k in range(len(results)))
    unused = ", ".join(f"%o{k}: {each}" for k, (_, each) in enumerate(results))
    text = "\n".join(
        [
            f"func.func @f(%a: {given}, %b: {given}) -> ({', '.join(types)}) {{",
            *(f"%e{k} = tensor.empty() : {type_}" for k, type_ in enumerate(types)),
            f'%all:{len(types)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}',
            f"ins(%a, %b : {given}, {given}) outs({outputs} : {', '.join(types)}) {{",
            f"^bb0(%x: {element}, %y: {element}, {unused}):",
            *(line.replace("%r", f"%r{k}").replace("%t", f"%t{k}") for k, (line, _) in enumerate(results)),
            f"linalg.yield {outputs.replace('%e', '%r')} : {', '.join(each for _, each in results)}",
            f"}} -> ({', '.join(types)})",
            f"return {outputs.replace('%e', '%all#')} : {', '.join(types)}",
            "}",
        ]
    )
    [wanted] = run_upstream([(text, arguments)])
    for (line, _), got, want in zip(results, run_stepwell(text, arguments, backend), wanted, strict=True):
        assert got.dtype == want.dtype, line
        if got.dtype.kind in "bi":
            np.testing.assert_array_equal(got, want, line)
            continue
        got, want = got.astype(float), want.astype(float)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=0, err_msg=line)
        # maxnumf may give either zero, and upstream computes exp(x) - 1 and log(1 + x).
        assert re.search("numf|expm1|log1p", line) or np.array_equal(
            np.signbit(got[want == 0]), np.signbit(want[want == 0])
        ), line


@pytest.mark.parametrize(("element", "backend"), [("f32", "cpu"), ("f64", "cpu"), ("f32", "cuda-sim")])
def test_floats(element, backend):
    binary = "addf subf mulf divf remf maximumf minimumf maxnumf minnumf"
    lines = [f"%r = math.{name} %x" for name in EXACT.split()] + [
        f"%r = arith.{name} %x, %y" for name in binary.split()
    ]
    lines += ["%r = arith.negf %x", "%r = math.copysign %x, %y", "%r = math.fma %x, %y, %x"]
    lines += [
        f"%t = arith.constant {zero} : {element}\n%r = arith.{kind}imumf %t, %x"
        for zero in (0.0, -0.0)
        for kind in ("max", "min")
    ]
    tests = [f"%r = arith.cmpf {each}, %x, %y" for each in FLOAT_PREDICATES.split()]
    tests += [f"%r = math.is{kind} %x" for kind in ("nan", "finite")]
    results = [(f"{line} : {element}", element) for line in lines] + [(f"{line} : {element}", "i1") for line in tests]
    check(element, FLOATS, FLOATS, results, backend)

    lines = [f"%r = math.{name} %x" for name in CLOSE.split()]
    lines += ["%r = math.powf %x, %y", "%r = math.atan2 %x, %y", "%t, %r = math.sincos %x"]
    normal = [x for x in FLOATS if x not in (1e-40, -100.0)]
    check(
        element,
        normal,
        normal,
        [(f"{line} : {element}", element) for line in lines],
        backend,
        5 * np.finfo(DTYPES[element]).eps,
    )


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_narrow_floats(element):
    results = [(f"%r = arith.{name} %x, %y : {element}", element) for name in ("addf", "mulf", "divf", "maximumf")]
    check(element, FLOATS[:12], FLOATS[:12], [*results, (f"%r = arith.extf %x : {element} to f64", "f64")])


@pytest.mark.parametrize("element", ["i1", "i8", "i32", "i64"])
def test_integers(element):
    values, bits = integers(element), int(element[1:])
    lines = [f"%r = arith.{name} %x, %y" for name in ON_INTEGERS.split()]
    if bits > 1:
        lines += [f"%r = math.{name} %x" for name in ("absi", "ctlz", "cttz", "ctpop")]
        lines += [f"{names} = arith.mul{sign}i_extended %x, %y" for names in ("%r, %t", "%t, %r") for sign in "su"]
    results = [(f"{line} : {element}", element) for line in lines]
    results += [
        (f"%r = arith.cmpi {each}, %x, %y : {element}", "i1") for each in ("eq", "ne", "slt", "sge", "ule", "ugt")
    ]
    results += [(f"%r = arith.{sign}itofp %x : {element} to {to}", to) for sign in "su" for to in ("f32", "f64")]
    for cast in ("index_cast", "index_castui"):
        results.append((f"%t = arith.{cast} %x : {element} to index\n%r = arith.index_cast %t : index to i64", "i64"))
    results += [(f"%r = arith.ext{sign}i %x : {element} to i64", "i64") for sign in "su" if bits < 64]
    if bits > 1:
        results += [(f"%r = arith.trunci %x : {element} to i1", "i1")]
        results += [(f"%t, %r = arith.addui_extended %x, %y : {element}, i1", "i1")]
        check(
            element,
            values,
            values[1:],
            [(f"%r = arith.{name} %x, %y : {element}", element) for name in DIVISIONS.split()],
        )
        shifts = ("arith.shli", "arith.shrsi", "arith.shrui", "math.ipowi")
        check(element, values, [0, 1, 5, bits - 1], [(f"%r = {name} %x, %y : {element}", element) for name in shifts])
    check(element, values, values, results)


def test_powers_and_conversions():
    check("i32", [1, -1, 2, -3], [-1, -2, -3], [("%r = math.ipowi %x, %y : i32", "i32")])
    power = "%t = arith.fptosi %y : f64 to i32\n%r = math.fpowi %x, %t : f64, i32"
    check("f64", [0.5, -2.0, 3.0, 0.0], [0, 1, -3, 10], [(power, "f64")], tolerance=1e-15)
    check("f64", [0.0, 0.9, 3e9, 255.5], [0], [("%r = arith.fptoui %x : f64 to i32", "i32")])
    check("f64", [1e19, 2.0**63], [0], [("%r = arith.fptoui %x : f64 to i64", "i64")])


@pytest.mark.parametrize("element", ["f16", "f32"])
def test_what_upstream_cannot_run(element):
    """It lowers neither test, and its expansion of `clampf` swaps the bounds."""
    x, own, flags = np.array([*FLOATS, 1e-6], DTYPES[element]), tensor([17], element), tensor([17], "i1")
    text = f"""func.func @f(%x: {own}) -> ({flags}, {flags}, {own}) {{
        %a = math.isinf %x : {own}
        %b = math.isnormal %x : {own}
        %low = arith.constant dense<-1.0> : {own}
        %high = arith.constant dense<2.0> : {own}
        %c = math.clampf %x to [%low, %high] : {own}
        return %a, %b, %c : {flags}, {flags}, {own}
    }}"""
    wanted = [np.isinf(x), np.isfinite(x) & (abs(x) >= np.finfo(x.dtype).smallest_normal), np.clip(x, -1, 2)]
    np.testing.assert_array_equal(run_stepwell(text, [x]), wanted)
