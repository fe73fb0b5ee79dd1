"""The ops of a simplified graph that its picture shows, and the dataflow edges between them."""

from dataclasses import dataclass

from mlir import ir

from ...passes.analysis.aliasing import is_buffer
from ...passes.walk import blocks_of, body_of, functions, nested_ops, producer, terminator_of
from .origins import number_of

_UNSHOWN = {"sw.constant", "sw.broadcast", "sw.check", "scf.yield", "scf.condition", "func.func"}
# These may make no code of their own, and become part of whatever uses them: an index, or a fused multiply-add.
ABSORBED = {f"sw.{name}" for name in ("reshape", "transpose", "slice", "read", "iota", "gather", "mul", "cast")}


@dataclass
class Node:
    """An op or an argument of the graph. Arguments have negative numbers."""

    number: int
    name: str
    label: str
    type: str
    operands: list[int]


def nodes_of(module: ir.Module) -> list[Node]:
    """In program order."""
    function = functions(module)[0]
    nodes: list[Node] = []
    sources: dict[ir.Value, list[int]] = {}
    for position, argument in enumerate(body_of(function).arguments):
        nodes.append(Node(-1 - position, "argument", f"%arg{position}", _short(argument.type), []))
        sources[argument] = [-1 - position]
    for op in nested_ops(function)[1:]:
        operands = list(dict.fromkeys(number for value in op.operands for number in _sources(value, sources)))
        is_shown = op.name not in _UNSHOWN and not (op.name == "func.return" and not operands)
        if is_shown:
            nodes.append(Node(number_of(op), op.name, _label(op), _type(op), operands))
        for value in [*op.results, *(argument for block in blocks_of(op) for argument in block.arguments)]:
            sources[value] = [number_of(op)] if is_shown else operands
        if op.name in ("sw.write", "sw.scatter"):
            sources[op.operands[0]] = [number_of(op)]
        elif op.name == "func.call":
            sources |= {value: [number_of(op)] for value in op.operands if is_buffer(value)}
    return _without_checks(nodes)


def _sources(value: ir.Value, sources: dict[ir.Value, list[int]]) -> list[int]:
    """The nodes that produce `value`. A result of a loop or a branch comes from its blocks' terminators."""
    if (op := producer(value)) is None or not op.regions:
        return sources[value]
    ends = [terminator_of(block).operands for block in blocks_of(op)]
    handed = [end[len(end) - len(op.results) + value.result_number] for end in ends if len(end) >= len(op.results)]
    return [number for each in handed for number in _sources(each, sources)] or sources[value]


def _without_checks(nodes: list[Node]) -> list[Node]:
    """Drops what only the run-time checks use, such as the comparing of sizes, and loops that no edge touches."""
    needed: set[int] = set()
    for node in reversed(nodes):
        if node.number in needed or (node.operands and not node.type) or node.name == "func.call":
            needed.update([node.number, *node.operands])
    return [node for node in nodes if node.number in needed]


def _label(op: ir.Operation) -> str:
    if op.name == "func.call":
        purpose = op.attributes["callee"].value.partition(".")[0]
        return {"setup": "set-up", "interrupt": "Ctrl-C"}.get(purpose, "call to NumPy")
    details = [op.attributes[name].value for name in ("kind", "predicate") if name in op.attributes]
    return " ".join([op.name.partition(".")[2], *map(str, details)])


def _type(op: ir.Operation) -> str:
    return _short(op.results[0].type) if op.results and not op.regions else ""


def _short(type_: ir.Type) -> str:
    if not isinstance(type_, ir.ShapedType):
        return str(type_)
    sizes = ",".join("?" if size < 0 else str(size) for size in type_.shape)
    return (
        f"{type_.element_type}[{sizes}]" if isinstance(type_, ir.RankedTensorType) else f"{type_.element_type} buffer"
    )
