"""`stepwell build`, `run` and `inspect`."""

import sys

import numpy as np
import pytest
from promise import assert_equal
from shipping import numbers, without_mlir

from stepwell.passes.target import find_target
from stepwell.tools.cli import main

SOURCE = """\
import numpy as np

OFFSETS = np.arange(3, dtype=np.float32)

def shift(x, scale, *, steps):
    return x * scale + OFFSETS * steps

def split(pairs, counts):
    counts += 1
    return {"even": pairs[::2] * 1, "file": pairs.sum()}

def limited(x):
    return x[9]
"""

IR = """\
func.func @double(%n: i64, %x: tensor<?x3xf32> {sw.sizes = [0]}, %k: f32) -> (tensor<?x3xf32>, f32, tensor<?x3xf32>) {
  %y = "sw.add"(%x, %x) : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  %fine = "sw.compare"(%k, %k) {predicate = "eq"} : (f32, f32) -> i1
  "sw.check"(%fine) {site = 0} : (i1) -> ()
  %square = "sw.mul"(%k, %k) : (f32, f32) -> f32
  return %y, %square, %x : tensor<?x3xf32>, f32, tensor<?x3xf32>
}
"""

X = numbers(5, 3, dtype=np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Its files are saved as Windows editors do."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, text in {"modèle.py": SOURCE, "double.mlir": IR, "broken.mlir": IR.replace("%x, %x", "%x, %z")}.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    np.save("x.npy", X)
    np.save("scale.npy", np.float32(2))
    return tmp_path


def stepwell(command):
    assert main(command.split()) == 0


def build_shift():
    stepwell("build modèle.py:shift float32[n,3] float32 steps=10 --dim n=1:64")


def test_build_inspect_and_run(capsys):
    build_shift()
    stepwell("inspect shift.swp")
    *described, code = capsys.readouterr().out.splitlines()
    assert described == [
        *("shift(x, scale, steps)", "dimensions:", "  Dim('n', min=1, max=64)"),
        *("inputs:", "  x: float32[n, 3]", "  scale: float32", "results:", "  result: float32[n, 3]"),
        *("weights:", "  OFFSETS: float32[3]", "code:"),
    ]
    assert code.startswith(f"  {find_target().level}: ") and code.endswith("used on this machine")
    stepwell("inspect shift.swp --ir")
    assert "func.func @shift(" in capsys.readouterr().out
    without_mlir(
        """
        from stepwell.tools.cli import main
        assert main("inspect shift.swp".split()) == main("run shift.swp scale=scale.npy x.npy -o y.npy".split()) == 0
        """
    )
    assert_equal(np.load("y.npy"), X * 2 + np.float32([0, 10, 20]))


def test_npz_in_and_out(capsys):
    stepwell(f"build modèle.py:split float64[2*n] int32[n+1] -o s.swp --target aarch64 --target {find_target().name}")
    np.savez("in.npz", counts=np.zeros(4, np.int32), pairs=np.arange(6.0))
    stepwell("run s.swp in.npz -o out.npz")
    expected = {"result.even": np.array([0.0, 2, 4]), "result.file": np.array(15.0), "counts": np.ones(4, np.int32)}
    assert_equal(dict(np.load("out.npz")), expected)
    stepwell("run s.swp in.npz")
    assert "result.even = array([0., 2., 4.])" in capsys.readouterr().out


def test_build_from_ir(capsys):
    stepwell("build double.mlir")
    stepwell("run double.swp x.npy scale.npy -o out.npz")
    assert_equal([*np.load("out.npz").values()], [X * 2, np.array(4, np.float32), X])
    np.save("nan.npy", np.float32("nan"))
    assert main(["run", "double.swp", "x.npy", "nan.npy"]) == 1
    assert "the check of site 0 failed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build missing.py:f", "No such file"),
        ("build modèle.py", "must be file.py:function, a .mlir or a .pt2 file"),
        ("build modèle.py:nothing", "defines no 'nothing'"),
        ("build modèle.py:limited", "missing a required argument: 'x'"),
        ("build modèle.py:limited float32[n]", "use Dim('n', min=10)"),
        ("build modèle.py:limited float32[n*n]", "'n*n' is not a size"),
        ("build modèle.py:limited flaot32[3]", "neither a type"),
        ("build modèle.py:limited float32[20] --dim m=1:", "'m', which no argument has"),
        ("build modèle.py:limited float32[20] --target z80", "unknown CPU 'z80'"),
        ("build modèle.py:limited float32[20] -o modèle.py", "would overwrite the source"),
        ("build modèle.py:limited float32[20] -o nowhere/a.swp", "No such file or directory: "),
        ("build broken.mlir", "broken.mlir:2:21: error: use of undeclared SSA value"),
        ("inspect x.npy", "no Stepwell program"),
        ("run shift.swp x.npy", "takes x, scale, but got x"),
        ("run shift.swp x.npy scale.npy x.npy", "but got x, scale, one more"),
        ("run shift.swp scale.npy scale.npy", "x must have 2 axes"),
        ("run shift.swp double.mlir scale.npy", "double.mlir is not a .npy or .npz file"),
        ("run shift.swp x.npy scale.npy -o y.txt", "must be a .npz file or a .npy file"),
    ],
)
def test_errors(command, message, capsys, folder):
    if command.startswith("run"):
        build_shift()
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.glob("*.*")} == before
