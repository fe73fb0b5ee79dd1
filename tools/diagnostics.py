"""Messages about a source file, and the `expected-error {{...}}` comments that predict them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

# What MLIR calls text that it parsed from memory.
UNNAMED = "-"


@dataclass(frozen=True)
class Source:
    """A file, or one part of a split file. Blank lines stand in for the parts before it."""

    name: str
    text: str
    bytecode: bytes = b""

    @staticmethod
    def of(name: str, data: bytes) -> "Source":
        """Raises `UnicodeDecodeError` unless `data` is MLIR's bytecode, or UTF-8."""
        if data.startswith(b"ML\xefR"):
            return Source(name, "", data)
        return Source(name, data.decode("utf-8-sig").replace("\r\n", "\n"))


@dataclass(frozen=True)
class Diagnostic:
    """With no line, it is about the whole input."""

    message: str
    severity: str = "error"
    file: str = UNNAMED
    line: int = 0
    column: int = 0

    @classmethod
    def at(cls, location: ir.Location, message: str, severity: str = "error") -> "Diagnostic":
        for place in _file_locations(location):
            return cls(message, severity, place.filename, place.start_line, place.start_col)
        return cls(message, severity)

    def is_in(self, source: Source) -> bool:
        return self.file in (UNNAMED, source.name)

    def render(self, source: Source) -> str:
        file = source.name if self.is_in(source) else self.file
        place = f"{file}:{self.line}:{self.column}" if self.line else file
        heading, lines = f"{place}: {self.severity}: {self.message}", source.text.split("\n")
        if not (self.is_in(source) and 0 < self.line <= len(lines)):
            return heading
        # MLIR counts columns in bytes.
        before = lines[self.line - 1].encode()[: max(self.column - 1, 0)].decode(errors="ignore")
        return "\n".join([heading, lines[self.line - 1], re.sub(r"\S", " ", before) + "^"])


def _file_locations(location: ir.Location) -> Iterator[ir.Location]:
    if location.is_a_file():
        yield location
    elif location.is_a_name():
        yield from _file_locations(location.child_loc)
    elif location.is_a_callsite():
        yield from _file_locations(location.callee)
    elif location.is_a_fused():
        for part in location.locations:
            yield from _file_locations(part)


def from_mlir(diagnostic: ir.Diagnostic) -> Iterator[Diagnostic]:
    """The diagnostic and its notes, except the note that prints the op again."""
    for part in (diagnostic, *diagnostic.notes):
        if not part.message.startswith("see current operation"):
            yield Diagnostic.at(part.location, part.message, part.severity.name.lower())


_EXPECTATION = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)? *"
    r"(?:@(?P<where>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}"
)


def mismatches(source: Source, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """An error for each diagnostic that no comment expects, and for each expectation that no diagnostic matches."""
    lines = enumerate(source.text.split("\n"), start=1)
    comments = {number: found for number, line in lines if (found := _EXPECTATION.search(line))}
    left, errors = list(diagnostics), []
    for number, comment in comments.items():
        severity, text, line = comment["severity"], comment["text"], _expected_line(number, comments)
        try:
            pattern = re.compile(_pattern(text) if comment["regex"] else re.escape(text))
        except re.error as error:
            errors.append(Diagnostic(f"invalid regular expression: {error}", line=number, column=comment.start() + 1))
            continue
        candidates = (d for d in left if d.is_in(source) and (d.severity, d.line) == (severity, line))
        if met := next((d for d in candidates if pattern.search(d.message)), None):
            left.remove(met)
        else:
            message = f'expected {severity} "{text}" was not produced'
            errors.append(Diagnostic(message, line=number, column=comment.start() + 1))
    unexpected = [Diagnostic(f"unexpected {d.severity}: {d.message}", "error", d.file, d.line, d.column) for d in left]
    return unexpected + errors


def _expected_line(number: int, comments: dict[int, re.Match[str]]) -> int:
    where = comments[number]["where"] or "0"
    if where == "unknown":
        return 0
    if where not in ("above", "below"):
        return number + int(where)
    while number in comments:
        number += 1 if where == "below" else -1
    return number


def _pattern(text: str) -> str:
    """Only what stands between `{{` and `}}` is a regular expression."""
    pieces = re.split(r"\{\{(.*?)\}\}", text)
    return "".join(f"(?:{piece})" if position % 2 else re.escape(piece) for position, piece in enumerate(pieces))
