"""Traces a function by running it on traced values. What it does becomes one `sw.flat_apply`.

It runs as a copy whose closure and globals have been looked at: arrays there are inputs, and the rest is guarded.
"""

import contextlib
import functools
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import numpy_ops, tree
from ..bytecodes.program import program_of
from ..controls import DISABLED_CODE, NONSTRICT_CODE
from ..tracing import UNBOUND, Traced, nested
from ..tracing.traced import Dispatch, map_leaves
from .frame import is_library
from .guards import Outside
from .pytrees import TreeConverter
from .signals import refuse
from .values import Cell, Dict, Function, Instance, List, Method, Model, is_a

if TYPE_CHECKING:
    from .context import Context


class _TracedModule:
    """NumPy, with functions that give traced arrays even of constants, so that `np.zeros(3)` can be written to."""

    def __init__(self, module: types.ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__module, name)
        if is_a(found, types.ModuleType):
            return _TracedModule(found)
        if is_a(found, (type, np.ufunc)) or not numpy_ops.handles(found):
            return found
        return lambda *args, **kwargs: Dispatch.call(found, args, kwargs) if _is_flat(args) else found(*args, **kwargs)


def _is_flat(args: Sequence[Any]) -> bool:
    """Whether no argument has an `__array_function__` of its own to call."""
    return all(is_a(leaf, (Traced, np.ndarray)) or not hasattr(leaf, "__array_function__") for leaf in _leaves(args))


def _leaves(value: Any) -> list[Any]:
    return tree.flatten(value)[0]


def _code_operations(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    yield from _own_operations(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _code_operations(inner)


class _Runner(TreeConverter):
    def __init__(self, cx: "Context") -> None:
        super().__init__(cx)
        self.copies: dict[int, Any] = {}

    def real(self, value: Any, depth: int = 0) -> Any:
        value = self.cx.force(value)
        if type(value) is Method and is_a(self.cx.force(value.function), Function):
            return types.MethodType(self.real(value.function), self.surrounding(value.receiver))
        return self._function(value) if type(value) is Function else super().real(value, depth)

    def _function(self, function: Function) -> Any:
        cx, code = self.cx, function.code
        if code in (NONSTRICT_CODE, DISABLED_CODE):
            return self.real(cx.force(function.cells(cx)[0]).get(cx, Cell.CONTENTS))
        if function.real is not None and is_library(code):
            cx.guards.same(function.real)
            return function.real.value
        identity = id(function.real.value if function.real else function)
        if identity not in self.copies:
            assert function.globals.source is not None
            operations = list(_code_operations(code))
            if any(name in ("store_global", "delete_global") for name, _ in operations):
                refuse("assigning to a global in a function that is traced by running it")
            names, cells = dict(function.globals.source.value), tuple(types.CellType() for _ in code.co_freevars)
            stored = {program_of(code).names[slot] for name, slot in _own_operations(code) if name == "store_cell"}
            if function.real is not None:
                # A variable that it assigns is its own business, as its other side effects are.
                own = zip(code.co_freevars, function.real.value.__closure__ or (), cells, strict=True)
                cells = tuple(real if name in stored else new for name, real, new in own)
            copy = self.copies[identity] = types.FunctionType(code, names, None, None, cells)
            copy.__defaults__ = tuple(map(self.surrounding, function.part(cx, "defaults") or ()))
            if (keywords := function.part(cx, "kwdefaults")) is not None:
                copy.__kwdefaults__ = {name: self.surrounding(value) for name, value in keywords.entries(cx).items()}
            for name, cell, source in zip(code.co_freevars, cells, function.cells(cx), strict=True):
                if name not in stored and (found := cx.force(source).get(cx, Cell.CONTENTS)) is not UNBOUND:
                    cell.cell_contents = self.surrounding(found)
            for name in dict.fromkeys(argument for kind, argument in operations if kind == "load_global"):
                if (found := function.globals.get(cx, name)) is not UNBOUND:
                    names[name] = self.surrounding(found)
        return self.copies[identity]

    def surrounding(self, value: Any) -> Any:
        """Something that the function reads besides its arguments."""
        value = self.cx.force(value)
        if is_a(value, types.ModuleType) and value.__name__.partition(".")[0] == "numpy":
            return _TracedModule(value)
        if is_a(value, (Instance, List, Dict)) and value.source is not None and not value.fields:
            real = value.source.value
            if type(real) not in tree.NODES and not any(
                is_a(leaf, (np.ndarray, tree.Tensor)) for leaf in _leaves(real)
            ):
                self.cx.guards.same(value.source)
                return real
        if (
            is_a(value, Model)
            and not is_a(value, (Instance, List, Dict, Function, Method))
            and value.source is not None
        ):
            self.cx.guards.same(value.source)
            return value.source.value
        return self.real(value)

    @contextlib.contextmanager
    def lifting_arrays(self) -> Iterator[None]:
        """Meanwhile, a real array that meets a traced one becomes an input. Only one capture runs at a time."""
        plain = Dispatch.call

        def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
            lift = functools.partial(map_leaves, lambda leaf: self.lifted(leaf) if type(leaf) is np.ndarray else leaf)
            return plain(function, lift(tuple(args)), lift(dict(kwargs)))

        Dispatch.call = call
        try:
            yield
        finally:
            Dispatch.call = plain

    def run(self, function: Any, args: Any, kwargs: Any) -> Any:
        with self.lifting_arrays(), nested.marked_as_call(getattr(function, "__name__", "")):
            result = self.cx.trace(lambda: function(*args, **kwargs))
        self.cx.work += 1
        return self.value(result)


def _own_operations(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    return (operation for step in program_of(code).instructions for operation in step.operations)


def call(cx: "Context", function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    runner = _Runner(cx)
    real_args, real_kwargs = [runner.real(arg) for arg in args], {k: runner.real(v) for k, v in kwargs.items()}
    before = tree.flatten((real_args, real_kwargs))
    result = runner.run(runner.surrounding(function), real_args, real_kwargs)
    _require_unchanged(before, tree.flatten((real_args, real_kwargs)))
    return result


def _require_unchanged(before: tuple[list[Any], Any], after: tuple[list[Any], Any]) -> None:
    # The function was given copies of the containers.
    if before[1] != after[1] or any(old is not new for old, new in zip(before[0], after[0], strict=True)):
        refuse("changing a container that is an argument of a function that is traced by running it")


def flat_apply(cx: "Context", func_spec: Any, in_spec: Any, *flat_args: Any) -> Any:
    runner = _Runner(cx)
    function = cx.trace(tree.function_in, runner.real(func_spec))
    args, kwargs = cx.trace(tree.unflatten, [runner.real(arg) for arg in flat_args], runner.real(in_spec))
    return runner.run(runner.surrounding(Outside.constant(function, "the applied function")), args, kwargs)


def flatten(cx: "Context", value: Any) -> Any:
    converter = TreeConverter(cx)
    return converter.value(tree.flatten(converter.real(value)))


def unflatten(cx: "Context", leaves: Any, spec: Any) -> Any:
    converter = TreeConverter(cx)
    return converter.value(cx.trace(tree.unflatten, converter.real(leaves), converter.real(spec)))


def func_to_graphable(cx: "Context", function: Any) -> Any:
    if (source := cx.source_of(function)) is None:
        refuse("func_to_graphable of a function that is made during capture")
    cx.guards.same(source)
    return TreeConverter(cx).value(cx.trace(tree.func_to_graphable, source.value))
