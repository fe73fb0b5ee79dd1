"""Generated linalg programs against `mlir-runner`. As a script, it takes a count, a first seed and a backend."""

import faulthandler
import os
import sys
import tempfile

import numpy as np
import pytest
from linalg_programs import program
from upstream_runner import run_stepwell, run_upstream

_BATCH = 20


def failures(seeds, backend="cpu"):
    programs = list(map(program, seeds))
    expected = run_upstream([(each.text, each.arguments) for each in programs])
    for seed, (_, arguments, text), wanted in zip(seeds, programs, expected, strict=True):
        faulthandler.dump_traceback_later(30, exit=True, file=sys.__stderr__)
        try:
            for got, want in zip(run_stepwell(text, arguments, backend, "memref<" in text), wanted, strict=True):
                np.testing.assert_array_equal(got, want, strict=True)
        except Exception as error:
            yield f"seed {seed}: {type(error).__name__}: {str(error).strip()[:400]}"
        faulthandler.cancel_dump_traceback_later()


@pytest.mark.parametrize(("first", "backend"), [(0, "cpu"), (20, "cpu"), (40, "cpu"), (60, "cuda-sim")])
def test_programs_agree_with_upstream(first, backend):
    assert not list(failures(range(first, first + _BATCH), backend))


if __name__ == "__main__":
    count, first, failed = int(sys.argv[1]), int((sys.argv[2:] or [0])[0]), 0
    with tempfile.TemporaryDirectory() as os.environ["STEPWELL_CACHE_DIR"]:
        for start in range(first, first + count, _BATCH):
            for failure in failures(range(start, min(start + _BATCH, first + count)), *sys.argv[3:]):
                print(failure, flush=True)
                failed += 1
    print(f"{count - failed} of {count} programs agree")
    sys.exit(failed > 0)
