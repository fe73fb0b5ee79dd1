"""Tensor contractions over labelled axes, to which `dot`, `matmul`, `einsum` and the like are lowered."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ....dialects.types import BOOL
from ....passes.analysis.polynomial import Size, product
from ...tracing.value import Value, apply
from ..reduce.common import accumulator_dtype

Labels = Sequence[Hashable]


@dataclass(frozen=True)
class Term:
    """A value with a distinct label on each axis. Axes that share a label have one size, in all terms."""

    value: Value
    labels: Labels

    @property
    def extents(self) -> dict[Hashable, Size]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def arranged(self, labels: Labels, extents: dict[Hashable, Size] | None = None) -> Value:
        """The value with its axes in the order of `labels`, repeated along those that it lacks."""
        own = [label for label in labels if label in self.labels]
        value = self.value.transpose([self.labels.index(label) for label in own])
        shape = [(extents or self.extents)[label] for label in labels]
        return value if len(own) == len(labels) else value.broadcast_to(shape, [labels.index(label) for label in own])

    def summed(self, kept: Labels) -> "Term":
        """Sum over the axes whose labels are not kept."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        value = self.value.reduce("or" if self.value.dtype == BOOL else "add", axes)
        return Term(value, [label for label in self.labels if label in kept])


def contract(terms: Sequence[Term], result: Labels, dtype: np.dtype) -> Value:
    """Multiply the terms, in `dtype`, and sum over all labels but those of the result."""
    pending = [Term(term.value.cast(dtype).cast(accumulator_dtype(dtype)), term.labels) for term in terms]
    while len(pending) > 1:
        first, second = _cheapest_pair(pending, result)
        b, a = pending.pop(second), pending.pop(first)
        pending.insert(first, _contract_pair(a, b, [*result, *(label for term in pending for label in term.labels)]))
    value = pending[0].summed(result).arranged(result).cast(dtype)
    # Even a sum of one product starts from zero, and so is never -0.0.
    return value + 0 if dtype.kind in "fc" and all(set(term.labels) <= set(result) for term in terms) else value


def _cheapest_pair(terms: Sequence[Term], result: Labels) -> tuple[int, int]:
    """The two terms whose contraction has the fewest axes."""

    def rank(pair: tuple[int, int]) -> int:
        later = {*result, *(label for k, term in enumerate(terms) if k not in pair for label in term.labels)}
        return len(later.intersection([*terms[pair[0]].labels, *terms[pair[1]].labels]))

    return min(((first, second) for second in range(len(terms)) for first in range(second)), key=rank)


def _contract_pair(a: Term, b: Term, kept: Labels) -> Term:
    extents = b.extents | a.extents
    rows = [label for label in a.labels if label not in b.labels and label in kept]
    columns = [label for label in b.labels if label not in a.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    m, n, k = (product(extents[label] for label in group) for group in (rows, columns, inner))
    if any(size == 1 for size in (m, n, k)):
        # A multiply and a reduction fuse with the operands' producers, so unlike a matmul they need no temporary.
        labels = list(dict.fromkeys([*a.labels, *b.labels] if a.value.ndim >= b.value.ndim else [*b.labels, *a.labels]))
        x, y = a.arranged(labels, extents), b.arranged(labels, extents)
        return Term(x & y if x.dtype == BOOL else x * y, labels).summed(kept)
    batch = [label for label in a.labels if label in b.labels and label in kept]
    outer = [extents[label] for label in batch]
    x = a.summed([*batch, *rows, *inner]).arranged([*batch, *rows, *inner]).reshape([*outer, m, k])
    y = b.summed([*batch, *inner, *columns]).arranged([*batch, *inner, *columns]).reshape([*outer, k, n])
    labels = [*batch, *rows, *columns]
    return Term(matmul(x, y).reshape([extents[label] for label in labels]), labels)


def matmul(a: Value, b: Value) -> Value:
    if a.is_complex:
        real = matmul(a.real, b.real) - matmul(a.imag, b.imag)
        return Value.from_parts(real, matmul(a.real, b.imag) + matmul(a.imag, b.real))
    if a.dtype == BOOL:
        # However it rounds, a sum of ones and zeros is zero only if all are.
        return matmul(a.cast(np.float32), b.cast(np.float32)).cast(BOOL)
    return apply("matmul", a, b)
