"""Maps object code into this process, without LLVM or a linker.

Start at `CodeObject`, here. `elf.py` parses the object, `relocations.py` has each architecture's relocations, and
`imports.py` lists the C functions that the code may call. `perf_map.py` names the code for `perf`.
"""

import ctypes
import mmap
import os
import struct
import sys

from . import perf_map
from .elf import ABSOLUTE, ALLOCATED, EXECUTABLE, UNDEFINED, WRITABLE, ElfObject, LoadError, Symbol
from .imports import import_address, process
from .relocations import ARCHITECTURES, STUB_BYTES, Architecture

# The segments, by their sections' flags, in the order of their addresses. None is both writable and executable.
_PROTECTIONS = {
    EXECUTABLE: mmap.PROT_READ | mmap.PROT_EXEC,
    0: mmap.PROT_READ,
    WRITABLE: mmap.PROT_READ | mmap.PROT_WRITE,
}
_leak = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


class CodeObject:
    """A loaded object. Its addresses are valid only while this Python object is alive. `perf` shows it by `label`."""

    def __init__(self, object_bytes: bytes, label: str = "runtime") -> None:
        machine = os.uname().machine
        try:
            elf = ElfObject(object_bytes)
            architecture = ARCHITECTURES.get(machine)
            if architecture is None or architecture.elf_machine != elf.machine:
                raise LoadError(f"the object was not compiled for {machine}")
            self._load(elf, architecture, label)
        except (struct.error, LookupError, ValueError, OverflowError) as error:
            raise LoadError(f"malformed object code: {error}") from error

    # These outlast the module's globals.
    _is_finalizing, _leak = staticmethod(sys.is_finalizing), staticmethod(_leak)

    def __del__(self) -> None:
        # Workers and daemon threads may still run the code while the interpreter clears its modules.
        if self._is_finalizing():
            self._leak(self.__dict__)

    def address(self, symbol: str) -> int:
        if symbol not in self._exports:
            raise LoadError(f"the object does not export {symbol!r}")
        return self._exports[symbol]

    def _load(self, elf: ElfObject, architecture: Architecture, label: str) -> None:
        # Each symbol has room for a stub at the start of the image.
        offsets, ends = _lay_out(elf, STUB_BYTES * len(elf.symbols))
        self._memory = memory = mmap.mmap(-1, ends[-1], flags=mmap.MAP_PRIVATE)
        base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        for number, offset in offsets.items():
            contents = elf.contents(elf.sections[number])
            memory[offset : offset + len(contents)] = contents

        def locate(symbol: Symbol) -> int:
            if symbol.section == UNDEFINED:
                return import_address(symbol.name)
            return symbol.value + (0 if symbol.section == ABSOLUTE else base + offsets[symbol.section])

        for section, offset, kind, number, addend in elf.relocations:
            if (rule := architecture.rules.get(kind)) is None:
                raise LoadError(f"relocations of type {kind} are not supported")
            symbol = elf.symbols[number]
            target = locate(symbol)
            if rule.via == "table" or (rule.via == "stub" and symbol.section == UNDEFINED):
                struct.pack_into("<8sQ", memory, STUB_BYTES * number, architecture.stub, target)
                target = base + STUB_BYTES * number + (len(architecture.stub) if rule.via == "table" else 0)
            place = offsets[section] + offset
            (old,) = rule.field.unpack_from(memory, place)
            rule.field.pack_into(memory, place, rule.patch(old, target + addend, base + place))

        self._exports = {s.name: locate(s) for s in elf.symbols if s.is_global and s.section != UNDEFINED}
        if perf_map.is_wanted():
            code = (
                s for s in elf.symbols if s.size and s.section in offsets and elf.sections[s.section].flags & EXECUTABLE
            )
            perf_map.add((locate(s), s.size, f"stepwell::{label}::{s.name.removeprefix('stepwell_')}") for s in code)
        # Linux makes the instruction cache coherent when a page first becomes executable.
        for start, end, protection in zip([0, *ends], ends, _PROTECTIONS.values(), strict=False):
            if end > start and process.mprotect(
                ctypes.c_void_p(base + start), ctypes.c_size_t(end - start), protection
            ):
                raise LoadError(f"cannot map executable code: {os.strerror(ctypes.get_errno())}")


def _lay_out(elf: ElfObject, end: int) -> tuple[dict[int, int], list[int]]:
    """Each section's offset in the image, at `end` or later, and where each segment ends."""
    offsets, ends = {}, []
    for flags in _PROTECTIONS:
        for number, section in enumerate(elf.sections):
            if section.flags & (ALLOCATED | EXECUTABLE | WRITABLE) == ALLOCATED | flags:
                offsets[number] = end + -end % max(section.alignment, 1)
                end = offsets[number] + section.size
        end += -end % mmap.PAGESIZE
        ends.append(end)
    return offsets, ends
