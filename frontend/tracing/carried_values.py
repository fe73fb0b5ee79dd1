"""How a variable is carried into and out of a branch or a loop.

A `Form` is the join of all values that can reach a merge point. What those values agree on stays static. The rest is
passed in *slots*: the operands and results of the `scf` op.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from ...dialects import ArrayType, BufferType
from ...dialects.types import INT64
from ...passes.analysis.polynomial import Size
from . import sizes
from .array import Array
from .either import UNUSED, Either
from .layout import order_by_strides
from .number import DTYPES, Number, fits_int64, integer, is_number, number_value, python_type
from .recorder import current
from .storage import CarriedStorage, Storage
from .string import String
from .traced import Traced
from .value import Value, part_count, real_dtype, select

SlotType: TypeAlias = ArrayType | BufferType
Slots: TypeAlias = dict[Hashable, ir.Value]

_INDEX = ArrayType((), INT64)

# A carried int that starts within `COUNTER_BOUND` and changes by at most `COUNTER_STEP` per iteration is assumed to
# stay in range. It would take over 2**47 iterations to use up the margin that arithmetic keeps, so counters need no
# overflow check.
COUNTER_BOUND = 3 * 2**58
COUNTER_STEP = 1024


def _range_of(size: Size) -> tuple[int, int]:
    """The interval of `size`, clamped to int64. A slot's value always fits, even if interval arithmetic is wider."""
    low, high = sizes.interval(size)
    return max(low, sizes.INT64_RANGE[0]), min(high, sizes.INT64_RANGE[1])


@dataclass
class _Integer:
    """One integer of a variant: a fixed size if all incoming values agree on it, and otherwise a range."""

    fixed: Size | None
    low: int
    high: int
    typical: int | None = None

    @staticmethod
    def of(size: Size, opened: int) -> "_Integer":
        return _Integer(size if sizes.born(size) < opened else None, *_range_of(size))

    def join(self, size: Size, widen: bool) -> bool:
        low, high = _range_of(size)
        if self.fixed is not None and size == self.fixed:
            return False
        below = COUNTER_STEP * (widen and self.low == -COUNTER_BOUND)
        above = COUNTER_STEP * (widen and self.high == COUNTER_BOUND)
        if self.fixed is None and self.low - below <= low and high <= self.high + above:
            return False
        self.fixed = None
        self.low, self.high = min(self.low, low + below), max(self.high, high - above)
        if widen:
            self.low = next((n for n in (0, -COUNTER_BOUND) if n <= self.low), sizes.INT64_RANGE[0])
            self.high = COUNTER_BOUND if self.high <= COUNTER_BOUND else sizes.INT64_RANGE[1]
        return True

    def unpack(self, slot: ir.Value) -> Size:
        if self.fixed is not None:
            return self.fixed
        return sizes.unknown(slot, self.low, self.high, self.typical)


class _Variant:
    """The incoming values of one type. This base class stands for one constant object, which needs no slots."""

    def __init__(self, first: Any, opened: int) -> None:
        self.first = first

    def join(self, value: Any, widen: bool) -> bool:
        return False

    def slot_types(self) -> Iterator[tuple[Hashable, SlotType]]:
        yield from ()

    def pack(self, value: Any) -> Slots:
        return {}

    def unpack(self, slots: Slots) -> Any:
        return self.first


class _Scalar(_Variant):
    """Variants of one machine type share their slots, so `float` and `np.float64` cost no more than either."""

    def __init__(self, first: Any, opened: int) -> None:
        self.type = python_type(first)
        self.dtype = DTYPES.get(self.type) or first.dtype
        self.integer = _Integer.of(_polynomial(first), opened) if self.type is int else None
        self.keys = [(real_dtype(self.dtype), part) for part in range(part_count(self.dtype))]

    def join(self, value: Any, widen: bool) -> bool:
        return self.integer is not None and self.integer.join(_polynomial(value), widen)

    def slot_types(self) -> Iterator[tuple[Hashable, SlotType]]:
        if self.integer is None or self.integer.fixed is None:
            yield from ((key, ArrayType((), key[0])) for key in self.keys)

    def pack(self, value: Any) -> Slots:
        if isinstance(value, Array):
            scalar = value.read_value()
        else:
            scalar = number_value(value) if is_number(value) else Value.constant(value)
        return dict(zip(self.keys, scalar.parts, strict=True))

    def unpack(self, slots: Slots) -> Any:
        if self.integer is not None:
            return integer(self.integer.unpack(slots.get(self.keys[0])))
        value = Value([slots[key] for key in self.keys], (), self.dtype)
        return Number.of(value) if self.type in DTYPES else Array.result(value)


def _polynomial(number: Any) -> Size:
    return number.polynomial if isinstance(number, Number) else number


class _View(_Variant):
    """An ndarray. The parts of its layout that vary are carried, and so is its buffer unless that never changes."""

    def __init__(self, first: Array, opened: int) -> None:
        self.first = first
        self.storage: Storage | None = first.storage if first.storage.born < opened else None
        self.sources, self.is_view = {first.storage}, first.owns_data is False
        self.integers = [_Integer.of(size, opened) for size in self._integers(first)]
        for known, step in zip(reversed(self.integers), reversed(first.steps), strict=False):
            known.typical = sizes.estimate(step)

    @staticmethod
    def _integers(array: Array) -> tuple[Size, ...]:
        return array.storage.length, array.storage.origin, array.offset, *array.extents, *array.steps

    def join(self, value: Array, widen: bool) -> bool:
        self.sources.add(value.storage)
        self.is_view &= value.owns_data is False
        changes = [known.join(size, widen) for known, size in zip(self.integers, self._integers(value), strict=True)]
        if self.storage is not None and value.storage is not self.storage:
            self.storage = None
            return True
        return any(changes)

    def slot_types(self) -> Iterator[tuple[Hashable, SlotType]]:
        if self.storage is None:
            yield self, BufferType(self.first.storage.dtype)
        yield from (((self, k), _INDEX) for k, known in enumerate(self.integers) if known.fixed is None)

    def pack(self, value: Array) -> Slots:
        value.storage.escapes |= self.storage is None
        slots: Slots = {self: value.storage.as_buffer()}
        for k, size in enumerate(self._integers(value)):
            if self.integers[k].fixed is None:
                slots[self, k] = sizes.materialise(size)
        return slots

    def unpack(self, slots: Slots) -> Array:
        length, origin, offset, *layout = (known.unpack(slots.get((self, k))) for k, known in enumerate(self.integers))
        first = self.first
        storage = self.storage or CarriedStorage(first.storage.dtype, slots[self], length, origin, self.sources)
        storage.as_buffer()
        extents, steps = layout[: first.ndim], layout[first.ndim :]
        array = Array(storage, first.dtype, extents, steps, offset, writeable=first.writeable)
        array.classes, array.owns_data = first.classes, False if self.is_view else None
        return array


class _String(_Variant):
    """A string is carried as its code points."""

    def __init__(self, first: String, opened: int) -> None:
        self.first, self.data = first, _classify(first.data)[1](first.data, opened)

    def join(self, value: String, widen: bool) -> bool:
        return self.data.join(value.data, widen)

    def slot_types(self) -> Iterator[tuple[Hashable, SlotType]]:
        return self.data.slot_types()

    def pack(self, value: String) -> Slots:
        return self.data.pack(value.data)

    def unpack(self, slots: Slots) -> String:
        return String(self.first.python_type, self.data.unpack(slots))


def _memory_order(array: Array) -> Hashable:
    """An array's memory order decides that of results during capture, so each order is a separate variant."""
    return (order_by_strides(array.steps), *(step == 0 for step in array.steps)) if array.ndim > 1 else None


def _classify(value: Any) -> tuple[Hashable, type[_Variant]]:
    if isinstance(value, String):
        return (value.python_type, _classify(value.data)[0]), _String
    if isinstance(value, Array) and not value.is_scalar:
        return (
            value.dtype,
            value.storage.dtype,
            value.ndim,
            value.writeable,
            value.classes,
            _memory_order(value),
        ), _View
    if isinstance(value, Array) and value.dtype.kind in "mM":
        return value.dtype.str, _Scalar
    is_scalar = isinstance(value, Array | np.number | np.bool_) or is_number(value)
    if is_scalar and (type(value) is not int or fits_int64(value)):
        return python_type(value), _Scalar
    return (value if type(value) is str else id(value)), _Variant


def have_one_type(values: Sequence[Any]) -> bool:
    """Whether merging `values` gives no `Either`."""
    return len({_classify(value)[0] for value in values}) == 1


def _cases(value: Any) -> Sequence[Any]:
    return value.cases if isinstance(value, Either) else [] if value is UNUSED else [value]


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is type(b) and type(a) in (int, float, complex, str):
        return repr(a) == repr(b)
    return a is b


@dataclass
class Form:
    """The join of a variable's incoming values, with one variant for each type.

    `opened` is the time at which the control-flow op began. Values defined earlier dominate all incoming paths.
    """

    first: Any
    opened: int
    variants: dict[Hashable, _Variant] = field(default_factory=dict)

    def join(self, value: Any, widen: bool = False) -> bool:
        """Join another incoming value, and return whether the form changed.

        `widen` enlarges integer ranges, so that a loop reaches a fixed point.
        """
        if self.variants:
            return self._join_cases(value, widen)
        if _is_same(value, self.first):
            return False
        if not isinstance(used := value if self.first is UNUSED else self.first, Traced) and (
            value is UNUSED or self.first is UNUSED
        ):
            changed, self.first = self.first is UNUSED, used
            return changed
        self._join_cases(self.first, widen=False)
        self._join_cases(value, widen)
        return True

    def case_number(self, value: Any) -> int:
        return list(self.variants).index(_classify(value)[0])

    def _join_cases(self, value: Any, widen: bool) -> bool:
        changed = False
        for case in _cases(value):
            key, kind = _classify(case)
            if key in self.variants:
                changed |= self.variants[key].join(case, widen)
            else:
                self.variants[key], changed = kind(case, self.opened), True
        return changed

    def slot_types(self) -> dict[Hashable, SlotType]:
        types = dict(slot for variant in self.variants.values() for slot in variant.slot_types())
        return {"tag": _INDEX, **types} if len(self.variants) > 1 else types

    def pack(self, value: Any) -> list[ir.Value]:
        if not self.variants:
            return []
        types = self.slot_types()
        slots: Slots = {}
        for number, case in enumerate(_cases(value)):
            packed = self.variants[_classify(case)[0]].pack(case)
            if "tag" in types:
                packed["tag"] = sizes.materialise(self.case_number(case))
            for name in (name for name in packed if name in types):
                if name in slots and slots[name] != packed[name]:
                    both = (Value([part], (), types[name].dtype) for part in (packed[name], slots[name]))
                    packed[name] = select(Value.of_size(value.tag).eq(number), *both).parts[0]
                slots[name] = packed[name]
        return [slots[name] if name in slots else _filler(type_) for name, type_ in types.items()]

    def unpack(self, values: Iterator[ir.Value]) -> Any:
        if not self.variants:
            return self.first
        slots = {name: next(values) for name in self.slot_types()}
        cases = [variant.unpack(slots) for variant in self.variants.values()]
        return cases[0] if len(cases) == 1 else Either(sizes.unknown(slots["tag"], 0, len(cases) - 1), cases)


def _filler(type_: SlotType) -> ir.Value:
    if isinstance(type_, BufferType):
        return current().build("alloc", dtype=type_.dtype, size=0)
    return Value.constant(0, type_.dtype).parts[0]
