"""Sort keys: signed integers of 32 or 64 bits that have the same order as the elements they stand for."""

from typing import Any

import numpy as np

from ...sw.terms import Term, apply, where


def _key_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.int64 if dtype.itemsize == 8 else np.int32)


def bitcast(x: Term, dtype: Any) -> Term:
    return apply("bitcast", x, dtype=np.dtype(dtype))


def _mirrored(bits: Term) -> Term:
    """Reverses the order of the negative numbers, which converts between sign-magnitude and two's complement order."""
    return apply("xor", bits, apply("shr", bits, 8 * bits.dtype.itemsize - 1) & np.iinfo(bits.dtype).max)


def _nans_of_one_sign(dtype: np.dtype) -> int:
    return (1 << np.finfo(dtype).nmant) - 1


def to_key(x: Term) -> Term:
    """A distinct key for each bit pattern, so that `from_key` is its inverse."""
    key = _key_dtype(x.dtype)
    if x.dtype.kind == "f":
        # The negative NaNs would come first. The subtraction wraps them round to the end.
        return (_mirrored(bitcast(x, f"i{x.dtype.itemsize}")) - _nans_of_one_sign(x.dtype)).cast(key)
    if x.dtype.kind == "u" and x.dtype.itemsize == key.itemsize:
        return apply("xor", x.cast(key), np.iinfo(key).min)
    return x.cast(key)


def from_key(key: Term, dtype: np.dtype) -> Term:
    if dtype.kind == "f":
        return bitcast(_mirrored(key.cast(np.dtype(f"i{dtype.itemsize}")) + _nans_of_one_sign(dtype)), dtype)
    if dtype.kind == "u" and dtype.itemsize == key.dtype.itemsize:
        return apply("xor", key, np.iinfo(key.dtype).min).cast(dtype)
    return key.cast(dtype)


def to_tying_key(x: Term) -> Term:
    """A key that is equal for both zeros, and for all NaNs. Its magnitude has no more bits than the element."""
    if x.dtype.kind != "f":
        return to_key(x)
    signed = np.dtype(f"i{x.dtype.itemsize}")
    bits, infinity = bitcast(x, signed), int(np.array(np.inf, x.dtype).view(signed))
    magnitude = bits & np.iinfo(signed).max
    return where(magnitude <= infinity, where(bits < 0, -magnitude, magnitude), infinity + 1).cast(_key_dtype(x.dtype))
