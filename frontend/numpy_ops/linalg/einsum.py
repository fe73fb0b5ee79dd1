"""`np.einsum`: its subscripts, diagonals and broadcasting. The arithmetic is a contraction."""

import collections
import string
from collections.abc import Hashable, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, layout
from ..argument_types import ArrayLike, Casting
from ..conversion import as_array, example
from ..reduce.common import deliver
from ..table import implements
from .contraction import Labels, Term, contract

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _as_text(arguments: Sequence[Any]) -> tuple[str, Sequence[ArrayLike]]:
    """The subscripts and operands, also of the form `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if type(arguments[0]) is str:
        return arguments[0], arguments[1:]

    def letters(axes: Sequence[int | EllipsisType]) -> str:
        if not all(axis is ... or (type(axis) is int and 0 <= axis < len(_LETTERS)) for axis in axes):
            raise Unsupported("einsum's subscripts are not small constants")
        return "".join("..." if axis is ... else _LETTERS[axis] for axis in axes)

    result = "->" + letters(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(letters, arguments[1::2])) + result, arguments[:-1:2]


def _labels(subscripts: str, rank: int) -> list[Hashable]:
    """The axes of an ellipsis are numbered from its end, so that they broadcast."""
    before, _, after = subscripts.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


def _diagonal(array: Array, labels: Labels) -> tuple[Array, Labels]:
    """Takes the diagonal of axes that share a label, so that each label occurs once."""
    for label in labels:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            checks.require_equal(array.extents[first], array.extents[second])
            writeable, array = array.writeable, array.diagonal(0, first, second)
            array.writeable = writeable
            labels = [*(each for axis, each in enumerate(labels) if axis not in (first, second)), label]
    return array, labels


@implements(np.einsum)
def einsum(
    *arguments: Any,
    out: Array | None = None,
    optimize: bool | str = False,
    dtype: Any = None,
    casting: Casting = "safe",
) -> Array:
    text, operands = _as_text(arguments)
    arrays = list(map(as_array, operands))
    if optimize not in (False, True, "greedy", "optimal"):
        raise Unsupported("einsum with a given path")
    # Calling NumPy on examples validates the subscripts, and gives the result's dtype and rank.
    dummies = example(arrays)
    sample = np.einsum(text, *dummies, out=example(out), optimize=optimize, dtype=dtype, casting=casting)
    inputs, arrow, output = text.replace(" ", "").partition("->")
    if not arrow:
        counts = collections.Counter(letter for letter in inputs if letter in _LETTERS)
        output = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    result = _labels(output, sample.ndim)
    labelled = [_diagonal(x, _labels(own, x.ndim)) for x, own in zip(arrays, inputs.split(","), strict=True)]
    if out is None and len(arrays) == 1 and np.shares_memory(sample, dummies[0]):
        return labelled[0][0].transposed([labelled[0][1].index(label) for label in result])
    extents: dict[Hashable, Size] = {}
    for array, labels in labelled:
        for label, extent in zip(labels, array.extents, strict=True):
            (extents[label],) = checks.broadcast_shapes([extents.get(label, 1)], [extent])
    views = [(array.broadcast_to([extents[label] for label in labels]), labels) for array, labels in labelled]
    value = contract([Term(view.read_value(), labels) for view, labels in views], result, sample.dtype)
    every = list(dict.fromkeys([*result, *sorted(extents, key=str)]))
    steps = [[view.steps[own.index(label)] if label in own else 0 for label in every] for view, own in views]
    order = layout.result_order([extents[label] for label in every], steps)
    return deliver(value, out, [axis for axis in order if axis < len(result)])
