"""Translates one ATen operator to `sw` ops, by its rule or else through torch's decomposition of it.

Dtypes and shapes are never inferred here. They come from the fake tensors that torch traced with.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from ...dialects import ArrayType
from ..tracing import Site, Unsupported
from ..tracing.value import Value
from .dtypes import element_of, require_plain, widened
from .ops import Call, Layout, Rule, find_precondition, find_rule
from .ops.operands import fitted
from .symbols import SYMBOLIC, Symbols

aten = torch.ops.aten

# Rules do not receive these keyword arguments, because the result's fake tensor already reflects them.
_IGNORED_KEYWORDS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
# Some decompositions call their own operator on simpler arguments, and a few on the same ones.
_MAX_DECOMPOSITION_DEPTH = 10
_FRAME = re.compile(r'File "([^"]*)", line (\d+), in (.*)')
_TORCH_FOLDER = str(Path(torch.__file__).parent) + "/"


@dataclass(frozen=True, eq=False)
class Bound:
    """A fake tensor paired with the `Value` of its elements.

    For a view, `base` is the computed tensor that it aliases, or None if it aliases an input. `is_result` marks a
    computed tensor that is not a view.
    """

    example: torch.Tensor
    value: Value
    base: "Bound | None" = None
    is_result: bool = False

    @property
    def owner(self) -> "Bound | None":
        return self if self.is_result else self.base


def is_view(target: Any) -> bool:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return False
    return target.is_view or target is aten._unsafe_view.default


def family_of(node: torch.fx.Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def is_random(op: object) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def _is_decomposable(op: Any) -> bool:
    # A decomposition would draw different numbers from eager mode's for the same seed.
    return (op in decomposition_table or op._can_decompose()) and not is_random(op)


def is_translatable(op: object) -> bool:
    """Whether the operator can be translated for some arguments."""
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return False
    return any(find_rule(op.name(), is_complex) for is_complex in (False, True)) or _is_decomposable(op)


def require_translatable(op: object) -> None:
    if not is_translatable(op):
        raise Unsupported("it draws from torch's generator" if is_random(op) else "it has no rule")


def site_of(node: torch.fx.Node) -> Site:
    return _last_frame(node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=1024)
def _last_frame(trace: str) -> Site:
    frames = [Site(file, int(line), name) for file, line, name in _FRAME.findall(trace)]
    outside_torch = [frame for frame in frames if not frame.filename.startswith(_TORCH_FOLDER)]
    return (outside_torch or frames or [Site("<unknown>", 1, "forward")])[-1]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Map over nested containers. Every sequence becomes a plain list, because FX has list types of its own."""
    if isinstance(tree, tuple | list):
        return [map_leaves(function, item) for item in tree]
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return function(tree)


def _example_of(leaf: Any) -> Any:
    return leaf.example if isinstance(leaf, Bound) else leaf


def _is_complex(leaf: Any) -> bool:
    return isinstance(leaf, complex) or (isinstance(leaf, torch.Tensor) and leaf.is_complex())


class Translator:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self._depth = 0

    def apply(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        """Translate a call of `op`, whose fake result is `result`. Tensors are passed and returned as `Bound`."""
        require_translatable(op)
        several = isinstance(result, tuple | list)
        examples = list(result) if several else [result]
        rule = find_rule(
            op.name(), any(map(_is_complex, tree_leaves([map_leaves(_example_of, [args, kwargs]), result])))
        )
        # A rule may leave out the sizes among its results, which the host knows.
        has_sizes = several and rule is not None
        types = [None if has_sizes and isinstance(x, int | torch.SymInt) else self.type_of(x) for x in examples]
        if (precondition := find_precondition(op.name())) is not None:
            self._run(precondition, args, kwargs, types)
        try:
            values = self._run(rule, args, kwargs, types)
        except Unsupported:
            if not _is_decomposable(op) or self._depth == _MAX_DECOMPOSITION_DEPTH or not any(types):
                raise
            decomposition = decomposition_table.get(op, op.decompose)
            values = self.decomposed(decomposition, args, kwargs, next(x for x in examples if x is not None))
        values = values if several else [values]
        base = args[0].owner if (viewing := is_view(op) and isinstance(args[0], Bound)) else None
        results = [
            type_ and Bound(example, fitted(value.cast(type_.dtype), type_.shape), base, not viewing)
            for example, type_, value in zip(examples, types, values, strict=True)
        ]
        return results if several else results[0]

    def type_of(self, example: Any) -> ArrayType | None:
        if example is None:
            return None
        if not isinstance(example, torch.Tensor):
            raise Unsupported("its result is not a tensor")
        require_plain(example, is_in_memory=False)
        return ArrayType(self.symbols.shape(example), element_of(example.dtype))

    def _layout_of(self, example: torch.Tensor) -> Layout:
        return Layout(self.symbols.steps(example.stride()), self.symbols.size(example.storage_offset()))

    def _run(self, rule: Rule | None, args: Sequence[Any], kwargs: Mapping[str, Any], types: list[Any]) -> Any:
        if rule is None:
            raise Unsupported("it has no rule")

        def operand(leaf: Any) -> Any:
            if isinstance(leaf, Bound):
                return leaf.value.cast(widened(leaf.value.dtype)) if rule.widens else leaf.value
            return self.symbols.number(leaf) if isinstance(leaf, SYMBOLIC) else leaf

        def memory() -> tuple[Value, Layout, Layout]:
            if (owner := args[0].owner) is None or owner.example.is_complex():
                raise Unsupported("it addresses the memory around an input, or that of a complex tensor")
            return operand(owner), self._layout_of(owner.example), self._layout_of(args[0].example)

        if rule.widens:
            types = [type_ and ArrayType(type_.shape, widened(type_.dtype)) for type_ in types]
        call = Call(types, map_leaves(_example_of, args), memory)
        wanted = {name: value for name, value in kwargs.items() if name not in _IGNORED_KEYWORDS}
        return rule.function(call, *map_leaves(operand, args), **map_leaves(operand, wanted))

    def decomposed(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        """The `Value`s that `function` of fake tensors returns. `result` is the fake tensor of one of them."""
        mode = _Decomposition(self)
        fake_args, fake_kwargs = map_leaves(mode.admit, [args, kwargs])
        self._depth += 1
        try:
            with result.fake_mode, enable_python_dispatcher(), torch.no_grad(), mode:
                outcome = function(*fake_args, **fake_kwargs)
        except (RuntimeError, TypeError, ValueError, AssertionError, IndexError) as error:
            # torch has already traced the operator on these arguments, so the fault is the decomposition's.
            raise Unsupported("its decomposition does not take these arguments") from error
        finally:
            self._depth -= 1
        if outcome is NotImplemented:
            raise Unsupported("its decomposition does not take these arguments")
        return map_leaves(lambda leaf: leaf if leaf is None else mode.bound(leaf).value, outcome)


class _Decomposition(TorchDispatchMode):
    """Translates each operator that a decomposition calls on fake tensors."""

    def __init__(self, translator: Translator) -> None:
        super().__init__()
        self._translator = translator
        self._known: dict[int, Bound] = {}
        self._made: list[torch.Tensor] = []

    def admit(self, leaf: Any) -> Any:
        if isinstance(leaf, Bound):
            self._known[id(leaf.example)] = leaf
        return _example_of(leaf)

    def bound(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if id(leaf) in self._known:
            return self._known[id(leaf)]
        if isinstance(leaf, FakeTensor):
            raise Unsupported("a decomposition made a tensor by itself")
        with _disable_current_modes():
            return Bound(leaf, constant_value(leaf))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if op.namespace == "prim" or op.__name__.startswith(("sym_", "is_")):
            return result
        bound_args, bound_kwargs = map_leaves(self.bound, [args, kwargs])
        try:
            pure = self._out_of_place(op, bound_args[0]) if op._schema.is_mutable else op
            results = self._translator.apply(pure, bound_args, bound_kwargs, result)
        except Unsupported as refusal:
            if refusal.reason.startswith("it needs"):
                raise
            raise Unsupported(f"it needs {op}, and {refusal.reason}") from None
        self._made += [leaf for leaf in tree_leaves(map_leaves(self.admit, results)) if leaf is not None]
        return result

    def _out_of_place(self, op: Any, target: Bound) -> Any:
        """The functional variant of an in-place `op`, or None unless `target` is a temporary with no views."""
        is_private = any(made is target.example for made in self._made) and target.is_result
        name, _, overload = op.__name__.partition(".")
        pure = getattr(getattr(aten, name.removesuffix("_"), None), overload, None)
        if not is_private or not name.endswith("_") or any(bound.base is target for bound in self._known.values()):
            return None
        return pure


def constant_value(tensor: torch.Tensor) -> Value:
    """A real tensor's elements, as a constant of the graph."""
    require_plain(tensor)
    dtype = element_of(tensor.dtype)
    return Value.constant(tensor.tolist(), widened(dtype)).reshape(tuple(tensor.shape)).cast(dtype)
