"""Hands a large matmul of plain matrices to cuBLAS, if the process has it, and otherwise runs our own kernel."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....runtime.cuda.abi import Request
from ... import emit
from ...analysis.polynomial import Size, dot
from ...emit import Operand, Val
from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import Store, linear_strides, position
from ..host import HAS_CUBLAS, request
from ..kernels import Kernels, address_of, size
from ..points import all_of
from .matmul_matching import Matmul, narrow_source, narrowed_to

# `cudaDataType` by element type, where i16 holds bfloat16. The other numbers are from cublas_api.h.
_DATA_TYPES = {"f32": 0, "f64": 1, "f16": 2, "i16": 14}
# For each type of the sums: `cublasComputeType_t`, and the bits of 1. Neither rounds to TF32.
_COMPUTE_TYPES = {"f32": (68, struct.pack("=f4x", 1)), "f64": (70, struct.pack("=d", 1))}
_DEFAULT_ALGORITHM = -1
_INT_LIMIT = 1 << 31
# With fewer multiplications, a call of cuBLAS costs more than our kernel takes.
MIN_MULTIPLICATIONS = 1 << 22


class _Matrix(NamedTuple):
    """An operand as cuBLAS sees it: `length` adjacent elements in each line, and lines `leading` apart."""

    access: Expr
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
    """cuBLAS is column-major, so it computes the transposed result: `matrices` are the right, the left and that."""

    matrices: Sequence[_Matrix]
    sizes: tuple[Size, Size, Size]
    batch: Size
    sum_type: str
    # Whether it writes the epilogue's only store, and so takes the epilogue's place.
    is_complete: bool


def find_gemm(found: Matmul, stores: Sequence[Store]) -> Gemm | None:
    """`stores` are what our own kernel would write."""
    factors = [narrow_source(factor) or factor for factor in (found.right, found.left)]
    (first, *others), total, element = stores, found.nest.places[0], factors[0].type
    if total.type not in _COMPUTE_TYPES or any(each.name != "load" or each.type != element for each in factors):
        return None
    is_stored_as_is = first.value is total or (element != total.type and first.value is narrowed_to(total, element))
    direct = _gemm(found, [*factors, first.place], True) if is_stored_as_is and not others else None
    return direct or _gemm(found, [*factors, total], False)


def _gemm(found: Matmul, accesses: Sequence[Expr], is_complete: bool) -> Gemm | None:
    nest = found.nest
    strides = [each for access in accesses if (each := linear_strides(position(access), nest.rank)) is not None]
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
        if line.strides[number] != 1:
            return None
        offset = position(accesses[number]) - dot(ex.dims(nest.rank), strides[number])
        layout = line.extent, other.strides[number], batch.strides[number]
        matrices.append(_Matrix(accesses[number], offset, is_transposed, *layout))
    work = column.extent * row.extent * depth.extent * batch.extent
    if matrices[-1].is_transposed or (isinstance(work, int) and work < MIN_MULTIPLICATIONS):
        return None
    return Gemm(matrices, (column.extent, row.extent, depth.extent), batch.extent, nest.places[0].type, is_complete)


def launch_gemm(kernels: Kernels, gemm: Gemm, epilogue: Callable[[], None], own: Callable[[], None]) -> None:
    sizes = [size(each) for each in (*gemm.sizes, gemm.batch)]
    conditions = [sizes[0] * sizes[1] * sizes[2] * sizes[3] >= MIN_MULTIPLICATIONS]
    conditions += [each < _INT_LIMIT for each in sizes]
    for each in gemm.matrices:
        leading = size(each.leading)
        conditions += [leading >= size(each.length), leading < _INT_LIMIT, size(each.batch_stride) >= 0]
    emit.declare_once(kernels.module, HAS_CUBLAS, [], [flag := emit.integer(1)])
    suits = all_of(conditions)
    (is_used,) = emit.if_else(suits, lambda: emit.call(HAS_CUBLAS, [], [flag]), lambda: [suits], [flag])

    def described(matrix: _Matrix) -> list[Operand]:
        address = address_of(Val(matrix.access.payload.value), size(matrix.offset))
        return [address, _DATA_TYPES[matrix.access.type], size(matrix.leading), size(matrix.batch_stride)]

    def with_cublas() -> None:
        (a, b, c), (compute, one) = map(described, gemm.matrices), _COMPUTE_TYPES[gemm.sum_type]
        transposes, alpha = (int(each.is_transposed) for each in gemm.matrices[:2]), struct.unpack("=q", one)
        arguments = *transposes, *sizes[:3], *alpha, *a, *b, 0, *c, sizes[3], compute, _DEFAULT_ALGORITHM
        request(kernels.module, Request.GEMM, *arguments)
        if not gemm.is_complete:
            epilogue()

    emit.if_else(is_used, with_cublas, own)
