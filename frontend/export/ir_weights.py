"""Turns the large constants of imported IR into a program's weights, computed and laid out once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from ...dialects import ArrayType, build, decode
from ...dialects.types import is_bfloat16
from ...passes import emit
from ...passes.folding import EXACT_IN_NUMPY, splat_scalar
from ...passes.nests.matmul_tiles import MIN_PACKED_COLUMNS, register_tile
from ...passes.sw.terms import Term, apply
from ...passes.target import Target
from ...passes.walk import body_of, is_tensor, nested_ops, set_signature, users

_MAX_INLINE_ELEMENTS = 1


def _cast(x: np.ndarray, dtype: np.dtype) -> Any:
    """Narrow weights stay narrow."""
    is_kept = x.ndim and dtype.itemsize > x.dtype.itemsize
    return None if is_kept or is_bfloat16(dtype) else EXACT_IN_NUMPY["sw.cast"](x, dtype)


_EVALUATORS: dict[str, Callable[..., Any]] = {
    **{name: function for name, function in EXACT_IN_NUMPY.items() if name != "sw.bitcast"},
    "sw.constant": lambda value: value,
    "sw.cast": _cast,
    "sw.select": np.where,
    "sw.reshape": lambda x, shape: x.reshape(shape),
    "sw.transpose": lambda x, permutation: x.transpose(permutation),
    "sw.reduce": lambda x, kind, axes: x.all(axes) if kind == "and" and x.dtype == bool else None,
}


def lift_weights(function: ir.Operation, target: Target | None) -> dict[str, np.ndarray]:
    """Appends an argument for each weight, and returns their arrays. With a `target`, matmuls get packed weights."""
    known, weights, block = _evaluated(function), dict[str, np.ndarray](), body_of(function)
    for value, array in known.items():
        readers = [user for user in users(value) if not any(result in known for result in user.results)]
        if not readers or value.owner.name == "sw.constant" and array.size <= _MAX_INLINE_ELEMENTS:  # noqa: RUF021
            continue
        with ir.InsertionPoint(value.owner), value.location:
            if array.size <= _MAX_INLINE_ELEMENTS:
                value.replace_all_uses_with(build("constant", value=array))
                continue
            is_packed = target and _can_pack(array) and all(_is_right_operand(value, each) for each in readers)
            stored = _panels(array, target) if target and is_packed else array
            weights[f"weight{len(weights)}"] = np.ascontiguousarray(stored)
            argument = block.add_argument(ArrayType(stored.shape, stored.dtype).to_mlir(), value.location)
            value.replace_all_uses_with(_unpacked(Term.of(argument), array.shape).value if is_packed else argument)
    set_signature(function, block.arguments.types, function.attributes["function_type"].value.results)
    if "arg_attrs" in function.attributes:
        function.attributes["arg_attrs"] = emit.attribute(
            [*function.attributes["arg_attrs"], *[ir.DictAttr.get()] * len(weights)]
        )
    return weights


def _evaluated(function: ir.Operation) -> dict[ir.Value, np.ndarray]:
    """The values that depend only on constants. A broadcast is left to the kernel that reads it."""
    known: dict[ir.Value, np.ndarray] = {}
    for op in nested_ops(function):
        if op.name in _EVALUATORS and (not is_tensor(op.result) or op.result.type.has_static_shape):
            operands, params = decode(op)
            sources = [
                splat_scalar(each) or each if op.name in (*EXACT_IN_NUMPY, "sw.select") else each for each in operands
            ]
            if all(source in known for source in sources):
                with np.errstate(all="ignore"):
                    result = _EVALUATORS[op.name](*(known[source] for source in sources), **params)
                if result is not None and list(np.shape(result)) == list(getattr(op.result.type, "shape", ())):
                    known[op.result] = np.asarray(result)
    return known


def _can_pack(array: np.ndarray) -> bool:
    return array.ndim == 2 and array.dtype in (np.float32, np.float64) and array.shape[1] >= MIN_PACKED_COLUMNS


def _is_right_operand(value: ir.Value, user: ir.Operation) -> bool:
    if user.name == "sw.broadcast":
        return all(_is_right_operand(user.result, each) for each in users(user.result))
    # A single row is not tiled: it is a dot product with each column.
    return user.name == "sw.matmul" and user.operands[0] != value and user.result.type.shape[-2] != 1


def _panels(matrix: np.ndarray, target: Target) -> np.ndarray:
    """(panel, row, column in the panel), as `sw-pack` would lay it out in every call."""
    width = register_tile(8 * matrix.itemsize, matrix.shape[1], target).columns
    return np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % width))).reshape(len(matrix), -1, width).swapaxes(0, 1)


def _unpacked(panels: Term, shape: tuple[int, ...]) -> Term:
    matrix = panels.transpose([1, 0, 2]).reshape([shape[0], panels.shape[0] * panels.shape[2]])
    return apply("slice", matrix, shape=shape, starts=(0, 0), steps=(1, 1))
