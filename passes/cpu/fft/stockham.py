"""Stockham's FFT on vectors, with a whole transform in each lane, so that no butterfly needs a shuffle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mlir import ir

from ....dialects.fourier import roots_of_unity
from ... import emit
from ...emit import Operand, Val
from ...lowlevel import word
from ...sw.fourier import prime_factors
from ...vectors import splat
from ..routines import Pointer, Routines, each

# A larger butterfly does not fit in the registers.
_MAX_COMPOSITE_RADIX = 10


class Pair(NamedTuple):
    """Complex numbers, as their real and their imaginary parts."""

    real: Val
    imag: Val

    def plus(self, other: "Pair") -> "Pair":
        return Pair(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Pair") -> "Pair":
        return Pair(self.real - other.real, self.imag - other.imag)

    def times_minus_i(self) -> "Pair":
        return Pair(self.imag, -self.real)


Read = Callable[[Val], Pair]
Write = Callable[[Val, Pair], None]


def radices(n: int) -> list[int]:
    """The length of each pass's butterflies."""
    found: list[int] = []
    for prime in reversed(prime_factors(n)):
        if (k := next((k for k, radix in enumerate(found) if radix * prime <= _MAX_COMPOSITE_RADIX), None)) is None:
            found.append(prime)
        else:
            found[k] *= prime
    return found or [1]


@dataclass(frozen=True)
class Stockham:
    routines: Routines
    element: ir.FloatType

    @property
    def lanes(self) -> int:
        return self.routines.target.vector_bits // self.element.width

    def as_floats(self, words: Val) -> Val:
        return words.convert("arith.bitcast", self.element)

    def load(self, pairs: Pointer, position: Val) -> Pair:
        """From memory in which the two parts of each vector lie side by side."""
        return Pair(*(self.as_floats((pairs + (2 * position + k) * self.lanes).load(self.lanes)) for k in range(2)))

    def store(self, pairs: Pointer, position: Val, value: Pair) -> None:
        for k, part in enumerate(value):
            (pairs + (2 * position + k) * self.lanes).store(part)

    def table(self, name: str, values: Callable[[], np.ndarray], bits: int) -> Pointer:
        """Complex constants. The last axis of `values()` stays together within each part."""

        def as_bytes() -> np.ndarray:
            found = values()
            return np.stack([found.real, found.imag], -2).astype(f"f{bits // 8}").view(np.int8)

        return Pointer(self.routines.table(f"{name}_f{bits}", as_bytes).address, bits)

    def roots(self, n: int, count: int, step: int, bits: int) -> Callable[[Val], Pair]:
        """Looks up `exp(-2j * pi * step * k / n)`, for a k below `count`."""
        table = self.table(
            f"roots_{n}_{count}_{step}", lambda: roots_of_unity(n, step * np.arange(count)[:, None]), bits
        )
        element = ir.F64Type.get() if bits == 64 else ir.F32Type.get()
        return lambda k: Pair(*(table[2 * k + part].convert("arith.bitcast", element) for part in range(2)))

    def splat(self, scalar: Pair) -> Pair:
        return Pair(*(splat(part, self.lanes) for part in scalar))

    def _fma(self, a: Val, b: Operand, c: Val) -> Val:
        return emit.op("math.fma", [a, a.lift(b), c]) if self.routines.target.has_fma else a * b + c

    def product(self, a: Pair, b: Pair) -> Pair:
        return Pair(self._fma(a.real, b.real, -(a.imag * b.imag)), self._fma(a.real, b.imag, a.imag * b.real))

    def transform(self, n: int, read: Read, write: Write, scratch: Sequence[Pointer]) -> None:
        """Pass k stores to `scratch[k % 2]`, unless it is the last. Every read comes before the first `write`."""
        passes, done = radices(n), 1
        for number, radix in enumerate(passes):
            earlier, own = scratch[(number - 1) % 2], scratch[number % 2]
            source = (lambda k, earlier=earlier: self.load(earlier, k)) if number else read
            target = write if number == len(passes) - 1 else lambda k, value, own=own: self.store(own, k, value)
            self._pass(n, radix, done, source, target)
            done *= radix

    def _pass(self, n: int, radix: int, done: int, read: Read, write: Write) -> None:
        """Decimation in frequency. The `done` interleaved transforms of length `n // done` each split by `radix`."""
        remaining = n // (done * radix)

        def butterflies(group: Val) -> None:
            def butterfly(offset: Val) -> None:
                first = group * done + offset
                outputs = self._dft([read(first + j * (n // radix)) for j in range(radix)])
                for k, value in enumerate(outputs):
                    if k and remaining > 1:
                        value = self.product(
                            value, self.splat(self.roots(n, n, 1, self.element.width)(group * (k * done)))
                        )
                    write(group * (radix * done) + offset + k * done, value)

            _repeat(done, butterfly)

        _repeat(remaining, butterflies)

    def _dft(self, values: list[Pair]) -> list[Pair]:
        n = len(values)
        if n <= 2:
            return [values[0].plus(values[1]), values[0].minus(values[1])] if n == 2 else values
        if (prime := prime_factors(n)[0]) == n:
            return self._odd_dft(values)
        parts = [self._dft(values[j::prime]) for j in range(prime)]
        groups = [
            self._dft([self._turned(part[k], j * k, n) for j, part in enumerate(parts)]) for k in range(n // prime)
        ]
        return [group[q] for q in range(prime) for group in groups]

    def _turned(self, value: Pair, exponent: int, n: int) -> Pair:
        if 4 * exponent in (0, n):
            return value.times_minus_i() if exponent else value
        root = complex(roots_of_unity(n, np.array(exponent)))
        return self.product(value, Pair(value.real.lift(root.real), value.real.lift(root.imag)))

    def _odd_dft(self, values: list[Pair]) -> list[Pair]:
        """Outputs k and n - k share their cosine terms, and their sine terms differ only in sign."""
        n, half = len(values), range(1, len(values) // 2 + 1)
        sums, differences = ([combine(values[j], values[n - j]) for j in half] for combine in (Pair.plus, Pair.minus))
        outputs = {0: self._combination(values[0], sums, np.ones(len(half)))}
        for k in half:
            roots = roots_of_unity(n, k * np.array(half))
            even = self._combination(values[0], sums, roots.real)
            odd = self._combination(None, differences, -roots.imag).times_minus_i()
            outputs[k], outputs[n - k] = even.plus(odd), even.minus(odd)
        return [outputs[k] for k in range(n)]

    def _combination(self, total: Pair | None, terms: list[Pair], weights: np.ndarray) -> Pair:
        for term, weight in zip(terms, weights.tolist(), strict=True):
            if total is None:
                total = Pair(term.real * weight, term.imag * weight)
            elif weight == 1:
                total = total.plus(term)
            else:
                total = Pair(self._fma(term.real, weight, total.real), self._fma(term.imag, weight, total.imag))
        assert total is not None
        return total


def _repeat(count: int, body: Callable[[Val], None]) -> None:
    if count == 1:
        body(word(0))
    else:
        each(0, count, body)
