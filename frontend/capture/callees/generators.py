"""Random generators that the function makes, and draws from those of Python's `random`."""

import functools
import random
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...numpy_ops.random import python_draws
from ...tracing.number import python_type
from ..boundary import constants
from ..boundary.guards import ExternalValue
from ..control import loop_policy
from ..exceptions import refuse
from ..values import Instance, Symbolic

if TYPE_CHECKING:
    from ..context import Context


def is_constructor(function: object) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and (function is module.default_rng or function is module.RandomState)


def construct(cx: "Context", constructor: Any, seed: Symbolic = None) -> Symbolic:
    """Making a generator has no effect, so it is done before the graph runs, and the generator is then an input."""
    source = cx.source_of(seed)
    if source is None and (python_type(seed) is not int or type(seed) is int):
        source = ExternalValue.constant(constants.constant(cx, seed), "the seed")
    is_plain = source is not None and (source.value is None or (type(source.value) is int and source.value >= 0))
    if source is None or not is_plain or cx.in_traced_loop or not cx.graph.takes_fallbacks:
        refuse(f"this call of {constructor.__name__}")
    # A callable of its own keeps this generator apart from others with the same seed.
    return cx.force(source.through(functools.partial(constructor), "a new generator"))


def is_python_draw(receiver: Symbolic, name: str) -> bool:
    is_generator = type(receiver) is Instance and receiver.cls is random.Random and receiver.source is not None
    return is_generator and name in ("random", "getrandbits")


def python_draw(cx: "Context", receiver: Any, name: str, args: Sequence[Symbolic]) -> Symbolic:
    """Outside a loop, a graph break costs less."""
    for frame in cx.frames:
        loop_policy.trace_if_evaluated(cx, frame)
    if not cx.regions:
        refuse(f"a call of random.{name}")
    cx.guards.typed(receiver.source)
    return cx.trace(getattr(python_draws, name), cx.handle(receiver.source), *map(cx.force, args))
