"""Stand-ins for arrays and numbers, which record `sw` ops as ordinary Python operates on them.

Start at `graph.py`, the interface that capture uses.

    recorder                    the function being built, and the current insertion point
    value                       immutable scalars and tensors, with the primitives on them
    array, storage, layout      NumPy's mutable arrays, as strided views of a storage
    words, time_units           the words that hold records and their fields, and casts between units of time
    number, either, traced      Python numbers, values of one of several types, and the stand-ins' base class
    string                      `str` and `bytes`, as vectors of code points
    sizes, checks               symbolic integers, and conditions that are proved, guarded or checked at run time
    inputs                      arguments and their guards
    control, carried_values     branches and loops, and the variables that they carry
    chunking                    loops that test for interrupts once in many iterations
    growable_array, memmaps, unrolling      lists that a loop appends to, `np.memmap`, and which loops to unroll
    host/                       calls from a running graph back into Python
    finished/                   the graph after tracing: its IR, its cache key, and how it is called
"""

from .array import Array
from .either import UNBOUND, UNUSED, Either
from .exceptions import SideExit, Site, Unsupported
from .finished.captured import CapturedGraph
from .graph import Graph
from .number import Number
from .traced import Traced

__all__ = [
    "UNBOUND",
    "UNUSED",
    "Array",
    "CapturedGraph",
    "Either",
    "Graph",
    "Number",
    "SideExit",
    "Site",
    "Traced",
    "Unsupported",
]
