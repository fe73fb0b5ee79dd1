"""NumPy's elision of temporaries: an operator may compute in place in a large operand that nothing else refers to.

The result then has that operand's memory order, so a large `a.T * 2 + b` is in F order.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ....passes.analysis.polynomial import product
from ...tracing import Array, layout, sizes
from ...tracing.array import PLAIN
from ...tracing.recorder import current
from .calling import memory_order

# NumPy's NPY_MIN_ELIDE_BYTES.
_MIN_ELIDED_BYTES = 256 * 1024

_Operand: TypeAlias = Callable[[], np.ndarray]
# Each operand is the result of a call, so that only the interpreter's stack refers to it.
_OPERATORS: dict[str, Callable[[_Operand, _Operand], np.ndarray]] = {
    "add": lambda a, b: a() + b(),
    "sub": lambda a, b: a() - b(),
    "mul": lambda a, b: a() * b(),
    "truediv": lambda a, b: a() / b(),
    "floordiv": lambda a, b: a() // b(),
    "mod": lambda a, b: a() % b(),
    "pow": lambda a, b: a() ** b(),
    "and": lambda a, b: a() & b(),
    "or": lambda a, b: a() | b(),
    "xor": lambda a, b: a() ^ b(),
    "lshift": lambda a, b: a() << b(),
    "rshift": lambda a, b: a() >> b(),
}


def in_elided_order(
    name: str, a: Array, b: Array, result: Array, is_temporary: Callable[[Array, Array], bool | None]
) -> Array:
    """The operator's `result`, in the memory order of the operand that NumPy would reuse for it, if there is one.

    `is_temporary(operand, other)` is None if only the running program could tell. The result is then left as it is.
    """
    if name not in _OPERATORS or not 1 < a.ndim == b.ndim or not a.classes == b.classes == PLAIN:
        return result
    orders_differ = any(x.owns_data and memory_order([x]) != memory_order([result]) for x in (a, b))
    if not orders_differ or not current().is_for_cpu_calls or not all(map(sizes.decide_equal, a.extents, b.extents)):
        return result
    for position, (operand, other) in enumerate([(a, b), (b, a)]):
        if not _reuses(name, (a.dtype, b.dtype), position) or (verdict := is_temporary(operand, other)) is False:
            continue
        if verdict and _is_large(operand):
            return Array.of(result.read_value(), layout.order_by_strides(operand.steps))
        break
    return result


def _is_large(array: Array) -> bool | None:
    return sizes.decide_at_least(product(array.extents) * array.dtype.itemsize, _MIN_ELIDED_BYTES)


@functools.cache
def _reuses(name: str, dtypes: tuple[np.dtype, np.dtype], position: int) -> bool:
    """Asks NumPy whether it would reuse the operand at `position`, if that were a large temporary."""
    arrays = [np.ones(_MIN_ELIDED_BYTES // dtypes[position].itemsize, dtype) for dtype in dtypes]
    address = arrays[position].ctypes.data
    other = arrays.pop(1 - position)
    operands = (lambda: other, arrays.pop) if position else (arrays.pop, lambda: other)
    try:
        return _OPERATORS[name](*operands).ctypes.data == address
    except TypeError:
        return False
