"""`np.fft`, `scipy.fft` and `scipy.fftpack`: their arguments, scaling and result types. `spectra.py` computes them."""

import functools
import inspect
import math
import operator
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.array import to_size
from ...tracing.host.callbacks import call_back
from ...tracing.number import integer
from ...tracing.recorder import current
from ...tracing.value import Value, select
from ..argument_types import ArrayLike, Axes, Implementation, IntLike, Scalar
from ..axes import as_sequence, normalize_axes
from ..conversion import as_array
from ..fallbacks import sample_result
from ..orders import order_of
from ..table import RESOLVERS, call
from . import spectra

_TRANSFORMS = {
    "numpy.fft": re.compile(r"(i?)([rh]?fft)([2n]?)"),
    "scipy.fft": re.compile(r"(i?)([rh]?fft|dct|dst)([2n]?)"),
    # Its `rfft` packs the result in another way.
    "scipy.fftpack": re.compile(r"(i?)(fft|dct|dst)([2n]?)"),
}
_LENGTH_PARAMETERS = ("n", "s", "shape")
_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}
# For each real transform and type: which ends of the input, and of the output, weigh less in the orthogonal variant.
_LIGHTER_ENDS: dict[tuple[str, int], tuple[Sequence[int], Sequence[int]]] = {
    ("dct", 1): ((0, -1), (0, -1)),
    ("dct", 2): ((), (0,)),
    ("dct", 3): ((0,), ()),
    ("dst", 2): ((), (-1,)),
    ("dst", 3): ((-1,), ()),
}


@dataclass(frozen=True)
class _Transform:
    """`kind` is the function's name without the `i` of an inverse, and without the `2` or `n` of several axes."""

    module: str
    function: Callable[..., Any]
    is_inverse: bool
    kind: str

    @property
    def takes_half(self) -> bool:
        return self.kind == ("rfft" if self.is_inverse else "hfft")

    @property
    def gives_half(self) -> bool:
        return self.kind == ("hfft" if self.is_inverse else "rfft")

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        bound.apply_defaults()
        options = dict(bound.arguments)
        array = as_array(options.pop(next(iter(options))))
        if options.get("out") is not None or options.get("plan") is not None:
            raise Unsupported(f"{self.function.__name__} with `out` or `plan`")
        axes, lengths = self._axes_and_lengths(array, options)
        options |= {"overwrite_x": False} if "overwrite_x" in options else {}
        for_sample = options | {key: None for key in _LENGTH_PARAMETERS if key in options}
        sample = sample_result(self.function, (array,), for_sample, lambda x: np.ones((2,) * x.ndim))
        if not _are_constants([*lengths, *(array.extents[axis] for axis in axes)]):
            shape = list(array.extents)
            for axis, length in zip(axes, lengths, strict=True):
                shape[axis] = sizes.floor_divide(length, 2) + 1 if self.gives_half and axis == axes[-1] else length
            name = f"{self.module}.{self.function.__name__} of a length that keeps changing"
            return call_back(name, self.function, (array,), options, sample, [shape])
        value = array.read_value()
        precision = np.result_type(sample.real.dtype, np.complex64 if value.is_complex else np.float32)
        shape = [sizes.concrete(size) if axis in axes else size for axis, size in enumerate(value.shape)]
        compute = self._fourier if "fft" in self.kind else self._trigonometric
        by_axis = dict(zip(axes, map(sizes.concrete, lengths), strict=True))
        result = compute(value.slice(shape, [0] * value.ndim, [1] * value.ndim).cast(precision), by_axis, options)
        return Array.of(result.cast(sample.dtype), order_of(sample))

    def _axes_and_lengths(self, array: Array, options: dict[str, Any]) -> tuple[Sequence[int], list[Size]]:
        given = next(options[key] for key in _LENGTH_PARAMETERS if key in options)
        listed: Any = None if given is None else as_sequence(given)
        if (named := options.get("axis", options.get("axes"))) is None and listed is not None:
            if self.module == "numpy.fft":
                raise Unsupported(f"{self.function.__name__} with `s` but no `axes`")
            named = options["axes"] = tuple(range(-len(listed), 0))
        axes = normalize_axes(named, array.ndim)
        if not axes or (listed is not None and (len(listed) != len(axes) or any(n is None for n in listed))):
            raise Unsupported(f"{self.function.__name__} needs at least one axis, and all of its lengths or none")
        lengths = [array.extents[axis] for axis in axes] if listed is None else [*map(to_size, listed)]
        if listed is None and self.takes_half:
            lengths[-1] = 2 * (lengths[-1] - 1)
        for length in lengths:
            if isinstance(length, int) and length < 1:
                raise Unsupported(f"{self.function.__name__} of a length below 1")
            checks.require_at_least(length, 1)
        return axes, [sizes.maximum(length, 1) for length in lengths]

    def _scale(self, points: int, norm: str | None) -> float:
        if norm is None and self.module == "scipy.fftpack" and self.kind != "fft":
            return 1.0
        return (
            1 / math.sqrt(points) if norm == "ortho" else 1 / points if (norm == "forward") != self.is_inverse else 1.0
        )

    def _fourier(self, x: Value, lengths: dict[int, int], options: dict[str, Any]) -> Value:
        *others, last = lengths
        for axis in others if self.takes_half else lengths:
            x = spectra.resized(x, axis, lengths[axis])
        # `hfft` is `irfft` of the conjugate, and `ihfft` is the conjugate of `rfft`.
        mirrored = spectra.conjugate if self.kind == "hfft" else lambda x: x
        if self.takes_half:
            x = spectra.complex_transform(mirrored(x).cast(np.result_type(x.dtype, np.complex64)), others, True)
            x = spectra.half_to_real(x, last, lengths[last])
        elif self.gives_half:
            x = mirrored(spectra.complex_transform(spectra.real_to_half(x, last), others, False))
        else:
            x = spectra.complex_transform(x, [*lengths], self.is_inverse)
        return spectra.scaled(x, self._scale(math.prod(lengths.values()), options.get("norm")))

    def _trigonometric(self, x: Value, lengths: dict[int, int], options: dict[str, Any]) -> Value:
        if x.is_complex:
            return x.each_part(lambda part: self._trigonometric(part, lengths, options))
        type_, norm = operator.index(options["type"]), options["norm"]
        type_ = _INVERSE_TYPES[type_] if self.is_inverse else type_
        is_orthogonal = norm == "ortho" if options.get("orthogonalize") is None else options["orthogonalize"]
        before, after = _LIGHTER_ENDS.get((self.kind, type_), ((), ())) if is_orthogonal else ((), ())
        for axis, n in lengths.items():
            if not (period := 2 * (n if type_ > 1 else n - 1 if self.kind == "dct" else n + 1)):
                raise Unsupported("a DCT of type 1 needs two points")
            x = spectra.weighted(spectra.resized(x, axis, n), axis, [end % n for end in before], math.sqrt(2))
            x = (spectra.cosine if self.kind == "dct" else spectra.sine)(x, axis, type_)
            x = spectra.weighted(x, axis, [end % n for end in after], math.sqrt(0.5))
            x = spectra.scaled(x, self._scale(period, norm))
        return x


def _are_constants(lengths: Sequence[Size]) -> bool:
    """Each length has code of its own, as in FFTW. The library serves those that the graph cannot be guarded on."""
    recorder = current()
    may_specialize = recorder.may_specialize or not (recorder.takes_fallbacks and recorder.can_hand_over)
    return all(isinstance(length, int) or (may_specialize and sizes.is_backed(length)) for length in lengths)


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


_HELPERS: dict[str, Implementation] = {
    "fftfreq": _frequencies,
    "rfftfreq": _frequencies,
    "fftshift": _shift,
    "ifftshift": _shift,
}


@functools.cache
def _by_identity(module: str) -> dict[int, Implementation]:
    found: dict[int, Implementation] = {}
    for name in sys.modules[module].__all__:
        function = getattr(sys.modules[module], name)
        if match := _TRANSFORMS[module].fullmatch(name):
            found[id(function)] = _Transform(module, function, bool(match[1]), match[2])
        elif name in _HELPERS:
            found[id(function)] = functools.partial(_HELPERS[name], name)
    return found


def _resolve(function: object) -> Implementation | None:
    # Even NumPy imports its module only on first use.
    tables = (_by_identity(module) for module in _TRANSFORMS if hasattr(sys.modules.get(module), "__all__"))
    return next((table[id(function)] for table in tables if id(function) in table), None)


RESOLVERS.append(_resolve)
