"""Keeps the calls of preserved children as functions in the IR.

A child is traced inline like any other code, between two marker calls. The markers use the leaves of its arguments and
its result, so that simplification keeps those values. Afterwards, the ops between two markers move into a function.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from ...dialects import new_context
from ...dialects.attributes import MODULE_PATH
from ...passes import emit
from ...passes.folding import constant_of
from ...passes.sw.inline_calls import InlineCalls
from ...passes.walk import find, functions, is_unused, nested_ops, ops_in, producer
from ...runtime.structure import Node
from .. import transform_stack
from ..capture.boundary.pytrees import TreeConverter
from ..capture.callees.registry import handles
from ..capture.context import Context
from ..errors import ExportError
from ..tracing import Array, Number
from ..tracing.finished.outlining import outline
from ..tracing.recorder import current
from .trees import Describer

_BEGIN, _END = ".begin", ".end"
_CONSTANTS = ("sw.broadcast", "sw.constant")


class PreservedCalls:
    """Records the calls of the child at `path`, and the structures of their results."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.results: list[Node] = []
        self.describer = Describer(lambda value: value is not None)

    def traced(self, arguments: Any, call: Callable[[], Any], real: Callable[[Any], Any]) -> Any:
        """`arguments` and `real(call())` are real pytrees around traced leaves."""
        if transform_stack.active():
            raise ExportError(f"the signature of {self.path!r} cannot be preserved inside grad or vmap")
        symbol = f"{current().name}.mark.{len(ops_in(current().module.body))}"
        self._mark(symbol + _BEGIN, arguments)
        result = call()
        self._mark(symbol + _END, returned := real(result))
        describer = Describer(self.describer.is_leaf, self.describer.codecs)
        if (structure := describer.describe(returned, "")) not in self.results:
            self.results.append(structure)
        return result

    def _mark(self, symbol: str, values: Any) -> None:
        recorder, describer = current(), Describer(lambda value: isinstance(value, Array | Number))
        describer.describe(values, "")
        parts = [p for x in describer.leaves for p in (x.read_value() if isinstance(x, Array) else x.value).parts]
        with ir.InsertionPoint(recorder.module.body), recorder.location:
            emit.function(symbol, [part.type for part in parts], private=True, **{MODULE_PATH: ascii(self.path)[1:-1]})
        recorder.create("func.call", parts, callee=ir.FlatSymbolRefAttr.get(symbol))


def preserved_call(calls: PreservedCalls, child: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Used when the code runs on traced values. Capture by bytecode calls `_interpret` instead."""
    return calls.traced((args, kwargs), lambda: child(*args, **kwargs), lambda result: result)


@handles(preserved_call)
def _interpret(cx: Context, calls: Any, child: Any, /, *args: Any, **kwargs: Any) -> Any:
    def real(value: Any) -> Any:
        return TreeConverter(cx).real(value)

    arguments = real((*args, *kwargs.values()))
    return cx.force(calls).source.value.traced(arguments, lambda: cx.apply(child, args, kwargs), real)


def with_functions(text: str) -> str:
    """The IR in `text`, with a `sw.flat_apply` for each pair of markers."""
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        declared = {op.attributes["sym_name"].value: op for op in ops_in(module.body) if MODULE_PATH in op.attributes}
        if not declared:
            return text
        InlineCalls().run(module)
        marks = {op.attributes["callee"].value: op for op in find(module.operation, {"func.call"})}
        name = functions(module)[0].attributes["sym_name"].value
        taken: set[str] = set()
        # A child ends before its parent does, so inner calls go first.
        for symbol in [symbol for symbol in declared if symbol.endswith(_END) and symbol in marks]:
            path = declared[symbol].attributes[MODULE_PATH].value
            stem = f"{name}.{re.sub(r'[^0-9A-Za-z_.]', '_', path)}"
            taken.add(own := next(s for k in range(len(taken) + 1) if (s := f"{stem}.{k}" if k else stem) not in taken))
            _outline(module, own, marks.pop(symbol.removesuffix(_END) + _BEGIN), marks.pop(symbol))
        # A child that raises has no end marker.
        for op in (*(marks[symbol] for symbol in declared if symbol in marks), *declared.values()):
            op.erase()
        return str(module)


def _drop_unused(module: ir.Module, kind: str) -> None:
    for op in filter(is_unused, find(module.operation, {kind})):
        op.erase()


def _outline(module: ir.Module, name: str, begin: ir.Operation, end: ir.Operation) -> None:
    def body() -> Sequence[ir.Operation]:
        ops = ops_in(begin.block)
        return ops[ops.index(begin) + 1 : ops.index(end)]

    # Simplification has merged equal constants. Give each side of the boundary its own, to keep them out of the
    # signature.
    for kind in _CONSTANTS:
        inside = {inner for op in body() for inner in nested_ops(op)}
        for op in [inner for outer in ops_in(begin.block) for inner in nested_ops(outer)]:
            declared = list((begin if op in inside or op == begin else end).operands)
            for position, value in enumerate(op.operands):
                source = producer(value)
                crosses = source is not None and source.name == kind and (op in inside) != (source in inside)
                if source is not None and crosses and value not in declared and constant_of(value) is not None:
                    op.operands[position] = source.clone(ip=ir.InsertionPoint(op)).result
        _drop_unused(module, kind)
    outline(module, name, body(), end, list(begin.operands), list(end.operands))
    begin.erase()
    end.erase()
