"""The cases of the GPU bundle. Each is a generator that checks, yields `CHECKED`, and then yields its measurements."""

import importlib.util
import os
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import stepwell as sw
from stepwell.runtime.cuda.device import find_device

from .catalog import all_benchmarks, assert_agrees
from .gpu_cases import MATMULS, STREAMING, gpu_benchmarks, leaves, torch_versions
from .gpu_report import CHECKED, OURS
from .measuring import steady_seconds

_MAX_RUNS = 30
_MAX_SECONDS = 0.4
# Calls are queued for about this long before each wait, so that one call's Python overlaps another's kernels.
_SECONDS_IN_FLIGHT = 0.003
# The size of the copy that measures bandwidth, for each backend.
_COPIED_BYTES = {"cuda-sim": 1 << 20, "cuda": 1 << 29}


def milliseconds(function, arguments, wait):
    """The median time of a call after a warm-up, with the arguments already on the device."""

    def seconds_for(calls):
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        wait()
        return time.perf_counter() - start

    seconds_for(1)
    calls, times = 1 + int(_SECONDS_IN_FLIGHT / seconds_for(1)), []
    while len(times) < _MAX_RUNS and sum(times) < _MAX_SECONDS:
        times.append(seconds_for(calls))
    return 1e3 * statistics.median(times) / calls


def machine(backend):
    """Its description, and the bytes that the driver's own copy reads and writes in a millisecond."""
    device, size = find_device(backend), _COPIED_BYTES[backend]
    yield CHECKED
    with device.using():
        taken = milliseconds(device.copy, (device.allocate(size), device.allocate(size), size), device.wait)
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    yield OURS, f"{device.model}; {len(os.sched_getaffinity(0))} cores{''.join(f' of {each}' for each in cpu[:1])}"
    yield "bandwidth", 2 * size / taken


def share(name, cells, bandwidth):
    """Stepwell's speed as a share of copy bandwidth or of cuBLAS, for the programs where one of those is the limit."""
    ours, eager = cells[OURS], cells.get("eager")
    if name in STREAMING and isinstance(ours, float):
        return f"{cells['bytes'] / ours / bandwidth:.0%} of copy bandwidth"
    if name in MATMULS and isinstance(ours, float) and isinstance(eager, float):
        return f"{eager / ours:.0%} of cuBLAS"
    return ""


def _check(loaded, benchmark, size):
    """Returns NumPy's results and its arguments afterwards."""
    ours, theirs = benchmark.arguments(size), benchmark.arguments(size)
    expected = leaves((benchmark.function(*theirs), theirs))
    assert_agrees(leaves((loaded(*ours), ours)), expected)
    return expected


def program(folder, name, sizes, backend, peers):
    benchmark, device = gpu_benchmarks()[name], find_device(backend)
    for size in sizes:
        expected = _check(loaded := sw.load(folder / "programs" / f"{name}-{size}.swp"), benchmark, size)
    yield "bytes", sum(np.asarray(each).nbytes for each in expected)
    arguments = benchmark.arguments(sizes[-1])
    residents = [sw.Tensor(x).to(backend).data if isinstance(x, np.ndarray) else x for x in arguments]
    timed = {peer: found for peer in peers if (found := _peer(name, peer, arguments, backend))}
    yield CHECKED
    with device.using():
        yield OURS, milliseconds(loaded, residents, device.wait)
    for peer, found in timed.items():
        yield peer, milliseconds(*found)


def _peer(name, peer, arguments, backend):
    """The arguments of `milliseconds`, after a first call. None if there is no such version, or it fails."""
    try:
        import torch

        if (function := torch_versions().get(name)) is None:
            return None
        place, wait = ("cuda", torch.cuda.synchronize) if backend == "cuda" else ("cpu", torch.cpu.synchronize)
        tensors = [torch.tensor(x, device=place) if isinstance(x, np.ndarray) else x for x in arguments]
        function = function if peer == "eager" else torch.compile(function)
        function(*tensors)
        wait()
    except Exception as error:
        print(f"{name} with {peer}: {type(error).__name__}: {error}", file=sys.stderr)
        return None
    return function, tensors, wait


def streams(folder, library, bundle):
    """A program takes the library's arrays while its own stream is still computing them, and hands the result back."""
    if importlib.util.find_spec(library) is None:
        yield OURS, "not installed"
        return
    module, size = importlib.import_module(library), bundle["sizes"]["saturated_sum"][-1]
    loaded = sw.load(folder / "programs" / f"saturated_sum-{size}.swp")
    is_torch = library == "torch"
    with module.cuda.stream(module.cuda.Stream()) if is_torch else module.cuda.Stream(non_blocking=True):
        a = module.zeros(size, dtype=module.float32, **{"device": "cuda"} if is_torch else {})
        for step in range(1, 21):
            a += 1 / 64
            result = module.from_dlpack(loaded(sw.Tensor(a).data, sw.Tensor(a * 2).data))
            assert (float(result.min()), float(result.max())) == (step / 16, step / 16)
    yield OURS, "right"


def threads(folder, names, count):
    os.environ["STEPWELL_NUM_THREADS"] = str(count)
    programs = {name: (sw.load(folder / "programs" / f"{name}-cpu.swp"), all_benchmarks()[name]) for name in names}
    for loaded, benchmark in programs.values():
        _check(loaded, benchmark, benchmark.race_size)
    yield CHECKED
    for name, (loaded, benchmark) in programs.items():
        yield name, 1e3 * steady_seconds(loaded, benchmark.arguments(benchmark.race_size))
    yield OURS, "right"
