"""`np.memmap` computes as any array does, but passes its class on to some results.

So an operation is traced on plain arrays, and NumPy is asked for the results' classes, on tiny stand-ins.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..warning_filters import on_this_thread
from . import sizes
from .array import PLAIN, Array
from .either import Either, for_each_case
from .exceptions import Unsupported
from .number import Number
from .recorder import current
from .storage import InputStorage
from .traced import Traced, leaves, map_leaves

MEMMAP, NDARRAY_OR_MEMMAP = (np.memmap,), (np.ndarray, np.memmap)
# Their shape arguments fit only the real sizes, so they cannot be tried on the stand-ins.
_RESHAPING = (np.reshape, np.ndarray.reshape)


def classes_of(value: Any) -> set[type]:
    """The classes that an array may have. Anything else has none."""
    cases = value.cases if isinstance(value, Either) else [value]
    return {cls for case in cases if isinstance(case, Array) and not case.is_scalar for cls in case.classes}


def traced(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], trace: Callable[..., Any]) -> Any:
    """Call `trace(args, kwargs)`, which handles only plain arrays, and give its results NumPy's classes."""
    if not current().has_memmaps or not any(np.memmap in classes_of(leaf) for leaf in leaves((*args, dict(kwargs)))):
        return trace(args, kwargs)
    return for_each_case(lambda *args, **kwargs: _classified(function, args, kwargs, trace), args, kwargs)


def _classified(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], trace: Callable[..., Any]) -> Any:
    given = {id(leaf): leaf for leaf in leaves((args, kwargs)) if classes_of(leaf)}
    twins = {key: array.of_classes(PLAIN) if array.classes != PLAIN else array for key, array in given.items()}
    result = trace(*map_leaves(lambda leaf: twins.get(id(leaf), leaf), (args, kwargs)))
    if not any(map(classes_of, leaves(result))):
        return result
    originals = {id(twin): given[key] for key, twin in twins.items()}
    stand_ins = {key: _stand_in(array) for key, array in given.items()}
    found = leaves(_sample(function, args, kwargs, stand_ins))
    samples = iter(found if len(found) == len(leaves(result)) else [])
    is_sure = all(array.classes == PLAIN or _has_file(array) is not None for array in given.values())

    def classify(made: Any, sample: Any) -> Any:
        if isinstance(made, Either):
            return Either(made.tag, [classify(case, sample) for case in made.cases])
        if not classes_of(made):
            return made
        if (original := originals.get(id(made))) is not None:
            if original.classes == PLAIN or sample is stand_ins[id(original)]:
                return original
            if sample is None:
                raise Unsupported("this use of a memmap is not compiled")
        if function is operator.getitem:
            return made.of_classes(_of_item(args[0], made))
        if function in _RESHAPING and isinstance(args[0], Array):
            return made.of_classes(args[0].classes)
        is_memmap = type(sample) is np.memmap and is_sure and 0 not in made.extents
        return made.of_classes(PLAIN if type(sample) is np.ndarray else MEMMAP if is_memmap else NDARRAY_OR_MEMMAP)

    return map_leaves(lambda made: classify(made, next(samples, None)), result)


def _has_file(array: Array) -> bool | None:
    """Whether it is a memmap with a file, if that is known. A copy of one has none."""
    found = {
        isinstance(memory, InputStorage) and getattr(memory.example, "_mmap", None) is not None
        for memory in array.storage.possible_memories()
    }
    return found.pop() if len(found) == 1 and array.classes == MEMMAP else None


def _of_item(array: Any, item: Array) -> tuple[type, ...]:
    if np.memmap not in classes_of(array) or item.storage is not array.storage or 0 in item.extents:
        return PLAIN
    return {True: MEMMAP, False: PLAIN, None: NDARRAY_OR_MEMMAP}[_has_file(array)]


def _stand_in(array: Array) -> np.ndarray:
    made = np.ones([min(sizes.estimate(size), 3) for size in array.extents], array.dtype)
    if array.classes == PLAIN:
        return made
    made = made.view(np.memmap)
    vars(made)["_mmap"] = None if _has_file(array) is False else object()
    return made


def _sample(function: Any, args: Any, kwargs: Any, stand_ins: dict[int, np.ndarray]) -> Any:
    """NumPy's result on the stand-ins, or None if it cannot be computed."""

    def stand_in(leaf: Any) -> Any:
        if isinstance(leaf, Array | Number) and id(leaf) not in stand_ins:
            return leaf.python_type(1)
        if isinstance(leaf, Traced) and id(leaf) not in stand_ins:
            raise LookupError
        return stand_ins.get(id(leaf), leaf)

    if type(getattr(function, "__self__", None)).__module__.startswith("numpy.random"):
        return None
    try:
        with on_this_thread("ignore"):
            return function(*map_leaves(stand_in, args), **map_leaves(stand_in, kwargs))
    except Exception:
        return None


def restored(array: np.ndarray, *inputs: np.memmap) -> np.ndarray:
    """A graph's result as a memmap, with the file of the input that it is a view of."""
    if not array.size:
        return array
    made = array.view(np.memmap)
    made.__array_finalize__(next((each for each in inputs if np.may_share_memory(array, each)), None))
    return made
