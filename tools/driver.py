"""Takes one piece of IR through parsing, passes and printing, and reports each event as it happens."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from ..dialects import IRError, verify
from ..dialects.limits import parse
from ..passes.llvm import codegen
from ..passes.runner import Step, observing, run_passes
from ..passes.target import TargetError, find_target
from ..passes.walk import blocks_of
from .diagnostics import UNNAMED, Diagnostic, Source, from_mlir
from .steps import PassList


class Started(NamedTuple):
    stage: str


class Finished(NamedTuple):
    stage: str
    seconds: float


class Dump(NamedTuple):
    text: str


class Output(NamedTuple):
    text: str


Event = Started | Finished | Dump | Output | Diagnostic


@dataclass(frozen=True)
class Driver:
    context: ir.Context
    passes: PassList
    emit: str
    debug_info: bool
    dump_after_each: bool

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

    def _transform(self, source: Source, send: Callable[[Event], None]) -> str:
        @contextmanager
        def stage(name: str) -> Iterator[None]:
            send(Started(name))
            start = time.perf_counter()
            yield
            send(Finished(name, time.perf_counter() - start))

        @contextmanager
        def checked(step: Step, module: ir.Module) -> Iterator[None]:
            with stage(step.name):
                yield
            if self.dump_after_each:
                send(Dump(f"// -----// IR Dump After {step.name} //----- //\n{self._print(module)}\n"))
            with stage("verifier"):
                module.operation.verify()
                verify(module)

        with stage("parser"):
            module = parse(source.text)
            _name_locations(module, source.name)
        with stage("verifier"):
            verify(module)
        with observing(checked):
            run_passes(module, self.passes.steps)
        with stage("output"):
            if self.emit == "mlir":
                return self._print(module)
            text = codegen.llvm_ir(module)
            return text if self.emit == "llvm" else codegen.assembly(text, find_target(self.passes.cpu))

    def _print(self, module: ir.Module) -> str:
        return module.operation.get_asm(enable_debug_info=self.debug_info).rstrip("\n") + "\n"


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
