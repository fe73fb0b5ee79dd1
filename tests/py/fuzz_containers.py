"""Runs generated programs with containers, recursion and calls of Python: fuzz_containers.py [COUNT] [SEED]"""

import random
import sys
import traceback

from fuzzing import containers


def main(count, first_seed):
    faults = whole = 0
    for seed in range(first_seed, first_seed + count):
        try:
            whole += containers.check(seed)
        except Exception:
            faults += 1
            print(f"seed {seed}:", traceback.format_exc(-1), flush=True)
    print(f"{count} programs from seed {first_seed}: {whole} had no break, {faults} failed")
    return bool(faults)


if __name__ == "__main__":
    given = [*map(int, sys.argv[1:])]
    sys.exit(main(*given, *[5000, random.randrange(10**9)][len(given) :]))
