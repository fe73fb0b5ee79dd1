"""Kernels for nests that store at computed positions, of which several may be the same.

Where the order cannot matter, each point is an atomic update. A plain store must leave the last point's value, so the
points first settle which of them is the last at each position. Anything else runs in order, in one thread.
"""

from collections.abc import Callable

from mlir import ir

from ... import emit
from ...analysis.aliasing import Aliases
from ...analysis.polynomial import product
from ...emit import Val
from ...nests import expr as ex
from ...nests import memories
from ...nests.emitter import ScalarEmitter
from ...nests.nest import Nest, Store, position
from ..kernels import Kernels, address_of, as_word, load, store
from ..points import Indices, point, unravelled, write_point
from .ordered import Combination, combination_in, launch_in_order, loads_of_what_is_stored
from .reductions import launch_reduction

_MAX_SEQUENTIAL_POINTS = 32
# The numbers of `memref.atomic_rmw`'s kinds.
_KINDS = {"addf": 0, "addi": 1, "andi": 2, "maxsi": 6, "maxui": 7, "minsi": 10, "minui": 11, "ori": 14, "xori": 15}
_ATOMICS = {f"arith.{name}": kind for name, kind in _KINDS.items()}
# Beside a float32 this large, a subnormal one is lost in rounding, and no sum with it is subnormal.
_FAR_FROM_SUBNORMAL = 2.0**-100


def launch_scatter(kernels: Kernels, nest: Nest, aliases: Aliases) -> None:
    read, points = loads_of_what_is_stored(nest, aliases), product(nest.extents)
    is_worth_threads = len(nest.stores) == 1 and not (isinstance(points, int) and points <= _MAX_SEQUENTIAL_POINTS)
    step = combination_in(nest.stores[0].value, read[0]) if read == nest.places else None
    if is_worth_threads and not read:
        _launch_last_wins(kernels, nest)
    elif is_worth_threads and step is not None and step.name in _ATOMICS:
        _for_each_point(kernels, "scatter", nest, lambda _, indices: _update(step, indices))
    else:
        launch_in_order(kernels, nest, range(nest.rank))


def _for_each_point(kernels: Kernels, family: str, nest: Nest, body: Callable[[Val, Indices], object]) -> None:
    loops = range(nest.rank)
    kernels.for_each(
        family, product(nest.extents), lambda number: body(number, unravelled(number, loops, nest.extents))
    )


def atomic(name: str, value: Val, memory: Val, place: Val) -> None:
    emit.op("memref.atomic_rmw", [value, memory, place], kind=_ATOMICS[name])


def _update(step: Combination, indices: Indices) -> None:
    emitter, memory = point(indices), Val(step.old.payload.value)
    value, place = emitter.scalar(step.new), emitter.size(position(step.old))

    def directly() -> None:
        atomic(step.name, value, memory, place)

    if step.old.type == "f32":
        # The instruction flushes subnormals to zero.
        is_small = emit.op("math.absf", [value]) < _FAR_FROM_SUBNORMAL
        emit.if_else(is_small, lambda: _add_by_exchange(value, memory, place), directly)
    else:
        directly()


def _add_by_exchange(value: Val, memory: Val, place: Val) -> None:
    word = emit.integer(32)
    address = as_word(address_of(memory, place)).convert("llvm.inttoptr", emit.pointer())
    relaxed = {"success_ordering": 2, "failure_ordering": 2}

    def attempt(expected: Val, _: Val) -> list[Val]:
        total = (expected.convert("arith.bitcast", value.type) + value).convert("arith.bitcast", word)
        pair = emit.op("llvm.cmpxchg", [address, expected, total], ir.Type.parse("!llvm.struct<(i32, i1)>"), **relaxed)
        found = emit.op("llvm.extractvalue", [pair], word, position=ir.DenseI64ArrayAttr.get([0]))
        return [found, found.ne(expected)]

    first = load(memory, place).convert("arith.bitcast", word)
    emit.while_loop([first, emit.const(emit.integer(1), 1)], lambda _, failed: failed, attempt)


def _launch_last_wins(kernels: Kernels, nest: Nest) -> None:
    target, ends = ex.index(position(nest.places[0])), memories.allocate(ScalarEmitter(), "i64", 2)
    stores = (Store(ends, (0,), target, "arith.minsi"), Store(ends, (1,), target, "arith.maxsi"))
    launch_reduction(kernels, Nest(nest.extents, stores, nest.location, frozenset(range(nest.rank))))
    lowest, highest = (ex.size_of(load(Val(ends.value), end).value) for end in (0, 1))
    # Without points, the difference of the two identities wraps to 1.
    winners = Val(memories.allocate(ScalarEmitter(), "i64", highest - lowest + 1).value)

    def slot(indices: Indices) -> Val:
        return point(indices).size(position(nest.places[0]) - lowest)

    def write_if_last(number: Val, indices: Indices) -> None:
        emit.if_else(load(winners, slot(indices)).eq(as_word(number)), lambda: write_point(nest.stores, indices))

    _for_each_point(kernels, "scatter_enter", nest, lambda k, indices: store(as_word(k), winners, slot(indices)))
    _for_each_point(kernels, "scatter_claim", nest, lambda k, at: atomic("arith.maxsi", as_word(k), winners, slot(at)))
    _for_each_point(kernels, "scatter", nest, write_if_last)
