"""The long run of generated programs. Exits with 1 on any wrong result, crash or internal error of the compiler."""

import argparse
import collections
import contextlib
import itertools
import os
import sys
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
    options = parser.parse_args()
    if options.count < 1 or options.jobs < 1:
        parser.error("--count and --jobs must be at least 1")
    return options


def report(program, verdict, reduce):
    if reduce:
        program = reducing.reduced(program, lambda candidate: workers.judge_apart(candidate).kind == verdict.kind)
    print(f"\n{textwrap.indent(f'{verdict.kind.upper()}: {verdict.detail}', '# ')}\n{program}", flush=True)


def summary(counts, start):
    kinds = (oracle.WHOLE, oracle.IN_PYTHON, oracle.REFUSED, *oracle.FAULTS)
    tally = ", ".join(f"{counts[kind]} {kind}" for kind in kinds)
    return f"{counts.total()} distinct programs in {time.monotonic() - start:.0f} s: {tally}"


def main():
    options, counts, start = parse_options(), collections.Counter(), time.monotonic()
    with contextlib.closing(workers.verdicts(options.seed, options.jobs)) as verdicts:
        judged = (pair for pair in verdicts if pair[1].kind != oracle.AMBIGUOUS)
        for program, verdict in itertools.islice(judged, options.count):
            counts[verdict.kind] += 1
            if verdict.kind in (*oracle.FAULTS, oracle.REFUSED):
                report(program, verdict, options.reduce)
            if counts.total() % _PROGRESS_EVERY == 0 or counts.total() == options.count:
                print(summary(counts, start), flush=True)
    return int(any(counts[kind] for kind in oracle.FAULTS))


if __name__ == "__main__":
    sys.exit(main())
