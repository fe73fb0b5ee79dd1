"""Names loaded code for Linux's `perf`, in the map file that Python's `-X perf` writes too."""

import os
import sys
from collections.abc import Iterable


def is_wanted() -> bool:
    """Python 3.11 takes the option, though it writes no map of its own."""
    is_on = "perf" in sys._xoptions or os.environ.get("PYTHONPERFSUPPORT", "0") not in ("", "0")
    return is_on or getattr(sys, "is_stack_trampoline_active", bool)()


def add(functions: Iterable[tuple[int, int, str]]) -> None:
    """Takes each function's address, size and name. `perf` looks only in /tmp, where others could plant a link."""
    lines = "".join(f"{address:x} {size:x} {' '.join(name.split())}\n" for address, size, name in functions)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "wb") as file:
        file.write(lines.encode(errors="replace"))
