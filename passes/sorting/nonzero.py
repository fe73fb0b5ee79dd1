"""Lists the positions of a mask's true bytes. Each thread takes a stretch, once all stretches have been counted."""

from .. import emit
from ..emit import Val
from ..lowlevel import word
from ..vectorize.lanes import splat
from .routines import Pointer, Routines, allocated, as_bits, each, in_parallel, ones_in, resized, unsigned_shift

_STRETCH = 1 << 17
# The bytes of a group become the bits of a word. A table has the positions for each eight of those.
_GROUP, _TABLED = 64, 8
# Up to this many in a group are found one by one.
_SPARSE = 3


def _bits_at(flags: Pointer) -> Val:
    return as_bits(flags.load(_GROUP).ne(0))


def list_positions(routines: Routines, flags: Pointer, length: Val, positions: Pointer, count: Val) -> None:
    # On one thread, nothing needs counting.
    stretch = emit.select(routines.workers() > 1, _STRETCH, length.max(1))
    stretches = (length + stretch - 1) / stretch
    (ends,) = allocated((stretches + 1, 64))

    def tally(number: Val) -> None:
        def add(start: Val, total: Val) -> list[Val]:
            return [total + ones_in(_bits_at(flags + start))]

        ends[number + 1] = each(number * stretch, (number + 1) * stretch, add, word(0), step=_GROUP)[0]

    def accumulate(number: Val) -> None:
        ends[number] = (ends[number - 1] + ends[number]).min(count)

    def fill(number: Val) -> None:
        stop = ((number + 1) * stretch).min(length)
        _fill(routines, flags, number * stretch, stop, positions, ends[number], ends[number + 1])

    in_parallel(stretches - 1, tally)
    ends[0] = 0
    each(1, stretches, accumulate)
    ends[stretches] = count
    in_parallel(stretches, fill)


def _fill(routines: Routines, flags: Pointer, start: Val, stop: Val, positions: Pointer, first: Val, end: Val) -> None:
    """Writes the positions from number `first` on, and nothing from number `end` on."""

    def rows() -> list[list[int]]:
        return [sorted(range(_TABLED), key=lambda k: not bits >> k & 1) for bits in range(1 << _TABLED)]

    def group(origin: Val, found: Val) -> list[Val]:
        def by_table() -> list[Val]:
            origins, total = splat(origin, _TABLED), found
            for shift in range(0, _GROUP, _TABLED):
                row = unsigned_shift(bits, shift) & (1 << _TABLED) - 1
                offsets = resized((table + row * _TABLED).load(_TABLED), 64, "arith.extui")
                (positions + total).store(origins + offsets)
                origins, total = origins + _TABLED, total + ones_in(row)
            return [total]

        def next_bit(left: Val, found: Val) -> list[Val]:
            positions[found] = origin + emit.op("math.cttz", [left])
            return [left & left - 1, found + 1]

        def one_by_one() -> list[Val]:
            return emit.while_loop([bits, found], lambda left, found: left.ne(0) & (found < end), next_bit)[1:]

        bits = _bits_at(flags + origin)
        return emit.if_else((ones_in(bits) > _SPARSE) & (found + _GROUP <= end), by_table, one_by_one, [found.type])

    def single(position: Val, found: Val) -> list[Val]:
        emit.if_else(found < end, lambda: positions.__setitem__(found, position))
        return [found + resized(flags[position].ne(0), 64, "arith.extui")]

    table, ragged = routines.table("positions_of_bits", rows), stop & -_GROUP
    each(ragged, stop, single, *each(start, ragged, group, first, step=_GROUP))
