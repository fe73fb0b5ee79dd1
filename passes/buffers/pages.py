"""Emits calls of `madvise` on the whole pages of a buffer, through helper functions that it adds to the module."""

import enum
from collections.abc import Callable

from mlir import ir

from .. import abi, emit
from ..emit import Val
from ..lowlevel import call, load, store, word

_PAGE_BYTES = 64 << 10  # A multiple of the page size on every target.


class _Advice(enum.IntEnum):
    DONTNEED = 4
    FREE = 8
    HUGEPAGE = 14
    NOHUGEPAGE = 15


def discard_if(condition: Val, module: ir.Module, buffer: Val, size: Val, is_caller_memory: bool) -> Val:
    """Tries to zero `size` bytes, which span several pages, by discarding the pages. Returns whether it did."""

    def discard() -> list[Val]:
        return [_call_helper(module, "stepwell_discard_pages", _discard, _address(buffer), word(size))]

    if is_caller_memory:
        # Python allocates the results itself. A C caller, whose context has no callback, may have given a device the
        # pages' physical addresses.
        emit.declare_once(module, abi.CONTEXT, [], [emit.pointer()])
        condition &= load(emit.call(abi.CONTEXT, [], [emit.pointer()])[0], abi.ContextField.CALLBACK).ne(0)
    return emit.if_else(condition, discard, lambda: [condition], [condition.type])[0]


def set_huge_if(condition: Val, module: ir.Module, buffer: Val, size: Val, is_huge: bool) -> None:
    """Chooses the size of the pages that later faults bring in."""

    def advise() -> None:
        advice = word(_Advice.HUGEPAGE if is_huge else _Advice.NOHUGEPAGE)
        _call_helper(module, "stepwell_advise_pages", _advise, _address(buffer), word(size), advice)

    emit.if_else(condition, advise)


def _address(buffer: Val) -> Val:
    return word(emit.op("memref.extract_aligned_pointer_as_index", [buffer], emit.index()))


def _call_helper(module: ir.Module, name: str, body: Callable[..., Val], *arguments: Val) -> Val:
    types, results = [argument.type for argument in arguments], [emit.integer(1)]
    if name not in ir.SymbolTable(module.operation):
        with ir.InsertionPoint.at_block_begin(module.body):
            function = emit.function(name, types, results, private=True)
        function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        with ir.InsertionPoint(block := emit.new_block(function, 0, types)):
            emit.create("func.return", [body(*map(Val, block.arguments))])
    return emit.call(name, arguments, results)[0]


def _pointer(address: Val) -> Val:
    return address.convert("llvm.inttoptr", emit.pointer())


def _whole_pages(address: Val, size: Val) -> tuple[Val, Val]:
    return (address + (_PAGE_BYTES - 1)) & -_PAGE_BYTES, (address + size) & -_PAGE_BYTES


def _advise(address: Val, size: Val, advice: Val) -> Val:
    first, end = _whole_pages(address, size)
    return call(
        "madvise", _pointer(first), end - first, advice.convert("arith.trunci", emit.integer(32)), result="w"
    ).eq(0)


def _discard(address: Val, size: Val) -> Val:
    first, end = _whole_pages(address, size)
    # An emulator may accept the advice and ignore it. This word then survives.
    store(1, _pointer(first), 0)
    is_discarded = _advise(address, size, word(_Advice.DONTNEED))
    # Only private anonymous pages come back as zeros, and only they accept this advice.
    is_anonymous = _advise(address, size, word(_Advice.FREE))
    for start, stop in ((address, first), (end, address + size)):
        call("memset", _pointer(start), emit.const(emit.integer(32), 0), stop - start, result="p")
    return is_discarded & is_anonymous & load(_pointer(first), 0).eq(0)
