"""A user's passes, in `compile` and in `stepwell-opt`."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from stepwell.passes.base import Pass

X = np.arange(4.0)
SWAP = '''
from dataclasses import dataclass
from mlir import ir
from stepwell.passes import emit
from stepwell.passes.base import Pass
from stepwell.passes.walk import find, replace
from {helper} import NEW

@dataclass(frozen=True)
class Swap(Pass):
    """Ersetzt jede Addition, auch größere."""
    name = "swap"
    stage = "{stage}"

    def run(self, module):
        for op in find(module.operation, ["{old}"]):
            with ir.InsertionPoint(op), op.location:
                replace(op, emit.op(NEW, list(op.operands)).value)
'''


def add(x):
    return x + 10


@pytest.mark.parametrize(
    ("stage", "old", "product", "difference"),
    [
        ("sw", "sw.add", "sw.mul", "sw.sub"),
        ("linalg", "arith.addf", "arith.mulf", "arith.subf"),
        ("vector", "arith.addf", "arith.mulf", "arith.subf"),
        ("llvm", "llvm.fadd", "llvm.fmul", "llvm.fsub"),
    ],
)
def test_a_pass_changes_the_code_and_no_edit_meets_stale_code(stage, old, product, difference, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(Path("cache").absolute()))

    def result(new, old=old):
        Path("helper.py").write_text(f"NEW = {new!r}")
        Path("swap.py").write_text(SWAP.format(helper="helper", stage=stage, old=old), encoding="utf-8")
        importlib.invalidate_caches()
        for name in ("helper", "swap"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        compiled = sw.compile(passes=[importlib.import_module("swap").Swap()], fullgraph=True)(add)
        return compiled(X).tolist(), compiled.stats.cache_hits

    assert sw.compile(add, fullgraph=True)(X).tolist() == [10, 11, 12, 13]
    assert result(product) == ([0, 10, 20, 30], 0)
    assert result(product) == ([0, 10, 20, 30], 1)
    assert result(difference) == ([-10, -9, -8, -7], 0)
    assert result(difference, old="no.such_op")[0] == [10, 11, 12, 13]


def test_bad_passes_are_refused_at_once():
    @dataclass(frozen=True)
    class Late(Pass):
        name = "late"
        stage = "asm"

    for passes, error in (([Late], TypeError), ("late", TypeError), ([Pass()], TypeError), ([Late()], ValueError)):
        with pytest.raises(error):
            sw.compile(add, passes=passes)
    with pytest.raises(ValueError, match="cannot be called 'sw-fuse'"):
        type("Impostor", (Pass,), {"name": "sw-fuse", "__module__": __name__})


@pytest.mark.parametrize("plugin", ["'größe/mine/swap.py'", "größe/mine", "mine.swap"])
def test_a_plugin_in_a_package(plugin, shell):
    (package := Path("größe/mine")).mkdir(parents=True)
    (package / "__init__.py").write_text("from . import swap")
    (package / "helper.py").write_text("NEW = 'sw.mul'")
    source = SWAP.format(helper=".helper", stage="sw", old="sw.add")
    (package / "swap.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    Path("in.mlir").write_text(sw.compile(add).lower(X).ir("sw"))
    done = shell(f"{'PYTHONPATH=größe ' * ('/' not in plugin)}stepwell-opt in.mlir --swap --load-pass-plugin {plugin}")
    assert (done.returncode, done.stderr) == (0, "")
    assert "sw.mul" in done.stdout and "sw.add" not in done.stdout


@pytest.mark.parametrize(
    ("plugin", "message"),
    [("absent.py", "FileNotFoundError"), ("absent", "No module named 'absent'"), ("broken.py", "ZeroDivisionError")],
)
def test_a_plugin_that_does_not_load_shows_only_its_own_frames(plugin, message, capfd):
    from stepwell.tools import opt

    Path("broken.py").write_text("1 / 0")
    assert opt.main([f"--load-pass-plugin={plugin}", "--list-passes"]) == 1
    line, *trace = capfd.readouterr().err.splitlines()
    assert [each.rpartition("/")[2] for each in trace if "File" in each] == ['broken.py", line 1, in <module>'] * (
        plugin == "broken.py"
    )
    assert line.startswith(f"stepwell-opt: error: cannot load the plugin '{plugin}'") and message in line
