"""Checks the arguments and results of a differentiated call, both in plain Python and while it is recorded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import tree


def normal_argnums(argnums: Any) -> Any:
    is_many = isinstance(argnums, (tuple, list, range))
    for number in argnums if is_many else (argnums,):
        if isinstance(number, bool) or not isinstance(number, (int, np.integer)):
            raise TypeError("argnums must be an int or a sequence of ints")
    return tuple(argnums) if is_many else argnums


def chosen_positions(argnums: Any, count: int) -> list[int]:
    numbers = [int(number) for number in (argnums if isinstance(argnums, tuple) else [argnums])]
    for number in numbers:
        if not -count <= number < count:
            raise TypeError(f"argnums names argument {number}, but the call has {count} positional arguments")
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums names an argument twice: {argnums}")
    return positions


def require_inexact(what: str, dtype: np.dtype, holomorphic: bool = False) -> None:
    if holomorphic and dtype.kind != "c":
        raise TypeError(f"with holomorphic=True, {what} must be complex, not {dtype}")
    if dtype.kind not in "fc":
        raise TypeError(f"{what} has dtype {dtype}, which has no derivative: convert it to a float")


def require_loss(dtype: np.dtype, shape: tuple[Any, ...], holomorphic: bool) -> None:
    if shape:
        raise TypeError(f"a gradient needs a scalar result, not one of shape {shape}: reduce it, or use vjp")
    require_inexact("the result", dtype, holomorphic)
    if dtype.kind == "c" and not holomorphic:
        raise TypeError("a gradient needs a real result, or else holomorphic=True")


def split_aux(returned: Any, has_aux: bool) -> Sequence[Any]:
    """The result, followed by any `aux`."""
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeError("with has_aux=True, the function must return a pair (result, aux)")
    return returned if has_aux else [returned]


def require_same_structure(values: Any, like: Any, what: str = "the cotangent", other: str = "the result") -> None:
    given, expected = (tree.flatten(each)[1] for each in (values, like))
    if given != expected:
        raise TypeError(f"{what} must have the structure of {other}, {expected}, not {given}")
