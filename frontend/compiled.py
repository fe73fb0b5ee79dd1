"""What `compile` and the transforms return. Neither is a Python function, since pickle saves those only by name."""

import collections
import copy
import functools
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeAlias

if TYPE_CHECKING:
    from ..passes.base import Pass

# `compile`, with its options.
Compiler: TypeAlias = "functools.partial[Any]"

# Forwarded to the plain function, so that `inspect` treats the wrapper as a function.
_FORWARDED_ATTRIBUTES = frozenset(
    ("__name__", "__qualname__", "__code__", "__defaults__", "__kwdefaults__", "__annotations__")
)
_TWIN = "._twin"
# A worker process unpickles its function for every task. Reusing recent ones avoids capturing it each time.
_unpickled: "collections.deque[CompiledFunction]" = collections.deque(maxlen=64)


class FunctionLike:
    """A callable object that behaves like the function `_plain`."""

    # `__call__` is a slot, not a method, so that a call adds no Python frame.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_plain", "_twin")

    def __init__(self, entry: Callable[..., Any], plain: FunctionType) -> None:
        self.__call__, self._plain = entry, plain
        # A copy of the plain function, named `<name>._twin`. Pickle can find it by that name even when a decorator has
        # rebound `<name>` to this wrapper.
        self._twin = copy_of(plain)
        self._twin.__qualname__ += _TWIN

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED_ATTRIBUTES:
            raise AttributeError(f"this function has no attribute {name!r}")
        return getattr(self._plain, name)

    def __copy__(self) -> Self:
        return self

    def _is_saved_by_name(self, protocol: SupportsIndex) -> bool:
        """From protocol 4 on, a function of a script or a notebook is not, so that cloudpickle can save its code."""
        return _found_by_name(self) and (self.__module__ != "__main__" or int(protocol) < 4)


class TransformedFunction(FunctionLike):
    """The result of `grad` or `vmap`. It pickles as `recipe`: the function and the arguments that made it."""

    __slots__ = ("_recipe",)

    def __init__(self, plain: FunctionType, recipe: tuple[Any, ...]) -> None:
        super().__init__(plain, plain)
        self._recipe = recipe
        functools.update_wrapper(self, plain)
        vars(self).update(vars(plain))

    def __repr__(self) -> str:
        return repr(self._plain)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self._is_saved_by_name(protocol):
            return self.__qualname__
        return (_owner_of, (self._twin,)) if _found_by_name(self) else self._recipe


class CompiledFunction(FunctionLike):
    """The result of `compile`. It pickles as the original callable and the options, without native code."""

    __slots__ = ("_compiler", "_target")

    def __init__(self, entry: Callable[..., Any], plain: FunctionType, target: Any, compiler: Compiler) -> None:
        super().__init__(entry, plain)
        self._target, self._compiler = target, compiler

    def __repr__(self) -> str:
        return f"<compiled function {self.__qualname__} at {id(self):#x}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "CompiledFunction":
        """A function is never copied, but a bound method must be rebound to the copy of its object."""
        if type(self._target) in (FunctionType, CompiledFunction, TransformedFunction):
            return self
        made = memo[id(self)] = object.__new__(CompiledFunction)
        made.__setstate__((copy.deepcopy(self._target, memo), self._compiler))
        return made

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        target = self._target
        if self._is_saved_by_name(protocol):
            return self.__qualname__
        if _found_by_name(self) and (target is self._plain or type(target) is TransformedFunction):
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                setattr(self._twin, name, getattr(self._plain, name))
            target = self._twin
        return object.__new__, (CompiledFunction,), (target, self._compiler)

    def __setstate__(self, state: tuple[Any, Compiler]) -> None:
        target, compiler = state
        if type(target) is not FunctionType:
            made = compiler(target)
        elif not target.__qualname__.endswith(_TWIN):
            made = _shared(target, compiler) if _found_by_name(target) else compiler(target)
        elif (made := _owner_of(target)) is target:
            made = compiler(target)
        self.__call__, self._plain, self._twin = made.__call__, made._plain, made._twin
        self._target, self._compiler = made._target, compiler
        vars(self).update(vars(made))


def plain_function_of(function: Any) -> FunctionType | None:
    """The plain function behind a compiled function, or None for anything else."""
    return function._plain if type(function) is CompiledFunction else None


def compiler_of(function: object) -> "Compiler | None":
    """`compile` with the options of the compiled function that `function` is, binds or transforms, if there is one."""
    if type(function) is CompiledFunction:
        return function._compiler
    if isinstance(function, FunctionType | type) or not callable(function):
        return None
    if type(function) is TransformedFunction:
        return compiler_of(vars(function).get("__wrapped__"))
    if type(function) is MethodType:
        return compiler_of(function.__func__)
    if type(function) is functools.partial:
        return compiler_of(function.func)
    # For a `Module` this is `forward`, which is bound if it is a method.
    call = function.__call__
    return compiler_of(call) if type(call) in (MethodType, CompiledFunction, TransformedFunction) else None


def with_passes_of(function: object, given: "Sequence[Pass]") -> "tuple[Pass, ...]":
    """The passes that `function` was compiled with, except those that are given again, and then the given ones."""
    compiler = compiler_of(function)
    own = compiler.keywords["passes"] if compiler else ()
    kept = (step for step in own if not any(step is each or (step, vars(step)) == (each, vars(each)) for each in given))
    return *kept, *given


def copy_of(function: FunctionType) -> FunctionType:
    made = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    made.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(made, name, getattr(function, name))
    return made


def _at(module: str, qualified_name: str) -> Any:
    found = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _found_by_name(function: Any) -> bool:
    return _at(function.__module__, function.__qualname__) is function


def _owner_of(twin: FunctionType) -> Any:
    """The wrapper that `twin` belongs to, or `twin` itself if it was pickled by value."""
    name = twin.__qualname__.removesuffix(_TWIN)
    if _found_by_name(twin):
        return _at(twin.__module__, name)
    twin.__qualname__ = name
    return twin


def _shared(function: FunctionType, compiler: Compiler) -> CompiledFunction:
    for made in list(_unpickled):
        if made._target is function and made._compiler.keywords == compiler.keywords:
            return made
    _unpickled.append(made := compiler(function))
    return made
