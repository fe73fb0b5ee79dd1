"""IR and assembly as lines, each with the number of the op that it comes from, and diffs between listings."""

import difflib
import re
from collections import Counter
from dataclasses import dataclass, field

from mlir import ir

from ...passes.walk import nested_ops
from .origins import FILE

MAX_LINES = 10_000
_MAX_LINE_LENGTH = 400
_MAX_ELEMENTS = 16  # Larger constants are elided.

_LOCATION = re.compile(rf' loc\((?:"{FILE}":(\d+):0|unknown)\)')
_NUMBERED = re.compile(r"[%^][\w.$-]+")
_LINE_DIRECTIVE = re.compile(r"\s*\.loc\s+\d+\s+(\d+)")
_DEBUG_ONLY = re.compile(r"\s*\.(file|cfi_|L(tmp|func_begin|func_end)\d+:|size)|\s*$")


@dataclass
class Listing:
    """`counts` has the number of ops of each name. `length` is the number of lines before truncation."""

    lines: list[str]
    numbers: list[int]
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.length = len(self.lines)
        self.lines = [line[:_MAX_LINE_LENGTH] + "…" * (len(line) > _MAX_LINE_LENGTH) for line in self.lines[:MAX_LINES]]
        del self.numbers[MAX_LINES:]


def of_module(module: ir.Module) -> Listing:
    text = module.operation.get_asm(enable_debug_info=True, use_local_scope=True, large_elements_limit=_MAX_ELEMENTS)
    lines: list[str] = []
    numbers: list[int] = []
    unclosed: list[int] = []
    for line in text.splitlines():
        found = _LOCATION.findall(line)
        lines.append(bare := _LOCATION.sub("", line))
        numbers.append(int(found[-1] or 0) if found else 0)
        # An op with regions has its location after the last of them.
        opens, closes = bare.endswith("{"), bare.lstrip().startswith("}")
        if closes and not opens and unclosed:
            numbers[unclosed.pop()] = numbers[-1]
        elif opens and not closes:
            unclosed.append(len(lines) - 1)
    return Listing(lines, numbers, Counter(op.name for op in nested_ops(module.operation)))


def of_assembly(text: str) -> Listing:
    """The listing omits the debug line tables, from which it takes the op numbers."""
    lines, numbers, number, is_debug_section = [], [], 0, False
    for line in text.splitlines():
        if re.match(r"\s*\.(section|text|data|bss)\b", line):
            is_debug_section, number = ".debug_" in line, 0
        if directive := _LINE_DIRECTIVE.match(line):
            number = int(directive[1])
        elif not is_debug_section and not _DEBUG_ONLY.match(line):
            lines.append(line.expandtabs())
            numbers.append(number if re.match(r"\s+[a-z]", line) else 0)
    return Listing(lines, numbers)


def changes(before: Listing, after: Listing) -> list[tuple[int, int, int, int]]:
    """The start and end, in both listings, of each range that differs. SSA names and indentation are ignored."""
    old, new = ([_NUMBERED.sub("%", line.strip()) for line in listing.lines] for listing in (before, after))
    return [opcode[1:] for opcode in difflib.SequenceMatcher(None, old, new).get_opcodes() if opcode[0] != "equal"]
