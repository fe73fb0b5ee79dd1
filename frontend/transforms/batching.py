"""`vmap`: its arguments and results, and what it means in plain Python."""

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import transform_stack, tree
from ..errors import ShapeError, TransformError
from ..tensor import Tensor
from .batch_axes import MappedLeaves, arguments_of, normal_axis
from .leaves import with_data, without_attributes
from .wrapper import Rule, transformed

if TYPE_CHECKING:
    from ..capture.context import Context

_NUMERIC = (np.ndarray, np.generic, int, float, complex)


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """Map `fun` over an axis of its arguments, as batched operations.

    `in_axes` gives the mapped axis of the positional arguments, and `out_axes` where it goes in the results: an int,
    None for no axis, or a pytree prefix of these. Keyword arguments are mapped over axis 0. `axis_size` is needed only
    if nothing is mapped. `fun` works on its own copy of each array.
    """
    if not callable(fun):
        raise TypeError(f"vmap takes a callable, not {type(fun).__name__}")
    if isinstance(in_axes, list):
        in_axes = tuple(in_axes)
    if not (in_axes is None or isinstance(in_axes, (int, np.integer, tuple))):
        raise TypeError("in_axes must be an int, None, or a tuple with an entry for each positional argument")
    for axis in tree.flatten((in_axes, out_axes, axis_size))[0]:
        if isinstance(axis, bool) or not isinstance(axis, (int, np.integer)):
            raise TypeError(f"in_axes, out_axes and axis_size take ints and None, not {type(axis).__name__}")
    if axis_size is not None and axis_size < 0:
        raise ValueError("axis_size must not be negative")
    return transformed(Vmap, fun, (in_axes, out_axes, axis_size))


def _batch_size(arguments: MappedLeaves, axis_size: int | None) -> int:
    sizes = {} if axis_size is None else {"axis_size": operator.index(axis_size)}
    for path, leaf, axis in zip(arguments.spec.paths(), arguments.values, arguments.axes, strict=True):
        if axis is None:
            continue
        name = f"argument {path[1]!r}" + "".join(f"[{key!r}]" for key in path[2:])
        if type(leaf) not in (np.ndarray, np.memmap, Tensor) and not isinstance(
            leaf, np.generic | int | float | complex
        ):
            advice = "register its class as a pytree, or give it in_axes=None"
            raise TypeError(f"vmap maps arrays, but {name} is a {type(leaf).__name__}: {advice}")
        shape = getattr(leaf, "shape", ())
        sizes[f"axis {axis} of {name}"] = shape[normal_axis(axis, len(shape), f"in_axes for {name}")]
    if not sizes:
        raise ValueError("vmap needs an argument with an in_axes other than None, or else axis_size")
    if len(set(sizes.values())) > 1:
        raise ShapeError(f"vmap needs one size, but {', '.join(f'{name} is {size}' for name, size in sizes.items())}")
    return next(iter(sizes.values()))


def _element(number: int, leaf: Any, axis: int | None) -> Any:
    if axis is None:
        return np.array(leaf, order="C") if type(leaf) in (np.ndarray, np.memmap) else leaf
    batch = np.moveaxis(leaf, axis, 0)
    # An empty batch is run on zeros, to find the shapes and dtypes of its results.
    return (batch if len(batch) else np.zeros((1, *batch.shape[1:]), batch.dtype))[number].copy()


class Vmap(Rule):
    @staticmethod
    def trace(cx: "Context", function: Any, options: Any, args: Any, kwargs: Any) -> Any:
        from .batch_markers import trace

        return trace(cx, function, options, args, kwargs)

    @staticmethod
    def in_python(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        in_axes, out_axes, axis_size = options
        arguments = arguments_of(args, kwargs, in_axes)
        size, results = _batch_size(arguments, axis_size), []
        with transform_stack.inside("vmap"):
            for number in range(max(size, 1)):
                args, kwargs = arguments.mapped(functools.partial(_element, number), with_data)
                results.append(MappedLeaves.of(function(*args, **kwargs), out_axes, "out_axes"))
        for other in results:
            if other.spec != results[0].spec:
                raise ShapeError(f"vmap needs results of one structure, not {results[0].spec} and {other.spec}")
        columns = zip(*(result.values for result in results), strict=True)
        return results[0].mapped(lambda _, axis: _stacked(next(columns), size, axis), without_attributes)


def _stacked(column: tuple[Any, ...], size: int, axis: int | None) -> Any:
    """One leaf of the result, from what each element gave for it."""
    leaves = [leaf.data if type(leaf) is Tensor else leaf for leaf in column]
    if axis is None:
        if isinstance(leaves[0], _NUMERIC) and not all(_is_same(leaf, leaves[0]) for leaf in leaves):
            raise TransformError("a result with out_axes=None differs by element")
        return leaves[0]
    for leaf in leaves:
        if not isinstance(leaf, _NUMERIC):
            raise TypeError(f"vmap collects arrays and numbers, not a {type(leaf).__name__}: give it out_axes=None")
        if np.shape(leaf) != np.shape(leaves[0]):
            raise ShapeError(f"vmap stacks results of one shape, not {np.shape(leaves[0])} and {np.shape(leaf)}")
    # A Python number takes the dtype of the arrays, as it does in the graph.
    arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray | np.generic)]
    batch = np.array(leaves, np.result_type(*leaves) if arrays else None)[:size]
    return np.moveaxis(batch, 0, normal_axis(axis, batch.ndim, "out_axes")).copy()


def _is_same(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and bool(np.all((a == b) | ((a != a) & (b != b))))
