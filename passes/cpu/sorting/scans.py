"""Single passes over keys, a vector at a time."""

from collections.abc import Callable

from ... import emit, lowlevel
from ...emit import Val
from ...lowlevel import word
from ...vectors import as_bits, shuffle, splat
from ..routines import Pointer, Routines, each, first_lanes, popcount, resized

# By architecture and vector bytes: the intrinsic that permutes a vector, and the bytes of each unit that it moves.
_PERMUTATIONS = {
    ("x86_64", 64): ("llvm.x86.avx512.permvar.di.512", 8),
    ("x86_64", 32): ("llvm.x86.avx2.permd", 4),
    ("x86_64", 16): ("llvm.x86.ssse3.pshuf.b.128", 1),
    ("aarch64", 16): ("llvm.aarch64.neon.tbl1", 1),
}
_MAX_TABLED_LANES = 8
_MAX_BITS_PER_BATCH = 2048
_MAX_VECTORS_PER_BATCH = 8


def _intrinsic(name: str, vector: Val, *others: Val) -> Val:
    return Val(lowlevel.intrinsic(name, vector, *others, results=[vector.type]).result)


class Scans:
    def __init__(self, routines: Routines, bits: int) -> None:
        self.routines, self.bits, self.lanes = routines, bits, routines.target.vector_bits // bits

    def partitioned(self, keys: Val, mask: Val) -> Val:
        """The keys at which `mask` holds, in order, and then the others."""
        lanes, size = self.lanes, self.routines.target.vector_bits // 8
        if lanes > _MAX_TABLED_LANES:
            # Compressing straight to memory is many times slower on some of AMD's processors.
            others = _intrinsic("llvm.experimental.vector.compress", keys, ~mask, keys)
            last = shuffle(others, others, range(lanes)[::-1])
            return _intrinsic("llvm.experimental.vector.compress", keys, mask, last)
        name, part_bytes = _PERMUTATIONS[self.routines.target.architecture, size]
        parts, each_key = size // part_bytes, size // part_bytes // lanes

        def picks(bits: int) -> list[int]:
            return sorted(range(parts), key=lambda part: not bits >> part // each_key & 1)

        table = self.routines.table(f"parting_i{self.bits}", lambda: [picks(bits) for bits in range(1 << lanes)])
        chosen = resized((table + as_bits(mask) * parts).load(parts), 8 * part_bytes, "arith.extui")
        moved = _intrinsic(name, emit.op("llvm.bitcast", [keys], chosen.type), chosen)
        return emit.op("llvm.bitcast", [moved], keys.type)

    def partition(self, source: Pointer, target: Pointer, count: Val, pivot: Val) -> Val:
        """Copies at least two vectors of keys, with those up to `pivot` first. Returns how many those are.

        Each vector is stored at both ends of the gap that is left, and later ones overwrite what is wrong.
        """
        lanes, ragged = self.lanes, count & self.lanes - 1
        pivots = splat(resized(pivot, self.bits), lanes)

        def place(keys: Val, mask: Val, lesser: Val, left: Val) -> None:
            partitioned = self.partitioned(keys, mask)
            (target + lesser).store(partitioned)
            (target + (left - lanes) + lesser).store(partitioned)

        def whole(done: Val, lesser: Val) -> list[Val]:
            keys = (source + done).load(lanes)
            place(keys, mask := keys <= pivots, lesser, count - done)
            return [lesser + popcount(as_bits(mask))]

        # The partial vector goes first, while the gap is wide. Its surplus lanes land between the two sides.
        keys, counted = source.load(lanes), first_lanes(ragged, lanes, self.bits)
        mask = keys <= pivots
        place(keys, mask | ~counted, word(0), count)
        return each(ragged, count, whole, popcount(as_bits(mask & counted)), step=lanes)[0]

    def partition_most(self, keys: Pointer, count: Val, pivot: Val) -> tuple[Pointer, Val, Val]:
        """Partitions in place, except for a few keys that it sets aside. Returns those, their count and their gap.

        Setting them aside leaves room at both ends. Each batch is read from the end with less room, so that both ends
        have enough to store it.
        """
        lanes, batch = self.lanes, min(_MAX_BITS_PER_BATCH // self.bits, _MAX_VECTORS_PER_BATCH * self.lanes)
        pivots, front = splat(resized(pivot, self.bits), lanes), batch + (count & batch - 1)
        aside = Pointer(lowlevel.stack(3 * batch), self.bits)
        aside.copy_from(keys, front)
        (aside + front).copy_from(keys + (count - batch), word(batch))

        def take(done: Val, lesser: Val, unread: Val) -> list[Val]:
            is_front, left = unread - lesser <= batch, count - done
            source = keys + emit.select(is_front, unread, unread + left - batch)
            for k, vector in enumerate([(source + k * lanes).load(lanes) for k in range(batch // lanes)], 1):
                partitioned = self.partitioned(vector, mask := vector <= pivots)
                (keys + lesser).store(partitioned)
                (keys + (left + (front + batch - k * lanes)) + lesser).store(partitioned)
                lesser += popcount(as_bits(mask))
            return [lesser, emit.select(is_front, unread + batch, unread)]

        return aside, front + batch, each(front + batch, count, take, word(0), front, step=batch)[0]

    def extremes(self, keys: Pointer, count: Val) -> list[Val]:
        """The minimum and maximum of at least one vector of keys, as i64."""

        def widen(start: Val, least: Val, greatest: Val) -> list[Val]:
            vector = (keys + start).load(self.lanes)
            return [least.min(vector), greatest.max(vector)]

        first = keys.load(self.lanes)
        found = each(count & self.lanes - 1, count, widen, first, first, step=self.lanes)
        names = ("llvm.intr.vector.reduce.smin", "llvm.intr.vector.reduce.smax")
        return [resized(emit.op(name, [v], emit.integer(self.bits)), 64) for name, v in zip(names, found, strict=True)]

    def is_sorted(self, elements: Pointer, count: Val, key_of: Callable[[Val], Val]) -> Val:
        """Needs more than one vector of keys. Stops at the first key that is out of order."""
        last = count - (self.lanes + 1)

        def rises(start: Val) -> Val:
            before, after = (key_of((elements + start + shift).load(self.lanes)) for shift in (0, 1))
            return as_bits(before > after).eq(0)

        (start,) = emit.while_loop(
            [word(0)], lambda start: (start < last) & rises(start), lambda start: [(start + self.lanes).min(last)]
        )
        return rises(start)
