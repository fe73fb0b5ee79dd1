"""Distances between the rows of matrices."""

from typing import Any

from ....dialects.types import INT64
from ...numpy_ops.index.take import gather_along
from ...numpy_ops.reduce.common import positions
from ...tracing.value import Value, apply
from ..dtypes import FLOAT64
from .operands import fitted
from .reductions import norm
from .table import Call, rule


@rule("_cdist_forward")
def _cdist(call: Call, x: Value, y: Value, order: float, mode: Any) -> Value:
    shape = [*call.shape, x.shape[-1]]
    rows, columns = x.reshape([*x.shape[:-1], 1, x.shape[-1]]), y.reshape([*y.shape[:-2], 1, *y.shape[-2:]])
    return norm(fitted(rows, shape) - fitted(columns, shape), order, [len(call.shape)])


@rule("_pdist_forward")
def _pdist(call: Call, x: Value, order: float = 2) -> Value:
    """Distances of the row pairs (0, 1), (0, 2)... in order.

    Counting pairs backwards, those of the k-th row from the end begin at a triangular number, which `sqrt` inverts.
    """
    if 0 in call.shape:
        return Value.constant(0)
    last, remaining = Value.of_size(x.shape[0] - 1), Value.of_size(call.shape[0] - 1) - positions(call.shape, 0)
    row = ((apply("sqrt", (remaining * 8 + 1).cast(FLOAT64)) - 1) * 0.5).cast(INT64)
    first, second = last - 1 - row, last - (remaining - (row * (row + 1) >> 1))
    return norm(gather_along(x, first, 0) - gather_along(x, second, 0), order, [1])
