"""`jvp`, `jacfwd`, `jacrev` and `hessian`. Capture inlines the functions here that build a Jacobian."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import tree
from ..errors import ShapeError
from .batching import vmap
from .gradient_arguments import chosen_positions, normal_argnums, require_inexact, require_same_structure, split_aux
from .gradients import Function, as_array, give_up, require_callable, run_plainly, vjp
from .leaves import arrays_of, map_arrays, with_data
from .wrapper import Rule, transformed

if TYPE_CHECKING:
    from ..capture.context import Context


def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`(fun(*primals), its derivative along tangents)`, and with `has_aux` also the `aux` of `fun`, in forward mode.

    `tangents` has the structure, shapes and dtypes of `primals`.
    """
    require_callable(fun)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes a tuple or a list of primals, and one of tangents")
    return transformed(Jvp, fun, bool(has_aux))(tuple(primals), tuple(tangents))


def jacfwd(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The Jacobian of `fun`, a column at a time. Each block has the axes of a result and then those of an argument."""
    require_callable(fun)
    return transformed(Jacobian, fun, (normal_argnums(argnums), bool(has_aux), bool(holomorphic), True))


def jacrev(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """As `jacfwd`, but a row at a time, which is faster if there are fewer results than arguments."""
    require_callable(fun)
    return transformed(Jacobian, fun, (normal_argnums(argnums), bool(has_aux), bool(holomorphic), False))


def hessian(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The second derivatives of `fun`: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


class Jvp(Rule):
    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        from .gradient_markers import trace_tangents

        return trace_tangents(cx, function, options, *args)

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        primals, tangents = args
        require_same_structure(tangents, primals, "the tangents", "the primals")
        for pair in zip(arrays_of(primals), arrays_of(tangents), strict=True):
            primal, tangent = as_array("a primal", pair[0]), as_array("a tangent", pair[1])
            if primal.shape != tangent.shape:
                raise ShapeError(f"a tangent has shape {tangent.shape}, but its primal has {primal.shape}")
            if tangent.dtype.kind == "c" and primal.dtype.kind != "c":
                raise TypeError("the tangent of a real primal must be real")
        for leaf in arrays_of(split_aux(run_plainly(function, range(len(primals)), primals, {}), options)[0]):
            as_array("a result", leaf)
        give_up(function)


class Jacobian(Rule):
    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        return cx.call(Jacobian.in_python, function, options, args, kwargs)

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        argnums, has_aux, holomorphic, is_forward = options
        positions = chosen_positions(argnums, len(args))

        def of_chosen(chosen: Any) -> Any:
            given = dict(zip(positions, chosen if isinstance(argnums, tuple) else [chosen]))  # noqa: B905
            returned = function(*[given.get(position, argument) for position, argument in enumerate(args)], **kwargs)
            return tuple(split_aux(returned, True)) if has_aux else (returned, None)

        primal = tuple([args[position] for position in positions]) if isinstance(argnums, tuple) else args[positions[0]]
        jacobian, aux = (_by_columns if is_forward else _by_rows)(of_chosen, primal, holomorphic)
        return (jacobian, aux) if has_aux else jacobian


def _basis(like: Any, what: str, holomorphic: bool) -> Any:
    """A pytree like `like`, with a first axis along which each of its elements is 1 in turn."""
    arrays = [np.asarray(leaf) for leaf in arrays_of(like)]
    total, start, blocks = sum([array.size for array in arrays]), 0, []
    for array in arrays:
        require_inexact(what, array.dtype, holomorphic)
        if array.dtype.kind == "c" and not holomorphic:
            raise TypeError(f"{what} must be real, or else holomorphic=True")
        blocks.append(np.eye(total, array.size, -start, array.dtype).reshape(total, *array.shape))
        start += array.size
    remaining = iter(blocks)
    return map_arrays(lambda _: next(remaining), like, with_data)


def _split(stacked: Any, like: Any, is_last: bool) -> Any:
    """Cuts the axis of `_basis(like)`, which is the first or the last, into a pytree like `like`."""
    start, blocks = 0, []
    for leaf in arrays_of(like):
        stop = start + np.size(leaf)
        if is_last:
            blocks.append(stacked[..., start:stop].reshape((*stacked.shape[:-1], *np.shape(leaf))).copy())
        else:
            blocks.append(stacked[start:stop].reshape((*np.shape(leaf), *stacked.shape[1:])).copy())
        start = stop
    return blocks


def _by_columns(function: Function, primal: Any, holomorphic: bool) -> tuple[Any, Any]:
    def column(tangent: Any) -> Any:
        return jvp(function, (primal,), (tangent,), has_aux=True)[1:]

    columns, aux = vmap(column, out_axes=(-1, None))(_basis(primal, "an argument", holomorphic))
    spec = tree.flatten(primal)[1]
    return map_arrays(lambda stacked: tree.unflatten(_split(stacked, primal, True), spec), columns, _alone), aux


def _alone(tensor: Any, blocks: Any) -> Any:
    return blocks


def _by_rows(function: Function, primal: Any, holomorphic: bool) -> tuple[Any, Any]:
    result, pullback, aux = vjp(function, primal, has_aux=True)
    (rows,) = vmap(pullback)(_basis(result, "a result", holomorphic))
    blocks, spec = [_split(stacked, result, False) for stacked in arrays_of(rows)], tree.flatten(primal)[1]
    by_result = [tree.unflatten([row[k] for row in blocks], spec) for k in range(len(arrays_of(result)))]
    return tree.unflatten(by_result, tree.flatten(result)[1]), aux
