"""Converts between values and the words of a buffer whose element type is not theirs.

A buffer has one element type. So a field of a record array, or a view of another dtype, is assembled from the words
that it spans, lowest first. LLVM merges the narrow loads and stores again.
"""

from collections.abc import Sequence

import numpy as np
from mlir import ir

from ...dialects.types import BOOL, from_mlir
from ...runtime.arrays import leaf_fields, word_dtype
from .exceptions import Unsupported
from .recorder import current
from .value import Value

# Each word of a record that is moved whole takes an op of its own.
_MAX_WORDS_PER_ELEMENT = 256


def word_of(buffer: ir.Value) -> np.dtype:
    type_ = from_mlir(buffer.type)
    assert type_ is not None
    return type_.dtype


def _unsigned(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def _reinterpreted(value: Value, dtype: np.dtype) -> Value:
    if not current().can_hand_over:
        raise Unsupported("under grad or vmap, a field of a record array or a view of another dtype is not compiled")
    return value.cast(dtype) if BOOL in (value.dtype, dtype) or value.dtype == dtype else value.bitcast(dtype)


def joined(words: Sequence[Value], dtype: np.dtype) -> Value:
    """The value of `dtype` that consecutive words hold."""
    part, word = word_dtype(dtype), words[0].dtype
    if len(words) > _MAX_WORDS_PER_ELEMENT:
        raise Unsupported(f"copying whole records of {dtype.itemsize} bytes is not compiled; copy their fields")
    if part == word:
        return Value.from_words(words, dtype)
    count, parts = part.itemsize // word.itemsize, []
    for start in range(0, len(words), count):
        bits, *higher = (_reinterpreted(x, _unsigned(word)).cast(_unsigned(part)) for x in words[start : start + count])
        for position, piece in enumerate(higher, 1):
            bits = bits | (piece << 8 * word.itemsize * position)
        parts.append(_reinterpreted(bits, part))
    return Value.from_words(parts, dtype)


def to_store(value: Value, word: np.dtype) -> list[tuple[int, ir.Value]]:
    """The words of `value`, each with its offset. A record's padding is left out: it may be another view's fields."""
    words = value.words
    if (part := words[0].dtype) != word:
        all_bits = [_reinterpreted(each, _unsigned(part)) for each in words]
        shifts = range(0, 8 * part.itemsize, 8 * word.itemsize)
        pieces = [(bits >> shift if shift else bits).cast(_unsigned(word)) for bits in all_bits for shift in shifts]
        words = [_reinterpreted(piece, word) for piece in pieces]
    spans = [range(start, start + size) for _, start, size in leaf_fields(value.dtype)]
    return [(k, each.parts[0]) for k, each in enumerate(words) if any(k * word.itemsize in span for span in spans)]
