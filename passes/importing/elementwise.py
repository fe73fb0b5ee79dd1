"""`arith`, `math` and `index` ops, on scalars and tensors alike.

Upstream's integers have no sign, so an unsigned op casts its operands first. Narrow types are widened and cast back.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from ...dialects.attributes import LIBM
from ...dialects.elementwise import TRANSCENDENTALS
from ...dialects.primitive import require
from ...dialects.types import BOOL, INT64, is_bfloat16
from ..emit import FLOAT_PREDICATES, INT_PREDICATES
from ..folding import constant_of
from ..sw.terms import Term, apply, lift, where
from .translator import dtype_of

_FLOAT32, _FLOAT64, _UINT64 = map(np.dtype, ("float32", "float64", "uint64"))
_NEGATED = {"ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt", "uno": "ord", "true": "false"}


def _primitive(name: str) -> Callable[..., Term]:
    return functools.partial(apply, name)


def _bits(x: Term) -> Term:
    return apply("bitcast", x, dtype=np.dtype(f"i{x.dtype.itemsize}"))


def _extremum(kind: str, x: Term, y: Term) -> Term:
    """Unlike `sw.max`, upstream's puts -0.0 below 0.0. That needs no code if a constant operand wins all ties."""
    for a, b in ((x, y), (y, x)):
        if (number := constant_of(b.value)) is not None and (number != 0 or np.signbit(number) == (kind == "min")):
            return apply(kind, a, b)
    tied = apply("bitcast", apply("and" if kind == "max" else "or", _bits(x), _bits(y)), dtype=x.dtype)
    return where(x.eq(y), tied, apply(kind, x, y))


def _ignoring_nan(kind: str, x: Term, y: Term) -> Term:
    return where(x.ne(x), y, where(y.ne(y), x, apply(kind, x, y)))


def floor_divide(x: Term, y: Any) -> Term:
    rest = apply("rem", x, y)
    return x / y - (rest.ne(0) & (apply("xor", rest, y) < 0)).cast(x.dtype)


def _ceil_divide(x: Term, y: Term) -> Term:
    rest = apply("rem", x, y)
    return x / y + (rest.ne(0) & (apply("xor", rest, y) >= 0)).cast(x.dtype)


def _full_product(x: Term, y: Term) -> list[Term]:
    """The low and the high half."""
    if x.dtype.itemsize < 8:
        wide = np.dtype(f"{x.dtype.kind}8")
        return [x * y, apply("shr", x.cast(wide) * y.cast(wide), 8 * x.dtype.itemsize)]
    (a, b), (c, d) = ((apply("shr", each.cast(_UINT64), 32), each.cast(_UINT64) & 2**32 - 1) for each in (x, y))
    middle = a * d + apply("shr", b * d, 32)
    high = (a * c + apply("shr", middle, 32) + apply("shr", (middle & 2**32 - 1) + b * c, 32)).cast(x.dtype)
    return [x * y, high - where(x < 0, y, 0) - where(y < 0, x, 0)]


def _leading_zeros(x: Term) -> Term:
    for doubling in range((8 * x.dtype.itemsize).bit_length() - 1):
        x = x | apply("shr", x, 1 << doubling)
    return 8 * x.dtype.itemsize - apply("popcount", x)


def _integer_power(x: Term, n: Term) -> Term:
    known, result, square = constant_of(n.value), lift(1, x.dtype), x
    for bit in range(8 * x.dtype.itemsize - 1 if known is None else max(int(known), 1).bit_length()):
        result, square = where((n & 1 << bit).ne(0), result * square, result), square * square
    return where((n < 0) & abs(x).ne(1), lift(0, x.dtype), where(n < 0, where((n & 1).ne(0), x, 1), result))


def _float_power(x: Term, n: Term) -> Term:
    is_small = (known := constant_of(n.value)) is not None and abs(int(known)) < 2**24
    dtype = x.dtype if is_small else _FLOAT64
    return apply("pow", x.cast(dtype), n.cast(dtype))


def _round(x: Term) -> Term:
    whole = apply("trunc", x)
    return whole + apply("copysign", (abs(x - whole) >= 0.5).cast(x.dtype), x)


def _compare_floats(predicate: str, x: Term, y: Term) -> Term:
    if predicate in _NEGATED:
        return ~_compare_floats(_NEGATED[predicate], x, y)
    if predicate in ("one", "ord", "false"):
        return (x < y) | (x > y) if predicate == "one" else x.eq(x) & y.eq(y) if predicate == "ord" else x < x
    return apply("compare", x, y, predicate=predicate[1:])


_CASTS = "extf truncf extsi extui trunci sitofp uitofp fptosi fptoui index_cast index_castui"
_BITWISE = {f"arith.{name}i": name for name in ("and", "or", "xor")}
_FUNCTIONS = (*TRANSCENDENTALS, "atan2", "sqrt", "floor", "ceil", "trunc", "copysign", "fma")
_RULES: dict[str, Callable[..., Term | list[Term]]] = {
    **{f"arith.{name}": lambda x: x for name in _CASTS.split()},
    **{f"arith.{name}{kind}": _primitive(name) for name in ("add", "sub", "mul") for kind in "fi"},
    **{f"arith.{name}{kind}": _primitive(name) for name in ("div", "rem") for kind in ("f", "si", "ui")},
    **{f"arith.{name}{sign}i": _primitive(name) for name in ("max", "min", "shr") for sign in "su"},
    **{f"arith.{name}imumf": functools.partial(_extremum, name) for name in ("max", "min")},
    **{f"arith.{name}numf": functools.partial(_ignoring_nan, name) for name in ("max", "min")},
    **{f"arith.mul{sign}i_extended": _full_product for sign in "su"},
    **{f"arith.ceildiv{sign}i": _ceil_divide for sign in "su"},
    **{f"math.{name}": _primitive(name) for name in _FUNCTIONS},
    "arith.negf": _primitive("neg"),
    "arith.shli": _primitive("shl"),
    "arith.floordivsi": floor_divide,
    "arith.addui_extended": lambda x, y: [x + y, x + y < x],
    "math.absf": abs,
    "math.absi": abs,
    "math.powf": _primitive("pow"),
    "math.roundeven": _primitive("rint"),
    "math.ctpop": _primitive("popcount"),
    "math.ctlz": _leading_zeros,
    "math.cttz": lambda x: apply("popcount", (x & -x) - 1),
    "math.ipowi": _integer_power,
    "math.fpowi": _float_power,
    "math.round": _round,
    "math.rsqrt": lambda x: 1 / apply("sqrt", x),
    "math.sincos": lambda x: [apply("sin", x), apply("cos", x)],
    "math.clampf": lambda x, low, high: _extremum("max", _extremum("min", x, high), low),
    "math.isnan": lambda x: x.ne(x),
    "math.isinf": lambda x: abs(x).eq(np.inf),
    "math.isfinite": lambda x: abs(x) < np.inf,
}
_ONE_OFFS = ("arith.select", "arith.bitcast", "arith.cmpf", "arith.cmpi", "math.isnormal")
_INDEX_ARITHMETIC = (
    "add sub mul and or xor shl shrs shru divs divu rems remu maxs maxu mins minu ceildivs ceildivu floordivs"
)
_SYNONYMS = {
    **{f"index.{name}": f"arith.{name}i" for name in _INDEX_ARITHMETIC.split()},
    **{"index.casts": "arith.index_cast", "index.castu": "arith.index_castui", "index.cmp": "arith.cmpi"},
    "tensor.bitcast": "arith.bitcast",
}
NAMES = frozenset((*_RULES, *_BITWISE, *_ONE_OFFS, *_SYNONYMS))
_COUNTS = ("math.ctpop", "math.ctlz", "math.cttz")
# On i1, these would see the bits that widening adds.
_NOT_ON_BOOLEANS = ("math.ctlz", "math.cttz", "arith.addui_extended", "arith.mulsi_extended")


def is_unsigned(name: str) -> bool:
    return name.endswith(("ui", "uitofp", "ui_extended")) or name in _COUNTS


def widened(x: Term, unsigned: bool = False) -> Term:
    """`x` in a type that `sw` computes with, and with the sign that the op gives it."""
    if is_bfloat16(x.dtype) or x.dtype.kind == "f":
        return x.cast(_FLOAT32) if x.dtype.itemsize == 2 else x
    wide = x.cast(np.dtype(f"{'u' if unsigned else 'i'}{x.dtype.itemsize}"))
    return -wide if x.dtype == BOOL and not unsigned else wide


def narrowed(x: Term, dtype: np.dtype) -> Term:
    return (x.cast(INT64) & 1).ne(0) if dtype == BOOL != x.dtype else x.cast(dtype)


def translate(op: ir.Operation, operands: Sequence[Term]) -> list[Term]:
    """The results of `op`. Each operand is a scalar, or has the shape of the results."""
    name, dtypes = _SYNONYMS.get(op.name, op.name), [dtype_of(result.type) for result in op.results]
    x = operands[0]
    require(x.dtype != BOOL or name not in _NOT_ON_BOOLEANS, "is not supported on i1")
    mode = op.attributes["roundingmode"].value if "roundingmode" in op.attributes else 0
    require(mode == 0, "can only round to nearest even")
    if name == "arith.select":
        return [apply("select", *operands)]
    if name in _BITWISE:
        return [apply(_BITWISE[name], *operands)]
    if name == "arith.bitcast":
        return [x if x.dtype == dtypes[0] else apply("bitcast", x, dtype=dtypes[0])]
    if name == "arith.cmpf":
        return [_compare_floats(FLOAT_PREDICATES[op.attributes["predicate"].value], *map(widened, operands))]
    if name == "arith.cmpi":
        is_arith = "predicate" in op.attributes
        predicate = INT_PREDICATES[op.attributes["predicate"].value] if is_arith else str(op.attributes["pred"])
        sign, predicate = predicate.rstrip(">")[-3:-2], predicate.rstrip(">")[-2:]
        return [apply("compare", *(widened(each, sign == "u") for each in operands), predicate=predicate)]
    if name == "math.isnormal":
        least = np.finfo(_FLOAT32 if is_bfloat16(x.dtype) else x.dtype).smallest_normal
        return [(abs(widened(x)) >= least) & (abs(widened(x)) < np.inf)]
    flags = {"libm": True} if LIBM in op.attributes else {}
    made = _RULES[name](*(widened(each, is_unsigned(name)) for each in operands), **flags)
    results = made if isinstance(made, list) else [made]
    if name == "arith.fptoui":
        results = [results[0].cast(np.dtype(f"u{dtypes[0].itemsize}"))]
    return list(map(narrowed, results, dtypes))
