"""Scalar draws inside a loop. The graph calls NumPy's C function directly, on the generator's own state.

The generator's lock is held for the whole call. With parameters that NumPy would reject, the call falls back to Python.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....dialects.attributes import NATIVE
from ....dialects.types import INT64
from ....passes.target import find_target
from ....runtime.loader import CodeObject
from ... import caching, transform_stack
from ...tracing import Array, Number, checks
from ...tracing.host.call_state import Calls, bit_generator_of
from ...tracing.host.callbacks import Opaque, Source, at_start, call_declared
from ...tracing.number import python_type
from ...tracing.recorder import current
from ...tracing.value import Value
from ..argument_types import PyNumber, Scalar
from ..conversion import as_array

_FLOAT = np.dtype(np.float64)
_BITGEN_WORDS = 5
# The constraints on parameters. Each predicate takes a Python number or a `Value`.
_LIMITS: dict[str, Callable[[Any], Any]] = {
    "any": lambda x: True,
    "positive": lambda x: x > 0,
    "unsigned": lambda x: x.bitcast(INT64) >= 0 if isinstance(x, Value) else math.copysign(1, x) > 0,
    "rate": lambda x: (x >= 0) & (x < 1e18),
    "chance": lambda x: (x > 0) & (x <= 1),
}


class _Function(NamedTuple):
    """A C function of NumPy's. Each parameter has a default (or None) and a key of `_LIMITS`.

    `last` holds constant arguments that follow the parameters.
    """

    symbol: str
    parameters: Mapping[str, tuple[float | None, str]] = {}
    result: type = float
    last: tuple[float, ...] = ()


_SCALE = {"scale": (1.0, "unsigned")}
_LOCATED = {"loc": (0.0, "any"), **_SCALE}
_OF_BOTH = {
    "random": _Function("random_standard_uniform"),
    "uniform": _Function("random_uniform", {"low": (0.0, "any"), "high": (1.0, "any")}),
    "poisson": _Function("random_poisson", {"lam": (1.0, "rate")}, int),
}
_BOUNDS = {"low": (None, "any"), "high": (None, "any")}
_FUNCTIONS: dict[str, dict[str, _Function]] = {
    "Generator": {
        **_OF_BOTH,
        **{
            name: _Function(f"random_{name}") for name in ("standard_normal", "standard_exponential", "standard_cauchy")
        },
        **{name: _Function(f"random_{name}", _LOCATED) for name in ("normal", "laplace", "gumbel", "logistic")},
        **{name: _Function(f"random_{name}", _SCALE) for name in ("exponential", "rayleigh")},
        **{name: _Function(f"random_{name}", {"df": (None, "positive")}) for name in ("chisquare", "standard_t")},
        "lognormal": _Function("random_lognormal", {"mean": (0.0, "any"), "sigma": (1.0, "unsigned")}),
        "standard_gamma": _Function("random_standard_gamma", {"shape": (None, "unsigned")}),
        "gamma": _Function("random_gamma", {"shape": (None, "unsigned"), **_SCALE}),
        "beta": _Function("random_beta", {"a": (None, "positive"), "b": (None, "positive")}),
        "geometric": _Function("random_geometric", {"p": (None, "chance")}, int),
        "integers": _Function("random_bounded_uint64", _BOUNDS, np.int64),
    },
    "RandomState": {
        **_OF_BOTH,
        **dict.fromkeys(("rand", "random_sample"), _OF_BOTH["random"]),
        **dict.fromkeys(("randn", "standard_normal"), _Function("legacy_normal", last=(0.0, 1.0))),
        "normal": _Function("legacy_normal", _LOCATED),
        "standard_exponential": _Function("legacy_exponential", last=(1.0,)),
        "exponential": _Function("legacy_exponential", _SCALE),
        "randint": _Function("random_bounded_uint64", _BOUNDS, int),
    },
}


def draw(name: str, generator: object, args: Sequence[object], kwargs: Mapping[str, object]) -> Array | PyNumber | None:
    """Emits a native draw and returns its result, or returns None if the draw must go through Python."""
    recorder, owner = current(), python_type(generator).__name__
    function = _FUNCTIONS[owner].get(name)
    if function is None or not _is_worthwhile() or _address(function.symbol) is None:
        return None
    if (given := _bind_arguments(function, args, kwargs)) is None:
        return None
    arguments = (
        _integer_arguments(given, owner == "RandomState")
        if function.parameters is _BOUNDS
        else _float_arguments(function, given)
    )

    def fill(source: Source, vector: str) -> str:
        return f"{vector}[:] = {source.constant(_borrow)}(calls, {source.argument(generator)}, {function.symbol!r})"

    key = "draws", generator.number if isinstance(generator, Opaque) else id(generator), function.symbol
    addresses, cell = at_start(key, 2, INT64, fill), Array.empty([], _FLOAT if function.result is float else INT64)
    operands = [value.parts[0] for value in (addresses.element_value([0]), addresses.element_value([1]), *arguments)]
    call_declared(f"native.{function.symbol}", [*operands, cell.storage.as_buffer()], **{NATIVE: True})
    recorder.note_effect()
    recorder.fallbacks.append((recorder.site, f"{owner}.{name} runs in NumPy"))
    return (Array.result if function.result is np.int64 else Number.of)(cell.read_value())


def _is_worthwhile() -> bool:
    recorder = current()
    is_in_loop = any(scope.is_loop for scope in recorder.scope.outward())
    return recorder.is_for_cpu_calls and is_in_loop and recorder.takes_fallbacks and not transform_stack.active()


def _bind_arguments(function: _Function, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Any] | None:
    """The parameters in order, if all are scalars and nothing else is given."""
    names = list(function.parameters)
    if len(args) > len(names) or not {*kwargs} <= {*names[len(args) :]}:
        return None
    given = [*args, *(kwargs.get(name, function.parameters[name][0]) for name in names[len(args) :])]
    kinds: tuple[type, ...] = (int, np.int64, np.int32, float, np.float64, np.float32)
    if function.parameters is _BOUNDS:
        given, kinds = [0, given[0]] if given[1] is None else given, kinds[:3]
    are_scalars = all(python_type(x) in kinds and (type(x) is not int or abs(x) < 2**62) for x in given)
    return given if are_scalars else None


def _operand(x: Scalar, dtype: np.dtype) -> Any:
    """A constant stays a Python number, so that its checks leave nothing in the graph."""
    return as_array(x).read_value().cast(dtype) if isinstance(x, Array | Number) else dtype.type(x).item()


def _value(x: Value | float, dtype: np.dtype) -> Value:
    return x if isinstance(x, Value) else Value.constant(x, dtype)


def _float_arguments(function: _Function, given: Sequence[Scalar]) -> list[Value]:
    numbers = [_operand(x, _FLOAT) for x in given]
    for number, (_, limit) in zip(numbers, function.parameters.values(), strict=True):
        checks.require(_LIMITS[limit](number))
    if function.symbol == "random_uniform":
        numbers[1] -= numbers[0]
        checks.require(numbers[1] < math.inf)
        checks.require(_LIMITS["unsigned"](numbers[1]))
    return [_value(number, _FLOAT) for number in (*numbers, *function.last)]


def _integer_arguments(bounds: Sequence[Scalar], is_masked: bool) -> list[Value]:
    low, high = (_operand(bound, INT64) for bound in bounds)
    checks.require(low < high)
    reach = _value(high - 1 - low, INT64)
    mask = reach.cast(np.uint64)
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= mask >> shift
    return [_value(low, INT64), reach, mask.cast(INT64), _value(int(is_masked), INT64)]


def _borrow(calls: Calls, generator: object, symbol: str) -> tuple[int | None, int]:
    """Locks the generator, and returns the addresses of the C function and of the state that it takes."""
    calls.hold(generator)
    if symbol.startswith("legacy"):
        return _address(symbol), id(generator) + 8 * (_legacy_record() or 0)
    return _address(symbol), bit_generator_of(generator).ctypes.bit_generator.value


@functools.cache
def _address(symbol: str) -> int | None:
    if symbol.startswith("legacy"):
        return _legacy_code().address(symbol) if _legacy_record() else None
    function = getattr(ctypes.CDLL(np.random._generator.__file__), symbol, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


@functools.cache
def _legacy_code() -> CodeObject:
    return CodeObject(caching.helper_code("legacy_draws", find_target()))


@functools.cache
def _legacy_record() -> int | None:
    """The offset, in words, of the legacy state struct within a `RandomState`, or None if it is not found.

    The struct is recognized by its first word, which points to the `bitgen_t` just before it.
    """
    example = np.random.RandomState(0)
    words = (ctypes.c_int64 * (type(example).__basicsize__ // 8)).from_address(id(example))
    return next((k for k, word in enumerate(words) if word == id(example) + 8 * (k - _BITGEN_WORDS)), None)
