"""Reductions that their first hit decides: `any`, `all`, and the first position at which a condition holds."""

from . import cost
from . import expr as ex
from .expr import Expr
from .nest import Nest, Store, identity, stride_along
from .scalar_ops import compare

# A shorter `any` or `all` gains less by stopping than its mispredicted end costs.
MIN_SEARCH_ELEMENTS = 1000
# A search for a position also saves the comparison of its lanes.
MIN_POSITIONS = 32


def widened_boolean(store: Store) -> Expr | None:
    """The boolean that the store widens to an integer before it reduces, or None."""
    is_widened = store.value.name == "arith.extui" and store.value.args[0].type == "i1"
    return store.value.args[0] if is_widened else None


def is_logical(store: Store) -> bool:
    return store.combine in ("arith.ori", "arith.andi") and widened_boolean(store) is not None


def finds_a_position(nest: Nest) -> bool:
    """Whether the nest only takes the least of a rising position where a condition holds, along its last loop."""
    (store, *others), loop = nest.stores, nest.rank - 1
    if others or nest.reduced != {loop} or store.combine not in ("arith.minsi", "arith.minui"):
        return False
    if store.value.name != "arith.select" or cost.typical(nest.extents[loop]) < MIN_POSITIONS:
        return False
    _, found, missed = store.value.args
    bits = ex.bit_width(found.type)
    if missed.name != "const" or (missed.payload - identity(store.combine, found.type).payload) % 2**bits:
        return False
    wide = found.args[0] if found.name == "arith.trunci" else found
    if wide.type != "i64" or wide.reads or stride_along(ex.as_size(wide), loop) != 1:
        return False
    if bits == 64:
        return store.combine == "arith.minsi"
    low, high = nest.bounds(ex.as_size(wide)) or (None, None)
    return (
        isinstance(low, int)
        and isinstance(high, int)
        and 0 <= low <= high < 2 ** (bits - (store.combine == "arith.minsi"))
    )


def is_search(nest: Nest) -> bool:
    """Whether the nest has one result, which a hit decides."""
    store, *others = nest.stores
    return not others and not nest.parallel and (is_logical(store) or finds_a_position(nest))


def has_hit(store: Store, total: Expr) -> Expr:
    if store.combine == "arith.andi":
        return compare("eq", total, 0)
    return compare("ne", total, identity(store.combine or "", total.type))
