"""`np.fft`. The graph calls NumPy for the transforms; the frequency and shift functions are compiled."""

import functools
import sys
from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.array import to_size
from ...tracing.host.callbacks import call_back
from ...tracing.number import integer
from ...tracing.value import Value, select
from ..argument_types import ArrayLike, Axes, Implementation, IntLike, Scalar, ShapeLike
from ..axes import as_sequence, normalize_axes
from ..conversion import as_array
from ..fallbacks import sample_result
from ..table import RESOLVERS, call


def _transform(
    name: str, a: ArrayLike, lengths: Sequence[IntLike] | None, axes: Axes | None, given: tuple[object, ...]
) -> Array:
    """`given` are the arguments after the array, as the function takes them."""
    function, array = getattr(np.fft, name), as_array(a)
    axes, shape = normalize_axes(axes, array.ndim), list(array.extents)
    if not axes or (lengths is not None and any(n is None for n in lengths)):
        raise Unsupported(f"{name} needs at least one axis, and all of its lengths or none")
    if lengths is None and name.startswith(("irfft", "hfft")):
        shape[axes[-1]] = sizes.maximum(2 * (shape[axes[-1]] - 1), 0)
    for axis, length in zip(axes, lengths, strict=True) if lengths is not None else ():
        checks.require_at_least(to_size(length), 1)
        shape[axis] = sizes.maximum(to_size(length), 1)
    if name.startswith(("rfft", "ihfft")):
        shape[axes[-1]] = sizes.floor_divide(shape[axes[-1]], 2) + 1
    sample = sample_result(function, (array, None, *given[1:]), {}, lambda x: np.ones((2,) * x.ndim))
    return call_back(f"numpy.fft.{name}", function, (array, *given), {}, sample, [shape])


def _along_one_axis(
    name: str, a: ArrayLike, n: IntLike | None = None, axis: IntLike = -1, norm: str | None = None
) -> Array:
    return _transform(name, a, None if n is None else [n], [axis], (n, axis, norm))


def _along_axes(
    default: Axes | None,
    name: str,
    a: ArrayLike,
    s: ShapeLike | None = None,
    axes: Axes | EllipsisType | None = ...,
    norm: str | None = None,
) -> Array:
    axes = default if axes is ... else axes
    if s is not None and axes is None:
        raise Unsupported(f"{name} with `s` but no `axes`")
    return _transform(name, a, None if s is None else as_sequence(s), axes, (s, axes, norm))


def _frequencies(name: str, n: IntLike, d: Scalar = 1.0) -> Array:
    count = to_size(n)
    checks.require_at_least(count, 1)
    spacing = 1.0 / (n * d)
    if name == "rfftfreq":
        return Array.of(Value.iota(sizes.maximum(sizes.floor_divide(count, 2) + 1, 0))) * spacing
    steps, total = Value.iota(sizes.maximum(count, 0)), Value.of_size(count)
    return Array.of(select(steps + steps < total, steps, steps - total)) * spacing


def _shift(name: str, x: ArrayLike, axes: Axes | None = None) -> Array:
    array, sign = as_array(x), 1 if name == "fftshift" else -1
    axes = normalize_axes(axes, array.ndim)
    shifts = [integer(sign * sizes.floor_divide(array.extents[axis], 2)) for axis in axes]
    return call(np.roll, (array, shifts, axes), {})


_FAMILIES: dict[str, Implementation] = {
    "fft ifft rfft irfft hfft ihfft": _along_one_axis,
    "fft2 ifft2 rfft2 irfft2": functools.partial(_along_axes, (-2, -1)),
    "fftn ifftn rfftn irfftn": functools.partial(_along_axes, None),
    "fftfreq rfftfreq": _frequencies,
    "fftshift ifftshift": _shift,
}


@functools.cache
def _by_identity() -> dict[int, Implementation]:
    pairs = [(name, family) for names, family in _FAMILIES.items() for name in names.split()]
    return {id(getattr(np.fft, name)): functools.partial(family, name) for name, family in pairs}


# NumPy imports this module only on first use.
RESOLVERS.append(lambda function: _by_identity().get(id(function)) if "numpy.fft" in sys.modules else None)
