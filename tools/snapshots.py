"""Snapshots of a call's results and side effects, as picklable data, and the first difference between two."""

import inspect
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..frontend.tensor import Tensor

_MAX_NESTING_DEPTH = 12
_NUMERIC = (np.ndarray, np.generic, float, complex)
_UNCHANGING = (types.ModuleType, types.FunctionType, type)


class Leaf(NamedTuple):
    """`kind` describes the type, dtype and shape. `value` is an array, text, or None if only the kind is compared."""

    kind: str
    value: Any = None


# By paths such as `result[0]`.
Snapshot = dict[str, Leaf]


def kind_of(value: Any) -> str:
    if isinstance(value, np.ndarray | Tensor):
        prefix = "" if type(value) is np.ndarray else f"{type(value).__name__} of "
        return f"{prefix}{value.dtype}[{','.join(map(str, value.shape))}]"
    name = f"{'numpy.' * isinstance(value, np.generic)}{type(value).__name__}"
    return f"{name} of {len(value)}" if type(value) in (list, tuple, dict, set) else name


def outer_variables(function: types.FunctionType) -> dict[str, Any]:
    """The globals and closure variables that `function` itself names."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    found = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    found |= {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    return {name: value for name, value in found.items() if not isinstance(value, _UNCHANGING)}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def snapshot(named: dict[str, Any]) -> Snapshot:
    """Flatten the named values into leaves. Arrays are referenced, not copied."""
    return dict(leaf for name, value in named.items() for leaf in _leaves(name, value, ()))


def _leaves(path: str, value: Any, outer: tuple[int, ...]) -> Iterator[tuple[str, Leaf]]:
    yield path, Leaf(kind_of(value), _contents(value))
    if id(value) not in outer and len(outer) < _MAX_NESTING_DEPTH:
        for suffix, part in _parts(value):
            yield from _leaves(path + suffix, part, (*outer, id(value)))


def _contents(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.numpy()
    if isinstance(value, _NUMERIC) or _is_array_like(value):
        return None if (array := np.asarray(value)).dtype.hasobject else array
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if type(value) is int:
        return repr(value) if value.bit_length() < 4096 else hex(value)
    return repr(value) if type(value) in (bool, str, bytes, range) else None


def _is_array_like(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("pandas", "xarray") and hasattr(value, "shape")


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        return [(f"[{position}]", item) for position, item in enumerate(value)]
    if isinstance(value, dict):
        keys = (repr(key) if _contents(key) is not None else f"item {k}" for k, key in enumerate(value))
        return [(f"[{key}]", item) for key, item in zip(keys, value.values(), strict=True)]
    if isinstance(value, _UNCHANGING) or not (_is_user_class(type(value)) or type(value) is types.SimpleNamespace):
        return []
    # The default state of an object is its dict, or a pair of that and its slots.
    state: Any = object.__getstate__(value)
    holders = state if type(state) is tuple else [state]
    return [(f".{name}", field) for holder in filter(None, holders) for name, field in holder.items()]


def _is_user_class(cls: type) -> bool:
    """Whether the user defined the class. A library's objects keep caches, which differ between equivalent runs."""
    is_installed = "site-packages" in str(getattr(sys.modules.get(cls.__module__), "__file__", ""))
    return not is_installed and cls.__module__.partition(".")[0] not in {*sys.stdlib_module_names, "stepwell"}


@dataclass(frozen=True)
class Tolerance:
    """Floats agree within `rtol * abs(plain) + atol`. None stands for a default that depends on the dtype."""

    rtol: float | None = None
    atol: float | None = None

    def agrees(self, got: np.ndarray, want: np.ndarray, scale: float) -> np.ndarray:
        if want.dtype.kind not in "fc":
            return np.asarray((got == want) | ((got != got) & (want != want)))
        epsilon = float(np.finfo(want.dtype).eps)
        rtol = epsilon**0.5 if self.rtol is None else self.rtol
        # Sums may be reordered, and cancellation leaves an error in proportion to the terms, not to the result.
        atol = min(32 * epsilon, epsilon**0.5) * max(scale, largest(want)) if self.atol is None else self.atol
        with np.errstate(all="ignore"):
            return np.asarray(np.isclose(got, want, rtol, atol, equal_nan=True))


def largest(array: Any) -> float:
    """The greatest finite magnitude, if `array` is an array of floats."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fc":
        return 0.0
    with np.errstate(all="ignore"):
        magnitudes = np.abs(array)
    return float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0))


def first_difference(compiled: Snapshot, plain: Snapshot, tolerance: Tolerance, scale: float) -> str | None:
    for path in dict.fromkeys([*compiled, *plain]):
        got, want = (each.get(path, Leaf("nothing")) for each in (compiled, plain))
        if got.kind != want.kind:
            return _sides(path, got.kind, want.kind)
        if isinstance(want.value, np.ndarray):
            if difference := _of_arrays(path, got.value, want.value, tolerance, scale):
                return difference
        elif got.value != want.value:
            return _sides(path, got.value, want.value)
    return None


def _of_arrays(path: str, got: np.ndarray, want: np.ndarray, tolerance: Tolerance, scale: float) -> str | None:
    if kind_of(got) != kind_of(want):
        return _sides(path, kind_of(got), kind_of(want))
    if (agrees := tolerance.agrees(got, want, scale)).all():
        return None
    index = np.unravel_index(np.argmin(agrees), want.shape)
    count = f" ({agrees.size - agrees.sum():,} of {agrees.size:,} elements differ)"
    where = f"{path}[{', '.join(map(str, index))}]{count}" if want.ndim else path
    return _sides(where, str(got[index]), str(want[index]))


def _sides(where: str, compiled: str, plain: str) -> str:
    return f"in {where}\n  compiled: {compiled:.200}\n  plain:    {plain:.200}"
