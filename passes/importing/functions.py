"""Replaces functions by their translations."""

import itertools
from collections.abc import Iterator

from mlir import ir

from ...dialects import PRIMITIVES, ArrayType, BufferType, IRError, RuleError
from ...dialects.attributes import KERNEL, SIZES
from ...dialects.calls import PACK
from ...dialects.primitive import require
from ...dialects.types import DYNAMIC, INT64, element_type, from_mlir
from .. import emit
from ..sw.inline_calls import InlineCalls
from ..sw.simplify import Simplify
from ..sw.terms import Term, lift
from ..sw.views import View
from ..tensors.bufferize import Bufferize
from ..tensors.fuse import Fuse
from ..to_linalg import ToLinalg
from ..walk import (
    blocks_of,
    body_of,
    find,
    functions,
    is_public,
    is_script,
    is_tensor,
    nested_ops,
    ops_in,
    set_signature,
)
from . import control_flow, elementwise, is_sw, memrefs, upstream
from .normal_form import faults
from .repairs import repair
from .translator import UNKNOWN_LENGTH, Translated, Translator, declared_shape, dtype_of, rule, spilled

_OUR_PREFIXES = ("sw.", "stepwell.")
_STRUCTURED = ("sw.", "linalg.", "tensor.", "affine.")


def import_functions(module: ir.Module) -> None:
    _unwrap(module)
    InlineCalls().run(module)
    foreign = [each for each in functions(module) if not is_sw(each) and not (_is_ours(each) and _can_repair(each))]
    sites = [op.attributes["site"].value for op in find(module.operation, ["sw.check"])]
    translate(module, foreign, itertools.count(max(sites, default=-1) + 1))


def normalize_functions(module: ir.Module, may_translate: bool) -> None:
    """What cannot be repaired is translated to `sw`, and lowered again as far as it was. Scalar code is left alone."""
    broken = [each for each in functions(module) if not is_sw(each) and not _can_repair(each)]
    foreign = [each for each in broken if any(op.name.startswith(_STRUCTURED) for op in nested_ops(each))]
    # A kernel's signature must stay as its launcher has it.
    if foreign and (not may_translate or any(KERNEL in op.attributes for op in ops_in(module.body))):
        raise IRError(*(fault for each in foreign for fault in faults(each)))
    if foreign:
        ops = nested_ops(module.operation)
        has_sw = any(op.name in PRIMITIVES for op in ops)
        has_tensors = any(is_tensor(value) for op in ops for value in (*op.operands, *op.results))
        translate(module, foreign)
        for step in () if has_sw else (Simplify(), ToLinalg(), Fuse(), *([] if has_tensors else [Bufferize()])):
            step.run(module)


def _can_repair(function: ir.Operation) -> bool:
    try:
        repair(function)
    except IRError:
        return False
    return not faults(function)


def _unwrap(module: ir.Module) -> None:
    """Lifts a program out of an inner module."""
    while (
        len(inner := [op for op in ops_in(module.body) if not is_script(op)]) == 1 and inner[0].name == "builtin.module"
    ):
        for op in ops_in(body_of(inner[0])):
            module.body.append(op)
        inner[0].erase()


def _is_ours(function: ir.Operation) -> bool:
    """Whether the function shows signs of Stepwell's lowering, and so follows its conventions for buffers."""
    names = [name for op in nested_ops(function) for name in (op.name, *op.attributes)]
    names += [named.name for each in _argument_attributes(function) for named in each if named.name != SIZES]
    callees = (op.attributes["callee"].value for op in find(function, ["func.call"]))
    viewed = (op.operands[0].type for op in find(function, ["memref.reinterpret_cast"]))
    return (
        any(name.startswith((*_OUR_PREFIXES, "vector.", "llvm.", "gpu.")) for name in names)
        or any(name.startswith("stepwell_") for name in callees)
        or any(isinstance(from_mlir(type_), BufferType) for type_ in viewed)
    )


def _argument_attributes(function: ir.Operation) -> list[ir.DictAttr]:
    empty = [ir.DictAttr.get()] * len(function.attributes["function_type"].value.inputs)
    return list(function.attributes["arg_attrs"]) if "arg_attrs" in function.attributes else empty


def translate(module: ir.Module, foreign: list[ir.Operation], sites: Iterator[int] | None = None) -> None:
    """Without `sites`, the functions are Stepwell's own in the middle of a pipeline, and get no checks or arguments."""
    source = upstream.converted(module)
    symbols = {op.attributes["sym_name"].value: op for op in ops_in(source.body) if "sym_name" in op.attributes}
    # A private function is translated only if a call of it is left once its callers are done.
    while pending := [each for each in foreign if is_public(each) or _is_called(module, each, foreign)]:
        for function in pending:
            foreign.remove(function)
            name, is_ours = function.attributes["sym_name"].value, sites is None or _is_ours(function)
            try:
                with ir.InsertionPoint(function), function.location:
                    made = _translate(Translator(symbols, sites), symbols[name], is_ours or not is_public(function))
            except RuleError as error:
                raise IRError.at(function, str(error)) from None
            except IRError as error:
                raise _at_users_op(module, error) from None
            _adopt(function, made)
    for function in foreign:
        function.erase()
    used = {
        str(op.attributes[key])
        for op in nested_ops(module.operation)
        for key in ("callee", "name")
        if key in op.attributes
    }
    for op in (op for op in ops_in(module.body) if not is_script(op) and op not in functions(module)):
        if "sym_name" not in op.attributes:
            raise IRError.at(op, "must be inside a function")
        if op.name == "builtin.module" or (op.name.endswith(".func") and op.name not in ("func.func", "llvm.func")):
            raise IRError.at(op, "is not supported by Stepwell")
        is_ours = op.name.startswith(("llvm.", "gpu.")) or control_flow.is_ours(op)
        if not is_ours and str(ir.FlatSymbolRefAttr.get(op.attributes["sym_name"].value)) not in used:
            op.erase()


def _adopt(function: ir.Operation, made: ir.Operation) -> None:
    """Makes `function` what `made` is. Callers may hold on to the op."""
    body = body_of(made)
    for block in blocks_of(function):
        block.append_to(made.regions[0])
    body.append_to(function.regions[0])
    for key in [key for key in function.attributes if key not in made.attributes]:
        del function.attributes[key]
    for key in made.attributes:
        function.attributes[key] = made.attributes[key]
    made.erase()


def _is_called(module: ir.Module, function: ir.Operation, foreign: list[ir.Operation]) -> bool:
    calls = (call for each in functions(module) if each not in foreign for call in find(each, ["func.call"]))
    return any(call.attributes["callee"].value == function.attributes["sym_name"].value for call in calls)


def _at_users_op(module: ir.Module, error: IRError) -> IRError:
    """Upstream's conversions keep locations, by which the op that the user wrote is found."""
    [(location, message)] = error.faults
    written = [op.name for op in nested_ops(module.operation) if op.location == location]
    name, _, reason = message.removeprefix("'").partition("' op ")
    if not written or name in written or location == ir.Location.unknown():
        return error
    return IRError((location, f"'{written[0]}' op becomes a '{name}' op, which {reason}"))


def _translate(t: Translator, old: ir.Operation, has_flat_buffers: bool) -> ir.Operation:
    require(len(blocks_of(old)) == 1, "has control flow that is not structured")
    name = old.attributes["sym_name"].value
    marks = {key: old.attributes[key] for key in old.attributes if key.startswith(_OUR_PREFIXES)}
    function = emit.function(name, [], private=not is_public(old), **marks)
    parameters = list(body_of(old).arguments)
    block = emit.new_block(function, 0, [_parameter_type(each.type) for each in parameters])
    attributes = [{n.name: n.attr for n in each if n.name.startswith("sw.")} for each in _argument_attributes(old)]
    t.callers.append(name)
    with ir.InsertionPoint(block):
        pairs = zip(parameters, list(block.arguments), attributes, strict=True)
        end = t.block(body_of(old), [_parameter(each.type, new, own, has_flat_buffers) for each, new, own in pairs])
        if end.name != "func.return":
            raise IRError.at(end, "is not supported by Stepwell")
        with end.location:
            results = [
                t.view(each).buffer if has_flat_buffers and _is_flat(each.type) else t.term(each).value
                for each in end.operands
            ]
            emit.create("func.return", results)
    set_signature(function, block.arguments.types, [value.type for value in results])
    if any(attributes):
        attributes += [{}] * (len(block.arguments) - len(attributes))
        function.attributes["arg_attrs"] = emit.attribute([ir.DictAttr.get(each) for each in attributes])
    return function


def _is_flat(type_: ir.Type) -> bool:
    return isinstance(from_mlir(type_), BufferType)


def _parameter_type(type_: ir.Type) -> ir.Type:
    shape = tuple(None if size == DYNAMIC else size for size in declared_shape(type_))
    return (
        BufferType(dtype_of(type_)) if isinstance(type_, ir.MemRefType) else ArrayType(shape, dtype_of(type_))
    ).to_mlir()


def _parameter(type_: ir.Type, value: ir.Value, attributes: dict[str, ir.Attribute], is_buffer: bool) -> Translated:
    """Appends an argument for each dynamic size that `sw.sizes` does not give. A memref is dense and row-major."""
    if is_buffer and _is_flat(type_):
        return View.dense(value, [UNKNOWN_LENGTH])
    block, static = value.owner, declared_shape(type_)
    if SIZES in attributes:
        sizes = [block.arguments[number.value] for number in attributes[SIZES]]
    else:
        sizes = [block.add_argument(element_type(INT64), value.location) for size in static if size == DYNAMIC]
    if sizes and is_tensor(value):
        attributes[SIZES] = emit.attribute([size.arg_number for size in sizes])
    shape = [Term(sizes.pop(0)) if size == DYNAMIC else size for size in static]
    if not isinstance(type_, ir.MemRefType):
        return Term(value, shape)
    view = View.dense(value, shape)
    pairs = zip(memrefs.layout_of(type_), (0, *view.shape, *view.strides), strict=True)
    is_dense = all(given == DYNAMIC or (isinstance(own, int) and given == own) for given, own in pairs)
    require(is_dense, f"takes a {type_}, which is not dense and row-major")
    return view


@rule(*elementwise.NAMES)
def _elementwise(t: Translator, op: ir.Operation) -> list[Term] | list[Translated]:
    is_whole = op.name == "arith.select" and not isinstance(op.operands[0].type, ir.ShapedType)
    if is_whole and (isinstance(op.result.type, ir.MemRefType) or DYNAMIC in declared_shape(op.result.type)):
        return control_flow.select_buffer(t, op)
    operands = list(map(t.term, op.operands))
    for sizes in zip(*(operand.shape for operand in operands if operand.rank), strict=True):
        t.same_size(sizes)
    return elementwise.translate(op, operands)


@rule(PACK)
def _reinterpreted(t: Translator, op: ir.Operation) -> Translated:
    """TOSA changes an integer's signedness so, and `sw-expand-sort` takes a tensor's buffer."""
    require(len(op.operands) == len(op.results) == 1, "must have one operand and one result")
    x, dtype = t.term(op.operands[0]), dtype_of(op.result.type)
    if is_tensor(op.operands[0]) and _is_flat(op.result.type) and dtype == x.dtype:
        return spilled(x, range(x.rank))
    is_value = not any(isinstance(each.type, ir.MemRefType) for each in (op.operands[0], op.result))
    is_integer = {dtype.kind, x.dtype.kind} <= {"i", "u"} and dtype.itemsize == x.dtype.itemsize
    require(is_value and is_integer and x.rank == len(declared_shape(op.result.type)), "can only change signedness")
    return x.cast(dtype)


@rule(*PRIMITIVES)
def _primitive(t: Translator, op: ir.Operation) -> Translated | None:
    copy = op.clone().operation
    for number, operand in enumerate(op.operands):
        given = copy.operands[number] = control_flow.flat_operand(t, operand)
        if given.type != operand.type:
            # The translation has made a size static, and the op's type rule needs it as it was.
            dynamic = [
                lift(n) if k == DYNAMIC else n for n, k in zip(t.shape(operand), operand.type.shape, strict=True)
            ]
            with ir.InsertionPoint(copy):
                copy.operands[number] = Term(given, t.shape(operand)).reshape(dynamic).value
    if not copy.results:
        return None
    return View.dense(copy.result, [UNKNOWN_LENGTH]) if _is_flat(copy.result.type) else Term.of(copy.result)
