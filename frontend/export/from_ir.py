"""A program from `sw` IR alone. Its signature and its plan follow from the type of the one public function."""

import functools

import numpy as np
from mlir import ir

from ...dialects import ArrayType, IRError, new_context, verify
from ...dialects.attributes import CALLBACK
from ...dialects.limits import parse
from ...dialects.types import from_mlir
from ...passes.analysis.shapes import shape_of
from ...passes.folding import constant_of
from ...passes.interrupts import interruptible
from ...passes.walk import body_of, find, functions, ops_in, producer, terminator_of
from ...runtime import plan
from ...runtime.context import RESULT_SLOTS
from ...runtime.signature import MAX_DIMENSION_SIZE, Axis, Dimension, Input, Signature
from ...runtime.structure import Items, Leaf
from ..errors import ExportError
from ..tracing import Site
from ..tracing.exceptions import Check
from ..tracing.finished.launcher import Launch
from ..tracing.finished.result_plan import slot_type
from . import late_passes
from .compiling import flattened
from .programs import ExportedProgram

_SIZE_ARITHMETIC = {"sw.add": "({} + {})", "sw.sub": "({} - {})", "sw.mul": "({} * {})"}
_SIZE_ARITHMETIC |= {"sw.min": "min({}, {})", "sw.max": "max({}, {})"}


@interruptible
def program_from_ir(text: str, filename: str) -> ExportedProgram:
    """An `i64` argument that gives tensors their sizes becomes a dimension; argument 2 is otherwise `arg2`."""
    if names := late_passes.noted_in(text):
        raise ExportError(f"building {filename} would leave out the passes {names}: build the function that it is from")
    with new_context(), ir.Location.unknown():
        module = parse(text)
        verify(module)
        public = [each for each in functions(module) if "sym_visibility" not in each.attributes]
        if len(public) != 1:
            raise ExportError(f"{filename} must have one public function, not {len(public)}")
        for op in (op for op in ops_in(module.body) if CALLBACK in op.attributes):
            raise IRError.at(op, "calls Python, which a saved program cannot")
        name = public[0].attributes["sym_name"].value
        checks = _checks(module, filename, name)
        for value in (*body_of(public[0]).arguments, *terminator_of(body_of(public[0])).operands):
            if not isinstance(from_mlir(value.type), ArrayType):
                raise IRError.at(
                    public[0], f"must take and give tensors and scalars, whose sizes are known, not {value.type}"
                )
        shape_of_all = [shape_of(value) for value in body_of(public[0]).arguments]
        dimensions = {size.arg_number for shape in shape_of_all for size in shape if not isinstance(size, int)}
        flat = ir.Module.parse(flattened(text))
        [function] = [each for each in functions(flat) if "sym_visibility" not in each.attributes]
        signature, launch_plan = _interface(function, dimensions, filename)
    if len(launch_plan.results) > RESULT_SLOTS:
        raise ExportError(f"{filename} can give no more than {RESULT_SLOTS} scalars and sizes")
    return ExportedProgram(name, signature, {}, text, Launch(launch_plan, checks, ()))


def _checks(module: ir.Module, filename: str, name: str) -> list[Check]:
    lines = {op.attributes["site"].value: op.location for op in find(module.operation, {"sw.check"})}
    if not all(0 <= site < 2**16 for site in lines):
        raise ExportError(f"the sites of the checks in {filename} must be from 0 to 65535")
    return [
        Check(
            Site(filename, lines[site].start_line if site in lines and lines[site].is_a_file() else 1, name),
            functools.partial(ValueError, f"the check of site {site} failed"),
            0,
        )
        for site in range(max(lines, default=-1) + 1)
    ]


def _interface(function: ir.Operation, dimensions: set[int], filename: str) -> tuple[Signature, plan.Plan]:
    arguments, sources = [*body_of(function).arguments], {}
    inputs: list[Input] = []
    for argument in (each for each in arguments if each.arg_number not in dimensions):
        sources[argument], shape = f"x{len(inputs)}", shape_of(argument)
        for position, size in enumerate(shape):
            if not isinstance(size, int):
                sources.setdefault(size, f"x{len(inputs)}.shape[{position}]")
        axes = [
            n if isinstance(n, int) else Axis(Dimension(f"arg{n.arg_number}", 0, MAX_DIMENSION_SIZE)) for n in shape
        ]
        inputs.append(Input(f"arg{argument.arg_number}", _dtype(argument), tuple(axes) or None))

    def size_of(size: int | ir.Value) -> str:
        if isinstance(size, int):
            return str(size)
        if (op := producer(size)) is None and ".shape" in sources[size]:
            return str(sources[size])
        if op is not None and op.name in _SIZE_ARITHMETIC:
            return _SIZE_ARITHMETIC[op.name].format(*map(size_of, op.operands))
        if (number := constant_of(size)) is None:
            raise ExportError(
                f"the sizes of the results in {filename} must be sums and products of the arguments' sizes"
            )
        return str(int(number))

    slots = [plan.Slot(slot_type(argument.type), sources[argument]) for argument in arguments]
    allocations: list[plan.Allocation] = []
    results: list[str] = []
    outputs: list[plan.Output] = []
    for value in terminator_of(body_of(function)).operands:
        if shape := shape_of(value):
            outputs.append(plan.Named(f"o{len(allocations)}"))
            slots.append(plan.Slot(plan.BUFFER, f"o{len(allocations)}"))
            allocations.append(plan.Allocation(_dtype(value), tuple(map(size_of, shape)), tuple(range(len(shape)))))
        else:
            outputs.append(plan.Scalar(_dtype(value), False, (len(results),)))
            results.append(slot_type(value.type))
    names, result = tuple(each.path for each in inputs), Items(False, tuple(map(Leaf, range(len(outputs)))))
    leaves = tuple(map(Leaf, range(len(inputs))))
    signature = Signature(names, len(names), leaves, tuple(inputs), (), False, Leaf(0) if len(outputs) == 1 else result)
    return signature, plan.Plan(len(inputs), tuple(slots), tuple(allocations), tuple(results), tuple(outputs), ())


def _dtype(value: ir.Value) -> np.dtype:
    type_ = from_mlir(value.type)
    assert type_ is not None
    return type_.dtype
