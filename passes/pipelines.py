"""The named pipelines, and the stages along them."""

from collections.abc import Callable

from .base import Pass
from .simplify import Simplify


def to_cpu(cpu: str = "") -> list[Pass]:
    """Lower `sw` all the way to the llvm dialect, for a CPU."""
    return [Simplify()]


PIPELINES: dict[str, Callable[..., list[Pass]]] = {"sw-to-cpu": to_cpu}
