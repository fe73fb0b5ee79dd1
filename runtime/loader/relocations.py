"""The relocations that LLVM emits for position-independent code, on each architecture."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from .elf import LoadError

STUB_BYTES = 16


class Rule(NamedTuple):
    """One relocation type. `patch(old, target, place)` returns the field's new value.

    `via` says what the field refers to: the "symbol" itself, a call "stub", or an entry of the global offset "table".
    """

    field: struct.Struct
    patch: Callable[[int, int, int], int]
    via: str = "symbol"


class Architecture(NamedTuple):
    """`stub` jumps to the address that follows it. That address is also the symbol's entry in the offset table."""

    elf_machine: int
    stub: bytes
    rules: dict[int, Rule]


_I32, _U32, _I64 = struct.Struct("<i"), struct.Struct("<I"), struct.Struct("<q")


def _absolute(old: int, target: int, place: int) -> int:
    return target


def _relative(old: int, target: int, place: int) -> int:
    return target - place


def _signed(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise LoadError("a relocation is out of range")
    return value & (1 << bits) - 1


def _branch(old: int, target: int, place: int) -> int:
    return old | _signed(target - place >> 2, 26)


def _page(old: int, target: int, place: int) -> int:
    pages = _signed((target >> 12) - (place >> 12), 21)
    return old | (pages & 3) << 29 | (pages >> 2) << 5


def _within_page(scale: int, via: str = "symbol") -> Rule:
    return Rule(_U32, lambda old, target, place: old | (target & 0xFFF) >> scale << 10, via)


ARCHITECTURES = {
    "x86_64": Architecture(
        62,
        bytes.fromhex("ff2502000000 cccc"),  # jmp *2(%rip)
        {
            1: Rule(_I64, _absolute),  # 64
            2: Rule(_I32, _relative),  # PC32
            4: Rule(_I32, _relative, "stub"),  # PLT32
            24: Rule(_I64, _relative),  # PC64
            **dict.fromkeys((9, 41, 42), Rule(_I32, _relative, "table")),  # GOTPCREL, GOTPCRELX, REX_GOTPCRELX
        },
    ),
    "aarch64": Architecture(
        183,
        struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, .+8; br x16
        {
            257: Rule(_I64, _absolute),  # ABS64
            260: Rule(_I64, _relative),  # PREL64
            261: Rule(_I32, _relative),  # PREL32
            275: Rule(_U32, _page),  # ADR_PREL_PG_HI21
            277: _within_page(0),  # ADD_ABS_LO12_NC
            **{kind: _within_page(scale) for scale, kind in enumerate((278, 284, 285, 286, 299))},  # LDST8 to LDST128
            **dict.fromkeys((282, 283), Rule(_U32, _branch, "stub")),  # JUMP26, CALL26
            311: Rule(_U32, _page, "table"),  # ADR_GOT_PAGE
            312: _within_page(3, "table"),  # LD64_GOT_LO12_NC
        },
    ),
}
