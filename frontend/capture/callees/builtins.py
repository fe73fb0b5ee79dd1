"""Handlers for the operators, and for the builtins that create, search and reduce containers."""

import copy
import functools
import math
import operator
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ...controls import graph_break
from ...tracing import Array, Number
from .. import calls
from ..boundary import constants
from ..boundary.set_recipes import Recipe
from ..exceptions import Opaque, refuse
from ..objects import construction, containers, iterators, operators
from ..stored import policy
from ..values import Dict, QuietErrors, Set, Symbolic, is_a, is_atom
from . import device_arrays, polyfills, reductions
from .registry import HANDLERS, Handler, handles, inlined

if TYPE_CHECKING:
    from ..context import Context


def _register_operators() -> None:
    def binary(name: str) -> Handler:
        return lambda cx, a, b, /: operators.binary(cx, name, a, b)

    def unary(function: Callable[..., object]) -> Handler:
        return lambda cx, value, /: operators.unary(cx, function, value)

    arithmetic = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
    in_place = [*arithmetic, "lshift", "rshift", "and", "or", "xor"]
    for name in (*in_place, *(f"i{name}" for name in in_place), "eq", "ne", "lt", "le", "gt", "ge"):
        handles(getattr(operator, f"__{name}__"))(binary(name))
    for function in (operator.neg, operator.pos, operator.invert, operator.abs):
        handles(function)(unary(function))


_register_operators()
HANDLERS.update({id(function): handler for function, handler in device_arrays.HANDLED.items()})
handles(operator.truth, bool)(lambda cx, value=False, /: operators.truth(cx, value))
handles(operator.not_)(lambda cx, value, /: operators.negate(cx, value))
handles(operator.is_)(lambda cx, a, b, /: operators.identical(cx, a, b))
handles(operator.is_not)(lambda cx, a, b, /: operators.negate(cx, operators.identical(cx, a, b)))
handles(operator.getitem)(lambda cx, value, index, /: containers.get_item(cx, value, index))
handles(operator.setitem)(lambda cx, value, index, new, /: containers.set_item(cx, value, index, new))
handles(operator.delitem)(lambda cx, value, index, /: containers.delete_item(cx, value, index))
handles(operator.contains)(lambda cx, value, item, /: containers.contains(cx, value, item))
handles(len)(lambda cx, value, /: containers.length(cx, value))
handles(list)(lambda cx, items=(), /: policy.created(cx, list, items, lambda: cx.new_list(iterators.drain(cx, items))))
handles(slice)(lambda cx, first, *rest: slice(first, *rest[:2]) if len(rest) < 3 else cx.throw(TypeError))
handles(typing.cast)(lambda cx, typ, val: val)
handles(object.__new__)(lambda cx, cls, /: construction.new_object(cx, cx.force(cls)))
handles(tuple.__new__)(lambda cx, cls, items=(), /: construction.new_tuple(cx, cx.force(cls), items))
handles(object.__init__)(lambda cx, value, /: None)
handles(functools.reduce)(inlined(polyfills.reduce))
handles(sum)(lambda cx, items, /, start=0: reductions.total(cx, items, start))
handles(math.prod)(lambda cx, items, /, *, start=1: reductions.product(cx, items, start))
handles(any)(lambda cx, items, /: reductions.quantify(cx, items, True))
handles(all)(lambda cx, items, /: reductions.quantify(cx, items, False))
handles(min)(lambda cx, first, /, *rest, **options: reductions.extreme(cx, min, (first, *rest), options))
handles(max)(lambda cx, first, /, *rest, **options: reductions.extreme(cx, max, (first, *rest), options))
handles(polyfills.same_item)(lambda cx, a, b: containers.same_item(cx, a, b))
handles(polyfills.raise_without_message)(lambda cx, cls: cx.throw(cx.force(cls)))
handles(polyfills.refused)(lambda cx, what: refuse(cx.force(what)))
handles(polyfills.sorted_positions)(lambda cx, *args: constants.fold(cx, polyfills.sorted_positions, args))


@handles(graph_break)
def _graph_break(cx: "Context") -> None:
    raise Opaque("graph_break() was called")


@handles(copy.deepcopy)
def _deepcopy(cx: "Context", x: Symbolic) -> Symbolic:
    if type(x := cx.force(x)) is Array and not x.is_scalar:
        return calls.traced_method(cx, x, "copy", ["K"], {})
    return x if is_atom(x) or type(x) in (Array, Number) else refuse("a deep copy of anything but an array or a number")


@handles(sorted)
def _sorted(cx: "Context", items: Symbolic, /, **options: Symbolic) -> Symbolic:
    return policy.sorted_copy(cx, cx.force(items), options) or cx.apply(polyfills.sort, [items], options)


@handles(tuple)
def _tuple(cx: "Context", items: Symbolic = (), /) -> Symbolic:
    return items if type(items := cx.force(items)) is tuple else tuple(iterators.drain(cx, items))


@handles(set)
def _set(cx: "Context", items: Symbolic = (), /) -> Symbolic:
    def ordinary() -> Set:
        made = cx.new(Set(set, set(), Recipe()))
        containers.method(cx, made, "update", [items], {})
        return made

    return policy.created(cx, set, items, ordinary)


@handles(frozenset)
def _frozenset(cx: "Context", items: Symbolic = (), /) -> Symbolic:
    is_lazy = is_a(cx.force(items), iterators.Iterator)
    return constants.fold(cx, frozenset, [tuple(iterators.drain(cx, items)) if is_lazy else items])


@handles(dict)
def _dict(cx: "Context", /, *args: Symbolic, **entries: Symbolic) -> Dict:
    made = cx.new_dict({})
    containers.method(cx, made, "update", args, entries)
    return made


@handles(np.errstate)
def _errstate(cx: "Context", /, **modes: Symbolic) -> QuietErrors:
    known = {kind: constants.constant(cx, mode) for kind, mode in modes.items()}
    if not {"all", "divide", "over", "under", "invalid"}.issuperset(known) or not {*known.values()} <= {
        "ignore",
        "warn",
    }:
        refuse("an np.errstate that does more than warn")
    return cx.new(QuietErrors(np.errstate, known))
