"""How a call of a solver or a decomposition is traced: compiled, or as a call of LAPACK, with a formula for `grad`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ....passes.analysis.polynomial import Size
from ....runtime.cuda.abi import CPU
from ...tracing import Array, Unsupported, checks, layout, sizes
from ...tracing.host.callbacks import call_back, members
from ...tracing.recorder import current
from ...tracing.value import Value
from ..conversion import as_array
from ..fallbacks import sample_result
from ..orders import order_of
from ..ufunc.kernels import is_differentiated, stop_gradient, with_derivative_of
from .working_matrix import DOUBLE, MAX_UNBLOCKED_ROWS, is_small

Shapes: TypeAlias = Sequence[Sequence[Size]]

# With more elements on the right-hand side, LAPACK's blocked substitution is faster.
_MAX_RIGHT_ELEMENTS = 2**14


@dataclass(frozen=True)
class Problem:
    """The `shapes` of a call's results, and optionally how to compute and how to differentiate them.

    `formula` takes the results in double precision, and gives an array or None for each. See `perturbation.py`.
    """

    shapes: Shapes
    compute: Callable[[], Sequence[Value]] | None = None
    formula: Callable[..., Sequence[Any]] | None = None


def _sample(array: Array) -> np.ndarray:
    batch = [1 if size == 1 else 2 for size in array.extents[:-2]]
    return np.broadcast_to(np.eye(2), (*batch, 2, 2)) if array.ndim > 1 else np.ones((2,) * array.ndim)


def is_quick(a: Array, *others: Array) -> bool:
    """Whether our solver for a square matrix is ahead of LAPACK's."""
    rows = a.extents[-1]
    is_narrow = all(b.ndim == 1 or sizes.at_least(_MAX_RIGHT_ELEMENTS, rows * b.extents[-1]) for b in others)
    return is_small(a) or (sizes.at_least(MAX_UNBLOCKED_ROWS, rows) and is_narrow)


def is_compiled(a: Array, *others: Array) -> bool:
    """Whether to compile the solver for a square matrix, where otherwise the graph would call LAPACK."""
    recorder = current()
    if recorder.device is not None or recorder.options.backend not in (None, CPU):
        return False
    return not (recorder.takes_fallbacks and recorder.can_hand_over) or is_quick(a, *others)


def require_square(a: Array) -> None:
    checks.require_equal(a.extents[-2], a.extents[-1], lambda: np.linalg.LinAlgError("the matrix must be square"))


def tracing(
    name: str, function: Callable[..., Any], describe: Callable[..., Problem], count: int = 1
) -> Callable[..., Any]:
    """The implementation of `function`, whose first `count` arguments are arrays. `describe` takes its arguments."""

    def trace(*args: Any, **kwargs: object) -> Any:
        operands, options = [*map(as_array, args[:count])], args[count:]
        if len(operands) < count or operands[0].ndim < 2 or not operands[-1].ndim:
            raise Unsupported(f"{name} needs a matrix as its first argument")
        sample = sample_result(function, (*operands, *options), kwargs, _sample)
        problem = original = describe(*operands, *options, **kwargs)
        compiles = problem.compute is not None and is_compiled(*operands)
        # A small solver is cheap to differentiate as it is.
        if has_formula := problem.formula and is_differentiated() and not (compiles and is_small(operands[0])):
            orders = [layout.order_by_strides(each.steps) for each in operands]
            operands = [
                Array.of(stop_gradient(x.read_value()), order) for x, order in zip(operands, orders, strict=True)
            ]
            problem = describe(*operands, *options, **kwargs)
        if compiles and problem.compute is not None:
            results = [*map(_like, members(sample), problem.compute())]
        else:
            results = [*members(call_back(name, function, (*operands, *options), kwargs, sample, problem.shapes))]
        if has_formula and original.formula is not None:
            formulas = original.formula(*map(_in_double_precision, results))
            results = [*map(_with_formula, results, formulas)]
        return getattr(sample, "_make", tuple)(results) if isinstance(sample, tuple) else results[0]

    return trace


def _like(sample: Any, value: Value) -> Array:
    return Array.result(value.cast(sample.dtype), order_of(np.asarray(sample)))


def _in_double_precision(x: Any) -> Any:
    return Array.of(x.read_value().cast(np.result_type(x.dtype, DOUBLE))) if isinstance(x, Array) else x


def _with_formula(result: Any, formula: Array | None) -> Any:
    if formula is None:
        return result
    value = with_derivative_of(
        result.read_value(), lambda: formula.broadcast_to(result.extents).read_value().cast(result.dtype)
    )
    return Array.result(value, layout.order_by_strides(result.steps))
