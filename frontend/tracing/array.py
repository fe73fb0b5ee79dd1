"""NumPy arrays and scalars: a view of a storage, which can be read, written and viewed again."""

import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects.types import BOOL
from ...passes.analysis.polynomial import Size, dot, product, tick
from ...runtime.arrays import overlaps_itself
from . import checks, layout, sizes, words
from .exceptions import WIDE_INT, Unsupported
from .number import Number, integer
from .recorder import current
from .storage import InputStorage, OwnStorage, Storage, read_buffer, write_buffer
from .traced import ATTRIBUTES, METHODS, Traced
from .value import Shape, Value, as_size, real_dtype

Transform = Callable[[Value], Value]
PLAIN: tuple[type, ...] = (np.ndarray,)
MEMMAP_ATTRIBUTES = ("_mmap", "filename", "flat", "flush", "mode", "offset")


def _whole(value: Value) -> Value:
    return value


class Array(Traced):
    """`extents`, `steps` and `offset` are the layout as polynomials, counted in the storage's words.

    While the storage is a tensor, `from_root` computes this view from that tensor. `classes` are the classes that the
    real array may have; only `memmaps.py` distinguishes them.

    A record array of rank 0 stands for an `np.void`, which is a view and so is not `is_scalar`.
    """

    __slots__ = (
        "born",
        "classes",
        "dtype",
        "extents",
        "from_root",
        "is_scalar",
        "offset",
        "owns_data",
        "steps",
        "storage",
        "writeable",
    )

    def __init__(
        self,
        storage: Storage,
        dtype: np.dtype,
        extents: Sequence[Size],
        steps: Sequence[Size],
        offset: Size = 0,
        from_root: Transform = _whole,
        writeable: bool = True,
    ) -> None:
        self.storage, self.dtype = storage, dtype
        self.extents: Shape = tuple(extents)
        self.steps: Shape = tuple(steps)
        self.offset = offset
        self.from_root = from_root
        self.writeable = writeable
        self.is_scalar = False
        # False for a view, even of the whole. None for an argument, or what may be one array or another.
        self.owns_data: bool | None = False
        self.classes = PLAIN
        self.born = tick()

    @staticmethod
    def of(value: Value, order: Sequence[int] | None = None) -> "Array":
        """A new ndarray, dense in `order` (C order by default)."""
        storage = OwnStorage(value.shape, value.dtype, range(value.ndim) if order is None else order, value)
        return Array.owning(storage)

    @staticmethod
    def owning(storage: OwnStorage) -> "Array":
        array = Array(storage, storage.array_dtype, storage.shape, storage.strides)
        array.owns_data = True
        return array

    @staticmethod
    def result(value: Value, order: Sequence[int] | None = None) -> "Array":
        """As `of`, but rank 0 gives a NumPy scalar, as it does from ufuncs, reductions and indexing."""
        array = Array.of(value, order)
        array.is_scalar = not value.ndim and value.dtype.names is None
        return array

    @staticmethod
    def empty(extents: Sequence[Size], dtype: np.dtype, order: Sequence[int] | None = None) -> "Array":
        storage = OwnStorage(extents, dtype, range(len(extents)) if order is None else order, None)
        return Array.owning(storage)

    def of_classes(self, classes: tuple[type, ...]) -> "Array":
        """A new stand-in for the same view, with other `classes`."""
        twin = Array(self.storage, self.dtype, self.extents, self.steps, self.offset, self.from_root, self.writeable)
        twin.classes, twin.owns_data = classes, None if self.owns_data else self.owns_data
        return twin

    @property
    def python_type(self) -> type:
        return self.dtype.type if self.is_scalar or self.is_record else np.ndarray

    @property
    def is_record(self) -> bool:
        """Whether it is one record: an `np.void`."""
        return self.dtype.names is not None and not self.extents

    @property
    def unit(self) -> int:
        """How many of the storage's words one element spans."""
        return self.dtype.itemsize // self.storage.dtype.itemsize

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(integer, self.extents))

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return integer(product(self.extents))

    def read_value(self) -> Value:
        """The array's current contents."""
        if (root := self.storage.tensor_value()) is not None:
            return self.from_root(root)
        return read_buffer(self.storage.as_buffer(), self.dtype, self.extents, self.offset, self.steps)

    def element_value(self, indices: Sequence[Size]) -> Value:
        """The element at indices that are in range."""
        if indices and (root := self.storage.tensor_value()) is not None:
            return self.from_root(root).gather(*map(Value.of_size, indices))
        return self.strided_view((), (), dot(indices, self.steps), _whole).read_value()

    def element_view(self, indices: Sequence[Size]) -> "Array":
        return self.strided_view((), (), dot(indices, self.steps))

    def possible_inputs(self) -> list[np.ndarray]:
        return [memory.example for memory in self.storage.possible_memories() if isinstance(memory, InputStorage)]

    def _may_repeat_elements(self) -> bool:
        is_broadcast = any(step == 0 and n != 1 for n, step in zip(self.extents, self.steps, strict=True))
        if any(memory.has_arbitrary_views for memory in self.storage.possible_memories()):
            return 0 not in self.extents and not layout.are_distinct(self.extents, self.steps, self.unit)
        return is_broadcast or (self.ndim > 1 and any(map(overlaps_itself, self.possible_inputs())))

    def require_writeable(self) -> None:
        if self.is_scalar or not self.writeable or not all(each.flags.writeable for each in self.possible_inputs()):
            raise ValueError("assignment destination is read-only")
        if any(memory.is_copied_to_list for memory in self.storage.possible_memories()):
            raise Unsupported("an array is changed after a loop has appended it to a list")
        for size in (size for memory in self.storage.possible_memories() for size in memory.assumed_nonzero):
            sizes.decide_equal(size, 0)

    def write_value(self, value: Value) -> None:
        """Store a value of this array's dtype. It has this array's shape, or is a scalar."""
        self.require_writeable()
        if 0 not in self.extents and self._may_repeat_elements():
            raise Unsupported("writing to an array whose elements share memory")
        value = value if value.ndim else value.broadcast_to(self.extents)
        storage = self.storage
        replaceable = isinstance(storage, OwnStorage) and storage.tensor is not None and self.from_root is _whole
        if replaceable and storage.scope.resolved is current().scope:
            storage.tensor = value.broadcast_to(self.extents)
        else:
            current().work.append(self.extents)
            write_buffer(storage.for_writing(), value, self.offset, self.steps)

    def scatter_value(self, indices: Sequence[Value], value: Value, kind: str = "set") -> None:
        """Store or combine `value[p]` at `(indices[0][p], indices[1][p], ...)`, in order. All are in range.

        Each index has the shape of `value`, or is a scalar. Only "set" and "add" take complex values.
        """
        self.require_writeable()
        positions = Value.of_size(self.offset).broadcast_to(value.shape)
        for index, step in zip(indices, self.steps, strict=True):
            positions = positions + index * Value.of_size(step)
        if kind != "set" and real_dtype(self.dtype) != self.storage.dtype:
            raise Unsupported(
                "accumulating at an array of indices, in a field of a record array or a view of another dtype"
            )
        for k, part in words.to_store(value, self.storage.dtype):
            current().build("scatter", self.storage.for_writing(), part, (positions + k).parts[0], kind=kind)

    def strided_view(
        self, extents: Sequence[Size], steps: Sequence[Size], shift: Size = 0, transform: Transform | None = None
    ) -> "Array":
        """A view of the same memory.

        `transform` computes the view from this array's value. Without one, the storage has to become a buffer.
        """
        storage, from_root = self.storage, self.from_root
        if self.is_scalar:
            storage, from_root = Array.of(self.read_value()).storage, _whole
        if transform is None:
            storage.as_buffer()

        def composed(root: Value) -> Value:
            return (transform or _whole)(from_root(root))

        return Array(storage, self.dtype, extents, steps, self.offset + shift, composed, self.writeable)

    def sliced(self, extents: Sequence[Size], starts: Sequence[Size], steps: Sequence[Size]) -> "Array":
        """The view whose element i on each axis is `start + i * step`, which must exist."""
        strides = [a * b for a, b in zip(self.steps, steps, strict=True)]
        return self.strided_view(extents, strides, dot(starts, self.steps), lambda x: x.slice(extents, starts, steps))

    def transposed(self, permutation: Sequence[int]) -> "Array":
        extents, steps = ([both[axis] for axis in permutation] for both in (self.extents, self.steps))
        return self.strided_view(extents, steps, 0, lambda x: x.transpose(permutation))

    def with_axes(self, axes: Sequence[int | None]) -> "Array":
        """Keep `axes`, which ascend; None inserts an axis of size 1. Each axis left out has size 1."""
        extents = [1 if axis is None else self.extents[axis] for axis in axes]
        steps = [0 if axis is None else self.steps[axis] for axis in axes]
        kept = [axis for axis in axes if axis is not None]
        ones = [n if axis in kept else 1 for axis, n in enumerate(self.extents)]
        positions = [position for position, axis in enumerate(axes) if axis is not None]

        def transform(x: Value) -> Value:
            x = x.slice(ones, [0] * x.ndim, [1] * x.ndim).reshape([self.extents[axis] for axis in kept])
            return x.broadcast_to(extents, positions)

        return self.strided_view(extents, steps, 0, transform)

    def reshaped(self, extents: Sequence[Size]) -> "Array":
        """Reshape in C order. The result is a view if NumPy's would be one, and otherwise a copy."""
        steps = layout.reshaped_strides(self.extents, self.steps, extents, self.unit)
        self.storage.assumed_nonzero += current().assumed_nonzero
        if steps is None:
            return Array.of(self.read_value().reshape(extents))
        return self.strided_view(extents, steps, 0, lambda x: x.reshape(extents))

    def broadcast_to(self, extents: Sequence[Size]) -> "Array":
        """A read-only broadcast view. NumPy's broadcasting rules are checked."""
        added = len(extents) - self.ndim
        if added < 0:
            raise ValueError("input operand has more dimensions than allowed by the axis remapping")
        repeated = [
            checks.is_broadcast_axis(n, target) for n, target in zip(self.extents, extents[added:], strict=True)
        ]
        ones = [1 if is_repeated else n for is_repeated, n in zip(repeated, self.extents, strict=True)]
        steps = [0] * added + [
            0 if is_repeated else step for is_repeated, step in zip(repeated, self.steps, strict=True)
        ]
        view = self.strided_view(
            extents, steps, 0, lambda x: x.slice(ones, [0] * x.ndim, [1] * x.ndim).broadcast_to(extents)
        )
        view.writeable = False
        return view

    def part_view(self, imaginary: bool) -> "Array":
        """The real or imaginary parts of a complex array."""
        shift = self.unit // 2 * imaginary
        view = self.strided_view(self.extents, self.steps, shift, lambda x: x.imag if imaginary else x.real)
        view.dtype = real_dtype(self.dtype)
        return view

    def is_dense(self, order: Sequence[int]) -> bool:
        is_dense = layout.is_dense(self.extents, self.steps, order, self.unit)
        self.storage.assumed_nonzero += current().assumed_nonzero
        return is_dense

    def only_value(self) -> Value:
        """The one element of an array that must have just one."""
        message = "The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()"
        checks.require_equal(product(self.extents), 1, lambda: ValueError(message))
        return (self.with_axes([]) if self.ndim else self).read_value()

    def truth(self, guard: bool = True) -> Any:
        return Number.of(self.only_value().cast(BOOL))

    def __getattr__(self, name: str) -> Any:
        if name in MEMMAP_ATTRIBUTES and self.classes != PLAIN:
            raise Unsupported(f"memmap.{name} is not compiled")
        if name.startswith("__") or not hasattr(self.python_type, name):
            raise AttributeError(name)
        if self.is_record and name != "copy":
            raise Unsupported(f"{name} of one record is not compiled")
        if name in ATTRIBUTES:
            return ATTRIBUTES[name](self)
        if name in METHODS:
            return types.MethodType(METHODS[name], self)
        raise Unsupported(f"{self.python_type.__name__}.{name} is not compiled")

    def __bool__(self) -> bool:
        return bool(self.truth())

    def __index__(self) -> int:
        return sizes.concrete(to_size(self))


def to_size(value: Any) -> Size:
    """Like `operator.index`, but a traced integer stays symbolic."""
    if isinstance(value, Number) and value.python_type in (bool, int):
        return value.polynomial if value.python_type is int else as_size(value.value)
    if not isinstance(value, Array):
        return operator.index(value)
    if value.ndim or value.dtype.kind not in "iu":
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    scalar = value.read_value()
    if scalar.dtype == np.uint64:
        checks.require(scalar <= sizes.INT64_RANGE[1], WIDE_INT)
    return as_size(scalar)
