"""Matmuls, and the linear layers that are built from them."""

from collections.abc import Callable
from typing import Any

from ...numpy_ops.linalg.contraction import Term, contract
from ...tracing import Unsupported
from ...tracing.value import Value, apply
from .operands import as_value, fitted, other_axes
from .table import Call, rule


def matmul(a: Value, b: Value) -> Value:
    """Over the last two axes. `b` is broadcast along the batch of `a`."""
    return apply("matmul", a, fitted(b, [*a.shape[:-2], a.shape[-1], b.shape[-1]]))


def _matrix_vector(matrix: Value, vector: Value) -> Value:
    return (matrix * fitted(vector, matrix.shape)).reduce("add", [matrix.ndim - 1])


def _scaled(x: Value, factor: Any) -> Value:
    return x if factor == 1 else x * as_value(factor, x.dtype)


def added(multiply: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def add(call: Call, bias: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> Value:
        result = _scaled(multiply(a, b), alpha)
        # With a beta of 0 the bias is ignored, even if it holds NaN.
        return result if beta == 0 else result + fitted(_scaled(bias, beta), result.shape)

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


rule("mm.default bmm.default")(lambda call, a, b: matmul(a, b))
rule("mv dot vdot")(lambda call, a, b: _matrix_vector(a, b))
rule("addmm.default baddbmm.default")(added(matmul))
rule("addmv")(added(_matrix_vector))
rule("addbmm")(added(lambda a, b: matmul(a, b).reduce("add", [0])))
