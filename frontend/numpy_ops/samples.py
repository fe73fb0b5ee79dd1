"""Asks the installed NumPy about rules that differ between its versions, by calling it on tiny samples.

`check_call` is applied to every traced call. So where a new version changes a result's type or refuses an argument,
NumPy runs that call, and the result is right even before its implementation here has caught up.
"""

import enum
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..tracing import Array, Either, Number, Unsupported, sizes
from ..tracing.number import fits_int64, is_number, python_type
from ..tracing.recorder import current
from ..tracing.traced import map_leaves
from ..warning_filters import on_this_thread
from .argument_types import ArrayLike
from .conversion import as_array, common_dtype, evaluate

# Bounds the extents of a sample, and its integers too, since any of them may be the size of a result.
_MAX_SAMPLE_SIZE = 3

_DISPATCHED: type = type(np.sum)
_OPTIONS = (types.NoneType, types.EllipsisType, bool, np.bool_, str, type, np.dtype, enum.Enum, type(np._NoValue))


class _NoSample(Exception):
    """An argument has no sample that is sure to behave as it does."""


def takes_weak_scalars(call: Callable[[np.ndarray, int], object]) -> bool:
    """Whether `call(array, number)` converts a Python number straight to the array's dtype, as in NEP 50.

    Otherwise the number first becomes an array of its default dtype.
    """
    try:
        call(np.ones(1, np.uint8), 256)
    except OverflowError:
        return True
    return False


def as_choices(choices: Sequence[ArrayLike], call: Callable[[np.ndarray, int], object]) -> list[Array]:
    """The choices as arrays. If `call` takes weak scalars, a Python number must fit the common dtype."""
    dtype = common_dtype(*choices) if takes_weak_scalars(call) else None
    return [as_array(x, dtype if is_number(x) else None) for x in choices]


def check_call(function: Any, args: Sequence[object], kwargs: Mapping[str, object], result: object) -> None:
    """Raises NumPy's error if it refuses such arguments, and `Unsupported` if its result has other types or dtypes."""
    # The integers in the sublists of `einsum` are labels, which a sample would merge.
    if not _is_checked(function) or (function is np.einsum and not isinstance(args[0], str)):
        return
    try:
        sample_args, sample_kwargs = map_leaves(_sample, (tuple(args), dict(kwargs)))
    except _NoSample:
        return
    name = function.__name__
    if type(function) is types.MethodDescriptorType:
        # The receiver may be a NumPy scalar, which has methods of its own.
        function, sample_args = getattr(sample_args[0], name), sample_args[1:]
    try:
        expected, deprecation = _with_deprecation(lambda: evaluate(function, *sample_args, **sample_kwargs))
    except (TypeError, OverflowError):
        raise
    except Exception:
        return  # The samples' sizes or values do not suit the function.
    if not _agrees(result, expected):
        raise Unsupported(f"{name} is not compiled with the result type that it has in NumPy {np.__version__}")
    if isinstance(result, Array) and isinstance(expected, np.ndarray) and result.owns_data:
        result.owns_data = expected.flags.owndata
    if deprecation is not None:
        site = current().site
        warnings.warn_explicit(deprecation, type(deprecation), site.filename, site.line)


def _with_deprecation(call: Callable[[], object]) -> tuple[object, Warning | None]:
    """The result of `call()`, and the first deprecation that it warns of. No warning is shown."""
    with on_this_thread("ignore"):
        try:
            with on_this_thread("error", DeprecationWarning), on_this_thread("error", FutureWarning):
                return call(), None
        except Exception as error:
            deprecation = error if isinstance(error, DeprecationWarning | FutureWarning) else None
        return call(), deprecation


def _is_checked(function: object) -> bool:
    """Whether `function` is NumPy's and has no state. An elementwise ufunc needs no check, as NumPy picks its loop."""
    if type(function) is np.ufunc:
        return function.signature is not None
    if type(function) is types.MethodDescriptorType:
        return function.__objclass__ is np.ndarray
    is_ufunc_method = type(getattr(function, "__self__", None)) is np.ufunc
    return (
        is_ufunc_method or type(function) is _DISPATCHED or vars(np).get(getattr(function, "__name__", "")) is function
    )


def _sample(x: object) -> object:
    if isinstance(x, _OPTIONS):
        return x
    if isinstance(x, Array):
        shape = [min(max(sizes.estimate(size), 0), _MAX_SAMPLE_SIZE) for size in x.extents]
        return x.dtype.type(1) if x.is_scalar else np.ones(shape, x.dtype)
    if type(x) is np.ndarray and x.dtype.kind in "biufc":
        return np.ones([min(size, _MAX_SAMPLE_SIZE) for size in x.shape], x.dtype)
    if isinstance(x, Number) and x.python_type is int:
        # Never negative: whether the number fits a dtype is checked as the graph runs.
        now = sizes.hint(x.polynomial)
        return _MAX_SAMPLE_SIZE if now is None else min(abs(now), _MAX_SAMPLE_SIZE)
    if isinstance(x, int | np.integer) and not isinstance(x, np.timedelta64):
        # Beyond 64 bits, the value of an `int` decides its dtype.
        return type(x)(max(-_MAX_SAMPLE_SIZE, min(int(x), _MAX_SAMPLE_SIZE))) if fits_int64(int(x)) else x
    if isinstance(x, Number | float | complex | np.inexact) and python_type(x) is not bool:
        return python_type(x)(1)
    raise _NoSample


def _agrees(traced: Any, real: Any) -> bool:
    if isinstance(traced, Either):
        return any(_agrees(case, real) for case in traced.cases)
    if isinstance(real, np.ndarray | np.generic):
        base = np.ndarray if isinstance(real, np.ndarray) else np.generic
        return issubclass(python_type(traced), base) and traced.dtype == real.dtype
    if python_type(traced) is not type(real):
        return False
    return not isinstance(real, tuple | list) or all(map(_agrees, traced, real))
