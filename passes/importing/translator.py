"""Walks upstream ops in order, and builds `sw` ops for them at the insertion point.

A scalar or a tensor becomes a `Term`, with `index` as `i64` and rank 0 as a scalar. A memref becomes a `View` of a flat
buffer. A tensor that is updated in part, or that control flow carries, is `Stored` in a buffer of its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from mlir import ir

from ...dialects import IRError, RuleError
from ...dialects.types import DYNAMIC, INT64, from_mlir
from ..folding import constant_of
from ..sw.natural_layout import natural_order
from ..sw.terms import Shape, Size, Term, apply, is_number, lift, record
from ..sw.views import View
from ..walk import block_of, holder_in, ops_in, users

# The size of one of our own flat buffers, whose length the IR does not give.
UNKNOWN_LENGTH = 2**62


class Stored(NamedTuple):
    """A tensor in a buffer that holds no other. The tensor's last use may overwrite it."""

    view: View
    # Whether other iterations of a parallel loop use it too.
    is_shared: bool = False


Translated: TypeAlias = Term | Stored | View
Rule: TypeAlias = Callable[["Translator", ir.Operation], Any]

# For each op, the function that returns what its results become: None, one value or a list.
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def dtype_of(type_: ir.Type) -> np.dtype:
    """The dtype of a scalar, or of the elements of a ranked tensor or memref."""
    is_dense = isinstance(type_, ir.MemRefType) or (isinstance(type_, ir.RankedTensorType) and type_.encoding is None)
    element = type_.element_type if is_dense else type_
    if isinstance(element, ir.IndexType):
        return INT64
    if isinstance(element, ir.IntegerType) and element.is_signed:
        element = ir.IntegerType.get_signless(element.width)
    if isinstance(element, ir.ShapedType) or (known := from_mlir(element)) is None:
        raise RuleError(f"uses the type {type_}, which Stepwell does not support")
    return known.dtype


def declared_shape(type_: ir.Type) -> list[int]:
    return list(type_.shape) if isinstance(type_, ir.ShapedType) else []


def are_equal(a: Size, b: Size) -> bool | Term:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return True if isinstance(a, Term) and isinstance(b, Term) and a.value == b.value else lift(a).eq(b)


def sliced(x: Term, shape: Sequence[Size], starts: Sequence[Size], steps: Sequence[Size]) -> Term:
    is_whole = all(is_number(start, 0) for start in starts) and all(is_number(step, 1) for step in steps)
    if is_whole and all(
        a is b or (isinstance(a, int) and is_number(b, a)) for a, b in zip(shape, x.shape, strict=True)
    ):
        return x
    return apply("slice", x, shape=tuple(shape), starts=tuple(starts), steps=tuple(steps))


def transposed(x: Term, permutation: Sequence[int]) -> Term:
    return x if list(permutation) == sorted(permutation) else x.transpose(permutation)


def spilled(x: Term, order: Sequence[int]) -> View:
    view = View.in_order(x.shape, x.dtype, order)
    view.write(x)
    return view


class Translator:
    def __init__(self, symbols: dict[str, ir.Operation], sites: Iterator[int] | None) -> None:
        """`sites` numbers the run-time checks. Without it, none is made."""
        self.symbols, self._sites = symbols, sites
        self.values: dict[ir.Value, Translated] = {}
        # The functions that are being inlined.
        self.callers: list[str] = []
        # The indices of the point of a `linalg.generic` that is being translated as ordinary code.
        self.point: Mapping[int, Size] = {}

    def block(self, block: ir.Block, arguments: Sequence[Translated] = ()) -> ir.Operation:
        """Translates all but the terminator, which it returns."""
        self.values.update(zip(block.arguments, arguments, strict=True))
        *body, terminator = ops_in(block)
        for op in body:
            self.op(op)
        return terminator

    def op(self, op: ir.Operation) -> None:
        with op.location:
            try:
                if op.name not in RULES:
                    raise RuleError("is not supported by Stepwell")
                for value in op.results:
                    dtype_of(value.type)
                made = RULES[op.name](self, op)
                results = made if isinstance(made, list) else [made] * len(op.results)
                for value, result in zip(op.results, results, strict=True):
                    self.values[value] = self.as_declared(result, value.type) if isinstance(result, Term) else result
            except RuleError as error:
                raise IRError.at(op, str(error)) from None

    def as_declared(self, x: Term, type_: ir.Type) -> Term:
        """`x`, with each size that `type_` gives."""
        shape = self.sizes_as_declared(x.shape, type_)
        return sliced(x, shape, [0] * x.rank, [1] * x.rank)

    def sizes_as_declared(self, shape: Shape, type_: ir.Type) -> Shape:
        pairs = zip(shape, declared_shape(type_), strict=True)
        return tuple(size if static == DYNAMIC else self.same_size([static, size]) for size, static in pairs)

    def term(self, value: ir.Value) -> Term:
        """The contents that the value has now."""
        source = self.source(value)
        return source if isinstance(source, Term) else source.read()

    def source(self, value: ir.Value) -> Term | View:
        translated = self.values[value]
        return translated.view if isinstance(translated, Stored) else translated

    def view(self, value: ir.Value) -> View:
        view = self.values[value]
        assert isinstance(view, View)
        return view

    def shape(self, value: ir.Value) -> Shape:
        return self.source(value).shape

    def size(self, value: ir.Value) -> Size:
        term = self.term(value).cast(INT64)
        return term if (number := constant_of(term.value)) is None else int(number)

    def sizes(self, static: Sequence[int], dynamic: Iterator[ir.Value]) -> Shape:
        """A list that MLIR holds as numbers, with an operand for each that is dynamic."""
        return tuple(self.size(next(dynamic)) if entry == DYNAMIC else entry for entry in static)

    def destination(self, user: ir.Operation, tensor: ir.Value, row_major: bool = False) -> View:
        """A buffer with the tensor's contents, which `user` may overwrite. For a memref, its own."""
        translated = self.values[tensor]
        if isinstance(translated, View):
            return translated
        if isinstance(translated, Stored) and not translated.is_shared and _dies_at(tensor, user):  # noqa: SIM102
            if translated.view.is_dense or not row_major:
                return translated.view
        x = self.term(tensor)
        return spilled(x, range(x.rank) if row_major else natural_order(x.value))

    def require(self, condition: bool | Term, message: str) -> None:
        """Ends the call unless the condition holds for every element. The message is the name in its location."""
        if condition is not True and self._sites is not None:
            holds = lift(condition, np.dtype(bool))
            with ir.Location.name(message, ir.Location.current):
                record("check", holds.reduce("and", range(holds.rank)), site=next(self._sites))

    def same_size(self, sizes: Sequence[Size]) -> Size:
        """One of `sizes`, which must be equal. It is static if any is."""
        chosen = next((size for size in sizes if isinstance(size, int)), sizes[0])
        for size in sizes:
            if (holds := are_equal(size, chosen)) is False:
                raise RuleError(f"needs the sizes {size} and {chosen} to be equal")
            self.require(holds, "two sizes that must be equal differ")
        return chosen

    def require_inside(self, limit: Size, first: Any, last: Any, is_empty: Any = False) -> None:
        if not is_number(limit, UNKNOWN_LENGTH) and is_empty is not True:
            holds = is_within(first, limit) if first is last else both(is_within(first, limit), is_within(last, limit))
            self.require(holds if is_empty is False or holds is True else is_empty | holds, "an index is out of range")


def both(a: Any, b: Any) -> Any:
    return b if a is True else a if b is True else a & b


def is_within(index: Any, limit: Any) -> Any:
    return both(index >= 0, index < limit)


def _dies_at(tensor: ir.Value, user: ir.Operation) -> bool:
    """Whether `user` runs once for each definition of `tensor`, and has the only use from then on."""
    block = block_of(tensor)
    readers = (holder_in(each, block) for each in users(tensor) if each.name != "tensor.dim")
    return user.block == block and sum(not each.is_before_in_block(user) for each in readers) == 1
