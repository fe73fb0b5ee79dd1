"""Undoes the few folds by which upstream's `canonicalize` and `cse` leave the normal form."""

from mlir import ir

from ...dialects.attributes import ORDERED
from .. import emit
from ..analysis.aliasing import is_buffer
from ..emit import Val
from ..nests import expr as ex
from ..nests import memories
from ..nests.emitter import ScalarEmitter
from ..nests.nest import identity
from ..nests.reader import GENERIC
from ..walk import body_of, find, is_constant, producer, redirect_uses, replace, terminator_of, uses_of
from .normal_form import fills_before


def repair(function: ir.Operation) -> None:
    for op in find(function, _REPAIRS):
        with ir.InsertionPoint(op), op.location, ex.rewriting():
            _REPAIRS[op.name](op)


def _flatten(op: ir.Operation) -> None:
    """A buffer of constant length has got a static type, and a view of all of it has become the buffer itself."""
    type_ = op.result.type
    if (
        type_.rank != 1
        or not type_.has_static_shape
        or type_.memory_space is not None
        or memories.is_strided(op.result)
    ):
        return
    flat_type = memories.flat_type(type_.element_type)
    with ir.InsertionPoint.after(op):
        is_allocation = op.name == "memref.alloc"
        uses = uses_of(op.result)
        if not is_allocation and all(user.name == "memref.cast" or user.name.startswith("vector.") for user, _ in uses):
            return
        flat = (
            emit.alloc(type_.element_type, type_.shape[0])
            if is_allocation
            else emit.op("memref.cast", [op.result], flat_type)
        ).value
    redirect_uses(uses, flat)
    casts = [user for user, _ in uses if user.name == "memref.cast" and user.result.type == flat_type]
    if nests := [(user, number) for user, number in uses if user.name.startswith("linalg.")]:
        with ir.InsertionPoint.after(flat.owner):
            view = memories.dense_view(ScalarEmitter(), memories.memory_of(flat), type_.shape)
        redirect_uses(nests, view.value)
    for cast in casts:
        replace(cast, flat)
    if is_allocation:
        op.erase()


def _unshare(fill: ir.Operation) -> None:
    uses = uses_of(fill.result) if fill.results else []
    if len(uses) > 1 or any(user.block != fill.block for user, _ in uses):
        for use in uses:
            with ir.InsertionPoint(use[0]):
                redirect_uses([use], fill.clone().result)
        fill.erase()


def _branch(select: ir.Operation) -> None:
    """Alias analysis follows buffers through `scf.if`."""
    if is_buffer(select.result):
        condition, a, b = map(Val, select.operands)
        replace(select, emit.if_else(condition, lambda: [a], lambda: [b], [a.type])[0].value)


def _accumulate_again(generic: ir.Operation) -> None:
    """A reduction of a constant has been folded to its accumulator, or to the constant."""
    if ORDERED in generic.attributes or "reduction" not in str(generic.attributes["iterator_types"]):
        return
    end, first = terminator_of(body_of(generic)), generic.attributes["operandSegmentSizes"][0]
    for number, result in enumerate(end.operands):
        output, total = generic.operands[first + number], body_of(generic).arguments[first + number]
        if result != total and not is_constant(result):
            continue
        fills = (
            [producer(output)] if generic.results else [op for op in fills_before(generic) if op.operands[1] == output]
        )
        if (fill := next(iter(fills), None)) is None or fill.name != "linalg.fill":
            continue
        start = fill.operands[0]
        given, operand = ex.outer(start), start if result == total else result
        for name in _IDEMPOTENT[given.is_float] + _ABSORBED[given.is_float]:
            # A sum or a product folds to a constant only if that absorbs all else.
            is_right = name in _IDEMPOTENT[given.is_float] or result == total or _absorbs(ex.outer(result))
            if is_right and identity(name, given.type) is given:
                with ir.InsertionPoint(end):
                    end.operands[number] = emit.op(name, [total, operand]).value
                break


def _absorbs(constant: ex.Expr) -> bool:
    return bool(constant.payload != constant.payload if constant.is_float else constant.payload == 0)


_IDEMPOTENT = {
    False: ("arith.ori", "arith.andi", "arith.maxsi", "arith.minsi"),
    True: ("arith.maximumf", "arith.minimumf"),
}
_ABSORBED = {False: ("arith.muli",), True: ("arith.addf", "arith.mulf")}
_REPAIRS = {
    GENERIC: _accumulate_again,
    **dict.fromkeys(("memref.alloc", "memref.alloca", "memref.get_global", "memref.view"), _flatten),
    "linalg.fill": _unshare,
    "arith.select": _branch,
}
