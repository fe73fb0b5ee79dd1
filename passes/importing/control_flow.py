"""`scf`, calls and assertions. `sw`'s control flow carries scalars and buffers, so a tensor is carried in a buffer."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mlir import ir

from ...dialects import BufferType
from ...dialects.limits import MAX_CALL_DEPTH
from ...dialects.primitive import require
from ...dialects.types import DYNAMIC, INT64, element_type
from .. import emit
from ..analysis.aliasing import is_buffer
from ..sw.terms import Size, Term, lift
from ..sw.views import View
from ..walk import blocks_of, body_of, is_tensor, ops_in
from .elementwise import widened
from .memrefs import layout_of
from .structured import for_each_point
from .tensors import insert_slice
from .translator import UNKNOWN_LENGTH, Stored, Translated, Translator, declared_shape, dtype_of, rule


def _layout(type_: ir.Type) -> list[int] | None:
    """The numbers that describe a value in a buffer. None for a scalar, and for a tensor of rank 0."""
    return layout_of(type_) if isinstance(type_, ir.MemRefType) else declared_shape(type_) or None


def _carried_types(values: Iterable[ir.Value]) -> list[ir.Type]:
    types = []
    for value in values:
        dtype, layout = dtype_of(value.type), _layout(value.type)
        sizes = [element_type(INT64)] * (layout or []).count(DYNAMIC)
        types += [element_type(dtype)] if layout is None else [BufferType(dtype).to_mlir(), *sizes]
    return types


def _carried(t: Translator, user: ir.Operation, values: Iterable[ir.Value]) -> list[ir.Value]:
    """Each value as a scalar, or as a buffer and the numbers that its type leaves dynamic."""
    carried = []
    for value in values:
        if (layout := _layout(value.type)) is None:
            carried.append(t.term(value).value)
            continue
        view = t.destination(user, value, row_major=True)
        numbers = view.shape if is_tensor(value) else (view.offset, *view.shape, *view.strides)
        carried += [view.buffer, *(lift(n).value for n, known in zip(numbers, layout, strict=True) if known == DYNAMIC)]
    return carried


def _restored(values: Iterable[ir.Value], carried: Iterable[ir.Value]) -> list[Translated]:
    """The inverse of `_carried`, for these upstream `values`."""
    rest, restored = iter(carried), list[Translated]()
    for value in values:
        if (layout := _layout(value.type)) is None:
            restored.append(Term(next(rest)))
            continue
        buffer, rank = next(rest), value.type.rank
        numbers = tuple(Term(next(rest)) if known == DYNAMIC else known for known in layout)
        if is_tensor(value):
            restored.append(Stored(View.dense(buffer, numbers)))
        else:
            restored.append(View(buffer, numbers[1 : 1 + rank], numbers[1 + rank :], numbers[0]))
    return restored


def _if(condition: Term, results: Sequence[ir.Value], *arms: Callable[[], list[ir.Value]]) -> list[ir.Value]:
    branch = emit.create("scf.if", [condition.value], _carried_types(results), regions=2)
    for number, arm in enumerate(arms):
        with ir.InsertionPoint(emit.new_block(branch, number)):
            emit.create("scf.yield", arm())
    return list(branch.results)


def _arm(t: Translator, region: ir.Region) -> Callable[[], list[ir.Value]]:
    return lambda: [value for end in map(t.block, region.blocks) for value in _carried(t, end, end.operands)]


@rule("scf.if")
def _branch(t: Translator, op: ir.Operation) -> list[Translated]:
    return _restored(op.results, _if(t.term(op.operands[0]), op.results, *(_arm(t, each) for each in op.regions)))


def select_buffer(t: Translator, op: ir.Operation) -> list[Translated]:
    """An `arith.select` of whole tensors or memrefs, whose sizes may differ."""
    condition, *choices = op.operands
    arms = (lambda choice=choice: _carried(t, op, [choice]) for choice in choices)
    return _restored(op.results, _if(t.term(condition), op.results, *arms))


@rule("scf.index_switch")
def _switch(t: Translator, op: ir.Operation) -> list[Translated]:
    default, *regions = op.regions

    def from_case(number: int) -> list[ir.Value]:
        if number == len(regions):
            return _arm(t, default)()
        is_taken = t.term(op.operands[0]).eq(op.attributes["cases"][number])
        return _if(is_taken, op.results, _arm(t, regions[number]), lambda: from_case(number + 1))

    return _restored(op.results, from_case(0))


@rule("scf.for")
def _for(t: Translator, op: ir.Operation) -> list[Translated]:
    index, *arguments = body_of(op).arguments
    bounds = [widened(t.term(bound), "unsignedCmp" in op.attributes).cast(INT64) for bound in list(op.operands)[:3]]
    t.require(t.size(op.operands[2]) > 0, "a loop's step is not positive")
    initial = _carried(t, op, list(op.operands)[3:])
    holder = emit.create("scf.execute_region", regions=1)
    body = emit.new_block(holder, 0, [value.type for value in (bounds[0].value, *initial)])
    counter, *current = body.arguments
    with ir.InsertionPoint(body):
        end = t.block(body_of(op), [Term(counter).cast(dtype_of(index.type)), *_restored(arguments, current)])
        following = _carried(t, end, end.operands)
        # A buffer that is updated in place need not be carried, and later passes then know which one it is.
        changing = [number for number, value in enumerate(following) if value != current[number]]
        emit.create("scf.yield", [following[number] for number in changing])
    for number in reversed([number for number in range(len(initial)) if number not in changing]):
        current[number].replace_all_uses_with(initial[number])
        body.erase_argument(1 + number)
    carried = [initial[number] for number in changing]
    loop = emit.create("scf.for", [*(each.value for each in bounds), *carried], [each.type for each in carried], 1)
    body.append_to(loop.regions[0])
    holder.erase()
    final = dict(enumerate(initial)) | dict(zip(changing, loop.results, strict=True))
    return _restored(op.results, final.values())


@rule("scf.while")
def _while(t: Translator, op: ir.Operation) -> list[Translated]:
    loop = emit.create("scf.while", _carried(t, op, op.operands), _carried_types(op.results), regions=2)
    for number, old in enumerate(blocks_of(op)):
        with ir.InsertionPoint(new := emit.new_block(loop, number, _carried_types(old.arguments))):
            end = t.block(old, _restored(old.arguments, new.arguments))
            emit.create(end.name, _carried(t, end, end.operands))
    return _restored(op.results, loop.results)


def _in_order(t: Translator, bounds: Sequence[Sequence[Size]], body: Callable[[list[Any]], None]) -> None:
    """Runs a parallel loop's iterations one after another. `sw-spread-loops` finds out that they are independent."""
    axes, counts = list(zip(*bounds, strict=True)), dict[int, Size]()
    for k, (start, stop, step) in enumerate(axes):
        t.require(step > 0, "a loop's step is not positive")
        reach = stop - start + (step + -1)
        counts[k] = reach // max(step, 1) if isinstance(reach, int) and isinstance(step, int) else lift(reach) / step
    for_each_point(counts, lambda at: body([at[k] * step + start for k, (start, _, step) in enumerate(axes)]))


@rule("scf.forall")
def _forall(t: Translator, op: ir.Operation) -> list[Stored]:
    operands = iter(op.operands)
    bounds = [t.sizes(op.attributes[f"static{name}"], operands) for name in ("LowerBound", "UpperBound", "Step")]
    views = [t.destination(op, shared) for shared in operands]

    def iteration(indices: list[Any]) -> None:
        inserts = ops_in(body_of(t.block(body_of(op), [*indices, *(Stored(view, is_shared=True) for view in views)])))
        for insert, part in [(insert, t.term(insert.operands[0])) for insert in inserts]:
            with insert.location:
                insert_slice(t, insert, part, views[insert.operands[1].arg_number - len(indices)])

    _in_order(t, bounds, iteration)
    return list(map(Stored, views))


@rule("scf.parallel")
def _parallel(t: Translator, op: ir.Operation) -> list[Term]:
    rank, operands = len(body_of(op).arguments), list(op.operands)
    cells = [t.destination(op, initial) for initial in operands[3 * rank :]]

    def iteration(indices: list[Any]) -> None:
        end = t.block(body_of(op), indices)
        for cell, value, combiner in zip(cells, end.operands, blocks_of(end), strict=True):
            cell.write(t.term(t.block(combiner, [cell.read(), t.term(value)]).operands[0]))

    _in_order(t, [list(map(t.size, operands[k * rank : (k + 1) * rank])) for k in range(3)], iteration)
    return [cell.read() for cell in cells]


def _passed(t: Translator, values: Iterable[ir.Value]) -> list[Translated]:
    return [t.view(value) if isinstance(value.type, ir.MemRefType) else t.term(value) for value in values]


@rule("scf.execute_region", "memref.alloca_scope")
def _region(t: Translator, op: ir.Operation) -> list[Translated]:
    require(len(blocks_of(op)) == 1, "must have one block")
    return _passed(t, t.block(body_of(op)).operands)


def flat_operand(t: Translator, value: ir.Value) -> ir.Value:
    """The value as an operand of one of Stepwell's own ops or functions."""
    return t.view(value).buffer if isinstance(value.type, ir.MemRefType) else t.term(value).value


def is_ours(function: ir.Operation) -> bool:
    name = function.attributes["sym_name"].value
    return name.startswith("stepwell_") or any(key.startswith(("sw.", "stepwell.")) for key in function.attributes)


@rule("func.call")
def _call(t: Translator, op: ir.Operation) -> list[Translated]:
    callee = t.symbols[name := op.attributes["callee"].value]
    if is_ours(callee):
        made = emit.call(name, [flat_operand(t, value) for value in op.operands], op.results.types)
        return [View.dense(x.value, [UNKNOWN_LENGTH]) if is_buffer(x.value) else Term(x.value) for x in made]
    require(blocks_of(callee), f"calls '{name}', which has no body")
    require(name not in t.callers and len(t.callers) < MAX_CALL_DEPTH, "is recursive, and cannot be inlined")
    require(len(blocks_of(callee)) == 1, f"calls '{name}', whose control flow is not structured")
    t.callers.append(name)
    results = _passed(t, t.block(body_of(callee), _passed(t, op.operands)).operands)
    t.callers.pop()
    return results


@rule("cf.assert")
def _assert(t: Translator, op: ir.Operation) -> None:
    t.require(t.term(op.operands[0]), op.attributes["msg"].value)
