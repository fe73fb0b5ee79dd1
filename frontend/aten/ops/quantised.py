"""Products with weights that are stored as small integers."""

import numpy as np
import torch

from ....passes.target import find_target
from ...tracing import Unsupported
from ...tracing.recorder import current
from ...tracing.value import Value
from .linear import matmul
from .operands import spread
from .table import Call, rule

# The columns in a block of packed int4 weights, by the vectors that torch's kernels use on this CPU.
_BLOCK_COLUMNS = {"AVX512": 64, "AVX2": 32}
_INT4_BIAS = 8


@rule("_int_mm")
def _int_product(call: Call, a: Value, b: Value) -> Value:
    is_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if call.examples[0].is_cuda or (is_avx512 and current().is_for_cpu_calls and not find_target().has_dot_products):
        raise Unsupported("ATen has a faster kernel for this processor")
    return matmul(a.cast(call.dtype), b.cast(call.dtype))


@rule("_weight_int8pack_mm")
def _int8_product(call: Call, x: Value, weight: Value, scales: Value) -> Value:
    return matmul(x, weight.cast(x.dtype).transpose([1, 0])) * spread(scales, call.shape, [1])


@rule("_weight_int4pack_mm_for_cpu")
def _int4_product(call: Call, x: Value, packed: Value, group: int, scales_and_zeros: Value) -> Value:
    """A block has a row of bytes for each input. Their low halves are its first columns, and the high the rest."""
    width, (rows, columns), depth = _BLOCK_COLUMNS.get(torch.backends.cpu.get_cpu_capability()), call.shape, x.shape[1]
    if width is None or not (isinstance(columns, int) and isinstance(depth, int)) or columns % width or depth % group:
        raise Unsupported("its weights are not packed in whole blocks of a known width")
    blocks, groups = columns // width, depth // group
    shape = [blocks, groups, group, 2, width // 2]
    pairs = spread(packed.reshape([blocks, groups, group, width // 2]), shape, [0, 1, 2, 4]).cast(np.int32)
    levels = (pairs >> spread(Value.constant([0, 4], np.int32), shape, [3]) & 15) - _INT4_BIAS
    by_block = scales_and_zeros.reshape([groups, blocks, 2, width // 2, 2]).transpose([1, 0, 2, 3, 4])
    scale, zero = (spread(by_block.narrowed(4, k, 1).reshape(by_block.shape[:4]), shape, [0, 1, 3, 4]) for k in (0, 1))
    weights = (levels.cast(x.dtype) * scale + zero).reshape([blocks, depth, width])
    return matmul(x.broadcast_to([blocks, rows, depth]), weights).transpose([1, 0, 2]).reshape(call.shape)
