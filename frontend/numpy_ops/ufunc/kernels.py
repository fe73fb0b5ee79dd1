"""The registry of ufunc inner loops, and helpers for writing them.

An inner loop is a function on `Value`s that already have the loop's dtypes. Each is a scalar or has the common shape.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ....passes.folding import constant_of
from ... import transform_stack
from ...tracing import Array, Unsupported, control
from ...tracing.recorder import current
from ...tracing.value import Value, apply, conform

T = TypeVar("T")
Loop = TypeVar("Loop", bound=Callable[..., Any])

# Keyed by ufunc and the dtype kind of the first operand. Kinds are NumPy's, but float16 is "e" and complex64 is "F".
LOOPS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {}
# Keyed by ufunc name and kind: the formula that `grad` differentiates in place of a loop. It may differ from the loop
# by a constant. If it returns None, the loop itself is differentiated.
SURROGATES: dict[tuple[str, str], Callable[..., Any]] = {}

_NARROW_KINDS = {np.dtype(np.float16): "e", np.dtype(np.complex64): "F"}
_WIDER = {np.dtype(np.float16): np.dtype(np.float32), np.dtype(np.complex64): np.dtype(np.complex128)}


def loop(kinds: str, *ufuncs: np.ufunc) -> Callable[[Loop], Loop]:
    """Registers the inner loop of `ufuncs` for the dtype kinds in `kinds`.

    Without a loop of their own, float16 and complex64 run in the next wider type and are rounded once.
    """

    def register(function: Loop) -> Loop:
        LOOPS.update({(ufunc, kind): function for ufunc in ufuncs for kind in kinds})
        return function

    return register


def run_loop(ufunc: np.ufunc, *values: Value) -> Any:
    """The ufunc's result, or a tuple of them. A result that depends on no tensor may be a scalar."""
    dtype = values[0].dtype
    if function := LOOPS.get((ufunc, _NARROW_KINDS.get(dtype, dtype.kind))):
        formula = SURROGATES.get((ufunc.__name__, dtype.kind))
        return function(*values) if formula is None else with_derivative_of(function(*values), lambda: formula(*values))
    if dtype not in _WIDER:
        raise Unsupported(f"{ufunc.__name__} is not compiled for {dtype}")

    def narrowed(result: Value) -> Value:
        return result.cast(dtype) if result.dtype == _WIDER[dtype] else result

    results = run_loop(ufunc, *(x.cast(_WIDER[dtype]) if x.dtype == dtype else x for x in values))
    return tuple(map(narrowed, results)) if isinstance(results, tuple) else narrowed(results)


def is_differentiated() -> bool:
    return current().keys.has("Grad") and any(each.kind == "grad" for each in transform_stack.active())


def with_derivative_of(result: Any, formula: Callable[[], Any]) -> Any:
    """Returns `result`, a value or a tuple of values. Under `grad` it has the derivatives of `formula()`."""
    return _with_surrogate(result, formula()) if is_differentiated() else result


def _with_surrogate(result: Any, formula: Any) -> Any:
    if formula is None:
        return result
    if isinstance(result, tuple):
        return tuple(map(_with_surrogate, result, formula))
    if result.is_complex:
        return Value.from_parts(*map(_with_surrogate, (result.real, result.imag), (formula.real, formula.imag)))
    return apply("surrogate", result, formula)


def stop_gradient(x: Value) -> Value:
    """Returns `x`, which `grad` treats as a constant."""
    return with_derivative_of(x, lambda: x.full(0))


def known(x: Value) -> Any:
    """If `x` is a constant whose elements are all equal, returns that Python number. Otherwise returns None."""
    parts = [constant_of(part) for part in x.parts]
    numbers = [part.item() for part in parts if part is not None]
    if len(numbers) < len(parts):
        return None
    return complex(*numbers) if x.is_complex else numbers[0]


def anywhere(condition: Value) -> Value:
    return condition.reduce("or", range(condition.ndim))


def until_zero(step: Callable[..., Sequence[Value]], *state: Value) -> list[Value]:
    """Apply `step` at least once, and until the last value of the state is zero everywhere."""

    def body(carried: list[Array]) -> tuple[Array, list[Array]]:
        following = step(*(array.read_value() for array in carried))
        return Array.result(anywhere(following[-1].ne(0))), [Array.result(value) for value in following]

    return [array.read_value() for array in control.loop([Array.result(x) for x in conform(*state)], body)]


def power_by_squaring(x: T, count: int, multiply: Callable[[T, T], T]) -> T:
    """`x` to a positive power, by squaring."""
    if count == 1:
        return x
    half = power_by_squaring(x, count // 2, multiply)
    square = multiply(half, half)
    return multiply(square, x) if count % 2 else square
