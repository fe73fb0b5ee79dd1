"""Operations on strings, written for the interpreter to inline. Each string is a vector of code points."""

import numpy as np


def difference(a: np.ndarray, b: np.ndarray) -> int:
    """A number that is negative, zero or positive as `a` sorts before, with or after `b`."""
    for position in range(min(len(a), len(b))):
        if a[position] != b[position]:
            return int(a[position]) - int(b[position])
    return len(a) - len(b)


def equal(a: np.ndarray, b: np.ndarray) -> bool:
    return len(a) == len(b) and difference(a, b) == 0


def startswith(text: np.ndarray, part: np.ndarray) -> bool:
    return equal(text[: len(part)], part)


def endswith(text: np.ndarray, part: np.ndarray) -> bool:
    return equal(text[max(len(text) - len(part), 0) :], part)


def find(text: np.ndarray, part: np.ndarray, start: int = 0) -> int:
    first = max(start + len(text), 0) if start < 0 else start
    for position in range(first, len(text) - len(part) + 1):
        if difference(text[position : position + len(part)], part) == 0:
            return position
    return -1


def find_character(text: np.ndarray, code: int) -> int:
    for position in range(len(text)):
        if int(text[position]) == code:
            return position
    return -1


def count(text: np.ndarray, part: np.ndarray) -> int:
    found, position = 0, find(text, part)
    while position >= 0:
        found, position = found + 1, find(text, part, position + max(len(part), 1))
    return found


def count_character(text: np.ndarray, code: int) -> int:
    return int((text.astype(np.int32) == code).sum())


def is_between(low: int, code: int, high: int) -> bool:
    return (low <= code) & (code <= high)
