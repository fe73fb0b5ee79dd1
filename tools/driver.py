"""Takes one piece of IR through parsing, passes and printing, and reports each event as it happens."""

import argparse
import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from ..dialects import IRError, verify
from ..dialects.limits import parse
from ..passes.base import Pass
from ..passes.llvm import codegen
from ..passes.target import TargetError, find_target
from ..passes.walk import blocks_of
from ..runtime.errors import summary
from .diagnostics import UNNAMED, Diagnostic, Source, from_mlir
from .isolation import Crash
from .plugins import plugin_traceback
from .reproducers import with_pipeline
from .steps import PassList, Upstream, as_pipeline, is_called, is_ours


class Started(NamedTuple):
    stage: str


class Finished(NamedTuple):
    stage: str
    seconds: float


class Dump(NamedTuple):
    text: str


class Reproducer(NamedTuple):
    """What would show a failure of the next pass again."""

    text: str


class Output(NamedTuple):
    data: bytes


Event = Started | Finished | Dump | Reproducer | Output | Diagnostic


@dataclass(frozen=True)
class Driver:
    """`options` are those of the command line."""

    context: ir.Context
    passes: PassList
    options: argparse.Namespace

    def run(self, source: Source, send: Callable[[Event], None]) -> None:
        def forward(diagnostic: ir.Diagnostic) -> bool:
            for part in from_mlir(diagnostic):
                send(part)
            return True

        self.context.emit_error_diagnostics = True
        handler = self.context.attach_diagnostic_handler(forward)
        with self.context, ir.Location.unknown(), handler:
            try:
                send(Output(self._transform(source, send)))
            except IRError as error:
                for location, message in error.faults:
                    send(Diagnostic.at(location, message))
            except ir.MLIRError:
                pass  # `forward` has seen the details.
            except (TargetError, codegen.CodegenError) as error:
                send(Diagnostic(str(error)))

    def _transform(self, source: Source, send: Callable[[Event], None]) -> bytes:
        options, steps = self.options, self.passes.with_normalization()
        with _stage("parser", send):
            module = parse(source.bytecode or source.text)
            _name_locations(module, source.name)
        with _stage("verifier", send):
            verify(module)
        for number, step in enumerate(steps):
            if options.crash_reproducer and (options.local_reproducer or not number):
                pipeline = as_pipeline([step] if options.local_reproducer else steps)
                send(Reproducer(with_pipeline(module.operation.get_asm(enable_debug_info=True), pipeline)))
            self._run_pass(step, module, send)
        with _stage("output", send):
            if options.emit_bytecode:
                module.operation.write_bytecode(written := io.BytesIO())
                return written.getvalue()
            if options.emit == "mlir":
                return self._print(module).encode()
            text = codegen.llvm_ir(module)
            return (text if options.emit == "llvm" else codegen.assembly(text, find_target(self.passes.cpu))).encode()

    def _run_pass(self, step: Pass | Upstream, module: ir.Module, send: Callable[[Event], None]) -> None:
        def dump(heading: str) -> None:
            send(Dump(f"// -----// IR Dump {heading} //----- //\n{self._print(module)}\n"))

        options = self.options
        if options.print_before_all or any(is_called(step, name) for name in options.print_before):
            dump(f"Before {step.name}")
        before = options.print_after_change and module.operation.get_asm()
        try:
            with _stage(step.name, send):
                step.run(module)
            with _stage("verifier", send), _blaming(step, module):
                module.operation.verify()
                verify(module)
        except Exception as error:
            if options.print_after_failure:
                dump(f"After {step.name} Failed")
            if is_ours(step) or isinstance(error, IRError | ir.MLIRError):
                raise
            raise Crash(summary(error) + plugin_traceback(error)) from None
        is_all = options.print_after_all or (options.print_after_change and not options.print_after)
        if (is_all or any(is_called(step, name) for name in options.print_after)) and (
            not before or before != module.operation.get_asm()
        ):
            dump(f"After {step.name}")

    def _print(self, module: ir.Module) -> str:
        options = self.options
        text = module.operation.get_asm(
            enable_debug_info=options.print_debuginfo,
            print_generic_op_form=options.print_op_generic,
            large_elements_limit=options.elide_elements,
            large_resource_limit=options.elide_resources,
        )
        return text.rstrip("\n") + "\n"


@contextmanager
def _stage(name: str, send: Callable[[Event], None]) -> Iterator[None]:
    send(Started(name))
    start = time.perf_counter()
    yield
    send(Finished(name, time.perf_counter() - start))


@contextmanager
def _blaming(step: Pass | Upstream, module: ir.Module) -> Iterator[None]:
    """If a pass of ours leaves IR that does not verify, the fault is not in the user's file."""
    messages: list[str] = []

    def keep(diagnostic: ir.Diagnostic) -> bool:
        messages.append(diagnostic.message)
        return is_ours(step)

    with module.context.attach_diagnostic_handler(keep):
        try:
            yield
        except (ir.MLIRError, IRError) as error:
            if not is_ours(step):
                raise
            raise Crash(f"{step.name} left invalid IR: {messages[0] if messages else error}") from None


def _name_locations(module: ir.Module, name: str) -> None:
    """Put the file's name into the locations, since the bindings' parser cannot be given one."""

    def named(place: ir.Location) -> ir.Location:
        unnamed = place.is_a_file() and place.filename == UNNAMED
        return ir.Location.file(name, place.start_line, place.start_col) if unnamed else place

    def visit(op: ir.Operation) -> ir.WalkResult:
        op.location = named(op.location)
        for block in blocks_of(op):
            for argument in block.arguments:
                argument.set_location(named(argument.location))
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
