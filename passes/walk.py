"""Finds ops and values in the IR, and makes the small edits that many passes need."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from mlir import ir

LOOPS = ("scf.for", "scf.while")


def ops_in(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block.operations]


def blocks_of(op: ir.Operation) -> list[ir.Block]:
    # The bindings end an iteration with a C++ exception, which takes longer than all the indexing.
    regions = op.regions
    return [block for number in range(len(regions)) for block in _indexed(regions[number].blocks)]


def _indexed(blocks: ir.BlockList) -> list[ir.Block]:
    return [blocks[0]] if len(blocks) == 1 else list(blocks)


def body_of(op: ir.Operation, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def terminator_of(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def functions(module: ir.Module) -> list[ir.Operation]:
    """The functions that have a body."""
    return [op for op in ops_in(module.body) if op.name == "func.func" and len(op.regions[0].blocks)]


def is_public(function: ir.Operation) -> bool:
    return "sym_visibility" not in function.attributes or function.attributes["sym_visibility"].value == "public"


def is_script(op: ir.Operation) -> bool:
    """Whether a top-level op is for the transform dialect's interpreter, and no part of the program."""
    return op.name.startswith("transform.") or (op.name == "builtin.module" and not find(op, ["func.func"]))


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
    """`op` and all the ops nested in it, in program order."""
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


def block_of(value: ir.Value) -> ir.Block:
    return value.owner if (op := producer(value)) is None else op.block


def is_constant(value: ir.Value) -> bool:
    return (op := producer(value)) is not None and op.name == "arith.constant"


def constant_int(value: ir.Value) -> int | None:
    """The value of an integer or index, if it is a constant."""
    return int(value.owner.attributes["value"].value) if is_constant(value) else None


def defined_values(*ops: ir.Operation) -> set[ir.Value]:
    """The results and block arguments of `ops` and of all the ops inside them."""
    inside = [inner for op in ops for inner in nested_ops(op)]
    arguments = {value for op in inside for block in blocks_of(op) for value in block.arguments}
    return arguments | {value for op in inside for value in op.results}


def captured_values(*ops: ir.Operation) -> list[ir.Value]:
    """The values that are used in `ops` but defined outside them, in order of first use."""
    defined = defined_values(*ops)
    used = dict.fromkeys(value for op in ops for inner in nested_ops(op) for value in inner.operands)
    return [value for value in used if value not in defined]


def users(value: ir.Value) -> list[ir.Operation]:
    """The op of each use, so an op that uses `value` twice is listed twice."""
    return [use.owner.operation for use in value.uses]


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def is_used(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is not None


def is_unused(op: ir.Operation) -> bool:
    return not any(map(is_used, op.results))


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    while (op := op.parent) is not None:
        yield op.operation


def holder_in(op: ir.Operation, block: ir.Block) -> ir.Operation:
    """`op` or its ancestor that lies directly in `block`."""
    return next(each for each in (op, *ancestors(op)) if each.block == block)


def replace(op: ir.Operation, *values: ir.Value) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def uses_of(value: ir.Value) -> list[tuple[ir.Operation, int]]:
    """A snapshot of the uses of `value`, as (op, operand number) pairs for `redirect_uses`."""
    return [(use.owner.operation, use.operand_number) for use in value.uses]


def redirect_uses(uses: Iterable[tuple[ir.Operation, int]], value: ir.Value) -> None:
    for user, number in uses:
        user.operands[number] = value


def remap_operands(root: ir.Operation, replacements: Mapping[ir.Value, ir.Value]) -> None:
    """Replace operands of `root` and of all the ops inside it."""
    for op in nested_ops(root):
        for number, operand in enumerate(op.operands):
            if operand in replacements:
                op.operands[number] = replacements[operand]


def set_signature(function: ir.Operation, inputs: Sequence[ir.Type], results: Sequence[ir.Type]) -> None:
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))


def deduplicate(names: dict[str, str], kernel: ir.Operation, name: str, variant: str = "") -> str:
    """Erase `kernel` if an equal one of the same `variant` is in the table `names`; otherwise add it as `name`.

    Returns the name of the kernel that remains.
    """
    text = f"{variant} {kernel.get_asm(use_local_scope=True, print_generic_op_form=True)}"
    if text in names:
        kernel.erase()
    else:
        names[text] = name
        kernel.attributes["sym_name"] = ir.StringAttr.get(name)
    return names[text]


_FREE_OF_EFFECTS = ("arith.", "tensor.", "memref.reinterpret_cast", "memref.alloc", "memref.get_global", "memref.cast")


def remove_unused(op: ir.Operation) -> None:
    """Erase the leftovers of a rewrite: unused arithmetic, views and allocations."""
    for block in blocks_of(op):
        for inner in reversed(ops_in(block)):
            if inner.name.startswith(_FREE_OF_EFFECTS) and is_unused(inner):
                inner.erase()
            elif inner.regions and not inner.name.startswith("linalg."):
                remove_unused(inner)
