"""Which targets' code this machine can run."""

import platform

# NumPy queries the CPU and the operating system. A CPU's model name is unreliable, especially in a virtual machine.
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found, unused-ignore]

_V2 = ("SSSE3", "SSE41", "SSE42", "POPCNT")
_V3 = (*_V2, "AVX", "AVX2", "FMA3", "F16C")
_V4 = (*_V3, "AVX512F", "AVX512CD", "AVX512VL", "AVX512BW", "AVX512DQ")

# Each target's architecture and required CPU features. Within an architecture, the best target comes first.
NEEDS = {
    "x86-64-v4-bf16": ("x86_64", (*_V4, "AVX512BF16", "AVX512VNNI")),
    "x86-64-v4": ("x86_64", _V4),
    "x86-64-v3": ("x86_64", _V3),
    "x86-64-v2": ("x86_64", _V2),
    "aarch64": ("aarch64", ("ASIMD",)),
}


def runs_here(target: str) -> bool:
    machine, features = NEEDS[target]
    return (platform.system(), platform.machine()) == ("Linux", machine) and all(map(__cpu_features__.get, features))
