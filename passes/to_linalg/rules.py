"""The lowering of each primitive. Those that only rearrange elements become index arithmetic in their users."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from ...dialects import ArrayType, IRError
from ...dialects.attributes import IN_SCALAR_CODE
from ...dialects.builder import literal_attribute
from ...dialects.types import is_bfloat16
from .. import emit
from ..abi import FAIL
from ..analysis.polynomial import Size, dot
from ..nests import expr as ex
from ..nests import memories, scalar_ops
from ..nests.emitter import ScalarEmitter
from ..nests.expr import Expr, Memory
from ..nests.nest import FUSED_SUM, Nest, Store, dense_strides, identity
from ..nests.scalar_ops import element_name, from_stored, stored_name, to_stored
from ..nests.writer import computed, write_nest

Indices = Sequence[Size]

# A reduction over at most this many elements is unrolled, so that it fuses like an elementwise op.
_MAX_UNROLLED_ELEMENTS = 8
# A formula is integer arithmetic on the indices of one axis. Up to this depth it is inlined in its users, not stored.
_MAX_FORMULA_DEPTH = 8
_IN_FORMULAS = ("add", "sub", "min", "max", "compare", "select", "and")


@dataclass(frozen=True)
class Elements:
    """A lowered scalar or tensor: `at(indices)` is one element."""

    shape: tuple[Size, ...]
    dtype: np.dtype
    at: Callable[[Indices], Expr]
    # Set for a multiplication that is inlined in the sum that is its only user.
    is_summed_product: bool = False
    memory: Memory | None = None
    # The depth of the expression, if the elements depend only on their indices.
    formula_depth: float = math.inf

    @staticmethod
    def stored_in(memory: Memory, dtype: np.dtype) -> "Elements":
        assert memory.shape is not None
        return Elements(memory.shape, dtype, lambda at: from_stored(ex.load(memory, at), dtype), memory=memory)


class Rules:
    """Each primitive has a method of its name, which takes the lowered operands, parameters and `result` type."""

    def __init__(self, module: ir.Module, op: ir.Operation, is_summed_product: bool = False) -> None:
        self.module, self.op, self.is_summed_product = module, op, is_summed_product

    def computed(self, result: ArrayType, at: Callable[[Indices], Expr]) -> Elements:
        """Emits a nest that stores `at(indices)` in a new tensor. A scalar stays an expression."""
        if not result.shape:
            return Elements((), result.dtype, at)
        return Elements.stored_in(computed(result.shape, to_stored(at(ex.dims(result.rank)))), result.dtype)

    def elementwise(self, *operands: Elements, result: ArrayType, **params: Any) -> Elements:
        name, dtype = self.op.name.removeprefix("sw."), operands[-1].dtype
        params = {"to" if key == "dtype" else key: value for key, value in params.items()}

        def at(indices: Indices) -> Expr:
            args = [operand.at(indices) for operand in operands]
            if name == "pow" and params.get("libm") == IN_SCALAR_CODE and args[1] is ex.const(args[1].type, 2):
                return scalar_ops.lower("mul", [args[0]] * 2, dtype)
            return scalar_ops.lower(name, args, dtype, **params)

        if name == "bitcast" and element_name(dtype) == element_name(result.dtype):
            return Elements(result.shape, result.dtype, at)
        if self.is_summed_product:
            return Elements(result.shape, dtype, at, is_summed_product=True)
        depth = 1 + max(operand.formula_depth for operand in operands)
        is_formula = name in _IN_FORMULAS and dtype in (np.int64, np.bool_) and (result.rank == 1 or name == "and")
        if is_formula and depth <= _MAX_FORMULA_DEPTH:
            return Elements(result.shape, result.dtype, at, formula_depth=depth)
        return self.computed(result, at)

    def constant(self, value: np.ndarray, result: ArrayType) -> Elements:
        if not value.ndim or not value.size:
            value = value.view(np.int16) if is_bfloat16(value.dtype) else value
            scalar = ex.const(element_name(value.dtype), value.item() if value.size else 0)
            return Elements(result.shape, result.dtype, lambda _: scalar)
        table = literal_attribute(value if value.dtype.kind == "f" else value.view(f"i{value.itemsize}"))
        tensor = emit.op("arith.constant", [], table.type, value=table).value
        return Elements.stored_in(memories.memory_of(tensor), result.dtype)

    def iota(self, result: ArrayType) -> Elements:
        return Elements(result.shape, result.dtype, lambda at: ex.index(at[0]), formula_depth=0)

    def _view(self, x: Elements, result: ArrayType, source: Callable[[Indices], Indices]) -> Elements:
        depth = x.formula_depth if x.shape else 0
        return Elements(result.shape, result.dtype, lambda at: x.at(source(at)), formula_depth=depth)

    def broadcast(self, x: Elements, axes: Sequence[int], result: ArrayType) -> Elements:
        return self._view(x, result, lambda at: [0 if n == 1 else at[k] for n, k in zip(x.shape, axes, strict=True)])

    def transpose(self, x: Elements, permutation: Sequence[int], result: ArrayType) -> Elements:
        return self._view(x, result, lambda at: [at[permutation.index(axis)] for axis in range(len(at))])

    def slice(self, x: Elements, starts: Indices, steps: Indices, result: ArrayType) -> Elements:
        return self._view(x, result, lambda at: [a + i * b for a, i, b in zip(starts, at, steps, strict=True)])

    def reshape(self, x: Elements, result: ArrayType) -> Elements:
        return self._view(x, result, lambda at: _reshaped_indices(at, result.shape, x.shape))

    def gather(self, x: Elements, *indices: Elements, result: ArrayType) -> Elements:
        return self.computed(result, lambda at: x.at([ex.as_size(index.at(at)) for index in indices]))

    def reduce(self, x: Elements, kind: str, axes: Sequence[int], result: ArrayType) -> Elements:
        extents = [x.shape[axis] for axis in axes]
        if x.dtype == np.float16:
            wide = Elements(x.shape, np.dtype(np.float32), lambda at: ex.op("arith.extf", x.at(at), type_="f32"))
            total = self.reduce(wide, kind, axes, ArrayType(result.shape, wide.dtype))
            return self.computed(result, lambda at: ex.op("arith.truncf", total.at(at), type_="f16"))
        combine = scalar_ops.combiner(kind, x.dtype)
        if all(isinstance(n, int) for n in extents) and math.prod(extents) <= _MAX_UNROLLED_ELEMENTS:  # type: ignore[operator]
            return self.computed(result, lambda at: _unrolled(x, kind, combine, axes, at))
        indices = ex.dims(len(x.shape))
        kept = [index for axis, index in enumerate(indices) if axis not in axes]
        combine = FUSED_SUM if x.is_summed_product else combine
        return self._reduction(x.shape, axes, kept, x.at(indices), combine, result)

    def _reduction(
        self, extents: Indices, axes: Sequence[int], kept: Indices, value: Expr, combine: str, result: ArrayType
    ) -> Elements:
        memory = Memory(None, stored_name(result.dtype), result.shape or (1,), is_tensor=True)
        store = Store(memory, tuple(kept) or (0,), to_stored(value), combine)
        write_nest(Nest(tuple(extents), (store,), ir.Location.current, frozenset(axes)))
        stored = Elements.stored_in(memory, result.dtype)
        return stored if kept else self._view(stored, result, lambda _: [0])

    def matmul(self, a: Elements, b: Elements, result: ArrayType) -> Elements:
        if a.dtype == np.float16:
            raise IRError.at(self.op, "takes float16 only after a cast to float32")
        *batch, row, column, depth = ex.dims(result.rank + 1)
        product = scalar_ops.lower("mul", [a.at([*batch, row, depth]), b.at([*batch, depth, column])], a.dtype)
        combine = FUSED_SUM if product.is_float else "arith.addi"
        return self._reduction(
            (*result.shape, a.shape[-1]), [result.rank], [*batch, row, column], product, combine, result
        )

    def scan(self, x: Elements, kind: str, axis: int, result: ArrayType) -> Elements:
        emitter, indices = ScalarEmitter(), ex.dims(result.rank)
        memory = memories.allocate_dense(emitter, stored_name(x.dtype), x.shape)

        def place(at: Indices) -> Expr:
            return ex.load(memory, at)

        def along(index: Size) -> Indices:
            return [*indices[:axis], index, *indices[axis + 1 :]]

        def write(extent: Size, at: Indices, value: Expr, ordered: bool) -> None:
            shape, store = (
                (*x.shape[:axis], extent, *x.shape[axis + 1 :]),
                Store(memory, place(at).sizes, to_stored(value)),
            )
            write_nest(Nest(shape, (store,), ir.Location.current, ordered=ordered))

        write(ex.least(x.shape[axis], 1), indices, x.at(indices), ordered=False)
        following = along(indices[axis] + 1)
        total = scalar_ops.lower(kind, [from_stored(place(indices), x.dtype), x.at(following)], x.dtype)
        write(ex.greatest(x.shape[axis] - 1, 0), following, total, ordered=True)
        return self.computed(result, lambda at: from_stored(place(at), x.dtype))

    def read(self, buffer: Memory, offset: Size, strides: Indices, result: ArrayType) -> Elements:
        """A row or a column that is broadcast is read by itself, so that a later write forces a copy of only that."""
        axes = [axis for axis, stride in enumerate(strides) if stride != 0] or list(range(result.rank))
        distinct = ArrayType(tuple(result.shape[axis] for axis in axes), result.dtype)
        steps = [strides[axis] for axis in axes]
        x = self.computed(distinct, lambda at: from_stored(ex.load(buffer, [offset + dot(at, steps)]), result.dtype))
        return x if len(axes) == result.rank else self._view(x, result, lambda at: [at[axis] for axis in axes])

    def write(self, buffer: Memory, x: Elements, offset: Size, strides: Indices) -> None:
        indices = ex.dims(len(x.shape))
        self._store(x.shape, Store(buffer, (offset + dot(indices, strides),), to_stored(x.at(indices))), ordered=False)

    def scatter(self, buffer: Memory, x: Elements, positions: Elements, kind: str) -> None:
        indices = ex.dims(len(x.shape))
        place, value = ex.load(buffer, [ex.as_size(positions.at(indices))]), x.at(indices)
        if kind != "set":
            value = scalar_ops.lower(kind, [from_stored(place, x.dtype), value], x.dtype)
        self._store(x.shape, Store(buffer, place.sizes, to_stored(value)), ordered=True)

    def _store(self, shape: tuple[Size, ...], store: Store, ordered: bool) -> None:
        if shape:
            write_nest(Nest(shape, (store,), ir.Location.current, ordered=ordered))
        else:
            emitter = ScalarEmitter()
            emitter.store(emitter.scalar(store.value), store.place)

    def check(self, condition: Elements, *details: Elements, site: int) -> None:
        emitter, word = ScalarEmitter(), emit.integer(64)
        emit.declare_once(self.module, FAIL, [word] * 5, [])
        values = [ex.const("i64", site), *(detail.at(()) for detail in details)]
        arguments = [emitter.scalar(value) for value in values + [ex.const("i64", 0)] * (5 - len(values))]
        emit.if_else(emitter.scalar(condition.at(())), lambda: None, lambda: emit.call(FAIL, arguments))


def _unrolled(x: Elements, kind: str, combine: str, axes: Sequence[int], at: Indices) -> Expr:
    start = identity(combine, element_name(x.dtype))
    # A sum starts from 0.0, as NumPy's does, so that it is never -0.0.
    total = start if combine == "arith.addf" else None
    for point in itertools.product(*(range(x.shape[axis]) for axis in axes)):  # type: ignore[arg-type]
        kept, chosen = iter(at), dict(zip(axes, point, strict=True))
        indices = [chosen[axis] if axis in chosen else next(kept) for axis in range(len(x.shape))]
        total = x.at(indices) if total is None else scalar_ops.lower(kind, [total, x.at(indices)], x.dtype)
    return total or start


def _reshaped_indices(at: Indices, shape: Indices, source: Indices) -> Indices:
    """The indices into `source` of the element that is at `at` after a reshape to `shape`.

    Leading and trailing axes that the shapes share keep their index. The others are linearized and divided up again.
    """
    indices: list[Size] = [0] * len(source)
    old = [axis for axis, size in enumerate(source) if size != 1]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    for end in (0, -1):
        while old and new and source[old[end]] == shape[new[end]]:
            indices[old.pop(end)] = at[new.pop(end)]
    for olds, news in _equal_groups(old, source, new, shape):
        flat = dot([at[axis] for axis in news], dense_strides([shape[axis] for axis in news]))
        slower: Size = 0
        for axis, stride in zip(olds, dense_strides([source[axis] for axis in olds]), strict=True):
            # Written with quotients and no remainders, these indices simplify back to `flat` when they index dense
            # memory.
            whole = ex.quotient(flat, stride)
            indices[axis], slower = whole - slower * source[axis], whole
    return indices


def _equal_groups(old: list[int], source: Indices, new: list[int], shape: Indices) -> list[tuple[list[int], list[int]]]:
    """Splits both lists of axes into groups, such that corresponding groups have the same number of elements."""
    for i, j in itertools.product(range(1, len(old)), range(1, len(new))):
        if math.prod(source[axis] for axis in old[:i]) == math.prod(shape[axis] for axis in new[:j]):
            return [(old[:i], new[:j]), *_equal_groups(old[i:], source, new[j:], shape)]
    return [(old, new)]
