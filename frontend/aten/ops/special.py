"""Special functions. They are computed in float64."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ....passes.analysis.polynomial import product
from ...numpy_ops.ufunc import bessel
from ...numpy_ops.ufunc import special_functions as functions
from ...tracing import Unsupported, sizes
from ...tracing.value import Value, apply, select
from ..dtypes import FLOAT64
from .operands import fitted, leave_to_aten_if
from .pointwise import operand
from .table import Call, moves, rule

# The factorial of a higher order overflows.
_MAX_POLYGAMMA_ORDER = 170
# With fewer elements, a fallback costs more than ATen's faster kernel saves.
_MIN_ELEMENTS_FOR_ATEN = 2048


def is_large(call: Call) -> bool:
    return sizes.estimate(product(call.shape)) >= _MIN_ELEMENTS_FOR_ATEN


def _special(names: str, function: Callable[..., Value], is_slower: bool = False) -> None:
    @moves(names)
    def translate(call: Call, *args: Any) -> Value:
        leave_to_aten_if(is_slower and is_large(call))
        return function(*(fitted(operand(call, x).cast(FLOAT64), call.shape) for x in args))


_special("digamma prims::digamma", functions.digamma)
_special("erfinv prims::erf_inv", functions.erfinv, is_slower=True)
_special("special_erfcx prims::erfcx", functions.erfcx)
_special("special_ndtri prims::ndtri", functions.ndtri)
_special("special_zeta prims::zeta", functions.zeta)
_special(
    "special_spherical_bessel_j0", lambda x: select(x.eq(0), 1, select(abs(x).eq(math.inf), 0, apply("sin", x) / x))
)
for _order in (0, 1):
    _special(f"{('i0', 'special_i1')[_order]} special_modified_bessel_i{_order}", partial(bessel.i, _order))
    _special(f"special_i{_order}e", partial(bessel.i, _order, is_scaled=True), is_slower=True)
    _special(f"special_bessel_j{_order}", partial(bessel.j, _order))
    _special(f"special_bessel_y{_order}", partial(bessel.y, _order))
    _special(f"special_modified_bessel_k{_order}", partial(bessel.k, _order))
    _special(f"special_scaled_modified_bessel_k{_order}", partial(bessel.k, _order, is_scaled=True))


@moves("polygamma")
def _polygamma(call: Call, order: int, x: Value) -> Value:
    if order not in range(_MAX_POLYGAMMA_ORDER + 1):
        raise Unsupported("its order is out of range")
    leave_to_aten_if(order == 1 and is_large(call))
    x = operand(call, x).cast(FLOAT64)
    if order == 0:
        return functions.digamma(x)
    return functions.zeta(x.full(order + 1), x) * float((-1) ** (order + 1) * math.factorial(order))


@rule("mvlgamma")
def _multivariate_log_gamma(call: Call, x: Value, p: int) -> Value:
    leave_to_aten_if(is_large(call))
    shape = [p, *x.shape]
    steps = (Value.iota(p).cast(call.dtype) * 0.5).broadcast_to(shape, [0])
    points = (x.cast(call.dtype).broadcast_to(shape) - steps).cast(FLOAT64)
    logarithms = select(points.eq(-math.inf), math.inf, functions.gammaln(points))
    return logarithms.reduce("add", [0]) + p * (p - 1) / 4 * math.log(math.pi)
