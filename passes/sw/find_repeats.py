"""Finds runs of `sw` ops that apply the same computation to different inputs, as the layers of a model do."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from mlir import ir

from ...dialects import PRIMITIVES, Effect
from ...dialects.attributes import OVERLAPS
from ...dialects.calls import FLAT_APPLY
from ...dialects.verifier import argument_attribute
from ..analysis.shapes import Extents, shape_of
from ..walk import is_tensor, ops_in, producer, users

_REARRANGING = {f"sw.{name}" for name in ("constant", "iota", "broadcast", "reshape", "transpose", "slice", "bitcast")}
_MIN_OPS_PER_REPEAT = 12
_MAX_OPS_PER_REPEAT = 1024


@dataclass(frozen=True)
class RepeatedOps:
    """One occurrence of a repeated run. `steps` are its ops that are not free. Equal runs have an equal `form`."""

    steps: list[ir.Operation]
    inputs: list[ir.Value]
    outputs: list[ir.Value]
    # The shapes of the tensors among its inputs and outputs.
    shapes: dict[ir.Value, Extents]
    form: Hashable

    @property
    def start(self) -> ir.Operation:
        return self.steps[0]


def is_free(op: ir.Operation) -> bool:
    """Whether `op` is a view, a constant or scalar arithmetic. Such ops are cloned into each run that needs them."""
    if op.name in _REARRANGING:
        return is_tensor(op.result) or not any(map(is_tensor, op.operands))
    return op.name in PRIMITIVES and PRIMITIVES[op.name].elementwise and not is_tensor(op.result)


def free_producer(value: ir.Value) -> ir.Operation | None:
    return op if (op := producer(value)) is not None and is_free(op) else None


def with_free_ops(values: list[ir.Value], seen: set[ir.Value]) -> Iterator[ir.Value]:
    """Yield `values` and the operands of the free ops that produce them, in dependence order, skipping `seen`."""
    pending = [(value, False) for value in reversed(values)]
    while pending:
        value, is_ready = pending.pop()
        if is_ready:
            yield value
        elif value not in seen:
            seen.add(value)
            pending.append((value, True))
            if (op := free_producer(value)) is not None:
                pending += [(operand, False) for operand in reversed(list(op.operands))]


def find_repeats(block: ir.Block) -> list[RepeatedOps]:
    """The runs that occur more than once, in order. Each has a matmul: anything lighter gains more from fusion."""
    steps = [op for op in ops_in(block) if not is_free(op)]
    kinds: dict[Hashable, int] = {}
    kind_ids = np.array([kinds.setdefault(_kind(op) if _is_movable(op) else op, len(kinds)) for op in steps])
    matmuls = np.cumsum([0, *(op.name == "sw.matmul" for op in steps)])
    found: dict[int, RepeatedOps] = {}
    known_shapes: dict[ir.Value, Extents] = {}
    pending = [(0, len(steps))]
    while pending:
        start, end = pending.pop()
        if matmuls[end] - matmuls[start] < 2 or (run := _best_run(kind_ids[start:end])) is None:
            continue
        first, last, period = start + run[0], start + run[1], run[2]
        if matmuls[first + period] > matmuls[first]:
            first = _narrowest_start(steps, first, last, period)
            last -= (last - first) % period
            for place in range(first, last, period):
                if (repeat := _describe_repeat(steps[place : place + period], known_shapes)) is not None:
                    found[place] = repeat
        pending += [(start, first), (last, end)]
    counts = Counter(repeat.form for repeat in found.values())
    return [found[place] for place in sorted(found) if counts[found[place].form] > 1]


def hoist_scalar_reads(block: ir.Block) -> None:
    """Moves each read of an unchanging scalar, such as a layer's epsilon, out of the run that it would break."""
    start = None
    for op in ops_in(block):
        if _reads_unchanging_scalar(op):
            if start is not None:
                op.move_before(start)
        elif is_free(op) or _is_movable(op):
            start = start or op
        else:
            start = None


def _reads_unchanging_scalar(op: ir.Operation) -> bool:
    if op.name != "sw.read" or len(op.operands) > 1 or is_tensor(op.result) or producer(buffer := op.operands[0]):
        return False
    owner = buffer.owner.owner.operation
    is_apart = owner.name == "func.func" and argument_attribute(owner, buffer.arg_number, OVERLAPS) is None
    return is_apart and all(user.name == "sw.read" for user in users(buffer))


def _is_movable(op: ir.Operation) -> bool:
    if op.name not in PRIMITIVES or op.name == FLAT_APPLY or PRIMITIVES[op.name].effect is Effect.STOPS:
        return False
    return all(isinstance(result.type, ir.ShapedType) for result in op.results)


def _kind(op: ir.Operation) -> Hashable:
    types = (*(value.type for value in op.operands), *(value.type for value in op.results))
    return op.name, types, tuple((name, op.attributes[name]) for name in op.attributes)


def _best_run(kind_ids: np.ndarray) -> tuple[int, int, int] | None:
    """The start, end and period of the periodic range with the most ops in whole repeats of its first period."""
    best, most = None, 0
    for period in range(_MIN_OPS_PER_REPEAT, min(_MAX_OPS_PER_REPEAT, len(kind_ids) // 2) + 1):
        breaks = np.flatnonzero(np.concatenate([[True], kind_ids[period:] != kind_ids[:-period], [True]]))
        longest = int(np.argmax(np.diff(breaks)))
        start, length = int(breaks[longest]), int(breaks[longest + 1] - breaks[longest]) - 1
        if (repeated := length // period * period) > most:
            best, most = (start, start + length + period, period), repeated
    return best


def _narrowest_start(steps: list[ir.Operation], first: int, last: int, period: int) -> int:
    """Where to cut the range, so that few values cross the cuts, preferably ones with several users (stored anyway)."""
    window = steps[first : first + 2 * period]
    places = {result: place for place, op in enumerate(window) for result in op.results}
    readers: dict[ir.Value, list[int]] = {}
    for place, op in enumerate(window):
        for value in with_free_ops(list(op.operands), set()):
            if value in places:
                readers.setdefault(value, []).append(place)

    def cost(shift: int) -> tuple[bool, float]:
        cut = period + shift if shift < period // 2 else shift
        crossing = [value for value, used in readers.items() if places[value] < cut <= used[-1]]
        loses_a_repeat = (last - first - shift) // period < (last - first) // period
        buffers = any(isinstance(value.type, ir.MemRefType) for value in crossing)
        return buffers, loses_a_repeat * 2 + sum(1 if len(readers[value]) > 1 else 1.5 for value in crossing)

    return first + min(range(period), key=cost)


def _describe_repeat(steps: list[ir.Operation], known_shapes: dict[ir.Value, Extents]) -> RepeatedOps | None:
    """Describe `steps` as a repeat. None if they write an outside buffer, or have no output or a non-tensor one."""
    inside = set(steps)
    outputs = [result for step in steps for result in step.results if _escapes(result, inside)]
    seen = {result for step in steps for result in step.results}
    needed = list(with_free_ops([operand for step in steps for operand in step.operands], seen))
    passed = [value for value in [*needed, *outputs] if is_tensor(value) and not free_producer(value)]
    shapes = {value: shape_of(value, known_shapes) for value in passed}
    needed += with_free_ops([size for shape in shapes.values() for size in shape if not isinstance(size, int)], seen)
    inputs = [value for value in needed if not free_producer(value)]
    written = {step.operands[0] for step in steps if PRIMITIVES[step.name].effect is Effect.WRITES}
    if not outputs or not written.isdisjoint(inputs) or not all(map(is_tensor, outputs)):
        return None
    ops = [*filter(None, map(free_producer, needed)), *steps]
    numbers = {value: str(k) for k, value in enumerate([*inputs, *(result for op in ops for result in op.results)])}

    def named(items: Iterable[int | ir.Value]) -> Hashable:
        return tuple(item if isinstance(item, int) else numbers[item] for item in items)

    body = tuple((_kind(op), named(op.operands)) for op in ops)
    return RepeatedOps(steps, inputs, outputs, shapes, (body, named(outputs), *map(named, shapes.values())))


def _escapes(value: ir.Value, inside: set[ir.Operation]) -> bool:
    pending = users(value)
    while pending:
        if is_free(user := pending.pop()):
            pending += users(user.result)
        elif user not in inside:
            return True
    return False
