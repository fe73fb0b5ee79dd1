"""Index set splitting: finds the ranges of a loop in which comparisons of its index with invariants do not change.

Rolls and pads produce such comparisons. Within each range their accesses are contiguous.
"""

from ..analysis.polynomial import Size, lone_atom, split
from ..emit import INT_PREDICATES
from . import expr as ex
from .expr import Expr, Rewriter

_MIRRORED = {"slt": "sgt", "sle": "sge", "sgt": "slt", "sge": "sle"}
# For a min or max, the comparison under which it returns its first operand.
_CLAMPS = {"arith.minsi": "sle", "arith.maxsi": "sge"}
_ON_POSITIONS = {"arith.cmpi", "arith.select", "arith.addi", "arith.subi", *_CLAMPS}
# An index that starts this close to zero is taken never to overflow.
_MAX_START_WITHOUT_OVERFLOW = 2**32


def is_positional(node: Expr) -> bool:
    """Whether `node` is a test or clamp of loop indices alone, which index splitting makes free in most iterations."""
    if node.reads or node.type not in ("i1", "i64") or not node.dims:
        return False
    return node.name == "arith.andi" or (node.name in _ON_POSITIONS and node.dims.bit_count() == 1)


class UniformRange:
    """The iterations of a loop from index 0 up to the first change in any comparison of its index.

    `settle` simplifies an expression for that range, and collects `assumptions` and `distances` as it goes. Its result
    is valid if the assumptions hold; they say that no clamped address has reached its bound. Each distance is an
    unsigned limit on the number of iterations after the first.
    """

    def __init__(self, loop: int) -> None:
        self._loop = loop
        self.distances: dict[Expr, None] = {}
        self.assumptions: dict[Expr, None] = {}
        self.settle = Rewriter(self._in_data, 1 << loop)
        self._settle_address = Rewriter(lambda node: self._comparison(node) or self._clamp(node), 1 << loop)

    def _in_data(self, node: Expr) -> Expr | None:
        return self._settle_address(node) if node.name == "load" else self._comparison(node)

    def _comparison(self, node: Expr) -> Expr | None:
        if node.name != "arith.cmpi" or (predicate := INT_PREDICATES[node.payload]) not in _MIRRORED:
            return None
        a, b = node.args
        return self._threshold(a, predicate, b) or self._threshold(b, _MIRRORED[predicate], a)

    def _clamp(self, node: Expr) -> Expr | None:
        for moving, bound in (node.args, node.args[::-1]) if node.name in _CLAMPS else ():
            if (is_free := self._threshold(moving, _CLAMPS[node.name], bound)) is not None:
                self.assumptions[is_free] = None
                return moving
        return None

    def _threshold(self, moving: Expr, predicate: str, bound: Expr) -> Expr | None:
        """The comparison's value in the first iteration, if `moving` has a step of 1 or -1 and `bound` is invariant."""
        if bound.dims or moving.dims != 1 << self._loop or moving.type != "i64":
            return None
        step, first = split(ex.as_size(moving), lone_atom(ex.dim(self._loop)))
        if step not in (1, -1) or ex.dims_of(first):
            return None
        changes_on_arrival = (predicate in ("slt", "sge")) == (step == 1)
        self._stop(first, step, bound, changes_on_arrival)
        if not isinstance(first, int) or abs(first) > _MAX_START_WITHOUT_OVERFLOW:
            self._stop(first, step, ex.const("i64", 2**63 - 1 if step == 1 else -(2**63)), False)
        return ex.op("arith.cmpi", ex.index(first), bound, type_="i1", predicate=INT_PREDICATES.index(predicate))

    def _stop(self, first: Size, step: Size, last: Expr, is_excluded: bool) -> None:
        ends = (last, ex.index(first)) if step == 1 else (ex.index(first), last)
        distance = ex.op("arith.subi", *ends)
        self.distances[ex.op("arith.subi", distance, ex.const("i64", 1)) if is_excluded else distance] = None

    def length(self, at_most: Size) -> Expr:
        following = ex.index(at_most - 1)
        for distance in self.distances:
            following = ex.op("arith.minui", following, distance)
        return ex.op("arith.addi", following, ex.const("i64", 1))
