"""Chooses the pivot for a range of keys, from a sample of them."""

import math

from ... import emit, lowlevel
from ...emit import Val
from ...lowlevel import word
from ..routines import Pointer, bit_length, each, resized, unsigned_shift
from .network import Network

# From this length on, a better pivot repays sorting a large sample.
_MIN_KEYS_FOR_LARGE_SAMPLE = 8192
_MAX_SAMPLES = 128
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def sampled_pivot(network: Network, keys: Pointer, length: Val, first: Val, last: Val) -> list[Val]:
    """Returns a pivot for the wanted positions `first` to `last`, a low sample and a high sample, all as i64."""
    return emit.if_else(
        length < _MIN_KEYS_FOR_LARGE_SAMPLE,
        lambda: _of_nine(keys, length),
        lambda: _of_many(network, keys, length, first, last),
        [length.type] * 3,
    )


def _median(a: Val, b: Val, c: Val) -> Val:
    return a.min(b).max(a.max(b).min(c))


def _of_nine(keys: Pointer, length: Val) -> list[Val]:
    gap = unsigned_shift(length - 1, 3)
    samples = [resized(keys[gap * k], 64) for k in range(9)]
    a, b, c = (_median(*samples[k::3]) for k in range(3))
    return [_median(a, b, c), a.min(b).min(c), a.max(b).max(c)]


def _of_many(network: Network, keys: Pointer, length: Val, first: Val, last: Val) -> list[Val]:
    """The median of a large sample or, if all wanted positions are in one half, the sample that discards the most."""
    count = min(network.capacity, _MAX_SAMPLES)
    gap, margin = length / count, math.isqrt(count) * 3 // 4

    def body(keys: Pointer, gap: Val, rank: Val) -> list[Val]:
        def take(k: Val) -> None:
            # Evenly spaced samples would all meet the same phase of periodic keys.
            samples[k] = keys[k * gap + unsigned_shift(k * _GOLDEN_RATIO, 65 - bit_length(gap))]

        samples = Pointer(lowlevel.stack(count), keys.bits)
        each(0, count, take)
        network.sort(samples, samples, word(count))
        return [resized(samples[k], 64) for k in (rank, 0, count - 1)]

    rank = (last / gap + margin).min(count // 2).max(first / gap - margin).min(count - 1)
    return network.routines.call(f"sample_i{keys.bits}", body, keys, gap, rank, results=3)
