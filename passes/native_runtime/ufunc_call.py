"""Calls a ufunc's inner loop on one element."""

from ..emit import Val, for_loop, if_else, integer
from ..lowlevel import at, call_address, define, load, stack, store, word

_MAX_OPERANDS = 32
_EXPONENT = 0x7FF << 52


def define_ufunc_call() -> None:
    define("call_ufunc", "pipppppp", _call_ufunc)


def _call_ufunc(
    cells: Val, count: Val, loop: Val, data: Val, ensure: Val, occurred: Val, clear: Val, release: Val
) -> Val:
    """`cells` has a word for each operand, with the result last. Returns whether the loop set a Python error."""

    def describe(k: Val) -> None:
        store(at(cells, k), operands, k)
        store(8, steps, k)

    def take_error() -> list[Val]:
        (token,) = call_address(ensure, result="w")
        (error,) = call_address(occurred, result="i")
        call_address(clear)
        call_address(release, token)
        return [error]

    operands, steps, length = stack(_MAX_OPERANDS), stack(_MAX_OPERANDS), stack(1)
    for_loop(0, count, 1, [], describe)
    store(1, length, 0)
    call_address(loop, operands, length, steps, data)
    # Asking takes the GIL. A loop that fails leaves a zero, an infinity or NaN.
    exponent = load(cells, count - 1) & _EXPONENT
    return if_else(exponent.eq(0) | exponent.eq(_EXPONENT), take_error, lambda: [word(0)], [integer(64)])[0]
