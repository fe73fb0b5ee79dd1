"""The two C methods of Python's `random.Random`, on the object's own state: a 32-bit index, and then the words.

Python guards that state with the GIL. The `shared_` variants take it too, for a process that has other threads.
"""

from collections.abc import Callable

from ..emit import Val, for_loop, if_else, integer, select
from ..lowlevel import at, call, call_address, define, load, store, type_of, word

_WORDS, _MIDDLE, _TWIST = 624, 397, 0x9908B0DF


def define_mersenne_twister() -> None:
    define("twister_next", "p", _next, "internal")
    define("python_random", "p", _random)
    define("python_bits", "pi", _bits)
    define("shared_python_random", "ppp", _with_gil(_random))
    define("shared_python_bits", "pipp", _with_gil(_bits))


def _with_gil(draw: Callable[..., Val]) -> Callable[..., Val]:
    def shared(*arguments: Val) -> Val:
        *own, ensure, release = arguments
        (token,) = call_address(ensure, result="w")
        drawn = draw(*own)
        call_address(release, token)
        return drawn

    return shared


def _get(state: Val, position: Val | int) -> Val:
    return load(at(state, position, 32), 0, "w").convert("arith.extui", integer(64))


def _set(state: Val, position: Val | int, value: Val) -> None:
    store(value.convert("arith.trunci", integer(32)), at(state, position, 32), 0)


def _next(state: Val) -> Val:
    def twist(number: Val) -> None:
        k, words = word(number), at(state, 1, 32)
        pair = _get(words, k) & 0x80000000 | _get(words, (k + 1) % _WORDS) & 0x7FFFFFFF
        _set(words, k, _get(words, (k + _MIDDLE) % _WORDS) ^ pair >> 1 ^ (pair & 1) * _TWIST)

    is_spent = _get(state, 0) >= _WORDS
    index = select(is_spent, 0, _get(state, 0))
    if_else(is_spent, lambda: for_loop(0, _WORDS, 1, [], twist))
    _set(state, 0, index + 1)
    y = _get(state, index + 1)
    y ^= y >> 11
    y ^= y << 7 & 0x9D2C5680
    y ^= y << 15 & 0xEFC60000
    return y ^ y >> 18


def _drawn(state: Val) -> Val:
    return call("twister_next", state, result="i")


def _random(state: Val) -> Val:
    high = _drawn(state) >> 5
    return (high << 26 | _drawn(state) >> 6).convert("arith.sitofp", type_of("d")) * 2.0**-53


def _bits(state: Val, count: Val) -> Val:
    """`getrandbits`, for a count below 64."""

    def leading(wanted: Val) -> Val:
        return if_else(wanted > 0, lambda: [_drawn(state) >> 32 - wanted.min(32)], lambda: [word(0)], [count.type])[0]

    low = leading(count)
    return low | leading(count - 32) << 32
