"""Values whose type depends on the path that the graph took, such as a `0.0` that may have become an `np.float64`."""

import enum
import types
from collections.abc import Callable, Sequence
from typing import Any

from ...passes.analysis.polynomial import Size
from . import checks
from .exceptions import Unsupported
from .number import python_type, relation
from .recorder import current
from .traced import Traced, leaves, map_leaves


class _Marker(enum.Enum):
    UNBOUND = "the value of a variable that has not been assigned"
    UNUSED = "a value that is never read on this path, so merging it with another value gives that value"


UNBOUND, UNUSED = _Marker


class Either(Traced):
    """The value `cases[tag]`. No case is an `Either`, and no two cases have the same type."""

    __slots__ = ("cases", "tag")

    def __init__(self, tag: Size, cases: Sequence[Any]) -> None:
        self.tag = tag
        self.cases = tuple(cases)

    def map(self, function: Callable[[Any], Any]) -> Any:
        """Trace `function` for each case, and merge the results. A case for which it raises is left to Python."""
        outcomes: list[Any] = []
        errors: list[Exception] = []

        def trace_case(number: int) -> list[Any] | None:
            try:
                outcome = function(self.cases[number])
            except Unsupported as error:
                # A None that reaches arithmetic is nearly always an error path, and not worth the whole graph.
                if type(error) is not Unsupported or self.cases[number] is not None:
                    raise
                errors.append(error)
                checks.require(False, "a variable is None here")
                return None
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                errors.append(error)
                checks.require(False, f"this raises {type(error).__name__} for one of the types that a variable has")
                return None
            outcomes.append(outcome)
            if map_leaves(lambda _: 0, outcome) != map_leaves(lambda _: 0, outcomes[0]):
                raise Unsupported("the form of a result depends on a type that is known only at run time")
            return leaves(outcome)

        def trace_from(number: int) -> list[Any] | None:
            if number == len(self.cases) - 1:
                return trace_case(number)
            chosen = relation("==", self.tag - number)
            return current().branch(chosen, lambda: trace_case(number), lambda: trace_from(number + 1))

        if (merged := trace_from(0)) is None:
            raise errors[0]
        remaining = iter(merged)
        return map_leaves(lambda _: next(remaining), outcomes[0])

    def truth(self, guard: bool = True) -> Any:
        return self.map(lambda case: truth(case, guard))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not any(callable(getattr(python_type(case), name, None)) for case in self.cases):
            return self.map(lambda case: getattr(case, name))

        def method(case: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(case, name)(*args, **kwargs)

        return types.MethodType(lambda *args, **kwargs: for_each_case(method, args, kwargs), self)

    def __bool__(self) -> bool:
        return bool(self.truth())

    def __index__(self) -> int:
        raise Unsupported("a number that is known only at run time is needed as a constant")


def truth(value: Any, guard: bool = True) -> Any:
    """`bool(value)`, as a real or a traced `bool`."""
    return value.truth(guard) if isinstance(value, Traced) else bool(value)  # type: ignore[attr-defined]


def for_each_case(function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    """Call `function` with every `Either` among the arguments replaced by each of its cases in turn."""
    arguments = (tuple(args), dict(kwargs))
    either = next((leaf for leaf in leaves(arguments) if isinstance(leaf, Either)), None)
    if either is None:
        return function(*args, **kwargs)

    def with_case(case: Any) -> Any:
        return for_each_case(function, *map_leaves(lambda leaf: case if leaf is either else leaf, arguments))

    return either.map(with_case)


def bound(value: Any) -> Any:
    """`value` without its unbound case. If that case occurs at run time, Python takes over."""
    if not isinstance(value, Either) or not any(case is UNBOUND for case in value.cases):
        return value
    return value.map(_require_bound)


def _require_bound(case: Any) -> Any:
    if case is UNBOUND:
        raise LookupError("unbound variable")
    return case
