"""Splits a module of LLVM IR by function, so that threads can generate its code, and links the objects into one."""

import re
import struct
from collections.abc import Sequence

from ...runtime.loader.elf import ABSOLUTE, RELOCATIONS, SYMBOL_TABLE, UNDEFINED, ElfObject, Section

# The split depends only on the module, so that every machine makes the same object.
_MIN_PARTITION_CHARACTERS = 16_000
_MAX_PARTITIONS = 8
_DEFINITION = re.compile(r"^define (internal )?(.*) \{\n(?:.+\n|\n)*?\}\n", re.MULTILINE)
_VARIABLE = re.compile(r"^@\S+ = (?:\w+ )*global ", re.MULTILINE)

_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_STRINGS, _HIDDEN, _HEADER_BYTES = 3, 2, 64


def split(text: str) -> list[str]:
    """Each function is defined in one partition, and declared in the others. All have the constants that they use."""
    functions = sorted(_DEFINITION.finditer(text), key=lambda found: -len(found[0]))
    total = sum(len(found[0]) for found in functions)
    count = min(len(functions), total // _MIN_PARTITION_CHARACTERS, _MAX_PARTITIONS)
    if count < 2 or _VARIABLE.search(text):
        return [text]
    loads, homes = [0] * count, {}
    for found in functions:
        homes[found.start()] = lightest = loads.index(min(loads))
        loads[lightest] += len(found[0])

    def in_partition(found: re.Match[str], number: int) -> str:
        if homes[found.start()] != number:
            return f"declare {'hidden ' * bool(found[1])}{found[2]}\n"
        return found[0].replace("internal", "hidden", bool(found[1]))

    return [_DEFINITION.sub(lambda found, k=k: in_partition(found, k), text) for k in range(count)]  # type: ignore[misc]


def link(objects: Sequence[bytes]) -> bytes:
    """One relocatable object, as from `ld -r`. Sections stay apart, and hidden symbols become local again."""
    parts = [ElfObject(data) for data in objects]
    # The sections are: the null one, the strings, the symbols, and then the other sections of each part.
    numbers: dict[tuple[int, int], int] = {}
    for k, part in enumerate(parts):
        kept = (n for n, section in enumerate(part.sections) if n and section.kind not in (SYMBOL_TABLE, _STRINGS))
        numbers |= {(k, n): 3 + len(numbers) + new for new, n in enumerate(kept)}
    tables = [next(section for section in part.sections if section.kind == SYMBOL_TABLE) for part in parts]
    # LLVM keeps the names of sections and of symbols in one table.
    strings = [part.contents(part.sections[table.link]) for part, table in zip(parts, tables, strict=True)]
    bases = [sum(map(len, strings[:k])) for k in range(len(parts))]

    # A symbol's key is its name if other parts can see it, and otherwise its part and number.
    symbols: dict[object, tuple[int, ...]] = {}
    keys: list[list[object]] = []
    for k, part in enumerate(parts):
        keys.append([each.name if each.is_global else (k, n) for n, each in enumerate(part.symbols)])
        entries = _SYMBOL.iter_unpack(part.contents(tables[k]))
        for key, (name, info, other, home, *extent) in zip(keys[k], entries, strict=True):
            if key not in symbols or symbols[key][3] == UNDEFINED:
                binding = (info & 0xF, 0) if other == _HIDDEN else (info, other)
                home = home if home in (UNDEFINED, ABSOLUTE) else numbers[k, home]
                symbols[key] = (name + bases[k], *binding, home, *extent)
    ordered = sorted(symbols, key=lambda key: symbols[key][1] >> 4 != 0)
    positions = {key: position for position, key in enumerate(ordered)}
    local_count = sum(symbol[1] >> 4 == 0 for symbol in symbols.values())

    sections = [
        (parts[0].sections[0], b""),
        (parts[0].sections[tables[0].link], b"".join(strings)),
        (tables[0]._replace(link=1, info=local_count), b"".join(_SYMBOL.pack(*symbols[key]) for key in ordered)),
    ]
    for k, n in numbers:
        section = parts[k].sections[n]
        contents = parts[k].contents(section)
        if section.kind == RELOCATIONS:
            section = section._replace(link=2, info=numbers[k, section.info])
            contents = b"".join(
                _RELOCATION.pack(offset, kind, positions[keys[k][symbol]], addend)
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(contents)
            )
        sections.append((section._replace(name=section.name + bases[k]), contents))
    return _written(objects[0][:_HEADER_BYTES], sections)


def _written(header: bytes, sections: Sequence[tuple[Section, bytes]]) -> bytes:
    data, table = bytearray(header), b""
    for section, contents in sections:
        data += bytes(-len(data) % max(section.alignment, 1))
        table += _SECTION.pack(
            *section._replace(offset=len(data) if section.kind else 0, size=len(contents) or section.size)
        )
        data += contents
    data += bytes(-len(data) % 8)
    struct.pack_into("<Q", data, 40, len(data))
    struct.pack_into("<HH", data, 60, len(sections), 1)
    return bytes(data + table)
