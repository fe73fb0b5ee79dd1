"""`custom_vjp` and `checkpoint`."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..capture.callees.registry import handles
from .gradients import Function, require_callable
from .leaves import map_arrays, with_data

if TYPE_CHECKING:
    from ..capture.context import Context


class custom_vjp:
    """A function whose derivative in reverse mode is given by `defvjp`. `nondiff_argnums` are arguments without one."""

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        require_callable(fun)
        _named_like(fun, self)
        self.fun, self.nondiff_argnums = fun, tuple(sorted(nondiff_argnums))
        self.fwd: Function | None = None
        self.bwd: Function | None = None

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` returns `(result, residuals)`. `bwd(*nondiff_args, residuals, cotangent)` returns a tuple with
        the cotangent of each other argument, or None for zeros.
        """
        self.fwd, self.bwd = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call_with_rule(self, args, kwargs)


def checkpoint(fun: Function, *, static_argnums: int | Sequence[int] = ()) -> Function:
    """`fun`, of which a gradient saves only what it reads. The backward sweep computes the rest again.

    It gets its own copy of each array in its positional arguments, and its results are copies. `static_argnums` is not
    needed, since any argument may steer control flow.
    """
    require_callable(fun)

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return _call_checkpointed(fun, args, kwargs)

    _named_like(fun, checkpointed)
    return checkpointed


def _named_like(fun: Function, wrapper: Callable[..., Any]) -> None:
    functools.update_wrapper(wrapper, fun, updated=())


def _call_with_rule(custom: custom_vjp, args: Any, kwargs: Any) -> Any:
    return custom.fun(*args, **kwargs)


def _call_checkpointed(fun: Function, args: Any, kwargs: Any) -> Any:
    return _copy(fun(*_copy(args), **kwargs))


def _copy(values: Any) -> Any:
    return map_arrays(lambda x: np.copy(x) if isinstance(x, np.ndarray) else x, values, with_data)


handles(_named_like)(lambda cx, fun, wrapper: None)


@handles(_call_with_rule)
def _capture_with_rule(cx: "Context", custom: Any, args: Any, kwargs: Any) -> Any:
    from .rule_markers import trace_custom

    return trace_custom(cx, cx.force(custom), cx.force(args), cx.force(kwargs).entries(cx))


@handles(_call_checkpointed)
def _capture_checkpointed(cx: "Context", fun: Any, args: Any, kwargs: Any) -> Any:
    from .rule_markers import trace_checkpoint

    return trace_checkpoint(cx, fun, cx.force(args), cx.force(kwargs).entries(cx))
