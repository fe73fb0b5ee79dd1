"""Converts between symbolic values and real pytrees with traced leaves, for code that is traced by running it."""

import types
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ... import tree
from ...tensor import Tensor
from ...tracing import Array, Traced
from ..exceptions import refuse
from ..objects import attributes, iterators
from ..values import Function, Instance, Method, Model, Partial, Symbolic, is_a
from . import constants
from .guards import ExternalValue

if TYPE_CHECKING:
    from ..context import Context


_PASSED_THROUGH = (Function, Instance, Method, Partial)


class TreeConverter(constants.Converter):
    """Also converts registered pytree nodes, by flattening them on one side and unflattening them on the other."""

    def __init__(self, cx: "Context") -> None:
        super().__init__(cx, lambda traced: traced)

    def real(self, value: Symbolic, depth: int = 0) -> Any:
        cx, value = self.cx, self.cx.force(value)
        if not is_a(value, Instance):
            return super().real(value, depth)
        node = tree.NODES.get(value.cls)
        if value.cls is tree.TreeSpec or (node is not None and node.is_constant):
            return self._constant(value)
        if node is not None:
            children, context = iterators.drain(cx, cx.call(ExternalValue.constant(node.flatten, "flatten"), value))
            real_children = [self.real(child, depth + 1) for child in iterators.drain(cx, children)]
            made = node.unflatten(real_children, self._real_context(context))
        elif value.cls is Tensor:
            made = Tensor(self.real(attributes.load(cx, value, "data")))
        else:
            refuse(f"passing a {value.cls.__name__}, which is not registered as a pytree, to code that is run")
        self.models[id(made)] = made, value
        return made

    def _real_context(self, value: Symbolic) -> object:
        """A node's context may hold external functions and objects, which pass through unchanged."""
        value = self.cx.force(value)
        if type(value) is tuple:
            return tuple(map(self._real_context, value))
        if is_a(value, Model) and is_a(value, _PASSED_THROUGH) and value.source and value.cls not in tree.NODES:
            self.cx.guards.same(value.source)
            return value.source.value
        return self.real(value)

    def _context(self, real: object) -> Symbolic:
        if type(real) is tuple:
            return tuple(map(self._context, real))
        is_data = is_a(real, (Traced, tuple, list, dict, set, slice, *tree.NODES)) or constants.is_constant(real)
        return self.value(real) if is_data else ExternalValue.constant(real, type(real).__name__)

    def _constant(self, value: Instance) -> object:
        if value.source is not None:
            self.cx.guards.check(value.source, f" == {self.cx.guards.constant(value.source.value)}", "is equal")
            return value.source.value
        made: object = object.__new__(value.cls)
        for descriptor, field in value.fields.items():
            cast(types.MemberDescriptorType, descriptor).__set__(made, constants.constant(self.cx, field))
        if value.attributes is not None:
            vars(made).update(constants.constant(self.cx, value.attributes))
        return made

    def value(self, real: Any) -> Any:
        cx, node = self.cx, tree.NODES.get(type(real))
        if id(real) in self.models:
            return self.models[id(real)][1]
        if type(real) is np.ndarray:
            return cx.trace(self.lifted(real).copy, "K")
        if type(real) is Tensor:
            return cx.call(Tensor, self.value(real.data))
        if type(real) is tree.TreeSpec or (node is not None and node.is_constant):
            return ExternalValue.constant(real, type(real).__name__)
        if node is None:
            return super().value(real)
        children, context = node.flatten(real)
        return cx.call(
            ExternalValue.constant(node.unflatten, "unflatten"), self.value(list(children)), self._context(context)
        )

    def lifted(self, array: np.ndarray) -> Array:
        """Make a graph input of a real array that the running code found. It outlives this call, so it is read-only."""
        traced = self.cx.force_as(Array, ExternalValue.constant(array, "an array"))
        return traced.broadcast_to(traced.extents)
