"""Measures how Stepwell scales: with memory bandwidth, threads, peak memory, more data and longer programs.

Run it as `python -m benchmarks.scaling`.
"""

import concurrent.futures
import os
import re
from pathlib import Path

import numpy as np

import stepwell as sw

from .catalog import all_benchmarks
from .measuring import Function, describe_machine, in_child, steady_seconds, table_row, timed_call, with_progress

# For each kernel, the exponent p such that its data grows as size**p.
GROWTH = {"damped_wave": 1, "distances": 2, "softmax": 2, "layer_norm": 2, "standardize_columns": 2}
COMPUTE_BOUND = ["damped_wave", "matmul", "feed_forward", "attention"]
STATEMENTS = {
    "chain": "x = x * {k}.5 + np.abs(y - x)",
    "reductions": "x = x - x.mean(0) * {k} + y.max()",
    "stencils": "x[1:-1] += {k}.1 * (x[2:] - x[:-2])",
}
_ELEMENTS_BEYOND_CACHES = 1 << 25


def bandwidths() -> dict[str, float]:
    """In GB/s, counting each array once."""
    x, y, out = (np.ones(_ELEMENTS_BEYOND_CACHES) for _ in range(3))
    cores = len(os.sched_getaffinity(0))

    def scale(out: np.ndarray, x: np.ndarray) -> None:
        out[:] = np.maximum(2 * x + 1, 0)

    def update(out: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        out[:] = x * y + x

    def norm(x: np.ndarray, y: np.ndarray) -> float:
        return ((x - y) ** 2).sum()

    with concurrent.futures.ThreadPoolExecutor(cores) as pool:
        parts = np.array_split(out, cores), np.array_split(x, cores)
        rates = {"copy": 2 * x.nbytes / steady_seconds(lambda: [*pool.map(np.copyto, *parts)], ())}
    for function, arrays in ((scale, (out, x)), (update, (out, x, y)), (norm, (x, y))):
        rates[function.__name__] = len(arrays) * x.nbytes / steady_seconds(sw.compile(function, fullgraph=True), arrays)
    return {name: rate / 1e9 for name, rate in rates.items()}


def _prepared(name: str, is_compiled: bool, more: float = 1) -> tuple[Function, tuple[np.ndarray, ...]]:
    benchmark = all_benchmarks()[name]
    function = sw.compile(benchmark.function, fullgraph=True) if is_compiled else benchmark.function
    return function, benchmark.arguments(round(benchmark.race_size * more))


def seconds(names: list[str]) -> list[float]:
    return [steady_seconds(*_prepared(name, is_compiled=True)) for name in names]


def speed_up(name: str, data: float) -> float:
    more = data ** (1 / GROWTH[name])
    return steady_seconds(*_prepared(name, False, more)) / steady_seconds(*_prepared(name, True, more))


def peak_megabytes(name: str, is_compiled: bool) -> float:
    """What the first call adds to the process, with its code already compiled."""

    def status(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    function, arguments = _prepared(name, is_compiled)
    if is_compiled:
        function.lower(*arguments).compiled()
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    function(*arguments)
    return (status("VmHWM") - before) / 1024


def compile_seconds(statement: str, counts: list[int]) -> list[float]:
    """The first call's time for programs of each of `counts` statements, after a warm-up that loads the compiler."""
    times = []
    for count in [1, *counts]:
        names, body = {"np": np}, [statement.format(k=k) for k in range(count)]
        exec("\n    ".join(["def program(x, y):", *body, "return x"]), names)
        arguments = np.ones((300, 300)), np.ones((300, 300))
        times.append(timed_call(sw.compile(names["program"], fullgraph=True), arguments)[0])
    return times[1:]


def main() -> None:
    print(describe_machine(["stepwell", "numpy"]))
    print("", table_row("bandwidth", ["GB/s", "of a copy's"]), sep="\n")
    rates = in_child(bandwidths)
    for name, rate in rates.items():
        print(table_row(name, [f"{rate:.1f}", f"{rate / rates['copy']:.0%}"]))

    print("", table_row("threads", ["two over one"]), sep="\n")
    one, two = (in_child(seconds, COMPUTE_BOUND, STEPWELL_NUM_THREADS=threads) for threads in "12")
    for name, alone, together in zip(COMPUTE_BOUND, one, two, strict=True):
        print(table_row(name, [f"{alone / together:.2f}"]))

    print("", table_row("data", ["peak MB", "NumPy's", "speed-up", "on ten times as much"]), sep="\n")
    for name in with_progress(list(GROWTH), "kernels"):
        peaks = [in_child(peak_megabytes, name, is_compiled) for is_compiled in (True, False)]
        print(
            table_row(
                name, (f"{each:.1f}" for each in [*peaks, in_child(speed_up, name, 1), in_child(speed_up, name, 10)])
            )
        )

    print("", table_row("compile time", ["12 statements, s", "120 statements, s", "ratio"]), sep="\n")
    for name in with_progress(list(STATEMENTS), "programs"):
        short, long = in_child(compile_seconds, STATEMENTS[name], [12, 120])
        print(table_row(name, (f"{each:.2f}" for each in (short, long, long / short))))


if __name__ == "__main__":
    main()
