"""Runs generated programs that take side exits or are interrupted: python tests/py/fuzz_exits.py [COUNT] [SEED]"""

import random
import sys
import traceback
import warnings

from fuzzing import exits

import stepwell as sw

CHECKS = [*[exits.check_exits] * 3, exits.check_interrupts, exits.check_timeouts]


def main(count, first_seed):
    warnings.simplefilter("ignore", sw.StepwellWarning)
    faults = in_graphs = 0
    for seed in range(first_seed, first_seed + count):
        try:
            in_graphs += CHECKS[seed % len(CHECKS)](seed)
        except Exception:
            faults += 1
            print(f"seed {seed}:", traceback.format_exc(-2), flush=True)
    print(f"{count} programs from seed {first_seed}: {in_graphs} left a graph midway, {faults} failed")
    return bool(faults)


if __name__ == "__main__":
    given = [*map(int, sys.argv[1:])]
    sys.exit(main(*given, *[2000, random.randrange(10**9)][len(given) :]))
