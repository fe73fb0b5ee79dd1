"""The three operators behind `torch.fft`, by the transforms that `np.fft` has."""

import math
from collections.abc import Sequence

from ....passes.analysis.polynomial import Size
from ....runtime.cuda.abi import CPU
from ...numpy_ops.linalg import spectra
from ...tracing import Unsupported
from ...tracing.recorder import current
from ...tracing.value import Value
from .table import Call, complex_rule


def _scale(lengths: Sequence[Size], normalization: int, given: Size = 1) -> float:
    """`normalization` is 0 for none, 1 to divide by the root of the length, and 2 by the length."""
    if current().options.backend not in (None, CPU):
        raise Unsupported("on a GPU, cuFFT is faster")
    if not all(isinstance(n, int) and n > 0 for n in (*lengths, given)):
        raise Unsupported("the transform's length is symbolic, or zero")
    return float(math.prod(lengths) ** (-normalization / 2))  # type: ignore[operator]


@complex_rule("_fft_c2c")
def _complex_to_complex(call: Call, x: Value, axes: Sequence[int], normalization: int, forward: bool) -> Value:
    scale = _scale([x.shape[axis] for axis in axes], normalization)
    return spectra.scaled(spectra.complex_transform(x, axes, is_backward=not forward), scale)


@complex_rule("_fft_r2c")
def _real_to_complex(call: Call, x: Value, axes: Sequence[int], normalization: int, onesided: bool) -> Value:
    if not onesided:
        return _complex_to_complex(call, x.cast(call.dtype), axes, normalization, forward=True)
    scale = _scale([x.shape[axis] for axis in axes], normalization)
    return spectra.scaled(spectra.complex_transform(spectra.real_to_half(x, axes[-1]), axes[:-1], False), scale)


@complex_rule("_fft_c2r")
def _complex_to_real(call: Call, x: Value, axes: Sequence[int], normalization: int, length: int) -> Value:
    scale = _scale([*(x.shape[axis] for axis in axes[:-1]), length], normalization, x.shape[axes[-1]])
    return spectra.scaled(spectra.half_to_real(spectra.complex_transform(x, axes[:-1], True), axes[-1], length), scale)
