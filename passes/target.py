"""The machines that we generate code for."""

import functools
import os
import platform
from dataclasses import dataclass, replace

from ..runtime import cpus

LINE_BYTES = 64
PAGE_BYTES = 4096  # The smallest page. Addresses this far apart share a set of the L1 cache.
# The hardware prefetches far past the end of a buffer, and so takes the cache lines of another thread's that is nearer.
PREFETCH_GAP_BYTES = 32 << 10


class TargetError(ValueError):
    """A target that is unknown, or that this machine cannot run."""


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    features: str  # In LLVM's notation.
    vector_bits: int
    vector_registers: int
    has_fma: bool
    masks_words: bool  # Masked loads and stores of 32-bit and 64-bit lanes are fast.
    masks_bytes: bool  # Masked loads and stores of 8-bit and 16-bit lanes are fast too.
    l1_bytes: int
    l2_bytes: int
    has_dot_products: bool = False  # One instruction adds the products of two bfloat16 or four int8 to each lane.

    def can_mask(self, bits: int) -> bool:
        """Whether masked loads and stores of lanes this wide are fast."""
        return self.masks_bytes or (self.masks_words and bits >= 32)

    @property
    def level(self) -> str:
        """The target's name without optional extensions, such as `x86-64-v4` for `x86-64-v4-bf16`."""
        return self.name.removesuffix(_BFLOAT16)

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def runs_here(self) -> bool:
        return cpus.runs_here(self.name)

    def require_runs_here(self) -> None:
        if not self.runs_here:
            raise TargetError(f"this machine cannot run code for {self.name}; unset or change STEPWELL_CPU")


_X86 = "x86_64-unknown-linux-gnu"
_ARM = "aarch64-unknown-linux-gnu"
_KIB = 1024
_BFLOAT16 = "-bf16"
# By default LLVM limits its own copies and fills to 256 bits, and uses the gather instruction, which on AMD's
# processors is slower than a load for each lane.
_AVX512 = "+avx512f,-prefer-256-bit,+prefer-no-gather"
_V4 = Target("x86-64-v4", _X86, _AVX512, 512, 32, True, True, True, 32 * _KIB, 1024 * _KIB)

# Within an architecture, the most capable target comes first.
TARGETS = {
    target.name: target
    for target in (
        replace(
            _V4, name=_V4.name + _BFLOAT16, features=f"{_V4.features},+avx512bf16,+avx512vnni", has_dot_products=True
        ),
        _V4,
        Target("x86-64-v3", _X86, "+avx2,+fma", 256, 16, True, True, False, 32 * _KIB, 512 * _KIB),
        Target("x86-64-v2", _X86, "+sse4.2", 128, 16, False, False, False, 32 * _KIB, 256 * _KIB),
        Target("aarch64", _ARM, "+neon,-outline-atomics", 128, 32, True, False, False, 64 * _KIB, 1024 * _KIB),
    )
}

# glibc's numbers for `sysconf`, which Python has no names for.
_SC_LEVEL1_DCACHE_SIZE = 188
_SC_LEVEL2_CACHE_SIZE = 191


def find_target(cpu: str = "") -> Target:
    """The target called `cpu`; by default the one that STEPWELL_CPU names, or else this machine."""
    name = cpu or os.environ.get("STEPWELL_CPU") or "host"
    if name == "host":
        return _host()
    if name not in TARGETS:
        raise TargetError(f"unknown CPU {name!r}: choose from host, {', '.join(sorted(TARGETS))}")
    return TARGETS[name]


def shipped(cpu: str = "") -> str:
    """The `cpu` to compile a saved program for.

    Extensions such as bf16 are used only if they are asked for by name, since many machines of the same level lack
    them.
    """
    target = find_target(cpu)
    return cpu if target.name in (cpu or os.environ.get("STEPWELL_CPU"), target.level) else target.level


# The driver compiles PTX for any newer GPU. 7.0 is the first version with bfloat16 matmuls.
PTX_TARGET = Target("sm_80", "nvptx64-nvidia-cuda", "+ptx70", 128, 255, True, False, False, 0, 0)


@functools.cache
def _host() -> Target:
    best = next((target for target in TARGETS.values() if target.runs_here), None)
    if best is None:
        raise TargetError(f"needs Linux on x86-64-v2 or aarch64, not {platform.system()} on this {platform.machine()}")
    l1_bytes = _cache_size(_SC_LEVEL1_DCACHE_SIZE, best.l1_bytes)
    return replace(best, l1_bytes=l1_bytes, l2_bytes=_cache_size(_SC_LEVEL2_CACHE_SIZE, best.l2_bytes))


def _cache_size(number: int, default: int) -> int:
    try:
        size = os.sysconf(number)
    except OSError:
        return default
    return size if size > 0 else default
