"""Reads a `linalg.generic` as a nest. A reduction must start from a `linalg.fill` of its identity."""

from collections.abc import Iterator

from mlir import ir

from ...dialects import IRError
from ...dialects.attributes import ORDERED
from ..analysis.polynomial import Size, dot
from ..walk import blocks_of, body_of, ops_in, producer, users
from . import expr as ex
from .expr import Expr
from .memories import CAST, cast_layout, is_strided, memory_of
from .nest import FUSED_SUM, Nest, Store, identity
from .scalar_ops import payload_of

GENERIC = "linalg.generic"

_COMBINERS = {f"arith.{name}" for name in "addf mulf maximumf minimumf addi muli andi ori xori".split()}  # noqa: SIM905
_COMBINERS |= {f"arith.{name}{sign}i" for name in ("max", "min") for sign in "su"}


def blocks_outside_nests(op: ir.Operation) -> Iterator[ir.Block]:
    """Outer blocks first."""
    for block in blocks_of(op):
        inner = [each for each in ops_in(block) if each.regions and not each.name.startswith("linalg.")]
        yield block
        for each in inner:
            yield from blocks_outside_nests(each)


def nests_in_order(op: ir.Operation) -> Iterator[ir.Operation]:
    for block in blocks_of(op):
        for each in ops_in(block):
            if each.name == GENERIC:
                yield each
            elif not each.name.startswith("linalg."):
                yield from nests_in_order(each)


def read_nest(op: ir.Operation) -> Nest:
    iterators = [str(iterator) for iterator in op.attributes["iterator_types"]]
    extents: dict[int, Size] = {}
    operands, input_count = list(op.operands), op.attributes["operandSegmentSizes"][0]
    sources = [*operands[:input_count], *(op.results or operands[input_count:])]
    maps = [attribute.value for attribute in op.attributes["indexing_maps"]]
    places = [_access(op, source, indexing, extents) for source, indexing in zip(sources, maps, strict=True)]
    *body, terminator = ops_in(block := body_of(op))
    values = dict(zip(block.arguments, places, strict=True))
    stores = [store for inner in body if (store := _read_op(inner, values))]
    is_ordered = ORDERED in op.attributes
    reduced = frozenset(k for k, iterator in enumerate(iterators) if "reduction" in iterator and not is_ordered)
    fills = []
    for destination, place, result in zip(
        operands[input_count:], places[input_count:], terminator.operands, strict=True
    ):
        value, combine, location = values.get(result) or ex.outer(result), None, None
        if any(not place.dims >> k & 1 and (extents[k] != 1 or place in value.args) for k in reduced):
            location, (value, combine) = value.location, _split_reduction(op, place, value)
            fills.append(_fill_of(op, destination, identity(combine, place.type)))
        elif op.results and place in ex.nodes([value]):
            raise IRError.at(op, "reads its destination without reducing into it")
        if op.results and not _covers(place):
            raise IRError.at(op, "must write each element of its result")
        if combine is None and any(not place.dims >> k & 1 and n != 1 for k, n in extents.items()) and op.results:
            raise IRError.at(op, "writes an element more than once without reducing into it")
        stores.append(Store(place.payload, place.sizes, value, combine, location))
    if not stores or not iterators:
        raise IRError.at(op, "must have a loop and store something")
    shape = tuple(extents[k] for k in range(len(iterators)))
    return Nest(shape, tuple(stores), op.location, reduced, is_ordered, (*fills, op))


def _covers(place: Expr) -> bool:
    loops = [ex.dim_number(index) for index, size in zip(place.sizes, place.payload.shape, strict=True) if size != 1]
    return None not in loops and len(set(loops)) == len(loops)


def read_nest_on_buffers(op: ir.Operation) -> Nest:
    nest = read_nest(op)
    if any(access.payload.is_tensor for access in nest.accesses):
        raise IRError.at(op, "works on tensors; bufferize it first")
    return nest


def _access(op: ir.Operation, source: ir.Value, indexing: ir.AffineMap, extents: dict[int, Size]) -> Expr:
    if not isinstance(source.type, ir.ShapedType):
        return ex.outer(source)
    indices: list[Size] = []
    for result in indexing.results:
        if isinstance(result, ir.AffineDimExpr):
            indices.append(ex.dim(result.position))
        elif isinstance(result, ir.AffineConstantExpr):
            indices.append(result.value)
        else:
            raise IRError.at(op, "may index its operands only by loop indices and constants")
    if is_strided(source) and (view := producer(source)) is not None and view.name == CAST:
        (offset,), shape, strides = cast_layout(view)
        access = ex.load(memory_of(view.operands[0]), [offset + dot(indices, strides)])
    else:
        access = ex.load(memory := memory_of(source), indices)
        if memory.shape is None:
            raise IRError.at(op, "takes a flat buffer only through a view, which gives its size")
        shape = list(memory.shape)
    for size, extent in zip(indices, shape, strict=True):
        if (number := ex.dim_number(size)) is not None:
            extents.setdefault(number, extent)
    return access


def _read_op(op: ir.Operation, values: dict[ir.Value, Expr]) -> Store | None:
    name, operands = op.name, list(op.operands)

    def get(value: ir.Value) -> Expr:
        return values.get(value) or ex.outer(value)

    def sizes(indices: list[ir.Value]) -> tuple[Size, ...]:
        return tuple(ex.as_size(get(value)) for value in indices)

    if name == "memref.store":
        return Store(memory_of(operands[1]), sizes(operands[2:]), get(operands[0]))
    if name in ("memref.load", "tensor.extract"):
        result = ex.load(memory_of(operands[0]), sizes(operands[1:]))
    elif name == "linalg.index":
        result = ex.index(ex.dim(op.attributes["dim"].value))
    elif not name.startswith(("arith.", "math.")) or len(op.results) != 1:
        raise IRError.at(op, "is not supported in the body of a linalg.generic")
    elif name == "arith.constant":
        result = ex.outer(op.result)
    elif name == "arith.index_cast" and ex.type_name(op.result.type) == get(operands[0]).type:
        result = get(operands[0])
    elif name == "arith.index_cast":
        type_ = ex.type_name(op.result.type)
        result = ex.op("arith.extsi" if type_ == "i64" else "arith.trunci", get(operands[0]), type_=type_)
    else:
        result = ex.op(name, *map(get, operands), type_=ex.type_name(op.result.type), predicate=payload_of(op))
        if isinstance(op.result.type, ir.IndexType):
            result = ex.index(ex.quotient(*sizes(operands)) if name == "arith.divui" else ex.as_size(result))
    ex.locate(result, op)
    values[op.result] = result
    return None


def _split_reduction(op: ir.Operation, total: Expr, value: Expr) -> tuple[Expr, str]:
    others = [arg for arg in value.args if arg is not total]
    if len(others) == len(value.args) - 1 and total not in ex.nodes(others):
        if value.name == FUSED_SUM and value.args[2] is total:
            return ex.op("arith.mulf", *others), FUSED_SUM
        if value.name in _COMBINERS:
            return others[0], value.name
    raise IRError.at(op, "must reduce by one associative op on its destination")


def _fill_of(op: ir.Operation, destination: ir.Value, start: Expr) -> ir.Operation:
    candidates = [producer(destination)] if op.results else users(destination)
    fills = [each for each in candidates if each is not None and each.name == "linalg.fill"]
    earlier = [fill for fill in fills if fill.block == op.block and fill.is_before_in_block(op)]
    wrap = 2 ** ex.bit_width(start.type)
    # A view may serve several reductions in turn.
    for fill in [a for a in earlier if not any(a.is_before_in_block(b) for b in earlier)]:
        given = ex.outer(fill.operands[0])
        if given is start or (
            given.name == "const" and not given.is_float and (given.payload - start.payload) % wrap == 0
        ):
            return fill
    raise IRError.at(op, "must reduce into a linalg.fill of the identity")
