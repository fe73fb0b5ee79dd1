"""`grad`, `value_and_grad` and `vjp`: their arguments, and their errors. No derivative is taken in plain Python."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from .. import transform_stack, tree
from ..errors import ShapeError, TransformError
from ..tensor import Tensor
from .batching import with_data, without_attributes
from .wrapper import Rule, transformed

if TYPE_CHECKING:
    from ..capture.context import Context

Function = Callable[..., Any]


def grad(fun: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """The gradient of `fun`, which returns one float, by the positional arguments `argnums`.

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
    _require_callable(fun)
    is_many = isinstance(argnums, (tuple, list, range))
    for number in argnums if is_many else (argnums,):
        if isinstance(number, bool) or not isinstance(number, (int, np.integer)):
            raise TypeError("argnums must be an int or a sequence of ints")
    argnums = tuple(argnums) if is_many else argnums
    return transformed(Grad, fun, (argnums, bool(has_aux), bool(holomorphic), gives_value))


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), pullback)`, and with `has_aux` also the `aux` of a `fun` that returns `(result, aux)`.

    `pullback(cotangent)` takes a pytree like the result, and gives a tuple with the cotangent of each primal.
    """
    _require_callable(fun)
    result, saved, *aux = transformed(Forward, fun, bool(has_aux))(*primals)
    return (result, transformed(Backward, fun, saved), *aux)


def _require_callable(fun: Any) -> None:
    if not callable(fun):
        raise TypeError(f"only a callable can be differentiated, not {type(fun).__name__}")


class Saved(NamedTuple):
    """What a pullback works from: the function as IR, and copies of all that it read. The other two give shapes."""

    program: str
    residuals: tuple[Any, ...]
    primals: tuple[Any, ...]
    result: Any


def chosen_positions(argnums: Any, count: int) -> list[int]:
    numbers = [int(number) for number in (argnums if isinstance(argnums, tuple) else [argnums])]
    for number in numbers:
        if not -count <= number < count:
            raise TypeError(f"argnums names argument {number}, but the call has {count} positional arguments")
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums names an argument twice: {argnums}")
    return positions


def map_arrays(function: Callable[[Any], Any], values: Any, rewrap: Function = without_attributes) -> Any:
    """The tree of `function(leaf)`. It sees the array of a `Tensor`, and `rewrap(tensor, array)` makes the new one."""
    leaves, spec = tree.flatten(values)
    mapped = [rewrap(leaf, function(leaf.data)) if type(leaf) is Tensor else function(leaf) for leaf in leaves]
    return tree.unflatten(mapped, spec)


def arrays_of(values: Any) -> list[Any]:
    return [leaf.data if type(leaf) is Tensor else leaf for leaf in tree.flatten(values)[0]]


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


def require_same_structure(cotangent: Any, result: Any) -> None:
    given, expected = (tree.flatten(each)[1] for each in (cotangent, result))
    if given != expected:
        raise TypeError(f"the cotangent must have the structure of the result, {expected}, not {given}")


def _as_array(what: str, leaf: Any) -> np.ndarray:
    if type(leaf) not in (np.ndarray, np.memmap) and not isinstance(leaf, np.generic | int | float | complex):
        raise TypeError(f"{what} is a {type(leaf).__name__}, where only numbers and arrays can be differentiated")
    return np.asarray(leaf)


def _run(function: Function, positions: Sequence[int], args: Any, kwargs: Any, holomorphic: bool = False) -> Any:
    """The plain call, which raises what the user's program raises."""
    args = list(args)
    for position in positions:
        for leaf in arrays_of(args[position]):
            require_inexact(f"argument {position}", _as_array(f"argument {position}", leaf).dtype, holomorphic)
        args[position] = map_arrays(copy.copy, args[position], with_data)
    with transform_stack.inside("grad"):
        return function(*args, **kwargs)


def _give_up(function: Function) -> NoReturn:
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
        returned = _run(function, chosen_positions(argnums, len(args)), args, kwargs, holomorphic)
        result = split_aux(returned, has_aux)[0]
        loss = _as_array("the result", result.data if type(result) is Tensor else result)
        require_loss(loss.dtype, loss.shape, holomorphic)
        _give_up(function)


class Forward(Rule):
    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        from .pullbacks import trace_forward

        return trace_forward(cx, function, options, args)

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for leaf in arrays_of(split_aux(_run(function, range(len(args)), args, {}), options)[0]):
            _as_array("a result", leaf)
        _give_up(function)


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
            cotangent = _as_array("a cotangent", given)
            if cotangent.shape != np.shape(like):
                raise ShapeError(f"a cotangent has shape {cotangent.shape}, but its result has {np.shape(like)}")
            if cotangent.dtype.kind == "c" and not np.iscomplexobj(like):
                raise TypeError("the cotangent of a real result must be real")
        _give_up(function)
