"""`teach`: what to compile in place of a function that capture cannot read, and what its derivative is."""

import inspect
import types

from .api import reset
from .capture.callees.lessons import LESSONS, Function, Lesson
from .controls import require_callable

_STARRED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def teach(function: Function, implementation: Function | None = None, *, gradient: Function | None = None) -> None:
    """Compile each call of `function` as a call of `implementation`, which must compute the same.

    `gradient` takes the same arguments, and returns the partial derivatives by each of its parameters: a tuple, or
    just one for one parameter, with None for none. It serves functions that are elementwise or that reduce.
    With neither, `function` is compiled as if it had never been taught. All compiled code is forgotten, as by `reset`.
    """
    lesson = Lesson(require_callable(function, "teach"), implementation, gradient)
    for part in (part for part in (implementation, gradient) if part is not None):
        inspect.signature(require_callable(part, "teach"))
    if gradient is not None and any(each.kind in _STARRED for each in inspect.signature(gradient).parameters.values()):
        raise TypeError("a gradient must name each of its parameters, without *args or **kwargs")
    if isinstance(function, types.BuiltinMethodType) and not isinstance(function.__self__, types.ModuleType | None):
        raise TypeError(f"the builtin method {function.__qualname__} cannot be taught: teach a function that calls it")
    key = (id(function.__func__), id(function.__self__)) if type(function) is types.MethodType else (id(function),)
    if implementation is None and gradient is None:
        LESSONS.pop(key, None)
    else:
        LESSONS[key] = lesson
    reset()
