"""The scalar draws of `RandomState` that NumPy does not export. Its stream is frozen, so these cannot go out of date.

Each takes the address of the generator's own record, as `Record` lays it out.
"""

import enum

from ..emit import Val, const, if_else, integer, op, while_loop
from ..lowlevel import call, call_address, define, load, store, type_of

_STATE, _NEXT_DOUBLE = 0, 3  # Word offsets in a `bitgen_t`.


class Record(enum.IntEnum):
    BITS = 0
    HAS_SPARE = 1
    SPARE = 2


def define_legacy_draws() -> None:
    define("legacy_normal", "pdd", lambda record, loc, scale: loc + scale * _gauss(record))
    define("legacy_exponential", "pd", lambda record, scale: scale * -_log(1.0 - _uniform(record)))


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
