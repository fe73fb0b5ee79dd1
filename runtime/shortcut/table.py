"""The table that the native shortcut follows: a header of 8-byte words, which points to lists of rows."""

import enum


class Shared(enum.IntEnum):
    """What all shortcuts of a process have in common. The lower-case names are CPython's and NumPy's functions."""

    SPARE = 0  # The address of a context, or 0 while a call has it.
    RESULTS = enum.auto()
    EPOCH = enum.auto()  # The value of `threads.epoch` when the spare context last counted its threads.
    CURRENT_EPOCH = enum.auto()  # The address of `threads.epoch`.
    CLAIMED_BYTES = enum.auto()  # The spare context's `claimed_bytes`.
    NONE = enum.auto()
    ARRAY_TYPE = enum.auto()
    new_array = enum.auto()
    new_scalar = enum.auto()
    new_tuple = enum.auto()
    new_float = enum.auto()
    new_int = enum.auto()
    value_of_int = enum.auto()
    set_item = enum.auto()
    hold = enum.auto()
    drop = enum.auto()
    call = enum.auto()
    fetch_error = enum.auto()
    normalize_error = enum.auto()
    call_with = enum.auto()
    release_gil = enum.auto()
    take_gil = enum.auto()


class Header(enum.IntEnum):
    """Each list takes two words: how many rows it has, and their address."""

    SHARED = 0
    ENTRY = 1
    RENEW = 2  # A Python function of a status, which replaces the spare context and raises the call's error.
    # If that raises after a call that has ended well, as in a signal handler, this takes the outputs and the error.
    RECOVER = 3
    OUTPUT_COUNT = 4
    SLOTS = 5  # (value): filled in ahead where it depends only on the layouts.
    CHECKS = 7  # (input, word of the object, index or -1 for the field itself, mask, expected)
    SPANS = 9  # (input, lowest byte, end, role as in `runtime/overlap.py`) of each array, if one is written.
    ARGUMENTS = 11  # (slot, input, Passing)
    ALLOCATIONS = 13  # (slot, output, dtype, rank, address of the shape, address of the strides)
    OUTPUTS = 15  # (output, Making, number or object, dtype, the result that is a length, bytes of an element)


ROW_WORDS = {
    Header.SLOTS: 1,
    Header.CHECKS: 5,
    Header.SPANS: 4,
    Header.ARGUMENTS: 3,
    Header.ALLOCATIONS: 6,
    Header.OUTPUTS: 6,
}


class Passing(enum.IntEnum):
    """How an input is passed in its slot."""

    BUFFER = 0
    WORD = 1  # A float or a NumPy scalar keeps its value where an array keeps its data pointer.
    INT = 2


class Making(enum.IntEnum):
    """How an output object is made."""

    INPUT = 0
    CONSTANT = 1
    SCALAR = 2
    FLOAT = 3
    INT = 4
    VECTOR = 5  # A copy of the scratch memory that a result points to.
