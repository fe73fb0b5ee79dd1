"""The long run of generated loop programs, against plain Python. Exits with 1 on any difference."""

import argparse
import os
import sys
import tempfile

import hypothesis
from fuzzing import loops
from fuzzing.generator import SETTINGS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3000, help="programs to run (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the programs (default: %(default)s)")
    parser.add_argument("--backend", choices=["cpu", "cuda", "cuda-sim"], default="cpu", help="(default: %(default)s)")
    options, seen, faults = parser.parse_args(), set(), []

    @hypothesis.seed(options.seed)
    @hypothesis.settings(SETTINGS, max_examples=options.count)
    @hypothesis.given(loops.loop_programs())
    def run(program):
        try:
            if loops.check(program, options.backend):
                seen.add(program)
        except Exception as error:
            faults.append(program)
            print(f"\n{type(error).__name__}: {error}", *[program] * (type(error) is not AssertionError), flush=True)

    with tempfile.TemporaryDirectory() as os.environ["STEPWELL_CACHE_DIR"]:
        run()
    print(f"{len(seen)} distinct programs compiled whole, {len(faults)} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
