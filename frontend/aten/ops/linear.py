"""Matmuls, and the linear layers that are built from them."""

import numbers
from collections.abc import Callable
from typing import Any

from ....dialects.types import BOOL, INT64
from ....passes.analysis.polynomial import product
from ...numpy_ops.linalg.contraction import Term, contract
from ...tracing import Array, Unsupported, control, sizes
from ...tracing.array import to_size
from ...tracing.number import integer, relation
from ...tracing.value import Value, apply, select
from ..dtypes import widened
from .operands import InPanels, as_value, fitted, other_axes
from .table import Call, moves, rule


def matmul(a: Value, b: Value) -> Value:
    """Over the last two axes. `b` is broadcast along the batch of `a`."""
    if isinstance(b, InPanels) and b.column_axis == 1 and a.shape[:-1] == (1,):
        # One row has no register tile, so it must go through the panels in their order by itself.
        sums = apply("matmul", a.broadcast_to([b.panels.shape[0], *a.shape]), b.panels)
        return sums.reshape([1, product(sums.shape)]).narrowed(1, 0, b.shape[1])
    return apply("matmul", a, fitted(b, [*a.shape[:-2], a.shape[-1], b.shape[-1]]))


def _matrix_vector(matrix: Value, vector: Value) -> Value:
    return (matrix * fitted(vector, matrix.shape)).reduce("add", [matrix.ndim - 1])


def _scaled(x: Value, factor: Any) -> Value:
    return x if factor == 1 else x * as_value(factor, x.dtype)


def added(multiply: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def add(call: Call, bias: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> Value:
        result = _scaled(multiply(a, b), alpha)
        # With a beta of 0 the bias is ignored, even if it holds NaN.
        if beta == 0:
            return result
        total = result + fitted(_scaled(bias, beta), result.shape)
        return total if isinstance(beta, numbers.Number) else select(as_value(beta, BOOL), total, result)

    return add


@rule("_trilinear")
def _trilinear(call: Call, a: Value, b: Value, c: Value, *axes: Any) -> Value:
    """Each operand lacks the axes that its list names, and the last list is summed over."""
    *lacking, summed = axes[:4]
    rank = a.ndim + len(lacking[0])
    terms = [Term(x, other_axes([k % rank for k in ks], rank)) for x, ks in zip((a, b, c), lacking, strict=True)]
    sizes = {(label, size) for term in terms for label, size in term.extents.items()}
    if len(sizes) != rank:
        raise Unsupported("its operands broadcast")
    return contract(terms, other_axes([k % rank for k in summed], rank), call.dtype)


@moves("_grouped_mm")
def _grouped(
    call: Call, x: Value, weights: Value, ends: Value | None = None, bias: Value | None = None, out_dtype: Any = None
) -> Value:
    """Routed experts: the rows from one end to the next are multiplied by that group's matrix."""
    if (x.ndim, weights.ndim) != (2, 3) or ends is None or bias is not None or 0 in (*x.shape, *weights.shape):
        raise Unsupported("only a matrix whose rows are in groups has a rule")
    limit, dtype = Value.of_size(x.shape[0]), widened(x.dtype)
    # ATen slices, which clamps.
    ends = apply("min", apply("max", ends.cast(INT64), 0), limit)
    result = Array.of(Value.constant(0, dtype).broadcast_to(call.shape))

    def one_group(number: Any, carried: list[Any]) -> control.Iteration:
        group, start = to_size(number), to_size(carried[0])
        end = sizes.unknown(ends.gather(Value.of_size(group)).parts[0], 0, sizes.interval(x.shape[0])[1])

        def multiply() -> list[Any]:
            rows, own = x.narrowed(0, start, sizes.maximum(end - start, 0)), weights.narrowed(0, group, 1)
            product = matmul(rows.cast(dtype), own.reshape(own.shape[1:]).cast(dtype))
            result.sliced(product.shape, [start, 0], [1, 1]).write_value(product)
            return []

        # An expert that got no rows is not read at all.
        control.branch(relation(">=", end - start - 1), multiply, list)
        return True, [integer(end)]

    control.counted_loop(0, integer(weights.shape[0]), 1, [0], one_group)
    return result.read_value()


rule("mm.default bmm.default")(lambda call, a, b: matmul(a, b))
rule("mv dot vdot")(lambda call, a, b: _matrix_vector(a, b))
rule("addmm.default baddbmm.default")(added(matmul))
rule("addmv")(added(_matrix_vector))
rule("addbmm")(added(lambda a, b: matmul(a, b).reduce("add", [0])))
