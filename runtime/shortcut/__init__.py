"""A built-in function that calls a graph on arrays of one layout, for a third of the launcher's cost.

It takes the graph's inputs and gives its outputs. It gives None, having done nothing, if an array has another type,
dtype, shape or strides, or while another call has the context that all shortcuts share.
"""

import ctypes
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from .. import context, threads
from ..arrays import DATA_POINTER
from ..c_api import from_numpy, from_python
from ..expressions import in_python, variables
from ..launch import Saved
from ..loader import CodeObject
from ..plan import BUFFER, Constant, Integer, Named, Output, Plan, Scalar, Slot
from ..recycler import MIN_BYTES
from .table import Header, Making, Passing, Shared

Shortcut = Callable[..., tuple[Any, ...] | None]

# The words of an array object, as NumPy's ABI fixes them. The rank and the flags are C ints.
_TYPE, _, _RANK, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = range(DATA_POINTER // 8 - 1, DATA_POINTER // 8 + 7)
_WHOLE, _C_INT, _WRITEABLE = -1, 2**32 - 1, 0x400
_METH_FASTCALL = 0x80
_NUMPY_FUNCTIONS = {Shared.new_scalar: 60, Shared.new_array: 94}
_PYTHON_FUNCTIONS = {
    Shared.new_tuple: "PyTuple_New",
    Shared.new_float: "PyFloat_FromDouble",
    Shared.new_int: "PyLong_FromLongLong",
    Shared.value_of_int: "PyLong_AsLongLong",
    Shared.set_item: "PyTuple_SetItem",
    Shared.hold: "Py_IncRef",
    Shared.drop: "Py_DecRef",
    Shared.call: "PyObject_CallOneArg",
    Shared.release_gil: "PyEval_SaveThread",
    Shared.take_gil: "PyEval_RestoreThread",
}


class Unsuitable(Exception):
    """Only the launcher can follow this plan."""


class Host:
    """What the shortcuts of a process share. `code` exports `stepwell_shortcut`."""

    def __init__(self, code: CodeObject) -> None:
        self.code, self.words = code, np.zeros(len(Shared), np.int64)
        for field, number in _NUMPY_FUNCTIONS.items():
            self.words[field] = from_numpy(number)
        for field, name in _PYTHON_FUNCTIONS.items():
            self.words[field] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self.words[[Shared.NONE, Shared.ARRAY_TYPE]] = id(None), id(np.ndarray)
        self.words[[Shared.CURRENT_EPOCH, Shared.SCRATCH_KEPT]] = ctypes.addressof(threads.epoch), context.SCRATCH_KEPT
        self._name = ctypes.create_string_buffer(b"shortcut")
        self._method = np.array([ctypes.addressof(self._name), code.address("stepwell_shortcut"), _METH_FASTCALL, 0])
        self._lend(context.acquire())
        # A built-in function reads its method's definition even while it is freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _lend(self, spare: context.Context) -> None:
        self.spare = spare
        self.words[[Shared.RESULTS, Shared.EPOCH]] = spare.results_address, spare.epoch
        self.words[Shared.SPARE] = spare.address

    def renew(self, fail: Callable[[int, context.Context, Saved], NoReturn], status: int) -> None:
        """For the call that has the spare context, when that needs more than being given back."""
        used = self.spare
        self._lend(context.acquire())
        if status:
            fail(status, used, ())
        context.release(used)

    def function(self, header: np.ndarray) -> Shortcut:
        make = from_python("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        made: Shortcut = make(self._method.ctypes.data, header, None)
        return made


class _Header(np.ndarray):
    """`kept` is all that its words point to."""

    kept: list[Any]


class Table:
    """For calls whose arrays are laid out as those among `inputs`. The caller answers for the other inputs."""

    def __init__(self, plan: Plan, inputs: Sequence[Any]) -> None:
        if plan.undone:
            raise Unsuitable
        self.plan, self.inputs, self.kept = plan, inputs, list[Any]()
        self.arrays = {number: each for number, each in enumerate(inputs) if isinstance(each, np.ndarray)}
        self.rows: dict[Header, list[Sequence[int]]] = {field: [] for field in Header if field >= Header.SLOTS}
        for number, array in self.arrays.items():
            self._check(number, array)
        for a, b in itertools.combinations(self.arrays, 2):
            if {a, b} & {*plan.written} and not np.may_share_memory(inputs[a], inputs[b]):
                self.rows[Header.APART].append((*self._span(a), *self._span(b)))
        self.rows[Header.SLOTS] = [[self._slot(number, slot)] for number, slot in enumerate(plan.slots)]
        for position, output in enumerate(plan.outputs):
            self._output(position, output)
        if len(self.rows[Header.ALLOCATIONS]) != len(plan.allocations):
            raise Unsuitable

    def shortcut(
        self, host: Host, code: CodeObject, symbol: str, fail: Callable[[int, context.Context, Saved], NoReturn]
    ) -> Shortcut:
        header = np.zeros(max(Header) + 2, np.int64).view(_Header)
        header.kept = self.kept
        self.kept.append(code)
        renew = self._address(functools.partial(host.renew, fail))
        header[: Header.SLOTS] = host.words.ctypes.data, code.address(symbol), renew, len(self.plan.outputs)
        for field, rows in self.rows.items():
            header[field : field + 2] = len(rows), self._words(rows)
        return host.function(header)

    def _address(self, thing: Any) -> int:
        self.kept.append(thing)
        return id(thing)

    def _words(self, numbers: Any) -> int:
        self.kept.append(words := np.array(numbers, np.int64))
        return words.ctypes.data

    def _check(self, number: int, array: np.ndarray) -> None:
        """In an order in which each read is safe."""
        fields = [(_TYPE, _WHOLE, self._address(type(array))), (_DTYPE, _WHOLE, self._address(array.dtype))]
        fields += [(_RANK, _C_INT, array.ndim), *[(_FLAGS, _WRITEABLE, _WRITEABLE)] * (number in self.plan.written)]
        checks = self.rows[Header.CHECKS]
        checks += [(number, field, -1, mask, expected) for field, mask, expected in fields]
        for field, values in ((_SHAPE, array.shape), (_STRIDES, array.strides)):
            checks += [(number, field, axis, _WHOLE, value) for axis, value in enumerate(values)]

    def _span(self, number: int) -> tuple[int, int, int]:
        low, high = np.lib.array_utils.byte_bounds(array := self.arrays[number])
        return number, low - array.ctypes.data, high - array.ctypes.data

    def _size(self, size: str) -> int:
        """Its value, if that follows from the layouts."""
        names = {f"x{number}": array for number, array in self.arrays.items()}
        if not all(variable.partition(".")[0] in names for variable in variables(size)):
            raise Unsuitable
        return int(eval(in_python(size), names))

    def _slot(self, number: int, slot: Slot) -> int:
        if re.fullmatch(r"x[0-9]+", slot.source):
            given = self.inputs[position := int(slot.source[1:])]
            how = Passing.BUFFER if slot.type == BUFFER else Passing.INT if type(given) is int else Passing.WORD
            self.rows[Header.ARGUMENTS].append((number, position, how))
        elif slot.type == "i64":
            return self._size(slot.source)
        elif not re.fullmatch(r"o[0-9]+", slot.source):
            raise Unsuitable
        return 0

    def _output(self, position: int, output: Output) -> None:
        match output:
            case Named(name) if name.startswith("o"):
                return self._allocation(position, name)
            case Named(name) if name.startswith("x"):
                row = Making.INPUT, int(name[1:]), 0
            case Constant(value):
                row = Making.CONSTANT, self._address(value), 0
            case Integer(size) if re.fullmatch(r"r[0-9]+", size):
                row = Making.INT, int(size[1:]), 0
            case Integer(size):
                row = Making.CONSTANT, self._address(self._size(size)), 0
            case Scalar(dtype, False, (result,)):
                row = Making.SCALAR, result, self._address(dtype)
            case Scalar(dtype, True, (result,)) if dtype.kind == "f":
                row = Making.FLOAT, result, 0
            case _:
                raise Unsuitable
        self.rows[Header.OUTPUTS].append((position, *row))

    def _allocation(self, position: int, name: str) -> None:
        allocation, slots = self.plan.allocations[int(name[1:])], [slot.source for slot in self.plan.slots]
        shape, strides = [*map(self._size, allocation.shape)], [0] * len(allocation.shape)
        if slots.count(name) != 1 or 0 in shape:
            raise Unsuitable
        stride = allocation.dtype.itemsize
        for axis in reversed(allocation.order):
            strides[axis], stride = stride, stride * shape[axis]
        if stride >= MIN_BYTES:
            raise Unsuitable
        layout = self._address(allocation.dtype), len(shape), self._words(shape), self._words(strides)
        self.rows[Header.ALLOCATIONS].append((slots.index(name), position, *layout))
