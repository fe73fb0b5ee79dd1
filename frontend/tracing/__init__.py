"""Stand-ins for arrays and numbers, which record `sw` ops as ordinary Python operates on them."""

from .array import Array
from .either import UNBOUND, UNUSED, Either
from .exceptions import Landed, Rerun, Site, Unsupported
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
    "Landed",
    "Number",
    "Rerun",
    "Site",
    "Traced",
    "Unsupported",
]
