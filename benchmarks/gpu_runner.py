"""Checks each program of this bundle against NumPy, and times it beside PyTorch. Exits with 1 if any is wrong."""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import stepwell as sw
from benchmarks.catalog import assert_agrees
from benchmarks.gpu_cases import MATMULS, STREAMING, gpu_benchmarks, leaves, torch_versions
from stepwell.runtime.cuda.device import find_device

HERE = Path(__file__).parent
PEERS = ("eager", "torch.compile")
_MAX_RUNS = 30
_MAX_SECONDS = 1.0
# This many calls are queued before each wait, so that one call's Python overhead overlaps another's kernels.
_CALLS_IN_FLIGHT = 10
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
    calls, times = _CALLS_IN_FLIGHT if seconds_for(1) < _MAX_SECONDS / _MAX_RUNS / _CALLS_IN_FLIGHT else 1, []
    while len(times) < _MAX_RUNS and sum(times) < _MAX_SECONDS:
        times.append(seconds_for(calls))
    return 1e3 * statistics.median(times) / calls


def copy_bandwidth(device):
    """The bytes read and written in a millisecond by the driver's own copy."""
    size = _COPIED_BYTES[device.backend]
    with device.using():
        target, source = device.allocate(size), device.allocate(size)
        taken = milliseconds(device.copy, (target, source, size), device.wait)
        device.free(target)
        device.free(source)
    return 2 * size / taken


def share(name, size, times, bandwidth):
    """Stepwell's speed as a share of copy bandwidth or of cuBLAS, for the programs where one of those is the limit."""
    ours, eager = times["stepwell"], times.get("eager")
    if name in STREAMING and isinstance(ours, float):
        benchmark = gpu_benchmarks()[name]
        arguments = benchmark.arguments(size)
        moved = sum(each.nbytes for each in (*arguments, benchmark.function(*arguments)))
        return f"{moved / ours / bandwidth:.0%} of copy bandwidth"
    if name in MATMULS and isinstance(ours, float) and isinstance(eager, float):
        return f"{eager / ours:.0%} of cuBLAS"
    return ""


def check(program, arguments, expected):
    assert_agrees(leaves((program(*arguments), arguments)), expected)


def measure(name, sizes, device):
    benchmark, programs = gpu_benchmarks()[name], [sw.load(HERE / "programs" / f"{name}-{n}.swp") for n in sizes]
    with np.load(HERE / "programs" / f"{name}.npz") as expected:
        check(programs[0], benchmark.arguments(sizes[0]), tuple(expected.values()))
    # Results at the timed size are too large to put in the bundle, so NumPy computes them here.
    theirs = benchmark.arguments(sizes[-1])
    check(programs[-1], benchmark.arguments(sizes[-1]), leaves((benchmark.function(*theirs), theirs)))
    arguments = benchmark.arguments(sizes[-1])
    residents = [sw.Tensor(x).to(device.name).data if isinstance(x, np.ndarray) else x for x in arguments]
    with device.using():
        return milliseconds(programs[-1], residents, device.wait)


def measure_peer(name, size, device, peer):
    import torch

    if (function := torch_versions().get(name)) is None:
        return "-"
    place, wait = ("cuda", torch.cuda.synchronize) if device.backend == "cuda" else ("cpu", torch.cpu.synchronize)
    arguments = gpu_benchmarks()[name].arguments(size)
    tensors = [torch.from_numpy(x).to(place) if isinstance(x, np.ndarray) else x for x in arguments]
    return milliseconds(function if peer == "eager" else torch.compile(function), tensors, wait)


def attempt(measurement, *arguments):
    try:
        return measurement(*arguments)
    except Exception as error:
        print(f"{arguments[0]}: {type(error).__name__}: {error}", file=sys.stderr)
        return "WRONG" if isinstance(error, AssertionError) else "FAILED"


def main():
    bundle = json.loads((HERE / "bundle.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=bundle["sizes"], metavar="NAME", help="these programs alone")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="(default: both)")
    options = parser.parse_args()
    try:
        device, failures = find_device(bundle["device"]), 0
    except sw.DeviceError as error:
        return str(error)
    if device.backend != "cuda":
        print("These are the simulator's times, beside PyTorch on the CPU. They say nothing of a GPU's.")
    bandwidth = copy_bandwidth(device)
    print(f"Copy bandwidth: {bandwidth / 1e6:.0f} GB/s")
    print(f"{'milliseconds':22}{'size':>10}" + "".join(f"{title:>15}" for title in ("stepwell", *options.peers)))
    for name in options.only or bundle["sizes"]:
        sizes = bundle["sizes"][name]
        times = {"stepwell": attempt(measure, name, sizes, device)}
        times |= {peer: attempt(measure_peer, name, sizes[-1], device, peer) for peer in options.peers}
        failures += times["stepwell"] in ("WRONG", "FAILED")
        cells = "".join(f"{cell:15.3f}" if isinstance(cell, float) else f"{cell:>15}" for cell in times.values())
        print(f"{name:22}{sizes[-1]:10}{cells}  {share(name, sizes[-1], times, bandwidth)}".rstrip(), flush=True)
    print(f"{failures} FAILED" if failures else "All results are right.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
