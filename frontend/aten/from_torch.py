"""Converts a `torch.export` program to an `ExportedProgram`, which works on NumPy arrays and runs without torch."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
import torch
from mlir import ir
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils import _pytree as pytree

from ...dialects.types import is_bfloat16
from ...passes.analysis.polynomial import Poly, Size, product
from ...passes.target import TARGETS
from ...runtime.plan import Constant
from ...runtime.signature import MAX_DIMENSION_SIZE, Axis, Condition, Dimension, Input, Signature
from ...runtime.structure import Entries, Items, Leaf, Node, Record
from ..errors import ExportError, GraphBreakError
from ..execution.stats import describe
from ..export.programs import ExportedProgram
from ..options import Options
from ..tracing import Array, Graph, Number, Unsupported, checks, control, sizes
from ..tracing.finished.result_plan import backed_size
from ..tracing.number import integer
from ..tracing.value import Value, as_size
from ..warning_filters import on_this_thread
from . import resizing
from .dtypes import as_stored, element_of, from_stored, require_plain, stored_as
from .interpreter import Interpreter
from .ops.operands import Writable, as_value
from .packing import Panels, panels_of_inputs
from .scalars import computed
from .symbols import SYMBOLIC, Symbols, expression_of
from .translation import Bound, Translator, family_of
from .updates import has_rule_in_place

# A saved program may run on any CPU, so weights are packed for the widest vectors. Other CPUs read a panel in parts.
_WIDEST_TARGET = TARGETS["x86-64-v4"]
# With fewer weights, one row takes only microseconds in the general code.
_MIN_VERSIONED_BYTES = 1 << 20
_NOT_WRITES = (OutputKind.USER_OUTPUT, OutputKind.TOKEN)

aten = torch.ops.aten


def converted(program: torch.export.ExportedProgram) -> ExportedProgram:
    # As under `torch.compile`: only the operators that have no kernel of their own are decomposed beforehand.
    implicit = torch._C.DispatchKey.CompositeImplicitAutograd
    table = torch.export.default_decompositions().items()
    with on_this_thread("ignore", FutureWarning, ".*LeafSpec"):  # torch's own code triggers this.
        functional = program.run_decompositions({op: f for op, f in table if op.has_kernel_for_dispatch_key(implicit)})
    with Graph(_class_name(program), Options(fullgraph=True, dynamic=False)) as graph:
        graph.has_declared_sizes = True
        try:
            return _Converter(graph, functional).convert(program)
        except Unsupported as refusal:
            raise GraphBreakError(describe(f"cannot convert {graph.name}: {refusal.reason}", graph.site)) from None


def _class_name(program: torch.export.ExportedProgram) -> str:
    stacks = (node.meta.get("nn_module_stack") for node in program.graph.nodes)
    outermost = next((next(iter(stack.values()))[1] for stack in stacks if stack), "program")
    return re.sub(r".*\.", "", str(outermost))


class _GuardArgument:
    """Stands in for a tensor argument in torch's guard function, which reads only sizes, strides and the offset."""

    def __init__(self, example: torch.Tensor, symbols: Symbols) -> None:
        self.size = lambda: [integer(size) for size in symbols.shape(example)]
        self.stride = lambda: [integer(size) for size in symbols.steps(example.stride())]
        self.storage_offset = lambda: integer(symbols.size(example.storage_offset()))


class _Converter:
    def __init__(self, graph: Graph, program: torch.export.ExportedProgram) -> None:
        self.graph, self.program = graph, program
        self.symbols = Symbols(self._size, self._scalar)
        self.dimensions: dict[sympy.Symbol, Dimension] = {}
        self.known: dict[sympy.Symbol, Size | Value] = {}
        self.values: dict[fx.Node, Any] = {}
        placeholders = program.graph.find_nodes(op="placeholder")
        self.specs = dict(zip(placeholders, program.graph_signature.input_specs, strict=True))
        # The arrays that may be mutated, by the name that the program's output specs use for them.
        self.arrays: dict[str, Array] = {}
        self.inputs: list[Input] = []
        self.weights: dict[str, np.ndarray] = {}

    def convert(self, original: torch.export.ExportedProgram) -> ExportedProgram:
        given = [(node, spec) for node, spec in self.specs.items() if spec.kind is InputKind.USER_INPUT]
        leaves = [self._argument(*pair) for pair in given]
        guards = getattr(original.module(), "_guards_fn", None)
        for _, condition in resizing.wrong_resizes(original.graph_module):
            if condition is True:
                raise Unsupported(f"a resize has no rule: {resizing.REASON}")
            if condition is not False:
                is_wrong = as_value(self.symbols.number(condition), np.dtype(bool))
                checks.require(~is_wrong, lambda: ValueError(f"cannot resize this input: {resizing.REASON}"))
        layouts = panels_of_inputs(self.program.graph, _WIDEST_TARGET)
        for node, spec in self.specs.items():
            if spec.kind is InputKind.TOKEN:
                self.values[node] = None
            elif spec.kind is not InputKind.USER_INPUT:
                self._weight(node, spec, layouts.get(node))
        if guards is not None:
            examples = [node.meta["val"] for node, _ in given]
            guards.forward(*(_GuardArgument(x, self.symbols) if isinstance(x, torch.Tensor) else x for x in examples))
        ones = self._row_symbols()
        outputs, result = self._outputs(self._by_rows(ones) if ones else self._results(self.symbols))
        signature = self._signature(leaves, result)
        captured = self.graph.finish(outputs)
        return ExportedProgram(self.graph.name, signature, self.weights, str(captured), captured.launch)

    def _argument(self, node: fx.Node, spec: Any) -> Node:
        example = node.meta["val"]
        if isinstance(example, SYMBOLIC):
            raise ExportError(f"{node.name} is a dynamic number: pass it as a tensor, or leave it static")
        if not isinstance(spec.arg, TensorArgument):
            self.values[node] = spec.arg.value
            return Constant(spec.arg.value)
        require_plain(example)
        dtype = _for_numpy(element_of(example.dtype), node.name)
        axes = tuple(self._axis(size, position) for position, size in enumerate(example.shape))
        extents = self.symbols.shape(example)
        array = self.graph.input(np.empty([*map(sizes.hint, extents)], dtype), extents=extents)
        self.inputs.append(Input(node.name, dtype, axes))
        self.arrays[node.name], self.values[node] = array, Bound(example, array.read_value())
        return Leaf(len(self.inputs) - 1)

    def _axis(self, size: Any, position: int) -> int | Axis:
        if isinstance(size, int) or size.node.expr.is_Integer:
            return int(size)
        expression = size.node.expr
        symbol, *others = expression.free_symbols
        scale, offset = expression.coeff(symbol), expression.subs(symbol, 0)
        if others or not scale.is_Integer or scale < 1 or expression != scale * symbol + offset:
            raise ExportError(f"the size {expression} is not one Dim times a positive integer, plus an integer")
        scale, offset = int(scale), int(offset)
        if symbol not in self.dimensions:
            bounds = self.program.range_constraints[symbol]
            # torch traces with sizes of at least 2, but still lets the program run on size 1.
            low = max(int(bounds.lower) if bounds.lower != 2 else 1, -(offset // scale))
            high = int(bounds.upper) if bounds.upper < MAX_DIMENSION_SIZE else MAX_DIMENSION_SIZE
            self.dimensions[symbol] = Dimension(symbol.name, low, high)
            source = f"{{{len(self.inputs)}}}.shape[{position}]"
            source = f"(({source} - {offset}) // {scale})" if (scale, offset) != (1, 0) else source
            declared = sizes.Symbol(low, high, self.graph.add_argument(ir.IntegerType.get_signless(64), source))
            hint = max(low, min(2, high)) if size.node.hint is None else (int(size.node.hint) - offset) // scale
            declared.source, declared.hint, declared.born = source, hint, 0
            self.known[symbol] = Poly.of(declared)
        return Axis(self.dimensions[symbol], scale, offset)

    def _weight(self, node: fx.Node, spec: Any, panels: Panels | None) -> None:
        tensor = {**self.program.constants, **self.program.state_dict}.get(spec.target)
        if not isinstance(tensor, torch.Tensor):
            raise Unsupported(f"{spec.target or node.name} is not a tensor")
        # Tied weights are one tensor under two names, and one of the names may be unused.
        is_written = any(spec.target == each.target for each in self.program.graph_signature.output_specs)
        if not node.users and not is_written:
            return
        require_plain(tensor)
        panels = None if is_written else panels
        tensor = panels.packed(tensor.detach()) if panels else tensor
        dtype = element_of(tensor.dtype)
        bits = tensor.detach().cpu().clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8).numpy()
        self.weights[spec.target] = bits.view(stored_as(dtype)).reshape(tensor.shape)
        array = self.arrays[spec.target] = self.graph.input(self.weights[spec.target])
        value = from_stored(array.read_value(), dtype)
        self.values[node] = Bound(node.meta["val"], panels.viewed(value) if panels else value)

    def _size(self, expression: Any) -> Size:
        known = self.known.get(expression)
        return known if isinstance(known, int | Poly) else as_size(self._scalar(expression))

    def _scalar(self, expression: Any, type_: type = int) -> Value:
        def of_symbol(symbol: sympy.Symbol) -> Value:
            if symbol not in self.known:
                raise Unsupported("a size depends on the elements of a tensor")
            return known if isinstance(known := self.known[symbol], Value) else Value.of_size(known)

        return computed(expression, of_symbol)

    def _user_outputs(self, returned: Sequence[Any]) -> list[Any]:
        specs = self.program.graph_signature.output_specs
        return [x for x, spec in zip(returned, specs, strict=True) if spec.kind is OutputKind.USER_OUTPUT]

    def _results(self, symbols: Symbols) -> list[Any]:
        """Translates the program with these sizes, and makes its writes."""
        values = dict(self.values)
        for node, bound in self.values.items():
            if isinstance(bound, Bound) and (shape := symbols.shape(bound.example)) != bound.value.shape:
                values[node] = Bound(bound.example, bound.value.reshape(shape))
        in_place = self._write_in_place(values)
        returned = Interpreter(Translator(symbols), self._bind).run(self.program.graph_module, values)
        for result, spec in zip(returned, self.program.graph_signature.output_specs, strict=True):
            if spec.kind not in _NOT_WRITES and not getattr(in_place.get(spec.target), "is_written", False):
                array = self.arrays[spec.target]
                array.write_value(as_stored(result.value).reshape(array.extents))
        return self._user_outputs(returned)

    def _result_examples(self) -> list[Any]:
        nodes = self._user_outputs(self.program.graph.output_node().args[0])
        return list(fx.map_arg(nodes, lambda node: node.meta["val"]))

    def _row_symbols(self) -> set[sympy.Symbol]:
        """The dimensions that are 1 when the linear layers have one row, if that case is worth a version of its own."""
        nodes = self.program.graph.nodes
        rows = {expression_of(node.meta["val"].shape[0]) for node in nodes if family_of(node) in (aten.mm, aten.addmm)}
        ones = {symbol: 1 for count in rows for symbol in count.free_symbols}
        results = [x for x in self._result_examples() if isinstance(x, (torch.Tensor, *SYMBOLIC))]
        if not ones or not self.dimensions.keys() >= {*ones, *free_symbols(results)}:
            return set()
        examples = pytree.tree_leaves([node.meta.get("val") for node in nodes])
        extents = {expression_of(n) for x in examples if isinstance(x, torch.Tensor) for n in x.shape}
        is_possible = all(self.dimensions[symbol].min <= 1 for symbol in ones) and {n.subs(ones) for n in rows} == {1}
        is_possible = is_possible and not any(n.subs(ones).is_nonpositive for n in extents if n.free_symbols)
        is_large = sum(weight.nbytes for weight in self.weights.values()) >= _MIN_VERSIONED_BYTES
        return set(ones) if is_possible and is_large else set()

    def _by_rows(self, ones: set[sympy.Symbol]) -> list[Any]:
        """With one row, as in generation, a matmul is bound by reading its weights, and needs quite other code."""
        examples = self._result_examples()
        arrays = {
            k: Array.empty(self.symbols.shape(x), _for_numpy(element_of(x.dtype), "a result"))
            for k, x in enumerate(examples)
            if isinstance(x, torch.Tensor)
        }

        def arm(fixed: set[sympy.Symbol]) -> list[Any]:
            results = self._results(Symbols(lambda x: 1 if x in fixed else self._size(x), self._scalar))
            for k, array in arrays.items():
                array.write_value(results[k].value.reshape(array.extents))
            return []

        rows = product(self._size(symbol) for symbol in sorted(ones, key=str))
        control.branch(Number.of(Value.of_size(rows).eq(1)), lambda: arm(ones), lambda: arm(set()))
        return [arrays.get(k, example) for k, example in enumerate(examples)]

    def _write_in_place(self, values: dict[fx.Node, Any]) -> dict[str, Writable]:
        """Lets an operator write into a buffer or argument, such as a KV cache, whose old value nothing else reads."""
        found, returned, specs = {}, self.program.graph.output_node().args[0], self.specs
        for last, spec in zip(returned, self.program.graph_signature.output_specs, strict=True):
            if spec.kind in _NOT_WRITES or family_of(last) is None:
                continue
            old, *others = last.args
            is_own = old in specs and spec.target == (specs[old].target or old.name) and len(old.users) == 1
            if is_own and old not in pytree.tree_leaves(others):
                target, *args = fx.map_arg(last.args, lambda node: node.meta["val"])
                if has_rule_in_place(target, last.target, args, last.kwargs):
                    array, shape = self.arrays[spec.target], values[old].value.shape
                    found[spec.target] = Writable(
                        values[old].value, array.sliced(shape, [0] * len(shape), [1] * len(shape))
                    )
                    values[old] = Bound(target, found[spec.target])
        return found

    def _bind(self, number: Any, value: Size | Value) -> None:
        symbol = number.node.expr
        # A nested region's symbols are the same in each of its calls.
        if self.graph.remembered(symbol, lambda: value) is not value:
            raise Unsupported("a number in a region that is called twice depends on the elements of a tensor")
        if isinstance(value, Value):
            value = value.cast(float) if isinstance(number, torch.SymFloat) else as_size(value)
        self.known[symbol] = value

    def _outputs(self, results: Sequence[Any]) -> tuple[list[Any], Node]:
        outputs: list[Any] = []
        leaves: list[Node] = []
        for result in results:
            if isinstance(result, (Array, Bound, *SYMBOLIC)):
                leaves.append(Leaf(len(outputs)))
                outputs.append(result if isinstance(result, Array) else self._output(result))
            else:
                leaves.append(Constant(result))
        return outputs, _structure(self.program.call_spec.out_spec, iter(leaves))

    def _output(self, result: Any) -> Any:
        if isinstance(result, Bound):
            _for_numpy(result.value.dtype, "a result")
            return Array.of(result.value)
        number = self.symbols.number(result)
        return Number.of(number) if isinstance(number, Value) else integer(number)

    def _signature(self, leaves: list[Node], result: Node) -> Signature:
        call = _structure(self.program.call_spec.in_spec, iter(leaves))
        assert isinstance(call, Items)
        args, kwargs = call.children
        assert isinstance(args, Items) and isinstance(kwargs, Entries)
        declared = self.program.module_call_graph[0].signature
        names = [*((declared and declared.forward_arg_names) or ())][: len(args.children)]
        names += [f"args[{position}]" for position in range(len(names), len(args.children))]
        conditions = [Condition(backed_size(size), kind, site) for (kind, size), site in self.graph.assumptions.items()]
        return Signature(
            names=(*names, *kwargs.keys),
            positional=len(names),
            arguments=(*args.children, *kwargs.children),
            inputs=tuple(self.inputs),
            conditions=tuple(conditions),
            is_ordered=False,
            result=result,
        )


def _for_numpy(dtype: np.dtype, subject: str) -> np.dtype:
    if is_bfloat16(dtype):
        raise ExportError(f"{subject} is bfloat16, which NumPy lacks: take and return float32, and cast in the model")
    return dtype


def _structure(spec: pytree.TreeSpec, leaves: Any) -> Node:
    """Convert a torch pytree spec.

    A registered class becomes a `Record`, which loads as a `SimpleNamespace` in a process that lacks the class.
    """
    if spec.is_leaf():
        leaf: Node = next(leaves)
        return leaf
    children, context = tuple(_structure(child, leaves) for child in spec.children()), spec.context
    if spec.type in (tuple, list):
        return Items(spec.type is list, children)
    if spec.type.__module__ in ("builtins", "collections") and isinstance(context, list):
        return Entries(tuple(context), children)
    if hasattr(context, "_fields"):
        return Record(context.__qualname__, tuple(context._fields), True, None, children)
    if issubclass(spec.type, tuple) and hasattr(spec.type, "__match_args__"):
        return Record(spec.type.__qualname__, spec.type.__match_args__, True, None, children)
    # A registered dataclass's context lists the names of its fields, and then the names of those that are None.
    names = context[0] if isinstance(context, list) and context and isinstance(context[0], list) else context
    is_named = isinstance(names, list) and len(names) == len(children) and all(type(name) is str for name in names)
    return Record(spec.type.__qualname__, tuple(names), False, None, children) if is_named else Items(False, children)
