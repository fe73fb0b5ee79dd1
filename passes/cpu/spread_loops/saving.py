"""Finds the stores that a fast version may have to take back, and estimates the size of their log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlir import ir

from ....dialects.attributes import FRESH
from ....dialects.verifier import argument_attribute
from ...analysis.aliasing import Aliases, is_buffer, origins
from ...analysis.polynomial import Size, atoms, product, split
from ...nests import expr as ex
from ...nests.expr import Expr
from ...walk import captured_values, ops_in, producer
from . import tree
from .costs import as_float, max_trip_count, plus, times
from .lanes import LanePlan
from .ranges import Proof, Scope, Unproved
from .undo_log import ARRAY_LANES, entry_bytes

# Up to this many stores to one element, logging each is cheaper than looking it up.
_MAX_LOGGED_REPEATS = 8
# Guesses, which grow at run time if the log fills: a trip count that has only a loose bound, and the number of
# elements that an inner loop reaches through an index that is data.
_LOOSE_TRIP_COUNT = 64
_SCATTERED_ELEMENTS = 1024


@dataclass
class Logged:
    """Maps each logged buffer to whether an iteration may store to one of its elements again and again."""

    buffers: dict[ir.Value, bool]
    bytes_per_iteration: Expr


def stored_buffers(loop: tree.For) -> list[ir.Value]:
    private = {each.buffer for each in tree.walk(loop.body) if isinstance(each, tree.Allocation)}
    stores = (each for each in tree.accesses(loop.body) if isinstance(each, tree.Store))
    return list(dict.fromkeys(each.buffer for each in stores if each.buffer not in private))


def is_observable(buffer: ir.Value, function: ir.Operation) -> bool:
    """Whether the caller may see this buffer after a failed call."""

    def is_dropped(origin: ir.Value) -> bool:
        if (op := producer(origin)) is not None:
            return bool(op.name == "memref.alloc")
        return argument_attribute(function, origin.arg_number, FRESH) is not None

    return not all(map(is_dropped, origins(buffer)))


def to_restore(loop: tree.For, exits: Sequence[ir.Block], function: ir.Operation, aliases: Aliases) -> list[ir.Value]:
    """The buffers whose old contents the original loop, its side exits or the caller may read."""
    read = {each.buffer for each in tree.accesses(loop.body) if not isinstance(each, tree.Store)}
    read |= {each for block in exits for each in captured_values(*ops_in(block)) if is_buffer(each)}
    return [
        buffer
        for buffer in stored_buffers(loop)
        if is_observable(buffer, function) or any(aliases.may_alias(buffer, each) for each in read)
    ]


def to_log(loop: tree.For, buffers: Sequence[ir.Value], chosen: dict[tree.For, LanePlan]) -> Logged:
    """Raises `Unproved` if the elements that a store overwrites are not known before it runs."""
    found = Logged(dict.fromkeys(buffers, False), ex.const("f64", 0))
    for statement, inner in _with_loops(loop.body, ()):
        stores = statement.overwrites if isinstance(statement, tree.ArrayOp) else [statement]
        for store in (each for each in stores if isinstance(each, tree.Store) and each.buffer in found.buffers):
            size, repeats = _once(statement, store, [chosen[each] for each in (loop, *inner) if each in chosen])
            moving = [each for each in inner if isinstance(each, tree.For) and each.index in atoms(store.index)]
            data = ex.dims_of(store.index) & ~tree.mask_of(each.index for each in moving)
            data &= ~tree.mask_of(statement.extents) if isinstance(statement, tree.ArrayOp) else -1
            others = [each for each in inner if each not in moving]
            count = product(map(max_trip_count, others))
            if not isinstance(count, int) or count > _MAX_LOGGED_REPEATS:
                found.buffers[store.buffer] = True
                reached = (_trip_count(each) for each in others if each.variables & data)
                repeats += [ex.least(each, _SCATTERED_ELEMENTS) for each in reached]
            else:
                repeats.append(count)
            repeats += [_trip_count(each) + (chosen[each].count if each in chosen else 0) for each in moving]
            total = ex.const("f64", size)
            for each in repeats:
                total = times(total, as_float(ex.greatest(each, 0)))
            found.bytes_per_iteration = plus(found.bytes_per_iteration, total)
    return found


def contiguous_index(statement: tree.ArrayOp, store: tree.Store) -> Expr | None:
    """The loop of a linalg op along which it stores to consecutive elements."""
    for index in statement.extents:
        factor, rest = split(store.index, index)
        if factor == 1 and not ex.dims_of(rest) & index.dims:
            return index
    return None


def _with_loops(
    statements: Sequence[tree.Statement], around: tuple[tree.Loop, ...]
) -> Iterator[tuple[tree.Statement, tuple[tree.Loop, ...]]]:
    for statement in statements:
        yield statement, around
        for body in tree.bodies(statement):
            yield from _with_loops(body, (*around, statement) if isinstance(statement, tree.Loop) else around)


def _once(statement: tree.Statement, store: tree.Store, around: list[LanePlan]) -> tuple[float, list[Size]]:
    """The bytes that are logged for an element, and the factors of the number of elements that the statement stores."""
    element = store.buffer.type.element_type
    if not isinstance(statement, tree.ArrayOp):
        vectors = (each for each in around if store not in tree.walk(each.tail) and each.stride(store.index) in (1, -1))
        lanes = next((each.count for each in vectors), 1)
        return entry_bytes(element, lanes) / lanes, []
    if ex.dims_of(store.index) & statement.loaded:
        raise Unproved
    along = contiguous_index(statement, store)
    lanes = 1 if along is None else ARRAY_LANES
    moving = {index: extent for index, extent in statement.extents.items() if index.dims & ex.dims_of(store.index)}
    extents = [_bound(extent, store.scope) + (lanes - 1) * (index is along) for index, extent in moving.items()]
    return entry_bytes(element, lanes) / lanes, extents


def _bound(size: Size, scope: Scope) -> Size:
    try:
        most = (proof := Proof()).bound(size, True, scope)
    except Unproved:
        return _LOOSE_TRIP_COUNT
    is_loose = isinstance(most, int) and not proof.is_tight and most > _SCATTERED_ELEMENTS
    return _LOOSE_TRIP_COUNT if is_loose else most


def _trip_count(loop: tree.Loop) -> Size:
    if not isinstance(loop, tree.For):
        return max_trip_count(loop)
    step = ex.as_size(loop.step)
    return ex.ceil_quotient(ex.greatest(_bound(loop.span, loop.scope), 0), max(step, 1) if isinstance(step, int) else 1)
