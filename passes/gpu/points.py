"""Emits one thread's share of a flat nest: one point, or a run of adjacent points loaded and stored as a vector."""

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from mlir import ir

from .. import emit
from ..analysis.polynomial import Size, terms
from ..emit import Val
from ..nests import expr as ex
from ..nests.emitter import ScalarEmitter
from ..nests.expr import Expr
from ..nests.nest import Nest, Store, position, stride_along
from ..nests.scalar_ops import bfloat16_source
from .kernels import VECTOR_BYTES, address_of, divided, load, size, store

Indices: TypeAlias = Mapping[int, Val]

_MAX_LANES = 8
# Each lane is a copy of the code. Code with more nodes than this is not memory-bound, so more lanes do not help.
_MAX_COPIED_NODES = 400


class _Emitter(ScalarEmitter):
    def _scalar(self, expr: Expr) -> Val:
        if (source := bfloat16_source(expr)) is None:
            return super()._scalar(expr)
        # Unlike a CPU's, a GPU's instruction keeps subnormals.
        rounded = self.scalar(source).convert("arith.truncf", ir.BF16Type.get())
        return rounded.convert("arith.bitcast", emit.integer(16))


def point(indices: Indices) -> ScalarEmitter:
    emitter = _Emitter()
    emitter.known.update({("size", ex.dim(loop)): index for loop, index in indices.items()})
    return emitter


def unravelled(number: Val, loops: Sequence[int], extents: Sequence[Size]) -> dict[int, Val]:
    """The indices of point `number` of the `loops`, of which the last is the fastest."""
    indices = {}
    for loop in reversed(loops[1:]):
        number, indices[loop] = divided(number, size(ex.greatest(extents[loop], 1)))
    return {**dict.fromkeys(loops[:1], number), **indices}


def write_point(stores: Sequence[Store], indices: Indices) -> None:
    emitter = point(indices)
    values = [(emitter.scalar(each.value), emitter.size(position(each.place))) for each in stores]
    for each, (value, place) in zip(stores, values, strict=True):
        store(value, Val(each.memory.value), place)


def element_bytes(access: Expr) -> int:
    return ex.bit_width(access.type) // 8


def is_contiguous(access: Expr, axis: int) -> bool:
    return stride_along(position(access), axis) == 1


def vector_width(access: Expr) -> int:
    return min(_MAX_LANES, VECTOR_BYTES // element_bytes(access))


def may_be_aligned(access: Expr, axis: int, width: int) -> bool:
    """False if a constant offset or stride rules out alignment to `width` elements."""
    rest = terms(position(access) - ex.dim(axis))
    return all(factor % width == 0 for atoms, factor in rest.items() if all(atom.name == "dim" for atom in atoms))


def common_width(accesses: Iterable[Expr], axis: int, extent: Size, limit: int = _MAX_LANES) -> int:
    """The length of the vectors along `axis` that suit all the accesses."""
    moving = [access for access in accesses if is_contiguous(access, axis)]
    width = min(limit, min(map(vector_width, moving), default=1))
    is_long = not isinstance(extent, int) or extent >= width
    return width if is_long and all(may_be_aligned(access, axis, width) for access in moving) else 1


def max_copies(nest: Nest) -> int:
    """How many points a thread may take, each with its own copy of the code."""
    limit = _MAX_LANES
    while limit * len(nest.nodes) > _MAX_COPIED_NODES and limit > 1:
        limit //= 2
    return limit


def run_width(nest: Nest, axis: int) -> int:
    """How many points along `axis` a thread takes."""
    return common_width(nest.accesses, axis, nest.extents[axis], max_copies(nest))


def all_of(conditions: Iterable[Val]) -> Val:
    return functools.reduce(operator.and_, conditions)


def vector_of(values: Sequence[Val]) -> Val:
    return emit.op("vector.from_elements", values, ir.VectorType.get([len(values)], values[0].type))


def lanes_of(vector: Val) -> list[Val]:
    made = emit.create("vector.to_elements", [vector], [vector.type.element_type] * vector.type.shape[0])
    return [Val(lane) for lane in made.results]


def _alignment(type_: ir.Type) -> int:
    return min(VECTOR_BYTES, type_.shape[0] * type_.element_type.width // 8)


def load_vector(memory: Val, place: Val, width: int) -> Val:
    """Load a vector. The address must be aligned to its size, or to `VECTOR_BYTES` if that is less."""
    type_ = ir.VectorType.get([width], memory.type.element_type)
    return emit.op("vector.load", [memory, place], type_, alignment=_alignment(type_))


def store_vector(vector: Val, memory: Val, place: Val) -> None:
    emit.create("vector.store", [vector, memory, place], alignment=_alignment(vector.type))


class Run:
    """`width` points along `axis`, from `indices`, which must lie in the nest. Lanes past its end repeat the last."""

    def __init__(self, indices: Indices, axis: int, width: int, extent: Size, is_whole: bool = False) -> None:
        self.axis, self.width = axis, width
        start, end = indices[axis], size(extent)
        if is_whole:
            self.inside, self._steps = [emit.const(emit.integer(1), 1)] * width, [*map(emit.as_index, range(width))]
        else:
            self.inside = [start + lane < end for lane in range(width)]
            self._steps = [emit.as_index(0), *((end - 1 - start).min(lane) for lane in range(1, width))]
        self.points = [point({**indices, axis: start + step}) for step in self._steps]

    def give(self, expr: Expr, values: Sequence[Val]) -> None:
        for emitter, value in zip(self.points, values, strict=True):
            emitter.known[expr] = value

    def values(self, expr: Expr) -> list[Val]:
        return [emitter.scalar(expr) for emitter in self.points]

    def _is_vectorizable(self, access: Expr) -> bool:
        return self.width > 1 and is_contiguous(access, self.axis) and may_be_aligned(access, self.axis, self.width)

    def _places(self, accesses: Iterable[Expr]) -> list[tuple[Val, Val]]:
        return [(Val(access.payload.value), self.points[0].size(position(access))) for access in accesses]

    def _is_whole_and_aligned(self, places: Sequence[tuple[Val, Val]]) -> Val:
        conditions = [self.inside[-1]]
        for memory, place in places:
            alignment = _alignment(ir.VectorType.get([self.width], memory.type.element_type))
            conditions.append((address_of(memory, place) & alignment - 1).eq(0))
        return all_of(conditions)

    def fetch(self, loads: Iterable[Expr]) -> None:
        fetch_together([self], loads)

    def write(self, stores: Sequence[Store], condition: Val | None = None) -> None:
        """Emit the stores, which happen only if `condition` holds. All their loads come before the first store."""
        values = [self.values(each.value) for each in stores]
        places = [[emitter.size(position(each.place)) for emitter in self.points] for each in stores]

        def write_lane(lane: int) -> None:
            for each, own_values, own_places in zip(stores, values, places, strict=True):
                store(own_values[lane], Val(each.memory.value), own_places[lane])

        def lane_by_lane() -> None:
            write_lane(0)
            for lane in range(1, self.width):
                emit.if_else(self.inside[lane], functools.partial(write_lane, lane))

        def whole() -> None:
            for each, own_values, own_places in zip(stores, values, places, strict=True):
                store_vector(vector_of(own_values), Val(each.memory.value), own_places[0])

        def either() -> None:
            if all(self._is_vectorizable(each.place) for each in stores):
                emit.if_else(self._is_whole_and_aligned(starts), whole, lane_by_lane)
            else:
                lane_by_lane()

        starts = self._places(each.place for each in stores)
        if stores:
            either() if condition is None else emit.if_else(condition, either)


def fetch_together(runs: Sequence[Run], loads: Iterable[Expr]) -> None:
    """Load the contiguous ones now, for all the runs at once, and as vectors if their addresses allow."""
    wanted = [each for each in loads if runs[0]._is_vectorizable(each) and each not in runs[0].points[0].known]
    if not wanted:
        return
    starts = {run: run._places(wanted) for run in runs}
    places = [(run, memory, place) for run in runs for memory, place in starts[run]]
    vectors = emit.if_else(
        all_of(run._is_whole_and_aligned(starts[run]) for run in runs),
        lambda: [load_vector(memory, place, run.width) for run, memory, place in places],
        lambda: [vector_of([load(memory, place + step) for step in run._steps]) for run, memory, place in places],
        [ir.VectorType.get([run.width], memory.type.element_type) for run, memory, _ in places],
    )
    for (run, each), vector in zip(itertools.product(runs, wanted), vectors, strict=True):
        run.give(each, lanes_of(vector))


class Runs:
    """The points of some `loops` of a nest, cut along the last of them into runs, which are numbered."""

    def __init__(self, nest: Nest, loops: Sequence[int], width: int) -> None:
        self._loops, self._width, self._axis, self._extent = loops, width, loops[-1], nest.extents[loops[-1]]
        self._counts = [ex.ceil_quotient(n, width) if k == self._axis else n for k, n in enumerate(nest.extents)]
        self.count: Size = functools.reduce(operator.mul, (self._counts[loop] for loop in loops))

    def at(self, number: Val, others: Indices) -> Run:
        indices = unravelled(number, self._loops, self._counts)
        indices[self._axis] *= self._width
        is_whole = all(factor % self._width == 0 for factor in terms(self._extent).values())
        return Run({**others, **indices}, self._axis, self._width, self._extent, is_whole)
