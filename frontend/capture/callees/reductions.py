"""`sum`, `any`, `all`, `min`, `max` and `math.prod`.

A generator expression is rewritten to accumulate where it would yield. Its loops can then be in the graph.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard

from ... import numpy_ops
from ...bytecodes.program import RETURNED, Program
from ...bytecodes.versions import Instruction, Operation
from ...tracing import Traced
from .. import interpreter
from ..boundary import constants
from ..control import appended_lists
from ..objects import containers, iterators, operators
from ..values import Symbolic, is_a, is_atom
from . import numba_calls, polyfills

if TYPE_CHECKING:
    from ..context import Context


def total(cx: "Context", items: Symbolic, start: Symbolic) -> Symbolic:
    return _accumulate(cx, sum, items, start, operator.add, polyfills.total)


def product(cx: "Context", items: Symbolic, start: Symbolic) -> Symbolic:
    return _accumulate(cx, math.prod, items, start, operator.mul, polyfills.product)


def _accumulate(
    cx: "Context",
    builtin: Callable[..., object],
    items: Symbolic,
    start: Symbolic,
    combine: Callable[..., object],
    polyfill: Callable[..., object],
) -> Symbolic:
    items, start = _loopable(cx, items), cx.force(start)
    if type(start) in (str, bytes):
        return constants.fold(cx, builtin, (items,), {"start": start})
    if _is_fresh_expression(items, cx):
        return _run_rewritten(cx, items, start, combine)
    listed = containers.sequence_items(cx, items) if containers.is_sequence(items) else [items]
    if all(is_atom(cx.force(value)) for value in (start, *listed)):
        return constants.fold(cx, builtin, (items,), {"start": start})
    return cx.call(polyfill, items, start=start)


def quantify(cx: "Context", items: Symbolic, stop_at: bool) -> Symbolic:
    """`any` stops at a true item, `all` at a false one."""
    if _is_fresh_expression(items := _loopable(cx, items), cx):
        return _run_rewritten(cx, items, not stop_at, stop_at)
    return cx.call(polyfills.any_true if stop_at else polyfills.all_true, items)


def extreme(
    cx: "Context", builtin: Callable[..., object], args: Sequence[Symbolic], options: Mapping[str, Symbolic]
) -> Symbolic:
    args = [_loopable(cx, args[0])] if len(args) == 1 and not options else [cx.force(arg) for arg in args]
    if cx.numba_depth:
        numba_calls.check_operands(cx, builtin.__name__, args)
    if len(args) > 1 and "default" in options:
        cx.throw(TypeError)
    if not options and len(args) > 1:
        if all(map(is_atom, args)):
            return constants.fold(cx, builtin, args)
        if all(is_atom(arg) or is_a(arg, Traced) for arg in args) and numpy_ops.handles(builtin):
            return operators.call_numpy_op(cx, builtin, args)
    if not options and len(args) == 1 and _is_fresh_expression(only := args[0], cx):
        best = _run_rewritten(cx, only, None, polyfills.smaller if builtin is min else polyfills.larger)
        return cx.call(polyfills.found, best)
    items = args[0] if len(args) == 1 else tuple(args)
    return cx.apply(polyfills.extreme, (operator.lt if builtin is min else operator.gt, items), options)


def _loopable(cx: "Context", items: Symbolic) -> Symbolic:
    return cx.call(polyfills.by_position, items) if appended_lists.has_numbers(items := cx.force(items)) else items


def _is_fresh_expression(value: Symbolic, cx: "Context") -> "TypeGuard[iterators.Generator]":
    if type(value) is not iterators.Generator or value.is_started or cx.predates_region(value):
        return False
    return value.frame.program.code.co_name == "<genexpr>"


def _run_rewritten(
    cx: "Context", generator: "iterators.Generator", start: Symbolic, combine: Callable[..., object] | bool
) -> Symbolic:
    frame = generator.frame
    iterators.use(generator)
    iterators.spend(generator)
    frame.program = _rewritten(frame.program, combine)
    frame.variables[frame.program.result_slot + 1] = start
    interpreter.run_frame(cx, frame)
    assert frame.place == RETURNED
    return frame.result


@functools.lru_cache(maxsize=256)
def _rewritten(program: Program, combine: Callable[..., object] | bool) -> Program:
    """`program`, with each `yield` replaced by an update of an accumulator.

    `combine` is a function of the accumulator and an item or, for `any` and `all`, the truth value that ends the
    search.
    """
    accumulator, end = program.result_slot + 1, len(program.source)

    def rewrite(step: Instruction) -> Instruction:
        operations: list[Operation] = []
        for operation in step.operations:
            if operation[0] == "return":
                operations += [("pop", None), ("load", accumulator), operation]
            elif operation[0] != "yield":
                operations.append(operation)
            elif type(combine) is bool:
                return replace(step, operations=(("copy", 1), ("jump_if", (combine, False))), target=end)
            else:
                operations += [("load", accumulator), ("apply", (combine, (1, 0))), ("store", accumulator)]
                operations.append(("constant", None))
        return replace(step, operations=tuple(operations))

    found = replace(program.source[0], operations=(("constant", combine), ("return", None)))
    return Program(program.code, [*map(rewrite, program.source), found])
