"""Traces a function by running it on traced values. The ops that it records become one `sw.flat_apply`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ... import tree
from ...tracing.finished import outlining
from ...tracing.traced import Dispatch, map_leaves
from ..boundary.guards import ExternalValue
from ..boundary.pytrees import TreeConverter
from ..exceptions import refuse
from ..values import Symbolic
from .nonstrict_scope import NonstrictScope
from .registry import handles

if TYPE_CHECKING:
    from ..context import Context


class Runner(NonstrictScope):
    @contextlib.contextmanager
    def lifting_arrays(self) -> Iterator[None]:
        """Inside this block, a real array that is combined with a traced one becomes a graph input.

        Patching `Dispatch` is safe because only one capture runs at a time.
        """
        plain = Dispatch.call

        def call(function: Symbolic, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
            lift = functools.partial(map_leaves, lambda leaf: self.lifted(leaf) if type(leaf) is np.ndarray else leaf)
            return plain(function, lift(tuple(args)), lift(dict(kwargs)))

        Dispatch.call = call
        try:
            yield
        finally:
            Dispatch.call = plain

    def run(self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> Symbolic:
        with self.lifting_arrays(), outlining.marked_as_call(getattr(function, "__name__", "")):
            result = self.cx.trace(lambda: function(*args, **kwargs))
        self.cx.work += 1
        self.write_back()
        return self.value(result)


def call(cx: "Context", function: Symbolic, args: Sequence[Symbolic], kwargs: Mapping[str, Symbolic]) -> Symbolic:
    runner = Runner(cx)
    real_kwargs = {name: runner.to_real(value) for name, value in kwargs.items()}
    return runner.run(runner.to_real(function), runner.to_real(tuple(args)), real_kwargs)


@handles(tree.flat_apply)
def _flat_apply(cx: "Context", func_spec: Symbolic, in_spec: Symbolic, /, *flat_args: Symbolic) -> Symbolic:
    runner = Runner(cx)
    function = cx.trace(tree.function_in, runner.real(func_spec))
    args, kwargs = cx.trace(tree.unflatten, [runner.real(arg) for arg in flat_args], runner.real(in_spec))
    return runner.run(runner.to_real(ExternalValue.constant(function, "the applied function")), args, kwargs)


@handles(tree.flatten, tree.to_graphable)
def _flatten(cx: "Context", value: Symbolic, /) -> Symbolic:
    converter = TreeConverter(cx)
    return converter.value(tree.flatten(converter.real(value)))


@handles(tree.unflatten)
def _unflatten(cx: "Context", leaves: Symbolic, spec: Symbolic) -> Symbolic:
    converter = TreeConverter(cx)
    return converter.value(cx.trace(tree.unflatten, converter.real(leaves), converter.real(spec)))


@handles(tree.func_to_graphable)
def _func_to_graphable(cx: "Context", function: Symbolic) -> Symbolic:
    if (source := cx.source_of(function)) is None:
        refuse("func_to_graphable of a function that is created during capture")
    cx.guards.same(source)
    return TreeConverter(cx).value(cx.trace(tree.func_to_graphable, source.value))
