"""Captures a whole function for its declared sizes."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

import numpy as np
from mlir import ir

from ...passes.analysis.polynomial import Poly, Size
from ...passes.base import Pass
from ...runtime.plan import Constant
from ...runtime.signature import Axis, Condition, Dimension, Signature
from ...runtime.structure import Codec, Entries, Leaf, Node, build, child_paths
from .. import tree
from ..capture.attempts import Segment
from ..capture.boundary.guards import ExternalValue
from ..capture.boundary.pytrees import TreeConverter
from ..capture.callees.registry import handles
from ..capture.context import Context
from ..capture.values import Dict, Holder, is_atom, is_static
from ..compiled import CompiledFunction, TransformedFunction
from ..errors import ExportError, GraphBreakError, ShapeError
from ..execution.session import Session
from ..execution.stats import describe
from ..module import Module
from ..options import Options
from ..tensor import Tensor
from ..tracing import CapturedGraph, Site, Traced
from ..tracing.finished.result_plan import backed_size
from ..tracing.sizes import Symbol
from . import running
from .boundaries import PreservedCalls, preserved_call
from .narrowing import Assumption, SizeSampler
from .snapshots import exchanged, with_forward
from .trees import Describer

_FUNCTIONS = (FunctionType, CompiledFunction, TransformedFunction)


@dataclass(frozen=True)
class Request:
    """What to capture. `signature` has no result or conditions yet. `example` has each dimension's value, by name."""

    name: str
    function: Any
    site: Site
    signature: Signature
    codecs: dict[str, Codec]
    example: Mapping[str, int]
    preserved: tuple[str, ...]
    is_strict: bool
    passes: tuple[Pass, ...] = ()


@dataclass
class Capture:
    """One capture. Its graph takes the signature's inputs, and then `weights`, which are the real objects."""

    request: Request
    reverses_dicts: bool = False
    segment: Segment = field(init=False)
    graph: CapturedGraph = field(init=False)
    signature: Signature = field(init=False)
    weights: dict[str, Any] = field(init=False)
    calls: dict[str, PreservedCalls] = field(init=False)
    # The error message if the code does not support every declared size.
    narrowing_error: str | None = field(init=False)

    def __post_init__(self) -> None:
        request = self.request
        self.calls, self._function = {path: PreservedCalls(path) for path in request.preserved}, request.function
        for path in sorted(request.preserved, key=len, reverse=True):
            self._function = exchanged(self._function, path, functools.partial(_preserved, self.calls[path]))
        self.segment = segment = self._segment(fullgraph=True)
        if segment.stop is not None and "fallback" in segment.stop.reason:
            self.segment = segment = self._segment(fullgraph=False)
        if segment.stop is not None:
            site = request.site if segment.stop.site.filename == __file__ else segment.stop.site
            error = ExportError if segment.raises else GraphBreakError
            raise error(describe(f"cannot export {request.name}: {segment.stop.reason}", site))
        assert segment.graph is not None
        self.graph = segment.graph

    def _segment(self, fullgraph: bool) -> Segment:
        root = FunctionType(_root.__code__.replace(co_name=self.request.name), globals())
        # The later passes run when the program's code is made.
        passes = tuple(step for step in self.request.passes if step.stage == "sw")
        return Session(root, None, Options(fullgraph, dynamic=False, passes=passes)).root.capture(root, [self])

    def is_like(self, other: "Capture") -> bool:
        """Whether the two compute the same, from inputs and weights in the same order."""
        ours, theirs = ((each.graph.cache_key, repr(each.graph.launch.plan), [*each.weights]) for each in (self, other))
        return ours == theirs and repr(self.signature.result) == repr(other.signature.result)

    def trace(self, cx: Context) -> tuple[Any, ...]:
        """Trace the function and return the graph's outputs. This runs once for each capture attempt."""
        request, signature = self.request, self.request.signature
        cx.graph.has_declared_sizes, cx.graph.has_side_exits, cx.graph.site = True, False, request.site
        symbols: dict[str, tuple[Symbol, Dimension]] = {}
        inputs = [self._input(cx, number, symbols) for number in range(len(signature.inputs))]
        describer = Describer(lambda value: isinstance(value, Traced), request.codecs)
        nodes = [_reversed(node) if self.reverses_dicts else node for node in signature.arguments]
        arguments = tuple(build(node, inputs, describer.types) for node in nodes)
        returned = self._call(cx, arguments)
        result = describer.describe(returned, "the result")
        _require_constants(result, "the result")
        _require_no_effects(cx)
        outputs = {id(leaf): leaf for leaf in describer.leaves}
        for key in outputs:
            # A weight that is returned is an output like any other.
            cx.origins.pop(key, None)
        numbers = [[*outputs].index(id(leaf)) for leaf in describer.leaves]
        self.weights = _by_name(cx.inputs[len(inputs) :], request.function)
        conditions = self._conditions(cx, dict(symbols.values()))
        self.signature = replace(signature, result=_renumbered(result, numbers), conditions=conditions)
        return tuple(outputs.values())

    def _input(self, cx: Context, number: int, symbols: dict[str, tuple[Symbol, Dimension]]) -> Any:
        declared, values = self.request.signature.inputs[number], self.request.example
        extents: list[Size] = []
        for position, axis in enumerate(declared.shape or ()):
            if isinstance(axis, int):
                extents.append(axis)
                continue
            name = axis.dimension.name
            if name not in symbols:
                symbols[name] = _symbol(cx, f"{{{number}}}.shape[{position}]", axis, values[name]), axis.dimension
            extents.append(Poly.of(symbols[name][0]) * axis.scale + axis.offset)
        shape = [
            n if isinstance(n, int) else n.scale * values[n.dimension.name] + n.offset for n in declared.shape or ()
        ]
        example = declared.dtype.type(0) if declared.shape is None else np.zeros(shape, declared.dtype)
        cx.inputs.append(ExternalValue.constant(example, declared.path))
        cx.input_sites.append(cx.graph.site)
        return cx.graph.input(example, extents=extents)

    def _call(self, cx: Context, arguments: tuple[Any, ...]) -> Any:
        names, positional = self.request.signature.names, self.request.signature.positional
        function, before = ExternalValue.constant(self._function, "self"), _contents(arguments)
        values = TreeConverter(cx).value(arguments)
        keywords = [*zip(names[positional:], values[positional:], strict=True)]
        args, kwargs = values[:positional], dict(keywords[::-1] if self.reverses_dicts else keywords)
        result = cx.apply(function, args, kwargs) if self.request.is_strict else running.run(cx, function, args, kwargs)
        result, arguments = TreeConverter(cx).real((result, values))
        for name, old, new in zip(names, before, _contents(arguments), strict=True):
            if old != new:
                raise ExportError(f"the code changes its argument {name}; a program can only write into arrays")
        return result

    def _conditions(self, cx: Context, dimensions: dict[Symbol, Dimension]) -> tuple[Condition, ...]:
        assumptions = [Assumption(*key, site) for key, site in cx.graph.assumptions.items()]
        signature = self.request.signature
        axes = {
            axis.dimension: f"axis {position} of {signature.inputs[number].path}"
            for number, position, axis in reversed(signature.dynamic_axes())
        }
        sizes = SizeSampler(dimensions, {each: self.request.example[each.name] for each in dimensions.values()})
        self.narrowing_error = sizes.narrowing_error(assumptions, axes)
        return tuple(Condition(backed_size(each.size), each.relation, each.site) for each in assumptions)


def _traced(capture: Capture) -> Any:
    """Capture calls `capture.trace` instead."""


def _root(capture: Capture) -> Any:
    return _traced(capture)


handles(_traced)(lambda cx, capture: capture.value.trace(cx))


def _preserved(calls: PreservedCalls, child: Any) -> Any:
    return with_forward(child, functools.partial(preserved_call, calls, child))


def _symbol(cx: Context, size: str, axis: Axis, value: int) -> Symbol:
    """The symbol for the dimension of `axis`, whose size is the Python expression `size`."""
    source = f"({size} - {axis.offset})" if axis.offset else size
    source = f"({source} // {axis.scale})" if axis.scale > 1 else source
    argument = cx.graph.add_argument(ir.IntegerType.get_signless(64), source)
    symbol = Symbol(axis.dimension.min, axis.dimension.max, argument)
    symbol.source, symbol.hint, symbol.born = source, value, 0
    return symbol


def _contents(arguments: Sequence[Any]) -> list[Any]:
    describer = Describer(lambda value: isinstance(value, Traced))
    return [(describer.describe(argument, ""), [*map(id, describer.leaves)]) for argument in arguments]


def _by_name(sources: Sequence[ExternalValue], root: Any) -> dict[str, Any]:
    arrays = [*root.named_arrays()] if isinstance(root, Module) else []
    paths = {id(array.data if isinstance(array, Tensor) else array): path for path, array in reversed(arrays)}
    weights: dict[str, Any] = {}
    for source in sources:
        name = paths.get(id(source.value), source.label.removeprefix("self."))
        # safetensors keeps one name for itself.
        weights[f"{name}#{len(weights)}" if name in (*weights, "__metadata__") else name] = source.value
    return weights


def _renumbered(node: Node, numbers: Sequence[int]) -> Node:
    if isinstance(node, Leaf):
        return Leaf(numbers[node.number])
    if isinstance(node, Constant):
        return node
    return replace(node, children=tuple(_renumbered(child, numbers) for child in node.children))


def _reversed(node: Node) -> Node:
    if isinstance(node, Leaf | Constant):
        return node
    children = tuple(map(_reversed, node.children))
    return Entries(node.keys[::-1], children[::-1]) if isinstance(node, Entries) else replace(node, children=children)


def has_dicts(node: Node) -> bool:
    return _reversed(node) != node


def _require_constants(node: Node, path: str) -> None:
    """Raise unless every leaf that is not an array is immutable."""
    if isinstance(node, Constant):
        value = node.value
        if not (is_atom(value) or is_static(value) or type(value) in (*tree.NODES, *_FUNCTIONS, slice)):
            advice = "register its class with register_dataclass, register_node or register_constant"
            raise ExportError(f"{path} is a {type(value).__name__}, which is not a pytree: {advice}")
    elif not isinstance(node, Leaf):
        for child, child_path in zip(node.children, child_paths(node, path), strict=True):
            _require_constants(child, child_path)


def _require_no_effects(cx: Context) -> None:
    for holder in cx.holders:
        if holder.source is not None:
            for key in [key for key in holder.fields if not _is_reassigned_unchanged(cx, holder, key)]:
                label = (
                    f"{holder.naming}{key}"
                    if type(holder) is Dict and holder.naming is not None
                    else holder.source.label
                )
                raise ExportError(f"the code changes {label}, which an exported program cannot do again")
            holder.fields.clear()


def _is_reassigned_unchanged(cx: Context, holder: Holder, key: Any) -> bool:
    """Whether a field is assigned the value that it already had, as by `self.total += x` on an array."""
    source = cx.source_of(holder.fields[key])
    assert holder.source is not None
    return type(holder) is Dict and source is not None and holder.source.value.get(key, holder) is source.value


def capture(request: Request) -> Capture:
    """Raises `ShapeError` if the code narrows a dimension."""
    for name, node in zip(request.signature.names, request.signature.arguments, strict=True):
        _require_constants(node, name)
    captured = Capture(request)
    if captured.narrowing_error is not None:
        captured = _with_ordinary_sizes(request) or captured
    if captured.narrowing_error is not None:
        raise ShapeError(captured.narrowing_error)
    signature = captured.signature
    if len(signature.names) > signature.positional + 1 or any(map(has_dicts, signature.arguments)):
        captured.signature = replace(signature, is_ordered=_depends_on_order(captured))
    return captured


def _with_ordinary_sizes(request: Request) -> Capture | None:
    """Capture again with example sizes that are distinct and not 0 or 1.

    Tracing specialises on such sizes, and the user's example may have them by chance.
    """
    shapes = [size for each in request.signature.inputs for size in each.shape or ()]
    taken = {0, 1, *(size for size in shapes if isinstance(size, int))}
    example: dict[str, int] = {}
    for dimension in dict.fromkeys(size.dimension for size in shapes if isinstance(size, Axis)):
        now = request.example[dimension.name]
        others = (value for step in range(len(taken) + 1) for value in (now + step, now - step))
        fitting = (value for value in others if value not in taken and dimension.min <= value <= dimension.max)
        taken.add(example.setdefault(dimension.name, next(fitting, now)))
    if example == request.example:
        return None
    try:
        captured = Capture(replace(request, example=example))
    except (ExportError, GraphBreakError):
        return None
    return captured if captured.narrowing_error is None else None


def _depends_on_order(captured: Capture) -> bool:
    try:
        return not captured.is_like(Capture(captured.request, reverses_dicts=True))
    except (ExportError, GraphBreakError):
        return True
