"""Splits a functional FX graph into native subgraphs and the ATen calls between them.

A view is never copied out: the subgraph writes its base, and the host takes the same view of that. So outputs alias
exactly as they do in eager mode. An ATen call ends the open subgraph only if it needs one of that subgraph's results.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.effects import with_effects
from torch._prims_common import clone_preserve_strides

from ..options import Options
from ..tracing import CapturedGraph, Site, Unsupported
from .device_launcher import gpus_of
from .dtypes import require_plain
from .host import Host
from .interpreter import is_higher_order
from .packing import Panels, from_panels
from .refusals import is_refused
from .subgraph import NativeSubgraph
from .symbols import SYMBOLIC
from .translation import Bound, constant_value, family_of, is_random, map_leaves, require_translatable, site_of
from .updates import LAYOUT_QUERIES, has_rule_in_place, in_place, is_alias, region_of, write

aten = torch.ops.aten

_ALLOCATIONS = {aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty}
_ALLOCATIONS |= {aten.new_empty_strided}
# These random operators use only the layout of their first argument, not its elements.
_RANDOM_LIKE = {aten.bernoulli.p, aten.rand_like.default, aten.randn_like.default, aten.uniform.default}
_RANDOM_LIKE |= {aten.normal_functional.default, aten.exponential.default, aten.randint_like.default}
# These compute no tensor, so they do not count as fallbacks.
_BOOKKEEPING = {aten._local_scalar_dense, aten._assert_scalar, aten.sym_constrain_range_for_size}
_BOOKKEEPING |= {aten.sym_constrain_range, aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset}


def _example(node: fx.Node) -> Any:
    return node.meta.get("val")


def _viewed(node: fx.Node) -> fx.Node | None:
    """The node whose memory `node` shares."""
    source: Any = node.args[0] if node.args else None
    return source if is_alias(node) else None


def root_of(node: fx.Node) -> fx.Node:
    while (source := _viewed(node)) is not None:
        node = source
    return node


def _is_allocation(node: fx.Node) -> bool:
    return family_of(node) in _ALLOCATIONS and _is_plain(_example(node))


def _is_plain(example: Any) -> bool:
    try:
        require_plain(example)
    except Unsupported:
        return False
    return True


def _needed_inputs(node: fx.Node) -> list[fx.Node]:
    """The inputs whose elements `node` reads, and not just their layout."""
    if _is_allocation(node) or family_of(node) in LAYOUT_QUERIES:
        return []
    is_template = node.target in _RANDOM_LIKE and _is_plain(_example(node.all_input_nodes[0]))
    return node.all_input_nodes[is_template:]


class Schedule:
    """Walks the FX graph once, and places each node in the open subgraph or on the host.

    `on_fallback(operator name, reason, site)` is called for each operator that is left to ATen, and may raise.
    `is_guarded` says that Dynamo has checked each input's layout, which it does not do for a backward graph.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        name: str,
        options: Options,
        on_fallback: Callable[[str, str, Site], None],
        is_guarded: bool,
    ) -> None:
        self._module, self._name, self._options, self._on_fallback = module, name, options, on_fallback
        self.graphs: list[CapturedGraph] = []
        self._host = Host()
        self._gpu = next(iter(gpus_of(module.graph.nodes)), None)
        self._placed: dict[fx.Node, Any] = {}
        # The nodes whose real strides are known to equal those of their fake tensors.
        self._known_layout = set(module.graph.find_nodes(op="placeholder") if is_guarded else ())
        # For each native write to an argument: that argument's node on the host.
        self._updated: dict[fx.Node, fx.Node] = {}
        self._last_use: dict[fx.Node, int] = {}
        for position, node in enumerate(module.graph.nodes):
            self._last_use.update({root_of(used): position for used in _needed_inputs(node)})
        self._open_subgraph()

    def _open_subgraph(self) -> None:
        self._subgraph = NativeSubgraph(self._name, self._options, self._host)
        self._values: dict[fx.Node, Any] = {}
        self._computed: dict[fx.Node, Any] = {}
        # The tensors of which the subgraph reads a view that the host took. It cannot tell that the two overlap.
        self._aliased: set[fx.Node] = set()
        self._has_updates = False

    def run(self) -> Callable[..., Any]:
        for position, node in enumerate(self._module.graph.nodes):
            self._position = position
            self._visit(node)
        return fx.GraphModule(self._module, self._host.graph).forward

    def _visit(self, node: fx.Node) -> None:
        if node.op == "output":
            self._close_subgraph()
            self._host.graph.output(fx.map_arg(node.args[0], self._on_host))
        elif node.op in ("placeholder", "get_attr"):
            self._place(node)
        elif node.target is write:
            self._write(node)
        elif node.target is with_effects:
            self._with_effects(node)
        elif self._follows_from_sizes(node):
            pass
        elif _is_allocation(node):
            self._known_layout.add(node)
        elif node.target is from_panels or (_viewed(node) is not None and root_of(node) not in self._computed):
            pass  # Its first user decides whether it runs on the host or in a subgraph.
        elif _viewed(node) is not None and root_of(node) in self._updated:
            try:
                self._compute(node)
            except Unsupported:
                self._close_subgraph()  # The host takes this view, once the argument is written.
        elif family_of(node) in _BOOKKEEPING or (family_of(node) is None and not self._is_operator(node)):
            self._call_python(node)
        elif is_refused(node.target, *fx.map_arg((node.args, node.kwargs), _example)):
            self._let_aten_refuse(node)
        else:
            try:
                if node.target is aten.as_strided_scatter.default and root_of(node.args[0]) not in self._computed:
                    self._write_into_copy(node)
                else:
                    self._compute(node)
            except Unsupported as refusal:
                self._on_fallback(str(node.target), refusal.reason, site_of(node))
                if self._has_updates and not is_random(node.target):
                    self._close_subgraph()  # The earlier writes must have been made if the operator raises.
                self._call_python(node)

    def _with_effects(self, node: fx.Node) -> None:
        """An operator that has an effect takes a token and gives one, which keeps it in order."""
        token, op, *args = node.args
        try:
            require_translatable(op)
            with self._subgraph.graph:
                self._subgraph.graph.site = site_of(node)
                args, kwargs = map_leaves(self._operand, [args, node.kwargs])
                self._subgraph.translator.apply(op, args, kwargs, None)
            self._placed[node] = self._on_host(token), None
        except Unsupported as refusal:
            self._on_fallback(str(op), refusal.reason, site_of(node))
            self._close_subgraph()
            self._call_python(node)

    def _let_aten_refuse(self, node: fx.Node) -> None:
        """Call ATen, for its own error. That is a fallback only if it returns, as it may for other symbolic sizes."""
        self._close_subgraph()
        self._call_python(node)
        reason = "it refused the arguments of the first call"
        report = functools.cache(functools.partial(self._on_fallback, str(node.target), reason, site_of(node)))

        def report_fallback() -> None:
            report()

        self._host.call(report_fallback)

    def _follows_from_sizes(self, node: fx.Node) -> bool:
        example = _example(node)
        if node.target in (aten._local_scalar_dense.default, operator.getitem) and isinstance(example, int | float):
            return True
        return (
            self._host.can_evaluate(example.node.expr)
            if isinstance(example, SYMBOLIC)
            else family_of(node) in LAYOUT_QUERIES
        )

    def _is_operator(self, node: fx.Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self._values
        return isinstance(node.target, torch._ops.OperatorBase)

    def _compute(self, node: fx.Node) -> None:
        with self._subgraph.graph:
            self._values[node] = self._translate(node)
        if _viewed(node) is None:
            self._computed[node] = self._values[node]

    def _write(self, node: fx.Node) -> None:
        """Write to an argument, natively if a rule can, or else with ATen's in-place operator."""
        target, op, args, kwargs = fx.map_arg(node.args, _example)
        previous = root_of(node.args[0])
        argument = self._updated.get(previous) or self._placed[previous]
        self._known_layout.add(node)
        if has_rule_in_place(target, op, args, kwargs) and not is_refused(op, [target, *args], kwargs):
            try:
                if self._write_natively(node, previous, argument):
                    return
            except Unsupported as refusal:
                if op is not aten.copy.default:
                    self._on_fallback(str(op), refusal.reason, site_of(node))
        self._close_subgraph()
        target, _, args, kwargs = fx.map_arg(node.args, self._on_host)
        self._host.call(in_place(op), target, args, kwargs)
        self._placed[node] = argument

    def _write_natively(self, node: fx.Node, previous: fx.Node, argument: fx.Node) -> bool:
        with self._subgraph.graph:
            self._require_one_gpu(node)
            target, op, args, kwargs = map_leaves(self._operand, node.args)
            if previous in self._aliased:
                return False
            self._subgraph.graph.site = site_of(node)
            apply = self._subgraph.translator.apply
            self._subgraph.update(target, lambda writable: apply(op, [writable, *args], kwargs, target.example))
            self._values[node] = self._computed[node] = self._subgraph.reread(self._operand(previous))
        self._updated[node], self._has_updates = argument, True
        return True

    def _write_into_copy(self, node: fx.Node) -> None:
        """Translate `as_strided_scatter` as a write into a copy that the host makes.

        Overlapping arguments arrive as their whole storage, whose size only the host knows.
        """
        base, part, *view = node.args
        require_plain(_example(node))
        if _example(part).dtype != _example(node).dtype or node.kwargs:
            raise Unsupported("it changes the dtype")
        with self._subgraph.graph:
            written = self._operand(part)
            copy = self._placed[node] = self._host.call(clone_preserve_strides, self._on_host(base))
            target = self._host.call(aten.as_strided.default, copy, *fx.map_arg(view, self._on_host))
            self._subgraph.write_at(target, written.value, map_leaves(self._operand, view[1]))
        self._close_subgraph()

    def _translate(self, node: fx.Node) -> Any:
        if node.target is operator.getitem:
            return self._operand(node.args[0])[node.args[1]]
        if node.target is region_of:
            return self._subgraph.region(self._operand(node.args[0]), _example(node))
        if not is_higher_order(node.target):
            require_translatable(node.target)
        self._require_one_gpu(node)
        args, kwargs = map_leaves(self._operand, [node.args, node.kwargs])
        self._subgraph.graph.site = site_of(node)
        return self._subgraph.interpreter.apply(node.target, args, kwargs, _example(node))

    def _require_one_gpu(self, node: fx.Node) -> None:
        if self._gpu is not None and any(gpu != self._gpu for gpu in gpus_of([node, *node.all_input_nodes])):
            raise Unsupported(f"only the tensors of one GPU are compiled, and that is {self._gpu}")

    def _operand(self, node: Any) -> Any:
        if not isinstance(node, fx.Node):
            return node
        if node not in self._values:
            self._values[node] = self._bring_in(node)
        return self._values[node]

    def _bring_in(self, node: fx.Node) -> Any:
        """Make a value that the open subgraph did not compute available inside it."""
        example = _example(node)
        if isinstance(example, (*SYMBOLIC, int, float)) or (example is None and node.target is operator.getitem):
            return example
        if node.op == "get_attr" and not isinstance(example, torch.Tensor):
            return operator.attrgetter(str(node.target))(self._module)
        if node.target is from_panels:
            return Bound(example, Panels(*node.args[1:]).viewed(self._operand(node.args[0]).value))
        is_plain_view = _viewed(node) is not None and node.target is not aten.as_strided.default
        if is_plain_view or (_is_allocation(node) and node not in self._placed):
            try:
                return self._translate(node) if is_plain_view else self._uninitialised(example)
            except Unsupported:
                if not isinstance(example, torch.Tensor):
                    raise
        if not isinstance(example, torch.Tensor):
            raise Unsupported("an argument is neither a tensor nor a number")
        require_plain(example)
        if node.op == "get_attr" and not example.ndim:
            return Bound(example, constant_value(operator.attrgetter(str(node.target))(self._module)))
        source = self._on_host(node)
        if _viewed(node) is not None:
            self._aliased.add(root_of(node))
        return self._subgraph.read(
            source if node in self._known_layout else self._host.as_traced(source, example), example
        )

    def _uninitialised(self, example: torch.Tensor) -> Any:
        return self._subgraph.translator.apply(aten.zeros.default, [list(example.shape)], {}, example)

    def _call_python(self, node: fx.Node) -> None:
        needed = _needed_inputs(node)
        if family_of(node) in LAYOUT_QUERIES:
            needed = node.all_input_nodes
        if any(root_of(used) in self._computed for used in needed):
            self._close_subgraph()
        self._place(node, lambda used: self._on_host(used) if used in needed else self._host.allocate(_example(used)))

    def _place(self, node: fx.Node, argument: Callable[[fx.Node], Any] | None = None) -> None:
        placed = self._placed[node] = self._host.graph.node_copy(node, argument or self._on_host)
        self._host.add_sources(placed, _example(node))

    def _on_host(self, node: fx.Node) -> Any:
        if node not in self._placed:
            example = _example(node)
            if isinstance(example, SYMBOLIC):
                return self._host.evaluate(example.node.expr)
            if isinstance(example, int | float):
                return example
            if _is_allocation(node):
                self._placed[node] = self._host.allocate(example)
            elif node.target is region_of:
                shift = example.storage_offset() - _example(node.args[0]).storage_offset()
                layout = [self._host.numbers(x) for x in (example.shape, example.stride())]
                argument = self._on_host(node.args[0])
                self._placed[node] = self._host.call(region_of, argument, *layout, *self._host.numbers([shift]))
            else:
                self._place(node)
        return self._placed[node]

    def _close_subgraph(self) -> None:
        with self._subgraph.graph:
            for node, result in self._computed.items():
                if self._last_use.get(node, -1) >= self._position:
                    argument = self._updated.get(node)
                    self._placed[node] = argument or map_leaves(lambda x: x and self._subgraph.write(x), result)
                    self._known_layout.add(node)
            if (captured := self._subgraph.finish()) is not None:
                self.graphs.append(captured)
        self._open_subgraph()
