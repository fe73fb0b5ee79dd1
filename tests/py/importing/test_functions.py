"""Upstream IR through `stepwell build`: signatures, weights, checks and refusals."""

import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from upstream_runner import MLIR, mlir_opt, run_stepwell

import stepwell as sw
from stepwell.dialects.registration import IRDL_FILE
from stepwell.frontend.export.from_ir import program_from_ir
from stepwell.passes.target import find_target
from stepwell.tools import cli

RNG = np.random.default_rng(0)
PRODUCT = """func.func @f(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}"""


def floats(*shape):
    return RNG.integers(-8, 8, shape).astype(np.float32)


@pytest.fixture
def build(tmp_path, monkeypatch, capfd):
    """Gives the loaded program, or else what the command printed."""
    monkeypatch.chdir(tmp_path)

    def build(text, suffix=""):
        Path("f.mlir").write_bytes(text if isinstance(text, bytes) else text.encode())
        return capfd.readouterr().err if cli.main(["build", f"f.mlir{suffix}", "-o", "f.swp"]) else sw.load("f.swp")

    return build


def test_dynamic_sizes_are_checked(build):
    program, (a, b, c) = build(PRODUCT), (floats(70, 33), floats(33, 90), floats(70, 90))
    np.testing.assert_array_equal(program(a, b, c), a @ b + c)
    np.testing.assert_array_equal(program(a[:, :0], b[:0], c), c)
    with pytest.raises(ValueError, match="two sizes that must be equal differ"):
        program(a, b[1:], c)


def test_bytecode_and_a_named_function(build, tmp_path):
    both = PRODUCT + PRODUCT.replace("@f", "@g").replace("ins(%a, %b", "ins(%b, %a")
    assert "name one, as in f.mlir:f" in build(both)
    mlir_opt(both, "--emit-bytecode", "-o", str(tmp_path / "both"))
    a, b, c = floats(3, 5, 5)
    np.testing.assert_array_equal(build((tmp_path / "both").read_bytes(), ":g")(a, b, c), b @ a + c)


def test_memrefs_are_written_in_place(build):
    program = build("""func.func @f(%a: memref<?x4xf32>, %n: index, %b: memref<?xf32>) {
      affine.for %i = 0 to %n { affine.for %j = 0 to 4 {
        %x = affine.load %a[%i, 3 - %j] : memref<?x4xf32>
        affine.store %x, %b[%i * 4 + %j] : memref<?xf32>
      } }
      return
    }""")
    a, b = floats(9, 4), np.zeros(40, np.float32)
    program(a, np.int64(9), b)
    np.testing.assert_array_equal(b, np.pad(a[:, ::-1].ravel(), (0, 4)))
    with pytest.raises(ValueError, match="an index is out of range"):
        program(a, np.int64(10), b)
    with pytest.raises(ValueError, match="must not overlap"):
        program(a, np.int64(9), a.ravel())


def test_overlapping_operands_see_earlier_iterations(build):
    program = build("""func.func @f(%x: memref<40xf32>) {
      %low = memref.subview %x[0] [39] [1] : memref<40xf32> to memref<39xf32, strided<[1]>>
      %high = memref.subview %x[1] [39] [1] : memref<40xf32> to memref<39xf32, strided<[1], offset: 1>>
      linalg.add ins(%low, %high : memref<39xf32, strided<[1]>>, memref<39xf32, strided<[1], offset: 1>>)
          outs(%high : memref<39xf32, strided<[1], offset: 1>>)
      return
    }""")
    want = (x := floats(40)).cumsum()
    program(x)
    np.testing.assert_array_equal(x, want)


def test_an_index_from_data_is_checked_only_where_it_is_used(build):
    program = build("""func.func @f(%table: tensor<5xf32>, %at: tensor<4xindex>) -> tensor<4xf32> {
      %zero = arith.constant 0 : index
      %r = tensor.generate {
      ^bb0(%i: index):
        %k = tensor.extract %at[%i] : tensor<4xindex>
        %is_padding = arith.cmpi slt, %k, %zero : index
        %x = scf.if %is_padding -> f32 {
          %none = arith.constant 9.0 : f32
          scf.yield %none : f32
        } else {
          %found = tensor.extract %table[%k] : tensor<5xf32>
          scf.yield %found : f32
        }
        tensor.yield %x : f32
      } : tensor<4xf32>
      return %r : tensor<4xf32>
    }""")
    table = floats(5)
    assert program(table, np.array([4, -(2**40), 0, 1])).tolist() == [table[4], 9, table[0], table[1]]
    with pytest.raises(ValueError, match="an index is out of range"):
        program(table, np.array([5, 0, 0, 0]))


def test_weights_are_computed_and_packed_once(build):
    w, x = floats(70, 40), floats(9, 40)
    text = f"""func.func @f(%x: tensor<9x40xf32>) -> tensor<9x70xf32> {{
      %w = arith.constant dense_resource<w> : tensor<70x40xf32>
      %blank = tensor.empty() : tensor<40x70xf32>
      %t = linalg.transpose ins(%w : tensor<70x40xf32>) outs(%blank : tensor<40x70xf32>) permutation = [1, 0]
      %zeros = arith.constant dense<0.0> : tensor<9x70xf32>
      %r = linalg.matmul ins(%x, %t : tensor<9x40xf32>, tensor<40x70xf32>)
          outs(%zeros : tensor<9x70xf32>) -> tensor<9x70xf32>
      return %r : tensor<9x70xf32>
    }}
    {{-# dialect_resources: {{ builtin: {{ w: "0x04000000{w.tobytes().hex()}" }} }} #-}}"""
    np.testing.assert_array_equal(build(text)(x), x @ w.T)
    program = program_from_ir(text, "f.mlir", target=find_target())
    assert [weight.shape[1] for weight in program.weights.values()] == [40] and "dense" not in str(program)
    assert "data is not in the file" in build(text.partition("{-#")[0])


def test_tables_of_bfloat16_and_booleans():
    text = """func.func @f(%x: tensor<3xbf16>) -> tensor<3xbf16> {
      %w = arith.constant dense<[1.5, -2.0, 0x7F80]> : tensor<3xbf16>
      %m = arith.constant dense<[true, false, true]> : tensor<3xi1>
      %r = arith.select %m, %w, %x : tensor<3xi1>, tensor<3xbf16>
      return %r : tensor<3xbf16>
    }"""
    assert run_stepwell(text, [np.array([7, 8, 9], ml_dtypes.bfloat16)])[0].tolist() == [1.5, 8, np.inf]


def test_tosa():
    text = """func.func @f(%x: tensor<1x6x6x2xf32>, %w: tensor<3x3x3x2xf32>, %b: tensor<3xf32>) -> tensor<1x6x6xi32> {
      %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
      %y = tosa.conv2d %x, %w, %b, %zero, %zero
          {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
          : (tensor<1x6x6x2xf32>, tensor<3x3x3x2xf32>, tensor<3xf32>, tensor<1xf32>, tensor<1xf32>)
          -> tensor<1x6x6x3xf32>
      %r = tosa.argmax %y {axis = 3 : i32} : (tensor<1x6x6x3xf32>) -> tensor<1x6x6xi32>
      return %r : tensor<1x6x6xi32>
    }"""
    x, w, b = floats(1, 6, 6, 2), floats(3, 3, 3, 2), floats(3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1))
    np.testing.assert_array_equal(
        run_stepwell(text, [x, w, b])[0][0], (np.einsum("hwcij,fijc->hwf", windows, w) + b).argmax(2)
    )


def test_packing_gathering_and_scattering():
    text = """func.func @f(%x: tensor<7x10xf32>, %at: tensor<2x1xindex>) -> (tensor<3x4x2x4xf32>, tensor<7x10xf32>) {
      %one = arith.constant 1.0 : f32
      %blank = tensor.empty() : tensor<3x4x2x4xf32>
      %p = linalg.pack %x padding_value(%one : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1]
          inner_tiles = [2, 4] into %blank : tensor<7x10xf32> -> tensor<3x4x2x4xf32>
      %y = linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 4]
          into %x : tensor<3x4x2x4xf32> -> tensor<7x10xf32>
      %rows = tensor.gather %y[%at] gather_dims([0]) : (tensor<7x10xf32>, tensor<2x1xindex>) -> tensor<2x1x10xf32>
      %n = arith.negf %rows : tensor<2x1x10xf32>
      %s = tensor.scatter %n into %y[%at] scatter_dims([0]) unique
          : (tensor<2x1x10xf32>, tensor<7x10xf32>, tensor<2x1xindex>) -> tensor<7x10xf32>
      return %p, %s : tensor<3x4x2x4xf32>, tensor<7x10xf32>
    }"""
    packed, changed = run_stepwell(text, [x := floats(7, 10), np.array([[5], [0]])])
    np.testing.assert_array_equal(
        packed, np.pad(x, ((0, 1), (0, 2)), constant_values=1).reshape(4, 2, 3, 4).transpose(2, 0, 1, 3)
    )
    np.testing.assert_array_equal(changed, x * np.array([-1, 1, 1, 1, 1, -1, 1])[:, None])


def test_a_tensor_that_grows_in_a_loop_with_branches():
    text = """func.func private @doubled(%x: tensor<?xi32>) -> tensor<?xi32> {
      %r = tensor.concat dim(0) %x, %x : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
      return %r : tensor<?xi32>
    }
    func.func @f(%x: tensor<?xi32>, %least: index) -> tensor<?xi32> {
      %zero = arith.constant 0 : index
      cf.br ^test(%x : tensor<?xi32>)
    ^test(%y: tensor<?xi32>):
      %n = tensor.dim %y, %zero : tensor<?xi32>
      %is_short = arith.cmpi ult, %n, %least : index
      cf.cond_br %is_short, ^grow, ^done
    ^grow:
      %z = func.call @doubled(%y) : (tensor<?xi32>) -> tensor<?xi32>
      cf.br ^test(%z : tensor<?xi32>)
    ^done:
      return %y : tensor<?xi32>
    }"""
    assert run_stepwell(text, [np.arange(3, dtype=np.int32), np.array(10)])[0].tolist() == [0, 1, 2] * 4


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (softmax, "linalg.softmax dimension(1) ins(%x : T) outs(%zeros : T) -> T"),
        (lambda x: x @ x, "linalg.matmul ins(%x, %x : T, T) outs(%zeros : T) -> T"),
    ],
)
def test_the_kernels_are_those_of_a_captured_program(function, op):
    text = f"func.func @f(%x: T) -> T {{\n%zeros = arith.constant dense<0.0> : T\n%r = {op}\nreturn %r : T\n}}"
    imported = program_from_ir(text.replace("T", "tensor<512x512xf32>"), "f.mlir").ir("vector")
    captured = sw.compile(function, fullgraph=True).lower(floats(512, 512)).ir("vector")
    assert re.findall(r"(?:scf|vector|math)\.\w+", imported) == re.findall(r"(?:scf|vector|math)\.\w+", captured)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%c = complex.create %x, %x : complex<f32>", "'complex.create' op is not supported by Stepwell"),
        ("%q = arith.truncf %x : f32 to f8E5M2", "'arith.truncf' op uses the type f8E5M2"),
        ("%q = arith.truncf %x toward_zero : f32 to f16", "'arith.truncf' op can only round to nearest even"),
        ("%y = func.call @f(%x) : (f32) -> f32", "'func.call' op is recursive"),
        ("func.call @elsewhere() : () -> ()", "'func.call' op calls 'elsewhere', which has no body"),
        ("%g = memref.get_global @state : memref<f32>", "'memref.get_global' op is supported only for a constant"),
    ],
)
def test_what_is_refused_gets_one_error_at_its_op(line, message, build):
    others = "func.func private @elsewhere()\nmemref.global @state : memref<f32> = dense<0.0>"
    printed = build(f"func.func @f(%x: f32) -> f32 {{\n{line}\nreturn %x : f32\n}}\n{others}")
    assert printed.count("f.mlir:") == 1 and "f.mlir:2:" in printed and message in printed
    assert not Path("f.swp").exists()


def test_an_abort_in_an_upstream_pass_is_an_error(build):
    printed = build("""func.func @f(%x: tensor<f32>) -> tensor<f32> {
      %r = linalg.transpose ins(%x : tensor<f32>) outs(%x : tensor<f32>) permutation = []
      return %r : tensor<f32>
    }""")
    assert printed.startswith("stepwell: error: internal error while building f.mlir") and printed.count("\n") == 1


def test_upstream_verifies_sw_with_the_irdl_file():
    text = sw.compile(softmax).lower(floats(4, 4)).ir("sw")
    assert "sw.exp" in mlir_opt(text, f"--irdl-file={IRDL_FILE}")
    command = [MLIR / "bin/mlir-opt", f"--irdl-file={IRDL_FILE}"]
    done = subprocess.run(command, input=text.replace("sw.exp", "sw.add"), capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "expects exactly 2 operands" in done.stderr
