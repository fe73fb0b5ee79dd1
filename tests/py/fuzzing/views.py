"""Shapes, and views of the variables that have them."""

import numpy as np


def some_shape(draft):
    """That of a variable, often changed a little."""
    shape = list(draft.pick_array()[1].shape)
    while shape and draft.chance(35):
        axis = draft.below(len(shape))
        match draft.pick("shrink", "shrink", "shuffle", "drop", "add"):
            case "shrink":
                shape[axis] = shrunk(draft, shape[axis])
            case "shuffle":
                shape = draft.shuffled(shape)
            case "drop" if len(shape) > 1:
                del shape[axis]
            case "add" if draft.affords(*shape, size := draft.some_size()):
                shape.insert(axis, size)
    return tuple(shape)


def shrunk(draft, size):
    return max(draft.pick(size - 1, size - 2, size // 2, (size + 1) // 2), min(size, 1))


def index(draft, size):
    """An integer that is nearly always in range."""
    loops = [name for name, bound in draft.indices.items() if bound <= size]
    if loops and draft.chance(80):
        return draft.pick("{}", "{}", "{}", "{} - 1", "-1 - {}", "{} // 2", "{} + 1").format(draft.pick(*loops))
    if (ints := draft.scalars(int | np.signedinteger)) and draft.chance(25):
        return draft.pick("{} % {}", "{} % {}", "{}").format(draft.pick(*ints), draft.size(size))
    return draft.pick("0", "-1", str(draft.below(min(size, 4))))


def _slice(draft, size, length):
    spare, written = size - length, draft.size(length)
    if not spare:
        return "::-1" if draft.chance(15) else ":"
    if spare <= 2:
        start = draft.below(spare + 1)
        if draft.chance(12):
            return f"{start - spare - 1}:{start - 1 if start else ''}:-1"
        return f"{start or ''}:{start - spare or ''}"
    if length == (size + 1) // 2:
        return draft.pick("::2", "::-2")
    if length == size // 2:
        return draft.pick("1::2", ":-1:2", f":{written}")
    moving = [f"{name}:{name} + {written}" for name, bound in draft.indices.items() if bound <= spare + 1]
    strided = [f":3 * {written}:3"] * (3 * length <= size)
    return draft.pick(f":{written}", f"2:2 + {written}", f"{draft.size(size)} - {written}:", *strided, *moving * 3)


def _matching_axes(draft, have, want):
    """For each axis wanted, one that is at least as long, or None."""
    free, chosen = list(range(len(have))), [None] * len(want)
    if (
        len(have) == len(want)
        and all(0 <= a - b <= 2 for a, b in zip(have, want, strict=True))
        and not draft.chance(15)
    ):
        return free
    for target in sorted(range(len(want)), key=lambda axis: -want[axis]):
        if longer := [axis for axis in free if have[axis] >= want[target]]:
            chosen[target] = draft.pick(*([axis for axis in longer if have[axis] == want[target]] or longer))
            free.remove(chosen[target])
    return chosen


def covers(array, shape):
    have, want = sorted(array.shape, reverse=True), sorted(shape, reverse=True)
    return (
        len(have) >= len(want) and all(a >= b for a, b in zip(have, want, strict=False)) and (array.size or 0 in shape)
    )


def view(draft, name, array, shape):
    """A view that broadcasts to `shape`, and has it if the array `covers` it."""
    axes = _matching_axes(draft, array.shape, shape)
    parts = [
        _slice(draft, n, shape[axes.index(k)]) if k in axes else index(draft, n) for k, n in enumerate(array.shape)
    ]
    while parts and parts[-1] == ":":
        parts.pop()
    source = f"{name}[{', '.join(parts)}]" if parts else name
    order = np.argsort(np.argsort([axis for axis in axes if axis is not None])).tolist()
    if order != sorted(order):
        source += ".T" if order == sorted(order, reverse=True) else f".transpose{tuple(order)}"
    if order and None in axes:
        source += f"[{', '.join('None' if axis is None else ':' for axis in axes)}]"
    return source


def part_of(draft, name, array):
    """A view to write to, and its shape."""
    if draft.chance(30):
        return name, array.shape
    drops = 45 if draft.indices else 15
    shape = [shrunk(draft, n) if draft.chance(45) else n for n in array.shape if not (n and draft.chance(drops))]
    shape = tuple(draft.shuffled(shape) if draft.chance(15) else shape)
    return view(draft, name, array, shape), shape
