"""Fourier, cosine and sine transforms of values, without scaling, in terms of the complex forward transform.

The transformed axes have static sizes. A real transform of even length takes a complex one of half that length.
"""

import math
from collections.abc import Sequence

import numpy as np

from ....dialects.fourier import roots_of_unity
from ...tracing import Array
from ...tracing.value import Value, apply, select, with_size

# Longer tables of twiddle factors are computed as the graph runs, as products of two short ones.
_MAX_CONSTANT_TWIDDLES = 4096


def _length(x: Value, axis: int) -> int:
    length = x.shape[axis]
    assert isinstance(length, int)
    return length


def _joined(axis: int, length: int, *pieces: tuple[Value, int, int]) -> Value:
    """Puts each piece at its start and step along `axis`. Between them, the pieces fill it."""
    like = pieces[0][0]
    shape = with_size(like.shape, axis, length)

    def part(number: int) -> Value:
        whole = Array.empty(shape, like.real.dtype)
        for piece, start, step in pieces:
            starts, steps = with_size([0] * like.ndim, axis, start), with_size([1] * like.ndim, axis, step)
            whole.sliced(piece.shape, starts, steps).write_value(piece.imag if number else piece.real)
        return whole.read_value()

    return Value.from_parts(part(0), part(1)) if like.is_complex else part(0)


def resized(x: Value, axis: int, length: int) -> Value:
    """Cuts `axis`, or pads it with zeros."""
    if (given := _length(x, axis)) >= length:
        return x.narrowed(axis, 0, length)
    zeros = Value.constant(0, x.dtype).broadcast_to(with_size(x.shape, axis, length - given))
    return _joined(axis, length, (x, 0, 1), (zeros, given, 1))


def conjugate(x: Value) -> Value:
    return Value.from_parts(x.real, -x.imag) if x.is_complex else x


def scaled(x: Value, factor: Value | float) -> Value:
    return x if isinstance(factor, float) and factor == 1 else x.each_part(lambda part: part * factor)


def _places(like: Value, axis: int) -> Value:
    return Value.iota(like.shape[axis]).broadcast_to(like.shape, [axis])


def _twiddled(x: Value, axis: int, n: int, sign: int = 1) -> Value:
    """Multiplies element k by `exp(-2j * pi * sign * k / n)`."""
    count, dtype = _length(x, axis), np.result_type(x.dtype, np.complex64)
    if count <= _MAX_CONSTANT_TWIDDLES:
        roots = Value.constant(roots_of_unity(n, sign * np.arange(count)), dtype)
    else:
        side = 1 << math.isqrt(count).bit_length()
        shape = [-(-count // side), side]
        tables = (roots_of_unity(n, sign * step * np.arange(size)) for step, size in zip([side, 1], shape, strict=True))
        coarse, fine = (Value.constant(table).broadcast_to(shape, [k]) for k, table in enumerate(tables))
        stored = Array.empty([2, *shape], x.real.dtype)
        planes = [stored.sliced([1, *shape], [k, 0, 0], [1, 1, 1]).with_axes([1, 2]) for k in range(2)]
        for plane, part in zip(planes, (coarse * fine).cast(dtype).words, strict=True):
            plane.write_value(part)
        roots = Value.from_parts(*(plane.strided_view([count], [1]).read_value() for plane in planes))
    roots = roots.broadcast_to(x.shape, [axis])
    return x * roots if x.is_complex else scaled(roots, x)


def complex_transform(x: Value, axes: Sequence[int], is_backward: bool) -> Value:
    if not axes:
        return x
    order = -1 if is_backward else 1
    both = apply("fft", *(x.real, x.imag)[::order], axes=tuple(sorted(axes)))
    return Value.from_parts(*[both.narrowed(0, k, 1).reshape(x.shape) for k in range(2)][::order])


def _real_at(x: Value, axis: int, places: Sequence[int]) -> Value:
    """Drops the imaginary parts of the frequencies at which a real signal has none."""
    position = _places(x, axis)
    return Value.from_parts(x.real, select(position.eq(places[0]) | position.eq(places[-1]), 0, x.imag))


def real_to_half(x: Value, axis: int) -> Value:
    """The forward transform of real numbers, up to frequency `n // 2`."""
    n = _length(x, axis)
    if n % 2:
        return _real_at(complex_transform(x, [axis], False).narrowed(axis, 0, n // 2 + 1), axis, [0])
    half = n // 2
    packed = complex_transform(Value.from_parts(*(x.narrowed(axis, k, half, 2) for k in range(2))), [axis], False)
    z = _joined(axis, half + 1, (packed, 0, 1), (packed.narrowed(axis, 0, 1), half, 1))
    mirrored = conjugate(z.narrowed(axis, half, half + 1, -1))
    odd = _twiddled(z - mirrored, axis, n)
    return _real_at(scaled(z + mirrored + Value.from_parts(odd.imag, -odd.real), 0.5), axis, [0, half])


def half_to_real(x: Value, axis: int, n: int) -> Value:
    """The backward transform, of length `n`, of a spectrum whose upper half mirrors `x`."""
    half = n // 2
    x = _real_at(resized(x, axis, half + 1), axis, [0] if n % 2 else [0, half])
    mirrored = conjugate(x.narrowed(axis, half, half, -1))
    if n % 2:
        return complex_transform(_joined(axis, n, (x, 0, 1), (mirrored, half + 1, 1)), [axis], True).real
    z = x.narrowed(axis, 0, half)
    odd = _twiddled(z - mirrored, axis, n, -1)
    packed = complex_transform(z + mirrored + Value.from_parts(-odd.imag, odd.real), [axis], True)
    return _joined(axis, n, (packed.real, 0, 2), (packed.imag, 1, 2))


def _alternating(x: Value, axis: int) -> Value:
    return select((_places(x, axis) & 1).eq(0), x, -x)


def cosine(x: Value, axis: int, kind: int) -> Value:
    """The DCT of type 1 to 4 of real numbers, as SciPy defines it. Types 2 and 3 use Makhoul's reordering."""
    n = _length(x, axis)
    evens, odds = (n + 1) // 2, n // 2
    if kind == 1:
        return real_to_half(_joined(axis, 2 * n - 2, (x, 0, 1), (x.narrowed(axis, n - 2, n - 2, -1), n, 1)), axis).real
    if kind == 2:
        backwards = x.narrowed(axis, 2 * odds - 1, odds, -2)
        reordered = _joined(axis, n, (x.narrowed(axis, 0, evens, 2), 0, 1), (backwards, evens, 1))
        lower = scaled(_twiddled(real_to_half(reordered, axis), axis, 4 * n), 2.0)
        return _joined(axis, n, (lower.real, 0, 1), (-lower.imag.narrowed(axis, evens - 1, evens - 1, -1), odds + 1, 1))
    if kind == 3:
        upper = resized(x, axis, n + 1).narrowed(axis, n, odds + 1, -1)
        spectrum = _twiddled(Value.from_parts(x.narrowed(axis, 0, odds + 1), -upper), axis, 4 * n, -1)
        y = half_to_real(spectrum, axis, n)
        return _joined(axis, n, (y.narrowed(axis, 0, evens), 0, 2), (y.narrowed(axis, n - 1, odds, -1), 1, 2))
    longer = complex_transform(resized(_twiddled(x, axis, 4 * n), axis, 2 * n), [axis], False)
    return (
        _twiddled(longer.narrowed(axis, 0, n), axis, 4 * n) * (2 * complex(roots_of_unity(8 * n, np.array(1))))
    ).real


def sine(x: Value, axis: int, kind: int) -> Value:
    """The DST of type 1 to 4. Each but the first is the DCT of that type, with one side flipped and one alternating."""
    n = _length(x, axis)
    if kind == 1:
        zeros = Value.constant(0, x.dtype).broadcast_to(with_size(x.shape, axis, 2))
        odd = _joined(axis, 2 * n + 2, (zeros, 0, n + 1), (x, 1, 1), (-x.flipped([axis]), n + 2, 1))
        return -real_to_half(odd, axis).imag.narrowed(axis, 1, n)
    if kind == 2:
        return cosine(_alternating(x, axis), axis, 2).flipped([axis])
    return _alternating(cosine(x.flipped([axis]), axis, kind), axis)


def weighted(x: Value, axis: int, places: Sequence[int], factor: float) -> Value:
    if not places:
        return x
    position = _places(x, axis)
    return select(position.eq(places[0]) | position.eq(places[-1]), x * factor, x)
