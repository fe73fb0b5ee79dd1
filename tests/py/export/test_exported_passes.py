"""A user's passes reach all the code that is made from a program, or that code is refused."""

import functools
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest
from mlir import ir
from shipping import rewrite

import stepwell as sw
from stepwell.passes import emit
from stepwell.passes.base import Pass
from stepwell.passes.walk import find, replace
from stepwell.tools import cli

X = np.arange(4.0)
PRODUCT = [0, 10, 20, 30]


@dataclass(frozen=True)
class Exchange(Pass):
    old: str = "sw.add"
    new: str = "sw.mul"
    name = "exchange-ops"

    def run(self, module):
        for op in find(module.operation, [self.old]):
            with ir.InsertionPoint(op), op.location:
                replace(op, emit.op(self.new, list(op.operands)).value)


class InLinalg(Exchange):
    stage = "linalg"


class InLLVM(Exchange):
    stage = "llvm"


EARLY, LATE, LAST = Exchange(), InLinalg("arith.addf", "arith.mulf"), InLLVM("llvm.fadd", "llvm.fmul")
each_stage = pytest.mark.parametrize("step", [EARLY, LATE, LAST], ids=lambda step: step.stage)


def add(x):
    return x + 10


def with_fallback(x):
    return x + np.linalg.eigvalsh(np.diag(x * 0 - -10))


multiply = sw.compile(add, passes=[LATE])


class Adder(sw.Module):
    def forward(self, x):
        return x + 10


class CompiledAdder(sw.Module):
    @sw.compile(passes=[LATE])
    def forward(self, x):
        return x + 10


class Parent(sw.Module):
    def __init__(self):
        self.child = Adder()

    def forward(self, x):
        return self.child(x)


@each_stage
def test_called_pickled_and_saved(step, strict, reloaded):
    assert sw.export(add, (X,))(X).tolist() == [10, 11, 12, 13]
    given = sw.export(add, (X,), passes=[step], strict=strict)
    for program in (given, sw.export(sw.compile(add, passes=[step]), (X,), strict=strict)):
        for each in (program, pickle.loads(pickle.dumps(program)), reloaded(program)):
            assert each(X).tolist() == PRODUCT
    assert "llvm.fmul" in given.ir("llvm") and "llvm.fadd" not in given.ir("llvm")


@pytest.mark.parametrize("step", [EARLY, LATE])
def test_a_program_with_a_fallback_is_exported_again_with_them(step):
    program = sw.export(with_fallback, (X,), passes=[step])
    assert pickle.loads(pickle.dumps(program))(X).tolist() == PRODUCT


def test_the_cache_tells_passes_apart():
    for new, expected in (("arith.mulf", PRODUCT), ("arith.subf", [-10, -9, -8, -7])):
        assert sw.export(add, (X,), passes=[InLinalg("arith.addf", new)])(X).tolist() == expected


@pytest.mark.parametrize(
    "function", [functools.partial(multiply), CompiledAdder(), CompiledAdder().forward, sw.vmap(multiply)]
)
def test_a_compiled_function_keeps_them_when_bound_or_transformed(function):
    assert sw.export(function, (X,))(X).tolist() == PRODUCT
    again = sw.compile(function, fullgraph=True)
    assert again(X).tolist() == PRODUCT


def test_its_own_run_first_and_once():
    compiled, then = sw.compile(add, passes=[EARLY]), Exchange("sw.mul", "sw.sub")
    assert sw.export(compiled, (X,), passes=[then])(X).tolist() == [-10, -9, -8, -7]
    back = Exchange("sw.mul", "sw.add")
    assert sw.export(compiled, (X,), passes=[back, Exchange()]).origin.capture.request.passes == (back, EARLY)
    again = pickle.loads(pickle.dumps(sw.compile(compiled, passes=[then], fullgraph=True)))
    assert again(X).tolist() == [-10, -9, -8, -7]
    with pytest.raises(TypeError, match="passes must be a list"):
        sw.export(add, (X,), passes=EARLY)


def test_compiling_again_keeps_the_backend_and_dynamic():
    graphs = []
    inner = sw.compile(add, dynamic=True, backend=lambda graph, _: (graphs.append(graph), graph.compiled())[1])
    outer = sw.compile(inner, fullgraph=True)
    outer(X), outer(np.ones(9))
    assert len(graphs) == 1


@each_stage
def test_swapped_modules(step, reloaded):
    program = sw.export(Parent(), (X,), passes=[step], preserve_module_call_signature=["child"])
    swapped = sw.swap_modules(program, {"child": lambda x: x + 3})
    assert program(X).tolist() == PRODUCT
    assert swapped(X).tolist() == reloaded(swapped)(X).tolist() == [0, 3, 6, 9]


@each_stage
def test_recompiled_with_them_or_refused(step, tmp_path, capsys):
    sw.export(add, (X,), passes=[step]).save(path := tmp_path / "p.swp")
    rewrite(path, lambda manifest, _: manifest["program"]["code"][0].update(abi=-1))
    if step is EARLY:
        assert sw.load(path)(X).tolist() == PRODUCT
        return
    with pytest.raises(sw.ArtifactError, match="would leave out the passes exchange-ops"):
        sw.load(path)
    with zipfile.ZipFile(path) as archive:
        assert cli.main(["build", archive.extract("program.mlir", tmp_path), "-o", str(tmp_path / "q.swp")]) == 1
    assert "would leave out the passes exchange-ops" in capsys.readouterr().err


def test_every_target_gets_them(tmp_path):
    def code(**options):
        sw.export(add, (X,), **options).save(tmp_path / "p.swp", targets=["aarch64", "x86-64-v2"])
        with zipfile.ZipFile(tmp_path / "p.swp") as archive:
            return {archive.read(name) for name in archive.namelist() if name.endswith("program.o")}

    assert len(code() | code(passes=[LATE])) == 4


def test_the_gpu_gets_them_or_refuses():
    class InVectors(Exchange):
        stage = "vector"

    assert sw.export(add, (X,), passes=[LATE], backend="cuda-sim")(X).tolist() == PRODUCT
    with pytest.raises(ValueError, match="which code for a GPU does not pass"):
        sw.export(add, (X,), passes=[InVectors()], backend="cuda-sim")(X)


def test_the_build_command_and_c(tmp_path):
    source = f"{__file__}:multiply"
    assert not cli.main(["build", source, "float64[4]", "-o", str(tmp_path / "p.swp")])
    assert sw.load(tmp_path / "p.swp")(X).tolist() == PRODUCT
    sw.export(multiply, (X,)).save_c(tmp_path / "p")
    with_passes = (tmp_path / "p.o").read_bytes()
    sw.export(add, (X,)).save_c(tmp_path / "p")
    assert (tmp_path / "p.o").read_bytes() != with_passes
