"""Branches and loops as `scf` ops. A loop's body is retraced until its carried `Form`s reach a fixed point."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from mlir import ir

from ...dialects.types import INT64
from ...passes import emit
from ...passes.analysis.polynomial import Poly, Size, tick
from ...passes.walk import ops_in
from . import checks, sizes
from .array import to_size
from .carried_values import Form
from .chunking import chunked
from .either import UNUSED, Either, truth
from .exceptions import Unsupported
from .number import integer, number_value, relation
from .recorder import Scope, Work, current
from .value import Value, select

Arm: TypeAlias = Callable[[], Sequence[Any] | None]
# The result of tracing a loop body: whether to continue, and the carried values. None if the body ends the call.
Iteration: TypeAlias = tuple[Any, Sequence[Any]] | None

_MAX_TRACES_PER_LOOP = 12
_INDEX_BOUND = 2**61


class _Body:
    """A block traced inside a temporary op, since the real op's types are known only afterwards."""

    def __init__(self, holder: ir.Operation, region: int, types: Sequence[ir.Type] = (), is_loop: bool = False) -> None:
        recorder = current()
        # That of one iteration, if this is a loop's body.
        self.work: list[Work] = []
        with recorder.location:
            self.scope = Scope(emit.new_block(holder, region, types), recorder.scope, is_loop)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        with current().inside(self.scope):
            return function(*args)

    def finish(self, terminator: str, operands: Sequence[ir.Value], region: ir.Region) -> None:
        self.run(current().create, terminator, operands)
        self.scope.block.append_to(region)


def _open(regions: int) -> ir.Operation:
    recorder = current()
    recorder.scope.open_op = recorder.create("scf.execute_region", regions=regions)
    return recorder.scope.open_op


def _close(holder: ir.Operation) -> None:
    current().scope.open_op = None
    holder.erase()


@contextlib.contextmanager
def erased_on_refusal() -> Iterator[None]:
    """Lets tracing go on after `Unsupported`, without the branch or loop that was being traced in this block."""
    recorder, opened = current(), tick()
    try:
        yield
    except Unsupported:
        if (holder := recorder.scope.open_op) is not None:
            _close(holder)
        recorder.forget_since(opened)
        raise


def _slot_types(forms: Sequence[Form]) -> list[ir.Type]:
    return [type_.to_mlir() for form in forms for type_ in form.slot_types().values()]


def _pack(forms: Sequence[Form], values: Sequence[Any]) -> list[ir.Value]:
    return [slot for form, value in zip(forms, values, strict=True) for slot in form.pack(value)]


def _unpack(forms: Sequence[Form], slots: Sequence[ir.Value]) -> list[Any]:
    remaining = iter(slots)
    return [form.unpack(remaining) for form in forms]


def branch(condition: Any, then: Arm, otherwise: Arm) -> list[Any] | None:
    if isinstance(condition, bool):
        taken = (then if condition else otherwise)()
        return None if taken is None else list(taken)
    recorder, opened = current(), tick()
    test, site = condition.value.parts[0], recorder.site
    holder = _open(2)
    bodies = [_Body(holder, 0), _Body(holder, 1)]
    before, results, points = recorder.resume_point, [], []
    for body, arm in zip(bodies, (then, otherwise), strict=True):
        recorder.resume_point = before
        results.append(body.run(arm))
        points += [recorder.resume_point] * (results[-1] is not None)
    # A resume point from inside an arm outlives it only if the other arm ends the call.
    recorder.resume_point = points[0] if points and points[0] is points[-1] else None
    survivors = [(body, result) for body, result in zip(bodies, results, strict=True) if result is not None]
    forms = [Form(first, opened) for first in results[0]] if len(survivors) == 2 else []
    for form, second in zip(forms, results[1] or (), strict=False):
        form.join(second)
    yields = [body.run(_pack, forms, result if forms else ()) for body, result in zip(bodies, results, strict=True)]
    recorder.site = site
    made = recorder.create("scf.if", [test], _slot_types(forms), regions=2)
    if len(survivors) == 1:
        # The other arm ends the call, so this one's ops can follow the branch, and nothing needs merging.
        scope = survivors[0][0].scope
        for op in ops_in(scope.block):
            op.move_before(holder)
    for body, operands, region in zip(bodies, yields, made.regions, strict=True):
        body.finish("scf.yield", operands, region)
    _close(holder)
    if len(survivors) == 1:
        scope.dissolved = True
        return list(survivors[0][1])
    return _unpack(forms, list(made.results)) if survivors else None


def _trace_to_fixed_point(
    initial: Sequence[Any], trace: Callable[[list[Any], Sequence[ir.Value]], Iteration], extra: Sequence[ir.Type]
) -> tuple[ir.Operation, _Body, list[Form], Any, Sequence[Any]]:
    """Trace a loop's body until the values that it yields fit the forms that it takes.

    The body's block has arguments of the types `extra` before the carried ones.
    """
    recorder, opened = current(), tick()
    forms = [Form(value, opened) for value in initial]
    site, first_check, first_callback = recorder.site, len(recorder.checks), len(recorder.callbacks)
    first_fallback, first_work, before = len(recorder.fallbacks), len(recorder.work), recorder.resume_point
    built = recorder.built
    for earlier_traces in range(_MAX_TRACES_PER_LOOP):
        recorder.built = built
        holder = _open(1)
        body = _Body(holder, 0, [*extra, *_slot_types(forms)], is_loop=True)
        arguments = list(body.scope.block.arguments)
        carried = body.run(_unpack, forms, arguments[len(extra) :])
        recorder.resume_point, uses = before, before and before.uses
        keep_going, following = body.run(trace, carried, arguments[: len(extra)]) or (False, carried)
        keep_going = body.run(truth, keep_going, False)
        if before is not None and recorder.resume_point is not before:
            # The body has an effect, so an exit in a later iteration must not lead to the point before the loop.
            body.scope.stale |= before.uses != uses
            before = None
        recorder.site, recorder.resume_point = site, before
        changes = [form.join(value, widen=True) for form, value in zip(forms, following, strict=True)]
        if not any(changes):
            # Carrying an array turns it into a buffer. If the body has read it as a tensor, it is traced again.
            for values in (following, initial):
                body.run(_pack, forms, values)
            if not body.scope.stale and (earlier_traces or not body.scope.has_copies):
                body.work, recorder.work[first_work:] = recorder.work[first_work:], []
                return holder, body, forms, keep_going, following
        _close(holder)
        del recorder.checks[first_check:], recorder.callbacks[first_callback:], recorder.fallbacks[first_fallback:]
        del recorder.work[first_work:]
        recorder.forget_since(opened)
    raise Unsupported("the types of a loop's variables do not settle")


def _while(
    holder: ir.Operation, body: _Body, first: Sequence[ir.Value], again: ir.Value, following: Sequence[ir.Value]
) -> list[ir.Value]:
    """Run `body` on `first`, and then on `following` for as long as `again` holds."""
    recorder, types = current(), [value.type for value in first]
    made = recorder.create("scf.while", first, types, regions=2)
    body.finish("scf.condition", [again, *following], made.regions[0])
    with recorder.location, ir.InsertionPoint(block := emit.new_block(made, 1, types)):
        emit.create("scf.yield", list(block.arguments))
    _close(holder)
    return list(made.results)


def _values_after_loop(
    forms: Sequence[Form], slots: Sequence[ir.Value], following: Sequence[Any], ran: bool
) -> list[Any]:
    """The values after a loop. If it is known to have `ran`, types that only the first iteration had are dropped."""
    results = _unpack(forms, slots)
    for position, (form, last) in enumerate(zip(forms, following, strict=True)):
        if ran and len(form.variants) > 1 and not isinstance(last, Either) and last is not UNUSED:
            results[position] = results[position].cases[form.case_number(last)]
    return results


def loop(initial: Sequence[Any], iteration: Callable[[list[Any]], Iteration]) -> list[Any]:
    holder, body, forms, keep_going, following = _trace_to_fixed_point(
        initial, lambda carried, _: iteration(carried), []
    )
    current().work.append(None)
    again = body.run(number_value, keep_going).parts[0]
    slots = _while(holder, body, _pack(forms, initial), again, body.run(_pack, forms, following))
    return _values_after_loop(forms, slots, following, ran=True)


def counted_loop(
    start: Any, stop: Any, step: Any, initial: Sequence[Any], iteration: Callable[[Any, list[Any]], Iteration]
) -> list[Any]:
    current().latest_loop = None
    start, stop, step = bounds = [to_size(bound) for bound in (start, stop, step)]
    for bound in bounds:
        checks.require_at_least(bound, -_INDEX_BOUND)
        checks.require_at_least(_INDEX_BOUND, bound)
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    if (rising := sizes.decide_at_least(step, 1)) is None or (not rising and not sizes.at_least(-1, step)):
        return _loop_in_either_direction(start, stop, step, initial, iteration)
    # `scf.for` counts up, so a falling range runs on the negated index.
    sign = 1 if rising else -1
    first, limit, stride = sign * start, sign * stop, sign * step
    if sizes.at_least(first, limit, guard=False):
        return list(initial)

    def trace(carried: list[Any], arguments: Sequence[ir.Value]) -> Iteration:
        low, high = max(sizes.interval(first)[0], -_INDEX_BOUND), min(sizes.interval(limit)[1], _INDEX_BOUND) - 1
        index = sizes.Symbol(low, high, arguments[0])
        index.floors, index.ceilings = (first,), (limit - 1,)
        return iteration(integer(sign * Poly.of(index)), carried)

    holder, body, forms, keep_going, following = _trace_to_fixed_point(
        initial, trace, [ir.IntegerType.get_signless(64)]
    )
    current().latest_loop = None
    current().work += [None if shape is None else (*shape, limit - first) for shape in [(), *body.work]]
    ran = any(len(form.variants) > 1 for form in forms) and sizes.at_least(limit - 1, first, guard=False)
    entering, leaving = _pack(forms, initial), body.run(_pack, forms, following)
    range_operands = [sizes.materialise(size) for size in (first, limit, stride)]
    if keep_going is True:
        made = current().create("scf.for", [*range_operands, *entering], _slot_types(forms), regions=1)
        body.finish("scf.yield", leaving, made.regions[0])
        _close(holder)
        current().latest_loop = made
        made = chunked(made, limit - first, stride, body.scope.interrupt_exits, body.work)
        return _values_after_loop(forms, list(made.results), following, ran)

    def advance() -> tuple[ir.Value, ir.Value]:
        index = Value([body.scope.block.arguments[0]], (), INT64) + Value.of_size(stride)
        return index.parts[0], (number_value(keep_going) & (index < Value.of_size(limit))).parts[0]

    index, again = body.run(advance)
    enters = number_value(relation(">=", limit - 1 - first)).parts[0]
    slots = _while(holder, body, [range_operands[0], *entering], again, [index, *leaving])
    return _values_after_loop(forms, _only_if(enters, slots, [range_operands[0], *entering])[1:], following, ran)


def _only_if(condition: ir.Value, results: list[ir.Value], otherwise: list[ir.Value]) -> list[ir.Value]:
    """Move the op that defines `results` into an `scf.if`, whose other arm yields `otherwise`."""
    recorder = current()
    made = recorder.create("scf.if", [condition], [value.type for value in results], regions=2)
    with recorder.location:
        for region, values in enumerate((results, otherwise)):
            with ir.InsertionPoint(emit.new_block(made, region)):
                terminator = emit.create("scf.yield", values)
            if region == 0:
                results[0].owner.move_before(terminator)
    return list(made.results)


def _loop_in_either_direction(
    start: Size, stop: Size, step: Size, initial: Sequence[Any], iteration: Callable[[Any, list[Any]], Iteration]
) -> list[Any]:
    stride = Value.of_size(step)
    checks.require(stride.ne(0), lambda: ValueError("range() arg 3 must not be zero"))
    distance = select(stride > 0, Value.of_size(stop - start), Value.of_size(start - stop))
    count = sizes.unknown(((distance + abs(stride) - 1) / abs(stride)).parts[0], -2 * _INDEX_BOUND, 2 * _INDEX_BOUND)

    def counted(number: Any, carried: list[Any]) -> Iteration:
        index = sizes.materialise(start + to_size(number) * step)
        return iteration(integer(sizes.unknown(index, -_INDEX_BOUND, _INDEX_BOUND)), carried)

    return counted_loop(0, integer(sizes.minimum(sizes.maximum(count, 0), _INDEX_BOUND)), 1, initial, counted)
