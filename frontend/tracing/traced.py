"""What all stand-ins share, and the tables through which `numpy_ops` gives them their behaviour."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .exceptions import Unsupported

# The methods and attributes of arrays and NumPy scalars, other than their layout. Each takes the array first.
METHODS: dict[str, Callable[..., Any]] = {}
ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}


class Dispatch:
    """`call(function, args, kwargs)` traces a NumPy function, a builtin or a function of `operator`."""

    call: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]


class Traced:
    """A value that is known only when the graph runs. Operators are added below."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return Dispatch.call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return Dispatch.call(function, args, kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported("an array's contents are needed during capture")

    def __hash__(self) -> int:
        raise Unsupported("a value that is known only at run time cannot be hashed")

    def __format__(self, spec: str) -> str:
        raise Unsupported("a value that is known only at run time cannot be formatted")

    def __str__(self) -> str:
        return format(self)

    def __getitem__(self, index: Any) -> Any:
        return Dispatch.call(operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        Dispatch.call(operator.setitem, (self, index, value), {})

    def __contains__(self, item: Any) -> bool:
        raise Unsupported("`in` on an array")

    def __len__(self) -> int:
        return operator.index(Dispatch.call(len, (self,), {}))

    def __iter__(self) -> Any:
        return iter([self[position] for position in range(len(self))])

    @staticmethod
    def _method(function: Any, swapped: bool = False) -> Any:
        return lambda *args: Dispatch.call(function, args[::-1] if swapped else args, {})

    __add__, __radd__, __iadd__ = _method(operator.add), _method(operator.add, True), _method(operator.iadd)
    __sub__, __rsub__, __isub__ = _method(operator.sub), _method(operator.sub, True), _method(operator.isub)
    __mul__, __rmul__, __imul__ = _method(operator.mul), _method(operator.mul, True), _method(operator.imul)
    __mod__, __rmod__, __imod__ = _method(operator.mod), _method(operator.mod, True), _method(operator.imod)
    __pow__, __rpow__, __ipow__ = _method(operator.pow), _method(operator.pow, True), _method(operator.ipow)
    __and__, __rand__, __iand__ = _method(operator.and_), _method(operator.and_, True), _method(operator.iand)
    __or__, __ror__, __ior__ = _method(operator.or_), _method(operator.or_, True), _method(operator.ior)
    __xor__, __rxor__, __ixor__ = _method(operator.xor), _method(operator.xor, True), _method(operator.ixor)
    __truediv__, __rtruediv__ = _method(operator.truediv), _method(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _method(operator.floordiv), _method(operator.floordiv, True)
    __matmul__, __rmatmul__ = _method(operator.matmul), _method(operator.matmul, True)
    __lshift__, __rlshift__ = _method(operator.lshift), _method(operator.lshift, True)
    __rshift__, __rrshift__ = _method(operator.rshift), _method(operator.rshift, True)
    __itruediv__, __ifloordiv__ = _method(operator.itruediv), _method(operator.ifloordiv)
    __imatmul__, __ilshift__, __irshift__ = map(_method, (operator.imatmul, operator.ilshift, operator.irshift))
    __divmod__, __rdivmod__ = _method(divmod), _method(divmod, True)
    __lt__, __le__, __gt__, __ge__ = map(_method, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __neg__, __pos__, __invert__ = map(_method, (operator.neg, operator.pos, operator.invert))
    __abs__, __round__ = _method(abs), _method(round)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each leaf of `tree`, and rebuild its tuples, lists, dicts and slices."""
    if type(tree) in (tuple, list):
        return type(tree)(map_leaves(function, item) for item in tree)
    if issubclass(type(tree), tuple) and hasattr(type(tree), "_make"):
        return type(tree)._make(map_leaves(function, item) for item in tree)
    if type(tree) is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if type(tree) is slice:
        return slice(*map_leaves(function, (tree.start, tree.stop, tree.step)))
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
