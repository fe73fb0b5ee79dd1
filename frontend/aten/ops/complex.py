"""Operators on complex tensors, by NumPy's complex loops. Any other is decomposed, or is a fallback."""

import functools
from typing import Any

import numpy as np

from ...numpy_ops.linalg.contraction import matmul
from ...numpy_ops.linalg.spectra import conjugate
from ...numpy_ops.reduce.common import positions
from ...numpy_ops.ufunc.kernels import power_by_squaring, run_loop
from ...tracing import Unsupported
from ...tracing.value import Value, apply, select
from ..dtypes import promoted
from .linear import added
from .operands import axes_of, count, fitted, spread
from .pointwise import operand
from .reductions import norm
from .table import Call, complex_rule, take_complex

take_complex("""
    alias detach clone lift_fresh lift_fresh_copy _to_copy expand copy view.default _unsafe_view _reshape_alias squeeze
    unsqueeze permute t transpose.int flip slice.Tensor select.int split.Tensor split_with_sizes unbind.int
    diagonal.default unfold slice_scatter select_scatter slice_backward select_backward cat stack repeat triu tril
    zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full scalar_tensor eye where.self masked_fill
    gather index_select index.Tensor take unfold_backward constant_pad_nd
    add sub rsub mul neg reciprocal sum cumsum mv dot
    prims::convert_element_type prims::clone prims::view_of prims::reshape prims::squeeze prims::split_dim
    prims::collapse_view prims::broadcast_in_dim prims::transpose prims::rev prims::cat prims::where prims::add
    prims::sub prims::mul prims::neg prims::reciprocal prims::sum
""")


def _elementwise(ufunc: np.ufunc, call: Call, *args: Any) -> Any:
    return run_loop(ufunc, *(operand(call, x) for x in args))


for _name in ("exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "expm1"):
    complex_rule(f"{_name} prims::{_name}")(functools.partial(_elementwise, getattr(np, _name)))
complex_rule("div.Tensor div.Scalar true_divide prims::div")(functools.partial(_elementwise, np.divide))

complex_rule("_conj _conj_physical conj_physical prims::conj prims::conj_physical")(
    lambda call, z: conjugate(operand(call, z))
)
complex_rule("abs prims::abs")(lambda call, z: run_loop(np.absolute, z))
complex_rule("angle")(lambda call, z: apply("atan2", z.imag, z.real))
complex_rule("prims::real")(lambda call, z: z.real)
complex_rule("prims::imag")(lambda call, z: z.imag)
complex_rule("isnan")(lambda call, z: z.real.ne(z.real) | z.imag.ne(z.imag))


def _comparison(ufunc: np.ufunc, call: Call, x: Any, y: Any) -> Any:
    return run_loop(ufunc, *(operand(call, each, promoted(*call.examples)) for each in (x, y)))


complex_rule("eq prims::eq")(functools.partial(_comparison, np.equal))
complex_rule("ne prims::ne")(functools.partial(_comparison, np.not_equal))


@complex_rule("sgn")
def _direction(call: Call, z: Value) -> Value:
    size = run_loop(np.absolute, z)
    return select(size.eq(0), 0, z.each_part(lambda part: part / size))


@complex_rule("pow.Tensor_Scalar")
def _power(call: Call, z: Value, exponent: Any) -> Value:
    if not isinstance(exponent, int | float) or exponent not in (1, 2, 3):
        raise Unsupported("a complex power is compiled only for the exponents 1, 2 and 3")
    return power_by_squaring(operand(call, z), int(exponent), Value.__mul__)


@complex_rule("complex")
def _from_parts(call: Call, real: Value, imag: Value) -> Value:
    return Value.from_parts(fitted(real, call.shape), fitted(imag, call.shape))


@complex_rule("polar")
def _from_polar(call: Call, size: Value, angle: Value) -> Value:
    size, angle = fitted(size, call.shape), fitted(angle, call.shape)
    return Value.from_parts(size * apply("cos", angle), size * apply("sin", angle))


@complex_rule("view_as_real")
def _as_pairs(call: Call, z: Value) -> Value:
    real, imag = (spread(part, call.shape, range(z.ndim)) for part in (z.real, z.imag))
    return select(positions(call.shape, z.ndim).eq(0), real, imag)


@complex_rule("view_as_complex")
def _from_pairs(call: Call, x: Value) -> Value:
    return Value.from_parts(*(x.narrowed(x.ndim - 1, k, 1).reshape(call.shape) for k in range(2)))


@complex_rule("mean")
def _mean(call: Call, z: Value, dim: Any = None, keepdim: bool = False) -> Value:
    z, axes = z.cast(call.dtype), axes_of(dim, z)
    return z.each_part(lambda part: part.reduce("add", axes) / count(part, axes)).reshape(call.shape)


@complex_rule("linalg_vector_norm")
def _vector_norm(call: Call, z: Value, order: Any = 2, dim: Any = None, keepdim: bool = False) -> Value:
    size = run_loop(np.absolute, z.cast(np.result_type(call.dtype, np.complex64)))
    return norm(size, order, axes_of(dim, z)).reshape(call.shape)


complex_rule("mm.default bmm.default")(lambda call, a, b: matmul(a, b))
complex_rule("addmm.default baddbmm.default")(added(matmul))
complex_rule("vdot")(lambda call, a, b: (conjugate(a) * b).reduce("add", [0]))
