"""Races Stepwell against NumPy and the compilers that are installed, on unchanged NumPy functions.

Run it as `python -m benchmarks.race`. Each measurement has its own process and empty caches, and is checked against
NumPy. JAX gets the same source, with `jax.numpy` as `np`.
"""

import argparse
import importlib.metadata
import importlib.util
import math
import os
import statistics
import sys
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from .catalog import Benchmark, all_benchmarks, assert_agrees
from .measuring import MIN_CALLS, Function, describe_machine, in_child, table_row, timed_call, with_progress

STEADY_SECONDS = 1.0


class Timing(NamedTuple):
    first: float
    steady: float


# A timing, or why there is none.
Outcome = Timing | str


def ported(function: Function, wrap: Callable[[Function], Function], **replaced: Any) -> Function:
    """A copy of `function` whose module has the `replaced` names, and `wrap` around each of its functions."""
    names = function.__globals__ | replaced
    for name, value in function.__globals__.items():
        if isinstance(value, FunctionType) and value.__module__ == function.__module__:
            names[name] = wrap(FunctionType(value.__code__, names, name, value.__defaults__))
    return names[function.__name__]


def with_stepwell(stepwell: Any, function: Function, arguments: tuple[Any, ...]) -> Function:
    return stepwell.compile(function, fullgraph=True)


def with_numba(numba: Any, function: Function, arguments: tuple[Any, ...]) -> Function:
    return ported(function, numba.njit)


def with_parallel_numba(numba: Any, function: Function, arguments: tuple[Any, ...]) -> Function:
    return ported(function, numba.njit(parallel=True))


def with_jax(jax: Any, function: Function, arguments: tuple[Any, ...]) -> Function:
    jax.config.update("jax_enable_x64", True)
    counts = [position for position, argument in enumerate(arguments) if isinstance(argument, int)]
    compiled = jax.jit(ported(function, lambda each: each, np=jax.numpy), static_argnums=counts)
    return lambda *arguments: jax.block_until_ready(compiled(*arguments))


def with_inductor(torch: Any, function: Function, arguments: tuple[Any, ...]) -> Function:
    return torch.compile(function)


# The package that each contender needs, and how it compiles a function.
CONTENDERS: dict[str, tuple[str, Callable[..., Function]]] = {
    "numpy": ("numpy", lambda numpy, function, arguments: function),
    "stepwell": ("stepwell", with_stepwell),
    "numba": ("numba", with_numba),
    "numba-parallel": ("numba", with_parallel_numba),
    "jax": ("jax", with_jax),
    "inductor": ("torch", with_inductor),
}
# Inductor instead leaves what it cannot compile to NumPy, so a time from it does not show that it compiled anything.
COMPILE_WHOLE_OR_REFUSE = {"numba", "numba-parallel", "jax"}


def measure(benchmark: Benchmark, contender: str) -> Outcome:
    package, prepare = CONTENDERS[contender]
    original = benchmark.arguments(benchmark.race_size)
    arguments = benchmark.arguments(benchmark.race_size)
    try:
        function = prepare(importlib.import_module(package), benchmark.function, arguments)
        first, result = timed_call(function, arguments)
    except Exception:
        return "refused"
    try:
        expected_arguments = benchmark.arguments(benchmark.race_size)
        assert_agrees((result, arguments), (benchmark.function(*expected_arguments), expected_arguments))
    except (AssertionError, TypeError, ValueError):
        return "wrong"
    # Restoring only what a call changes leaves the other arguments in the cache, as a real loop would.
    changed = [
        (now, before) for now, before in zip(arguments, original, strict=True) if not np.array_equal(now, before)
    ]
    times: list[float] = []
    while len(times) < MIN_CALLS or sum(times) < STEADY_SECONDS:
        for now, before in changed:
            now[...] = before
        times.append(timed_call(function, arguments)[0])
    return Timing(first, statistics.median(times))


def measure_quietly(name: str, contender: str) -> Outcome:
    # The peers' warnings would break up the table.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    return measure(all_benchmarks()[name], contender)


def measure_in_child(name: str, contender: str, limit: float) -> Outcome:
    try:
        return in_child(measure_quietly, name, contender, limit=limit)
    except TimeoutError:
        return "too slow"
    except BrokenProcessPool:
        return "crashed"


def cell(outcome: Outcome) -> str:
    return outcome if isinstance(outcome, str) else f"{outcome.steady * 1e3:.2f} ({outcome.first:.2f})"


def speed_ups(row: dict[str, Outcome]) -> dict[str, float]:
    timed = {who: timing.steady for who, timing in row.items() if isinstance(timing, Timing)}
    plain = timed.pop("numpy", math.nan)
    return {who: plain / seconds for who, seconds in timed.items()}


def summary(rows: list[dict[str, Outcome]]) -> list[str]:
    """Geometric means. A program that a peer did not run does not count against that peer."""
    timed = [{who: timing for who, timing in row.items() if isinstance(timing, Timing)} for row in rows]
    timed = [row for row in timed if "numpy" in row]
    lines = []
    for contender in list(rows[0])[1:]:
        ran = [row for row in timed if contender in row]
        lines.append(f"{contender} ran {len(ran)} of {len(rows)}")
        if ran:
            gain = statistics.geometric_mean(row["numpy"].steady / row[contender].steady for row in ran)
            first = statistics.median(row[contender].first for row in ran)
            lines[-1] += f", at {gain:.2f} times NumPy's speed; median first call {first:.2f} s"
        ratios = [row[contender].steady / row["stepwell"].steady for row in ran if "stepwell" in row]
        if ratios and contender != "stepwell":
            lines[-1] += f"; stepwell is {statistics.geometric_mean(ratios):.2f} times as fast on those"
    ratios = [
        min(timing.steady for who, timing in row.items() if who != "stepwell") / row["stepwell"].steady
        for row in timed
        if "stepwell" in row and row.keys() & COMPILE_WHOLE_OR_REFUSE
    ]
    if ratios:
        lines.append(
            f"stepwell against the fastest other, on the {len(ratios)} that Numba or JAX ran: "
            f"{statistics.geometric_mean(ratios):.2f} times its speed, {min(ratios):.2f} at worst"
        )
    return lines


def main() -> int:
    names = list(all_benchmarks())
    installed = [name for name, (package, _) in CONTENDERS.items() if importlib.util.find_spec(package)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--contenders", nargs="+", choices=installed, default=installed, help="NumPy always runs")
    parser.add_argument("--limit", type=float, default=60, help="seconds that one measurement may take (default 60)")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups into this file; needs matplotlib")
    options = parser.parse_args()
    if not 0 < options.limit < math.inf:
        parser.error("--limit must be a positive number of seconds")
    contenders = list(dict.fromkeys(["numpy", *options.contenders]))

    print(machine := describe_machine(CONTENDERS[contender][0] for contender in contenders))
    print("Median time of a call in ms, and (first call in s)\n")
    print(table_row("", contenders))
    rows = []
    for name in with_progress(options.only, "benchmarks"):
        rows.append({contender: measure_in_child(name, contender, options.limit) for contender in contenders})
        print(table_row(name, [cell(outcome) for outcome in rows[-1].values()]), flush=True)
    print("", *summary(rows), sep="\n")
    if options.chart:
        from .chart import draw

        draw(dict(zip(options.only, map(speed_ups, rows), strict=True)), machine, options.chart)
    return any(isinstance(row.get("stepwell"), str) for row in rows)


if __name__ == "__main__":
    sys.exit(main())
