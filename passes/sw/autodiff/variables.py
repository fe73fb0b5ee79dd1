"""Mutable variables for scalars and buffers. They are placeholder ops until `resolve` converts them to SSA form.

They are needed because the backward sweep learns what a loop must carry only while it builds the loop's body.
"""

from mlir import ir

from ....dialects.attributes import VARIABLE
from ... import emit
from ...walk import blocks_of, nested_ops, ops_in, replace, terminator_of

_PLACEHOLDER = "builtin.unrealized_conversion_cast"


class Variable:
    """Its scope runs from its first assignment to the end of that assignment's block."""

    def __init__(self, number: int, first: ir.Value) -> None:
        self._attributes, self._type = {VARIABLE: number}, first.type
        self.set(first)

    def get(self) -> ir.Value:
        return emit.create(_PLACEHOLDER, (), [self._type], 0, **self._attributes).result

    def set(self, value: ir.Value) -> None:
        emit.create(_PLACEHOLDER, [value], (), 0, **self._attributes)


class Variables:
    def __init__(self) -> None:
        self._count = 0

    def new(self, first: ir.Value) -> Variable:
        self._count += 1
        return Variable(self._count, first)

    def resolve(self, block: ir.Block) -> None:
        """Replace every use of the variables in `block` by the value that they hold there."""
        if self._count:
            _resolve(block, {})


def _number(op: ir.Operation) -> int | None:
    return op.attributes[VARIABLE].value if op.name == _PLACEHOLDER and VARIABLE in op.attributes else None


def _resolve(block: ir.Block, values: dict[int, ir.Value]) -> None:
    for op in ops_in(block):
        if op.regions:
            _carry_variables(op, values)
        elif (number := _number(op)) is not None and op.results:
            replace(op, values[number])
        elif number is not None:
            values[number] = op.operands[0]
            op.erase()


def _carry_variables(op: ir.Operation, values: dict[int, ir.Value]) -> None:
    """Make an `scf` op carry the variables that change inside it."""
    assigned = {_number(inner) for inner in nested_ops(op) if not inner.results}
    carried = [number for number in values if number in assigned]
    if not carried:
        for block in blocks_of(op):
            _resolve(block, dict(values))
        return
    first, is_loop = [values[number] for number in carried], op.name != "scf.if"
    types = [value.type for value in (*op.results, *first)]
    with ir.InsertionPoint(op), op.location:
        wider = emit.create(op.name, [*op.operands, *first * is_loop], types, regions=len(op.regions))
        for old, new in zip(op.regions, wider.regions, strict=True):
            if not old.blocks:
                with ir.InsertionPoint(old.blocks.append()):
                    emit.create("scf.yield")
            old.blocks[0].append_to(new)
            block, inside = new.blocks[0], dict(values)
            if is_loop:
                inside |= {number: block.add_argument(values[number].type, op.location) for number in carried}
            _resolve(block, inside)
            end = terminator_of(block)
            with ir.InsertionPoint(end):
                emit.create(end.name, [*end.operands, *(inside[number] for number in carried)])
            end.erase()
    results = list(wider.results)
    values |= zip(carried, results[len(op.results) :], strict=True)
    replace(op, *results[: len(op.results)])
