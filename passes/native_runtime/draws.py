"""Random draws that a graph calls without Python, where no library exports a function for them.

Each works on the generator's own state, and leaves it as the library would.
"""

import enum
from collections.abc import Callable

from ..emit import Val, const, for_loop, if_else, integer, op, while_loop
from ..lowlevel import at, call, call_address, define, load, store, type_of, word
from .mersenne_twister import define_mersenne_twister

_STATE, _NEXT_DOUBLE = 0, 3  # Word offsets in a `bitgen_t`.
_PCG_MULTIPLIER = 0x2360ED051FC65DA4, 0x4385DF649FCCF645
_ZIGGURAT_LAYERS, _ZIGGURAT_BITS = 256, 52


class Record(enum.IntEnum):
    """The state of a `RandomState`. Its stream is frozen, so the draws from it here cannot go out of date."""

    BITS = 0
    HAS_SPARE = 1
    SPARE = 2


def define_draws() -> None:
    define("legacy_normal", "pdd", lambda record, loc, scale: loc + scale * _gauss(record))
    define("legacy_exponential", "pd", lambda record, scale: scale * -_log(1.0 - _uniform(record)))
    # A function ignores the registers that it has no parameters for, so each of these serves many distributions.
    define("fill_floats", "pippdd", _filling("d"))
    define("fill_counts", "pippdd", _filling("i"))
    define("fill_integers", "pippiiii", _filling("i"))
    define("fill_pcg_normals", "pippddp", _fill_pcg_normals)
    define_mersenne_twister()


def _filling(result: str) -> Callable[..., None]:
    def fill(out: Val, count: Val, function: Val, *arguments: Val) -> None:
        for_loop(0, count, 1, [], lambda k: store(call_address(function, *arguments, result=result)[0], out, k))

    return fill


def _fill_pcg_normals(out: Val, count: Val, normal: Val, bits: Val, loc: Val, scale: Val, layers: Val) -> None:
    """The common case of NumPy's ziggurat, with PCG64's state in registers. NumPy's `normal` draws the others.

    `layers` has each layer's width, and then a bound for each below which a point is surely accepted.
    """
    words, wide = load(load(bits, _STATE, "p"), 0, "p"), integer(128)

    def joined(low: Val, high: Val) -> Val:
        return low.convert("arith.extui", wide) | high.convert("arith.extui", wide) << 64

    def halves(state: Val) -> list[Val]:
        return [half.convert("arith.trunci", integer(64)) for half in (state, state >> 64)]

    def saved(state: Val) -> None:
        for k, half in enumerate(halves(state)):
            store(half, words, k)

    def draw(k: Val, state: Val) -> list[Val]:
        def by_numpy() -> list[Val]:
            saved(state)
            return [*call_address(normal, bits, loc, scale, result="d"), joined(load(words, 0), load(words, 1))]

        low, high = halves(following := state * multiplier + increment)
        raw = op("llvm.intr.fshr", [low ^ high, low ^ high, high >> 58 & 63])
        layer, point = at(layers, raw & _ZIGGURAT_LAYERS - 1), raw >> 9 & (1 << _ZIGGURAT_BITS) - 1
        size = point.convert("arith.sitofp", type_of("d")) * load(layer, 0, "d")
        signed = (size.convert("arith.bitcast", integer(64)) ^ raw >> 8 << 63).convert("arith.bitcast", size.type)
        is_inside = point < load(layer, _ZIGGURAT_LAYERS)
        drawn, state = if_else(is_inside, lambda: [loc + scale * signed, following], by_numpy, [size.type, wide])
        store(drawn, out, k)
        return [state]

    multiplier, increment = joined(*map(word, _PCG_MULTIPLIER[::-1])), joined(load(words, 2), load(words, 3))
    saved(for_loop(0, count, 1, [joined(load(words, 0), load(words, 1))], draw)[0])


def _log(x: Val) -> Val:
    return call("log", x, result="d")


def _uniform(record: Val) -> Val:
    bits = load(record, Record.BITS, "p")
    return call_address(load(bits, _NEXT_DOUBLE, "p"), load(bits, _STATE, "p"), result="d")[0]


def _gauss(record: Val) -> Val:
    """Marsaglia's polar method, which makes two at a time."""
    zero, has_spare = const(type_of("d"), 0), load(record, Record.HAS_SPARE, "w").ne(0)

    def point(*_: Val) -> list[Val]:
        x, y = (2.0 * _uniform(record) - 1.0 for _ in range(2))
        return [x, y, x * x + y * y]

    def pair() -> list[Val]:
        x, y, square = while_loop([zero] * 3, lambda x, y, square: (square >= 1.0) | square.eq(0.0), point)
        factor = op("llvm.intr.sqrt", [-2.0 * _log(square) / square])
        return [factor * y, factor * x]

    drawn, spare = if_else(has_spare, lambda: [load(record, Record.SPARE, "d"), zero], pair, [zero.type] * 2)
    store((~has_spare).convert("arith.extui", integer(32)), record, Record.HAS_SPARE)
    store(spare, record, Record.SPARE)
    return drawn
