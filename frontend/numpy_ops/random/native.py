"""Draws without Python. The graph calls NumPy's C function directly, on the generator's own state.

The generator's lock is held for the whole call. With parameters that NumPy would reject, the call falls back to Python.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size, product
from ...tracing import Array, Number, checks, sizes
from ...tracing.host.callbacks import Opaque
from ...tracing.host.native_calls import call_native, words_at_start
from ...tracing.number import python_type
from ...tracing.recorder import current
from ...tracing.value import Value
from ..argument_types import PyNumber, Scalar
from ..conversion import as_array
from . import addresses

_FLOAT = np.dtype(np.float64)
# Outside a loop, only this many normal deviates are drawn so much faster that it pays for the set-up.
_MIN_NORMALS_OUTSIDE_LOOPS = 2000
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
        **{name: _Function(f"random_{name}") for name in ("standard_exponential", "standard_cauchy")},
        # Adding -0.0 changes nothing.
        "standard_normal": _Function("random_normal", last=(-0.0, 1.0)),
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
        **dict.fromkeys(("randn", "standard_normal"), _Function("legacy_normal", last=(-0.0, 1.0))),
        "normal": _Function("legacy_normal", _LOCATED),
        "standard_exponential": _Function("legacy_exponential", last=(1.0,)),
        "exponential": _Function("legacy_exponential", _SCALE),
        "randint": _Function("random_bounded_uint64", _BOUNDS, int),
    },
}


def draw(
    name: str, generator: object, args: Sequence[object], kwargs: Mapping[str, object], shape: Sequence[Size] | None
) -> Array | PyNumber | None:
    """Emits a native draw of a number, or of an array of `shape`. Returns None if the draw must go through Python."""
    recorder, owner = current(), python_type(generator).__name__
    function = _FUNCTIONS[owner].get(name)
    if function is None or not _is_worthwhile(function, shape) or addresses.of_function(function.symbol) is None:
        return None
    if (given := _bind_arguments(function, () if name in ("rand", "randn") else args, kwargs)) is None:
        return None
    has_bounds = function.parameters is _BOUNDS
    arguments = _integer_arguments(given, owner == "RandomState") if has_bounds else _float_arguments(function, given)
    dtype = _FLOAT if function.result is float else INT64
    filler = (
        "" if shape is None else "fill_integers" if has_bounds else "fill_floats" if dtype == _FLOAT else "fill_counts"
    )
    key = "draws", generator.number if isinstance(generator, Opaque) else id(generator), function.symbol, filler
    address, state, fill, table = words_at_start(key, 4, addresses.borrow, generator, function.symbol, filler)
    if shape is None:
        value = call_native(function.symbol, address, [state, *arguments], dtype)
        drawn = (Array.result if function.result is np.int64 else Number.of)(value)
    else:
        drawn, padding = Array.empty(shape, dtype), [Value.constant(0.0)] * (2 - len(arguments))
        call_native(
            filler, fill, [drawn, Value.of_size(product(shape)), address, state, *arguments, *padding, table], INT64
        )
    recorder.note_effect()
    recorder.work.append(tuple(shape or ()))
    recorder.fallbacks.append((recorder.site, f"{owner}.{name} runs in NumPy"))
    return drawn


def _is_worthwhile(function: _Function, shape: Sequence[Size] | None) -> bool:
    recorder = current()
    is_in_loop = any(scope.is_loop for scope in recorder.scope.outward())
    is_long = function.symbol == "random_normal" and sizes.estimate(product(shape or ())) >= _MIN_NORMALS_OUTSIDE_LOOPS
    return recorder.can_hand_over and recorder.takes_fallbacks and (is_in_loop or is_long)


def _bind_arguments(function: _Function, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Any] | None:
    """The parameters in order, if all are scalars and nothing else but a size is given."""
    names = list(function.parameters)
    if len(args) > len(names) + 1 or not {*kwargs} <= {*[*names, "size"][len(args) :]}:
        return None
    args = args[: len(names)]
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
