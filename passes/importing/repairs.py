"""Undoes the few folds by which upstream's `canonicalize` and `cse` leave the normal form."""

from mlir import ir

from .. import emit
from ..analysis.aliasing import is_buffer
from ..emit import Val
from ..nests import expr as ex
from ..nests import memories
from ..nests.emitter import ScalarEmitter
from ..nests.reader import GENERIC
from ..nests.writer import computed
from ..walk import find, is_tensor, producer, redirect_uses, replace, uses_of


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


def _return_copies(terminator: ir.Operation) -> None:
    """Each tensor that is returned gets a buffer of its own, which a nest must write."""
    returned = list(terminator.operands)
    for number, value in enumerate(returned):
        source = getattr(producer(value), "name", "") if is_tensor(value) else "sw."
        if not source.startswith("sw.") and (source != GENERIC or value in returned[:number]):
            tensor = memories.memory_of(value)
            assert tensor.shape is not None
            terminator.operands[number] = computed(tensor.shape, ex.load(tensor, ex.dims(len(tensor.shape)))).value


_REPAIRS = {
    **dict.fromkeys(("memref.alloc", "memref.alloca", "memref.get_global", "memref.view"), _flatten),
    "linalg.fill": _unshare,
    "arith.select": _branch,
    "func.return": _return_copies,
}
