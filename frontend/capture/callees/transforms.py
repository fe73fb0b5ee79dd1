"""Support for capturing inside a transform, and handlers for queries about active transforms and dispatch keys."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from mlir import ir

from ... import transform_stack
from ...dispatch import KeySet
from ...tracing import Site
from ...tracing.recorder import Scope
from ...transform_stack import Transform
from ..boundary import constants
from ..frame import is_library
from ..values import Function, Symbolic, is_a
from .registry import Handler, handles

if TYPE_CHECKING:
    from ..context import Context


@contextlib.contextmanager
def transforming(cx: "Context", kind: str, begin: Callable[[int], ir.Operation]) -> Iterator[Transform]:
    """Ops recorded in this block are inside a transform. `begin(level)` records the op that marks its start.

    If the block writes to an older array, that array becomes a buffer before the marker, so the pass sees every write.
    """
    graph, outer = cx.graph, cx.graph.scope
    with transform_stack.inside(kind) as transform:
        graph.keys |= KeySet(kind.capitalize())
        outer.resolved.open_op = begin(transform.level)
        scope = Scope(outer.resolved.block, outer)
        try:
            with graph.inside(scope):
                yield transform
        finally:
            outer.resolved.open_op, scope.dissolved = None, True


def definition_site(cx: "Context", function: Symbolic) -> Site:
    """Where the user defined a transformed function. For any other callable, the current site."""
    function = cx.force(function)
    if not is_a(function, Function) or is_library(code := function.code):
        return cx.graph.site
    return Site(code.co_filename, code.co_firstlineno, code.co_name)


@handles(transform_stack.active)
def _active(cx: "Context") -> tuple[Transform, ...]:
    name = cx.guards.constant
    cx.guards.require(
        f"{name(transform_stack.active)}() == {name(cx.outer_transforms)}", "the same transforms are active"
    )
    return transform_stack.active()


def _folded(function: Callable[..., object]) -> Handler:
    return lambda cx, *args, **kwargs: constants.fold(cx, function, args, kwargs)


for _function in (KeySet, KeySet.has, KeySet.highest, KeySet.__or__, KeySet.__and__, KeySet.__sub__, KeySet.__bool__):
    handles(_function)(_folded(_function))
