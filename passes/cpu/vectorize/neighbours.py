"""Strided accesses to adjacent elements, as in a transpose or a complex array: contiguous ones, and shuffles."""

from collections import defaultdict
from collections.abc import Sequence

from ... import emit
from ...analysis.polynomial import Size, terms
from ...emit import Val
from ...nests import expr as ex
from ...nests.expr import Expr, Memory
from ...vectors import shuffle
from .lanes import LaneEmitter, VectorSlice

MAX_NEIGHBOURS = 8


def load_neighbours(emitter: LaneEmitter, roots: Sequence[Expr], lanes: VectorSlice) -> None:
    """Emits the loads under `roots` that can be combined in this way, and records them in the emitter's cache."""
    if lanes.active is not None or lanes.count.bit_count() != 1:
        return
    # Groups of loads whose addresses differ only by a constant, each keyed by that constant.
    families: dict[tuple[Memory, Size, Size], dict[int, Expr]] = defaultdict(dict)
    for load in ex.nodes(roots, lambda node: node.name != "load"):
        if load.name == "load" and load.dims >> lanes.axis & 1 and (load, lanes) not in emitter.known:
            first, stride = emitter.line(load, lanes)
            if stride is not None and stride not in (1, -1):
                offset = terms(first).get((), 0)
                families[load.payload, first - offset, stride][offset] = load
    for (memory, base, stride), loads in families.items():
        while loads:
            start, count = min(loads), 1
            while 2 * count <= min(MAX_NEIGHBOURS, lanes.count) and all(start + k in loads for k in range(2 * count)):
                count *= 2
            taken = [loads.pop(start + k) for k in range(count)]
            if count > 1:
                # With no gap between the lanes' elements, whole vectors hold them.
                length, step = (lanes.count, lanes.count) if stride == count else (count, stride)
                piece = VectorSlice(lanes.axis, length).type(memory.element)
                places = (emitter.size(base + start + k * step) for k in range(lanes.count * count // length))
                pieces = [emit.op("vector.load", [memory.value, place], piece) for place in places]
                vectors = _deinterleaved(_joined(pieces, count))
                emitter.known.update({(load, lanes): vector for load, vector in zip(taken, vectors, strict=True)})


def store_neighbours(emitter: LaneEmitter, values: dict[Expr, Val], lanes: VectorSlice) -> dict[Expr, Val]:
    """Stores those of the `values`, by place, that together leave no gap between lanes. Returns the others."""
    families: dict[tuple[Memory, Size, int], dict[int, Expr]] = defaultdict(dict)
    for place in values:
        first, stride = emitter.line(place, lanes)
        # LLVM stores pairs of 64-bit elements well enough, and wider stores straddle cache lines.
        if lanes.active is None and isinstance(stride, int) and stride in (2, 4) and ex.bit_width(place.type) < 64:
            offset = terms(first).get((), 0)
            families[place.payload, first - offset % stride, stride][offset % stride] = place
    others = dict(values)
    for (memory, start, count), places in families.items():
        if len(places) == count:
            (joined,) = _joined([others.pop(places[k]) for k in range(count)], 1)
            order = [k * lanes.count + lane for lane in range(lanes.count) for k in range(count)]
            emit.create("vector.store", [shuffle(joined, joined, order), memory.value, emitter.size(start)])
    return others


def transposed(pieces: list[Val]) -> list[Val]:
    """Vector k has element k of each piece. Both their number and their length are powers of two."""
    return _deinterleaved(_joined(pieces, pieces[0].type.shape[0]))


def _joined(pieces: list[Val], count: int) -> list[Val]:
    """The same elements in the same order, in `count` vectors."""
    while len(pieces) > count:
        pieces = [shuffle(a, b, range(2 * a.type.shape[0])) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces


def _deinterleaved(vectors: list[Val]) -> list[Val]:
    """Deinterleaves: element i of the concatenated vectors goes to vector `i % len(vectors)`."""
    if len(vectors) == 1:
        return vectors
    pairs, length = list(zip(vectors[::2], vectors[1::2], strict=True)), 2 * vectors[0].type.shape[0]
    even, odd = (_deinterleaved([shuffle(a, b, range(first, length, 2)) for a, b in pairs]) for first in (0, 1))
    return [vector for pair in zip(even, odd, strict=True) for vector in pair]
