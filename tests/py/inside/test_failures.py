"""When the compiler fails: the warning or error, what is saved, and the command that replays it."""

import importlib
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from stepwell.frontend.capture import attempts
from stepwell.passes.base import Pass

X = np.arange(4.0)
FAULTY = """
from dataclasses import dataclass
from mlir import ir
from stepwell.passes import emit
from stepwell.passes.base import Pass
from stepwell.passes.walk import find

@dataclass(frozen=True)
class Raise(Pass):
    name = "raise"
    stage = "vector"
    words: str = ""
    sizes: tuple[int, ...] = ()

    def run(self, module):
        raise KeyError(f"{self.words} {self.sizes}")

@dataclass(frozen=True)
class Corrupt(Pass):
    name = "corrupt"

    def run(self, module):
        find(module.operation, ["sw.add"])[0].attributes["junk"] = ir.UnitAttr.get()

@dataclass(frozen=True)
class TripLinalg(Pass):
    name = "trip-linalg"

    def run(self, module):
        [op] = find(module.operation, ["sw.add"])
        with ir.InsertionPoint.after(op):
            emit.create("tensor.cast", [op.result], [ir.Type.parse("tensor<*xf64>")])

@dataclass(frozen=True)
class TripLLVM(Pass):
    name = "trip-llvm"
    stage = "llvm"

    def run(self, module):
        with ir.InsertionPoint(find(module.operation, ["llvm.return"])[0]):
            emit.const(emit.integer(8), 1)
"""


def add(x):
    return x + 10


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    (folder := tmp_path / "it's a $folder; größe").mkdir()
    (folder / "faulty.py").write_text(FAULTY)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return importlib.import_module("faulty")


@pytest.mark.parametrize(
    ("make", "step", "message"),
    [
        (lambda faulty: faulty.Raise("two `words`", (1, 2)), "raise", "KeyError: 'two `words` (1, 2)'"),
        (lambda faulty: faulty.Corrupt(), "corrupt", "has unknown attribute 'junk'"),
        (lambda faulty: faulty.TripLinalg(), "sw-normalize", "which Stepwell does not support"),
        (lambda faulty: faulty.TripLLVM(), "code generation", "must be lowered to the llvm dialect"),
    ],
)
def test_the_printed_command_replays_the_failure(make, step, message, faulty, shell):
    compiled = sw.compile(add, passes=[make(faulty)])
    with pytest.warns(sw.StepwellWarning) as caught:
        assert [compiled(X[:size]).tolist() for size in (1, 2, 1)] == [[10], [10, 11], [10]]
    [heading, _, command, ending] = str(caught.pop().message).splitlines()
    assert not caught and compiled.stats.graphs == 0 and ending == "It runs as plain Python."
    assert f"add: {step} failed" in heading and message in heading
    replayed = shell(command)
    assert replayed.returncode == 1 and message in replayed.stderr

    [folder] = Path(tempfile.gettempdir()).glob("stepwell-*")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {folder.name: 0o700, "input.mlir": 0o600, "traceback.txt": 0o600}
    with pytest.raises(sw.CompileError, match="stepwell-opt"):
        sw.compile(add, passes=[make(faulty)], fullgraph=True)(X)


def test_a_pass_that_cannot_be_imported_gets_no_command():
    @dataclass(frozen=True)
    class Local(Pass):
        name = "local"

    with pytest.raises(sw.CompileError, match="define Local at the top level of a file"):
        sw.compile(add, passes=[Local()], fullgraph=True)(X)


def test_an_exception_in_capture_saves_its_traceback(monkeypatch):
    monkeypatch.setattr(attempts, "_interpret", lambda *_: {}["lost"])
    with pytest.warns(sw.StepwellWarning, match="KeyError: 'lost'\n.*nothing to replay"):
        assert sw.compile(add)(X)[1] == 11
    [saved] = Path().glob("stepwell-*/*")
    assert "in _attempt" in saved.read_text()


def test_the_call_runs_even_if_nothing_can_be_saved(faulty, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    with pytest.warns(sw.StepwellWarning, match="Nothing could be saved"):
        assert sw.compile(add, passes=[faulty.Raise()])(X)[1] == 11


def test_a_mistake_of_the_user_is_no_failure():
    with pytest.raises(sw.TransformError):
        sw.grad(lambda x: np.linalg.cond(x))(np.eye(2))
    assert not list(Path().glob("stepwell-*"))


def test_a_target_that_cannot_run_is_no_failure(monkeypatch):
    monkeypatch.setenv("STEPWELL_CPU", "pentium")
    with pytest.warns(sw.StepwellWarning, match="^cannot compile .*: unknown CPU 'pentium'"):
        assert sw.compile(lambda x: x + 1)(X)[0] == 1
    assert not list(Path().glob("stepwell-*"))


def test_without_mlir_a_function_runs_as_python(shell):
    Path("bare.py").write_text(
        "import sys; sys.modules['mlir'] = None\nimport stepwell\nprint(stepwell.compile(lambda x: x + 1)(2))"
    )
    done = shell("python bare.py")
    assert done.stdout == "3\n" and "MLIR is not installed" in done.stderr and "Traceback" not in done.stderr
