"""`grad`, `value_and_grad` and `vjp`: their arguments, and their errors. No derivative is taken in plain Python."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .. import transform_stack
from ..errors import ShapeError, TransformError
from ..tensor import Tensor
from .gradient_arguments import (
    chosen_positions,
    normal_argnums,
    require_inexact,
    require_loss,
    require_same_structure,
    split_aux,
)
from .leaves import arrays_of, map_arrays, with_data
from .wrapper import Rule, transformed

if TYPE_CHECKING:
    from ..capture.context import Context

Function = Callable[..., Any]


def grad(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """The gradient of `fun`, which returns one float, with respect to the positional arguments `argnums`.

    Each is a pytree of floats and arrays, of which `fun` gets its own copy. With `has_aux`, `fun` returns a pair
    `(result, aux)`, and the new function `(gradient, aux)`. With `holomorphic`, arguments and result are complex.
    """
    return _differentiated(fun, argnums, has_aux, holomorphic, False)


def value_and_grad(
    fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """As `grad`, but the new function returns `(what fun returns, gradient)`."""
    return _differentiated(fun, argnums, has_aux, holomorphic, True)


def _differentiated(fun: Function, argnums: Any, has_aux: bool, holomorphic: bool, gives_value: bool) -> Function:
    require_callable(fun)
    return transformed(Grad, fun, (normal_argnums(argnums), bool(has_aux), bool(holomorphic), gives_value))


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), pullback)`, and with `has_aux` also the `aux` of a `fun` that returns `(result, aux)`.

    `pullback(cotangent)` takes a pytree like the result, and gives a tuple with the cotangent of each primal.
    """
    require_callable(fun)
    result, saved, *aux = transformed(Forward, fun, bool(has_aux))(*primals)
    return (result, transformed(Backward, fun, saved), *aux)


def require_callable(fun: Any) -> None:
    if not callable(fun):
        raise TypeError(f"only a callable can be differentiated, not {type(fun).__name__}")


def as_array(what: str, leaf: Any) -> np.ndarray:
    if type(leaf) not in (np.ndarray, np.memmap) and not isinstance(leaf, np.generic | int | float | complex):
        raise TypeError(f"{what} is a {type(leaf).__name__}, where only numbers and arrays can be differentiated")
    return np.asarray(leaf)


def run_plainly(function: Function, positions: Sequence[int], args: Any, kwargs: Any, holomorphic: bool = False) -> Any:
    """Call the function in plain Python, so that any error of the user's program is raised."""
    args = list(args)
    for position in positions:
        for leaf in arrays_of(args[position]):
            require_inexact(f"argument {position}", as_array(f"argument {position}", leaf).dtype, holomorphic)
        args[position] = map_arrays(copy.copy, args[position], with_data)
    with transform_stack.inside("grad"):
        return function(*args, **kwargs)


def give_up(function: Function) -> NoReturn:
    raise TransformError(
        f"this call of {getattr(function, '__qualname__', 'the function')} has no derivative, since only plain Python"
        " can run it. That is so under np.errstate(...='raise'), and where the function catches an error from an array"
        " operation, an int outgrows 64 bits, or a power of a negative float is complex"
    )


class Grad(Rule):
    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        from .gradient_markers import trace_gradient

        return trace_gradient(cx, function, options, args, kwargs)

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        argnums, has_aux, holomorphic, _ = options
        returned = run_plainly(function, chosen_positions(argnums, len(args)), args, kwargs, holomorphic)
        result = split_aux(returned, has_aux)[0]
        loss = as_array("the result", result.data if type(result) is Tensor else result)
        require_loss(loss.dtype, loss.shape, holomorphic)
        give_up(function)


class Forward(Rule):
    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        from .pullbacks import trace_forward

        return trace_forward(cx, function, options, args)

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for leaf in arrays_of(split_aux(run_plainly(function, range(len(args)), args, {}), options)[0]):
            as_array("a result", leaf)
        give_up(function)


class Backward(Rule):
    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        from .pullbacks import trace_backward

        return trace_backward(cx, options, args, kwargs)

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) != 1 or kwargs:
            raise TypeError("a pullback takes one positional argument, with the structure of the result")
        require_same_structure(args[0], options.result)
        for given, like in zip(arrays_of(args[0]), arrays_of(options.result), strict=True):
            cotangent = as_array("a cotangent", given)
            if cotangent.shape != np.shape(like):
                raise ShapeError(f"a cotangent has shape {cotangent.shape}, but its result has {np.shape(like)}")
            if cotangent.dtype.kind == "c" and not np.iscomplexobj(like):
                raise TypeError("the cotangent of a real result must be real")
        give_up(function)
