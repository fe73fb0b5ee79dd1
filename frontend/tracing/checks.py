"""Conditions that a call must meet: proved, guarded, or else checked as the graph runs.

`error(*details)` makes the exception that NumPy or Python would raise. If `error` is None or a string, a failure takes
a side exit instead, with the string as its reason.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ...passes.analysis.polynomial import Size
from . import sizes
from .recorder import current
from .value import Shape, Value

Error: TypeAlias = Callable[..., BaseException] | str | None


def require(condition: Value | bool, error: Error = None, *details: Size) -> None:
    if condition is not True:
        value = condition if isinstance(condition, Value) else Value.constant(False)
        current().check(value.parts[0], error, *map(sizes.materialise, details))


def require_at_least(a: Size, b: Size, error: Error = None, *details: Size, guard: bool = True) -> None:
    """Require `a >= b`. Without `guard`, the same graph also serves the calls for which this fails."""
    if not sizes.at_least(a, b, guard):
        require(Value.of_size(a) >= Value.of_size(b), error, *details)


def require_equal(a: Size, b: Size, error: Error = None, *details: Size) -> None:
    """Require `a == b`. Sizes that are known to differ raise during capture, since no op could accept them."""
    equal = sizes.decide_equal(a, b)
    if equal is None:
        require(Value.of_size(a).eq(Value.of_size(b)), error, *details)
    elif not equal:
        raise error(*map(sizes.estimate, details)) if callable(error) else ValueError("sizes do not match")


def _has_size_one(size: Size) -> bool:
    return size == 1 or (sizes.hint(size) == 1 and bool(sizes.decide_equal(size, 1)))


def is_broadcast_axis(size: Size, target: Size) -> bool:
    """Whether an axis of `size` is repeated to broadcast to `target`. Otherwise the two are equal."""
    if size == target:
        return False
    if size == 1 or (sizes.hint(size - target) != 0 and _has_size_one(size)):
        return True
    if sizes.hint(size) is None and sizes.decide_equal(size, target, guard=False) is False:
        require_equal(size, 1)
        return True
    # A size known only at run time is assumed to equal the target. If it turns out to be 1, Python takes over.
    require_equal(size, target)
    return False


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """NumPy's broadcast shape. `Array.broadcast_to` then checks each operand against it."""
    rank = max(map(len, shapes), default=0)
    result = []
    for axis in range(-rank, 0):
        candidates = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        # Prefer a size that is not 1 in this call, then a constant, then one that follows from the inputs.
        candidates.sort(key=lambda n: (sizes.hint(n) == 1, not isinstance(n, int), sizes.hint(n) is None))
        result.append(candidates[0] if candidates else 1)
    return tuple(result)
