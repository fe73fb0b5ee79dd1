"""`Nest`, a perfect loop nest, and the transformations of its loops that preserve its meaning."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from mlir import ir

from ..analysis.polynomial import Size, atoms, divide, dot, lone_atom, split, terms
from . import expr as ex
from .expr import Expr, Memory, Rewriter

# The `combine` of a sum of products. `value` is a multiplication, which may be fused into the addition.
FUSED_SUM = "math.fma"
FLOAT_SUMS = ("arith.addf", FUSED_SUM)


@dataclass(frozen=True)
class Store:
    """Stores `value` at `indices`. With `combine`, it stores the reduction by that op over the reduced loops."""

    memory: Memory
    indices: tuple[Size, ...]
    value: Expr
    combine: str | None = None
    # The location of the combining op, if it has one of its own.
    location: ir.Location | None = field(default=None, compare=False)
    # Loads whose cache lines are prefetched at each point. They may lie outside their buffers.
    prefetched: tuple[Expr, ...] = ()

    @property
    def place(self) -> Expr:
        """The load that would read what this stores."""
        return ex.load(self.memory, self.indices)

    def rewritten(self, rewrite: Rewriter) -> Store:
        place, prefetched = rewrite(self.place), tuple(map(rewrite, self.prefetched))
        return Store(place.payload, place.sizes, rewrite(self.value), self.combine, self.location, prefetched)


@dataclass(frozen=True, eq=False)
class Nest:
    """Loops with these `extents` around a list of stores. A point is one iteration of all the loops.

    At each point all loads come before all stores. The points are independent unless the nest is `ordered`. `reduced`
    holds the numbers of the reduction loops, and `ops` the ops that the nest was read from.
    """

    extents: tuple[Size, ...]
    stores: tuple[Store, ...]
    location: ir.Location
    reduced: frozenset[int] = frozenset()
    ordered: bool = False
    ops: tuple[ir.Operation, ...] = field(default=(), repr=False)

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def parallel(self) -> list[int]:
        return [number for number in range(self.rank) if number not in self.reduced]

    @functools.cached_property
    def nodes(self) -> list[Expr]:
        return ex.nodes([root for store in self.stores for root in (store.value, *store.place.children)])

    @functools.cached_property
    def loads(self) -> list[Expr]:
        return [node for node in self.nodes if node.name == "load"]

    @property
    def places(self) -> list[Expr]:
        return [store.place for store in self.stores]

    @property
    def accesses(self) -> list[Expr]:
        return self.loads + self.places

    def rewritten(self, rewrite: Rewriter) -> Nest:
        return replace(self, stores=tuple(store.rewritten(rewrite) for store in self.stores))

    def permuted(self, order: Sequence[int]) -> Nest:
        """Loop k of the result is loop `order[k]`. A loop left out must run once."""
        indices: dict[int, Size] = {old: ex.dim(order.index(old)) if old in order else 0 for old in range(self.rank)}
        reduced = frozenset(new for new, old in enumerate(order) if old in self.reduced)
        extents = tuple(self.extents[old] for old in order)
        return replace(self.rewritten(ex.binding(indices)), extents=extents, reduced=reduced)

    def flattened(self) -> Nest:
        """The nest with each access to a dense view replaced by an access to the underlying flat buffer."""
        return self.rewritten(Rewriter(lambda node: flat_access(node) if node.name == "load" else None))

    def without_unit_loops(self) -> Nest:
        kept = [k for k, extent in enumerate(self.extents) if extent != 1] or [0]
        # A reduction must keep at least one reduced loop.
        return self.permuted(
            sorted({*kept, *([min(self.reduced)] if self.reduced.isdisjoint(kept) and self.reduced else [])})
        )

    def collapsed(self) -> Nest:
        """Drops unit loops, and merges adjacent loops where all indices allow. The nest must be `flattened`."""
        nest = self.without_unit_loops()
        if self.stores[0].combine in ("arith.minsi", "arith.minui"):
            # As a polynomial, the flat position that `argmax` looks for collapses as an index does.
            nest = nest.rewritten(Rewriter(_as_polynomial))
        for outer in reversed(range(nest.rank - 1)):
            if (outer in nest.reduced) == (outer + 1 in nest.reduced) and nest._can_collapse(outer):
                extents = list(nest.extents)
                extents[outer + 1] = extents[outer] * extents[outer + 1]
                nest = replace(nest, extents=tuple(extents)).permuted([k for k in range(nest.rank) if k != outer])
        return nest

    def _can_collapse(self, outer: int) -> bool:
        first, second = (lone_atom(ex.dim(number)) for number in (outer, outer + 1))
        if any(node in (first, second) for node in self._data_nodes()):
            return False
        for size in (size for node in [*self.nodes, *self.places] for size in node.sizes):
            slow, fast = split(size, first)[0], split(size, second)[0]
            if slow != fast * self.extents[outer + 1] or {first, second} & {*atoms(fast)}:
                return False
        return True

    def _data_nodes(self) -> Iterator[Expr]:
        yield from (store.value for store in self.stores)
        yield from (arg for node in self.nodes for arg in node.args)

    def without_needless_quotients(self) -> Nest:
        """Removes the index divisions, left by reshapes, whose results follow from the loop bounds."""

        def simplified(node: Expr) -> Expr | None:
            if node.name != "quotient" or node.sizes[1] == 0:
                return None
            whole, rest = divide(*node.sizes)
            bounds = self.bounds(rest)
            is_remainder = (
                bounds and self.is_nonnegative(bounds[0]) and self.is_nonnegative(node.sizes[1] - 1 - bounds[1])
            )
            return ex.index(whole) if is_remainder else None

        return self.rewritten(Rewriter(simplified)) if any(node.name == "quotient" for node in self.nodes) else self

    def bounds(self, size: Size) -> tuple[Size, Size] | None:
        """The least and greatest value that `size` takes in the nest, if it is linear with steps of known sign."""
        low = high = ex.binding(dict.fromkeys(range(self.rank), 0)).size(size)
        if (strides := linear_strides(size, self.rank)) is None:
            return None
        for stride, extent in zip(strides, self.extents, strict=True):
            if self.is_nonnegative(stride):
                high += stride * (extent - 1)
            elif self.is_nonnegative(-stride):
                low += stride * (extent - 1)
            else:
                return None
        return low, high

    def is_nonnegative(self, size: Size) -> bool:
        """Whether `size` is provably non-negative inside the nest, where every extent is at least 1."""
        return _is_nonnegative(size, [extent for extent in self.extents if not isinstance(extent, int)])


def _as_polynomial(node: Expr) -> Expr | None:
    is_sum = node.name == "arith.addi" and node.type == "i64" and node.dims and not node.reads
    return ex.index(ex.as_size(node)) if is_sum else None


def _is_nonnegative(size: Size, extents: list[Size]) -> bool:
    lengths = set(map(lone_atom, extents))
    if all(factor > 0 and lengths.issuperset(monomial) for monomial, factor in terms(size).items()):
        return True
    if isinstance(size, int):
        return False
    for extent in extents:
        whole, rest = divide(size, extent - 1)
        if whole != 0:
            return _is_nonnegative(whole, extents) and _is_nonnegative(rest, extents)
    return False


def dense_strides(shape: Sequence[Size]) -> list[Size]:
    strides: list[Size] = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return strides


def position(access: Expr) -> Size:
    """Where a load reads, in elements from the start of its memory."""
    shape = access.payload.shape
    return access.sizes[0] if shape is None else dot(access.sizes, dense_strides(shape))


def flat_access(access: Expr) -> Expr:
    return access if access.payload.base is None else ex.load(access.payload.base, [position(access)])


def stride_along(size: Size, number: int) -> Size | None:
    """The stride of `size` along loop `number`, or None if that stride varies with the loop's index."""
    stride, rest = split(size, lone_atom(ex.dim(number)))
    return None if ex.dims_of(stride, rest) >> number & 1 else stride


def linear_strides(size: Size, rank: int) -> list[Size] | None:
    """The stride of each loop, if `size` is linear in all their indices."""
    strides = [stride_along(size, number) for number in range(rank)]
    known = [stride for stride in strides if stride is not None and not ex.dims_of(stride)]
    return known if len(known) == rank else None


def identity(combine: str, type_: str) -> Expr:
    """The identity element of the reduction op `combine`."""
    bits = ex.bit_width(type_)
    return ex.const(
        type_,
        {
            **dict.fromkeys(("arith.muli", "arith.mulf"), 1),
            **dict.fromkeys(("arith.andi", "arith.minui"), -1),
            "arith.maximumf": float("-inf"),
            "arith.minimumf": float("inf"),
            "arith.maxsi": -(2 ** (bits - 1)),
            "arith.minsi": 2 ** (bits - 1) - 1,
        }.get(combine, 0),
    )
