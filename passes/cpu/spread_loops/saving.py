"""Finds what to copy before a fast version that may fail, so that the original loop can start from the same state."""

from collections.abc import Callable

from mlir import ir

from ....dialects.attributes import FRESH, LENGTH
from ....dialects.verifier import argument_attribute
from ...analysis.aliasing import Aliases, is_buffer, origins
from ...analysis.polynomial import Size, atoms, product
from ...nests import expr as ex
from ...walk import body_of, captured_values, ops_in, producer
from . import tree
from .ranges import Assumptions, Proof, Unproved


def to_save(
    loop: tree.For, exits: list[ir.Block], function: ir.Operation, aliases: Aliases, assumptions: Assumptions
) -> dict[ir.Value, tuple[Size, Size]]:
    """The range that the loop may write in each buffer whose old contents can be observed. Raises `Unproved`."""
    inside = tree.accesses(loop.body)
    private = {each.buffer for each in tree.walk(loop.body) if isinstance(each, tree.Allocation)}
    read = {each.buffer for each in inside if not isinstance(each, tree.Store)}
    read |= {each for block in exits for each in captured_values(*ops_in(block)) if is_buffer(each)}
    ranges: dict[ir.Value, tuple[Size, Size]] = {}
    for store in (each for each in inside if isinstance(each, tree.Store) and each.buffer not in private):
        is_read = any(aliases.may_alias(store.buffer, each) for each in read)
        if is_read or not all(_is_unobservable(each, function) for each in origins(store.buffer)):
            low, high = (proof := Proof()).ends(store.index, store.scope)
            if not proof.is_likely:
                raise Unproved
            assumptions.adopt(proof)
            first, end = ranges.get(store.buffer, (low, high + 1))
            ranges[store.buffer] = _pick(ex.least, first, low), _pick(ex.greatest, end, high + 1)
    for buffer, (first, end) in ranges.items():
        # The bounds ignore the branches and checks that keep a store within its buffer, so clamp them.
        for origin in origins(buffer):
            end = _pick(ex.least, end, _length(origin, function))
        ranges[buffer] = _pick(ex.greatest, first, 0), end
    return ranges


def _pick(extreme: Callable[[Size, Size], Size], a: Size, b: Size) -> Size:
    return b + extreme(a - b, 0) if isinstance(a - b, int) else extreme(a, b)


def _is_unobservable(origin: ir.Value, function: ir.Operation) -> bool:
    """Whether the caller cannot see this buffer after a failed call."""
    if (op := producer(origin)) is not None:
        return bool(op.name == "memref.alloc")
    return argument_attribute(function, origin.arg_number, FRESH) is not None


def _length(origin: ir.Value, function: ir.Operation) -> Size:
    if (op := producer(origin)) is None:
        return _declared_length(argument_attribute(function, origin.arg_number, LENGTH), body_of(function))
    if op.name != "memref.alloc" or len(op.operands) != 1:
        raise Unproved
    length = ex.size_of(op.operands[0])
    # Only the function's arguments are sure to be in scope, and unchanged, wherever the buffer is used.
    if any(atom.name != "outer" or atom.payload not in list(body_of(function).arguments) for atom in atoms(length)):
        raise Unproved
    return length


def _declared_length(terms: ir.Attribute | None, block: ir.Block) -> Size:
    sizes = {number: ex.size_of(each) for number, each in enumerate(block.arguments) if str(each.type) == "i64"}
    length: Size = 0
    if not isinstance(terms, ir.ArrayAttr):
        raise Unproved
    for term in terms:
        factor, *positions = term if isinstance(term, ir.DenseI64ArrayAttr) and len(term) else (None,)
        if factor is None or not sizes.keys() >= set(positions):
            raise Unproved
        length += factor * product(sizes[position] for position in positions)
    return length
