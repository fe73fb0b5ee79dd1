"""Translates a whole FX graph, with no fallback: an exported program, or the body of a higher-order operator."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._higher_order_ops.effects import with_effects

from ..numpy_ops.index.masks import true_positions
from ..tracing import Array, Number, Unsupported, checks, control
from ..tracing.array import to_size
from ..tracing.number import integer
from ..tracing.recorder import current
from ..tracing.value import Value, with_size
from .dtypes import as_stored, element_of, from_stored, stored_as
from .flex import flex_attention
from .ops.indexing import selecting_mask
from .ops.operands import as_value, fitted
from .refusals import is_refused
from .symbols import SYMBOLIC
from .translation import Bound, Translator, constant_value, map_leaves, site_of

aten = torch.ops.aten

_IGNORED = {aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default}


class Interpreter:
    """`bind(number, value)` is told each symbolic number that depends on the elements of a tensor."""

    def __init__(self, translator: Translator, bind: Callable[[Any, Any], None]) -> None:
        self._translator, self._symbols, self._bind = translator, translator.symbols, bind

    def run(self, module: fx.GraphModule, values: dict[fx.Node, Any]) -> Any:
        """The graph's outputs. `values` has those of its placeholders, and is given those of the other nodes."""

        def known(leaf: Any) -> Any:
            return values[leaf] if isinstance(leaf, fx.Node) else leaf

        for node in module.graph.nodes:
            if node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                is_tensor = isinstance(found, torch.Tensor)
                values[node] = Bound(node.meta["val"], constant_value(found)) if is_tensor else found
            elif node.op == "call_function":
                current().site = site_of(node)
                values[node] = self._call(node, *map_leaves(known, [node.args, node.kwargs]))
        return map_leaves(known, module.graph.output_node().args[0])

    def _call(self, node: fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        example = node.meta.get("val")
        if node.target is aten._local_scalar_dense.default and isinstance(example, torch.SymInt | torch.SymFloat):
            self._bind(example, args[0].value.reshape([]))
        elif node.target is aten._assert_scalar.default:
            holds = self._symbols.number(args[0]) if isinstance(args[0], SYMBOLIC) else args[0]
            checks.require(as_value(holds, np.dtype(bool)), lambda: RuntimeError(args[1]))
        elif node.target is with_effects:
            # Operators are translated in order, so the token that orders their effects is not needed.
            return None, self._translator.apply(args[1], args[2:], kwargs, None)
        elif node.target is operator.getitem:
            return args[0][args[1]]
        elif node.target not in _IGNORED and not isinstance(example, (*SYMBOLIC, int, float)):
            if is_refused(node.target, *fx.map_arg((node.args, node.kwargs), lambda x: x.meta.get("val"))):
                raise Unsupported(f"ATen refuses these arguments of {node.target}")
            try:
                self._bind_count(node, args)
                return self.apply(node.target, args, kwargs, example)
            except Unsupported as refusal:
                raise Unsupported(f"{node.target} would run in ATen, as {refusal.reason}") from None
        return example

    def _bind_count(self, node: fx.Node, args: Sequence[Any]) -> None:
        """The size of a selection by a mask is a new symbol of torch's."""
        bindings = node.meta.get("unbacked_bindings")
        if bindings and (mask := selecting_mask(str(node.target), map_leaves(_value_of, args))) is not None:
            (count,) = (n for n in node.meta["val"].shape if isinstance(n, torch.SymInt) and n.node.expr in bindings)
            self._bind(count, true_positions(mask).size)

    def apply(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        """Like `Translator.apply`, but `op` may be a higher-order operator."""
        if not is_higher_order(op):
            return self._translator.apply(op, args, kwargs, result)
        examples = list(result)
        for example in examples:
            # Each raises if it depends on which way the control flow goes.
            if isinstance(example, torch.Tensor):
                self._translator.type_of(example)
                self._symbols.steps(example.stride())
            elif isinstance(example, SYMBOLIC):
                self._symbols.number(example)
        values = _RULES[op.name()](self, examples, *args, **kwargs)
        return [
            self._result(example, value) if isinstance(example, torch.Tensor) else None
            for example, value in zip(examples, values, strict=True)
        ]

    def _result(self, example: torch.Tensor, value: Value) -> Bound:
        return Bound(example, fitted(value.cast(element_of(example.dtype)), self._symbols.shape(example)), None, True)

    def _body(self, module: fx.GraphModule, operands: Sequence[Any]) -> list[Any]:
        values = {}
        for node, operand in zip(module.graph.find_nodes(op="placeholder"), operands, strict=True):
            example, value = node.meta.get("val", operand), _value_of(operand)
            is_tensor = isinstance(value, Value)
            values[node] = Bound(example, fitted(value, self._symbols.shape(example))) if is_tensor else operand
        outputs = self.run(module, values)
        return [*map(_value_of, outputs if isinstance(outputs, Sequence) else [outputs])]

    def _truth(self, condition: Any) -> Any:
        condition = self._symbols.number(condition) if isinstance(condition, SYMBOLIC) else _value_of(condition)
        return Number.of(condition.reshape([]).cast(bool)) if isinstance(condition, Value) else bool(condition)

    def _carried(self, examples: list[Any], values: Sequence[Any]) -> list[Array]:
        if not all(isinstance(example, torch.Tensor) for example in examples):
            raise Unsupported("it carries something other than tensors")
        return [Array.result(as_stored(self._result(*pair).value)) for pair in zip(examples, values, strict=True)]

    def _cond(self, examples: list[Any], test: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> list[Value]:
        def arm(module: fx.GraphModule) -> control.Arm:
            return lambda: self._carried(examples, self._body(module, operands))

        condition = self._truth(test)
        with control.erased_on_refusal():
            return _read(examples, control.branch(condition, arm(then), arm(otherwise)))

    def _while_loop(
        self, examples: list[Any], test: Any, body: Any, initial: Sequence[Any], others: Sequence[Any]
    ) -> list[Value]:
        def goes_on(carried: list[Array]) -> Any:
            return self._truth(*self._body(test, [*_read(examples, carried), *others]))

        def iteration(carried: list[Array]) -> control.Iteration:
            following = self._carried(examples, self._body(body, [*_read(examples, carried), *others]))
            return goes_on(following), following

        first = self._carried(examples, [*map(_value_of, initial)])
        enters = goes_on(first)
        with control.erased_on_refusal():
            return _read(examples, control.branch(enters, lambda: control.loop(first, iteration), lambda: first))

    def _scan(
        self, examples: list[Any], body: Any, initial: Sequence[Any], sequences: Sequence[Any], others: Sequence[Any]
    ) -> list[Any]:
        states, stacks = examples[: len(initial)], examples[len(initial) :]
        arrays = [
            x if x is None else Array.empty(self._symbols.shape(x), stored_as(element_of(x.dtype))) for x in stacks
        ]

        def iteration(number: Any, carried: list[Array]) -> control.Iteration:
            step = to_size(number)
            given = [x.value.narrowed(0, step, 1).reshape(x.value.shape[1:]) for x in sequences]
            results = self._body(body, [*_read(states, carried), *given, *others])
            for array, value in zip(arrays, results[len(initial) :], strict=True):
                if array is not None:
                    row = [1, *array.extents[1:]]
                    array.sliced(row, with_size([0] * len(row), 0, step), [1] * len(row)).write_value(
                        fitted(as_stored(value), row)
                    )
            return True, self._carried(states, results[: len(initial)])

        first = self._carried(states, [*map(_value_of, initial)])
        with control.erased_on_refusal():
            last = control.counted_loop(0, integer(sequences[0].value.shape[0]), 1, first, iteration)
        return _read(examples, [*last, *arrays])

    def _invoke_subgraph(self, examples: list[Any], body: Any, name: str, *operands: Any) -> list[Any]:
        return self._body(body, operands)

    def _flex_attention(self, examples: list[Any], *args: Any) -> Any:
        return flex_attention(self._translator, examples, *args)


def _value_of(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, Bound) else leaf


def _read(examples: list[Any], arrays: list[Any] | None) -> list[Any]:
    assert arrays is not None
    return [
        None if x is None else from_stored(array.read_value(), element_of(x.dtype))
        for x, array in zip(examples, arrays, strict=True)
    ]


_RULES: dict[str, Callable[..., Any]] = {
    "cond": Interpreter._cond,
    "while_loop": Interpreter._while_loop,
    "scan": Interpreter._scan,
    "invoke_subgraph": Interpreter._invoke_subgraph,
    "flex_attention": Interpreter._flex_attention,
}


def is_higher_order(op: object) -> bool:
    """Whether it is one of the higher-order operators that have a rule."""
    return isinstance(op, torch._ops.HigherOrderOperator) and op.name() in _RULES
