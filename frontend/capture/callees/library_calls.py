"""Calls NumPy and SciPy from a loop in the graph, where their code cannot be captured.

Only functions without side effects qualify. An object that they take, such as a sparse matrix or a factorization, is a
*handle*: an input that the graph only passes on. The types and shapes of the results are learnt from calls on made-up
arrays, and checked each time.
"""

import collections
import functools
import operator
import re
import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...numpy_ops import fallbacks
from ...tracing import Number, Unsupported, sizes
from ...tracing.either import for_each_case
from ...tracing.host import callbacks
from ...tracing.traced import leaves, map_leaves
from ..boundary import constants
from ..control import frame_states, loop_policy
from ..exceptions import Fails, Opaque, Rewind, refuse
from ..frame import is_library
from ..hints import Hints
from ..objects import attributes, list_arrays
from ..values import Instance, Symbolic, is_a

if TYPE_CHECKING:
    from ..context import Context

_PACKAGE = __name__.partition(".")[0]
_PURE_MODULES = re.compile(
    r"numpy(\.(fft|linalg|polynomial|testing|lib\.(sci|e)math)(\..*)?)?"
    r"|scipy\.(fft|fftpack|integrate|interpolate|linalg|ndimage|optimize|signal|sparse|spatial|special|stats)(\..*)?"
)
# The functions of those modules that write, draw, do I/O or look at an array's memory, and the options that do.
_IMPURE = re.compile(
    r"(save|load|set|get|from|gen|put|fill_|show|regi|permutation_|monte_).*|.*(rvs|share.*|bootstrap)"
)
_IMPURE_OPTIONS = re.compile(r"out|output|overwrite_.*|random_state|rng|seed|disp|verbose|callback")
_PURE_METHODS = re.compile(
    r"__(call|r?matmul|r?mul)__|solve|dot|query|ev|evaluate|integrate|diagonal|toarray|(log)?(pdf|pmf|cdf|sf)|ppf|isf"
)
# Unrolling a loop of up to this many iterations may make the library's code capturable.
_MAX_TRIPS_TO_TRY_UNROLLING = 16


def name_of(function: Any) -> str:
    """As the user would write it."""
    if (owner := getattr(function, "__objclass__", None)) is not None:
        return f"{owner.__name__}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    modules = (getattr(function, "__module__", None) or "builtins").split(".")
    is_method = "." in name or modules == ["builtins"]
    return name if is_method else ".".join([*(part for part in modules if not part.startswith("_")), name])


def _is_pure(function: Any) -> bool:
    owner = getattr(function, "__objclass__", function)
    name, module = getattr(function, "__name__", ""), getattr(owner, "__module__", None) or ""
    if owner is not function or "." in getattr(function, "__qualname__", ""):
        return _PURE_METHODS.fullmatch(name) is not None and (
            module.startswith("scipy.") or owner.__name__ == "SuperLU"
        )
    is_public = not is_a(function, type) and not name.startswith("_")
    return is_public and bool(_PURE_MODULES.fullmatch(module)) and not _IMPURE.fullmatch(name)


def stop_at_library(cx: "Context", hints: Hints, error: Unsupported) -> bool:
    """Blame the user's call for a failure inside a library. Returns whether `hints` now ask to call it instead."""
    frames = cx.frames
    depth = max((k for k, frame in enumerate(frames) if not frame.is_library), default=len(frames)) + 1
    while depth < len(frames) and _package_of(frames[depth].function) in (_PACKAGE, None):
        depth += 1
    if depth >= len(frames) or isinstance(error, Fails | Rewind) or is_library(frames[0].program.code):
        return False
    function = frames[depth].function.real.value  # type: ignore[union-attr]
    error.reason = f"a call of {name_of(function)} cannot be captured"
    may_unroll = any(0 < (region.trip_count or 0) <= _MAX_TRIPS_TO_TRY_UNROLLING for region in cx.regions)
    if not (cx.graph.takes_fallbacks and _is_pure(function)) or (may_unroll and not isinstance(error, Opaque)):
        return False
    is_new = (call := (cx.position[:depth], function.__code__)) not in hints.called
    hints.called.add(call)
    return is_new


def _package_of(function: Any) -> str | None:
    is_written = function.real is not None and function.code.co_filename != "<string>"
    return str(function.real.value.__module__).partition(".")[0] if is_written else None


def call(cx: "Context", function: Any, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
    """Call `function` from the graph if that keeps a loop or a branch in it, and otherwise break."""
    name = name_of(function)
    options = [cx.force(value) for key, value in kwargs.items() if _IMPURE_OPTIONS.fullmatch(key)]
    is_impure = any(value is not None and value is not False for value in options)
    # A library's inner functions trust their arguments, so they must not see made-up ones.
    is_inner = (
        len(cx.frames) > 1 and cx.frames[-1].is_library and _package_of(cx.frames[-1].function) in ("numpy", "scipy")
    )
    if is_impure or is_inner or not (_is_pure(function) and cx.graph.takes_fallbacks and cx.graph.can_hand_over):
        refuse(f"a call of {name}")
    for frame in cx.frames:
        loop_policy.trace_if_evaluated(cx, frame)
    if not cx.regions:
        refuse(f"a call of {name}")
    handles = _Handles(cx)
    try:
        given = [handles.argument(arg) for arg in args], {key: handles.argument(arg) for key, arg in kwargs.items()}
        return constants.trace(cx, functools.partial(_record, cx, name, function, handles), *given)
    except Unsupported as error:
        # Sizes that the results cannot be predicted from may yet be made constants.
        raise (Opaque if isinstance(error, Opaque | Fails) else Unsupported)(
            f"a call of {name} cannot be captured"
        ) from None


class _Handles:
    def __init__(self, cx: "Context") -> None:
        self._cx = cx
        self.real: dict[int, object] = {}
        # The handles' own arrays. Passing them too orders the call after the graph's writes to them.
        self.arrays: list[Any] = []

    def argument(self, value: Symbolic) -> Symbolic:
        cx = self._cx
        value = list_arrays.as_array(cx, value)
        if not is_a(value, Instance):
            return value
        is_scipys = value.cls.__module__.startswith("scipy.") or value.cls.__name__ == "SuperLU"
        if value.source is None or not is_scipys or not _is_self_contained(value.source.value, depth=2):
            refuse("this argument")
        if (names := attributes.own_namespace(cx, value)) is not None:
            if names.fields:
                refuse("this argument")
            members = vars(value.source.value).items()
            self.arrays += [
                cx.force(names.get(cx, key)) for key, x in members if type(x) is np.ndarray and x.dtype.kind in "biufc"
            ]
        for name in ("shape", "dtype"):
            if is_a(known := getattr(value.source.value, name, None), (tuple, np.dtype)):
                cx.guards.check(value.source, f".{name} == {cx.guards.constant(known)}", f"has the {name} {known}")
        handle = cx.handle(value.source)
        self.real[handle.number] = value.source.value
        return handle


def _is_self_contained(value: object, depth: int) -> bool:
    """Whether an object of SciPy's holds none of the user's code, which could read or change anything."""
    if is_a(value, (types.FunctionType, types.MethodType)):
        return is_library(value.__code__)
    if not str(type(value).__module__).startswith(("builtins", "numpy", "scipy", "collections")):
        return False
    members = getattr(value, "__dict__", {}).values() if depth and not is_a(value, (type, types.ModuleType)) else ()
    return all(_is_self_contained(member, depth - 1) for member in members)


def _record(
    cx: "Context", name: str, function: Any, handles: _Handles, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> object:
    def for_one_case(*args: Any, **kwargs: Any) -> object:
        sample, shapes = (
            (None, []) if name.startswith("numpy.testing.") else _predict(cx, function, handles, args, kwargs)
        )
        quiet = fallbacks.quietly(function) if frame_states.is_in_errstate(cx) else function
        return callbacks.call_back(name, quiet, args, kwargs, _as_tuple(cx, sample), shapes, also_read=handles.arrays)

    return for_each_case(for_one_case, args, kwargs)


def _predict(
    cx: "Context", function: Any, handles: _Handles, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[object, list[list[Any]]]:
    def real(leaf: object) -> object:
        return handles.real[leaf.number] if type(leaf) is callbacks.Opaque else leaf

    def trial(fill: Callable[..., np.ndarray], *args: Any, **kwargs: Any) -> object:
        forms = map_leaves(lambda x: (x.shape, x.strides, x.dtype) if type(x) is np.ndarray else x, (args, kwargs))
        if (key := (cx.position, id(function), fill, repr(forms))) not in cx.hints.trial_results:
            args, kwargs = map_leaves(real, (args, kwargs))
            cx.hints.trial_results[key] = _call_without_effects(function, args, kwargs)
        return cx.hints.trial_results[key]

    found = []
    for fill in (_scattered, _ordered):
        try:
            found.append(fallbacks.predict(functools.partial(trial, fill), args, kwargs, fill))
        except Unsupported:
            raise
        except Exception:  # These made-up numbers do not suit the function.
            continue
    forms = {repr(([np.asarray(x).dtype for x in callbacks.members(sample)], shapes)) for sample, shapes in found}
    if len(forms) != 1:
        raise Unsupported("the results cannot be predicted")
    if any(found[0][1]):
        # An int may be a size.
        for number in (leaf for leaf in leaves((tuple(args), dict(kwargs))) if type(leaf) is Number):
            if number.python_type is int and sizes.is_backed(number.polynomial):
                constants.index(cx, number)
    return found[0]


def _call_without_effects(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    arrays = [(leaf, leaf.copy()) for leaf in leaves((tuple(args), dict(kwargs))) if type(leaf) is np.ndarray]
    state = np.random.get_state(legacy=False)
    result = function(*args, **kwargs)
    if repr(state) != repr(np.random.get_state(legacy=False)):
        np.random.set_state(state)
        refuse("a draw")
    if not all(np.array_equal(*pair) for pair in arrays):
        refuse("a write")
    return result


def _scattered(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Numbers between 0 and 1, or zeros and ones. A square matrix of them is invertible."""
    numbers = np.random.default_rng(0).uniform(0.1, 0.9, shape)
    return numbers if dtype.kind in "fc" else numbers.round()


def _ordered(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Rising numbers, or a positive definite matrix."""
    if len(shape) > 1 and shape[-1] == shape[-2]:
        return np.broadcast_to(0.25 + 2 * np.eye(shape[-1]), shape)
    count = int(np.prod(shape))
    return (np.linspace(0.1, 0.9, count) if dtype.kind in "fc" else np.arange(count)).reshape(shape)


def _as_tuple(cx: "Context", sample: Any) -> object:
    """SciPy's results are tuples with further attributes. A named tuple stands for one that is taken apart at once."""
    if not isinstance(sample, tuple) or not hasattr(sample, "__dict__"):
        return sample
    frame, fields = cx.frames[-1], getattr(sample, "_fields", ())
    program, after = frame.program, frame.current + 1
    kind, operand = program.instructions[after].operations[0]
    is_indexed = kind == "constant" and type(operand) is int and program.applies(after + 1, operator.getitem)
    if not (is_indexed or kind == "unpack" or (operand in fields and program.applies(after, getattr))):
        refuse("this result")
    return collections.namedtuple("Result", fields)(*sample)
