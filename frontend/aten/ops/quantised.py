"""Products with weights that are stored as small integers."""

import numpy as np
import torch

from ....passes.target import find_target
from ...tracing import Unsupported
from ...tracing.recorder import current
from ...tracing.value import Value
from ..dtypes import widened
from .linear import matmul
from .operands import spread
from .table import Call, moves, rule

# The columns in a block of packed int4 weights, by the vectors that torch's kernels use on this CPU.
_BLOCK_COLUMNS = {"AVX512": 64, "AVX2": 32}
_GROUP_SIZES = (32, 64, 128, 256)
_INT4_BIAS = 8
_MAX_FEW_ROWS = 16


@rule("_int_mm")
def _int_product(call: Call, a: Value, b: Value) -> Value:
    is_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if call.examples[0].is_cuda or (is_avx512 and current().is_for_cpu_calls and not find_target().has_dot_products):
        raise Unsupported("ATen has a faster kernel for this processor")
    return matmul(a.cast(call.dtype), b.cast(call.dtype))


@moves("_weight_int8pack_mm")
def _int8_product(call: Call, x: Value, weight: Value, scales: Value) -> Value:
    # By way of the input's type, which holds them exactly, the weights can be multiplied as bfloat16.
    x, weight, scales = (each.cast(widened(x.dtype)) for each in (x, weight.cast(x.dtype), scales))
    return matmul(x, weight.transpose([1, 0])) * spread(scales, call.shape, [1])


@rule("_weight_int4pack_mm_for_cpu")
def _int4_product(call: Call, x: Value, packed: Value, group: int, scales_and_zeros: Value) -> Value:
    """A block has a row of bytes for each input. Their low halves are its first columns, and the high the rest."""
    width, (rows, columns), depth = _BLOCK_COLUMNS.get(torch.backends.cpu.get_cpu_capability()), call.shape, x.shape[1]
    if width is None or not (isinstance(columns, int) and isinstance(depth, int)) or columns % width or depth % group:
        raise Unsupported("its weights are not packed in whole blocks of a known width")
    if group not in _GROUP_SIZES:
        raise Unsupported("ATen refuses this size of group")
    blocks, groups = columns // width, depth // group
    shape = [blocks, groups, 2, group, width // 2]
    pairs = spread(packed.reshape([blocks, groups, group, width // 2]), shape, [0, 1, 3, 4]).cast(np.int32)
    shifts = Value.constant([0, 4], np.int32).broadcast_to(shape, [2])
    levels = ((pairs >> shifts & 15) - _INT4_BIAS).cast(x.dtype)
    by_block = scales_and_zeros.reshape([groups, blocks, 2, width // 2, 2]).transpose([1, 0, 2, 3, 4])
    scale, zero = (by_block.narrowed(4, k, 1).reshape(by_block.shape[:4]) for k in (0, 1))
    if rows in range(1, _MAX_FEW_ROWS + 1):
        # It is less work to scale each group's sum than each weight.
        x, each = x.reshape([rows, groups, group]).transpose([1, 0, 2]), [blocks, groups, 2, rows, width // 2]
        sums = matmul(spread(x, [*each[:4], group], [1, 3, 4]), levels)
        offsets = spread(x.reduce("add", [2]), each, [1, 3]) * spread(zero, each, [0, 1, 2, 4])
        totals = (sums * spread(scale, each, [0, 1, 2, 4]) + offsets).reduce("add", [1])
        return totals.transpose([2, 0, 1, 3]).reshape(call.shape)
    weights = levels * spread(scale, shape, [0, 1, 2, 4]) + spread(zero, shape, [0, 1, 2, 4])
    weights = weights.transpose([0, 1, 3, 2, 4]).reshape([blocks, depth, width])
    return matmul(x.broadcast_to([blocks, rows, depth]), weights).transpose([1, 0, 2]).reshape(call.shape)
