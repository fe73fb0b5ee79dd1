"""Checkpointing of long loops, so that a tape of N iterations takes memory in proportion to the square root of N.

The iterations are cut into segments, and the tapes hold only one. The forward loop saves its state where a segment
starts. Where one ends, the backward loop runs a copy of the forward loop from that state, which fills
the tapes again. The copy works in buffers of its own, so the program's arrays are never rewound.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mlir import ir

from ....dialects import PRIMITIVES, decode
from ....dialects.builder import checked_type
from ....dialects.derivatives import RULE
from ....dialects.types import INT64
from ...analysis.aliasing import Aliases, is_buffer, origins
from ...walk import ancestors, body_of, captured_values, find, holder_in, nested_ops, ops_in, producer, remap_operands
from ..terms import Size, Term, apply, as_size, branch, greatest, lift, record, where
from ..views import View
from .region import Region
from .tape import Saved, known, quotient, trip_count, typical_bytes, written_by

# A smaller tape is kept whole, since a second forward run would cost more than its memory is worth.
MAX_WHOLE_TAPE_BYTES = 64 << 20
# If the tape's size is unknown, a loop that saves less than this at a time is not worth compiling twice.
_MIN_SAVED_BYTES = 512
_MIN_SEGMENTS = 4
_CANNOT_REPEAT = {"sw.flat_apply", RULE}


def checkpoint_long_loops(region: Region, block: ir.Block, saved: Sequence[Saved]) -> None:
    """Call once the backward sweep in `block` is complete."""
    loops: dict[ir.Operation, list[Saved]] = defaultdict(list)
    for each in saved:
        loops[holder_in(each.write, block)].append(each)
    for loop, tapes in loops.items():
        backward = holder_in(tapes[0].read, block)
        if loop.name == "scf.for" and _may_be_large(tapes) and (state := _find_state(region, loop, backward, tapes)):
            with loop.location:
                _checkpoint(loop, backward, tapes, state)


def _size(allocation: ir.Operation) -> Size:
    return as_size(decode(allocation)[1]["size"])


def _bytes(length: Size, value: ir.Value) -> Size:
    return length * checked_type(value).dtype.itemsize


def _tape_bytes(tapes: Sequence[Saved]) -> Size:
    return sum(_bytes(_size(each.allocation), each.allocation.result) for each in tapes)


def _may_be_large(tapes: Sequence[Saved]) -> bool:
    if all(isinstance(_size(each.allocation), int) for each in tapes):
        return _tape_bytes(tapes) > MAX_WHOLE_TAPE_BYTES  # type: ignore[return-value]
    is_nested = any(sum(op.name == "scf.for" for op in ancestors(each.write)) > 1 for each in tapes)
    return is_nested or sum(typical_bytes(each.read.result) for each in tapes) >= _MIN_SAVED_BYTES


@dataclass(frozen=True)
class _Part:
    """A value that the loop carries, or a buffer from outside it that changes. A scalar has no `length`."""

    value: ir.Value
    length: "Size | None"
    # A buffer that the loop only writes needs a stand-in, but no copy.
    is_needed: bool = True


def _find_state(region: Region, loop: ir.Operation, backward: ir.Operation, tapes: Sequence[Saved]) -> list[_Part]:
    """All that the loop needs to start again at an iteration. It is empty if the loop cannot be run twice."""
    inside = nested_ops(loop)[1:]
    if any(op.name in _CANNOT_REPEAT or not (op.name in PRIMITIVES or op.name.startswith("scf.")) for op in inside):
        return []
    # A sum may round differently the second time. That must not change which buffer is which.
    if any(op.name != "scf.for" and op.regions and any(map(is_buffer, op.results)) for op in inside):
        return []
    aliases, ops = Aliases(next(op for op in ancestors(loop) if op.name == "func.func")), ops_in(loop.block)

    def is_among(buffer: ir.Value, others: set[ir.Value]) -> bool:
        return any(aliases.may_alias(buffer, other) for other in others)

    written, read = written_by(loop), {op.operands[0] for op in find(loop, ["sw.read", "sw.scatter"])}
    changed = {buffer for op in ops[ops.index(loop) : ops.index(backward)] for buffer in written_by(op)}
    carried, own = list(body_of(loop).arguments)[1:], {each.allocation.result for each in tapes}
    outside = [value for value in captured_values(*ops_in(body_of(loop))) if value not in (*carried, *own)]
    buffers = [*filter(is_buffer, carried), *(each for each in outside if is_buffer(each) and is_among(each, changed))]
    if any(aliases.may_alias(a, b) and is_among(a, written) for a, b in itertools.permutations(buffers, 2)):
        return []
    state = [_Part(value, None) for value in carried if not is_buffer(value)]
    for buffer in buffers:
        if (length := _length(region, buffer)) is None:
            return []
        state.append(_Part(buffer, length, buffer in carried or is_among(buffer, read)))
    return state


def _length(region: Region, buffer: ir.Value) -> "Size | None":
    """The length of `buffer`, if it is always one of ours, and always as long."""
    sources = list(map(producer, origins(buffer)))
    sizes = {decode(op)[1]["size"] if op is not None and op.name == "sw.alloc" else None for op in sources}
    size = sizes.pop()
    return None if sizes or size is None or not (isinstance(size, int) or region.is_fixed(size)) else as_size(size)


def _segment_length(count: Size, tape_bytes: Size, state_bytes: Size) -> Size:
    """The length at which the tapes and the saved states take equal memory, or `count` if that would gain little."""
    if isinstance(count, int) and isinstance(tape_bytes, int) and isinstance(state_bytes, int):
        best: Size = int(count * math.sqrt(state_bytes / tape_bytes)) + 1
    else:
        trips, state, tape = (lift(size).cast(np.dtype(float)) for size in (count, state_bytes, tape_bytes))
        best = apply("min", trips * apply("sqrt", state / (tape + 1)), trips).cast(INT64) + 1
    return where(best * _MIN_SEGMENTS <= count, where(tape_bytes > MAX_WHOLE_TAPE_BYTES, best, count), count)


def _checkpoint(loop: ir.Operation, backward: ir.Operation, tapes: Sequence[Saved], state: Sequence[_Part]) -> None:
    needed = [part for part in state if part.is_needed]
    with ir.InsertionPoint(loop):
        start, stop, step = map(known, list(loop.operands)[:3])
        count = greatest(trip_count(start, stop, step), 1)
        state_bytes = sum(_bytes(1 if part.length is None else part.length, part.value) for part in needed)
        if (length := _segment_length(count, _tape_bytes(tapes), state_bytes)) is count:
            return
        for each in tapes:
            _shorten(each, quotient(_size(each.allocation), count) * length)
        shapes = {part: [] if part.length is None else [part.length] for part in needed}
        stores = {
            part: View.new([quotient(count - 1, length), *shape], checked_type(part.value).dtype).buffer
            for part, shape in shapes.items()
        }

    def copy_of(part: _Part, number: Term) -> View:
        return View.dense(stores[part], shapes[part], number / length * (1 if part.length is None else part.length))

    def save() -> None:
        for part in needed:
            is_scalar = part.length is None
            copy_of(part, number).write(Term(part.value) if is_scalar else View.dense(part.value, shapes[part]).read())

    def run_again() -> None:
        first, restored = end - length, {}
        for part in state:
            if part.length is None:
                restored[part.value] = copy_of(part, first).read().value
                continue
            restored[part.value] = (view := View.new([part.length], checked_type(part.value).dtype)).buffer
            if part.is_needed:
                view.write(copy_of(part, first).read())
        bounds = [(first * step + start).value, (end * step + start).value, loop.operands[2]]
        remap_operands(again := loop.clone(ip=ir.InsertionPoint.current).operation, restored)
        for k, operand in enumerate([*bounds, *(restored[value] for value in list(body_of(loop).arguments)[1:])]):
            again.operands[k] = operand

    with ir.InsertionPoint.at_block_begin(body_of(backward)):
        end = count - Term(body_of(backward).arguments[0])
        branch(apply("rem", end, length).eq(0) & (end < count), run_again)
    with ir.InsertionPoint.at_block_begin(body_of(loop)):
        number = (Term(body_of(loop).arguments[0]) - start) / step
        branch(apply("rem", number, length).eq(0) & (number + length < count), save)


def _shorten(tape: Saved, capacity: Size) -> None:
    """Makes the tape a ring of `capacity` elements."""
    ring = record("alloc", dtype=checked_type(tape.allocation.result).dtype, size=capacity)
    tape.allocation.result.replace_all_uses_with(ring)
    period = greatest(capacity, 1)
    for access in (tape.write, tape.read):
        with ir.InsertionPoint(access):
            offset = decode(access)[1]["offset"]
            position = list(access.operands).index(offset, 1 + (access.name == "sw.write"))
            access.operands[position] = apply("rem", Term(offset), period).value
