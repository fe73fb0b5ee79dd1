"""Sorts as many keys as a few registers hold, by a bitonic network.

A comparison takes one key from each of two registers, so no lane is idle. Keys stay in whichever lane a step leaves
them, and their positions in the network ("places") are tracked at compile time. The places that are farthest apart
start in the same register, since those are compared least often.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ... import emit
from ...emit import Val
from ...vectors import shuffle
from ..routines import Pointer, Routines, first_lanes, vector_of

_REGISTER_COUNTS = (2, 4, 8, 16)


class _Register(NamedTuple):
    keys: Val
    # The place in the network of each lane's key.
    places: list[int]


def _taken(first: _Register, second: _Register, places: list[int]) -> Val:
    for register in (first, second):
        if register.places == places:
            return register.keys
    return shuffle(first.keys, second.keys, list(map([*first.places, *second.places].index, places)))


def _pairs(registers: Sequence[_Register], distance: int) -> list[tuple[_Register, _Register]]:
    """Pairs each register with the one that holds its places XOR `distance`."""
    holder = {place: number for number, register in enumerate(registers) for place in register.places}
    partners = [holder[register.places[0] ^ distance] for register in registers]
    return [(registers[own], registers[other]) for own, other in enumerate(partners) if own < other]


def _without_bit(first: _Register, second: _Register, bit: int) -> list[int]:
    """The pair's places that lack `bit`. Those of the first register keep their lanes."""
    others = (place for place in second.places if not place & bit)
    return [next(others) if place & bit else place for place in first.places]


def _compared(registers: Sequence[_Register], distance: int, spare_bits: Sequence[int]) -> list[_Register]:
    """One stage of the network. If partners share a register, it first swaps lanes with one a spare bit away."""
    pairs = next(filter(None, (_pairs(registers, each) for each in (distance, *spare_bits))))
    results = []
    for first, second in pairs:
        lower = _without_bit(first, second, 1 << distance.bit_length() - 1)
        upper = [place ^ distance for place in lower]
        a, b = _taken(first, second, lower), _taken(first, second, upper)
        results += [_Register(a.min(b), lower), _Register(a.max(b), upper)]
    return results


def _in_order(registers: Sequence[_Register], lanes: int, bits: Sequence[int]) -> list[Val]:
    """Swaps lanes between registers until each holds consecutive places, and returns them in order."""
    while (own := next((bit for bit in bits if bit >= lanes and not _pairs(registers, bit)), None)) is not None:
        pairs, registers = next(filter(None, (_pairs(registers, bit) for bit in bits))), []
        for first, second in pairs:
            lower = _without_bit(first, second, own)
            registers += [_Register(_taken(first, second, each), each) for each in (lower, [k ^ own for k in lower])]
    return [_taken(each, each, sorted(each.places)) for each in sorted(registers, key=lambda each: each.places)]


def sorted_vectors(vectors: Sequence[Val]) -> list[Val]:
    count, lanes = len(vectors), vectors[0].type.shape[0]
    registers = [_Register(vector, list(range(k, count * lanes, count))) for k, vector in enumerate(vectors)]
    bits = [1 << k for k in range((count * lanes).bit_length() - 1)]
    for level, bit in enumerate(bits):
        for distance in (2 * bit - 1, *reversed(bits[:level])):
            registers = _compared(registers, distance, bits)
    return _in_order(registers, lanes, bits)


class Network:
    """Sorts up to `capacity` keys of `bits` bits. No code is emitted for sizes that `longest` keys do not need."""

    def __init__(self, routines: Routines, bits: int, longest: int) -> None:
        self.routines, self.bits, self.lanes = routines, bits, routines.target.vector_bits // bits
        self.counts = [n for n in _REGISTER_COUNTS if n == _REGISTER_COUNTS[0] or n * self.lanes < 2 * longest]
        self.capacity = self.counts[-1] * self.lanes

    def sort(self, source: Pointer, target: Pointer, count: Val) -> None:
        def by_fewest(counts: Sequence[int], full: int) -> None:
            def call() -> None:
                body = functools.partial(self._in_registers, counts[0], full)
                self.routines.call(f"network_i{self.bits}x{counts[0]}", body, source, target, count)

            if len(counts) == 1:
                call()
            else:
                emit.if_else(count <= counts[0] * self.lanes, call, lambda: by_fewest(counts[1:], counts[0]))

        by_fewest(self.counts, 0)

    def _in_registers(self, registers: int, full: int, source: Pointer, target: Pointer, count: Val) -> None:
        """The keys fill at least `full` registers. The greatest key stands in for those that are missing."""
        padding = emit.const(vector_of(self.lanes, self.bits), 2 ** (self.bits - 1) - 1)
        starts = range(0, registers * self.lanes, self.lanes)
        masks = {start: first_lanes(count - start, self.lanes, self.bits) for start in starts[full:]}
        vectors = [(source + start).load(self.lanes) for start in starts[:full]]
        vectors += [(source + start).load_where(mask, padding) for start, mask in masks.items()]
        for start, vector in zip(starts, sorted_vectors(vectors), strict=True):
            if start in masks:
                (target + start).store_where(masks[start], vector)
            else:
                (target + start).store(vector)
