"""`stepwell-opt`: runs Stepwell's passes and MLIR's over IR, with the conventions of `mlir-opt`."""

import argparse
import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from mlir import ir

from ..dialects import new_context
from ..dialects.registration import IRDL_FILE
from ..passes.llvm.libllvm import llvm_version
from .diagnostics import Diagnostic, Source, mismatches
from .driver import Driver, Dump, Finished, Output, Reproducer, Started
from .isolation import Crash, isolated
from .reproducers import without_pipeline
from .steps import PassList, Upstream, UsageError, add_plugin, describe_passes, is_called

_SEPARATOR = "// -----"


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _switch(summary: str, name: str = "") -> dict[str, Any]:
    return {"action": "store_true", "help": summary, **({"dest": name} if name else {})}


def _passes(summary: str, name: str) -> dict[str, Any]:
    return {"action": "extend", "type": _names, "default": [], "metavar": "PASS,...", "help": summary, "dest": name}


def _limit(summary: str, name: str) -> dict[str, Any]:
    return {"type": int, "metavar": "N", "help": summary, "dest": name}


_FLAGS = {
    "--emit": {"choices": ("mlir", "llvm", "asm"), "default": "mlir", "help": "what to print"},
    "--emit-bytecode": _switch("write MLIR's bytecode"),
    "--split-input-file": _switch(f"treat each part between '{_SEPARATOR}' lines as a file of its own"),
    "--verify-diagnostics": _switch("succeed only if the diagnostics are those that 'expected-error' comments predict"),
    "--allow-unregistered-dialect": _switch("parse ops of unknown dialects"),
    "--mlir-print-ir-before": _passes("print the IR to standard error before these passes", "print_before"),
    "--mlir-print-ir-after": _passes("print it after these passes", "print_after"),
    "--mlir-print-ir-before-all": _switch("print it before each pass", "print_before_all"),
    "--mlir-print-ir-after-all": _switch("print it after each pass", "print_after_all"),
    "--mlir-print-ir-after-change": _switch("print it after a pass only if that changed it", "print_after_change"),
    "--mlir-print-ir-after-failure": _switch("print it after a pass that fails", "print_after_failure"),
    "--mlir-print-debuginfo": _switch("print locations", "print_debuginfo"),
    "--mlir-print-op-generic": _switch("print every op in the generic form", "print_op_generic"),
    "--mlir-elide-elementsattrs-if-larger": _limit("leave out constants of more than N elements", "elide_elements"),
    "--mlir-elide-resource-strings-if-larger": _limit(
        "leave out resources of more than N characters", "elide_resources"
    ),
    "--mlir-pass-pipeline-crash-reproducer": {
        "dest": "crash_reproducer",
        "metavar": "FILE",
        "help": "if a pass fails, write the input and the pipeline to FILE",
    },
    "--mlir-pass-pipeline-local-reproducer": _switch("write only that pass and its input", "local_reproducer"),
    "--run-reproducer": _switch("run the pipeline that is saved in the input"),
    "--mlir-disable-threading": _switch("accepted, since passes never use threads"),
    "--mlir-timing": _switch("print the time that each pass took to standard error"),
    "--list-passes": _switch("list Stepwell's passes and pipelines with their options, and exit"),
    "--irdl-path": _switch("print the path of the dialect's IRDL file, for mlir-opt's --irdl-file, and exit"),
    "--version": _switch("print the versions of Stepwell and MLIR, and exit"),
}
_OPTIONS = {*_FLAGS, "--help", "--pass-pipeline", "--load-pass-plugin"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Otherwise the flush at exit would fail too.
    except OSError as error:
        _complain(f"cannot use '{error.filename}': {error.strerror}" if error.filename else str(error))
    except (UsageError, Crash) as error:
        _complain(str(error))
    except KeyboardInterrupt:
        return 130
    return 1


def _complain(message: str) -> None:
    print(f"stepwell-opt: error: {message}", file=sys.stderr)


def _parse_arguments(argv: Sequence[str], passes: PassList) -> argparse.Namespace:
    epilog = "Any pass, Stepwell's or MLIR's, is a flag too: --name or --name=\"option=value ...\". They run in order."
    plugins = _Parser(add_help=False, allow_abbrev=False)
    plugins.add_argument(
        "--load-pass-plugin", action="append", default=[], metavar="FILE|MODULE", help="Python that defines passes"
    )
    parser = _Parser(prog="stepwell-opt", description=__doc__, epilog=epilog, allow_abbrev=False, parents=[plugins])
    parser.add_argument("input", nargs="?", default="-", help="a file of IR (default: standard input)")
    parser.add_argument("-o", dest="output", default="-", metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--pass-pipeline", type=passes.add_pipeline, metavar="'builtin.module(...)'", help="passes, in order"
    )
    parser.add_argument("--pass", type=passes.add_flag, help=argparse.SUPPRESS)
    for flag, settings in _FLAGS.items():
        parser.add_argument(flag, **settings)

    def spell_out(word: str) -> str:
        # LLVM's tools take one dash or two, and a flag that is not the tool's own names a pass.
        if not (flag := re.fullmatch(r"(?s)--?(([\w-]{2,}).*)", word)):
            return word
        return f"--{flag[1]}" if f"--{flag[2]}" in _OPTIONS else f"--pass={flag[1]}"

    words = [spell_out(word) for word in argv]
    for plugin in plugins.parse_known_args(words)[0].load_pass_plugin:
        add_plugin(plugin)
    return parser.parse_args(words)


def _run(argv: Sequence[str]) -> int:
    passes = PassList()
    arguments = _parse_arguments(argv, passes)
    if arguments.list_passes or arguments.irdl_path or arguments.version:
        versions = f"stepwell-opt {metadata.version('stepwell')}\nMLIR {llvm_version()}"
        print(versions if arguments.version else IRDL_FILE if arguments.irdl_path else describe_passes())
        return 0
    if arguments.emit_bytecode and (arguments.emit != "mlir" or arguments.split_input_file):
        raise UsageError("--emit-bytecode writes one module, and cannot go with --emit or --split-input-file")
    context = new_context()
    context.allow_unregistered_dialects = arguments.allow_unregistered_dialect
    _check(context, passes.steps)
    source, saved = without_pipeline(_read(arguments.input))
    if arguments.run_reproducer:
        if not saved or passes.steps:
            raise UsageError("--run-reproducer needs an input with a saved pipeline, and takes no passes")
        passes.add_pipeline(saved)
        _check(context, passes.steps)
    for name in (*arguments.print_before, *arguments.print_after):
        if not any(is_called(step, name) for step in passes.with_normalization()):
            raise UsageError(f"cannot print the IR around '{name}', which is not among the passes that run")
    driver = Driver(context, passes, arguments)
    seconds: dict[str, float] = defaultdict(float)
    parts = _split(source) if arguments.split_input_file and not source.bytecode else [source]
    outputs = [_process(driver, part, arguments.verify_diagnostics, seconds) for part in parts]
    if arguments.mlir_timing:
        _print_timing(seconds)

    data = f"{_SEPARATOR}\n".encode().join(output or b"" for output in outputs)
    if arguments.output == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    elif None not in outputs:
        Path(arguments.output).write_bytes(data)
    return int(None in outputs)


def _check(context: ir.Context, steps: Sequence[object]) -> None:
    if upstream := [step for step in steps if isinstance(step, Upstream)]:
        for error in isolated(functools.partial(_check_upstream, context, upstream)):
            raise error


def _check_upstream(context: ir.Context, steps: list[Upstream], send: Callable[[UsageError], None]) -> None:
    with context:
        try:
            for step in steps:
                step.manager()
        except UsageError as error:
            send(error)


def _read(path: str) -> Source:
    name = "<stdin>" if path == "-" else os.fsencode(path).decode(errors="replace")
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    try:
        return Source.of(name, data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line} of '{name}' is not UTF-8 text") from None


def _split(source: Source) -> list[Source]:
    parts, lines_before = [], 0
    for text in re.split(rf"(?m)^[ \t]*{_SEPARATOR}[ \t]*$", source.text):
        parts.append(Source(source.name, "\n" * lines_before + text))
        lines_before += text.count("\n")
    return parts


def _process(driver: Driver, source: Source, verifying: bool, seconds: dict[str, float]) -> bytes | None:
    """What to print for the source, or None if it failed. Diagnostics go to standard error."""
    diagnostics, output, stage, reproducer = [], None, "parser", ""
    try:
        for event in isolated(functools.partial(driver.run, source)):
            match event:
                case Started():
                    stage = event.stage
                case Finished():
                    seconds[event.stage] += event.seconds
                case Dump():
                    sys.stderr.write(event.text)
                case Output():
                    output = event.data
                case Reproducer():
                    reproducer = event.text
                case Diagnostic():
                    diagnostics.append(event)
    except Crash as crash:
        # No comment can make a crash expected.
        verifying, output = False, None
        diagnostics.append(Diagnostic(f"internal error in '{stage}': {crash}"))
    if output is None and not any(diagnostic.severity == "error" for diagnostic in diagnostics):
        diagnostics.append(Diagnostic(f"'{stage}' failed"))
    if output is None and reproducer:
        Path(path := driver.options.crash_reproducer).write_text(reproducer, encoding="utf-8")
        diagnostics.append(Diagnostic(f"a reproducer is in '{path}': run it with --run-reproducer", "note"))
    if verifying:
        diagnostics = mismatches(source, diagnostics)
        output = None if diagnostics else output or b""
    for diagnostic in diagnostics:
        print(diagnostic.render(source), file=sys.stderr)
    return output


def _print_timing(seconds: dict[str, float]) -> None:
    total = sum(seconds.values()) or 1.0
    print("Execution time report\n  ----Wall Time----  ----Name----", file=sys.stderr)
    for name, time in [*seconds.items(), ("Total", sum(seconds.values()))]:
        print(f"  {time:8.4f} ({time / total:6.1%})  {name}", file=sys.stderr)
