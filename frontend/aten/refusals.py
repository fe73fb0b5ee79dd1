"""Finds calls that ATen refuses although their fake kernel took them, such as `argmax` of a mask.

Fake kernels leave out many checks of dtypes, sizes and numbers. Instead of restating those, this runs the real kernel
on small tensors.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from ..warning_filters import on_this_thread
from .symbols import SYMBOLIC
from .translation import is_translatable, is_view, map_leaves

# These kernels trust their callers inside torch, so they must not see made-up arguments.
_UNCHECKED = ("backward", "attention", "as_strided", "_reshape_alias", "_unsafe", "pack_mm", "grouped_mm")
_CPU = torch.device("cpu")
_verdicts: dict[str, bool] = {}


@dataclass(frozen=True)
class _Operand:
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def is_refused(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether ATen raises an error for these fake arguments, whatever their elements are."""
    if not _can_be_tried(op):
        return False
    named = dict(zip((parameter.name for parameter in op._schema.arguments), args, strict=False), **kwargs)
    leaves = tree_leaves(map_leaves(lambda x: x, named))
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    numbers = [*leaves, *(size for x in tensors for size in x.shape)]
    if not tensors or any(x.layout != torch.strided or x.device.type not in ("cpu", "cuda") for x in tensors):
        return False
    if any(isinstance(x, SYMBOLIC) and x.node.hint is None for x in numbers):
        return False
    actual = map_leaves(_concrete, named)
    # Shrinking can itself cause an error, so one is confirmed at the actual sizes, on the actual device.
    return _always_raises(op, _shrunk(op, actual)) and _always_raises(op, actual)


def _can_be_tried(op: OpOverload) -> bool:
    if not is_translatable(op) or op.namespace != "aten" or is_view(op) or torch.Tag.view_copy in op.tags:
        return False
    is_unchecked = any(word in op.name() for word in _UNCHECKED)
    return not is_unchecked and torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU")


def _concrete(leaf: object) -> Any:
    if isinstance(leaf, torch.Tensor):
        return _Operand(tuple(map(_concrete, leaf.shape)), leaf.dtype, leaf.device)
    return leaf.node.pytype(leaf.node.hint) if isinstance(leaf, SYMBOLIC) else leaf


def _shrunk(op: OpOverload, named: dict[str, Any]) -> dict[str, Any]:
    """The arguments on the CPU, with the sizes above 1 renumbered from 2. That keeps how any two of them compare."""
    holds_sizes = {each.name for each in op._schema.arguments if "SymInt" in str(each.real_type)}

    def resized(resize: Callable[[int], int]) -> dict[str, Any]:
        def leaf(x: object, is_size: bool) -> object:
            if isinstance(x, _Operand):
                return replace(x, shape=tuple(map(resize, x.shape)), device=_CPU)
            if isinstance(x, list):
                return [leaf(item, is_size) for item in x]
            return resize(x) if is_size and isinstance(x, int) else _CPU if isinstance(x, torch.device) else x

        return {name: leaf(x, name in holds_sizes) for name, x in named.items()}

    found: list[int] = []

    def collect(size: int) -> int:
        found.append(size)
        return size

    resized(collect)
    small = {size: rank for rank, size in enumerate(sorted({size for size in found if size > 1}), 2)}
    return resized(lambda size: small.get(size, size))


def _always_raises(op: OpOverload, named: dict[str, Any]) -> bool:
    """An error that zeros and ones both give is taken not to depend on the elements."""
    if (key := f"{op}{named}") not in _verdicts:
        error = _error(op, named, 0)
        _verdicts[key] = error is not None and error == _error(op, named, 1)
    return _verdicts[key]


def _error(op: OpOverload, named: dict[str, Any], element: int) -> str | None:
    def filled(x: object) -> object:
        return torch.full(x.shape, element, dtype=x.dtype, device=x.device) if isinstance(x, _Operand) else x

    with _disable_current_modes(), no_python_dispatcher(), torch._C._DisableAutocast(), on_this_thread("ignore"):
        try:
            op(**map_leaves(filled, named))
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            return str(error)
    return None
