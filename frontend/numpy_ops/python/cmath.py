"""The `cmath` module. Infinities and NaNs fall back to Python, which has special values and errors for them."""

import cmath
from functools import partial

import numpy as np

from ...tracing import Number, checks
from ...tracing.value import Value, apply
from ..argument_types import PyFloat, PyNumber, Scalar
from ..table import call, implements
from ..ufunc.kernels import run_loop
from .builtins import float_value


def _finite(z: Value) -> Value:
    checks.require(run_loop(np.isfinite, z))
    return z


def _argument(z: Scalar) -> Value:
    return _finite(call(complex, (z,), {}).value)


def _as_ufunc(ufunc: np.ufunc, z: Scalar, /) -> PyNumber:
    return Number.of(_finite(run_loop(ufunc, _argument(z))))


for _name in ("log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    implements(getattr(cmath, _name))(partial(_as_ufunc, getattr(np, _name)))


def _from_polar(length: Value, angle: Value) -> PyNumber:
    cos, sin = (apply(name, angle, libm=True) for name in ("cos", "sin"))
    return Number.of(_finite(Value.from_parts(length * cos, length * sin)))


@implements(cmath.exp)
def _exp(z: Scalar, /) -> PyNumber:
    value = _argument(z)
    return _from_polar(apply("exp", value.real, libm=True), value.imag)


@implements(cmath.phase)
def _phase(z: Scalar, /) -> PyFloat:
    value = _argument(z)
    return Number.of(apply("atan2", value.imag, value.real, libm=True))


@implements(cmath.polar)
def _polar(z: Scalar, /) -> tuple[PyFloat, PyFloat]:
    return abs(Number.of(_argument(z))), _phase(z)


@implements(cmath.rect)
def _rect(r: Scalar, phi: Scalar, /) -> PyNumber:
    return _from_polar(float_value(r), float_value(phi))
