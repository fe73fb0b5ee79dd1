"""Immutable values and the primitives on them. There is no promotion here, and only scalars broadcast."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from ...dialects import PRIMITIVES, ArrayType, RuleError
from ...dialects.primitive import Param
from ...dialects.types import INT64, is_bfloat16, is_element
from ...passes.analysis.polynomial import Size
from ...runtime.arrays import word_dtype
from . import sizes
from .exceptions import Unsupported
from .recorder import current

Operand: TypeAlias = "Value | complex"
Shape: TypeAlias = tuple[Size, ...]

_SUPERLINEAR = {"matmul", "sort", "argsort"}


def with_size(shape: Sequence[Size], axis: int, *replacement: Size) -> Shape:
    return (*shape[:axis], *replacement, *shape[axis + 1 :])


class UnsupportedDtype(Unsupported):
    """`subject` is the user's variable or call that has the dtype. Whoever knows it raises this again."""

    def __init__(self, dtype: np.dtype, subject: str = "an array") -> None:
        if dtype.kind in "mM" or (dtype.names and not dtype.hasobject):
            advice = "times and records are compiled only on the CPU, outside grad, vmap and export, in plain ndarrays"
        elif dtype.names is not None:
            advice = "keep the fields that hold numbers in an array of their own"
        else:
            advice = "convert it to a dtype of numbers, such as float64, outside the compiled function"
        if not dtype.isnative:
            advice = "convert it with `.astype(dtype.newbyteorder('='))` outside the compiled function"
        super().__init__(f"{subject} has dtype {dtype}, which is not compiled; {advice}")
        self.dtype = dtype


def is_nonnumeric(dtype: np.dtype) -> bool:
    """Whether it is a time or a record. Such a value can be moved and selected, but no primitive computes on it."""
    return dtype.kind in "mM" or dtype.names is not None


def real_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of an element's parts. Arrays of bfloat16 are refused, since NumPy's rules do not cover it."""
    if is_bfloat16(dtype):
        raise UnsupportedDtype(dtype)
    return _part_dtype(dtype)


def _part_dtype(dtype: np.dtype) -> np.dtype:
    part = word_dtype(dtype)
    if not is_element(part) or not dtype.isnative:
        raise UnsupportedDtype(dtype)
    if is_nonnumeric(dtype) and (dtype.hasobject or not dtype.itemsize or not current().can_hand_over):
        raise UnsupportedDtype(dtype)
    return part


def part_count(dtype: np.dtype) -> int:
    if dtype.names is not None:
        return dtype.itemsize // word_dtype(dtype).itemsize
    return 2 if dtype.kind == "c" else 1


def _binary(name: str, swapped: bool = False, **params: str) -> Callable[["Value", Operand], "Value"]:
    return lambda self, other: apply(name, *((other, self) if swapped else (self, other)), **params)


class Value:
    """A scalar or tensor. The dialect has only real elements, so the parts of a complex value are a pair of real
    ones, those of a record are its words, and the one part of a time is its count of units.

    Operators are the primitives of the same name, so `/` on integers truncates; `+`, `-` and `*` take complex values.
    """

    __slots__ = ("dtype", "parts", "shape")

    def __init__(self, parts: Sequence[ir.Value], shape: Sequence[Size], dtype: np.dtype) -> None:
        self.parts = tuple(parts)
        self.shape = tuple(shape)
        self.dtype = dtype

    @staticmethod
    def constant(literal: Any, dtype: Any = None) -> "Value":
        array = np.asarray(literal, dtype)
        word = _part_dtype(array.dtype)
        parts = [array.real, array.imag] if array.dtype.kind == "c" else [array]
        if is_nonnumeric(array.dtype):
            # A record's padding would be arbitrary, and so would the graph's cache key.
            padded = np.zeros((*array.shape, 1), array.dtype)
            padded[..., 0] = array
            parts = [padded.view(word)[..., k] for k in range(part_count(array.dtype))]
        return Value([current().build("constant", value=part) for part in parts], array.shape, array.dtype)

    @staticmethod
    def of_size(size: Size) -> "Value":
        return Value([sizes.materialise(size)], (), INT64)

    @staticmethod
    def iota(length: Size) -> "Value":
        return apply("iota", shape=(length,))

    @staticmethod
    def from_parts(real: "Value", imag: Operand) -> "Value":
        real, imag = conform(real, imag)
        return Value(real.parts + imag.parts, real.shape, np.result_type(real.dtype, np.complex64))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def words(self) -> list["Value"]:
        """Each part as a value of its own."""
        return [Value([part], self.shape, word_dtype(self.dtype)) for part in self.parts]

    @staticmethod
    def from_words(words: Sequence["Value"], dtype: np.dtype) -> "Value":
        _part_dtype(dtype)
        return Value([word.parts[0] for word in words], words[0].shape, dtype)

    @property
    def real(self) -> "Value":
        return Value(self.parts[:1], self.shape, _part_dtype(self.dtype)) if self.is_complex else self

    @property
    def imag(self) -> "Value":
        return Value(self.parts[1:], self.shape, real_dtype(self.dtype)) if self.is_complex else self.full(0)

    def full(self, literal: complex) -> "Value":
        """A constant of this shape and type."""
        return Value.constant(literal, self.dtype).broadcast_to(self.shape)

    def each_part(self, function: Callable[["Value"], "Value"]) -> "Value":
        return Value.from_parts(function(self.real), function(self.imag)) if self.is_complex else function(self)

    def cast(self, dtype: Any) -> "Value":
        dtype = np.dtype(dtype)
        part = _part_dtype(dtype)
        if dtype == self.dtype:
            return self
        if is_nonnumeric(dtype) or is_nonnumeric(self.dtype):
            raise Unsupported(f"this conversion from {self.dtype} to {dtype} is not compiled")
        if dtype.kind == "c":
            return Value.from_parts(self.real.cast(part), self.imag.cast(part))
        if dtype.kind == "b" and self.is_complex:
            return self.real.cast(dtype) | self.imag.cast(dtype)
        return self.real if self.real.dtype == dtype else apply("cast", self.real, dtype=dtype)

    def bitcast(self, dtype: Any) -> "Value":
        dtype = np.dtype(dtype)
        if self.dtype.kind in "mM":
            return self.words[0] if dtype == INT64 else self.words[0].bitcast(dtype)
        if dtype.kind in "mM":
            return Value.from_words([self if self.dtype == INT64 else self.bitcast(INT64)], dtype)
        return apply("bitcast", self, dtype=dtype)

    def broadcast_to(self, shape: Sequence[Size], axes: Sequence[int] | None = None) -> "Value":
        """Axis i becomes axis `axes[i]`, by default aligned as in NumPy. Its size must match, or be the constant 1."""
        shape = tuple(shape)
        if shape == self.shape:
            return self
        axes = range(len(shape) - self.ndim, len(shape)) if axes is None else axes
        return self._rearranged("broadcast", shape=shape, axes=tuple(axes))

    def reshape(self, shape: Sequence[Size]) -> "Value":
        return self if tuple(shape) == self.shape else self._rearranged("reshape", shape=tuple(shape))

    def transpose(self, permutation: Sequence[int]) -> "Value":
        if list(permutation) == list(range(self.ndim)):
            return self
        return self._rearranged("transpose", permutation=tuple(permutation))

    def slice(self, shape: Sequence[Size], starts: Sequence[Size], steps: Sequence[Size]) -> "Value":
        if tuple(shape) == self.shape and all(start == 0 for start in starts) and all(step == 1 for step in steps):
            return self
        return self._rearranged("slice", shape=tuple(shape), starts=tuple(starts), steps=tuple(steps))

    def narrowed(self, axis: int, start: Size, length: Size, step: Size = 1) -> "Value":
        """A slice along one axis."""
        starts, steps = with_size([0] * self.ndim, axis, start), with_size([1] * self.ndim, axis, step)
        return self.slice(with_size(self.shape, axis, length), starts, steps)

    def flipped(self, axes: Iterable[int]) -> "Value":
        for axis in axes:
            self = self.narrowed(axis, self.shape[axis] - 1, self.shape[axis], -1)
        return self

    def gather(self, *indices: "Value") -> "Value":
        """Takes one index for each axis. The indices are in range, and are scalars or have one common shape."""
        return self._rearranged("gather", *conform(*indices))

    def reduce(self, kind: str, axes: Sequence[int]) -> "Value":
        """Only sums may be complex, here and in `scan`."""
        return self._rearranged("reduce", kind=kind, axes=tuple(sorted(axes))) if axes else self

    def scan(self, kind: str, axis: int) -> "Value":
        return self._rearranged("scan", kind=kind, axis=axis)

    def _rearranged(self, name: str, *others: "Value", **params: Any) -> "Value":
        if is_nonnumeric(self.dtype) and name not in ("reduce", "scan", "neg"):
            return Value.from_words([apply(name, word, *others, **params) for word in self.words], self.dtype)
        return self.each_part(lambda part: apply(name, part, *others, **params))

    def __add__(self, other: Operand) -> "Value":
        return _partwise("add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return _partwise("sub", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return _partwise("sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        if not self.is_complex:
            return apply("mul", self, other)
        a, b = conform(self, other)
        return Value.from_parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)

    def __neg__(self) -> "Value":
        return self._rearranged("neg")

    def __abs__(self) -> "Value":
        return self if self.dtype.kind in "bu" else apply("abs", self)

    def __invert__(self) -> "Value":
        return self ^ (~np.zeros((), self.dtype)).item()

    def __bool__(self) -> bool:
        raise Unsupported("an array's value is needed during capture")

    __radd__, __rmul__ = __add__, __mul__
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __le__ = _binary("compare", predicate="lt"), _binary("compare", predicate="le")
    __gt__, __ge__ = _binary("compare", predicate="gt"), _binary("compare", predicate="ge")
    eq, ne = _binary("compare", predicate="eq"), _binary("compare", predicate="ne")


def conform(*operands: Operand) -> list[Value]:
    """Python numbers take the type of the last value among the operands, and scalars the shape of the others."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    shape = next((value.shape for value in values if value.shape), ())
    lifted = [x if isinstance(x, Value) else Value.constant(x, values[-1].dtype) for x in operands]
    return [value if value.shape else value.broadcast_to(shape) for value in lifted]


def apply(name: str, *operands: Any, **params: Any) -> Value:
    """The primitive `sw.<name>`, on real values. Sizes among its parameters may be symbolic."""
    primitive = PRIMITIVES[f"sw.{name}"]
    values = conform(*operands) if primitive.elementwise else operands
    for value in values:
        if is_nonnumeric(value.dtype):
            raise Unsupported(f"this operation is not compiled for dtype {value.dtype}")
    try:
        result = primitive.rule(*(ArrayType(value.shape, value.dtype) for value in values), **params)
    except RuleError as error:
        raise Unsupported(f"sw.{name}: {error}") from error
    assert isinstance(result, ArrayType)
    if any(value.is_complex for value in values):
        raise Unsupported(f"sw.{name} does not take complex elements")
    current().work.append(None if name in _SUPERLINEAR else values[0].shape if name == "reduce" else result.shape)
    for key, kind in primitive.params.items():
        if kind in (Param.SHAPE, Param.INDICES):
            params[key] = sizes.operands(params[key])
    return Value([current().build(name, *(value.parts[0] for value in values), **params)], result.shape, result.dtype)


def _partwise(name: str, x: Operand, y: Operand) -> Value:
    a, b = conform(x, y)
    if a.is_complex:
        return Value.from_parts(apply(name, a.real, b.real), apply(name, a.imag, b.imag))
    return apply(name, a, b)


def select(condition: Value, then: Operand, otherwise: Operand) -> Value:
    """At least one of the two choices is a `Value`."""
    a, b = conform(then, otherwise)
    if len(a.parts) > 1 or is_nonnumeric(a.dtype):
        if a.dtype != b.dtype:
            raise Unsupported(f"a choice between {a.dtype} and {b.dtype} is not compiled")
        return Value.from_words([select(condition, *pair) for pair in zip(a.words, b.words, strict=True)], a.dtype)
    return apply("select", condition, a, b)


def as_size(value: Value) -> Size:
    """An integer scalar as a size. The caller must ensure that a `uint64` fits in `int64`."""
    known = current().symbols
    if is_nonnumeric(value.dtype):
        raise Unsupported(f"a {value.dtype} is used as an integer")
    if value.parts[0] not in known:
        limits = (0, 1) if value.dtype.kind == "b" else (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
        # A cast made here might not dominate a later use, so only values that need no cast are cached.
        size = sizes.unknown(value.cast(INT64).parts[0], limits[0], min(limits[1], sizes.INT64_RANGE[1]))
        if value.dtype != INT64:
            return size
        known[value.parts[0]] = size
    return known[value.parts[0]]
