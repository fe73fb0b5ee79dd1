"""Strides, as NumPy chooses them. An *order* lists the axes from the slowest in memory to the fastest."""

from collections.abc import Sequence

from ...passes.analysis.polynomial import Size, product
from . import sizes
from .exceptions import Unsupported
from .recorder import current
from .value import Shape, Value, select


def dense_strides(shape: Sequence[Size], order: Sequence[int], unit: Size = 1) -> Shape:
    strides: list[Size] = [0] * len(shape)
    for axis in reversed(order):
        strides[axis], unit = unit, unit * shape[axis]
    return tuple(strides)


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def order_by_strides(strides: Sequence[Size]) -> tuple[int, ...]:
    """The order that `copy(order="K")` and the `*_like` functions keep."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(sizes.estimate(strides[axis]))))


def result_order(shape: Sequence[Size], all_strides: Sequence[Sequence[Size]]) -> tuple[int, ...]:
    """The order of an elementwise result, from its operands' broadcast strides. Where they disagree, C order wins."""
    steps = [[0 if n == 1 else abs(sizes.estimate(s)) for n, s in zip(shape, x, strict=True)] for x in all_strides]
    fastest_first: list[int] = []
    for axis in reversed(range(len(shape))):
        position = len(fastest_first)
        for candidate in reversed(range(position)):
            other = fastest_first[candidate]
            votes = [step[other] > step[axis] for step in steps if step[axis] and step[other]]
            if not all(votes):
                break
            if votes:
                position = candidate
        fastest_first.insert(position, axis)
    return tuple(reversed(fastest_first))


def runs_backwards(strides: Sequence[Size]) -> bool:
    """Whether NumPy's iterator reverses an axis on which its operands have these strides: it does if none rises."""
    rising = [sizes.decide_at_least(stride, 1) for stride in strides if stride != 0]
    if any(rising):
        return False
    falling = [sizes.decide_at_least(-1, stride) for stride in strides]
    if None in (*rising, *falling):
        raise Unsupported("the order of these stores depends on a step whose sign is known only at run time")
    return any(falling)


class Undecided(Unsupported):
    def __init__(self) -> None:
        super().__init__("whether this is a view or a copy depends on sizes that are known only at run time")


def _equal(a: Size, b: Size) -> bool:
    if current().has_declared_sizes and sizes.hint(a - b):
        # Assuming that they differ leads to a copy, whose values are right for any size.
        current().assumed_nonzero.append(a - b)
        return False
    if (equal := sizes.decide_equal(a, b)) is None:
        raise Undecided
    return equal


def is_empty(shape: Sequence[Size]) -> bool:
    """For choosing a layout: a size that is declared, or that depends on the data, counts as positive."""
    return bool(sizes.decide_equal(product(shape), 0, guard=not current().has_declared_sizes))


def is_dense(shape: Sequence[Size], strides: Sequence[Size], order: Sequence[int], unit: int) -> bool:
    """NumPy's contiguity flag for `order`."""
    expected = dense_strides(shape, order, unit)
    if 0 in shape:
        return True
    differing = [n for n, a, b in zip(shape, strides, expected, strict=True) if n != 1 and not _equal(a, b)]
    return all(_equal(n, 1) for n in differing) or _equal(product(shape), 0)


def are_distinct(shape: Sequence[Size], strides: Sequence[Size], unit: int) -> bool:
    """Whether it is proved or guarded that no two elements share memory."""
    reach: Size = unit
    for axis in reversed(order_by_strides(strides)):
        step = strides[axis] if sizes.estimate(strides[axis]) >= 0 else -strides[axis]
        if shape[axis] != 1 and not sizes.at_least(step, reach):
            return False
        reach = reach + step * (shape[axis] - 1)
    return True


def even_step(shape: Sequence[Size], strides: Sequence[Size], unit: int) -> tuple[Value, Value]:
    """Compute at run time whether the elements are evenly spaced in C order, and the step between them."""
    is_empty = Value.of_size(product(shape)).eq(0)
    axes = [(Value.of_size(n).eq(1) | is_empty, Value.of_size(s)) for n, s in zip(shape, strides, strict=True)]
    step, is_even = Value.of_size(unit), Value.constant(True)
    for is_free, stride in axes:
        step = select(is_free, step, stride)
    for (is_free, stride), count in zip(axes, dense_strides(shape, range(len(shape))), strict=True):
        is_even = is_even & (is_free | stride.eq(step * Value.of_size(count)))
    return is_even, step


def reshaped_strides(shape: Sequence[Size], strides: Sequence[Size], new: Sequence[Size], unit: int) -> Shape | None:
    """Strides that show the same memory in shape `new`, in C order, or None if NumPy has to copy."""
    if 0 in shape:
        return dense_strides(new, range(len(new)), unit)
    axes = [(n, stride) for n, stride in zip(shape, strides, strict=True) if n != 1]
    # Runs of axes that follow each other in memory, as (length, stride), fastest first.
    runs: list[tuple[Size, Size]] = []
    for n, stride in reversed(axes):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * n, runs[-1][1])
        else:
            runs.append((n, stride))
    if len(runs) <= 1:
        return dense_strides(new, range(len(new)), runs[0][1] if runs else unit)
    result: list[Size] = []
    covered: Size = 1
    for n in reversed(new):
        while len(runs) > 1 and n != 1 and _equal(covered, runs[0][0]):
            runs, covered = runs[1:], 1
        result.append(covered * runs[0][1])
        covered = covered * n
        # An axis that extends into the next run can be a view only if the two runs turn out to be contiguous.
        while len(runs) > 1 and not _at_least(runs[0][0], covered):
            (length, stride), (next_length, next_stride) = runs[:2]
            if _equal(length, 1):
                runs[:2], result[-1] = [(next_length, next_stride)], next_stride
            elif _equal(next_length, 1) or _equal(next_stride, length * stride):
                runs[:2] = [(length * next_length, stride)]
            else:
                return dense_strides(new, range(len(new)), unit) if is_empty(shape) else None
    return tuple(reversed(result))


def _at_least(a: Size, b: Size) -> bool:
    guard = not current().has_declared_sizes or (sizes.hint(a - b) or 0) >= 0
    return _equal(a, b) or bool(sizes.decide_at_least(a, b, guard))
