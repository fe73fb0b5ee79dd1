"""Calls the C loop of one of `scipy.special`'s ufuncs on scalars, from a loop in the graph, without Python."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects.types import INT64
from ...passes.target import find_target
from ...runtime.loader import CodeObject
from .. import caching
from ..tracing import Array, checks
from ..tracing.host.call_state import Calls
from ..tracing.host.native_calls import address_of, call_native, words_at_start
from ..tracing.number import is_number, python_type
from ..tracing.recorder import current
from ..tracing.value import Value
from .conversion import as_array, is_scalar

_DOUBLE = np.dtype(np.float64)
_ERROR_FUNCTIONS = ("PyGILState_Ensure", "PyErr_Occurred", "PyErr_Clear", "PyGILState_Release")


class _Ufunc(ctypes.Structure):
    """The start of NumPy's public `PyUFuncObject`."""

    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_int64)),
    )


def call(ufunc: Any, args: Sequence[Any], reason: str) -> Array | None:
    """None unless the loop for these arguments takes and gives only `float64` and `int64` numbers."""
    recorder, special = current(), sys.modules.get("scipy.special")
    is_in_loop = any(scope.is_loop for scope in recorder.scope.outward())
    is_special = type(ufunc) is np.ufunc and id(getattr(special, ufunc.__name__, None)) == id(ufunc)
    if not is_special or ufunc.signature:
        return None
    if not (is_in_loop and recorder.can_hand_over and recorder.takes_fallbacks and len(args) == ufunc.nin):
        return None
    if ufunc.nout != 1 or not all(map(is_scalar, args)):
        return None
    given = [
        python_type(x) if is_number(x) and python_type(x) is not bool and ufunc.nin > 1 else as_array(x).dtype
        for x in args
    ]
    *inputs, output = ufunc.resolve_dtypes((*given, None))
    if output != _DOUBLE or not {*inputs} <= {_DOUBLE, INT64}:
        return None
    number = ufunc.types.index(f"{''.join(dtype.char for dtype in inputs)}->d")
    find = functools.partial(_addresses, ufunc, number)
    helper, is_quiet, *addresses = words_at_start(("ufunc", id(ufunc), number), 4 + len(_ERROR_FUNCTIONS), find)
    checks.require(is_quiet.ne(0), "scipy.special is set to report errors")
    cells = Array.empty([ufunc.nargs], INT64)
    for k, (x, dtype) in enumerate(zip(args, inputs, strict=True)):
        value = as_array(x, dtype).read_value().cast(dtype)
        cells.element_view([k]).write_value(value if dtype == INT64 else value.bitcast(INT64))
    failed = call_native("ufunc", helper, [cells, Value.of_size(ufunc.nargs), *addresses], INT64)
    checks.require(failed.eq(0), f"{ufunc.__name__} raises an error")
    recorder.fallbacks.append((recorder.site, f"{reason}, and runs in SciPy"))
    return Array.result(cells.element_value([ufunc.nin]).bitcast(_DOUBLE))


def _addresses(ufunc: np.ufunc, number: int, calls: Calls) -> list[int]:
    settings = sys.modules["scipy.special"].geterr()
    is_quiet = all(action == "ignore" for error, action in settings.items() if error != "memory")
    loops = _Ufunc.from_address(id(ufunc))
    helper, *error_functions = _fixed_addresses()
    return [helper, is_quiet, loops.functions[number], loops.data[number] if loops.data else 0, *error_functions]


@functools.cache
def _fixed_addresses() -> list[int]:
    return [_code().address("call_ufunc"), *(address_of(getattr(ctypes.pythonapi, name)) for name in _ERROR_FUNCTIONS)]


@functools.cache
def _code() -> CodeObject:
    return CodeObject(caching.helper_code("ufunc_call", find_target()))
