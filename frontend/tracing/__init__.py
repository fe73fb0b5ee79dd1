"""Stand-ins for arrays and numbers, which record `sw` ops as ordinary Python operates on them."""

from .array import Array
from .captured import CapturedGraph
from .either import UNBOUND, UNUSED, Either
from .graph import Graph
from .number import Number
from .outcomes import Landed, Rerun, Site, Unsupported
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
