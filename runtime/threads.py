"""How many threads compiled code may use."""

import ctypes
import math
import os
from pathlib import Path

from . import signals

MAX_WORKERS = 1024  # The capacity of the thread pool.

_limit = MAX_WORKERS
# Incremented whenever the thread count that contexts have cached may be stale.
epoch = ctypes.c_int64()


def thread_count() -> int:
    return min(_available(), _limit)


def set_limit(count: int) -> None:
    """Calls that start from now on use at most `count` threads."""
    global _limit
    _limit = max(1, count) if count < _available() else MAX_WORKERS
    _new_epoch()


def _new_epoch() -> None:
    epoch.value += 1


os.register_at_fork(after_in_child=_new_epoch)


def _available() -> int:
    """STEPWELL_NUM_THREADS, or else as many as the affinity mask, the quota and OMP_NUM_THREADS allow."""
    if setting := os.environ.get("STEPWELL_NUM_THREADS", "").strip():
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"STEPWELL_NUM_THREADS must be a positive integer, not {setting!r}")
        return min(int(setting), MAX_WORKERS)
    return math.ceil(min(len(os.sched_getaffinity(0)), MAX_WORKERS, cpu_quota(), _share()))


def _share() -> float:
    """joblib, Dask and torchrun put each worker's share of the cores in OpenMP's variable, which may be a list."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (outermost.isdecimal() and int(outermost)) or math.inf


def cpu_quota(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """The smallest CPU quota, in CPUs, among this process's cgroups and their ancestors."""
    quota = math.inf
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            words = " ".join(_read(root / controllers / folder / name) for name in files).split()
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def _read(path: Path) -> str:
    with signals.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
