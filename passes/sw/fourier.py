"""Rewrites of `sw.fft` that any target can use: Bluestein's algorithm, and small transforms as matmuls."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mlir import ir

from ...dialects import decode
from ...dialects.fourier import FFT, roots_of_unity
from ..base import Pass
from ..walk import find, replace
from .terms import Size, Term, apply, item, lift, product, where
from .views import View

# A butterfly for a prime radix has the square of it in operations.
_MAX_PRIME_RADIX = 23
_MAX_MATRIX_ROWS = 64


class Complex(NamedTuple):
    real: Term
    imag: Term

    def each(self, function: Callable[[Term], Term]) -> "Complex":
        return Complex(function(self.real), function(self.imag))

    def times(self, other: "Complex") -> "Complex":
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def swapped(self) -> "Complex":
        """Swapping the parts before and after a transform reverses its direction."""
        return Complex(self.imag, self.real)

    def transformed(self, axes: Sequence[int]) -> "Complex":
        return planes(apply("fft", *self, axes=tuple(axes))) if axes else self

    def stacked(self) -> Term:
        shape = self.real.shape
        both = View.new([2, *shape], self.real.dtype)
        for number, part in enumerate(self):
            View.dense(both.buffer, shape, number * product(shape)).write(part)
        return both.read()


def planes(stacked: Term) -> Complex:
    return Complex(item(stacked, 0), item(stacked, 1))


def prime_factors(number: int) -> list[int]:
    factors, candidate = [], 2
    while candidate * candidate <= number:
        while number % candidate == 0:
            factors.append(candidate)
            number //= candidate
        candidate += 1
    return factors + [number] * (number > 1)


def balanced_factors(number: int) -> tuple[int, int]:
    """The two closest factors, the smaller first."""
    smaller = next(k for k in range(math.isqrt(number), 0, -1) if number % k == 0)
    return smaller, number // smaller


def length_along(x: Term, axis: int) -> int:
    length = x.shape[axis]
    assert isinstance(length, int)
    return length


def rewrite_axes(
    module: ir.Module, applies: Callable[[Term, int], bool], along_last: Callable[[Complex], Complex]
) -> None:
    """Takes each axis for which `applies` out of its `sw.fft`, and has `along_last` transform it as the last axis."""
    for op in find(module.operation, {FFT}):
        x, axes = Complex(*map(Term.of, op.operands)), decode(op)[1]["axes"]
        if not (chosen := [axis for axis in axes if applies(x.real, axis)]):
            continue
        with ir.InsertionPoint(op), op.location:
            x = x.transformed([axis for axis in axes if axis not in chosen])
            for axis in chosen:
                x = _with_axis_last(along_last(_with_axis_last(x, axis)), axis)
            result = x.stacked()
        replace(op, result.value)


def _with_axis_last(x: Complex, axis: int) -> Complex:
    order = list(range(x.real.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return x.each(lambda part: part.transpose(order))


def remove_large_primes(module: ir.Module) -> None:
    def has_large_prime(x: Term, axis: int) -> bool:
        return max(prime_factors(length_along(x, axis)), default=1) > _MAX_PRIME_RADIX

    rewrite_axes(module, has_large_prime, _bluestein)


def _bluestein(x: Complex) -> Complex:
    """A transform of any length, as a convolution with a chirp, for which a padded length with small factors serves."""
    *batch, _ = x.real.shape
    n, last, dtype = length_along(x.real, -1), len(batch), x.real.dtype
    padded = min(odd << (-(-(2 * n - 1) // odd) - 1).bit_length() for odd in (1, 3, 5))
    place = apply("iota", shape=(padded,))
    distance = apply("min", place, padded - place)
    angle = apply("rem", distance * distance, 2 * n).cast(np.dtype(np.float64)) * (math.pi / n)
    chirp = planes(Complex(*(where(distance < n, apply(f, angle), 0).cast(dtype) for f in ("cos", "sin"))).stacked())
    weights = Complex(chirp.real, -chirp.imag).each(lambda part: _leading(part, n).broadcast(x.real.shape, [last]))

    def with_zeros(part: Term) -> Term:
        longer = View.new([*batch, padded], dtype, 0.0)
        longer.sliced(part.shape, (0,) * part.rank, (1,) * part.rank).write(part)
        return longer.read()

    spectrum = x.times(weights).each(with_zeros).transformed([last])
    response = chirp.transformed([0]).each(lambda part: (part * (1 / padded)).broadcast([*batch, padded], [last]))
    convolved = spectrum.times(response).swapped().transformed([last]).swapped()
    return convolved.each(lambda part: _leading(part, n)).times(weights)


def _leading(x: Term, count: int) -> Term:
    return apply("slice", x, shape=(*x.shape[:-1], count), starts=(0,) * x.rank, steps=(1,) * x.rank)


def _constant(values: np.ndarray, dtype: np.dtype) -> Complex:
    return Complex(*(apply("constant", value=np.ascontiguousarray(part, dtype)) for part in (values.real, values.imag)))


def _by_matmuls(x: Complex) -> Complex:
    """Cooley and Tukey's recursion, down to lengths at which the transform is a product with a small matrix."""
    shape, n, dtype = x.real.shape, length_along(x.real, -1), x.real.dtype
    lines: Size = product(shape[:-1])
    if n <= _MAX_MATRIX_ROWS:
        matrix = _constant(roots_of_unity(n, np.outer(np.arange(n), np.arange(n))), dtype)
        rows = x.each(lambda part: part.reshape([lines, n]))
        [rr, ri], [ir_, ii] = ([apply("matmul", part, factor) for factor in matrix] for part in rows)
        return Complex(rr - ii, ri + ir_).each(lambda part: part.reshape(shape))
    first, second = balanced_factors(n)
    columns = _by_matmuls(x.each(lambda part: part.reshape([lines, first, second]).transpose([0, 2, 1])))
    exponents = [apply("iota", shape=(size,)).broadcast([second, first], [k]) for k, size in enumerate([second, first])]
    angle = (exponents[0] * exponents[1]).cast(np.dtype(np.float64)) * lift(-2 * math.pi / n, np.dtype(np.float64))
    twiddles = Complex(*(apply(f, angle).cast(dtype).broadcast(columns.real.shape, [1, 2]) for f in ("cos", "sin")))
    rows = _by_matmuls(columns.times(twiddles).each(lambda part: part.transpose([0, 2, 1])))
    return rows.each(lambda part: part.transpose([0, 2, 1]).reshape(shape))


@dataclass(frozen=True)
class FftToMatmuls(Pass):
    """Rewrite each sw.fft as products with small DFT matrices."""

    name = "sw-fft-to-matmuls"

    def run(self, module: ir.Module) -> None:
        remove_large_primes(module)
        rewrite_axes(module, lambda x, axis: True, _by_matmuls)
