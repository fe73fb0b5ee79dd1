"""Reads a 64-bit, little-endian, relocatable ELF object."""

import struct
from typing import NamedTuple

WRITABLE, ALLOCATED, EXECUTABLE = 1, 2, 4
UNDEFINED, ABSOLUTE = 0, 0xFFF1
SYMBOL_TABLE, RELOCATIONS, _ZEROS = 2, 4, 8
_MAGIC, _RELOCATABLE = b"\x7fELF\x02\x01", 1


class LoadError(Exception):
    """Object code that cannot be loaded here."""


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    section: int
    value: int
    is_global: bool
    size: int


class Relocation(NamedTuple):
    section: int
    offset: int
    kind: int
    symbol: int
    addend: int


class ElfObject:
    """`relocations` holds only those that apply to sections which occupy memory."""

    def __init__(self, data: bytes) -> None:
        magic, kind, self.machine, table, count = struct.unpack_from("<6s10xHH20xQ12xH", data)
        if (magic, kind) != (_MAGIC, _RELOCATABLE):
            raise LoadError("not a 64-bit relocatable ELF object")
        self._data = data
        self.sections = [Section(*struct.unpack_from("<IIQQQQIIQQ", data, table + 64 * i)) for i in range(count)]
        self.symbols: list[Symbol] = []
        self.relocations: list[Relocation] = []
        for section in self.sections:
            if section.kind == SYMBOL_TABLE:
                names = self.contents(self.sections[section.link])
                self.symbols = [
                    Symbol(names[name : names.index(0, name)].decode(), home, value, info >> 4 != 0, size)
                    for name, info, home, value, size in struct.iter_unpack("<IBxHQQ", self.contents(section))
                ]
            elif section.kind == RELOCATIONS and self.sections[section.info].flags & ALLOCATED:
                entries = struct.iter_unpack("<QIIq", self.contents(section))
                self.relocations += [Relocation(section.info, *entry) for entry in entries]

    def contents(self, section: Section) -> bytes:
        """Empty for a section of zeros."""
        if section.kind == _ZEROS:
            return b""
        if section.offset + section.size > len(self._data):
            raise LoadError("the object is truncated")
        return self._data[section.offset : section.offset + section.size]
