"""The only functions that compiled code may import. All are in libc, libm or libpthread."""

import ctypes
import functools

from .elf import LoadError

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1 fabs floor fma
    fmax fmin fmod frexp hypot ldexp log log10 log1p log2 modf nearbyint pow rint round roundeven sin sincos sinh
    sqrt tan tanh trunc
"""
_SYSTEM = """
    bcmp memcmp memcpy memmove memset free madvise posix_memalign realloc clock_gettime sched_yield
    pthread_create pthread_detach pthread_self pthread_sigmask sem_init sem_post sem_wait sigfillset
"""
IMPORTS = frozenset([*_SYSTEM.split(), *(name + suffix for name in _MATH.split() for suffix in ("", "f"))])

# The interpreter itself links to all three libraries.
process = ctypes.CDLL(None, use_errno=True)


@functools.cache
def import_address(name: str) -> int:
    if name not in IMPORTS:
        raise LoadError(f"compiled code may not import {name!r}")
    try:
        return ctypes.cast(process[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise LoadError(f"this system's C library lacks {name!r}") from None
