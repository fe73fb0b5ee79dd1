"""Stand-ins for arrays and numbers, which record `sw` ops as ordinary Python operates on them."""

from .array import Array
from .captured import CapturedGraph
from .either import UNBOUND, Either
from .graph import Graph
from .number import Number
from .outcomes import Rerun, Site, Unsupported
from .traced import Traced

__all__ = ["UNBOUND", "Array", "CapturedGraph", "Either", "Graph", "Number", "Rerun", "Site", "Traced", "Unsupported"]
