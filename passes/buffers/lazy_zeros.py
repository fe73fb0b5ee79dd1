"""Zeroes a large new buffer by giving its pages back to the system, if little of the buffer is written afterwards.

As with `calloc`, a page then costs time and memory only once it is touched. A buffer that is mostly overwritten keeps
its fill, which is faster than page faults. So does any buffer whose pages cannot be given back.
"""

from dataclasses import dataclass, replace

from mlir import ir

from ...dialects.attributes import FRESH
from ...dialects.verifier import argument_attribute
from .. import emit, walk
from ..analysis.aliasing import users_through_views
from ..analysis.polynomial import Size, lone_atom, product, split, terms
from ..base import Pass
from ..emit import Val
from ..nests import expr as ex
from ..nests.emitter import ScalarEmitter
from ..nests.expr import Expr, Memory
from ..nests.nest import Nest
from ..nests.reader import nests_in_order, read_nest_on_buffers
from ..nests.writer import write_nest
from . import pages
from .store_counts import StoreCount, count_stores

# From this size on, glibc's `calloc` always maps new pages. Below it, a fill takes about a millisecond at most.
_MIN_BYTES = 32 << 20
# A buffer is sparse if at most one in this many of its elements is written.
_SPARSE_DIVISOR = 8
# A fault on a small page takes about as long as zeroing this many bytes of a huge page.
_SMALL_FAULT_BYTES = 48 << 10
_CONVERSIONS = {f"arith.{name}" for name in ("extui", "extsi", "trunci", "uitofp", "sitofp", "extf", "truncf")}


@dataclass(frozen=True)
class LazyZeros(Pass):
    """Leave the pages of a large buffer of zeros untouched, if little of it is written."""

    name = "sw-lazy-zeros"

    def run(self, module: ir.Module) -> None:
        for function in walk.functions(module):
            if ops := [op for op in nests_in_order(function) if _may_be_a_fill(op)]:
                with ex.rewriting():
                    for op in ops:
                        if (fill := _as_fill(read_nest_on_buffers(op))) and _is_first_use(op, fill.buffer, function):
                            _make_lazy(module, op, fill)


@dataclass(frozen=True)
class _Fill:
    """Stores zeros in the first `length` elements of `buffer`, except for those that the nest `diagonal` stores."""

    buffer: Memory
    length: Size
    diagonal: Nest | None


def _may_be_a_fill(op: ir.Operation) -> bool:
    """A quick test, since reading a nest takes time."""
    return not any(map(walk.is_used, walk.body_of(op).arguments))


def _as_fill(nest: Nest) -> _Fill | None:
    if nest.ordered or nest.reduced or nest.loads:
        return None
    nest, diagonal = nest.flattened(), None
    values = [_unconverted(store.value) for store in nest.stores]
    if not all(map(_is_zero, values)) and (diagonal := _diagonal(nest, values)) is None:
        return None
    # The parts of complex numbers are two interleaved stores.
    line = replace(nest, stores=tuple(replace(s, value=ex.const(s.value.type, 0)) for s in nest.stores)).collapsed()
    buffer, count = line.stores[0].memory, len(line.stores)
    if line.rank != 1 or {*line.places} != {ex.load(buffer, [ex.dim(0) * count + k]) for k in range(count)}:
        return None
    return _Fill(buffer, line.extents[0] * count, diagonal)


def _unconverted(value: Expr) -> Expr:
    """Strips the ops that give zero for zero, such as the test `x != 0` that reads a stored boolean."""
    while value.name in _CONVERSIONS or (_is_comparison(value, "ne") and _is_zero(value.args[1])):
        value = value.args[0]
    return value


def _is_comparison(value: Expr, predicate: str) -> bool:
    return value.name == "arith.cmpi" and emit.INT_PREDICATES[value.payload] == predicate


def _is_zero(value: Expr) -> bool:
    """Whether every bit is zero, which is not so for -0.0."""
    return value.name == "const" and repr(value.payload) in ("0", "0.0")


def _diagonal(nest: Nest, values: list[Expr]) -> Nest | None:
    """For a nest such as that of `np.eye`, one that stores only the element of each row that may not be zero."""
    test, *others = [value for value in values if not _is_zero(value)]
    if others or nest.rank != 2 or not _is_comparison(test, "eq") or test.args[0].type != "i64":
        return None
    slope, rest = split(ex.as_size(test.args[0]) - ex.as_size(test.args[1]), lone_atom(ex.dim(1)))
    if slope not in (1, -1) or ex.dims_of(rest) & 2:
        return None
    column = ex.greatest(ex.least(-slope * rest, nest.extents[1] - 1), 0)
    return replace(nest.rewritten(ex.binding({1: column})), extents=nest.extents[:1], ops=())


def _is_first_use(op: ir.Operation, buffer: Memory, function: ir.Operation) -> bool:
    """Whether the buffer is new, as a temporary or as a result, and `op` is the first to use it."""
    if (source := walk.producer(buffer.value)) is None:
        is_argument = buffer.value.owner == walk.body_of(function)
        is_new = is_argument and argument_attribute(function, buffer.value.arg_number, FRESH) is not None
    else:
        is_new = source.name == "memref.alloc"
    if not is_new or walk.block_of(buffer.value) != op.block:
        return False
    return not any(walk.holder_in(user, op.block).is_before_in_block(op) for user in users_through_views(buffer.value))


def _make_lazy(module: ir.Module, op: ir.Operation, fill: _Fill) -> None:
    size = fill.length * (ex.bit_width(fill.buffer.element) // 8)
    # A loop with a call in it cannot be spread over threads, and a buffer that each iteration makes is rarely large.
    if size < _MIN_BYTES if isinstance(size, int) else any(each.name in walk.LOOPS for each in walk.ancestors(op)):
        return
    stores = count_stores(fill.buffer.value, after=op)
    if fill.diagonal is not None:
        stores += StoreCount(rows := product(fill.diagonal.extents), rows, None)
    spare = fill.length - stores.elements * _SPARSE_DIVISOR
    if spare < 0 if isinstance(spare, int) else all(factor < 0 for atoms, factor in terms(spare).items() if atoms):
        return
    with ir.InsertionPoint(op), op.location:
        emitter, buffer = ScalarEmitter(), Val(fill.buffer.value)
        length = emitter.size(size)
        is_sparse = (length >= _MIN_BYTES) & (emitter.size(spare) >= 0)
        is_caller_memory = walk.producer(buffer.value) is None
        is_zeroed = pages.discard_if(is_sparse, module, buffer, length, is_caller_memory)
        # Each of a few scattered stores would bring in a whole huge page. With many accesses, those are faster.
        is_scattered = None
        if stores.accesses is not None and (stores.last is not None or fill.diagonal is not None):
            is_scattered = is_zeroed & (emitter.size(stores.accesses) < length / _SMALL_FAULT_BYTES)
            pages.set_huge_if(is_scattered, module, buffer, length, False)
        emit.if_else(is_zeroed, lambda: write_nest(fill.diagonal) if fill.diagonal else None, lambda: _move_here(op))
    if is_scattered is not None:
        with ir.InsertionPoint.after(stores.last or op.parent), op.location:
            pages.set_huge_if(is_scattered, module, buffer, length, True)


def _move_here(op: ir.Operation) -> None:
    ir.InsertionPoint.current.insert(op.detach_from_parent())
