"""Code generation on several threads, whose objects are linked into one."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import stepwell as sw
from stepwell.passes import pipelines
from stepwell.passes.llvm import codegen, partitions
from stepwell.runtime.loader.elf import UNDEFINED, ElfObject


def many_kernels(x, h):
    y = np.tanh(x @ x.T)
    return np.sort(y, axis=1), np.exp(y).sum(axis=0), np.sin(x).max(axis=1), h.astype(np.float64) * y[0, 0]


def arguments():
    rng = np.random.default_rng(0)
    return rng.standard_normal((90, 70)), rng.standard_normal(50).astype(np.float16)


@pytest.fixture(scope="module")
def text():
    return sw.compile(many_kernels, fullgraph=True).lower(*arguments()).ir("sw")


@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v4", "aarch64"])
def test_the_linked_object_has_the_symbols_of_a_whole_one(text, cpu):
    source = pipelines.lowered(text, pipelines.steps_to("llvm", cpu), codegen.llvm_ir)
    assert len(partitions.split(source)) > 2
    whole = ElfObject(codegen.object_code(source, pipelines.find_target(cpu)))
    linked = pipelines.compile_to_object(text, cpu)

    def visible(elf):
        return sorted((each.name, each.section == UNDEFINED) for each in elf.symbols if each.is_global)

    assert visible(ElfObject(linked)) == visible(whole)
    assert linked == pipelines.compile_to_object(text, cpu)


def test_the_system_linker_takes_the_object(text, tmp_path):
    (tmp_path / "f.o").write_bytes(pipelines.compile_to_object(text))
    subprocess.run(["gcc", "-shared", "-Wl,--no-undefined,--fatal-warnings", "f.o", "-lm"], cwd=tmp_path, check=True)


def test_results():
    fast = sw.compile(many_kernels, fullgraph=True)
    for got, want in zip(fast(*arguments()), many_kernels(*arguments()), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)


def test_a_compile_in_an_exit_handler_needs_no_thread(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    script = """
        import atexit, threading, numpy as np, stepwell as sw
        f = sw.compile(lambda x: np.sort(np.tanh(x @ x.T), axis=1), fullgraph=True)
        atexit.register(lambda: print(f(np.zeros((90, 70))).shape))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("(90, 90)\n", "")
