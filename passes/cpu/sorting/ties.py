"""Breaks an argsort's ties: words that hold only the high bits of their keys, and are equal in those bits."""

import numpy as np

from ... import emit
from ...emit import Val
from ...lowlevel import word
from ...vectors import as_bits, splat
from ..routines import Pointer, bit_length, each, first_lanes, popcount, resized, unsigned_shift, vector_of
from .network import Network


class Ties:
    """`unsettled` is the mask of the position bits in a word, or 0 once the words are ordered as their keys are."""

    def __init__(self, network: Network, dtype: np.dtype) -> None:
        self.network, self.routines, self.dtype = network, network.routines, dtype

    def key_of(self, bits: Val) -> Val:
        """Maps the bits of elements to i64 keys that are ordered as those of `keys.to_tying_key` are."""
        if self.dtype.kind == "u":
            return resized(bits, 64, "arith.extui") ^ -(2**63)
        if self.dtype.kind == "f":
            signed = np.dtype(f"i{self.dtype.itemsize}")
            magnitude, infinity = bits & int(np.iinfo(signed).max), int(np.array(np.inf, self.dtype).view(signed))
            bits = emit.select(magnitude <= infinity, emit.select(bits < 0, -magnitude, magnitude), infinity + 1)
        return resized(bits, 64)

    def refine(self, words: Pointer, count: Val, keys: Pointer, unsettled: Val) -> list[Val]:
        """Rewrites tied words with the bits in which their keys differ. Returns `unsettled` and the keys' spread."""
        return self.routines.call(f"refine_ties_{self.dtype}", self._refine, words, count, keys, unsettled, results=2)

    def _refine(self, words: Pointer, count: Val, keys: Pointer, unsettled: Val) -> list[Val]:
        def widen(k: Val, least: Val, greatest: Val) -> list[Val]:
            key = self.key_of(keys[words[k] & unsettled])
            return [least.min(key), greatest.max(key)]

        least, greatest = each(0, count, widen, word(2**63 - 1), word(-(2**63)))
        spread, position_bits = greatest - least, popcount(unsettled)
        dropped = (bit_length(spread) + position_bits - 63).max(0)

        def rewrite(k: Val) -> None:
            position = words[k] & unsettled
            words[k] = unsigned_shift(self.key_of(keys[position]) - least, dropped) << position_bits | position

        each(0, emit.select(spread.eq(0), 0, count), rewrite)
        return [emit.select(dropped > 0, unsettled, 0), spread]

    def settle(self, words: Pointer, count: Val, keys: Pointer, unsettled: Val) -> None:
        """Breaks the ties among sorted words, of which there are at most the network's capacity."""
        name, arguments = f"settle_ties{self.network.capacity}_{self.dtype}", (words, count, keys, unsettled)
        emit.if_else(unsettled.ne(0), lambda: self.routines.call(name, self._settle, *arguments))

    def _settle(self, words: Pointer, count: Val, keys: Pointer, unsettled: Val) -> None:
        def settle_run(start: Val, length: Val) -> None:
            def again() -> None:
                self.network.sort(words + start, words + start, length)
                self.settle(words + start, length, keys, still_unsettled)

            still_unsettled, spread = self.refine(words + start, length, keys, unsettled)
            emit.if_else(spread.ne(0), again)

        def next_run(start: Val) -> list[Val]:
            highest = words[start] | unsettled
            (end,) = emit.while_loop(
                [start + 1], lambda end: (end < count) & (words[end.min(count - 1)] <= highest), lambda end: [end + 1]
            )
            emit.if_else(end - start > 1, lambda: settle_run(start, end - start))
            return [end]

        emit.while_loop([self._first_tie(words, count, unsettled)], lambda start: start < count, next_run)

    def _first_tie(self, words: Pointer, count: Val, unsettled: Val) -> Val:
        """Where to start looking for ties: 0 if there is any, and otherwise `count`."""
        lanes = self.network.lanes
        masks, nothing = splat(unsettled, lanes), emit.const(vector_of(lanes, 64), 0)

        def look(start: Val, found: Val) -> list[Val]:
            counted = first_lanes(count - start, lanes, 64)
            before, after = ((words + start + shift).load_where(counted, nothing) for shift in (-1, 0))
            return [found | as_bits(counted & (after <= before | masks))]

        return emit.select(each(1, count, look, word(0), step=lanes)[0].eq(0), count, 0)
