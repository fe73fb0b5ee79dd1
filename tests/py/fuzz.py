"""The long run of generated programs. Exits with 1 on any wrong result, crash or internal error of the compiler."""

import argparse
import collections
import contextlib
import os
import sys
import tempfile
import textwrap
import time

from fuzzing import oracle, reducing, workers

_PROGRESS_EVERY = 250


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="distinct programs to run (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the programs (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="child processes (default: %(default)s)")
    parser.add_argument("--reduce", action="store_true", help="cut each failing program down before printing it")
    parser.add_argument("--backend", choices=["cpu", "cuda", "cuda-sim"], default="cpu", help="(default: %(default)s)")
    options = parser.parse_args()
    if options.count < 1 or options.jobs < 1:
        parser.error("--count and --jobs must be at least 1")
    return options


def report(program, verdict, options):
    def fails_alike(candidate):
        return workers.judge_apart(candidate, options.backend).kind == verdict.kind

    if options.reduce:
        program = reducing.reduced(program, fails_alike)
    print(f"\n{textwrap.indent(f'{verdict.kind.upper()}: {verdict.detail}', '# ')}\n{program}", flush=True)


def summary(counts, start):
    kinds = (oracle.WHOLE, oracle.IN_PYTHON, oracle.REFUSED, *oracle.FAULTS)
    tally = ", ".join(f"{counts[kind]} {kind}" for kind in kinds)
    dropped = f"{counts[oracle.AMBIGUOUS]} more were dropped for having no single right answer"
    return f"{judged(counts)} distinct programs in {time.monotonic() - start:.0f} s: {tally}; {dropped}"


def judged(counts):
    return counts.total() - counts[oracle.AMBIGUOUS]


def run(options):
    counts, start = collections.Counter(), time.monotonic()
    with contextlib.closing(workers.verdicts(options.seed, options.jobs, options.backend)) as verdicts:
        while judged(counts) < options.count:
            program, verdict = next(verdicts)
            counts[verdict.kind] += 1
            if verdict.kind in (*oracle.FAULTS, oracle.REFUSED):
                report(program, verdict, options)
            if verdict.kind != oracle.AMBIGUOUS and judged(counts) % _PROGRESS_EVERY == 0:
                print(summary(counts, start), flush=True)
    faults = sum(counts[kind] for kind in oracle.FAULTS)
    print(f"\n{f'FAILED, see the {faults} above' if faults else 'PASSED'}. {summary(counts, start)}")
    return int(faults > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="stepwell-fuzz-", ignore_cleanup_errors=True) as cache:
        os.environ["STEPWELL_CACHE_DIR"] = cache
        sys.exit(run(parse_options()))
