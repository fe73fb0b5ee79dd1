"""Primitives that work element by element, on operands of one shape. None of them traps."""

import numpy as np

from .primitive import Param, Primitive, common_shape, declare, primitive, require, require_kind, require_same_dtype
from .types import BOOL, INT64, ArrayType

# Sets of `np.dtype.kind` letters.
FLOATS, INTEGERS, NUMBERS, BITS, ANY = "f", "iu", "iuf", "biu", "biuf"

PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge")

TRANSCENDENTALS = {
    "exp": "e to the power of x",
    "exp2": "2 to the power of x",
    "expm1": "exp(x) - 1",
    "log": "natural logarithm",
    "log2": "base-2 logarithm",
    "log10": "base-10 logarithm",
    "log1p": "log(1 + x)",
    "cbrt": "cube root",
    "sin": "sine",
    "cos": "cosine",
    "tan": "tangent",
    "asin": "inverse sine",
    "acos": "inverse cosine",
    "atan": "inverse tangent",
    "sinh": "hyperbolic sine",
    "cosh": "hyperbolic cosine",
    "tanh": "hyperbolic tangent",
    "asinh": "inverse hyperbolic sine",
    "acosh": "inverse hyperbolic cosine",
    "atanh": "inverse hyperbolic tangent",
    "erf": "error function",
    "erfc": "1 - erf(x)",
}


def _uniform(name: str, operands: tuple[str, ...], kinds: str, summary: str, commutative: bool = False) -> None:
    """Declares an op whose operands and result all have one type. `kinds` lists the `dtype.kind`s that it takes."""

    def rule(*types: ArrayType) -> ArrayType:
        require_same_dtype(*types)
        require_kind(types[0], kinds)
        return ArrayType(common_shape(*types), types[0].dtype)

    declare(Primitive(name, summary, operands, rule, elementwise=True, commutative=commutative))


def _math_function(name: str, operands: tuple[str, ...], summary: str) -> None:
    """Declares a function that need not be correctly rounded. The flag `libm` asks for the C library's version."""

    def rule(*types: ArrayType, libm: bool = False) -> ArrayType:
        require_same_dtype(*types)
        require_kind(types[0], FLOATS)
        return ArrayType(common_shape(*types), types[0].dtype)

    declare(Primitive(name, summary, operands, rule, {"libm": Param.FLAG}, elementwise=True))


_X, _XY = ("x",), ("x", "y")

_uniform("neg", _X, NUMBERS, "Negation; integers wrap.")
_uniform("abs", _X, "if", "Absolute value; the most negative integer wraps.")
_uniform("sqrt", _X, FLOATS, "Square root.")
_uniform("floor", _X, FLOATS, "Round down.")
_uniform("ceil", _X, FLOATS, "Round up.")
_uniform("trunc", _X, FLOATS, "Round toward zero.")
_uniform("rint", _X, FLOATS, "Round to nearest, ties to even.")
_uniform("popcount", _X, INTEGERS, "The number of bits set.")
_uniform("add", _XY, NUMBERS, "Sum; integers wrap.", commutative=True)
_uniform("sub", _XY, NUMBERS, "Difference; integers wrap.")
_uniform("mul", _XY, NUMBERS, "Product; integers wrap.", commutative=True)
_uniform("div", _XY, NUMBERS, "Quotient. Integers round toward zero, wrap, and give 0 for a zero divisor.")
_uniform("rem", _XY, NUMBERS, "Remainder with the sign of x. Integers give 0 for a zero divisor.")
_uniform("max", _XY, NUMBERS, "The greater operand, y if they are equal, NaN if either is.")
_uniform("min", _XY, NUMBERS, "The lesser operand, y if they are equal, NaN if either is.")
_uniform("and", _XY, BITS, "Bitwise and.", commutative=True)
_uniform("or", _XY, BITS, "Bitwise or.", commutative=True)
_uniform("xor", _XY, BITS, "Bitwise exclusive or.", commutative=True)
_uniform("shl", _XY, INTEGERS, "Shift left; a count that is negative or too large shifts every bit out.")
_uniform("shr", _XY, INTEGERS, "Shift right, arithmetically if signed; counts as for `sw.shl`.")
_uniform("fma", ("x", "y", "z"), FLOATS, "x * y + z, rounded once.")
_uniform("copysign", _XY, FLOATS, "The magnitude of x with the sign of y.")
_math_function("pow", _XY, "x to the power of y, with C's special cases.")
_math_function("atan2", ("y", "x"), "The angle of the point (x, y).")
for _name, _summary in TRANSCENDENTALS.items():
    _math_function(_name, _X, f"Computes {_summary}.")


@primitive("x", "y", elementwise=True, predicate=PREDICATES)
def compare(x: ArrayType, y: ArrayType, predicate: str) -> ArrayType:
    """Comparison. Only `ne` holds for NaN."""
    require_same_dtype(x, y)
    require_kind(x, ANY)
    return ArrayType(common_shape(x, y), BOOL)


@primitive("condition", "x", "y", elementwise=True)
def select(condition: ArrayType, x: ArrayType, y: ArrayType) -> ArrayType:
    """x where the condition holds, y elsewhere."""
    require(condition.dtype == BOOL, "the condition must have i1 elements")
    require_same_dtype(x, y)
    return ArrayType(common_shape(x, y, condition), x.dtype)


@primitive("x", elementwise=True, dtype=Param.DTYPE)
def cast(x: ArrayType, dtype: np.dtype) -> ArrayType:
    """Conversion by value. Integers wrap; a NaN or an out-of-range float becomes an integer as on x86-64."""
    return ArrayType(x.shape, dtype)


@primitive("x", elementwise=True, dtype=Param.DTYPE)
def bitcast(x: ArrayType, dtype: np.dtype) -> ArrayType:
    """The same bits as another type of the same width."""
    require(x.dtype.itemsize == dtype.itemsize and BOOL not in (x.dtype, dtype), "needs two numeric types of one width")
    return ArrayType(x.shape, dtype)


@primitive("x", "y", elementwise=True, of=("add", "sub", "mul"))
def overflows(x: ArrayType, y: ArrayType, of: str) -> ArrayType:
    """Whether the exact result of an operation on two `i64` scalars lies outside `i64`."""
    require(x == y == ArrayType((), INT64), "takes i64 scalars")
    return ArrayType((), BOOL)
