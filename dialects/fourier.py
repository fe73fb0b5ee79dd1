"""The discrete Fourier transform."""

import numpy as np

from .primitive import Param, common_shape, primitive, require, require_same_dtype
from .types import ArrayType

FFT = "sw.fft"


@primitive("real", "imag", axes=Param.INTS)
def fft(real: ArrayType, imag: ArrayType, axes: tuple[int, ...]) -> ArrayType:
    """The forward transform of `real + i * imag` along `axes`, which have static sizes, without scaling. The result's
    first axis holds its two parts. Swapping the parts before and after gives the backward transform.
    """
    require_same_dtype(real, imag)
    require(real.dtype in (np.float32, np.float64), "takes f32 or f64 elements")
    shape = common_shape(real, imag)
    are_axes = axes and list(axes) == sorted(set(axes)) and axes[0] >= 0 and axes[-1] < real.rank
    require(are_axes, f"'axes' must be one or more ascending axes below {real.rank}")
    sizes = [part.shape[axis] for part in (real, imag) for axis in axes]
    require(all(isinstance(size, int) and size for size in sizes), "needs a static, positive size along each of 'axes'")
    return ArrayType((2, *shape), real.dtype)


def roots_of_unity(n: int, exponents: np.ndarray) -> np.ndarray:
    """`exp(-2j * pi * exponents / n)`. Whole quarter turns are taken out first, so they cost no accuracy."""
    quarters, rest = np.divmod(4 * (exponents % n) + n // 2, n)
    turns: np.ndarray = np.array([1, -1j, -1, 1j])[quarters % 4]
    return np.asarray(np.exp(-0.5j * np.pi * ((rest - n // 2) / n)) * turns)
