"""Sibling fusion: merges nests that have the same iteration space and share data, so that memory is read once."""

from dataclasses import replace

from mlir import ir

from ..analysis.aliasing import Aliases, Effects
from ..nests import cost
from ..nests import expr as ex
from ..nests.dependence import effects_of_nest, interferes
from ..nests.expr import Memory, Rewriter
from ..nests.nest import Nest
from ..walk import producer

# Expressions are rewritten recursively, and LLVM's compile time grows faster than a kernel's size.
MAX_EXPRESSION_DEPTH = 90
_MAX_STORES_PER_NEST = 8
_MAX_EXPRESSION_NODES = 500
_LOOKBACK_NESTS = 24  # How many earlier nests are tried as partners.


def merge_siblings(
    nests: dict[int, Nest],
    others: dict[int, Effects],
    needed_at: dict[Memory, int],
    positions: dict[ir.Operation, int],
    aliases: Aliases,
) -> dict[int, Nest]:
    """Merges the nests of a block. A merged nest takes the position of one of its two parts.

    `nests`, and the effects of the `others`, are keyed by position in the block. `positions` gives that of each op.
    """
    merged: dict[int, Nest] = {}
    for position, nest in nests.items():
        for earlier in list(merged)[: -_LOOKBACK_NESTS - 1 : -1]:
            both = _merged(merged[earlier], nest, aliases)
            if both is not None and _can_sink(earlier, position, merged, others, needed_at, aliases):
                del merged[earlier]
                nest = both
            elif both is not None and _can_hoist(nest, position, earlier, merged, others, positions, aliases):
                merged[earlier] = both
                break
        else:
            merged[position] = nest
    return _without_unread_tensors(merged, set(needed_at))


def _without_unread_tensors(nests: dict[int, Nest], wanted: set[Memory]) -> dict[int, Nest]:
    kept = {}
    for position, nest in reversed(nests.items()):
        if stores := tuple(store for store in nest.stores if not store.memory.is_tensor or store.memory in wanted):
            reduced = nest.reduced if any(store.combine for store in stores) else frozenset()
            kept[position] = replace(nest, stores=stores, reduced=reduced)
            wanted.update(load.payload for load in kept[position].loads)
    return dict(reversed(kept.items()))


def _can_sink(
    position: int,
    until: int,
    nests: dict[int, Nest],
    others: dict[int, Effects],
    needed_at: dict[Memory, int],
    aliases: Aliases,
) -> bool:
    """Whether the nest at `position` can move down to `until`."""
    results = {store.memory for store in nests[position].stores if store.memory.is_tensor}
    between = [nest for other, nest in nests.items() if other > position]
    if any(needed_at.get(memory, until) < until for memory in results):
        return False
    if any(load.payload in results for nest in between for load in nest.loads):
        return False
    effects = effects_of_nest(nests[position])
    passed = [*map(effects_of_nest, between), *(each for other, each in others.items() if position < other < until)]
    return not effects or not any(aliases.conflict(effects, each) for each in passed)


def _can_hoist(
    nest: Nest,
    position: int,
    sooner: int,
    nests: dict[int, Nest],
    others: dict[int, Effects],
    positions: dict[ir.Operation, int],
    aliases: Aliases,
) -> bool:
    """Whether the reduction at `position` can move up to `sooner`.

    That lets `x.max()` merge with an earlier `x.min()` whose result is used between the two.
    """
    between = [each for other, each in nests.items() if other > sooner]
    made = {store.memory for each in between for store in each.stores}
    if not nest.reduced or any(load.payload in made for load in nest.loads):
        return False
    sizes = [*nest.extents, *(size for access in nest.accesses for size in access.payload.shape or ())]
    nodes = ex.nodes([*nest.nodes, *map(ex.index, sizes)])
    earlier = {store.memory for each in nests.values() for store in each.stores if store.memory.is_tensor}
    values = [node.payload for node in nodes if node.name == "outer"]
    values += [load.payload.value for load in nest.loads if load.payload not in earlier]
    if any(positions.get(producer(value), -1) > sooner for value in values):
        return False
    effects = effects_of_nest(nest)
    passed = [*map(effects_of_nest, between), *(each for other, each in others.items() if sooner < other < position)]
    # A check may be what keeps its loads in bounds.
    return not any(each.stops or aliases.conflict(effects, each) for each in passed)


def _aligned(first: Nest, second: Nest) -> Nest | None:
    """`first` with its loops in the order of `second`'s, if the two share data."""
    shared = [(a, b) for a in first.accesses for b in second.loads if a.payload is b.payload]
    shared += [(a, b) for a in first.places for b in second.places if a.payload is b.payload]
    for a, b in shared:
        loops = [[ex.dim_number(size) for size in access.sizes] for access in (a, b)]
        if all(len(each) == first.rank and set(each) == set(range(first.rank)) for each in loops):
            return first.permuted([loops[0][loops[1].index(k)] for k in range(first.rank)])  # type: ignore[misc]
    return first if shared else None


def _merged(earlier: Nest, second: Nest, aliases: Aliases) -> Nest | None:
    if earlier.rank != second.rank or earlier.ordered or second.ordered:
        return None
    if earlier.stores[0].memory.is_tensor != second.stores[0].memory.is_tensor:
        return None
    if (
        len(earlier.stores + second.stores) > _MAX_STORES_PER_NEST
        or len(earlier.nodes) + len(second.nodes) > _MAX_EXPRESSION_NODES
    ):
        return None
    first = _aligned(earlier, second)
    if (
        first is None
        or first.extents != second.extents
        or cost.find_contraction(first)
        or cost.find_contraction(second)
    ):
        return None
    if first.reduced and second.reduced and first.reduced != second.reduced:
        return None
    forwarded = {store.place: store.value for store in first.stores if not store.combine}
    for store, load in ((store, load) for store in first.places for load in second.loads):
        is_incomplete = store.payload is load.payload and store not in forwarded
        if is_incomplete or interferes(first, store, load, aliases):
            return None
    crossings = [(store, access) for store in second.places for access in first.accesses]
    if any(interferes(second, store, access, aliases) for store, access in crossings):
        return None
    forward = Rewriter(forwarded.get)
    moved = (replace(s, indices=tuple(map(forward.size, s.indices)), value=forward(s.value)) for s in second.stores)
    later = replace(second, stores=tuple(moved))
    if any(store.value.depth > MAX_EXPRESSION_DEPTH for store in later.stores):
        return None
    stores = tuple(store for store in first.stores if store.place not in later.places) + later.stores
    return replace(later, stores=stores, reduced=first.reduced | second.reduced)
