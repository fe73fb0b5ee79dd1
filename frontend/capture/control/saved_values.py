"""Splits what an activation holds across a recursive call into numbers, which go on the stack, and a fixed layout."""

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ....passes.analysis.polynomial import tick
from ...tracing import Array, Either, Number, Traced, checks, sizes
from ...tracing.array import to_size
from ...tracing.carried_values import COUNTER_BOUND, COUNTER_STEP
from ...tracing.exceptions import WIDE_INT
from ...tracing.number import integer
from ..boundary import constants
from ..boundary.guards import ExternalValue
from ..exceptions import refuse
from ..objects import dynamic_index, iterators, operators
from ..stored import lists, policy
from ..values import Instance, Method, Model, Range, Symbolic, is_a, is_tuple, items_of

if TYPE_CHECKING:
    from ..context import Context

# A kind of value, and then what is fixed about it and the layouts of its parts.
Layout: TypeAlias = tuple[Hashable, ...]


def bounded(cx: "Context", value: Symbolic, is_known: bool = False) -> Symbolic:
    """`value`, with an `int` known to be far from overflow, so that stepping it needs no side exit.

    As for a loop's counter, one that starts in the range cannot step out of it in any time that a program runs.
    """

    def of_case(case: Any) -> Any:
        if type(case) is not Number or case.python_type is not int:
            return case
        low, high = sizes.interval(case.polynomial)
        if not is_known and max(-low, high) > COUNTER_BOUND + COUNTER_STEP:
            checks.require_at_least(case.polynomial, -COUNTER_BOUND, WIDE_INT)
            checks.require_at_least(COUNTER_BOUND, case.polynomial, WIDE_INT)
        return integer(sizes.unknown(sizes.materialise(case.polynomial), -COUNTER_BOUND, COUNTER_BOUND))

    return (
        cx.trace(value.map, of_case)
        if type(value) is Either
        else cx.trace(of_case, value)
        if type(value) is Number
        else value
    )


class Saver:
    """Values from before its creation are the same in every activation."""

    def __init__(self, cx: "Context") -> None:
        self._cx, self._clock, self._moment = cx, cx.tick(), tick()
        self._fixed: dict[int, Any] = {}
        self._externals: dict[str, ExternalValue] = {}

    def flattened(self, values: Sequence[Symbolic]) -> tuple[Layout, tuple[Symbolic, ...]]:
        numbers: list[Symbolic] = []
        return self._layout(tuple(values), numbers), tuple(bounded(self._cx, number) for number in numbers)

    def restored(self, layout: Layout, numbers: Sequence[Symbolic]) -> list[Symbolic]:
        return [*self._value(layout, (bounded(self._cx, number, is_known=True) for number in numbers))]

    def _fix(self, value: object) -> int:
        self._fixed[id(value)] = value
        return id(value)

    def _layout(self, value: Any, numbers: list[Symbolic]) -> Layout:
        def parts(*values: Symbolic) -> list[Layout]:
            return [self._layout(each, numbers) for each in values]

        cx = self._cx
        if type(value) is ExternalValue:
            return "external", self._fix(self._externals.setdefault(value.key, value))
        if dynamic_index.is_number(value) or (type(value) is Either and all(map(dynamic_index.is_number, value.cases))):
            numbers.append(value)
            return ("number",)
        if is_tuple(value):
            return "tuple", type(value), *parts(*items_of(value))
        if type(value) is Array and value.born > self._moment > value.storage.born:
            steps = tuple(step if isinstance(step, int) else refuse("this view") for step in value.steps)
            fixed = self._fix(value.storage), value.dtype, steps, value.writeable
            return "view", fixed, *parts(*map(integer, (value.offset, *value.extents)))
        if type(value) is range or (type(value) is Range and value.born > self._clock):
            start, stop, step = iterators.range_bounds(value)
            return "range", step if type(step) is int else refuse("this range"), *parts(start, stop)
        if not self._varies(value):
            return "fixed", self._fix(value)
        if type(value) is Method:
            return "method", value.cls, *parts(value.function, value.receiver)
        if policy.is_stored(value, lists.PooledList | lists.Cursor):  # type: ignore[arg-type]
            fields: Any = value.attributes and value.attributes.fields
            return "object", (value.cls, *fields), *parts(*fields.values())
        if not iterators.is_private(value):
            refuse("keeping this value across a recursive call")
        return self._iterator(
            value, next((each.progress for each in cx.regions if each.iterator is value), None), numbers
        )

    def _varies(self, value: Any) -> bool:
        if is_a(value, Traced):
            return getattr(value, "born", self._moment + 1) > self._moment and self._cx.source_of(value) is None
        return is_a(value, Model) and value.born > self._clock

    def _iterator(self, value: Any, progress: Any, numbers: list[Symbolic], is_part: bool = False) -> Layout:
        cx = self._cx
        if progress is not None and not is_part and (whole := value.whole_range()) is not None:
            _, stop, step = iterators.range_bounds(whole)
            rest = cx.call(range, operators.binary(cx, "add", progress.number, step), stop, step)
            return "indexed", 0, self._layout(rest, numbers), self._layout(None, numbers)
        taken = 0 if progress is None else operators.binary(cx, "add", progress.number, 1)
        if type(value) is iterators.Enumerate:
            count = self._layout(operators.binary(cx, "add", value.count, taken), numbers)
            return "enumerate", None, count, self._iterator(value.inner, progress, numbers, is_part=True)
        if type(value) is iterators.Open:
            position = operators.binary(cx, "add", value.position, taken)
            return "open", None, self._layout(value.cursor, numbers), self._layout(position, numbers)
        if type(value) is not iterators.Indexed or value.last is not None:
            refuse("this loop around a recursive call")
        if progress is None and type(value.position) is int:
            # The loop is unrolled, so each of its iterations has a site of its own.
            is_constant = constants.is_constant(value.sequence)
            sequence: Any = ("constant", value.sequence) if is_constant else self._layout(value.sequence, numbers)
            return "indexed", value.position, sequence, self._layout(None, numbers)
        position = operators.binary(cx, "add", value.position, taken)
        return "indexed", 0, self._layout(value.sequence, numbers), self._layout(position, numbers)

    def _value(self, layout: Any, numbers: Iterator[Symbolic]) -> Any:
        if layout == ("number",):
            return next(numbers)
        cx, (kind, fixed, *inner) = self._cx, layout
        parts = [self._value(part, numbers) for part in inner]
        made: Any
        match kind:
            case "fixed" | "external":
                return self._fixed[fixed]
            case "constant":
                return fixed
            case "tuple":
                return tuple.__new__(fixed, parts)
            case "view":
                offset, *extents = (sizes.unknown(sizes.materialise(to_size(each)), 0, 2**48) for each in parts)
                number, dtype, steps, writeable = fixed
                (storage := self._fixed[number]).as_buffer()
                return Array(storage, dtype, extents, steps, offset, writeable=writeable)
            case "range":
                return cx.call(range, *parts, fixed)
            case "method":
                return cx.new(Method(fixed, *parts))
            case "object":
                return cx.new(Instance(fixed[0], cx.new_dict(dict(zip(fixed[1:], parts, strict=True)), "attributes")))
            case "enumerate":
                made = iterators.Enumerate(enumerate, parts[1], parts[0])
            case "open":
                made = iterators.Open(iterators.Open, *parts)
            case _:
                made = iterators.Indexed(iterators.Indexed, parts[0], position=fixed if parts[1] is None else parts[1])
        iterators.use(cx.new(made))
        return made
