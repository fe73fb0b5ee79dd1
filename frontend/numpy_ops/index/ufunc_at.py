"""`ufunc.at`. It is a scatter if a scatter can combine elements exactly as the ufunc does, and otherwise a loop."""

import functools
import types

import numpy as np

from ....passes.analysis.polynomial import dot, product
from ...tracing import Array, Unsupported, control, sizes
from ...tracing.array import to_size
from ...tracing.number import integer
from ...tracing.value import Value
from .. import table
from ..argument_types import ArrayLike, Implementation, PyInt, Subscript
from ..conversion import as_array
from ..reduce.common import combiner
from ..samples import takes_weak_scalars
from ..ufunc.calling import promoted
from . import subscripts
from .indexing import elements_of
from .storing import require_ndarray

# The low bits of these integer operations do not depend on the width in which they are computed.
_MODULAR = ("add", "mul", "and", "or", "xor")


def _at(ufunc: np.ufunc, a: ArrayLike, indices: Subscript, /, *b: ArrayLike) -> None:
    array = require_ndarray(a)
    if len(b) != ufunc.nin - 1 or not array.ndim:
        raise Unsupported(f"{ufunc.__name__}.at is not compiled with these arguments")
    if not takes_weak_scalars(lambda target, number: np.add.at(target, 0, number)):
        b = tuple(map(as_array, b))
    (_, *operands), dtypes = promoted(ufunc, (array, *b), (array,), None, "unsafe")
    array.require_writeable()
    selection = subscripts.select(array, indices if isinstance(indices, tuple) else (indices,))
    view = selection.view
    if not selection.indices:
        ufunc(view, *operands, out=view, casting="unsafe")
        return
    elements = elements_of(selection)
    values = [operand.broadcast_to(elements.shape).read_value() for operand in operands]
    is_difference = ufunc is np.subtract
    kind = combiner(np.add if is_difference else ufunc, array.dtype) if values and len(set(dtypes)) == 1 else None
    wraps_alike = kind in _MODULAR and array.dtype.kind in "iu" and dtypes[0].kind in "iu"
    if kind is not None and (dtypes[0] == array.dtype or wraps_alike):
        value = values[0].cast(array.dtype)
        view.scatter_value(elements.coordinates, -value if is_difference else value, kind)
    else:
        _one_by_one(ufunc, view, elements.coordinates, values)


def _one_by_one(ufunc: np.ufunc, view: Array, coordinates: list[Value], values: list[Value]) -> None:
    count = product(coordinates[0].shape)
    coordinates, values = ([value.reshape([count]) for value in each] for each in (coordinates, values))
    view.storage.as_buffer()

    def body(number: PyInt, carried: list[Array]) -> tuple[bool, list[Array]]:
        position = Value.of_size(to_size(number))
        indices = [sizes.unknown(coordinate.gather(position).parts[0]) for coordinate in coordinates]
        cell = view.strided_view((), (), dot(indices, view.steps))
        ufunc(cell, *(Array.result(value.gather(position)) for value in values), out=cell, casting="unsafe")
        return True, carried

    control.counted_loop(0, integer(count), 1, [], body)


def _resolve(function: object) -> Implementation | None:
    if type(function) is not types.BuiltinMethodType or type(ufunc := function.__self__) is not np.ufunc:
        return None
    is_handled = function.__name__ == "at" and ufunc.nout == 1 and not ufunc.signature and table.handles(ufunc)
    return functools.partial(_at, ufunc) if is_handled else None


table.RESOLVERS.append(_resolve)
