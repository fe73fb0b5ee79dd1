"""Hands a large matmul of plain matrices to cuBLAS, if the process has it, and otherwise runs our own kernel."""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....runtime.cuda.abi import Request
from ... import emit
from ...analysis.polynomial import Size, dot, product
from ...emit import Operand, Val
from ...nests import cost, memories
from ...nests import expr as ex
from ...nests.emitter import ScalarEmitter
from ...nests.expr import Expr, Memory
from ...nests.nest import Nest, Store, dense_strides, linear_strides, position
from ...nests.scalar_ops import narrowed_to
from ..host import HAS_CUBLAS, request
from ..kernels import Kernels, address_of, size
from ..points import all_of, is_contiguous
from .matmul_matching import Matmul

# `cudaDataType` by element type, where i16 holds bfloat16. The other numbers are from cublas_api.h.
_DATA_TYPES = {"f32": 0, "f64": 1, "f16": 2, "i16": 14}
# For each type of the sums: `cublasComputeType_t`, and the bits of 1. Neither rounds to TF32.
_COMPUTE_TYPES = {"f32": (68, struct.pack("=f4x", 1)), "f64": (70, struct.pack("=d", 1))}
_DEFAULT_ALGORITHM = -1
_INT_LIMIT = 1 << 31
# With fewer multiplications, a call of cuBLAS costs more than our kernel takes.
_MIN_MULTIPLICATIONS = 1 << 22
# An operand that cuBLAS cannot read as it lies is copied, if each of its elements is used this often.
_MIN_USES_TO_COPY = 128
_MAX_COPIED_ELEMENTS = 1 << 28


class _Matrix(NamedTuple):
    """An operand as cuBLAS sees it: `length` adjacent elements in each line, and lines `leading` apart."""

    offset: Size
    is_transposed: bool
    length: Size
    leading: Size
    batch_stride: Size


class _Axis(NamedTuple):
    """A loop, with its stride in the right operand, the left one and the result."""

    extent: Size
    strides: tuple[Size, ...]

    def inside(self, outer: "_Axis") -> "_Axis | None":
        """The two loops as one, if each stride allows."""
        if self.extent == 1:
            return outer
        nests = all(a * self.extent == b for a, b in zip(self.strides, outer.strides, strict=True))
        return _Axis(self.extent * outer.extent, self.strides) if nests else None


@dataclass(frozen=True)
class Gemm:
    """cuBLAS is column-major, so it computes the transposed result: `accesses` are the right, the left and that.

    `copies` has the loops of each operand that is copied first, from the slowest to the fastest.
    """

    found: Matmul
    accesses: Sequence[Expr]
    copies: Mapping[int, Sequence[int]]
    matrices: Sequence[_Matrix]
    sizes: tuple[Size, Size, Size, Size]

    @property
    def is_complete(self) -> bool:
        """Whether it writes the epilogue's only store, and so takes the epilogue's place."""
        return self.accesses[-1] is not self.found.nest.places[0]


def find_gemm(found: Matmul, stores: Sequence[Store]) -> Gemm | None:
    """`stores` are what our own kernel would write."""
    nest, factors = found.nest, [cost.unwidened(factor) for factor in (found.right, found.left)]
    (first, *others), total, element = stores, nest.places[0], factors[0].type
    if total.type not in _COMPUTE_TYPES or (
        isinstance(work := product(nest.extents), int) and work < _MIN_MULTIPLICATIONS
    ):
        return None
    is_as_is = first.value is total or (element != total.type and first.value is narrowed_to(total, element))
    targets = [first.place] * (is_as_is and not others and first.place.payload is not total.payload) + [total]
    for copied in ([], [0], [1], [0, 1]):
        copies = {number: _loops_to_copy(found, factors[number]) for number in copied}
        for target in targets if all(copies.values()) else ():
            if gemm := _gemm(found, [*factors, target], copies):
                return gemm
    return None


def _loops_to_copy(found: Matmul, factor: Expr) -> list[int]:
    """Empty if a copy would not pay."""
    elements = cost.points(found.nest, factor.dims)
    if cost.points(found.nest) < _MIN_USES_TO_COPY * elements or elements > _MAX_COPIED_ELEMENTS:
        return []
    side = found.row if factor.dims >> found.row & 1 else found.column
    matrix = [found.depth, side] if is_contiguous(factor, side) else [side, found.depth]
    return [*(k for k in found.batch if factor.dims >> k & 1), *matrix]


def _dense_position(nest: Nest, loops: Sequence[int]) -> Size:
    return dot([ex.dim(k) for k in loops], dense_strides([nest.extents[k] for k in loops]))


def _gemm(found: Matmul, accesses: Sequence[Expr], copies: Mapping[int, Sequence[int]]) -> Gemm | None:
    nest = found.nest
    places = [_dense_position(nest, copies[k]) if k in copies else position(each) for k, each in enumerate(accesses)]
    strides = [each for place in places if (each := linear_strides(place, nest.rank)) is not None]
    if len(strides) < len(accesses):
        return None
    axes = [_Axis(extent, tuple(each[k] for each in strides)) for k, extent in enumerate(nest.extents)]
    row, column, depth, batch = axes[found.row], axes[found.column], axes[found.depth], _Axis(1, (0, 0, 0))
    for outer in (axes[k] for k in reversed(found.batch) if axes[k].extent != 1):
        if merged := row.inside(outer):
            row = merged
        elif merged := batch.inside(outer):
            batch = merged
        else:
            return None
    matrices = []
    for number, (down, across) in enumerate([(column, depth), (depth, row), (column, row)]):
        is_transposed = down.strides[number] != 1
        line, other = (across, down) if is_transposed else (down, across)
        length, leading = line.extent, other.strides[number]
        if line.strides[number] != 1 or (isinstance(spare := leading - length, int) and spare < 0):
            return None
        offset = places[number] - dot(ex.dims(nest.rank), strides[number])
        matrices.append(_Matrix(offset, is_transposed, length, leading, batch.strides[number]))
    sizes = column.extent, row.extent, depth.extent, batch.extent
    return None if matrices[-1].is_transposed else Gemm(found, accesses, copies, matrices, sizes)


def launch_gemm(
    kernels: Kernels,
    gemm: Gemm,
    after: Sequence[Nest],
    launch: Callable[[Sequence[Nest]], None],
    own: Callable[[], None],
) -> None:
    """Either cuBLAS and the nests `after` it run, by `launch`, or else `own` runs."""
    nest, sizes = gemm.found.nest, [*map(size, gemm.sizes)]
    conditions = [size(product(gemm.sizes)) >= _MIN_MULTIPLICATIONS, *(each < _INT_LIMIT for each in sizes)]
    for each in gemm.matrices:
        leading = size(each.leading)
        conditions += [leading >= size(each.length), leading < _INT_LIMIT, size(each.batch_stride) >= 0]
    lengths = {number: product(nest.extents[k] for k in loops) for number, loops in gemm.copies.items()}
    suits = all_of([*conditions, *(size(length) <= _MAX_COPIED_ELEMENTS for length in lengths.values())])
    emit.declare_once(kernels.module, HAS_CUBLAS, [], [suits.type])
    (is_used,) = emit.if_else(suits, lambda: emit.call(HAS_CUBLAS, [], [suits.type]), lambda: [suits], [suits.type])

    def memory_of(number: int) -> Memory:
        access = gemm.accesses[number]
        if number not in gemm.copies:
            return access.payload
        copy, loops = memories.allocate(ScalarEmitter(), access.type, lengths[number]), gemm.copies[number]
        launch(
            [Nest(nest.extents, (Store(copy, (_dense_position(nest, loops),), access),), nest.location).permuted(loops)]
        )
        return copy

    def described(memory: Memory, matrix: _Matrix) -> list[Operand]:
        address = address_of(Val(memory.value), size(matrix.offset))
        return [address, _DATA_TYPES[memory.element], size(matrix.leading), size(matrix.batch_stride)]

    def with_cublas() -> None:
        # All are allocated before any address is taken, which is a buffer's last use.
        a, b, c = map(described, [*map(memory_of, range(3))], gemm.matrices)
        compute, one = _COMPUTE_TYPES[nest.places[0].type]
        transposes, alpha = (int(each.is_transposed) for each in gemm.matrices[:2]), struct.unpack("=q", one)
        arguments = *transposes, *sizes[:3], *alpha, *a, *b, 0, *c, sizes[3], compute, _DEFAULT_ALGORITHM
        request(kernels.module, Request.GEMM, *arguments)
        launch(() if gemm.is_complete else after)

    emit.if_else(is_used, with_cublas, own)
