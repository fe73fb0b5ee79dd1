"""A program from IR alone, `sw` or upstream's. Its signature and its plan follow from the type of one function."""

import functools

import numpy as np
from mlir import ir

from ...dialects import ArrayType, IRError, new_context, verify
from ...dialects.attributes import CALLBACK
from ...dialects.limits import parse
from ...dialects.types import DYNAMIC, from_mlir
from ...passes.analysis.aliasing import VIEWS, is_buffer, origins
from ...passes.analysis.shapes import Extents, shape_of
from ...passes.importing import Import, is_sw_module
from ...passes.interrupts import interruptible
from ...passes.sw.simplify import Simplify
from ...passes.target import Target
from ...passes.walk import blocks_of, body_of, find, is_public, ops_in, terminator_of
from ...runtime import plan
from ...runtime.context import RESULT_SLOTS
from ...runtime.loader.imports import IMPORTS
from ...runtime.signature import MAX_DIMENSION_SIZE, Axis, Dimension, Input, Signature
from ...runtime.structure import Items, Leaf
from ..errors import ExportError
from ..tracing import Site
from ..tracing.exceptions import Check
from ..tracing.finished.launcher import Launch
from ..tracing.finished.result_plan import slot_type
from . import late_passes
from .compiling import flatten
from .ir_results import Results
from .ir_weights import lift_weights
from .programs import ExportedProgram

_WRITERS = frozenset(("sw.write", "sw.scatter", "memref.store", "linalg.generic", "func.call"))


@interruptible
def program_from_ir(
    source: str | bytes, filename: str, name: str = "", target: Target | None = None
) -> ExportedProgram:
    """The function `name`, or the only public one. With a `target`, imported weights are packed for it.

    An `i64` argument that gives tensors their sizes becomes a dimension; argument 2 is otherwise `arg2`.
    """
    if isinstance(source, str) and (names := late_passes.noted_in(source)):
        raise ExportError(f"building {filename} would leave out the passes {names}: build the function that it is from")
    with new_context(), ir.Location.unknown():
        module = parse(source)
        verify(module)
        is_sw = is_sw_module(module) and not name and isinstance(source, str)
        name, declared = _choose_entry(module, name, filename)
        Import().run(module)
        function = ir.SymbolTable(module.operation)[name].operation
        _require_self_contained(module, function)
        shapes, checks = _argument_shapes(function, declared), _checks(module, filename, name)
        flatten(module)
        weights = {} if is_sw else lift_weights(function, target)
        Simplify().run(module)
        signature, launch_plan, is_changed = _interface(function, shapes)
        text = source if is_sw and not is_changed and isinstance(source, str) else str(module)
    if len(launch_plan.results) > RESULT_SLOTS:
        raise ExportError(f"{filename} can give no more than {RESULT_SLOTS} scalars and sizes")
    return ExportedProgram(name, signature, weights, text, Launch(launch_plan, checks, ()))


def _choose_entry(module: ir.Module, name: str, filename: str) -> tuple[str, list[ir.Type]]:
    """Makes the other functions private. Returns its name, and the types of its arguments."""
    defined = {op.attributes["sym_name"].value: op for op in find(module.operation, {"func.func"}) if blocks_of(op)}
    if name and name not in defined:
        raise ExportError(f"{filename} defines no function {name!r}")
    public = [name] if name else [key for key, op in defined.items() if is_public(op)]
    if len(public) != 1:
        hint = f": name one, as in {filename}:{public[0]}" if public else ""
        raise ExportError(f"{filename} must have one public function, not {len(public)}{hint}")
    for op in defined.values():
        op.attributes["sym_visibility"] = ir.StringAttr.get("private")
    del defined[public[0]].attributes["sym_visibility"]
    return public[0], list(body_of(defined[public[0]]).arguments.types)


def _require_self_contained(module: ir.Module, function: ir.Operation) -> None:
    for op in (op for op in ops_in(module.body) if CALLBACK in op.attributes):
        raise IRError.at(op, "calls Python, which a saved program cannot")
    symbols = ir.SymbolTable(module.operation)
    for call in find(module.operation, {"func.call"}):
        callee = symbols[name := call.attributes["callee"].value].operation
        if callee == function:
            raise IRError.at(call, "is recursive, and cannot be inlined")
        if not blocks_of(callee) and not name.startswith("stepwell_") and name not in IMPORTS:
            raise IRError.at(call, f"calls '{name}', which has no body")
    for value in terminator_of(body_of(function)).operands:
        if not isinstance(from_mlir(value.type), ArrayType):
            raise IRError.at(
                function, f"must take and give tensors and scalars, whose sizes are known, not {value.type}"
            )


def _argument_shapes(function: ir.Operation, declared: list[ir.Type]) -> list[Extents]:
    """A memref has lost its shape. `sw-import` has appended an argument for each `?`, in order."""
    arguments, shapes = list(body_of(function).arguments), []
    appended = arguments[len(declared) :]
    for argument, type_ in zip(arguments, declared, strict=False):
        if not is_buffer(argument):
            shapes.append(shape_of(argument))
        elif list(type_.shape).count(DYNAMIC) <= len(appended):
            sizes = iter(appended)
            shapes.append(tuple(next(sizes) if size == DYNAMIC else size for size in type_.shape))
        else:
            raise IRError.at(function, f"must take and give tensors and scalars, whose sizes are known, not {type_}")
        appended = [each for each in appended if each not in _dynamic(shapes[-1])]
    return shapes


def _dynamic(shape: Extents) -> set[ir.Value]:
    return {size for size in shape if not isinstance(size, int)}


def _checks(module: ir.Module, filename: str, name: str) -> list[Check]:
    places = {op.attributes["site"].value: op.location for op in find(module.operation, {"sw.check"})}
    if not all(0 <= site < 2**16 for site in places):
        raise ExportError(f"the sites of the checks in {filename} must be from 0 to 65535")

    def check(site: int) -> Check:
        place, message = places.get(site, ir.Location.unknown()), f"the check of site {site} failed"
        if place.is_a_name():
            place, message = place.child_loc, place.name_str
        line = place.start_line if place.is_a_file() and place.filename == "-" else 1
        return Check(Site(filename, line, name), functools.partial(ValueError, message), 0)

    return list(map(check, range(max(places, default=-1) + 1)))


def _interface(function: ir.Operation, shapes: list[Extents]) -> tuple[Signature, plan.Plan, bool]:
    """`shapes` are those of the declared arguments. Sizes follow them, and then weights. The flag is of `Results`."""
    arguments, sources = [*body_of(function).arguments], dict[ir.Value, str]()
    dimensions = {size for shape in shapes for size in _dynamic(shape)}
    stored = {
        root for op in find(function, _WRITERS) for x in op.operands if is_buffer(x) for root in origins(x, VIEWS)
    }
    inputs, written = list[Input](), []
    given = [argument for argument in arguments if argument not in dimensions]
    for number, argument in enumerate(given):
        sources[argument] = f"x{number}"
        if argument.arg_number >= len(shapes):
            continue
        shape = shapes[argument.arg_number]
        for position, size in enumerate(shape):
            if not isinstance(size, int):
                sources.setdefault(size, f"x{number}.shape[{position}]")
        axes = [
            n if isinstance(n, int) else Axis(Dimension(f"arg{n.arg_number}", 0, MAX_DIMENSION_SIZE)) for n in shape
        ]
        inputs.append(
            Input(f"arg{argument.arg_number}", _dtype(argument), tuple(axes) if axes or is_buffer(argument) else None)
        )
        written += [number] * (argument in stored)

    is_changed = (results := Results(sources)).add_all(function)
    slots = [plan.Slot(slot_type(argument.type), sources[argument]) for argument in arguments]
    slots += [plan.Slot(plan.BUFFER, f"o{number}") for number in range(len(results.allocations))]
    names, outputs = tuple(each.path for each in inputs), tuple(map(Leaf, range(len(results.outputs))))
    result = outputs[0] if len(outputs) == 1 else Items(False, outputs)
    signature = Signature(names, len(names), tuple(map(Leaf, range(len(inputs)))), tuple(inputs), (), False, result)
    parts = tuple(results.allocations), tuple(results.types), tuple(results.outputs), tuple(written)
    return signature, plan.Plan(len(given), tuple(slots), *parts), is_changed


def _dtype(value: ir.Value) -> np.dtype:
    type_ = from_mlir(value.type)
    assert type_ is not None
    return type_.dtype
