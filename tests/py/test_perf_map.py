"""Kernels have names in `perf`'s map, if Python's own option is on."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import os, numpy as np, stepwell as sw
def spread(x):
    return np.exp(x).std(axis=1)
sw.compile(spread, fullgraph=True)(np.ones((999, 999)))
print(os.getpid())
"""


@pytest.mark.parametrize("flags", [[], ["-X", "perf"]])
def test_the_map_is_written_only_on_request(flags):
    environment = {**os.environ, "PYTHONPERFSUPPORT": "0"}
    done = subprocess.run([sys.executable, *flags, "-c", SCRIPT], capture_output=True, check=True, env=environment)
    path = Path(f"/tmp/perf-{int(done.stdout)}.map")
    entries = [line.split(" ", 2) for line in path.read_text().splitlines()] if path.exists() else []
    path.unlink(missing_ok=True)
    sizes = [int(size, 16) for _, size, name in entries if name.startswith("stepwell::spread::kernel")]
    assert (bool(entries), bool(sizes)) == (bool(flags), bool(flags)) and all(size > 100 for size in sizes)
