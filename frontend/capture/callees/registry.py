"""The functions that capture handles specially instead of inlining. A handler takes the context, then the arguments.

`import stepwell` loads this module, so it imports the rest of capture only when it needs to.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..context import Context
    from ..values import Symbolic

Handler = Callable[..., Any]

# By id, since hashing an unknown callable could run user code. The callables are never freed.
HANDLERS: dict[int, Handler] = {}


def handles(*functions: object) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(map(id, functions), handler))
        return handler

    return register


def run(
    cx: "Context",
    function: Callable[..., object],
    handler: Handler,
    args: "Sequence[Symbolic]",
    kwargs: "Mapping[str, Symbolic]",
) -> "Symbolic":
    try:
        return handler(cx, *args, **kwargs)
    except TypeError:
        try:
            inspect.signature(handler).bind(cx, *args, **kwargs)
        except TypeError:
            from ..exceptions import refuse

            refuse(f"a call of {function.__name__} with these arguments")
        raise


def inlined(polyfill: Callable[..., object]) -> Handler:
    return lambda cx, /, *args, **kwargs: cx.apply(polyfill, args, kwargs)
