"""Converts dataclasses to JSON and back. Decoding follows the fields' annotations, so it builds no other type."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

# Keyed by the names of the scalar types, which distinguish `long` from `longlong`.
_DTYPES = {np.dtype(code).type.__name__: np.dtype(code) for code in "?bBhHiIlLqQefdFD"}


@functools.cache
def _fields(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls)


def _options(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)


def encode(value: Any) -> Any:
    """Raises `ValueError` for a constant that cannot be stored."""
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        cls: Any = type(value)
        fields = {name: (getattr(value, name), hint) for name, hint in _fields(cls).items()}
        spelled = {name: (_encode_constant if hint is Any else encode)(item) for name, (item, hint) in fields.items()}
        return {"kind": cls.__name__, **spelled}
    if isinstance(value, np.dtype):
        return value.type.__name__
    return [*map(encode, value)] if isinstance(value, tuple) else value


def decode(hint: type[T], data: Any) -> T:
    """Raises `ValueError` unless `data` encodes a value of type `hint`."""
    decoded: T = _decode(hint, data)
    return decoded


def _decode(hint: Any, data: Any) -> Any:
    if hint is Any:
        return _decode_constant(data)
    for option in _options(hint):
        if type(data) is option:
            return data
        if type(data) is list and typing.get_origin(option) is tuple:
            return tuple(_decode(typing.get_args(option)[0], item) for item in data)
        if type(data) is str and option is np.dtype and data in _DTYPES:
            return _DTYPES[data]
        is_record = dataclasses.is_dataclass(option) or hasattr(option, "_fields")
        if type(data) is dict and is_record and data.get("kind") == option.__name__:
            if data.keys() != {"kind", *_fields(option)}:
                raise ValueError(f"a {option.__name__} has the fields {', '.join(_fields(option))}")
            return option(**{name: _decode(field, data[name]) for name, field in _fields(option).items()})
    raise ValueError(f"{data!r:.60} is out of place")


def _encode_constant(value: Any) -> Any:
    cls = type(value)
    if value is None or cls in (bool, int, str):
        return value
    if cls in (tuple, list):
        return {cls.__name__: [*map(_encode_constant, value)]}
    if cls is dict:
        return {"dict": _encode_constant([*value.items()])}
    if cls in (float, bytes):
        return {cls.__name__: value.hex()}
    if cls is complex:
        return {"complex": [value.real.hex(), value.imag.hex()]}
    if cls is slice:
        return {"slice": _encode_constant((value.start, value.stop, value.step))}
    if isinstance(value, np.dtype) and value in _DTYPES.values():
        return {"dtype": value.type.__name__}
    if isinstance(value, np.generic) and cls.__name__ in _DTYPES:
        return {"scalar": [cls.__name__, value.tobytes().hex()]}
    if cls is type and any(value is dtype.type for dtype in _DTYPES.values()):
        return {"type": value.__name__}
    raise ValueError(f"the constant {value!r:.80} is of type {cls.__name__}, which a file cannot hold")


def _decode_constant(data: Any) -> Any:
    match data:
        case None | bool() | int() | str():
            return data
        case {"tuple": list(items)}:
            return tuple(map(_decode_constant, items))
        case {"list": list(items)}:
            return [*map(_decode_constant, items)]
        case {"dict": items}:
            return dict(_decode_constant(items))
        case {"float": str(digits)}:
            return float.fromhex(digits)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"complex": [str(real), str(imaginary)]}:
            return complex(float.fromhex(real), float.fromhex(imaginary))
        case {"slice": bounds}:
            return slice(*_decode_constant(bounds))
        case {"dtype": name}:
            return _decode(np.dtype, name)
        case {"scalar": [name, str(digits)]}:
            return np.frombuffer(bytes.fromhex(digits), _decode(np.dtype, name))[0]
        case {"type": name}:
            return _decode(np.dtype, name).type
    raise ValueError(f"{data!r:.60} is no constant")
