"""Builds `sw` ops at the current insertion point, with Python's operators and with sizes carried along."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from ...dialects import PRIMITIVES, ArrayType, build
from ...dialects.builder import checked_type
from ...dialects.types import INT64
from .. import emit
from ..analysis.shapes import Extents, shape_of

Operand: TypeAlias = "Term | float"
Size: TypeAlias = "Term | int"
Shape: TypeAlias = tuple[Size, ...]


def _binary(name: str, swapped: bool = False, **params: str) -> Callable[["Term", Operand], "Term"]:
    return lambda self, other: apply(name, *((other, self) if swapped else (self, other)), **params)


class Term:
    """A scalar or a tensor. Its operators are the primitives of the same name."""

    __slots__ = ("dtype", "shape", "value")

    def __init__(self, value: ir.Value, shape: Sequence[Size] = ()) -> None:
        self.value, self.shape, self.dtype = value, tuple(shape), checked_type(value).dtype

    @staticmethod
    def of(value: ir.Value, known: dict[ir.Value, Extents] | None = None) -> "Term":
        return Term(value, [as_size(size) for size in shape_of(value, known)])

    @property
    def rank(self) -> int:
        return len(self.shape)

    def cast(self, dtype: np.dtype) -> "Term":
        return self if dtype == self.dtype else apply("cast", self, dtype=dtype)

    def broadcast(self, shape: Sequence[Size], axes: Sequence[int] = ()) -> "Term":
        return apply("broadcast", self, shape=tuple(shape), axes=tuple(axes)) if len(shape) > self.rank else self

    def reshape(self, shape: Sequence[Size]) -> "Term":
        return apply("reshape", self, shape=tuple(shape))

    def transpose(self, permutation: Sequence[int]) -> "Term":
        return apply("transpose", self, permutation=tuple(permutation))

    def reduce(self, kind: str, axes: Sequence[int]) -> "Term":
        return apply("reduce", self, kind=kind, axes=tuple(axes)) if axes else self

    def __add__(self, other: Operand) -> "Term":
        return self if self._is_integer(other, 0) else apply("add", self, other)

    def __mul__(self, other: Operand) -> "Term":
        if self._is_integer(other, 0) and not self.rank:
            return lift(0)
        return self if self._is_integer(other, 1) else apply("mul", self, other)

    def _is_integer(self, other: Operand, number: int) -> bool:
        return self.dtype == INT64 and isinstance(other, int) and other == number

    def __neg__(self) -> "Term":
        return apply("neg", self)

    def __invert__(self) -> "Term":
        return apply("xor", self, True)

    def __abs__(self) -> "Term":
        return apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a value in the IR has no truth at compile time")

    __radd__, __rmul__ = __add__, __mul__
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __lt__, __le__ = _binary("compare", predicate="lt"), _binary("compare", predicate="le")
    __gt__, __ge__ = _binary("compare", predicate="gt"), _binary("compare", predicate="ge")
    eq, ne = _binary("compare", predicate="eq"), _binary("compare", predicate="ne")


def as_size(size: int | ir.Value) -> Size:
    return size if isinstance(size, int) else Term(size)


def is_number(size: Size, number: int) -> bool:
    return isinstance(size, int) and size == number


def lift(operand: Operand, dtype: np.dtype = INT64) -> Term:
    return operand if isinstance(operand, Term) else Term(build("constant", value=np.array(operand, dtype)))


def full(shape: Sequence[Size], number: float, dtype: np.dtype) -> Term:
    return lift(number, dtype).broadcast(shape)


def _plain(param: Any) -> Any:
    return tuple(map(_plain, param)) if isinstance(param, tuple) else param.value if isinstance(param, Term) else param


def record(name: str, *operands: ir.Value | Term, **params: Any) -> ir.Value:
    """`build`, with terms among the operands and sizes."""
    return build(name, *map(_plain, operands), **{key: _plain(param) for key, param in params.items()})


def apply(name: str, *operands: Any, **params: Any) -> Term:
    """Build a primitive. If it is elementwise, Python numbers take the last term's dtype, and scalars are broadcast."""
    primitive = PRIMITIVES[f"sw.{name}"]
    if primitive.elementwise:
        terms = [operand for operand in operands if isinstance(operand, Term)]
        shape = max((term.shape for term in terms), key=len)
        operands = tuple(lift(operand, terms[-1].dtype).broadcast(shape) for operand in operands)
    result = primitive.rule(*(ArrayType(operand.shape, operand.dtype) for operand in operands), **params)
    assert isinstance(result, ArrayType)
    return Term(record(name, *operands, **params), result.shape)


def where(condition: "Term | bool", then: Any, otherwise: Any) -> Any:
    """`select`, folded if the condition is a `bool`. If both arms are Python numbers, they are i64 sizes."""
    if isinstance(condition, bool):
        return then if condition else otherwise
    return apply("select", condition, then, otherwise if isinstance(then, Term) else lift(otherwise))


def greatest(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else apply("max", a, b)


def product(sizes: Sequence[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def coordinates(shape: Sequence[Size], axis: int) -> Term:
    """Each element's index along `axis`."""
    return apply("iota", shape=(shape[axis],)).broadcast(shape, [axis])


def item(x: Term, number: int) -> Term:
    """`x[number]`."""
    shape = x.shape[1:]
    return apply("slice", x, shape=(1, *shape), starts=(number, *[0] * len(shape)), steps=(1,) * x.rank).reshape(shape)


def repeat(count: Size, body: Callable[[Term], object], *marks: str) -> None:
    """`scf.for` from 0 to `count`, with these unit attributes."""
    bounds = [lift(bound).value for bound in (0, count, 1)]
    block = emit.new_block(
        emit.create("scf.for", bounds, regions=1, **dict.fromkeys(marks, ir.UnitAttr.get())), 0, [bounds[0].type]
    )
    with ir.InsertionPoint(block):
        end = emit.create("scf.yield")
    with ir.InsertionPoint(end):
        body(Term(block.arguments[0]))


def branch(condition: "Term | bool", then: Callable[[], object], otherwise: Callable[[], object] = tuple) -> None:
    if isinstance(condition, bool):
        (then if condition else otherwise)()
        return
    made = emit.create("scf.if", [condition.value], regions=2)
    ends = []
    for region in range(2):
        with ir.InsertionPoint(emit.new_block(made, region)):
            ends.append(emit.create("scf.yield"))
    for end, arm in zip(ends, (then, otherwise), strict=True):
        with ir.InsertionPoint(end):
            arm()
