"""Scalar expressions over loop indices. They are interned, so equal expressions are the same object.

Index arithmetic is kept as polynomials, whose atoms are expressions.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from ..analysis.polynomial import Atom, Poly, Size, atoms, lone_atom, substitute, terms
from ..walk import is_constant, is_unused, producer

# Integer arithmetic is expanded into a polynomial only within these limits.
_MAX_TERMS = 24
_MAX_DEGREE = 6
_MAX_EXPANSION_DEPTH = 24
_RING = {"arith.addi": lambda a, b: a + b, "arith.subi": lambda a, b: a - b, "arith.muli": lambda a, b: a * b}


@dataclass(eq=False)
class Memory:
    """A tensor, a flat buffer (whose `shape` is None), or a dense view of the flat buffer `base`.

    `value` is None for a tensor that is yet to be written.
    """

    value: ir.Value
    element: str
    shape: tuple[Size, ...] | None
    base: Memory | None = None
    is_tensor: bool = False

    @property
    def root(self) -> Memory:
        return self.base or self


class Expr(Atom):
    """`name` is an upstream op applied to `args`, with `payload` as its predicate, or else one of:

    - "dim": loop index number `payload`
    - "outer": the value `payload`, defined outside the nest
    - "const": the number `payload`
    - "load": the element of the memory `payload` at `sizes`
    - "index": the polynomial `sizes[0]`
    - "quotient": `sizes[0] // sizes[1]`, of which neither is negative

    `dims` is a bit mask of the loop indices that it depends on, and `reads` says whether it depends on memory. MLIR's
    `index` type counts as `i64`. `location` is that of the op that it was read from, under `keeping_locations`.
    """

    __slots__ = ("args", "children", "depth", "dims", "location", "name", "payload", "reads", "sizes", "type")

    def __init__(self, name: str, type_: str, args: tuple[Expr, ...], sizes: tuple[Size, ...], payload: Any) -> None:
        super().__init__()
        self.name, self.type, self.args, self.sizes, self.payload = name, type_, args, sizes, payload
        self.location: ir.Location | None = None
        self.children: tuple[Expr, ...] = (*args, *(atom for size in sizes for atom in atoms(size)))
        self.dims: int = 1 << payload if name == "dim" else 0
        self.depth: int = 1 + max((child.depth for child in self.children), default=0)
        self.reads: bool = name == "load"
        for child in self.children:
            self.dims |= child.dims
            self.reads |= child.reads

    @property
    def is_float(self) -> bool:
        return self.type[0] == "f"


@dataclass
class Workspace:
    """The interned objects of one `rewriting` block. Ops are erased at its end, so no value's identity is reused."""

    expressions: dict[Hashable, Expr] = field(default_factory=dict)
    polynomials: dict[Expr, Size] = field(default_factory=dict)
    memories: dict[ir.Value, Memory] = field(default_factory=dict)
    stack_buffers: dict[Hashable, Memory] = field(default_factory=dict)
    types: dict[str, ir.Type] = field(default_factory=dict)
    discarded: list[ir.Operation] = field(default_factory=list)


class _State(threading.local):
    workspace: Workspace
    keeps_locations = False


_state = _State()


def workspace() -> Workspace:
    return _state.workspace


@contextlib.contextmanager
def rewriting() -> Iterator[None]:
    """Provides the `Workspace` that expressions need, and erases the discarded ops at the end."""
    _state.workspace = Workspace()
    try:
        yield
        _erase(_state.workspace.discarded)
    finally:
        del _state.workspace


@contextlib.contextmanager
def keeping_locations() -> Iterator[None]:
    """In this block each op in a fused nest keeps its own location. Otherwise all take the nest's, which is faster."""
    _state.keeps_locations = True
    try:
        yield
    finally:
        _state.keeps_locations = False


def locate(expr: Expr, op: ir.Operation) -> None:
    if _state.keeps_locations and (expr.args or expr.name == "load"):
        expr.location = op.location


def discard(*ops: ir.Operation) -> None:
    """Erase `ops` at the end of the `rewriting` block. By then only discarded ops may use them."""
    workspace().discarded.extend(ops)


def _erase(ops: list[ir.Operation]) -> None:
    while ops:
        in_use = []
        for op in reversed(ops):
            if is_unused(op):
                op.erase()
            else:
                in_use.append(op)
        assert len(in_use) < len(ops), f"a discarded {ops[0].name} is still in use"
        ops = in_use[::-1]


def mlir_type(name: str) -> ir.Type:
    types = workspace().types
    if name not in types:
        types[name] = ir.Type.parse(name)
    return types[name]


def type_name(type_: ir.Type) -> str:
    return "i64" if isinstance(type_, ir.IndexType) else str(type_)


def bit_width(name: str) -> int:
    return int(name.lstrip("bfi"))


def _make(
    name: str, type_: str, args: tuple[Expr, ...] = (), sizes: tuple[Size, ...] = (), payload: Any = None
) -> Expr:
    # Constants are keyed by `repr`, since 0.0 == -0.0 in Python.
    key = (name, type_, args, sizes, repr(payload) if name == "const" else payload)
    known = workspace().expressions
    if (expr := known.get(key)) is None:
        expr = known[key] = Expr(name, type_, args, sizes, payload)
    return expr


def dim(number: int) -> Poly:
    return Poly.of(_make("dim", "i64", payload=number))


def dims(count: int) -> tuple[Poly, ...]:
    return tuple(map(dim, range(count)))


def dim_number(size: Size) -> int | None:
    """The number of the loop, if `size` is exactly one loop index. Otherwise None."""
    atom = lone_atom(size)
    return atom.payload if atom is not None and atom.name == "dim" else None


def dims_of(*sizes: Size) -> int:
    mask = 0
    for atom in (atom for size in sizes for atom in atoms(size)):
        mask |= atom.dims
    return mask


def const(type_: str, number: float) -> Expr:
    return _make("const", type_, payload=float(number) if type_[0] == "f" else int(number))


def outer(value: ir.Value) -> Expr:
    if is_constant(value):
        return const(type_name(value.type), value.owner.attributes["value"].value)
    return _make("outer", type_name(value.type), payload=value)


def load(memory: Memory, indices: Sequence[Size]) -> Expr:
    return _make("load", memory.element, sizes=tuple(indices), payload=memory)


def index(size: Size) -> Expr:
    if isinstance(size, int):
        return const("i64", size)
    return lone_atom(size) or _make("index", "i64", sizes=(size,))


def quotient(numerator: Size, divisor: Size) -> Size:
    if isinstance(numerator, int) and isinstance(divisor, int):
        return numerator // max(divisor, 1)
    if divisor == 1 or numerator == 0:
        return numerator
    return Poly.of(_make("quotient", "i64", sizes=(numerator, divisor)))


def op(name: str, *args: Expr, type_: str | None = None, predicate: int | None = None) -> Expr:
    """An upstream op, by default of its last operand's type."""
    return _make(name, type_ or args[-1].type, args, payload=predicate)


def least(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else as_size(op("arith.minsi", index(a), index(b)))


def greatest(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else as_size(op("arith.maxsi", index(a), index(b)))


def ceil_quotient(numerator: Size, divisor: Size) -> Size:
    return quotient(numerator + divisor - 1, divisor)


def as_size(expr: Expr, depth: int = 0) -> Size:
    """An `i64` expression as a polynomial. The expansion is exact, since the arithmetic wraps."""
    if expr.name == "const":
        return int(expr.payload)
    if expr.name == "index":
        return expr.sizes[0]
    known = workspace().polynomials
    if expr not in known:
        expanded = _expanded(expr, depth) if depth < _MAX_EXPANSION_DEPTH else None
        known[expr] = Poly.of(expr) if expanded is None else expanded
    return known[expr]


def _expanded(expr: Expr, depth: int) -> Size | None:
    name, args = expr.name, expr.args
    if name == "outer" and (defining := producer(expr.payload)) is not None:
        name = defining.name
        if name in _RING or name == "arith.index_cast":
            args = tuple(map(outer, defining.operands))
    if name == "arith.index_cast" and args[0].type == "i64":
        return as_size(args[0], depth + 1)
    if name not in _RING:
        return None
    size = _RING[name](*(as_size(arg, depth + 1) for arg in args))
    monomials = terms(size)
    is_small = all(len(monomial) <= _MAX_DEGREE and abs(k) < 2**62 for monomial, k in monomials.items())
    return size if is_small and len(monomials) <= _MAX_TERMS else None


def size_of(value: int | ir.Value) -> Size:
    return value if isinstance(value, int) else as_size(outer(value))


class Rewriter:
    """Rebuilds expressions from the leaves up. `replace` sees each rebuilt node, and may return another.

    Nodes that depend on none of the loop indices in `only_dims` are left alone, if that is given.
    """

    def __init__(self, replace: Callable[[Expr], Expr | None], only_dims: int | None = None) -> None:
        self._replace, self._only_dims = replace, only_dims
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if self._only_dims is not None and not expr.dims & self._only_dims:
            return expr
        if (result := self._done.get(expr)) is None:
            args, sizes = tuple([self(arg) for arg in expr.args]), tuple([self.size(size) for size in expr.sizes])
            if args == expr.args and sizes == expr.sizes:
                result = expr
            elif expr.name in ("index", "quotient"):
                result = index(quotient(*sizes) if expr.name == "quotient" else sizes[0])
            else:
                result = _make(expr.name, expr.type, args, sizes, expr.payload)
                result.location = expr.location
            is_same_kind = result.name == expr.name
            result = self._done[expr] = (is_same_kind and expr.name != "index" and self._replace(result)) or result
        return result

    def size(self, size: Size) -> Size:
        if isinstance(size, int) or all([self(atom) is atom for atom in atoms(size)]):  # noqa: C419 - a shallower stack
            return size
        return substitute(size, lambda atom: as_size(self(atom)))


def binding(sizes: dict[int, Size]) -> Rewriter:
    """A rewriter that simultaneously replaces each loop index k by `sizes[k]`."""
    changed = {number: size for number, size in sizes.items() if size != dim(number)}
    mask = sum(1 << number for number in changed)
    return Rewriter(lambda expr: index(changed[expr.payload]) if expr.name == "dim" else None, mask)


def nodes(roots: Iterable[Expr], enter: Callable[[Expr], bool] = lambda _: True) -> list[Expr]:
    """Each expression under `roots`, once. The children of a node are skipped if `enter` returns False for it."""
    seen: dict[Expr, None] = {}
    pending = list(roots)[::-1]
    while pending:
        if (expr := pending.pop()) not in seen:
            seen[expr] = None
            if enter(expr):
                pending += expr.children[::-1]
    return list(seen)
