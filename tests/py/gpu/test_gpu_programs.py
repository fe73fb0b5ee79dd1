"""Every benchmark agrees with NumPy on the simulator and assembles for real GPUs; and the bundle runs."""

import re
import subprocess
import sys
from pathlib import Path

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


def test_the_bundle_runs_without_mlir_and_goes_on_past_a_wrong_result(tmp_path):
    bundle, names = tmp_path / "bundle", ["lennard_jones", "squared_error", "bfloat16_matmul"]
    options = ["--backend", "cuda-sim", "--output", bundle, "--python", "none", "--only", *names]
    subprocess.run([sys.executable, "-m", "scripts.gpu_bundle", *options], cwd=ROOT, check=True)
    (bundle / "mlir.py").write_text("raise ImportError('this machine has no MLIR')")

    def run(*options):
        done = subprocess.run(
            [sys.executable, bundle / "run.py", *options], capture_output=True, text=True, check=False
        )
        assert (done.stdout, done.stderr) == ((bundle / "report.txt").read_text(), "")
        return done.returncode, done.stdout

    status, report = run("--peers", "eager")
    assert status == 0 and "All results are right" in report
    assert re.search(r"squared_error .* \d+% of copy bandwidth\nbfloat16_matmul .* \d+% of cuBLAS", report)
    assert re.search(r"CPU threads +1.*\nlennard_jones +\d", report)
    cases = bundle / "benchmarks" / "gpu_cases.py"
    cases.write_text(cases.read_text().replace("((a - b) ** 2).sum(keep", "((a + b) ** 2).sum(keep"))
    (bundle / "programs" / "lennard_jones-3.swp").write_bytes(b"")
    status, report = run("--no-cpu", "--peers")
    assert status == 1 and re.search(r"lennard_jones .*FAILED\nsquared_error .*WRONG\nbfloat16_matmul .*\d\n", report)
    assert run("--seconds", "0")[1].startswith("TOO SLOW")
