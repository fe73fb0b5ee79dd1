"""`stepwell build`: from a Python function, a `.pt2` file or MLIR to a `.swp` file, or to an object for C."""

import argparse
import ast
import importlib.util
import re
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..frontend.aten.api import from_torch
from ..frontend.errors import ExportError
from ..frontend.export.api import export
from ..frontend.export.dims import Dim
from ..runtime.cuda.abi import BACKENDS, CPU
from ..runtime.errors import StepwellError

if TYPE_CHECKING:
    from ..frontend.export.programs import ExportedProgram

_DECLARED = re.compile(r"(?P<file>.*\.(?:mlir|mlirbc|pt2))(?:(?<!pt2):(?P<function>[^/]+))?", re.DOTALL)
_ARGUMENT = re.compile(r"(?:(?P<name>\w+)=)?(?P<value>.*)", re.DOTALL)
_TYPE = re.compile(r"(?P<dtype>bool|(?:u?int|float|complex)[0-9]+)(?:\[(?P<sizes>.*)\])?")
_SIZE = re.compile(r"(?:(?P<scale>[0-9]+)\*)?(?P<name>[^\W\d]\w*)(?P<offset>[+-][0-9]+)?")
_RANGE = re.compile(r"(?P<name>\w+)=(?P<min>[0-9]+)?:(?P<max>[0-9]+)?")
# Example sizes for dynamic dimensions start here, above the small sizes that code often treats specially.
_EXAMPLE_SIZE = 12


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="file.py:function, file.mlir[:function], or a .pt2 file from torch.export.save")
    parser.add_argument("arguments", nargs="*", metavar="argument", help="such as 'float32[n,3]', or steps=10")
    parser.add_argument("-o", "--output", type=Path, help="by default the function's name, in this folder")
    parser.add_argument("--emit", choices=("swp", "c"), default="swp", help="c writes OUTPUT.h and OUTPUT.o")
    parser.add_argument("--target", action="append", default=[], help="a CPU to compile for; may be repeated for swp")
    parser.add_argument("--backend", choices=BACKENDS, default=CPU, help="where the program runs; by default the CPU")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=MIN:MAX", help="the range of a dimension")
    parser.add_argument("--no-strict", action="store_true", help="run the code instead of reading its bytecode")
    parser.set_defaults(run=build)


def build(options: argparse.Namespace) -> None:
    if not (found := _DECLARED.fullmatch(options.source)) or found["file"].endswith(".pt2"):
        _build(options)
        return
    # A failed assertion in one of upstream's passes would abort this process.
    from .isolation import Crash, isolated

    def work(send: Callable[[str], None]) -> None:
        try:
            _build(options)
        except (StepwellError, OSError, ValueError) as error:
            send(str(error))

    try:
        for message in list(isolated(work)):
            raise ExportError(message)
    except Crash as crash:
        raise ExportError(f"internal error while building {found['file']}: {crash}") from None


def _build(options: argparse.Namespace) -> None:
    if options.emit == "c" and len(options.target) > 1:
        raise ExportError("--emit c takes one --target")
    if found := _DECLARED.fullmatch(options.source):
        path, function = Path(found["file"]), found["function"] or ""
        if options.arguments or options.dim:
            raise ExportError(f"a {path.suffix} file declares its arguments itself")
        cpu = next(iter(options.target), "") if options.backend == CPU else None
        name, program = (
            function or path.stem,
            _from_torch(path) if path.suffix == ".pt2" else _from_ir(path, function, cpu),
        )
    else:
        file, _, name = options.source.rpartition(":")
        if not file.endswith(".py"):
            raise ExportError(f"the source must be file.py:function, a .mlir or a .pt2 file, not {options.source!r}")
        path = Path(file)
        program = _from_python(_imported(path, name), options)
    program.backend = options.backend
    if options.emit == "c":
        output = options.output or Path(name)
        program.save_c(
            output.with_suffix("") if output.suffix in (".h", ".o") else output, target="".join(options.target)
        )
    elif (output := options.output or Path(f"{name}.swp")).exists() and output.samefile(path):
        raise ExportError(f"the output would overwrite the source, {path}")
    else:
        program.save(output, targets=options.target)


def _from_ir(path: Path, function: str, cpu: str | None) -> "ExportedProgram":
    from mlir import ir

    from ..dialects import IRError
    from ..frontend.export.from_ir import program_from_ir
    from ..passes.target import find_target, shipped
    from .diagnostics import Diagnostic, Source

    source = Source.of(str(path), path.read_bytes())
    try:
        return program_from_ir(
            source.bytecode or source.text, source.name, function, None if cpu is None else find_target(shipped(cpu))
        )
    except IRError as error:
        faults = [Diagnostic.at(*fault) for fault in error.faults]
    except ir.MLIRError as error:
        faults = [Diagnostic.at(each.location, each.message) for each in error.error_diagnostics]
    raise ExportError("\n".join([f"cannot build {path}", *(fault.render(source) for fault in faults)]))


def _from_torch(path: Path) -> "ExportedProgram":
    if importlib.util.find_spec("torch") is None:
        raise ExportError(f"reading {path} needs torch: pip install torch")
    import torch

    with path.open("rb") as file:
        try:
            program = torch.export.load(file)
        except (RuntimeError, zipfile.BadZipFile, KeyError) as error:
            raise ExportError(f"{path} is not a program that torch.export.save wrote: {error}") from None
    return from_torch(program)


def _imported(path: Path, name: str) -> Any:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise ExportError(f"{path} defines no {name!r}")
    return getattr(module, name)


def _from_python(function: Any, options: argparse.Namespace) -> "ExportedProgram":
    from ..frontend.export.programs import ExportedProgram

    if isinstance(function, ExportedProgram):
        if options.arguments or options.dim:
            raise ExportError("a program that is already exported takes no arguments")
        return function
    examples = _Examples(options.dim)
    args, shapes = [], []
    kwargs: dict[str, Any] = {}
    for argument in options.arguments:
        name, text = _parts(_ARGUMENT, argument, "an argument").group("name", "value")
        value, shape = examples.of(text)
        if (name is None and kwargs) or name in kwargs:
            raise ExportError(f"{argument!r} is out of place: named arguments come last, and once")
        args += [value] * (name is None)
        kwargs |= {} if name is None else {name: value}
        shapes.append(shape)
    if unused := examples.dims.keys() - examples.values.keys():
        raise ExportError(f"--dim names {min(unused)!r}, which no argument has")
    return export(function, args, kwargs, dynamic_shapes=shapes, strict=not options.no_strict)


def _parts(pattern: re.Pattern[str], text: str, expected: str) -> re.Match[str]:
    if (found := pattern.fullmatch(text)) is None:
        raise ExportError(f"{text!r} is not {expected}")
    return found


class _Examples:
    def __init__(self, ranges: Sequence[str]) -> None:
        self.dims: dict[str, Dim] = {}
        self.values: dict[str, int] = {}
        for text in ranges:
            name, *ends = _parts(_RANGE, text, "a range such as n=1:64").groups()
            low, high = (None if end is None else int(end) for end in ends)
            self.dims[name] = Dim(name, min=low, max=high)

    def of(self, text: str) -> tuple[Any, Any]:
        """An example of the argument, and its entry in `dynamic_shapes`."""
        if (found := _TYPE.fullmatch(text.replace(" ", ""))) is None:
            try:
                return ast.literal_eval(text), None
            except (SyntaxError, ValueError):
                raise ExportError(f"{text!r} is neither a type such as float32[n,3] nor a Python constant") from None
        dtype = np.dtype(found["dtype"])
        if found["sizes"] is None:
            return dtype.type(0), None
        sizes = [self._size(size) for size in found["sizes"].split(",")] if found["sizes"] else []
        return np.zeros([value for value, _ in sizes], dtype), [dim for _, dim in sizes]

    def _size(self, text: str) -> tuple[int, Dim | None]:
        if text.isdecimal():
            return int(text), None
        found = _parts(_SIZE, text, "a size such as 3, n or 2*n+1")
        name, scale, offset = found["name"], int(found["scale"] or 1), int(found["offset"] or 0)
        dim = self.dims.setdefault(name, Dim(name))
        allowed = dim.axis.dimension
        value = min(max(_EXAMPLE_SIZE + len(self.values), allowed.min, -offset), allowed.max)
        return self.values.setdefault(name, value) * scale + offset, dim * scale + offset
