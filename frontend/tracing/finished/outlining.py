"""Shows a run of a graph's ops as one `sw.flat_apply`.

The run is traced in place like any other, so views, writes and sizes need no calling convention. Its ops are marked
by their locations, and move into a function of their own once the graph is finished.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence

from mlir import ir

from ....dialects.calls import build_call
from ....passes import emit
from ....passes.walk import (
    blocks_of,
    captured_values,
    defined_values,
    functions,
    nested_ops,
    ops_in,
    redirect_uses,
    remap_operands,
    uses_of,
)
from ..recorder import current

_calls = itertools.count()


@contextlib.contextmanager
def marked_as_call(name: str) -> Iterator[None]:
    block = current().scope.resolved.block
    before = set(ops_in(block))
    yield
    mark = f"{re.sub(r'[^0-9A-Za-z_]', '', name) or 'call'}#{next(_calls)}"
    for op in ops_in(block):
        if op not in before:
            op.location = ir.Location.name(mark, op.location)


def outline_calls(module: ir.Module) -> None:
    for function in functions(module):
        blocks = [block for op in nested_ops(function) for block in blocks_of(op)]
        runs = [run for block in blocks for run in _marked_runs(block)]
        for number, (name, ops) in enumerate(runs):
            outline(module, f"{function.attributes['sym_name'].value}.{name}.{number}", ops, ops[0])


def _marked_runs(block: ir.Block) -> Iterator[tuple[str, list[ir.Operation]]]:
    """From the first to the last op of each mark. Simplifying may have put others between them."""
    ops, end = ops_in(block), 0
    marks = [op.location.name_str if op.location.is_a_name() else None for op in ops]
    lasts = {mark: position for position, mark in enumerate(marks)}
    for position, (op, mark) in enumerate(zip(ops, marks, strict=True)):
        if mark is not None:
            op.location = op.location.child_loc
            if position >= end:
                end = lasts[mark] + 1
                yield mark.partition("#")[0], ops[position:end]


def outline(
    module: ir.Module,
    name: str,
    ops: Sequence[ir.Operation],
    place: ir.Operation,
    takes: Sequence[ir.Value] = (),
    gives: Sequence[ir.Value] = (),
) -> None:
    """Move `ops` into a function that is called before `place`. Its signature begins with `takes` and `gives`."""
    inside, defined = {inner for op in ops for inner in nested_ops(op)}, defined_values(*ops)
    needed = dict.fromkeys([*captured_values(*ops), *gives])
    arguments = [*takes, *(value for value in needed if value not in defined and value not in takes)]
    uses = {value: [use for use in uses_of(value) if use[0] not in inside] for op in ops for value in op.results}
    results = [*gives, *(value for value, places in uses.items() if places and value not in gives)]
    argument_types, result_types = [value.type for value in arguments], [value.type for value in results]
    with place.location:
        with ir.InsertionPoint(place):
            returned = build_call(name, arguments, result_types)
        with ir.InsertionPoint(module.body):
            body = emit.new_block(emit.function(name, argument_types, result_types, private=True), 0, argument_types)
        with ir.InsertionPoint(body):
            end = emit.create("func.return", results)
    for op in ops:
        op.move_before(end)
    remap_operands(body.owner.operation, dict(zip(arguments[::-1], [*body.arguments][::-1], strict=True)))
    for value, replacement in zip(results, returned, strict=True):
        redirect_uses(uses.pop(value, ()), replacement)
