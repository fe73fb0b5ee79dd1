"""Finds the C functions and the state behind NumPy's and Python's generators, in this process."""

import ctypes
import functools
import random
import sys

import numpy as np

from ....passes.target import find_target
from ....runtime.loader import CodeObject
from ... import caching
from ...tracing.host.call_state import Calls, bit_generator_of
from ...tracing.host.native_calls import address_of

_BITGEN_WORDS = 5
_LAYERS, _POINT_BITS = 256, 52
# Covers the rounding in a ratio of two layers' widths.
_ACCEPTANCE_MARGIN = 1 - 1e-9
_TRIAL_DRAWS = 5000
_WORD, _DOUBLE = ctypes.c_int64, ctypes.c_double


@functools.cache
def _own_code() -> CodeObject:
    return CodeObject(caching.helper_code("draws", find_target()))


@functools.cache
def of_function(symbol: str) -> int | None:
    if symbol.startswith("legacy"):
        return _own_code().address(symbol) if _legacy_record() else None
    function = getattr(ctypes.CDLL(np.random._generator.__file__), symbol, None)
    return function and address_of(function)


def borrow(calls: Calls, generator: object, symbol: str, filler: str) -> tuple[int, int, int, int]:
    """Locks the generator. Returns the addresses of the function, its state, the loop that calls it, and its table."""
    calls.hold(generator)
    bits, table = bit_generator_of(generator), 0
    is_legacy = symbol.startswith("legacy")
    state = id(generator) + 8 * (_legacy_record() or 0) if is_legacy else bits.ctypes.bit_generator.value
    if filler and symbol == "random_normal" and type(bits) is np.random.PCG64 and (layers := _ziggurat()) is not None:
        filler, table = "fill_pcg_normals", layers.ctypes.data
    return of_function(symbol) or 0, state, _own_code().address(filler) if filler else 0, table


@functools.cache
def _legacy_record() -> int | None:
    """The offset, in words, of the legacy state struct within a `RandomState`, or None if it is not found.

    The struct is recognized by its first word, which points to the `bitgen_t` just before it.
    """
    example = np.random.RandomState(0)
    words = (_WORD * (type(example).__basicsize__ // 8)).from_address(id(example))
    return next((k for k, word in enumerate(words) if word == id(example) + 8 * (k - _BITGEN_WORDS)), None)


@functools.cache
def _ziggurat() -> np.ndarray | None:
    """The table for `fill_pcg_normals`, or None if that does not reproduce the installed NumPy's stream.

    A source of bits that always picks point 1 of a layer makes NumPy give away that layer's width.
    """
    normal = of_function("random_normal") or 0
    next_word, next_double = ctypes.CFUNCTYPE(_WORD, _WORD)(lambda layer: layer), ctypes.CFUNCTYPE(_DOUBLE)(lambda: 0.0)
    draw = ctypes.CFUNCTYPE(_DOUBLE, ctypes.c_void_p, _DOUBLE, _DOUBLE)(normal)
    sources = ((_WORD * 4)(k | 1 << 9, address_of(next_word), 0, address_of(next_double)) for k in range(_LAYERS))
    widths = np.array([draw(source, 0, 1) for source in sources])
    # A point is accepted if it lies under the layer above. The first two layers are special.
    bounds = np.concatenate([[0, 0], widths[1:-1] / widths[2:] * _ACCEPTANCE_MARGIN * 2**_POINT_BITS])
    table = np.concatenate([widths.view(np.int64), bounds.astype(np.int64)])
    ours, theirs, drawn = np.random.default_rng(0), np.random.default_rng(0), np.empty(_TRIAL_DRAWS)
    fill = ctypes.CFUNCTYPE(None, *[_WORD] * 4, _DOUBLE, _DOUBLE, _WORD)(_own_code().address("fill_pcg_normals"))
    state = ours.bit_generator.ctypes.bit_generator.value
    fill(drawn.ctypes.data, len(drawn), normal, state, 0.3, 1.7, table.ctypes.data)
    is_same = np.array_equal(drawn, theirs.normal(0.3, 1.7, len(drawn))) and ours.random() == theirs.random()
    return table if is_same else None


def borrow_pythons(calls: Calls, generator: object, symbol: str) -> tuple[int, int, int, int]:
    """The addresses of the function and its state, and of the two functions with which it may take the GIL."""
    function = _own_code().address(symbol if len(sys._current_frames()) == 1 else f"shared_{symbol}")
    gil = ctypes.pythonapi.PyGILState_Ensure, ctypes.pythonapi.PyGILState_Release
    return function, id(generator) + object.__basicsize__, address_of(gil[0]), address_of(gil[1])


@functools.cache
def knows_pythons_state() -> bool:
    """Whether a `random.Random` begins with its index and its words."""
    *words, index = (example := random.Random(0)).getstate()[1]
    return list((ctypes.c_uint32 * (1 + len(words))).from_address(id(example) + object.__basicsize__)) == [
        index,
        *words,
    ]
