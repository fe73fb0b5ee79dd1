"""Tests whether a capture's assumptions hold for all declared sizes, and if not, suggests a `Dim` for which they do.

Tracing could not prove these assumptions, so they are tried on many sizes. Those that pass are still checked on each
call, so a size that was not tried cannot give a wrong result.
"""

import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...passes.analysis.polynomial import Poly, Size, atoms, terms
from ...runtime.signature import RELATIONS, Axis, Dimension
from ..execution.stats import describe
from ..tracing import Site
from ..tracing.sizes import DERIVED, Symbol

Values = Mapping[Dimension, int]

_CONSECUTIVE_SAMPLES = 66  # Tried upward from a dimension's minimum, and from its example.
_RANDOM_POINTS = 200  # Tried for an assumption on several dimensions.
_MAX_PERIOD = 4096  # The largest `k` that is suggested in `k * n + offset`.
# A bound this large only rules out overflow. Any size that fits in memory meets it, so only the call checks it.
_OVERFLOW_BOUND = 2**48


@dataclass(frozen=True)
class Assumption:
    relation: str
    size: Poly
    site: Site


class SizeSampler:
    """Tests assumptions on sample sizes. `dimensions` maps each traced symbol to its declared dimension."""

    def __init__(self, dimensions: Mapping[Symbol, Dimension], example: Values) -> None:
        self.dimensions, self.example = dimensions, example

    def value(self, size: Size, values: Values) -> int:
        def of_symbol(symbol: Symbol) -> int:
            if not symbol.operation:
                return values[self.dimensions[symbol]]
            return DERIVED[symbol.operation](*(self.value(operand, values) for operand in symbol.operands))

        return sum(factor * math.prod(map(of_symbol, monomial)) for monomial, factor in terms(size).items())

    def holds(self, assumptions: Sequence[Assumption], changes: Values) -> bool:
        try:
            values = {**self.example, **changes}
            return all(RELATIONS[each.relation](self.value(each.size, values), 0) for each in assumptions)
        except ZeroDivisionError:
            return False

    def involved(self, assumptions: Sequence[Assumption]) -> list[Dimension]:
        symbols = {symbol for each in assumptions for size in _parts(each.size) for symbol in atoms(size)}
        return [dimension for symbol, dimension in self.dimensions.items() if symbol in symbols]

    def samples(self, dimension: Dimension, assumptions: Sequence[Assumption]) -> list[int]:
        """SizeSampler to try: near the ends of the range, the example, and the constants in the assumptions."""
        numbers = {abs(n) for each in assumptions for size in _parts(each.size) for n in terms(size).values()}
        pivots = {*numbers, *(combined for a in numbers for b in numbers for combined in (a * b, a // b))}
        pivots |= {dimension.min, dimension.max, *self.example.values(), *(2**k for k in range(7, 48, 4))}
        near = {pivot + step for pivot in pivots for step in (-1, 0, 1)}
        near |= {
            start + step for start in (dimension.min, self.example[dimension]) for step in range(_CONSECUTIVE_SAMPLES)
        }
        return sorted(value for value in near if dimension.min <= value <= dimension.max)

    def always_holds(self, assumption: Assumption, floors: Values | None = None) -> bool:
        """Whether the assumption holds for all samples. `floors` replaces the dimensions' minimums."""
        if assumption.relation == ">=" and terms(assumption.size).get((), 0) >= _OVERFLOW_BOUND:
            return True
        floors = floors or {each: each.min for each in self.involved([assumption])}
        samples = {each: [n for n in self.samples(each, [assumption]) if n >= low] for each, low in floors.items()}
        points = [{**rest, each: n} for each, values in samples.items() for n in values for rest in ({}, floors)]
        if len(samples) > 1:
            choose = random.Random(0).choice
            points += [{each: choose(values) for each, values in samples.items()} for _ in range(_RANDOM_POINTS)]
        return all(self.holds([assumption], point) for point in points)

    def narrowing_error(self, assumptions: Sequence[Assumption], axes: Mapping[Dimension, str]) -> str | None:
        """An error message if an assumption fails for a declared size. `axes` has each dimension's first use."""
        broken = [each for each in assumptions if not self.always_holds(each)]
        if not broken:
            return None
        involved = self.involved(broken[:1])
        own = [each for each in broken if self.involved([each]) == involved]
        subject = " and ".join(f"{dimension} ({axes[dimension]})" for dimension in involved)
        verb, advice = (
            self._advice(involved[0], own) if len(involved) == 1 else self._advice_for_several(involved, own[0])
        )
        sites = dict.fromkeys(each.site for each in own)
        return describe(f"the code {verb} {subject}{advice}", own[0].site) + "".join(
            describe("", site) for site in [*sites][1:]
        )

    def _advice(self, dimension: Dimension, assumptions: Sequence[Assumption]) -> tuple[str, str]:
        """Two parts of the message: a verb for what the code does to the dimension, and what the user should do."""

        def holds(value: int) -> bool:
            return dimension.min <= value <= dimension.max and self.holds(assumptions, {dimension: value})

        now = self.example[dimension]
        periods = (p for p in range(1, _MAX_PERIOD + 1) if holds(now + p) or holds(now - p))
        if (period := next(periods, None)) is None:
            return "fixes", f" to {now}: use None, which makes the axis static"
        offset = now % period
        steps = sorted({(value - offset) // period for value in self.samples(dimension, assumptions)} | {now // period})

        def holds_at(step: int) -> bool:
            return holds(step * period + offset)

        low = _last_holding(holds_at, [step for step in reversed(steps) if step <= now // period])
        high = _last_holding(holds_at, [step for step in steps if step >= now // period])
        is_open = period > 1 and dimension.max >= _MAX_PERIOD**3 and high == steps[-1]
        narrowed = replace(dimension, min=low, max=dimension.max if is_open else high)
        return "narrows", f": use {Axis(narrowed, period, offset)}"

    def _advice_for_several(self, involved: Sequence[Dimension], assumption: Assumption) -> tuple[str, str]:
        linear = {monomial: factor for monomial, factor in assumption.size.terms.items() if monomial}
        if assumption.relation == "==" and len(linear) == 2 and all(len(m) == 1 and not m[0].operation for m in linear):
            (free, a), (bound, b) = sorted(linear.items(), key=lambda term: (-abs(term[1]), term[0][0].order))
            constant = assumption.size.terms.get((), 0)
            if a % b == 0 == constant % b and -a // b > 0:
                axis = Axis(self.dimensions[free[0]], -a // b, -constant // b)
                return "ties", f" together: use {axis} in place of {self.dimensions[bound[0]].name}"
        floors = {each: self.example[each] for each in involved}
        if self.always_holds(assumption, floors):
            for each in involved:
                floors[each] = _last_holding(
                    functools.partial(self._holds_from, assumption, floors, each), [floors[each], each.min]
                )
            use = " and ".join(str(replace(each, min=low)) for each, low in floors.items() if low > each.min)
            return "narrows", f": use {use}"
        return "relates", " in a way that no Dim can say: make one of them static, or derive it from the other"

    def _holds_from(self, assumption: Assumption, floors: Values, dimension: Dimension, floor: int) -> bool:
        return self.always_holds(assumption, {**floors, dimension: floor})


def _parts(size: Size) -> Iterator[Size]:
    """`size`, and the operands of the quotients and clamps in it."""
    yield size
    for symbol in atoms(size):
        for operand in symbol.operands:
            yield from _parts(operand)


def _last_holding(holds: Callable[[int], bool], steps: Sequence[int]) -> int:
    """The last value, going from `steps[0]` along `steps`, before `holds` first fails. Bisects between steps."""
    good = steps[0]
    for bad in steps[1:]:
        if not holds(bad):
            while abs(bad - good) > 1:
                middle = (good + bad) // 2
                good, bad = (middle, bad) if holds(middle) else (good, middle)
            break
        good = bad
    return good
