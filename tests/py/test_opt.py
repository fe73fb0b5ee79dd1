import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from mlir import ir

from stepwell.dialects import IRError
from stepwell.passes import base
from stepwell.passes.sw.simplify import Simplify
from stepwell.passes.walk import find
from stepwell.tools import opt, steps

GOOD = 'func.func @f(%x: f32) -> f32 {\n  %0 = "sw.neg"(%x) : (f32) -> f32\n  return %0 : f32\n}\n'
BAD = GOOD.replace("f32", "i1")


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs the tool on `in.mlir`, with the passes below, and gives its status, output and errors."""
    monkeypatch.setattr(base, "_PASSES", base.all_passes())

    @dataclass(frozen=True)
    class Mark(base.Pass):
        """Records its options."""

        name = "test-mark"
        tile_size: int = 4
        fast: bool = False
        label: str = ""
        axes: tuple[int, ...] = (0, 1)

        def run(self, module):
            options = f"{self.tile_size} {self.fast} {self.label} {self.axes}"
            module.operation.attributes["test.mark"] = ir.StringAttr.get(options)

    @dataclass(frozen=True)
    class Fail(base.Pass):
        name = "test-fail"
        how: str = ""

        def run(self, module):
            for op in find(module.operation, {"sw.neg"}):
                match self.how:
                    case "refuse":
                        raise IRError.at(op, "is not supported")
                    case "corrupt":
                        op.result.set_type(ir.F64Type.get())
                    case "misuse":
                        op.attributes["junk"] = ir.UnitAttr.get()
                    case "abort":
                        os.write(2, b"lots of\nAssertion `x' failed.\n")
                        os.kill(os.getpid(), signal.SIGABRT)
                    case "raise":
                        raise KeyError("lost")
                    case "raise-in-walk":
                        op.walk(lambda op: {}["lost"])

    def marks(label: str = "", cpu: str = ""):
        """Marks twice."""
        return [Mark(), Mark(label=label)]

    def run(*flags, text=GOOD, path="in.mlir"):
        (tmp_path / path).write_bytes(text.encode() if isinstance(text, str) else text)
        return opt.main([path, *flags]), *capfd.readouterr()

    monkeypatch.setitem(steps.PIPELINES, "test-marks", marks)
    monkeypatch.chdir(tmp_path)
    steps._factories.cache_clear()
    yield run
    steps._factories.cache_clear()


@pytest.mark.parametrize(
    ("flag", "mark"),
    [
        ("--test-mark", "4 False  (0, 1)"),
        ("--test-mark=tile-size=8 fast label='a b' axes=2,3", "8 True a b (2, 3)"),
        ("-test-mark=fast=false axes=", "4 False  ()"),
        ("--pass-pipeline=builtin.module(cse, test-mark{axes=5,6 label='),'},func.func(cse))", "4 False ), (5, 6)"),
        ("--test-marks=label=last", "4 False last (0, 1)"),
    ],
)
def test_options(run, flag, mark):
    status, output, errors = run(flag)
    assert (status, errors) == (0, "")
    assert f'test.mark = "{mark}"' in output


def test_a_pipeline_shows_each_of_its_passes(run):
    assert run("--test-marks", "--mlir-print-ir-after-all")[2].count("IR Dump After test-mark ") == 2


def test_a_function_pass_nests_itself_as_a_flag(run):
    loop = "func.func @f() {\n  affine.for %i = 0 to 8 {\n  }\n  return\n}"
    assert "step 2" in run("--affine-loop-tile=tile-size=2", text=loop)[1]


def test_assembly_is_for_the_cpu_of_the_pipeline(run):
    text = "llvm.func @f(%x: f32) -> f32 {\n  %0 = llvm.fneg %x : f32\n  llvm.return %0 : f32\n}"
    assert "fneg\ts0, s0" in run("--test-marks=cpu=aarch64", "--emit=asm", text=text)[1]
    status, _, errors = run("--test-marks=cpu=z80", "--emit=asm", text=text)
    assert status == 1 and errors.startswith("in.mlir: error: unknown CPU 'z80'")


def test_list_passes(run):
    listing = run("--list-passes")[1]
    assert '--test-mark="tile-size=4 fast=false label= axes=0,1"\n    Records its options.\n' in listing
    assert "Marks twice." in listing and "--sw-to-cpu" in listing


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--no-such-pass", "unknown pass or option 'no-such-pass'"),
        ("--cse=depth=1", "in 'cse{depth=1}': no such option depth"),
        ("--test-mark=depth=1", "no such option 'depth'; it has tile-size, fast, label, axes"),
        ("--test-mark=tile-size=big", "'big' is not a value for option 'tile-size'"),
        ("--test-mark=label='open", "No closing quotation"),
        ("--pass-pipeline=cse", "must be wrapped in 'builtin.module(...)'"),
        ("--pass-pipeline=builtin.module(func.func(cse)", "unbalanced brackets"),
        ("--pass-pipeline=builtin.module(func.func(test-mark))", "'test-mark' runs on the module"),
        ("--emit=elf", "invalid choice"),
        ("-o=missing/out.mlir", "cannot use 'missing/out.mlir': No such file or directory"),
        ("second.mlir", "unrecognized arguments"),
    ],
)
def test_a_bad_command_line_is_one_line(run, flag, message):
    status, output, errors = run(flag)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert errors.startswith("stepwell-opt: error: ") and message in errors


def test_unreadable_input(run, capfd):
    assert run(text=b"\n\xff\xfe") == (1, "", "stepwell-opt: error: line 2 of 'in.mlir' is not UTF-8 text\n")
    assert opt.main(["absent.mlir"]) == 1
    assert capfd.readouterr().err == "stepwell-opt: error: cannot use 'absent.mlir': No such file or directory\n"


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("refuse", "in.mlir:2:8: error: 'sw.neg' op is not supported"),
        ("corrupt", "in.mlir:3:3: error: type of return operand 0"),
        ("misuse", "in.mlir:2:8: error: 'sw.neg' op has unknown attribute 'junk'"),
        ("raise", "in.mlir: error: internal error in 'test-fail': KeyError: 'lost'\n"),
        ("raise-in-walk", "in.mlir: error: internal error in 'test-fail': KeyError: 'lost'\n"),
        ("abort", "in.mlir: error: internal error in 'test-fail': Aborted: Assertion `x' failed.\n"),
    ],
)
def test_a_failing_pass_is_one_diagnostic(run, how, message):
    status, _, errors = run(f"--test-fail=how={how}", "-o", "out.mlir")
    assert (status, errors.count("error:")) == (1, 1)
    assert errors.startswith(message)
    assert not os.path.exists("out.mlir")


def test_a_crash_spares_the_other_parts_and_is_never_expected(run):
    text = f"// expected-error @unknown {{{{internal}}}}\n{GOOD}// -----\nfunc.func private @spared()\n"
    status, output, _ = run("--test-fail=how=abort", "--split-input-file", "--verify-diagnostics", text=text)
    assert status == 1 and "@spared" in output


@pytest.mark.parametrize(
    ("comment", "text", "message"),
    [
        ("", BAD, "in.mlir:3:8: error: unexpected error: 'sw.neg' op does not take bool elements"),
        ("expected-error @+2 {{bool}}", GOOD, 'in.mlir:1:4: error: expected error "bool" was not produced'),
        ("expected-error @+1 {{bool}}", BAD, "was not produced"),
        ("expected-warning @+2 {{bool}}", BAD, "was not produced"),
        ("expected-error @+2 {{b..l}}", BAD, "was not produced"),
        ("expected-error-re @+2 {{b{{(}}l}}", BAD, "invalid regular expression"),
    ],
)
def test_wrong_expectations_fail(run, comment, text, message):
    status, _, errors = run("--verify-diagnostics", text=f"// {comment}\n{text}")
    assert status == 1 and message in errors


def test_crlf_a_byte_order_mark_and_a_foreign_name(run):
    text = "\ufeff" + f"// größe\n{GOOD}// -----\n{BAD}".replace("\n", "\r\n")
    status, output, errors = run("--split-input-file", text=text, path="größe 图.mlir")
    assert (status, output) == (1, run()[1] + "// -----\n")
    assert errors.startswith("größe 图.mlir:8:8: error: 'sw.neg'")


def test_a_plugins_exception_shows_its_traceback(run):
    errors = run("--test-fail=how=raise")[2]
    assert "Traceback" in errors and 'raise KeyError("lost")' in errors and "driver.py" not in errors


def test_damage_by_a_pass_of_ours_is_not_blamed_on_the_input(run, monkeypatch):
    monkeypatch.setattr(
        Simplify, "run", lambda _, module: find(module.operation, {"sw.neg"})[0].result.set_type(ir.F64Type.get())
    )
    status, _, errors = run("--sw-simplify")
    assert status == 1 and errors.startswith("in.mlir: error: internal error"), errors
    assert "sw-simplify left invalid IR" in errors
    assert errors.count("\n") == 1


def test_a_reproducer_survives_an_abort(run):
    assert (
        "a reproducer is in" in run("--cse", "--test-fail=how=abort", "--mlir-pass-pipeline-crash-reproducer=r.mlir")[2]
    )
    assert 'pipeline: "builtin.module(cse,test-fail{how=abort})"' in (saved := Path("r.mlir").read_text())
    assert "Assertion `x' failed" in run("--run-reproducer", text=saved)[2]
