"""Conditions that a call must meet: proved, guarded, or else checked as the graph runs.

`error` makes the exception that NumPy or Python raises, from the `details`. Without one, a failure means `Rerun`,
and a string in its place gives the reason.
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
    """Without `guard`, one graph serves the calls that fail as well."""
    if not sizes.at_least(a, b, guard):
        require(Value.of_size(a) >= Value.of_size(b), error, *details)


def require_equal(a: Size, b: Size, error: Error = None, *details: Size) -> None:
    """Sizes that are known to differ raise here and now, since no op could take them."""
    equal = sizes.decide_equal(a, b)
    if equal is None:
        require(Value.of_size(a).eq(Value.of_size(b)), error, *details)
    elif not equal:
        raise error(*map(sizes.estimate, details)) if callable(error) else ValueError("sizes do not match")


def _has_size_one(size: Size) -> bool:
    return size == 1 or (sizes.hint(size) == 1 and bool(sizes.decide_equal(size, 1)))


def stretches(size: Size, target: Size) -> bool:
    """Whether an axis of `size` is repeated to broadcast to `target`. Otherwise the two are equal."""
    if size == target:
        return False
    if size == 1 or (sizes.hint(size - target) != 0 and _has_size_one(size)):
        return True
    if sizes.hint(size) is None and sizes.decide_equal(size, target, guard=False) is False:
        require_equal(size, 1)
        return True
    # A size that only the running graph knows is taken to be equal; if it is 1 after all, Python takes over.
    require_equal(size, target)
    return False


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """NumPy's broadcast shape. `Array.broadcast_to` then checks each operand against it."""
    rank = max(map(len, shapes), default=0)
    result = []
    for axis in range(-rank, 0):
        candidates = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        # Sizes that are 1 in this call yield to the others, and the best known size speaks for the rest.
        candidates.sort(key=lambda n: (sizes.hint(n) == 1, not isinstance(n, int), sizes.hint(n) is None))
        result.append(candidates[0] if candidates else 1)
    return tuple(result)
