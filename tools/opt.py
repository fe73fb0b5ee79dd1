"""`stepwell-opt`: runs Stepwell's passes and MLIR's over IR, with the conventions of `mlir-opt`."""

import argparse
import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from mlir import ir

from ..dialects import new_context
from .diagnostics import Diagnostic, Source, mismatches
from .driver import Driver, Dump, Finished, Output, Started
from .isolation import Crash, isolated
from .steps import PassList, Upstream, UsageError, add_plugin, describe_passes

_SEPARATOR = "// -----"
_SWITCHES = {
    "--split-input-file": f"treat each part between '{_SEPARATOR}' lines as a file of its own",
    "--verify-diagnostics": "succeed only if the diagnostics are those that 'expected-error {{...}}' comments predict",
    "--mlir-print-ir-after-all": "print the IR to standard error after each pass",
    "--mlir-print-debuginfo": "print locations",
    "--mlir-timing": "print the time that each pass took to standard error",
    "--list-passes": "list Stepwell's passes and pipelines with their options, and exit",
}
_OPTIONS = {*_SWITCHES, "--help", "--emit", "--pass-pipeline", "--load-pass-plugin"}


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
    parser.add_argument("--emit", choices=("mlir", "llvm", "asm"), default="mlir", help="what to print")
    parser.add_argument(
        "--pass-pipeline", type=passes.add_pipeline, metavar="'builtin.module(...)'", help="passes, in order"
    )
    parser.add_argument("--pass", type=passes.add_flag, help=argparse.SUPPRESS)
    for switch, summary in _SWITCHES.items():
        parser.add_argument(switch, action="store_true", help=summary)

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
    if arguments.list_passes:
        print(describe_passes())
        return 0
    context = new_context()
    if upstream := [step for step in passes.steps if isinstance(step, Upstream)]:
        for error in isolated(functools.partial(_check_upstream, context, upstream)):
            raise error
    source = _read(arguments.input)
    driver = Driver(context, passes, arguments.emit, arguments.mlir_print_debuginfo, arguments.mlir_print_ir_after_all)
    seconds: dict[str, float] = defaultdict(float)
    parts = _split(source) if arguments.split_input_file else [source]
    outputs = [_process(driver, part, arguments.verify_diagnostics, seconds) for part in parts]
    if arguments.mlir_timing:
        _print_timing(seconds)

    text = f"{_SEPARATOR}\n".join(output or "" for output in outputs).encode()
    if arguments.output == "-":
        sys.stdout.buffer.write(text)
        sys.stdout.flush()
    elif None not in outputs:
        Path(arguments.output).write_bytes(text)
    return int(None in outputs)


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
        return Source(name, data.decode("utf-8-sig").replace("\r\n", "\n"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line} of '{name}' is not UTF-8 text") from None


def _split(source: Source) -> list[Source]:
    parts, lines_before = [], 0
    for text in re.split(rf"(?m)^[ \t]*{_SEPARATOR}[ \t]*$", source.text):
        parts.append(Source(source.name, "\n" * lines_before + text))
        lines_before += text.count("\n")
    return parts


def _process(driver: Driver, source: Source, verifying: bool, seconds: dict[str, float]) -> str | None:
    """What to print for the source, or None if it failed. Diagnostics go to standard error."""
    diagnostics, output, stage = [], None, "parser"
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
                    output = event.text
                case Diagnostic():
                    diagnostics.append(event)
    except Crash as crash:
        # No comment can make a crash expected.
        verifying, output = False, None
        diagnostics.append(Diagnostic(f"internal error in '{stage}': {crash}"))
    if output is None and not any(diagnostic.severity == "error" for diagnostic in diagnostics):
        diagnostics.append(Diagnostic(f"'{stage}' failed"))
    if verifying:
        diagnostics = mismatches(source, diagnostics)
        output = None if diagnostics else output or ""
    for diagnostic in diagnostics:
        print(diagnostic.render(source), file=sys.stderr)
    return output


def _print_timing(seconds: dict[str, float]) -> None:
    total = sum(seconds.values()) or 1.0
    print("Execution time report\n  ----Wall Time----  ----Name----", file=sys.stderr)
    for name, time in [*seconds.items(), ("Total", sum(seconds.values()))]:
        print(f"  {time:8.4f} ({time / total:6.1%})  {name}", file=sys.stderr)
