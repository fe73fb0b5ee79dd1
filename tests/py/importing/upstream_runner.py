"""Runs a function with upstream's `mlir-opt` and `mlir-runner`, and with Stepwell."""

import re
import subprocess
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np

from stepwell.frontend.export.from_ir import program_from_ir
from stepwell.passes.target import find_target

MLIR = Path(sysconfig.get_path("platlib"), "mlir")
DTYPES = {"bf16": np.dtype(ml_dtypes.bfloat16)}
DTYPES |= {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "if" for size in (1, 2, 4, 8) if (kind, size) != ("f", 1)
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
BUFFERIZE = "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
# Bufferizing a call aborts if its results alias each other. The inliner's own pipeline would fold the program.
_TO_LLVM = (
    "inline{default-pipeline= max-iterations=1},symbol-dce,"
    f"convert-elementwise-to-linalg,{BUFFERIZE}}},convert-bufferization-to-memref,convert-linalg-to-loops,"
    "func.func(scf-forall-to-for),expand-strided-metadata,lower-affine,convert-math-to-funcs,"
    "func.func(math-expand-ops{ops=rsqrt}),convert-scf-to-cf,convert-math-to-llvm,convert-math-to-libm,"
    "convert-to-llvm,reconcile-unrealized-casts"
)


def mlir_opt(text, *flags):
    done = subprocess.run(
        [MLIR / "bin/mlir-opt", *flags], input=text, capture_output=True, text=True, check=False, timeout=60
    )
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def tensor(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def _main(name, signature, arguments):
    """Calls the function, and prints the bits of each result."""
    inputs, results = (re.findall(r"tensor<.*?>", part) for part in signature.split("->"))
    lines = []
    for k, (array, type_) in enumerate(zip(arguments, inputs, strict=True)):
        own = tensor(array.shape, NAMES[array.dtype])
        elements = f'"0x{array.tobytes().hex()}"'
        lines += [f"%c{k} = arith.constant dense<{elements}> : {own}", f"%a{k} = tensor.cast %c{k} : {own} to {type_}"]
    operands = ", ".join(f"%a{k}" for k in range(len(inputs)))
    lines.append(f"%r:{len(results)} = func.call @{name}({operands}) : ({', '.join(inputs)}) -> ({', '.join(results)})")
    for k, type_ in enumerate(results):
        bits, words = (re.sub(r"b?[if](\d+)>", form, type_) for form in (r"i\1>", "i64>"))
        lines += [
            f"%b{k} = arith.bitcast %r#{k} : {type_} to {bits}",
            f"%w{k} = {'tensor.cast' if bits == words else 'arith.extui'} %b{k} : {bits} to {words}",
            f"%u{k} = tensor.cast %w{k} : {words} to tensor<*xi64>",
            f"func.call @printMemrefI64(%u{k}) : (tensor<*xi64>) -> ()",
        ]
    dtypes = [DTYPES[re.search(r"b?[if]\d+(?=>)", type_)[0]] for type_ in results]
    return "\n".join([f"func.func @main_{name}() {{", *lines, "return", "}"]), dtypes


def run_upstream(calls):
    """For each (text of a function `@f` on tensors, arguments), the results."""
    parts, dtypes = ["func.func private @printMemrefI64(tensor<*xi64>)"], []
    for k, (text, arguments) in enumerate(calls):
        main, own = _main(f"f{k}", re.search(r"@f\((.*?)\{", text, re.DOTALL)[1], arguments)
        parts += [text.replace("@f(", f"private @f{k}("), main]
        dtypes.append(own)
    parts += ["func.func @main() {", *(f"func.call @main_f{k}() : () -> ()" for k in range(len(calls))), "return", "}"]
    lowered = mlir_opt("\n".join(parts), f"--pass-pipeline=builtin.module({_TO_LLVM})")
    libraries = ",".join(str(MLIR / f"lib/libmlir_{name}runner_utils.so") for name in ("", "c_"))
    command = [MLIR / "bin/mlir-runner", "--entry-point-result=void", f"--shared-libs={libraries}"]
    done = subprocess.run(command, input=lowered, capture_output=True, text=True, check=False, timeout=60)
    assert done.returncode == 0, done.stderr[:2000]
    printed = iter(re.findall(r"sizes = \[(.*?)\].*?data =([^U]*)", done.stdout))
    return [[_array(*next(printed), dtype) for dtype in own] for own in dtypes]


def _array(sizes, data, dtype):
    words = np.array(re.findall(r"-?\d+", data), np.int64).reshape([int(size) for size in re.findall(r"\d+", sizes)])
    return words.astype(f"i{dtype.itemsize}").view(dtype)


def run_stepwell(text, arguments, backend="cpu", has_memrefs=False):
    program = program_from_ir(text, "f.mlir", target=find_target() if backend == "cpu" else None)
    program.backend = backend
    results = program(*(each.copy() if each.ndim or has_memrefs else each[()] for each in arguments))
    return [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]
