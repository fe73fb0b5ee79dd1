"""Outlines each group of equal runs of ops into one function, so that twelve equal layers are compiled once.

The function takes only scalars and buffers, since every later pass supports calls with those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mlir import ir

from ...dialects import BufferType, build
from ...dialects.attributes import SUBROUTINE
from ...dialects.builder import checked_type
from ...dialects.verifier import without_sizes
from .. import emit
from ..analysis.shapes import Extents, shape_of
from ..base import Pass
from ..nests.reader import blocks_outside_nests
from ..walk import body_of, find, functions, is_tensor, redirect_uses, set_signature, uses_of
from .find_repeats import RepeatedOps, find_repeats, free_producer, hoist_scalar_reads, with_free_ops
from .natural_layout import natural_order
from .simplify import remove_dead_ops

# A tensor's axes as they lie in the buffer that passes it, slowest first.
Order = list[int]


@dataclass(frozen=True)
class OutlineRepeats(Pass):
    """Turn repeated runs of sw ops, such as a model's layers, into calls of one private function."""

    name = "sw-outline-repeats"

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            if len(find(function, {"sw.matmul"})) > 1 and len(function.regions[0].blocks) == 1:
                hoist_scalar_reads(body_of(function))
                repeats = [repeat for block in blocks_outside_nests(function) for repeat in find_repeats(block)]
                if repeats:
                    _outline(module, function, repeats)


def _outline(module: ir.Module, function: ir.Operation, repeats: list[RepeatedOps]) -> None:
    examples = {each.form: each for each in repeats}
    orders = {form: list(map(natural_order, [*each.inputs, *each.outputs])) for form, each in examples.items()}
    names = {form: _define(module, example, orders[form]) for form, example in examples.items()}
    _make_buffers(function, {value for repeat in repeats for value in repeat.inputs})
    # The buffer and axis order of each output of an earlier call.
    buffers: dict[ir.Value, tuple[ir.Value, Order]] = {}
    for repeat in repeats:
        with ir.InsertionPoint(repeat.start), repeat.start.location:
            _call(names[repeat.form], repeat, orders[repeat.form], buffers)
    while remove_dead_ops(body_of(function)):
        pass


def _passed_type(value: ir.Value) -> ir.Type:
    return BufferType(checked_type(value).dtype).to_mlir() if is_tensor(value) else value.type


def _define(module: ir.Module, repeat: RepeatedOps, orders: list[Order]) -> str:
    name, passed = f"stepwell_repeated{len(module.body.operations)}", [*repeat.inputs, *repeat.outputs]
    types = list(map(_passed_type, passed))
    with ir.InsertionPoint(module.body), repeat.start.location:
        block = emit.new_block(emit.function(name, types, private=True, **{SUBROUTINE: ir.UnitAttr.get()}), 0, types)
        arguments, order = (dict(zip(passed, each, strict=True)) for each in (block.arguments, orders))
        with ir.InsertionPoint(block):
            copies = {value: arguments[value] for value in repeat.inputs if not is_tensor(value)}
            for value in filter(is_tensor, repeat.inputs):
                copies[value] = _read(arguments[value], _copied(repeat.shapes[value], copies), order[value])
            for step in repeat.steps:
                _copied(list(step.operands), copies)
                _copy(step, copies)
            for value in repeat.outputs:
                _write(arguments[value], copies[value], _copied(repeat.shapes[value], copies), order[value])
            emit.create("func.return")
    return name


def _copy(op: ir.Operation, copies: dict[ir.Value, ir.Value]) -> None:
    copy = op.clone().operation
    for position, operand in enumerate(op.operands):
        copy.operands[position] = copies.get(operand, operand)
    copies.update(zip(op.results, copy.results, strict=True))


def _copied(items: Sequence[int | ir.Value], copies: dict[ir.Value, ir.Value]) -> Extents:
    """Map `items` through `copies`, first cloning any free ops that they need and that are not cloned yet."""
    for value in with_free_ops([item for item in items if not isinstance(item, int)], set(copies)):
        if (op := free_producer(value)) is not None:
            _copy(op, copies)
    return tuple(item if isinstance(item, int) else copies.get(item, item) for item in items)


def _make_buffers(function: ir.Operation, passed: set[ir.Value]) -> None:
    """Retype the tensor arguments in `passed` as buffers. The calling convention is the same for both."""
    block = body_of(function)
    tensors = [argument for argument in block.arguments if argument in passed and is_tensor(argument)]
    with ir.InsertionPoint.at_block_begin(block), function.location:
        for argument, shape in [(argument, shape_of(argument)) for argument in tensors]:
            uses = uses_of(argument)
            argument.set_type(_passed_type(argument))
            redirect_uses(uses, _read(argument, shape, list(range(len(shape)))))
    results = function.attributes["function_type"].value.results
    set_signature(function, block.arguments.types, results)
    if "arg_attrs" in function.attributes:
        pairs = zip(block.arguments, function.attributes["arg_attrs"], strict=True)
        function.attributes["arg_attrs"] = emit.attribute(
            [own if is_tensor(a) else without_sizes(own) for a, own in pairs]
        )


def _call(name: str, repeat: RepeatedOps, orders: list[Order], buffers: dict[ir.Value, tuple[ir.Value, Order]]) -> None:
    copies: dict[ir.Value, ir.Value] = {}
    shapes = {value: _copied(shape, copies) for value, shape in repeat.shapes.items()}
    operands = []
    for value, order in zip([*repeat.inputs, *repeat.outputs], orders, strict=True):
        if not is_tensor(value):
            operands.append(value)
        elif value in buffers and buffers[value][1] == order:
            operands.append(buffers[value][0])
        else:
            operands.append(build("alloc", dtype=checked_type(value).dtype, size=_spans(shapes[value])[0]))
            if value in repeat.inputs:
                written = _read(buffers[value][0], shapes[value], buffers[value][1]) if value in buffers else value
                _write(operands[-1], written, shapes[value], order)
    emit.call(name, operands)
    first = len(repeat.inputs)
    for value, buffer, order in zip(repeat.outputs, operands[first:], orders[first:], strict=True):
        buffers[value] = buffer, order
        value.replace_all_uses_with(_read(buffer, shapes[value], order))


def _spans(shape: Extents) -> Extents:
    """The number of elements, and then each axis's stride."""
    spans: list[int | ir.Value] = [1]
    for size in reversed(shape):
        is_known = isinstance(size, int) and isinstance(spans[-1], int)
        spans.append(size * spans[-1] if is_known else build("mul", _as_value(size), _as_value(spans[-1])))
    return tuple(spans[::-1])


def _as_value(size: int | ir.Value) -> ir.Value:
    return build("constant", value=np.array(size, np.int64)) if isinstance(size, int) else size


def _strides(shape: Extents, order: Order) -> Extents:
    spans = _spans(tuple(shape[axis] for axis in order))
    return tuple(spans[1 + order.index(axis)] for axis in range(len(shape)))


def _read(buffer: ir.Value, shape: Extents, order: Order) -> ir.Value:
    return build("read", buffer, shape=shape, offset=0, strides=_strides(shape, order))


def _write(buffer: ir.Value, value: ir.Value, shape: Extents, order: Order) -> None:
    build("write", buffer, value, offset=0, strides=_strides(shape, order))
