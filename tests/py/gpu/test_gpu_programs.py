"""Every benchmark agrees with NumPy on the simulator and assembles for real GPUs; and the bundle runs."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from devices import assert_on_device
from ptxas import assembled

from benchmarks.catalog import all_benchmarks

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("name", all_benchmarks())
def test_benchmark_agrees_with_numpy_and_assembles(name):
    benchmark = all_benchmarks()[name]
    compiled = assert_on_device(benchmark.function, *benchmark.arguments(benchmark.test_size))
    ptx = compiled.lower(*benchmark.arguments(benchmark.test_size)).ir("ptx")
    assert not [kernel for kernel in assembled(ptx) if kernel.startswith(("matmul", "attention"))]


def test_the_bundle_runs_without_mlir_and_notices_a_wrong_result(tmp_path):
    bundle = tmp_path / "bundle"
    options = ["--backend", "cuda-sim", "--output", bundle, "--only", "diffusion", "squared_error", "bfloat16_matmul"]
    subprocess.run([sys.executable, "-m", "scripts.gpu_bundle", *options], cwd=ROOT, check=True)
    (bundle / "mlir.py").write_text("raise ImportError('this machine has no MLIR')")

    def run(*options):
        return subprocess.run(
            [sys.executable, bundle / "run.py", *options], capture_output=True, text=True, check=False
        )

    right = run("--peers", "eager")
    assert (right.returncode, right.stderr) == (0, "")
    assert "All results are right" in right.stdout
    assert re.search(r"squared_error .* \d+% of copy bandwidth\nbfloat16_matmul .* \d+% of cuBLAS", right.stdout)
    with np.load(path := bundle / "programs" / "diffusion.npz") as expected:
        changed = [array + 1 for array in expected.values()]
    np.savez(path, *changed)
    wrong = run("--only", "diffusion", "--peers")
    assert wrong.returncode == 1
    assert "WRONG" in wrong.stdout
