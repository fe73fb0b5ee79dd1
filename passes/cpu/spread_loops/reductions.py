"""Computes a loop's carried values: combines the partial reductions of lanes or threads, and runs the serial tail."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from ... import emit, lowlevel
from ...emit import Val
from ...nests import expr as ex
from ...nests.expr import Expr
from ...target import Target
from ...vectors import all_lanes, extract, shuffle
from . import tree
from .carried_values import Reduction
from .frame import Frame
from .lanes import LanePlan
from .memory import FIRST_LANE
from .values import Values
from .writer import Writer


def merged(target: Target, reduction: Reduction, start: Val, count: Val, part: Callable[[Val], Val]) -> tuple[Val, Val]:
    """Combines `start` with `count` partial results. Also returns whether that surely matches the original loop."""
    a, b = _operands(start)
    combined, is_sure = reduction.combined(a, b)

    def add(number: Val, so_far: Val, was_sure: Val) -> list[Val]:
        values = Values(target)
        values.bind([a, b], [so_far, part(number)])
        return [values(combined), was_sure if is_sure is None else was_sure & values(is_sure)]

    zero, one, true = lowlevel.word(0), lowlevel.word(1), emit.const(emit.integer(1), 1)
    result, sure = emit.for_loop(zero, count, one, [start, true], add, keep_type=True)
    return result, sure


def _lane_reader(frame: Frame, vector: Val) -> Callable[[Val], Val]:
    """Returns a function that extracts a lane. It goes through memory, since the lane's number is a variable."""
    element = vector.type.element_type
    is_mask = element == emit.integer(1)
    stored = vector.convert("arith.extui", emit.integer(8)) if is_mask else vector
    slot, kept = frame.slot(stored.type), stored.type.element_type
    slot.set(stored)

    def read(lane: Val) -> Val:
        indices = emit.segments(-(2**31))
        address = emit.op("llvm.getelementptr", [slot.address, lane], elem_type=kept, rawConstantIndices=indices)
        value = emit.op("llvm.load", [address], kept)
        return value.ne(0) if is_mask else value

    return read


def merged_lanes(frame: Frame, target: Target, lanes: LanePlan, reduction: Reduction, start: Val, parts: Val) -> Val:
    a, b = _operands(start)
    (combined, is_sure), count = reduction.combined(a, b), lanes.count
    while count := count // 2:
        values = Values(target)
        values.lanes = replace(lanes, varying=a.dims | b.dims, count=count)
        values.bind([a, b], [shuffle(parts, parts, range(first, first + count)) for first in (0, count)])
        parts = values(combined)
        if is_sure is not None:
            frame.give_up_if(~all_lanes(values(is_sure)))
    values = Values(target)
    values.bind([a, b], [start, extract(parts, 0)])
    if is_sure is not None:
        frame.give_up_if(~values(is_sure))
    return values(combined)


def _operands(like: Val) -> list[Expr]:
    return [ex.op("dim", type_=ex.type_name(like.type), predicate=number) for number in range(2)]


def _without_branches(value: Expr, variable: Expr) -> Expr:
    """Rewrites `s + x if c else s` as `s + (x if c else -0.0)`: the same bits, with a shorter dependence chain."""
    if value.name != "arith.select" or not value.is_float or value.args[0].dims & variable.dims:
        return value
    test, *cases = value.args
    addends = []
    for case in (_without_branches(case, variable) for case in cases):
        others = [arg for arg in case.args if not arg.dims & variable.dims]
        if case is not variable and not (case.name == "arith.addf" and variable in case.args and others):
            return value
        addends.append(ex.const(value.type, -0.0) if case is variable else others[0])
    return ex.op("arith.addf", variable, ex.op("arith.select", test, *addends))


def run_tail(writer: Writer, lanes: LanePlan, now: dict[tree.Carried, Val]) -> dict[tree.Carried, Val]:
    """Runs the tail for each active lane in turn, so that a float sum keeps its order. Returns the recurrences."""
    if not now and not lanes.tail:
        return {}
    values, index = writer.values, lanes.loop.index
    nexts = [_without_branches(each.next, each.variable) for each in now]
    leaves = [leaf for leaf in lanes.tail_inputs(nexts) if leaf is not index]
    fixed: dict[Hashable, Val] = {leaf: values(leaf) for leaf in leaves if not values.varies(leaf)}
    fixed.update({each.buffer: writer.buffer(each.buffer) for each in tree.accesses(lanes.tail)})
    readers = {leaf: _lane_reader(writer.frame, values(leaf)) for leaf in leaves if values.varies(leaf)}
    first, step = values.known[FIRST_LANE], values(lanes.loop.step)

    def iteration(lane: Val, *carried: Val) -> list[Val]:
        scalars = Values(values.target)
        scalars.known.update(fixed)
        scalars.bind([index, *(each.variable for each in now)], [first + lane * step, *carried])
        scalars.bind(list(readers), [read(lane) for read in readers.values()])
        tail = Writer(writer.plan, writer.frame, scalars, writer.log)
        tail.only, tail.held = lanes.serial, writer.held
        tail.statements(lanes.tail)
        return [scalars(each) for each in nexts]

    ends = emit.for_loop(
        lowlevel.word(0), values.active, lowlevel.word(1), list(now.values()), iteration, keep_type=True
    )
    return dict(zip(now, ends, strict=True))
