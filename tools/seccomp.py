"""Has the kernel kill this process at any system call that could change something outside it.

The filter is an allowlist, so it also covers calls that later kernels add. It kills where it could return an error,
since code that ignored the error would go on to a wrong result. Landlock could do neither, and does not cover a file's
mode, owner or times.
"""

import ctypes
import errno
import os
import struct
import termios
from collections.abc import Iterable
from typing import TypeAlias

from . import system_calls

# An instruction of classic BPF: an opcode, how many instructions to skip if a test holds and if not, and a constant.
Instruction: TypeAlias = tuple[int, int, int, int]
Program: TypeAlias = list[Instruction]

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_LOAD, _EQUALS, _ABOVE, _AT_LEAST, _HAS_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x35, 0x45, 0x06
_ALLOW: Instruction = (_RETURN, 0, 0, 0x7FFF_0000)
_KILL: Instruction = (_RETURN, 0, 0, 0x8000_0000)
_NOT_IMPLEMENTED: Instruction = (_RETURN, 0, 0, 0x0005_0000 | errno.ENOSYS)
# Offsets in `struct seccomp_data`.
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_AUDIT_ARCHITECTURES = {"x86_64": 0xC000_003E, "aarch64": 0xC000_00B7}

_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _ALL_THREADS = 38, 1, 1
_CLONE_THREAD, _MADV_REMOVE, _PROT_WRITE, _TCGETS2 = 0x1_0000, 9, 2, 0x802C_542A
_IOCTLS = (termios.TCGETS, _TCGETS2, termios.TIOCGWINSZ, termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO)


def confine(read_only: Iterable[range]) -> None:
    """Install the filter for good. The addresses in `read_only` cannot be made writable again.

    Descriptors that are already open stay usable. Raises `OSError` if the kernel refuses.
    """
    machine = os.uname().machine
    if machine not in system_calls.MACHINES:
        raise OSError(errno.ENOSYS, f"there is no filter for {machine}")
    program = _filter(machine, read_only)
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in program))
    header = struct.pack("@HP", min(len(program), 0xFFFF), ctypes.addressof(code))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    if libc.prctl(*map(word, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))) or libc.syscall(
        *map(word, (system_calls.others(machine)["seccomp"], _SET_MODE_FILTER, _ALL_THREADS)), header
    ):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _filter(machine: str, read_only: Iterable[range]) -> Program:
    rules = {
        "open": _if_any_bit(1, WRITING_FLAGS, _KILL, _ALLOW),
        "openat": _if_any_bit(2, WRITING_FLAGS, _KILL, _ALLOW),
        "ioctl": _if_among(1, _IOCTLS, _ALLOW, _KILL),
        # This one punches a hole in the mapped file.
        "madvise": _if_among(2, [_MADV_REMOVE], _KILL, _ALLOW),
        "clone": _if_any_bit(0, _CLONE_THREAD, _ALLOW, _KILL),
        # A filter cannot read its flags. The C library then falls back to `clone`.
        "clone3": [_NOT_IMPLEMENTED],
        "kill": _if_among(0, [os.getpid()], _ALLOW, _KILL),
        "tgkill": _if_among(0, [os.getpid()], _ALLOW, _KILL),
        "prlimit64": _if_among(0, [0], _ALLOW, _KILL),
    }
    others = system_calls.others(machine)
    blocks = {number: [_ALLOW] for number in system_calls.harmless(machine).values()}
    blocks |= {others[name]: rule for name, rule in rules.items() if name in others}
    program = [_load(_ARCHITECTURE), (_EQUALS, 1, 0, _AUDIT_ARCHITECTURES[machine]), _KILL, _load(_NUMBER)]
    for number, block in blocks.items():
        program += [(_EQUALS, 0, len(block), number), *block]
    # This rule comes last, since it may be longer than a jump can skip.
    program += [(_EQUALS, 1, 0, others["mprotect"]), _KILL]
    program += [_load_argument(2), (_HAS_ANY_BIT, 1, 0, _PROT_WRITE), _ALLOW]
    return [*program, *(each for addresses in read_only for each in _kill_if_address_in(addresses)), _ALLOW]


def _load(offset: int) -> Instruction:
    return _LOAD, 0, 0, offset


def _load_argument(position: int, is_high_half: bool = False) -> Instruction:
    return _load(_ARGUMENTS + 8 * position + 4 * is_high_half)


def _if_any_bit(position: int, bits: int, then: Instruction, otherwise: Instruction) -> Program:
    return [_load_argument(position), (_HAS_ANY_BIT, 0, 1, bits), then, otherwise]


def _if_among(position: int, values: Iterable[int], then: Instruction, otherwise: Instruction) -> Program:
    tests = (each for value in values for each in ((_EQUALS, 0, 1, value), then))
    return [_load_argument(position), *tests, otherwise]


def _kill_if_address_in(addresses: range) -> Program:
    """Compares the first argument with both ends, 32 bits at a time. Outside them, it falls through."""
    (first_high, first_low), (last_high, last_low) = divmod(addresses[0], 2**32), divmod(addresses[-1], 2**32)
    return [
        _load_argument(0, is_high_half=True),
        (_ABOVE, 3, 0, first_high),
        (_EQUALS, 0, 8, first_high),
        _load_argument(0),
        (_AT_LEAST, 0, 6, first_low),
        _load_argument(0, is_high_half=True),
        (_ABOVE, 4, 0, last_high),
        (_EQUALS, 0, 2, last_high),
        _load_argument(0),
        (_ABOVE, 1, 0, last_low),
        _KILL,
    ]
