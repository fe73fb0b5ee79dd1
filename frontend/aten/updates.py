"""Turns the writes to a graph's arguments back into writes in place, so that each costs only what it touches.

AOTAutograd makes each write a modified copy of the whole argument, and copies the last one back. That copy is skipped
if the graph returns the argument itself. Here each `write` node gives a new *version* of the argument, in the same
memory, and a *region* is a fake tensor that views the argument's.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput, PlainAOTOutput
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ..tracing.layout import inverse
from .pickling import remade_on_load
from .symbols import expression_of
from .translation import family_of, is_view

aten = torch.ops.aten

# For each operator that puts a changed view back into its base: the operator that takes that view.
_VIEW_OF_SCATTER = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
    aten.as_strided_scatter.default: aten.as_strided.default,
}
_ACCUMULATING = {aten.index_add, aten.scatter_add}
_BY_INDEX = {aten.index_put, aten.index_copy, aten.index_fill, aten.scatter, *_ACCUMULATING}
_PARTIAL = {*_BY_INDEX, aten.index_reduce, aten.scatter_reduce, aten.put, aten.embedding_renorm}
_PARTIAL |= {aten.masked_fill, aten.masked_scatter}
_RESHAPES = {aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze, aten.alias, aten.detach, aten.clone}
_ASSIGNMENTS = {"setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor"}
_ASSIGNMENTS |= {"ilshift", "irshift"}
LAYOUT_QUERIES = {aten.sym_size, aten.sym_stride, aten.sym_numel, aten._assert_tensor_metadata}


def region_of(argument: torch.Tensor, shape: Sequence[int], strides: Sequence[int], shift: int) -> torch.Tensor:
    """As a node it has only the first parameter. The others come from its fake tensor."""
    return argument.as_strided(shape, strides, argument.storage_offset() + shift)


def write(target: torch.Tensor, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Store `op(target, *args, **kwargs)` in `target`. As a node it stands for the whole argument afterwards."""
    in_place(op)(target, args, kwargs)


@remade_on_load
def in_place(op: OpOverload) -> Callable[[torch.Tensor, Sequence[Any], Mapping[str, Any]], None]:
    """ATen's in-place form of a functional operator."""
    view = _VIEW_OF_SCATTER.get(op)
    mutating = (
        aten.copy_.default if view else getattr(getattr(aten, f"{op.overloadpacket.__name__}_"), op._overloadname)
    )

    def run(target: torch.Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if view:
            mutating(view(target, *args[1:], **kwargs), args[0])
        else:
            mutating(target, *args, **kwargs)

    return run


def has_rule_in_place(target: torch.Tensor, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether the rule for a `write` stores exactly the elements that eager mode does.

    The dialect has no masked store, and the rules that combine 16-bit floats widen the whole tensor. A complex
    tensor may be a lazy conjugate.
    """
    family = op.overloadpacket
    if target.is_complex():
        return False
    if family is aten.index_put and any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[0]):
        return False
    combines = family in _ACCUMULATING or "reduce" in kwargs or (family is aten.index_put and any(args[2:]))
    if combines and target.dtype in (torch.float16, torch.bfloat16):
        return False
    return family in (*_BY_INDEX, aten.copy, aten.slice_scatter, aten.select_scatter)


def written_inputs(graph: fx.Graph) -> dict[fx.Node, fx.Node]:
    """Each input that changes, with the node of its last value."""
    inputs, output = {node.meta.get("desc"): node for node in graph.find_nodes(op="placeholder")}, graph.output_node()
    results = zip(output.meta["desc"], output.args[0], strict=False) if "desc" in output.meta else ()
    written = ((desc.mutated_input, node) for desc, node in results if isinstance(desc, InputMutationAOTOutput))
    return {inputs[desc]: node for desc, node in written if desc in inputs}


def write_in_place(graph: fx.Graph, guard_overlaps: Callable[[set[int | None], set[int | None]], None]) -> None:
    """Rewrite a forward graph so that it writes to its arguments where and when eager mode does."""
    written = [argument for argument in written_inputs(graph) if argument.meta["val"].layout == torch.strided]
    # After `set_` or `resize_`, an argument's last value does not belong in its old memory.
    if not written or any(each.mutates_metadata for each in torch._guards.TracingContext.get().fw_metadata.input_info):
        return
    static = [argument for argument in written if isinstance(argument.meta["val"].storage_offset(), int)]
    guard_overlaps({*map(_position, written)}, {*map(_position, static)})
    output = graph.output_node()
    descs = output.meta["desc"]
    places = {desc.mutated_input: k for k, desc in enumerate(descs) if isinstance(desc, InputMutationAOTOutput)}
    rewriters = [_Rewriter(argument) for argument in written]
    for argument, rewriter in zip(written, rewriters, strict=True):
        place = places[argument.meta["desc"]]
        rewriter.store(output.args[0][place], argument.meta["val"], output)
        output.update_arg(0, tuple(rewriter.versions[-1] if k == place else x for k, x in enumerate(output.args[0])))
    graph.eliminate_dead_code()
    for rewriter in rewriters:
        for version, following in zip(rewriter.versions, rewriter.versions[1:], strict=False):
            _copy_for_later_readers(version, following)
    # Autograd would refuse a tensor saved for the backward pass that shares the changed argument's version counter.
    aliases = {alias for rewriter in rewriters for alias in _with_views(rewriter.versions[-1], output)}
    results = [
        _copy(node, output)
        if node in aliases and not isinstance(desc, InputMutationAOTOutput | PlainAOTOutput)
        else node
        for desc, node in zip(descs, output.args[0], strict=True)
    ]
    output.update_arg(0, tuple(results))


def _position(argument: fx.Node) -> int | None:
    """The position in Dynamo's graph of this argument, or of one of the overlapping arguments that it stands for."""
    desc = argument.meta["desc"]
    return getattr(getattr(desc, "base_of", desc), "idx", None)


class _Step(NamedTuple):
    """`node` is to be held in `region` by the time `consumer` runs."""

    node: fx.Node
    region: torch.Tensor
    consumer: fx.Node


class _Rewriter:
    def __init__(self, argument: fx.Node) -> None:
        self.versions, self._whole = [argument], argument.meta["val"]
        self._start = argument.graph.find_nodes(op="placeholder")[-1]

    def store(self, node: fx.Node, region: torch.Tensor, consumer: fx.Node) -> None:
        """Emit the writes that leave `node` in `region`, following its first operands back to what is already there."""
        steps: list[_Step] = []
        rewrites: list[Callable[[_Step], None]] = []
        while not _is_same_view(self._as_view(node), region, guard=True):
            steps.append(_Step(node, region, consumer))
            rewrite, earlier = self._classify(node, region)
            # A value that is overwritten before anything can fail need not be stored.
            is_overwritten = rewrite == self._whole_write and rewrites[-1:] in ([rewrite], [self._skip])
            is_unseen = is_overwritten and (not _was_in_place(node) or _nothing_fails_between(node, consumer))
            rewrites.append(self._skip if is_unseen else rewrite)
            if earlier is None:
                break
            node, region, consumer = node.args[0], earlier, node
        for step, rewrite in zip(reversed(steps), reversed(rewrites), strict=True):
            rewrite(step)

    def _classify(self, node: fx.Node, region: torch.Tensor) -> tuple[Callable[[_Step], None], torch.Tensor | None]:
        """How to store `node`, and the region that must first hold its first operand, if one must."""
        first = _example(node.args[0]) if node.args else None
        if not isinstance(first, torch.Tensor) or first.dtype != region.dtype:
            return self._whole_write, None
        if (earlier := _before_rearranging(node, region)) is not None:
            return self._replace, earlier
        if is_view(node.target) or not _is_same_shape(first, region, guard=True):
            return self._whole_write, None
        if node.target in _VIEW_OF_SCATTER:
            return self._view_write, region
        if family_of(node) in _PARTIAL:
            return self._partial_write, region
        return self._whole_write, region if _was_in_place(node) else None

    def _as_view(self, node: fx.Node) -> Any:
        """The region that `node` is, or None unless it views the latest version."""
        if node is self.versions[-1]:
            return self._whole
        if not is_alias(node) or (base := self._as_view(node.args[0])) is None:
            return None
        if node.target is operator.getitem:
            return base[node.args[1]]
        return _example(node) if node.target is region_of else _viewed(base, node.target, node.args[1:], node.kwargs)

    def _skip(self, step: _Step) -> None:
        pass

    def _whole_write(self, step: _Step) -> None:
        if _was_in_place(step.node):
            self._write(step, step.node, aten.copy.default, (step.node,), {})
            self._replace(step)
        else:
            self._write(step, step.consumer.prev, aten.copy.default, (step.node,), {})

    def _partial_write(self, step: _Step) -> None:
        self._write(step, step.node, step.node.target, step.node.args[1:], step.node.kwargs)
        self._replace(step)

    def _view_write(self, step: _Step) -> None:
        node = step.node
        inner = _viewed(step.region, _VIEW_OF_SCATTER[node.target], node.args[2:], node.kwargs)
        if inner is None or inner.dtype != _example(node.args[1]).dtype:
            self._partial_write(step)
        else:
            self.store(node.args[1], inner, node)
            self._replace(step)

    def _write(
        self, step: _Step, after: fx.Node, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        after = max(after, self.versions[-1], self._start)
        target = self._region(step.region, after)
        version = _insert(max(after, target), write, (target, op, tuple(args), dict(kwargs)), self._whole)
        version.meta["stack_trace"] = step.node.meta.get("stack_trace")
        self.versions.append(version)

    def _region(self, region: torch.Tensor, after: fx.Node) -> fx.Node:
        latest = self.versions[-1]
        return (
            latest if _is_same_view(region, self._whole, guard=False) else _insert(after, region_of, (latest,), region)
        )

    def _replace(self, step: _Step) -> None:
        """Make the later users of a node that has been stored read the argument."""
        after = max(step.node, self.versions[-1], self._start)
        step.node.replace_all_uses_with(self._region(step.region, after), lambda user: user > after)


def _example(node: object) -> Any:
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def _insert(after: fx.Node, target: Callable[..., Any], args: tuple[Any, ...], example: torch.Tensor) -> fx.Node:
    with after.graph.inserting_after(after):
        node = after.graph.call_function(target, args)
    node.meta["val"] = example
    return node


def _is_equal(a: int | torch.SymInt, b: int | torch.SymInt, guard: bool) -> bool:
    """With `guard`, sizes that are equal in this call count too, such as `n` and `2 * (n // 2)`."""
    if expression_of(a) == expression_of(b):
        return True
    hints = [n.node.hint if isinstance(n, torch.SymInt) else n for n in (a, b)]
    return guard and hints[0] is not None and hints[0] == hints[1] and bool(a == b)


def _is_same_shape(a: torch.Tensor, b: torch.Tensor, guard: bool) -> bool:
    return a.ndim == b.ndim and all(_is_equal(m, n, guard) for m, n in zip(a.shape, b.shape, strict=True))


def _is_same_view(a: torch.Tensor | None, b: torch.Tensor, guard: bool) -> bool:
    if a is None or (a.dtype, a.is_conj(), a.is_neg()) != (b.dtype, b.is_conj(), b.is_neg()):
        return False
    strides = [(s, t) for n, s, t in zip(a.shape, a.stride(), b.stride(), strict=False) if not _is_equal(n, 1, False)]
    places = [*strides, (a.storage_offset(), b.storage_offset())]
    return _is_same_shape(a, b, guard) and all(_is_equal(s, t, guard) for s, t in places)


def _viewed(region: torch.Tensor, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A view of `region`, or None if its strides allow none or its place depends on data."""
    args, kwargs = fx.map_arg((args, kwargs), _example)
    sizes = region.fake_mode.shape_env
    try:
        with region.fake_mode, torch.no_grad(), sizes.ignore_fresh_unbacked_symbols() if sizes else nullcontext():
            view = op(region, *args, **kwargs)
    except (RuntimeError, ValueError):
        return None
    return None if free_unbacked_symbols(view) else view


def _before_rearranging(node: fx.Node, region: torch.Tensor) -> torch.Tensor | None:
    """If `node` has exactly the elements of its operand: the view of `region` that has the operand's order."""
    if family_of(node) in _RESHAPES:
        return _viewed(region, aten.view.default, [list(_example(node.args[0]).shape)], {})
    if family_of(node) is aten.permute:
        return _viewed(region, node.target, [inverse([dim % region.ndim for dim in node.args[1]])], {})
    return _viewed(region, node.target, node.args[1:], {}) if family_of(node) in (aten.t, aten.transpose) else None


def _was_in_place(node: fx.Node) -> bool:
    """Whether the user's call that made `node` was an in-place one. Otherwise its first operand may be any tensor."""
    *_, (_, function) = node.meta.get("source_fn_stack") or [(None, "")]
    name = getattr(function, "__name__", str(function)).partition(".")[0]
    is_in_place = name.strip("_") in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))
    return is_in_place and not is_alias(node)


def _nothing_fails_between(first: fx.Node, last: fx.Node) -> bool:
    node = first.next
    while node is not last.next:
        is_arithmetic = torch.Tag.pointwise in getattr(node.target, "tags", ()) or family_of(node) is aten.copy
        is_float = isinstance(_example(node), torch.Tensor) and _example(node).is_floating_point()
        if not (is_arithmetic and is_float) and not is_alias(node) and node.target is not write:
            return False
        node = node.next
    return True


def is_alias(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return isinstance(node.args[0], fx.Node) and is_view(node.args[0].target)
    # A backward graph conjugates plain numbers too.
    return node.target is region_of or (is_view(node.target) and isinstance(node.args[0], fx.Node))


def _with_views(node: fx.Node, before: fx.Node) -> Iterator[fx.Node]:
    yield node
    for user in list(node.users):
        if is_alias(user) and user.args[0] is node and (user < before or user.target is operator.getitem):
            yield from _with_views(user, before)


def _copy(node: fx.Node, before: fx.Node) -> fx.Node:
    with _example(node).fake_mode, torch.no_grad():
        return _insert(before.prev, aten.clone.default, (node,), _example(node).clone())


def _copy_for_later_readers(version: fx.Node, following: fx.Node) -> None:
    """Copy what is still read of `version` after the `following` write, as for a backward pass."""
    for alias in list(_with_views(version, following)):
        late = {user for user in alias.users if user > following and family_of(user) not in LAYOUT_QUERIES}
        if late and isinstance(_example(alias), torch.Tensor):
            alias.replace_all_uses_with(_copy(alias, following), late.__contains__)
