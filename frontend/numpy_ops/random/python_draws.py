"""The two C methods of Python's `random.Random`. Its other methods are Python, which capture inlines."""

import numpy as np

from ....dialects.types import INT64
from ...tracing import Number, Unsupported, checks
from ...tracing.array import to_size
from ...tracing.host.callbacks import Opaque
from ...tracing.host.native_calls import call_native, words_at_start
from ...tracing.recorder import current
from ...tracing.value import Value
from ..argument_types import IntLike
from . import addresses

_MAX_BITS = 63


def _draw(generator: Opaque, symbol: str, result: np.dtype, *arguments: Value) -> object:
    recorder = current()
    if not (recorder.can_hand_over and recorder.takes_fallbacks and addresses.knows_pythons_state()):
        raise Unsupported("a draw from Python's `random` is not compiled here")
    key = "draws", generator.number, symbol
    function, state, *gil = words_at_start(key, 4, addresses.borrow_pythons, generator, symbol)
    drawn = call_native(symbol, function, [state, *arguments, *gil], result)
    recorder.note_effect()
    recorder.fallbacks.append((recorder.site, "a draw from `random` uses the generator's own state"))
    return Number.of(drawn)


def random(generator: Opaque) -> object:
    return _draw(generator, "python_random", np.dtype(np.float64))


def getrandbits(generator: Opaque, k: IntLike) -> object:
    checks.require_at_least(count := to_size(k), 0)
    checks.require_at_least(_MAX_BITS, count)
    return _draw(generator, "python_bits", INT64, Value.of_size(count))
