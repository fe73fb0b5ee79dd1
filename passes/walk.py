"""Ways through the IR."""

from collections.abc import Container, Iterator

from mlir import ir


def ops_in(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block.operations]


def blocks_of(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def body_of(op: ir.Operation, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def terminator_of(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def functions(module: ir.Module) -> list[ir.Operation]:
    """The functions that have a body."""
    return [op for op in ops_in(module.body) if op.name == "func.func" and len(op.regions[0].blocks)]


def is_public(function: ir.Operation) -> bool:
    return "sym_visibility" not in function.attributes


def find(root: ir.Operation, names: Container[str]) -> list[ir.Operation]:
    """The ops under `root` that have one of `names`, inner ones first."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in names:
            found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return found


def nested_ops(op: ir.Operation) -> list[ir.Operation]:
    """`op` and all that it holds, in program order."""
    found = []

    def visit(inner: ir.Operation) -> ir.WalkResult:
        found.append(inner)
        return ir.WalkResult.ADVANCE

    op.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def producer(value: ir.Value) -> ir.Operation | None:
    """The op that defines `value`; None for a block argument, which the bindings cannot compare to an op by `==`."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def users(value: ir.Value) -> list[ir.Operation]:
    """One entry for each use."""
    return [use.owner.operation for use in value.uses]


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def is_unused(op: ir.Operation) -> bool:
    return all(next(iter(result.uses), None) is None for result in op.results)


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    while (op := op.parent) is not None:
        yield op.operation


def holder_in(op: ir.Operation, block: ir.Block) -> ir.Operation:
    """The op of `block` that is or holds `op`."""
    return next(each for each in (op, *ancestors(op)) if each.block == block)


def replace(op: ir.Operation, *values: ir.Value) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


_FREE_OF_EFFECTS = ("arith.", "tensor.", "memref.reinterpret_cast", "memref.alloc", "memref.get_global", "memref.cast")


def remove_unused(op: ir.Operation) -> None:
    """Erase the leftovers of a rewrite: unused arithmetic, views and allocations."""
    for block in blocks_of(op):
        for inner in reversed(ops_in(block)):
            if inner.name.startswith(_FREE_OF_EFFECTS) and is_unused(inner):
                inner.erase()
            elif inner.regions and not inner.name.startswith("linalg."):
                remove_unused(inner)
