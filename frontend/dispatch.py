"""Dispatch keys: the layers that handle an operation on an array, from the transforms down to the backend."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from . import transform_stack, tree
from .device_array import is_on_device
from .tensor import Tensor

# From the lowest priority to the highest.
KEYS = ("CPU", "CUDA", "Subclass", "Grad", "Vmap")


def _bit(key: str) -> int:
    if key not in KEYS:
        raise ValueError(f"unknown dispatch key {key!r}: the keys are {', '.join(KEYS)}")
    return 1 << KEYS.index(key)


class KeySet:
    """An immutable set of the named keys. There is one object for each set, so equal sets are identical."""

    __slots__ = ("_bits",)
    _bits: int

    def __new__(cls, *keys: str) -> "KeySet":
        return _SETS[sum(set(map(_bit, keys)))]

    def has(self, key: str) -> bool:
        return bool(self._bits & _bit(key))

    def highest(self) -> str | None:
        """The key with the highest priority, which handles an operation first."""
        return KEYS[self._bits.bit_length() - 1] if self._bits else None

    def __or__(self, other: "KeySet") -> "KeySet":
        return _SETS[self._bits | other._bits] if type(other) is KeySet else NotImplemented

    def __and__(self, other: "KeySet") -> "KeySet":
        return _SETS[self._bits & other._bits] if type(other) is KeySet else NotImplemented

    def __sub__(self, other: "KeySet") -> "KeySet":
        return _SETS[self._bits & ~other._bits] if type(other) is KeySet else NotImplemented

    def __bool__(self) -> bool:
        return bool(self._bits)

    def __iter__(self) -> Iterator[str]:
        return filter(self.has, KEYS)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("a KeySet cannot be changed")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a KeySet cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return KeySet, tuple(self)

    def __repr__(self) -> str:
        return f"KeySet({', '.join(map(repr, self))})"


def _new_set(bits: int) -> KeySet:
    made = object.__new__(KeySet)
    object.__setattr__(made, "_bits", bits)
    return made


_SETS = tuple(map(_new_set, range(2 ** len(KEYS))))

DEVICES, TRANSFORMS = KeySet("CPU", "CUDA"), KeySet("Grad", "Vmap")


# Capture inlines the functions below.


def included_keys() -> KeySet:
    """The keys of the active transforms, which are added to those of every array."""
    return KeySet(*[transform.kind.capitalize() for transform in transform_stack.active()])


def excluded_keys() -> KeySet:
    """The keys of the outer transforms, which are held back until the innermost transform's rules have applied."""
    innermost = transform_stack.current_transform()
    return KeySet() if innermost is None else included_keys() - KeySet(innermost.kind.capitalize())


def dispatch_keys(x: Any) -> KeySet:
    """The key of `x`'s device, "Subclass" if it is of a subclass of `Tensor` or `ndarray`, and the included keys."""
    return own_keys(x) | included_keys()


def own_keys(x: Any) -> KeySet:
    if isinstance(x, np.ndarray):
        return KeySet("CPU") if type(x) is np.ndarray else KeySet("CPU", "Subclass")
    if isinstance(x, (np.generic, int, float, complex)):
        return KeySet("CPU")
    if not isinstance(x, Tensor) and is_on_device(x):
        return KeySet("CUDA")
    if not isinstance(x, Tensor):
        raise TypeError(f"dispatch_keys takes an array, a number or a Tensor, not {type(x).__name__}")
    keys = KeySet() if type(x) is Tensor else KeySet("Subclass")
    if type(x) not in tree.NODES:
        return keys | KeySet("CPU" if x.device == "cpu" else "CUDA")
    for child in tree.NODES[type(x)].flatten(x)[0]:
        for leaf in [child] if isinstance(child, Tensor) else tree.flatten(child)[0]:
            if isinstance(leaf, (np.ndarray, np.generic, Tensor)):
                keys |= own_keys(leaf)
    return keys
