"""The ranges of a buffer that a loop writes and that a nest reads."""

from collections.abc import Iterator, Sequence

from mlir import ir

from ...analysis.aliasing import Aliases, effects_of
from ...analysis.polynomial import Size, lone_atom, split, terms
from ...emit import INT_PREDICATES
from ...nests import expr as ex
from ...nests import memories
from ...nests.expr import Expr
from ...nests.nest import Nest, position
from ...nests.reader import GENERIC, read_nest
from ...walk import body_of, constant_int, ops_in, producer
from .body import Body, Unknown

# A variable, with its first and its last value. Those may depend on the variables that follow it in a list.
Range = tuple[Expr, Size, Size]


def gaps(body: Body, strip: Range, nest: Nest, aliases: Aliases) -> list[tuple[Size, Size]]:
    """For each write of the strip that may reach a load of `nest`, two numbers. They do not meet if either is positive.

    Pairs that are known not to meet are left out.
    """
    found = []
    for load in (load for load in nest.loads if not load.payload.is_tensor):
        for place, ranges in _writes(body, body.block, load, aliases):
            read = _bounds(position(load), _ranges_of(nest.extents))
            written = _bounds(body.inline.size(place), [*ranges, strip])
            pair = read[0] - written[1], written[0] - read[1]
            found += [] if any(_is_nonnegative(gap - 1) for gap in pair) else [pair]
    return [*dict.fromkeys(found)]


def _is_nonnegative(size: Size) -> bool:
    return all(factor > 0 and all(map(_counts_up, monomial)) for monomial, factor in terms(size).items())


def _counts_up(atom: Expr) -> bool:
    """Whether it is the index of an outer loop that starts at 0 or above."""
    if atom.name != "outer" or producer(atom.payload) is not None or atom.payload.arg_number:
        return False
    loop = atom.payload.owner.owner.operation
    return loop.name == "scf.for" and _is_nonnegative(ex.size_of(loop.operands[0]))


def _ranges_of(extents: Sequence[Size]) -> list[Range]:
    return [(lone_atom(ex.dim(k)), 0, extent - 1) for k, extent in enumerate(extents)]


def _writes(body: Body, block: ir.Block, load: Expr, aliases: Aliases) -> Iterator[tuple[Size, list[Range]]]:
    root = load.payload.root
    for op in ops_in(block):
        written = [each for each in effects_of(op).writes if aliases.may_alias(each, root.value)]
        if not written:
            continue
        body.restart()
        if written != [root.value]:
            raise Unknown
        if op.name == "memref.store":
            yield position(ex.load(memories.memory_of(op.operands[1]), [*map(ex.size_of, list(op.operands)[2:])])), []
        elif op.name == GENERIC:
            nest = read_nest(op)
            ranges = _ranges_of([*map(body.inline.size, nest.extents)])
            yield from ((position(place), ranges) for place in nest.places if place.payload.root is root)
        elif op.name == "scf.for" and constant_int(op.operands[2]) == 1:
            start, stop = (body.inline.size(ex.size_of(bound)) for bound in list(op.operands)[:2])
            body.inner.add(index := ex.outer(body_of(op).arguments[0]))
            for place, ranges in _writes(body, body_of(op), load, aliases):
                yield place, [*ranges, (index, start, stop - 1)]
        else:
            raise Unknown


def _bounds(place: Size, ranges: Sequence[Range]) -> tuple[Size, Size]:
    """The least and the greatest value of `place`."""
    if any(
        node.name == "load" for node in ex.nodes([ex.index(size) for each in ranges for size in (place, *each[1:])])
    ):
        raise Unknown
    low = high = place
    for variable, first, last in ranges:
        low, high = _least(low, variable, first, last), _least(high, variable, last, first)
    return low, high


def _least(size: Size, variable: Expr, if_rising: Size, if_falling: Size) -> Size:
    stride, rest = split(size, variable)
    if variable in ex.nodes([ex.index(stride), ex.index(rest)]):
        raise Unknown
    if isinstance(stride, int):
        return rest + stride * (if_rising if stride >= 0 else if_falling)
    # A symbolic stride is nearly always positive, but a linear bound needs to know.
    rises = ex.op("arith.cmpi", ex.index(stride), ex.const("i64", 0), type_="i1", predicate=INT_PREDICATES.index("sge"))
    return rest + stride * ex.as_size(ex.op("arith.select", rises, ex.index(if_rising), ex.index(if_falling)))
