"""The transforms that this thread is inside, whether it is capturing or running plain Python."""

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple


class Transform(NamedTuple):
    """`kind` is "vmap" or "grad". The outermost transform has `level` 1."""

    kind: str
    level: int


class _Stack(threading.local):
    transforms: tuple[Transform, ...] = ()


_stack = _Stack()


def active() -> tuple[Transform, ...]:
    """From the outermost to the innermost."""
    return _stack.transforms


def current_transform() -> Transform | None:
    """The innermost active transform, with `.kind` and `.level`, or None."""
    transforms = active()
    return transforms[-1] if transforms else None


@contextlib.contextmanager
def inside(kind: str) -> Iterator[Transform]:
    outer = active()
    _stack.transforms = (*outer, Transform(kind, len(outer) + 1))
    try:
        yield _stack.transforms[-1]
    finally:
        _stack.transforms = outer
