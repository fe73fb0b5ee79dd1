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

T = TypeVar("T")
Function = Callable[..., Any]

CACHE_FOLDERS = ("STEPWELL_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
LEAST_CALLS = 5
COLUMN_WIDTH = 22


def timed_call(function: Function, arguments: tuple[Any, ...]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def steady_seconds(function: Function, arguments: tuple[Any, ...], patience: float = 0.2) -> float:
    """The median time of a call, after one that does not count."""
    function(*arguments)
    times: list[float] = []
    while len(times) < LEAST_CALLS or sum(times) < patience:
        times.append(timed_call(function, arguments)[0])
    return statistics.median(times)


def in_child(function: Callable[..., T], *arguments: Any, limit: float | None = None, **environment: str) -> T:
    """Call it in a new process with empty caches, where no other library's threads are spinning.

    Raises `TimeoutError` after `limit` seconds, and `BrokenProcessPool` if the process dies.
    """
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        settings = dict.fromkeys(CACHE_FOLDERS, caches) | environment
        with concurrent.futures.ProcessPoolExecutor(1, context) as child:
            group = child.submit(_prepare_child, settings).result()
            try:
                result = child.submit(function, *arguments).result(limit)
                child.shutdown()
                return result
            finally:
                # Along with the compilers that it has started, which would disturb the next measurement.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)


def _prepare_child(settings: dict[str, str]) -> int:
    os.environ.update(settings)
    os.setpgid(0, 0)
    return os.getpid()


def with_progress(items: Sequence[T], description: str) -> Iterable[T]:
    """The bar is drawn only between items, so it takes no time from them."""
    from rich import console, progress

    terminal = console.Console()
    options = {"auto_refresh": False, "transient": True, "disable": not terminal.is_terminal}
    return progress.track(items, description, console=terminal, **options)


def describe_machine(packages: Iterable[str]) -> str:
    # Not at the top, where every child would load it ahead of its timed first call.
    from stepwell.passes.target import find_target

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in dict.fromkeys(packages))
    cores = len(os.sched_getaffinity(0))
    return f"{model[1] if model else platform.machine()} ({find_target().name}), {cores} cores; {versions}"


def table_row(name: str, cells: Iterable[str]) -> str:
    return name.ljust(COLUMN_WIDTH) + "".join(cell.rjust(COLUMN_WIDTH) for cell in cells)
