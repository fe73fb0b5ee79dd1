"""What the benchmarks share: fresh processes, steady timings and tables."""

import concurrent.futures
import contextlib
import importlib.metadata
import multiprocessing
import os
import platform
import re
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

T = TypeVar("T")
Function = Callable[..., Any]

CACHE_FOLDERS = ("STEPWELL_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
# These can hold OpenBLAS to an older CPU's kernels, at half its speed, which would flatter Stepwell.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
MIN_CALLS = 5
COLUMN_WIDTH = 22


def timed_call(function: Function, arguments: tuple[Any, ...]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def steady_seconds(function: Function, arguments: tuple[Any, ...], patience: float = 0.2) -> float:
    """The median time of a call after one warm-up, over at least `MIN_CALLS` calls and `patience` seconds."""
    function(*arguments)
    times: list[float] = []
    total = 0.0
    while len(times) < MIN_CALLS or total < patience:
        times.append(timed_call(function, arguments)[0])
        total += times[-1]
    return statistics.median(times)


def in_child(function: Callable[..., T], *arguments: Any, limit: float | None = None, **environment: str) -> T:
    """Call it in a new process with empty caches, where no other library's threads are spinning.

    Raises `TimeoutError` after `limit` seconds, and `BrokenProcessPool` if the process dies.
    """
    context = multiprocessing.get_context("spawn")
    inherited = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        settings = inherited | dict.fromkeys(CACHE_FOLDERS, caches) | environment
        with concurrent.futures.ProcessPoolExecutor(1, context) as child:
            # Set before the child starts, since it loads NumPy before it runs anything.
            with mock.patch.dict(os.environ, settings, clear=True):
                group = child.submit(_start_process_group).result()
            try:
                result = child.submit(function, *arguments).result(limit)
                child.shutdown()
                return result
            finally:
                # Kill the whole group, since compilers that the child started would disturb the next measurement.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)


def _start_process_group() -> int:
    os.setpgid(0, 0)
    return os.getpid()


def with_progress(items: Sequence[T], description: str) -> Iterable[T]:
    """The bar is drawn only between items, so it takes no time from them."""
    from rich import console, progress

    terminal = console.Console()
    options = {"auto_refresh": False, "transient": True, "disable": not terminal.is_terminal}
    return progress.track(items, description, console=terminal, **options)


def blas_kernel() -> str:
    """The library and the CPU kernel that NumPy's matmul uses in this process."""
    import numpy  # noqa: F401
    import threadpoolctl

    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    return ", ".join(dict.fromkeys(f"{each['internal_api']} {each.get('architecture', '')}" for each in libraries))


def describe_machine(packages: Iterable[str]) -> str:
    # Not at the top, where every child would load it ahead of its timed first call.
    from stepwell.passes.target import find_target

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in dict.fromkeys(packages))
    cores = len(os.sched_getaffinity(0))
    cpu = f"{model[1] if model else platform.machine()} ({find_target().name})"
    return f"{cpu}, {cores} cores; BLAS kernel {in_child(blas_kernel)}; {versions}"


def table_row(name: str, cells: Iterable[str]) -> str:
    return name.ljust(COLUMN_WIDTH) + "".join(cell.rjust(COLUMN_WIDTH) for cell in cells)
